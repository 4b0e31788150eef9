"""A trace that grows without end stops at a stated limit, at the user's line."""

import itertools
import re
import time
import types
import warnings
from pathlib import Path

import numpy as np
import pytest

import symtrace as st
from symtrace import limits
from symtrace.capture.trace import Capture
from symtrace.formats.saving import limits as file_limits

X = np.ones(3)
model = types.SimpleNamespace(step=0)


@pytest.fixture
def low_limits(monkeypatch):
    for name in ("MAX_NODES", "MAX_GUARDS", "MAX_SCALAR_OPERATIONS"):
        monkeypatch.setattr(limits, name, 1500 if name == "MAX_SCALAR_OPERATIONS" else 200)
    monkeypatch.setattr(limits, "MAX_STEPS", 20_000)


def only_nodes(x, n):
    for _ in itertools.count():
        x = x + 1


def only_guards(x, n):
    for i in itertools.count():
        if n == -i:
            return


def only_branches_on_data(x, n):
    negative = []
    for _ in itertools.count():
        if x[0] < 0:
            negative.append(x)


def only_arithmetic(x, n):
    t, dt = 0.0, 1 / n
    for _ in itertools.count():
        t += dt


def only_stores(x, n):
    for i in itertools.count():
        model.step = i


def only_prints(x, n):
    for i in itertools.count():
        print(i)


def only_python(x, n):
    for _ in itertools.count():
        pass


def only_calls(x, n, depth=60):
    return depth and only_calls(x, n, depth - 1) + only_calls(x, n, depth - 1)


def inside_a_region(x, n):
    for _ in range(n):
        for _ in [None] * 10_000_000:
            pass


def catching_everything(x, n):
    while True:
        try:  # noqa: SIM105
            x = x + 1
        except:  # noqa: E722
            pass


RUNAWAYS = {
    only_nodes: "nodes",
    only_guards: "guards",
    only_branches_on_data: "nodes",
    only_arithmetic: "operations on symbolic numbers",
    only_stores: "nodes",
    only_prints: "nodes",
    only_python: "steps",
    only_calls: "steps",
    inside_a_region: "steps",
    catching_everything: "nodes",
}


def assert_stops(function, what):
    with pytest.raises(st.LimitError, match=what) as caught:
        st.trace(function, X, 50)
    line = int(re.search(r"at test_runaway_traces.py:(\d+)", str(caught.value))[1])
    assert line in [number for *_, number in function.__code__.co_lines()]
    assert model.step == 0


@pytest.mark.parametrize("function", RUNAWAYS)
def test_each_kind_of_runaway_stops_at_its_line(low_limits, function, capsys):
    assert_stops(function, RUNAWAYS[function])
    assert not capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("function", RUNAWAYS)
def test_each_kind_of_runaway_stops_at_the_real_limits(function):
    assert_stops(function, "guards" if function is only_branches_on_data else RUNAWAYS[function])


def test_a_loop_that_catches_a_refusal_and_tries_again_ends_with_that_refusal():
    def stamped(x):
        while True:
            try:
                return x * time.time()
            except Exception:
                continue

    with pytest.raises(st.TraceError, match=r"time\.time"):
        st.trace(stamped, X)


def test_an_endless_loop_that_the_call_never_reaches_gives_the_calls_error(monkeypatch):
    def f(x, n):
        for k in range(n):
            x[:k] += x[0] * x[1:][:k]
        for _ in itertools.count():
            x = x + 1

    monkeypatch.setattr(limits, "MAX_NODES", 5000)
    with pytest.raises(ValueError, match="broadcast"):
        f(np.ones(3), 50)
    with pytest.raises(ValueError, match="broadcast"):
        st.trace(f, np.ones(3), 50)


def test_nodes_pay_for_the_python_and_the_arithmetic_around_them(low_limits, monkeypatch):
    def step(x, t):
        return x + t

    def simulate(x, dt):
        t = 0.0
        for _ in [None] * 200:
            t = t + dt * 0.5
            x = step(x, t)
        return x

    monkeypatch.setattr(limits, "MAX_STEPS", 500)
    monkeypatch.setattr(limits, "MAX_SCALAR_OPERATIONS", 10)
    np.testing.assert_array_equal(st.trace(simulate, X, 0.1).compile("numpy")(X, 0.3), simulate(X, 0.3))


def history_for(x, n):
    states = {}
    for i in range(n):
        states[i] = x = x + 1
    return states[n - 1]


def history_while(x, n):
    states = {}
    while n > 0:
        n -= 1
        states[n] = x = x + 0
    return x + len(states)


@pytest.mark.parametrize("function", [history_for, history_while])
def test_jit_warns_once_and_traces_no_other_long_call(function, monkeypatch):
    traces, run = [], Capture.run
    monkeypatch.setattr(Capture, "run", lambda *args, **kwargs: traces.append(1) or run(*args, **kwargs))
    jitted, counts = st.jit(function, backend="numpy"), set()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for n in (2000, 2000, 3000, 2500):
            np.testing.assert_array_equal(jitted(X, n), X + n)
            counts.add(len(traces))
    assert [warning.category.__name__ for warning in warned] == ["FallbackWarning"]
    assert "unroll for more than 64 iterations" in str(warned[0].message)
    assert len(counts) == 1


def test_without_fallback_jit_raises(low_limits):
    with pytest.raises(st.LimitError, match="200 nodes"):
        st.jit(history_for, fallback=False)(X, 2000)


def test_a_file_holds_any_trace_that_the_limits_allow():
    assert file_limits.MAX_NODES >= limits.MAX_NODES >= 200_000
    assert file_limits.MAX_REGION_DEPTH >= limits.MAX_REGION_DEPTH
    assert file_limits.MAX_LOOP_DEPTH >= limits.MAX_LOOP_DEPTH


def test_the_manual_states_every_figure():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    stated = set(re.findall(r"\d(?:[\d,]*\d)?", page))
    figures = [figure for name, figure in vars(limits).items() if name.startswith("MAX_")]
    assert {f"{figure:,}" for figure in (*figures, *limits.BUDGET.values())} <= stated
