"""A graph that holds Python loops runs on every library, and freezes, pickles, inlines and shows."""

import copy
import pickle

import networkx as nx
import numpy as np
import pytest

import symtrace as st
from benchmarks import loop_programs
from examples.cavity_flow import cavity_flow
from symtrace.ir.program import walk
from symtrace.ir.verifier import verify
from tests.acceptance.looping import heat, newton, peeled_sum
from tests.backends.array_api.support import LIBRARIES, assert_like, check, converter, host
from tests.scenarios import assert_same, r, v


def nested_swaps(p, steps, sweeps):
    for step in range(steps):
        source, p, q = np.sin(p + step), p * 0.5, np.zeros_like(p)
        for _ in range(sweeps):
            q[1:-1] = (p[2:] + p[:-2] - source[1:-1]) / 2
            p, q = q, p
    return p + 0


def back_substitution(u, b):
    x = np.zeros_like(b)
    for i in reversed(range(len(b))):
        x[i] = (b[i] - u[i, i + 1 :] @ x[i + 1 :]) / u[i, i]
    return x


def strided(x, start, step):
    y = x.copy()
    for i in range(start, len(x), step):
        y[i] = y[i : i + step].sum()
    return y, i


def paired_rows(xs, ys):
    total = np.zeros(xs.shape[1])
    for x, y in zip(xs, ys, strict=False):
        total += x * y
    return total


def rebound_then_written(h, steps):
    for _ in range(steps):
        h = np.tanh(h)
    h *= 2
    return h


def benchmarked(name, *sizes):
    function = getattr(loop_programs, name, cavity_flow)
    return function, [loop_programs.PROGRAMS[name][0](np.random.default_rng(0), *size) for size in sizes]


# Each is traced on its first arguments.
PROGRAMS = {
    "cavity_flow": (cavity_flow, [(5, 2, 0.001, 0.1, 2), (4, 1, 0.002, 0.1, 1), (4, 0, 0.001, 0.1, 1)]),
    "jacobi": benchmarked("jacobi", (5, 2), (4, 3), (4, 0)),
    "gauss_seidel": benchmarked("gauss_seidel", (4, 2), (3, 1), (2, 1)),
    "cholesky": benchmarked("cholesky", (2,), (3,), (0,)),
    "moving_average": benchmarked("moving_average", (3,), (5,), (0,)),
    "rnn": benchmarked("rnn", (2, 3), (4, 2), (0, 3)),
    "heat": (heat, [(r(6), 2, 0.1), (r(4), 3, 0.2), (r(4), 0, 0.2)]),
    "nested_swaps": (nested_swaps, [(r(5), 2, 2), (r(4), 1, 3), (r(4), 2, 0)]),
    "newton": (newton, [(v(3),), (v(2) * 3,)]),
    "peeled_sum": (peeled_sum, [(v(3),), (v(5),)]),
    "back_substitution": (back_substitution, [(r(3, 3), r(3)), (r(2, 2), r(2))]),
    "strided": (strided, [(r(7), 1, 2), (r(9), 0, 4)]),
    "paired_rows": (paired_rows, [(r(3, 2), r(3, 2)), (r(2, 4), r(5, 4))]),
    "rebound_then_written": (rebound_then_written, [(r(3), 2), (r(4), 3), (r(4), 0)]),
}
WRITE_AN_ARGUMENT = ("jacobi", "gauss_seidel", "heat", "rebound_then_written")


@pytest.fixture(scope="module", params=PROGRAMS)
def traced(request):
    function, calls = PROGRAMS[request.param]
    graph = st.trace(function, *calls[0])
    assert any(node.regions for node in graph._program.nodes)
    return function, calls, graph


def assert_replays(replay, function, calls, exact=True):
    for args in calls:
        mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
        assert_same((replay(*mine), mine), (function(*theirs), theirs), exact)


def test_the_numpy_backend_is_exact(traced):
    function, calls, graph = traced
    verify(graph._program)
    assert_replays(graph.compile("numpy"), function, calls)


@pytest.mark.parametrize("library", LIBRARIES)
def test_another_library_computes_the_same(traced, library):
    function, calls, graph = traced
    if function is cavity_flow:  # with no array among its arguments, it would run on NumPy

        def function(like, *args):
            return [array + like for array in cavity_flow(*args)]

        calls, graph = [(np.zeros(1), *args) for args in calls[1:]], None
    elif library == "jax" and function.__name__ in WRITE_AN_ARGUMENT:
        writing, graph = function, None

        def function(first, *args):
            return writing(own := first.copy(), *args), own

    graph = graph or st.trace(function, *calls[0])
    for args in calls:
        check(function, args, library, graph)


def test_a_frozen_graph_pickles_and_inlines(traced):
    function, calls, graph = traced
    frozen = pickle.loads(pickle.dumps(graph.freeze()))
    assert_replays(frozen.compile("numpy"), function, calls)
    outer = st.trace(lambda *args: frozen(*args), *calls[0])
    assert any(node.regions for node in outer._program.nodes)
    assert_replays(outer.compile("numpy"), function, calls)


def test_frozen_arguments_become_constants_of_the_bodies(traced):
    function, calls, graph = traced
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    frozen = graph.freeze(**dict(zip(names[1:], calls[1][1:], strict=True)))
    verify(frozen._program)
    mine, theirs = copy.deepcopy(calls[1]), copy.deepcopy(calls[1])
    assert_same((frozen(mine[0]), mine), (function(*theirs), theirs), exact=False)


def test_the_dataflow_graph_nests_the_bodies(traced):
    def operations(dataflow):
        assert nx.is_directed_acyclic_graph(dataflow)
        for _, node in dataflow.nodes(data=True):
            yield from [node["op"]] * ("args" in node)
            for body in node.get("regions", ()):
                yield from operations(body)

    graph = traced[2]
    assert list(operations(graph.dataflow)) == [node.op.name for node in walk(graph._program.nodes)]


def test_it_is_shown_and_counted(traced):
    graph = traced[2]
    assert "_loop(" in str(graph)
    assert "loop" in graph._repr_html_()
    assert graph.cost().flops.free_symbols
    assert not graph.cost().not_counted


def test_the_cost_of_a_loop_is_that_of_its_turns():
    def unrolled(x, alpha):
        y = x.copy()
        for i in list(range(1, len(x))):
            y[i] = alpha * x[i] + (1 - alpha) * y[i - 1]
        return y

    loop, flat = st.trace(loop_programs.moving_average, r(3), 0.3), st.trace(unrolled, r(20), 0.3)
    assert loop.cost().flops.subs(loop.symbols["x.shape[0]"], 20) == flat.cost().flops


def test_torch_differentiates_through_an_rnn():
    torch = pytest.importorskip("torch")
    fast = st.jit(loop_programs.rnn, fallback=False)
    for steps, width in ((3, 2), (5, 3)):
        args = [torch.tensor(array, requires_grad=True) for array in (r(steps, width), r(width, width))]
        assert torch.autograd.gradcheck(fast, args, fast_mode=True)
    assert len(fast.graphs) == 1


def test_jax_differentiates_through_swapped_buffers():
    jax = pytest.importorskip("jax")
    graph, p, step = st.trace(nested_swaps, r(5), 1, 2), r(4), 1e-6 * np.eye(4)
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(lambda p: graph(p, 2, 3).sum()))(p)
    slopes = [(nested_swaps(p + h, 2, 3) - nested_swaps(p - h, 2, 3)).sum() / 2e-6 for h in step]
    np.testing.assert_allclose(gradient, slopes, atol=1e-7)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_an_argument_that_only_zero_turns_would_write_need_not_be_writable(library):
    h, graph = converter(library)(r(3)), st.trace(rebound_then_written, r(3), 2)
    h = h.requires_grad_() if library == "torch" else h
    assert_like(graph(h, 3), rebound_then_written(r(3), 3), library)
    with pytest.raises(st.TraceError, match="cannot write to h"):
        graph(h, 0)


@pytest.mark.parametrize("library", ["array_api_strict", "torch", "dask"])
def test_an_error_midway_keeps_the_earlier_turns(library):
    def count_up(x, y, count):
        for i in range(count):
            y += x.sum()
            st.check(x[0] < 100)  # a guard inside the body
            x[i] += 1

    graph, (x, y) = st.trace(count_up, v(5), v(5), 3), converter(library)((v(3), v(3)))
    with pytest.raises(IndexError):
        graph(x, y, 7)
    assert (host(x).tolist(), host(y).tolist()) == ([2, 3, 4], [31, 32, 33])
