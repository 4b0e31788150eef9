"""What would cost more to trace than it can save stays in Python. That is decided by counts."""

import time
import warnings

import numpy as np
import pytest

import symtrace as st
from symtrace.capture.trace import Capture
from tests.scenarios import r, v


@pytest.fixture
def traces(monkeypatch):
    started, run = [], Capture.run
    monkeypatch.setattr(Capture, "run", lambda *args, **kwargs: started.append(1) or run(*args, **kwargs))
    with warnings.catch_warnings(action="ignore", category=st.FallbackWarning):
        yield started


def compiled(jitted):
    return [entry for entry in jitted._entries() if entry.replays]


def suppress_neighbours(points):
    kept, rest = [], np.argsort(points)
    while rest.size:
        first, rest = rest[0], rest[1:]
        kept.append(first)
        rest = rest[abs(points[rest] - points[first]) > 0.05]
    return kept


def history(x):
    found = []
    for i in range(len(x)):
        found.append(x[i] * 2)
    return found


def by_name(x):
    return x * {str(n): n for n in range(999)}[str(len(x))]


@pytest.mark.parametrize("function", [suppress_neighbours, history, by_name])
def test_tracing_soon_stops(function, traces):
    fast = st.jit(function, backend="numpy")
    counts = []
    for n in range(100, 130):
        assert np.array_equal(fast(r(n)), function(r(n)))
        counts.append(len(traces))
    assert counts[10] == counts[-1] <= 12
    assert "stays in Python" in str(fast.explain())


def test_calls_that_end_in_the_functions_own_error_are_not_traced_again(traces):
    fast = st.jit(lambda x: x @ np.ones(9))
    for _ in range(20):
        with pytest.raises(ValueError, match="mismatch"):
            fast(v(3))
    assert len(traces) <= 2
    assert fast(v(9)) == 45
    assert len(fast.graphs) == 1


def test_calls_past_max_graphs_are_not_traced(traces):
    fast = st.jit(lambda x: x + 1, max_graphs=2, backend="numpy")
    for _ in range(5):
        for dtype in ("f8", "f4", "i8", "i4"):
            assert fast(v(2, dtype)).dtype == dtype
    assert len(traces) == 2


def test_a_class_that_is_defined_again_makes_room():
    fast = st.jit(lambda model, x: model.f(x), fallback=False, max_graphs=2, backend="numpy")
    for i in range(6):
        names = {}
        exec(f"class Model:\n def f(self, x): return x + {i}", names)
        assert fast(names["Model"](), v(1)) == 1 + i


def relax(u, steps):
    for _ in range(steps):
        time.perf_counter()
        u[1:] = np.tanh(u[:-1]) * 0.5 + u[1:]


def test_a_part_is_compiled_once_it_would_have_paid(traces):
    fast = st.jit(relax, backend="numpy")
    fast(r(5), 2000)
    assert not compiled(fast)
    assert "cost more to enter" in str(fast.explain())
    fast(r(500_000), 6)
    assert len(compiled(fast)) == 1


def substitute(lower, b):
    for i in range(len(b)):
        b[i] -= lower[i, :i] @ b[:i]


def slide(x, out):
    for i in range(len(out)):
        out[i] = x[0, i : i + 2] @ x[1, :2]


def descend(x, y):
    for i in range(0, len(x), 2):
        y[i : i + 2] -= x[i : i + 2, 0]


@pytest.mark.parametrize("function", [substitute, slide, descend])
def test_a_loop_that_writes_is_whole_if_the_inputs_settle_its_checks(function, traces):
    def outcome(f, shape, size):
        b = r(size)
        try:
            f(r(*shape), b)
        except (ValueError, IndexError) as error:
            return type(error), b.tolist()
        return None, b.tolist()

    fast, spare = st.jit(function, backend="numpy"), int(function is slide)
    for size in (5, 9):
        assert outcome(fast, (size, size + spare), size) == outcome(function, (size, size + spare), size)
    assert len(traces) == len(compiled(fast)) == 1
    for shape in ((5, 2), (3, 5), (5, 1), (9, 9), (1, 5)):
        assert outcome(fast, shape, 5) == outcome(function, shape, 5)
