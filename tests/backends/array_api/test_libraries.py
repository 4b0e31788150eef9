"""What is particular to each library, and what the backend refuses."""

import importlib.util
import math

import numpy as np
import pytest

import symtrace as st
from tests.backends.array_api.support import LIBRARIES, assert_like, converter, host

X = np.float32([1, -2, 3, 4])


def double_in_place(x):
    x *= 2
    return x


def test_a_missing_extra_is_named(monkeypatch):
    graph = st.trace(np.sin, X)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(st.SymtraceError, match=r"\.\[array-api\]"):
        graph.compile("array_api")(X)


def test_numpy_arrays_are_served_too():
    x = X.copy()
    assert st.trace(double_in_place, X).compile("array_api")(x) is x
    assert x.tolist() == (2 * X).tolist()


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_lacking_op_is_named_before_anything_happens(library, capsys):
    def function(x):
        print("started")
        return np.histogram(x, 3)

    with pytest.raises(st.TraceError, match=rf"(?s){library} cannot run histogram.*return np.histogram"):
        st.trace(function, X).compile("array_api")(converter(library)(X))
    assert not capsys.readouterr().out


@pytest.mark.parametrize("library", LIBRARIES)
def test_numpy_arrays_mix_in_and_are_written(library):
    def function(total, x, index):
        total += x[index]
        return total * x[0]

    total, index = np.ones(2, np.float32), np.array([3, -3])
    result = st.trace(function, total, X, index).compile("array_api")(total, converter(library)(X), index)
    assert_like(result, np.float32([5, -1]), library)
    assert total.tolist() == [5, -1]


def test_new_arrays_live_on_the_arguments_device():
    xp = pytest.importorskip("array_api_strict")
    device = xp.Device("device1")

    def function(x):
        return np.zeros(len(x)), np.array([1, 2]), np.random.default_rng(0).random(4) * x, x[[0, 1]]

    assert {a.device for a in st.trace(function, X)(xp.asarray(X, device=device))} == {device}


def test_floating_point_errors_are_not_silently_dropped():
    def function(x):
        with np.errstate(divide="raise"):
            return 1 / x

    with pytest.raises(st.TraceError, match="floating-point errors"):
        st.trace(function, X)(converter("array_api_strict")(X))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("leave", [float, math.sqrt, lambda x: x.item(), np.random.default_rng(0).normal])
def test_a_gradient_is_never_dropped(torch, leave):
    graph = st.trace(lambda x: x * leave(x.sum()), X)
    with pytest.raises(st.TraceError, match=r"(?s)requires grad.*test_libraries.py"):
        graph(torch.tensor(X, requires_grad=True))


def test_a_branch_on_a_comparison_keeps_the_gradient(torch):
    x = torch.tensor(X, requires_grad=True)
    st.trace(lambda x: x * x[x.argmax()] if x.sum() > 0 else x, X)(x).sum().backward()
    assert x.grad.tolist() == [4, 4, 4, 10]


def test_writes_reach_a_tensor_that_autograd_watches(torch):
    leaf, graph = torch.tensor(X, requires_grad=True), st.trace(lambda x: np.multiply(x, x, out=x), X)
    with pytest.raises(st.TraceError, match=r"(?s)cannot write to x.*no_grad"):
        graph(leaf)
    x = leaf + 0
    assert graph(x) is x
    x.sum().backward()
    assert x.tolist() == (X * X).tolist() and leaf.grad.tolist() == (2 * X).tolist()


def test_overlap_and_layout_are_checked(torch):
    matrix = torch.ones(3, 3, requires_grad=True) * 1
    with pytest.raises(st.GuardError):
        st.trace(lambda a, b: np.add(a, b, out=a), X, X.copy())(matrix[0], matrix[:, 0])
    with pytest.raises(st.TraceError, match="not contiguous"):
        st.trace(lambda a: a.reshape(-1).fill(0), np.ones((3, 3), np.float32))(matrix.T)
    assert matrix.sum() == 9


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(False):
        yield jax


def test_jax_arrays_cannot_be_written(jax):
    with pytest.raises(st.TraceError, match=r"(?s)JAX arrays cannot be changed.*x \*= 2"):
        st.trace(double_in_place, X)(jax.numpy.asarray(X))


def test_jax_transforms_a_graph(jax):
    def loss(x):
        y = x[np.argsort(x)] * np.tri(len(x), dtype=x.dtype)[-1]
        y[::-2] *= x[x.argmax()]
        y[[0, 0]] = x[:2]
        y[y < 0] = 0
        return (y**2).sum()

    graph, x = st.trace(loss, X), jax.numpy.asarray(X)
    assert_like(jax.jit(graph)(x), loss(X), "jax")
    assert_like(jax.vmap(graph)(x[None]), loss(X)[None], "jax")
    for gradient in (jax.grad(graph), jax.jit(jax.grad(graph)), jax.grad(jax.jit(graph))):
        assert_like(gradient(x), np.float32([32, 0, 6, 264]), "jax")


def test_double_precision_without_x64(jax):
    graph, x = st.trace(lambda x: x / np.arange(1, len(x) + 1), X), jax.numpy.asarray(X)
    assert_like(graph(x), X / np.arange(1, 5), "jax")
    with pytest.raises(st.TraceError, match="jax_enable_x64"):
        jax.jit(graph)(x)


@pytest.mark.parametrize("function", [lambda x: x[x > 0], lambda x: x if x.sum() > 0 else -x])
def test_what_needs_values_is_refused_under_jax_jit(jax, function):
    with pytest.raises(st.TraceError, match="JAX transformation"):
        jax.jit(st.trace(function, X))(jax.numpy.asarray(X))


def test_dask_arrays_stay_lazy():
    dask, convert = pytest.importorskip("dask"), converter("dask")

    def function(x, index):
        x[1:] += np.cumsum(x)[:-1]
        y = np.exp(x[index])
        np.add.at(y, index % 2, 1)
        return y, x[x > 0] * 2, x[x > 0].mean(), np.sort(x)

    def forbidden(*args, **kwargs):
        raise AssertionError("computed")

    index = np.array([3, 0, -1])
    with dask.config.set(scheduler=forbidden):
        graph = st.trace(function, X, index)
        results, out_of_range = graph(*convert((X, index))), graph(*convert((X, index + 1)))
    assert_like(results, function(X.copy(), index), "dask")
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        host(out_of_range[0])


def test_unknown_dask_sizes_are_computed_where_needed():
    def function(x):
        kept = x[x < 4]
        return kept[::-1] / len(kept)

    assert_like(st.trace(function, X)(converter("dask")(X)), function(X), "dask")


def test_a_new_array_is_never_the_argument_itself():
    torch, da = pytest.importorskip("torch"), pytest.importorskip("dask.array")
    fast = st.jit(lambda x: (+x, np.concatenate([x]), np.roll(x, 0), np.pad(x, 0)))
    for x in torch.ones(3, requires_grad=True) * 1, da.ones(3):
        results = fast(x)
        x[0] = 77
        assert [bool(result[0] == 1) for result in results] == [True] * 4


def test_a_gradient_does_not_see_later_writes_to_a_numpy_argument():
    torch = pytest.importorskip("torch")
    x, weights, index = torch.ones(3, requires_grad=True), np.ones(2, "f4"), np.array([0, 1])
    total = st.jit(lambda x, weights, index: (x[index] * weights).sum())(x, weights, index)
    weights[:], index[:] = 5, 2
    total.backward()
    assert x.grad.tolist() == [1, 1, 0]


def test_autocast_does_not_change_dtypes():
    torch = pytest.importorskip("torch")
    with torch.autocast("cpu"):
        assert st.jit(lambda x: x @ x)(torch.ones(2, 2, requires_grad=True)).dtype == torch.float32
