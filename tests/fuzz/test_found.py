"""Cases that once broke the promise, as the fuzzer shrank them."""

import collections

import numpy as np
import pytest

import symtrace as st
from symtrace.symbolic import prover
from tests.fuzz import routes
from tests.fuzz.cases import Case
from tests.fuzz.checking import fault_in

# Each is a body, and then its calls.
FOUND = {
    "a reshape of a read-only view, which a compiled loop hands out": (
        "t = a\nfor i in range(k):\n t = np.broadcast_to(a + i, a.shape).reshape(1, -1)[0]\nreturn t",
        "a = array((2,)); k = 2",
    ),
    "integers that are padded with a scalar that does not fit": (
        "return np.pad(a, 1, constant_values=c[0] / c[1] * 2.0**k)",
        "a = array((2,), 'i4'); c = np.ones(2); k = 1",
        "a = array((2,), 'i4'); c = np.zeros(2); k = 1",
        "a = array((2,), 'i4'); c = np.ones(2); k = 31",
    ),
    "a scalar that is repeated or taken along axis 0": (
        "return np.repeat(a[0], a.shape, 0), np.take(a[0], [0, 0], -1), np.cumsum(a[0], 0)",
        "a = array((2,))",
    ),
    "a sum of floats into an array of integers, in a loop": (
        "for i in range(k):\n np.sum(a, 1, out=c)",
        "a = array((2, 2), 'f8', 13); c = array((2,), 'i4'); k = 2",
    ),
    "an inner loop's first item, with which the outer loop is left": (
        "for x in c:\n for i in range(1, k):\n  return i",
        "c = array((3,)); k = 3",
    ),
    "the same, by a break": (
        "for x in c:\n for i in range(1, k):\n  break\n else:\n  continue\n break\nreturn i",
        "c = array((3,)); k = 3",
    ),
    "the subject of a match, with which a loop is left": (
        "for x in c:\n match k:\n  case 3 as t:\n   return t",
        "c = array((3,)); k = 3",
    ),
    "a store through a mask of 128 lanes that is never set": (
        "b[b != b] = 2\nreturn b",
        "b = array((3, 4), '?')",
    ),
    "a copy of nothing into a read-only array": (
        "np.copyto(a, a, where=0)",
        "a = array((2, 2), layout='repeated')",
    ),
    "a bool as the key of a 0-d array, in a loop": (
        "t = c[..., 0]\nfor i in range(k):\n t[True] = t + 1",
        "c = array((2,)); k = 1",
    ),
    "matmul with out= and shapes that do not fit": (
        "np.matmul(a, b, out=a)",
        "a = array((2, 2)); b = array((2, 2))",
        "a = array((2, 2)); b = array((3, 5))",
    ),
    "the length of a range beyond 64 bits": ("return len(range(j, 0))", "j = -3", "j = -2**70"),
    "a view of a NumPy array that is written, beside a tensor": (
        "t = np.flip(W)\nt[1] = 1\nreturn t, W[1:], b",
        "b = array((2,)); W = array((3,))",
    ),
    "an order of complex numbers": ("return np.maximum(a, 1j), np.clip(a, 1j, 0)", "a = array((2, 2))"),
    "a size that is guarded to be 1, which the prover cannot show again": (
        "t = np.cumsum(np.ones(j % len(a[2:])))\nb[...] = t\nreturn a + t, t * a",
        "a = array((5, 3)); b = array((2, 3)); j = 1",
    ),
    "a write that is both out of range and to a read-only array": (
        "with contextlib.suppress(IndexError):\n a[k] = 1",
        "a = array((2,)); k = 4",
        "a = array((2,), layout='read-only'); k = 4",
    ),
    "a single item of .flat that does not fit": (
        "b.flat[1] = h",
        *(f"b = array((2,), 'i8'); h = {h}" for h in ("0.5", "math.inf")),
    ),
    "a computed scalar that does not fit among integers": (
        "a[0] = a[1] * h\nb.fill(a[0] * 2)",
        *(f"a = array((2,), 'i8', 2); b = array((2,), 'i1'); h = {h}" for h in ("0.5", "math.nan", "1e9")),
    ),
    "a complex number ordered with a NumPy float": ("return max(s, 1j), 1j <= s", "s = np.float64(1)"),
    "a search among NaNs": ("t = np.sqrt(a)\nreturn np.isin(t, t)", "a = array((2,), 'f8', 2)"),
    "put into an empty array": ("np.put(a, [0], a)", "a = array((2, 0))"),
    "argsort of a scalar": ("return np.argsort(a.max())", "a = array((2,))"),
    "a diagonal beyond a C int": (
        "return a.diagonal(j)",
        *(f"a = array((2, 2)); j = {j}" for j in (1, 2**70)),
    ),
    "the sign of a remainder of zero": (
        "return np.signbit((a * 4) % h), np.signbit((a * -4) % h)",
        *(f"a = array((4,)); h = {h}" for h in (1.0, -1.0)),
    ),
    "a method of a size that a guard has made a constant": (
        "n = a.shape[0].bit_length()\nb[n:] *= 2\nif a:\n pass",
        "a = array((1,), 'f8', 2); b = array((3,), 'f8', 2)",
    ),
    "a warning in a statement that is traced again for each side": (
        "for i in idx:\n h = max(h, a.ravel()[0])",
        "a = array((2, 2), 'f4', 2); h = 1e300; idx = array((2,), 'i8')",
    ),
    "a sum of complex numbers and an infinity": (
        "return b + math.inf, b - math.inf",
        "b = array((2,), 'c16', 1)",
    ),
    "a row of an array that follows a transposed one": (
        "t1 = a - 0.25\nt3 = b - 2\nt4 = t3[-1]\nt1[k % 1] *= 2\nreturn t4",
        *(f"a = array((2, 2)); b = {b}; k = 1" for b in ("array((2, 2))", "a.T")),
    ),
    "a row of a sum over windows": (
        "t = sliding_window_view(-a.T, 2, -2).sum(-1)\nt[..., :1] -= 1\nt[:, j] = t[:, j]\nreturn t[0]",
        *(f"a = array((2, 4), 'f8', {seed}); j = 0" for seed in (2, 0)),
    ),
    "a range too long for NumPy to count": ("np.arange(2 * 2**62)\nreturn a", "a = array((2,))"),
    "an index beyond 64 bits": (
        "for i in range(len(a)):\n a[j] += 1",
        *(f"a = array((2,)); j = {j}" for j in (1, 2**63, 2**64 - 1, -(2**70))),
    ),
}


FOUND_WHEN_TRANSFORMED = {
    "a product that is repeated in its `out`": (
        "t = a[None]\nnp.matmul(c, t, out=t)",
        "a = array((2, 2)); c = array((2,))",
    ),
    "a list of complex numbers": ("return [1j] * b.shape[1]", "b = array((2, 2))"),
    "a size that a later guard pins": (
        "t = a.view()\nreturn np.linspace(0, 1, 2) ** len(str(t.shape[0])), a",
        *(f"a = array(({n},))" for n in (5, 5, 6)),
    ),
    "a loop's last index": ("for i in range(len(a)):\n pass\nreturn i", "a = array((2, 2))"),
    "an index that may be handled": (
        "t = np.tril(b)\nwith contextlib.suppress(IndexError):\n t[idx] = 0\nreturn t",
        *(f"b = array((2, 2)); idx = indices(4, 0, {high}, 6)" for high in (2, 6, 6)),
    ),
}
ROUTES = [route for route in routes.ROUTES if route not in routes.TRANSFORMED]


def case_of(body, *calls):
    return Case.of(body, [dict(item.split(" = ") for item in call.split("; ")) for call in calls])


@pytest.mark.parametrize("name", FOUND)
def test_a_case_that_was_found(name):
    tally = collections.Counter()
    assert fault_in(case_of(*FOUND[name]), tally, ROUTES) is None
    assert tally["programs that `st.trace` holds"]


@pytest.mark.parametrize("name", FOUND_WHEN_TRANSFORMED)
def test_a_case_that_was_found_in_a_gradient_or_a_batch(name):
    tally = collections.Counter()
    assert fault_in(case_of(*FOUND_WHEN_TRANSFORMED[name]), tally, list(routes.TRANSFORMED)) is None
    assert tally["gradients that agree"] + tally["batches that agree"]


def test_a_product_of_one_complex_element_is_within_its_bound():
    """NumPy itself rounds this otherwise in place, so the pure form has other bits than the call."""
    call = {"b": "array((2,), 'c16', 2, 'any')", "s": "np.int64(3)"}
    case = Case.of("t = b * s\nt[:-1] *= t[1]\nreturn t", [call])
    assert fault_in(case, routes=[route for route in ROUTES if route != "pure form"]) is None


@pytest.mark.parametrize("rows", [2, 3])
def test_a_weaker_bound_that_was_not_proved_leaves_the_stronger_one(rows, monkeypatch):
    monkeypatch.setattr(prover, "_proves", lambda *_: False)
    graph = st.trace(lambda x: x[2] + x[1], np.ones((5, 2)))
    assert bool(graph.failures(np.ones((rows, 2)))) == (rows == 2)


def test_take_from_no_rows_checks_no_index():
    case = Case.of("return np.take(a, [5], 1)", [{"a": "array((0, 1))"}])
    assert fault_in(case, routes=set(ROUTES) - {"onnx"}) is None  # whose run fails, as its page says


def test_a_carry_that_passes_through_may_have_sizes_of_its_own():
    body = """
        for i1 in range(j):
            a[i1:] ^= int(h > 0)
            if -1 != a.shape[1]:
                pass
            else:
                a = np.concatenate([a, a])
    """
    case = Case.of(body, [{"a": "array((2, 2), 'u8', 2)", "j": "2", "h": "2.0"}], forgetful=True)
    assert fault_in(case, routes=["pure form", "native"]) is None


@pytest.mark.parametrize(
    ("body", "a"),
    [
        ("t = a + 0.25\nreturn t, np.asarray(t, 'f8')", "array((2, 2), '>f8', 2)"),
        ("return np.cumsum(_rounded(a / 3)) - np.float64(1)", "array((4,), 'f4', 5)"),
    ],
)
def test_what_the_promise_leaves_open_is_no_fault(body, a):
    assert fault_in(Case.of(body, [{"a": a}]), routes=ROUTES) is None


def test_the_gradient_of_a_take_from_no_rows_checks_no_index():
    gradient = st.grad(lambda a, places: np.take(a, places, 1).sum())
    assert gradient(np.ones((0, 1)), np.array([5, 0])).shape == (0, 1)
    np.testing.assert_array_equal(gradient(np.ones((2, 3)), np.array([2, 2])), [[0, 0, 2]] * 2)


def test_unrolled_elements_take_no_guard_each():
    small, large = (st.trace(lambda a: list(a.flat)[-1], np.ones((rows, 3))) for rows in (2, 20))
    assert len(small.guards) == len(large.guards)
    assert large(np.arange(60.0).reshape(20, 3)) == 59


@pytest.mark.parametrize(
    "call",
    [
        "matmul(a, a, out=b)",
        "sum(a, 0, keepdims=True, out=b[:1])",
        "take(a, [0, 0], 0, out=b)",
        "concatenate([a], out=b)",
        "cumsum(a, 0, out=b)",
        "einsum('ij,jk', a, a, out=b)",
        "outer(a[0], a[0], out=b)",
        "add.reduce(a, 0, keepdims=True, out=b[:1])",
    ],
)
def test_an_out_that_is_larger_than_the_result(call):
    calls = [{"a": f"array(({size}, {size}), 'f8', 2)", "b": "array((2, 2), 'f8', 3)"} for size in (2, 1)]
    stretches_its_input = call.startswith(("cumsum", "einsum"))  # There, a model's run fails.
    routes = set(ROUTES) - {"onnx"} if stretches_its_input else ROUTES
    assert fault_in(Case.of(f"np.{call}", calls), routes=routes) is None


@pytest.mark.parametrize("call", ["a, a", "a[0], a[0]", "a[0, 0], a[0]", "a[0, 0], a[0, 0]"])
def test_a_product_is_broadcast_along_the_batch_axes_of_out(call):
    shapes = [(1, 2, 2), (3, 2, 2), (2, 2, 2), (3, 1, 1)]
    for shape in shapes:
        calls = [{"a": f"array({shape}, 'f8', 2)", "b": "array((3, 2, 2), 'f8', 3)"}]
        assert fault_in(Case.of(f"np.matmul({call}, out=b)", calls)) is None
