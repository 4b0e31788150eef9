"""Under JAX's and torch's transformations, a graph gives NumPy's values, and fails where NumPy does."""

import re

import numpy as np
import pytest

import symtrace as st
from tests.backends.array_api.support import assert_like, converter
from tests.numpy_ops.harness import outcome

X = np.float32([1, -2, 3, 4])


def on_a_copy(write):
    def function(x, i):
        y = x.copy()
        write(y, i)
        return y

    return function


def in_a_matrix(x, i):
    y = x.reshape(2, 2).copy()
    y[i * 0, i] = 9
    return y + x.reshape(2, 2)[i * 0, i]


def into_narrow_integers(x, i):
    y = np.zeros(4, np.int8)
    y[1] = i[1]
    return x * y


def matrix(x, i):
    return np.diag(x[2:] * i.astype(x.dtype))


# By name: the function, a second argument that NumPy accepts, and one that it rejects.
CHECKED = {
    "read": (lambda x, i: x[i] * 2, [3, -4], [0, 4]),
    "read below": (lambda x, i: x[i], [3, -4], [0, -5]),
    "read one": (lambda x, i: x[i[1]], [0, -4], [0, 7]),
    "read past 32 bits": (lambda x, i: x[i.astype(np.int64) << 32], [0, 0], [0, 1]),
    "take": (np.take, [3, -4], [0, 4]),
    "take_along_axis": (lambda x, i: np.take_along_axis(x, i, 0), [3, -4], [0, 4]),
    "choose": (lambda x, i: np.choose(i, [x[:2], x[2:]]), [1, 0], [0, 2]),
    "store": (on_a_copy(lambda y, i: y.__setitem__(i, y[:2] * 2)), [3, -4], [0, 4]),
    "store one": (on_a_copy(lambda y, i: y.__setitem__(i[1], 9)), [0, -1], [0, 4]),
    "put": (on_a_copy(lambda y, i: np.put(y, i, 9)), [3, -4], [0, 4]),
    "add.at": (on_a_copy(lambda y, i: np.add.at(y, i, 9)), [3, 3], [0, -5]),
    "matrix": (in_a_matrix, [1, -2], [1, 2]),
    "narrow": (into_narrow_integers, [0, 127], [0, 128]),
    "power": (lambda x, i: x[:2] * (2**i).astype(x.dtype), [0, 3], [0, -1]),
    "average": (lambda x, i: np.average(x[:2], weights=i.astype(x.dtype)), [1, 3], [1, -1]),
    "nanargmax": (lambda x, i: x[np.nanargmax(np.where(i > 0, x[:2], np.nan))], [0, 1], [0, 0]),
    "inv": (lambda x, i: np.linalg.inv(matrix(x, i)), [1, 2], [1, 0]),
    "cholesky": (lambda x, i: np.linalg.cholesky(matrix(x, i)), [1, 2], [1, -1]),
}


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(False):
        yield jax


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def case(name):
    """The function, a batch that it accepts, one that it rejects, and the words of that error."""
    function, good, bad = CHECKED[name]
    error = outcome(function, X, np.int32(bad))
    assert isinstance(error, Exception)
    words = re.escape(str(error).partition(" for ")[0])
    return function, np.int32([good, good]), np.int32([good, bad]), words


@pytest.mark.parametrize("name", CHECKED)
def test_jax_jit_fails_where_numpy_does(jax, name):
    function, (good, _), (_, bad), words = case(name)
    fast = jax.jit(st.jit(function))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=words):
        fast(X, bad).block_until_ready()
    assert_like(fast(X, good), function(X, good), "jax")


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", ["read", "store", "narrow", "inv"])
def test_jax_vmap_fails_where_numpy_does(jax, name, compiled):
    function, good, bad, words = case(name)
    mapped = jax.vmap(st.jit(function), (None, 0))
    mapped = jax.jit(mapped) if compiled else mapped
    assert_like(mapped(X, good), np.stack([function(X, i) for i in good]), "jax")
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=words):
        mapped(X, bad).block_until_ready()


def test_a_checked_index_has_a_gradient_under_jax(jax):
    total = st.jit(lambda x, i: (x[i] ** 2).sum())
    for gradient in jax.jit(jax.grad(total)), jax.grad(jax.jit(total)):
        assert gradient(X, np.int32([1, 1])).tolist() == [0, -8, 0, 0]
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="index 4 is out of bounds"):
            gradient(X, np.int32([1, 4])).block_until_ready()


def test_jax_calls_back_only_for_a_doubtful_value(jax, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "symtrace.backends.array_api.lowerings.indexing.wrap_indices", lambda *a, **_: seen.append(a)
    )
    mapped = jax.jit(jax.vmap(st.jit(lambda x, i: x[i]), (None, 0)))
    assert mapped(X, np.int32([[3, -4], [0, 1]])).tolist() == [[4, 1], [1, -2]]
    assert not seen


@pytest.mark.parametrize("name", CHECKED)
def test_torch_vmap_is_a_loop_of_calls(torch, name):
    function, good, bad, _ = case(name)
    convert, mapped = converter("torch"), torch.vmap(st.jit(function), (None, 0))
    assert_like(mapped(*convert((X, good))), np.stack([function(X, i) for i in good]), "torch")
    with pytest.raises(type(outcome(function, X, bad[1]))):
        mapped(*convert((X, bad)))


@pytest.mark.parametrize("shape", [(3,), (3, 2), (3, 0)])
def test_torch_vmap_looks_up_rows_as_torch_does(torch, shape):
    def lookup(t, i):
        return t[i]

    table, ids = torch.arange(12.0).reshape(4, 3), torch.arange(np.prod(shape)).reshape(shape) - 2
    assert torch.equal(torch.vmap(st.jit(lookup), (None, 0))(table, ids), table[ids])


def test_torch_transformations_nest(torch):
    def loss(t, i):
        return (t[i] ** 2).sum()

    def per_item(function):
        return torch.vmap(torch.vmap(torch.func.grad(function), (None, 0)), (None, 0))

    table, ids = torch.arange(4.0), torch.tensor([[[0, 1], [3, 3]], [[2, -1], [1, 1]]])
    assert torch.equal(per_item(st.jit(loss))(table, ids), per_item(loss)(table, ids))
    functional = torch.func.functionalize(st.jit(loss))
    assert functional(table, ids) == loss(table, ids)


def test_a_write_reaches_a_tensor_that_torch_vmap_maps_over(torch):
    totals, ones = torch.zeros(3, 4), torch.ones(3, 4)
    torch.vmap(st.jit(lambda total, x: np.add(total, x, out=total)))(totals, ones)
    assert torch.equal(totals, ones)


@pytest.mark.parametrize("function", [lambda x: x[x > 0], lambda x: x if x.sum() > 0 else -x])
def test_what_needs_values_is_refused_under_torch_vmap(torch, function):
    with pytest.raises(st.TraceError, match=r"torch\.vmap"):
        torch.vmap(st.trace(function, X))(torch.ones(2, 4))


def test_no_derivative_is_dropped_by_reading_a_number(torch):
    graph, x = st.trace(lambda x: x * float(x.sum()), X), torch.tensor(X)
    with pytest.raises(st.TraceError, match="lose its gradient"):
        torch.func.jvp(graph, (x,), (x,))
    with pytest.raises(st.TraceError, match="lose its gradient"):
        torch.func.grad(lambda x: torch.func.grad(lambda k: k * graph(x).sum())(x[0]))(x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(st.TraceError, match="lose its gradient"):
        graph(torch.autograd.forward_ad.make_dual(x, x))
