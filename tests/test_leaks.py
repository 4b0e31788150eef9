"""Memory stays flat, and nothing keeps an argument alive."""

import contextlib
import dataclasses
import functools
import gc
import sys
import warnings
import weakref

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import module, r, v
from tests.threads.programs import SOURCES, fresh, jitted, output_of, start_script


@dataclasses.dataclass
class Box:
    x: np.ndarray

    def scaled(self):
        return self.x * 2


def branches(x):
    x += 1
    return x if x.sum() > 0 else -x


def loops(x):
    for i in range(1, len(x)):
        if x[i] > 0:
            x[i] += x[i - 1]
    return x.sum()


def unrolls(x):
    seen = {}
    for i in range(len(x)):
        seen[str(i)] = x[i]
    return sum(seen.values())


def is_refused(x):
    return x * 2 + len(globals())


def raises(x):
    return x * 2 @ np.ones((9, 9))


def raises_on_data(x):
    y = x[np.array([99])]
    return y if y.sum() > 0 else x


def handles(x):
    try:
        return x[x.astype(int) - 1]
    except IndexError:
        return x * 2


def forks(x):
    return st.wait(st.fork(lambda x: x * 2, x))


def fails_in_a_fork(x):
    def picked(x):
        st.check(x.sum() > 0)
        return x[x.astype(int)]

    return st.wait(st.fork(picked, x))


def prints(x):
    print(x)
    return np.unique(x) + np.random.rand()


def fails_only_when_traced(x):
    return x * (1).__add__(len(x))


FUNCTIONS = [
    *(branches, loops, unrolls, is_refused, raises, raises_on_data, handles, forks, prints),
    fails_only_when_traced,
]
ARGUMENTS = [lambda: v(20), lambda: -3 * v(20), lambda: v(20, "f4"), lambda: v(20), lambda: r(2, 2)]


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings(action="ignore"):
        yield


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def is_freed(call, make):
    x = make()
    alive = weakref.ref(x)
    with contextlib.suppress(Exception):
        call(x)
    del x
    return alive() is None


@pytest.mark.parametrize("options", [{}, {"fallback": False, "max_graphs": 1, "backend": "numpy"}], ids=str)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_jitted_function_keeps_no_argument(function, options, no_collector):
    fast = st.jit(function, **options)
    assert [is_freed(fast, make) for make in ARGUMENTS] == [True] * len(ARGUMENTS)
    assert "graph" in fast.explain()


@pytest.mark.parametrize("function", [*FUNCTIONS, fails_in_a_fork])
def test_a_graph_keeps_no_argument(function, no_collector):
    graphs = []
    assert is_freed(lambda x: graphs.append(st.trace(function, x)), ARGUMENTS[0])
    for graph in graphs:
        for call in (graph.compile("numpy"), graph.failures):
            assert [is_freed(call, make) for make in ARGUMENTS] == [True] * len(ARGUMENTS)


@pytest.mark.parametrize(
    "function, wrap",
    [
        (lambda box: box.scaled(), Box),
        (lambda tree: tree["x"][0] * 2, lambda x: {"x": [x]}),
        (lambda get: get() * 2, lambda x: lambda: x),
        (lambda get: get(), lambda x: Box(x).scaled),
        (lambda x: x * 2, st.static),
        (lambda pair: np.add(*pair, out=pair[0]), lambda x: (x, x[::-1] if x[0] < 0 else x.copy())),
    ],
    ids=["instance", "containers", "closure", "method", "static", "aliases"],
)
def test_an_array_inside_an_argument_is_not_kept(function, wrap, no_collector):
    fast = st.jit(function, backend="numpy")
    assert [is_freed(lambda x: fast(wrap(x)), make) for make in ARGUMENTS] == [True] * len(ARGUMENTS)
    assert fast.graphs


@pytest.mark.parametrize("name", SOURCES)
def test_a_dropped_function_takes_its_code_and_graphs_along(name):
    f = fresh(name)
    fast = st.jit(f)
    fast(r(12, 3))
    alive = [weakref.ref(item) for item in (f.__code__, fast, fast.graphs[0], fast.graphs[0]._program)]
    del f, fast
    gc.collect()
    assert [reference() for reference in alive] == [None] * 4


def one_of_each_call():
    """Returns a function that makes ten calls: hits on changing shapes, misses and fallbacks."""
    kernel, loop, branch = (st.jit(fresh(name)) for name in ("kernel", "loop", "branch"))
    refused, full = st.jit(is_refused), st.jit(lambda x: x + 1, max_graphs=1)
    graph, inputs = st.trace(branches, v(3)), [r(n, 3) for n in range(9, 40)]

    def calls(turn):
        x = inputs[turn % len(inputs)]
        kernel(x), kernel(x.T), loop(x), branch(abs(x)), branch(-abs(x)), refused(x), full(x), full(x[0])
        graph(abs(x[0]))
        with contextlib.suppress(st.GuardError):
            graph(x if turn % 2 else x[0] - 99)

    return calls


def blocks():
    gc.collect()
    return sys.getallocatedblocks()


def test_replays_keep_no_objects():
    calls = one_of_each_call()
    for turn in range(100):
        calls(turn)
    before = blocks()
    for turn in range(1000):
        calls(turn)
    assert blocks() - before < 1000  # one object in any of the ten calls would make that many


def empty_bounded_caches():
    """Some, such as sympy's, take thousands of functions to fill."""
    kind = type(functools.cache(len))
    for cached in gc.get_objects():
        if type(cached) is kind and cached.cache_info().maxsize:
            cached.cache_clear()


def trace_and_drop(number):
    """Distinct code, names, constants and kernels."""
    name = list(SOURCES)[number % len(SOURCES)]
    source = SOURCES[name].format(c=number + 2.5).replace("f(x):", f"f(x{number}):\n    x = x{number}")
    jitted(module(source)["f"])(r(12, 3))


MEASURING = """
    import ctypes, sys, warnings, psutil
    from tests import test_leaks
    warnings.simplefilter("ignore")
    step = test_leaks.{}
    # CPython now and then rebuilds its table of names, which takes megabytes. The first time, it grows.
    for number in range(500_000):
        sys.intern(f"name{{number}}")
    trim = getattr(ctypes.CDLL(None), "malloc_trim", int) if sys.platform == "linux" else int
    for turn in range({count} + {warm_up} + 1):
        if turn >= {warm_up} and (turn - {warm_up}) % ({count} // 4) == 0:
            test_leaks.empty_bounded_caches()
            blocks = test_leaks.blocks()
            trim(0)
            print(blocks, psutil.Process().memory_info().rss // 1024)
        step(turn)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "step, warm_up, count, most_blocks",
    # The table of probes, of some 7,000 blocks, is emptied whenever it is full.
    [("one_of_each_call()", 1000, 100_000, 1000), ("trace_and_drop", 400, 2000, 8000)],
    ids=["a million calls", "two thousand functions"],
)
def test_memory_is_flat(step, warm_up, count, most_blocks):
    pytest.importorskip("psutil")
    output = output_of(start_script(MEASURING.format(step, warm_up=warm_up, count=count)))
    blocks, kib = np.array([line.split() for line in output.splitlines()], int).T
    print("blocks", blocks, "KiB", kib)
    # Tables of a bounded size fill during the first quarter.
    assert kib[-1] - kib[1] < 2048
    assert blocks[-1] - blocks[1] < most_blocks
