"""Whole programs on each library, and their gradients."""

import types

import numpy as np
import pytest

import symtrace as st
from benchmarks.workloads import WORKLOADS
from examples import gpt2
from symtrace.ir.trees import leaves, map_leaves
from tests.backends.array_api.support import LIBRARIES, assert_like, check, converter
from tests.transforms import test_functionalize as writing


def returning_writes(function):
    """The function on copies, which it returns. JAX arrays and autograd's leaves cannot be written."""

    def on_copies(*args):
        copies = [arg.copy() if np.ndim(arg) else arg for arg in args]
        result = function(*copies)
        return [copy for copy in copies if np.ndim(copy)] if result is None else result

    return on_copies


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads_at_other_sizes(name, library):
    function, make = WORKLOADS[name]
    function, rng = returning_writes(function) if library == "jax" else function, np.random.default_rng(0)
    check(function, make(rng, 0.005), library, st.trace(function, *make(rng, 0.004)))


def is_real(leaf):
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"


def assert_gradient(function, args):
    """The slope along a random direction, by `.backward()` and by differences of the NumPy function."""
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(1)
    args = map_leaves(lambda a: a.astype(float) if is_real(a) else a, args)
    direction = [rng.standard_normal(a.shape) if is_real(a) else None for a in leaves(args)]
    weights = [rng.standard_normal(np.shape(result)) for result in leaves(function(*args))]

    def loss(step):
        ways = iter(direction)
        moved = map_leaves(lambda a: a if (way := next(ways)) is None else a + step * way, args)
        return sum((result * w).sum() for result, w in zip(leaves(function(*moved)), weights, strict=True))

    tensors = map_leaves(lambda a: torch.tensor(a, requires_grad=True) if is_real(a) else a, args)
    results = st.trace(function, *args)(*tensors)
    assert_like(results, function(*args), "torch")
    sum(
        (result * torch.tensor(w)).sum() for result, w in zip(leaves(results), weights, strict=True)
    ).backward()
    pairs = zip(leaves(tensors), direction, strict=True)
    slope = sum((t.grad.numpy() * way).sum() for t, way in pairs if way is not None and t.grad is not None)
    assert slope == pytest.approx((loss(1e-8) - loss(-1e-8)) / 2e-8, rel=1e-4)


@pytest.mark.parametrize("name", sorted(WORKLOADS.keys() - {"nearest_centroid"}))  # that one gives integers
def test_workload_gradients(name):
    function, make = WORKLOADS[name]
    assert_gradient(returning_writes(function), make(np.random.default_rng(0), 0.001))


def test_gradients_through_gpt2():
    rng = np.random.default_rng(0)
    weights = gpt2.make_weights(lambda shape: 0.3 * rng.standard_normal(shape), 2, 8, 11, 16)
    assert_gradient(gpt2.next_token_logits, ([3, 1, 4, 1, 5], weights, 2))


def test_gradients_through_updates():
    def function(x, index):
        y = np.zeros_like(x)
        y[index] = x[:3] ** 2  # the overwritten row gets no gradient
        y.T[::-1][0] *= x[:, 1]
        np.add.at(y, index, np.sin(x[1:]))
        y[y < 0] = 0.5
        return st.fori_loop(0, 3, lambda i, z: np.multiply(z, x[i], out=z), y)

    assert_gradient(function, (np.random.default_rng(0).standard_normal((4, 3)), np.array([2, 0, 2])))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "function",
    [
        writing.in_branches,
        writing.in_a_carry,
        writing.around_a_loop,
        writing.in_two_buffers,
        writing.in_a_fork,
    ],
)
def test_regions(function, library):
    check(returning_writes(function) if library == "jax" else function, (*writing.inputs(), 3), library)


@pytest.mark.parametrize("library", LIBRARIES)
def test_ops_beyond_numpy(library):
    def function(x):
        y = st.ops.sigmoid_(st.ops.clamp(x, -1, 2))
        special = [] if library == "array_api_strict" else [st.ops.erf(x), st.ops.mvlgamma(y + 1, 2)]
        return y, st.ops.leaky_relu(x), st.ops.chunk(x, 2), st.ops.check_non_finite([x], 2.0), special

    check(function, (np.linspace(-3, 3, 7),), library)


@pytest.mark.parametrize("library", LIBRARIES)
def test_draws_prints_and_stores(library, capsys):
    def step(state, x):
        state.last = noisy = x + state.rng.normal(size=x.shape) * np.linspace(0, 1, len(x))
        noisy[0] = 0
        print(noisy[1:].round(2), f"{x.sum():.1f}")
        return noisy if x.sum() > 0 else -noisy

    mine, theirs = (types.SimpleNamespace(rng=np.random.default_rng(0)) for _ in range(2))
    graph, convert = st.trace(step, mine, np.ones(3)), converter(library)
    with pytest.raises(st.GuardError):
        graph(mine, convert(-np.ones(3)))
    assert not capsys.readouterr().out and not hasattr(mine, "last")
    got, printed = graph(mine, convert(np.ones(3))), capsys.readouterr().out
    assert_like(got, step(theirs, np.ones(3)), library)
    assert got is mine.last and printed == capsys.readouterr().out


def test_a_cache_on_self_is_written_in_place():
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    weights = gpt2.make_weights(rng.standard_normal, 1, 8, 11, 16)
    mine, theirs = gpt2.Decoder(weights, 2, [3, 1]), gpt2.Decoder(weights, 2, [3, 1])
    mine.weights, mine.cache = map_leaves(torch.tensor, (weights, mine.cache))
    step = st.jit(gpt2.Decoder.step, backend="array_api")
    for _ in range(4):
        step(mine), theirs.step()
    assert mine.tokens == theirs.tokens
    assert_like(mine.cache, theirs.cache, "torch")


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.multiply])
@pytest.mark.parametrize("number", [-1, 300])
def test_ufunc_at_takes_a_python_int_that_the_array_cannot_hold(ufunc, number):
    def update(counts, places, step):
        ufunc.at(counts, places, number)
        ufunc.at(counts, places[:1], step)

    check(update, (np.uint8([100, 7, 0]), np.array([0, 2, 0]), number), "array_api_strict")
