"""Where Python's own containers, text and numbers meet traced values."""

import collections
import copy
import math

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import agrees, v

pytestmark = pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")


def test_a_list_from_an_array_is_one_object_after_it_is_rearranged():
    def f(x):
        items = x.tolist()
        items.reverse()
        return items, {"again": items}

    fast = st.jit(f, fallback=False)
    for _ in range(2):
        items, holder = fast(v(3))
        assert items == [3, 2, 1] and holder["again"] is items


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (lambda n: "%d" % n, [1.5, math.nan, math.inf]),  # noqa: UP031
        (lambda n: f"{n:c}", [65, -1]),
        (lambda n: f"{1.5:.{n}f}", [2, -1]),
        (lambda n: "{:.{}f}".format(1.5, n), [2, -1]),
    ],
)
def test_a_format_that_fails_for_some_values_raises_where_it_stands(text, values):
    def handled(n):
        try:
            return text(n)
        except (ValueError, OverflowError):
            return "none"

    for function in handled, lambda n: (text(n), 1)[1]:
        agrees(function, *([value] for value in values))


@pytest.mark.skipif(not hasattr(math, "sumprod"), reason="from Python 3.12")
def test_sumprod_keeps_numpys_types():
    agrees(lambda a: math.sumprod(a, a), [np.array([2**27 + 1, 2])], [np.float32([0.1, 0.2])])


def test_a_complex_part_of_a_complex_number():
    agrees(lambda z: (complex(z[0], 4), complex(z[0])), [np.array([1 + 1j])])


@pytest.mark.parametrize("other", [collections.deque([1.0, 2.0]), {1.0}, {1: 2}, b"ab", int])
def test_an_array_is_compared_by_elements(other):
    agrees(lambda x, other: (other == x, x != other), [v(2), other])


def test_a_deque_leaves_an_addition_to_the_array():
    def f(x):
        recent = collections.deque([1.0, 2.0])
        recent += x
        return recent

    agrees(f, [v(2)])


@pytest.mark.parametrize(
    "call",
    [
        *("[x.dtype].index(x)", "[x.dtype].count(x)", "[x.dtype] == [x]", "x.fill(value=1)"),
        *("x[:1, :1].item(True)", "x.item([1])", "x.item(slice(1))", "x.item(0, None, 1)"),
        *("x[None, :1, :1].item(0, 0)", "x.item((4,))", "x.item(1, len(x))", "x[:1, :1].item(())"),
        *("copy.copy(s := x.sum()) is s", "copy.deepcopy(s := x[0, 0]) is s", "copy.copy(x) is x"),
    ],
)
def test_an_odd_call_fares_as_in_numpy(call):
    agrees(eval(f"lambda x: {call}", {"copy": copy}), (v(6).reshape(2, 3),))


def test_a_returned_error_is_whole_or_refused():
    error = st.jit(lambda x: (x, OSError(2, "gone", "run.npy")), fallback=False)(v(1))[1]
    assert (type(error), error.args, error.filename) == (FileNotFoundError, (2, "gone"), "run.npy")
    with pytest.raises(st.TraceError, match="only its `args`"):
        st.jit(lambda x: (x, ImportError("gone", name="pens")), fallback=False)(v(1))
