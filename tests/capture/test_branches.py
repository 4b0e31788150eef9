"""Under `jit`, a branch on data keeps both sides, and nothing is undone or run twice."""

import contextlib
import io
import itertools
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symtrace as st
from symtrace.runtime.journal import Journal
from tests.scenarios import r, scenario, v


@scenario(graphs=1)
def test_many_branches_take_one_graph():
    def f(x, flags):
        y = np.sort(x)
        if flags[0] > 0:
            y = y + 1
        y = y[::-1] * 1 if flags[1] > 0 else y - 3
        if flags[2] > 0 and y.sum() > 0:
            x[0] = y[0]
        if flags[3] > 0:
            return y[1:] + 0
        return y * y

    return f, [(r(5), np.array(flags)) for flags in itertools.product((-1.0, 1.0), repeat=4)]


@scenario(graphs=1)
def test_a_side_that_raises_keeps_the_writes_before_it():
    def f(u):
        u *= 2
        if not np.isfinite(u).all():
            raise FloatingPointError(f"diverged at {u.max()}")
        return u.sum()

    return f, [(v(3),), (np.array([1, np.inf]),), (v(4),)]


def test_an_error_from_a_side_has_its_class_message_and_attributes():
    class Diverged(ArithmeticError):
        def __init__(self, peak, *, step):
            super().__init__(f"peak {peak:.1f}")
            self.step = step

    def f(u):
        if u.max() > 5:
            raise Diverged(u.max(), step=len(u))

    fast = st.jit(f, fallback=False)
    fast(v(2))
    with pytest.raises(Diverged, match=r"^peak 7\.0$") as caught:
        fast(v(7))
    assert (caught.value.step, len(fast.graphs)) == (7, 1)


@scenario(graphs=1)
def test_sides_in_a_helper_return_and_store():
    stats = types.SimpleNamespace(best=np.zeros(1), clipped=np.zeros(1))

    def clip(g):
        if (norm := np.sqrt((g * g).sum())) > 2:
            stats.clipped += 1
            return g * (2 / norm)
        return g * 1

    def f(g):
        if (g := clip(g)).max() > stats.best[0]:
            stats.best = g.max(keepdims=True)
        return g + stats.best

    return f, [(v(1),), (v(5),), (v(1) / 2,), (-v(9),), lambda: vars(stats)]


@scenario(graphs=1)
def test_sides_give_results_of_different_types():
    return lambda x: x.argmax() if x.max() > 2 else None, [(v(1),), (v(4),)]


@scenario(falls_back="cannot be merged")
def test_python_takes_a_branch_whose_sides_cannot_merge():
    rng, log = np.random.default_rng(0), []

    def f(x):
        x += rng.random()
        if x.max() > 3:
            log.append(len(x))
        return x.sum()

    return f, [(v(1),), (v(5),), (v(2),), (v(7),), lambda: (log, rng.random())]


def test_trace_keeps_the_branch_as_a_guard():
    graph = st.trace(lambda x: x if x.sum() > 0 else -x, v(2))
    assert [guard.kind for guard in graph.guards].count("data") == 1


def test_an_unseeded_generator_keeps_its_odds():
    flips = []

    def augment(x):
        if np.random.default_rng().random() < 0.1:
            flips.append(len(x))

    fast = st.jit(augment)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(1000):
            fast(v(3))
    assert 45 <= len(flips) <= 165  # six standard deviations


def test_a_custom_op_runs_once_a_call():
    calls = []

    @st.custom_op("test_branches.counted", infer=lambda x: x)
    def counted(x):
        calls.append(1)
        return x * 1

    fast = st.jit(lambda x: [1] if counted(x).sum() > 0 else {})
    with warnings.catch_warnings(action="ignore"):
        assert [fast(sign * v(2)) for sign in (1, -1, 1, -1)] == [[1], {}, [1], {}]
    assert len(calls) == 4


def test_threads_keep_each_others_rows():
    def work(out, x, low):
        for i in range(low, low + 50):
            out[i] = abs(x[i]).sum() + 1
        return "up" if x[low, 0] > 0 else None

    x, out, fast = r(2000, 200), np.zeros(2000), st.jit(work)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda low: fast(out, x, low), range(0, 2000, 50)))
    assert out.all()


def solve(u, steps):
    for step in range(steps):
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
        if step % 40 == 0:
            print(f"step {step}: {u[1]:.3f}", u.max() > 0)
    if np.isnan(u).any():
        raise ValueError("diverged")


@scenario(graphs=1)
def test_a_solver_that_prints_and_ends_in_a_check():
    return solve, [(r(9), 100), (r(5), 3), (np.full(4, np.nan), 50)]


def test_it_is_one_loop_in_machine_code_and_prints_as_it_goes(monkeypatch):
    monkeypatch.setattr(Journal, "__init__", None)
    states, u, fast = [], r(9), st.jit(solve)

    class Watch(io.StringIO):
        def write(self, text):
            states.append(u[4])

    with contextlib.redirect_stdout(Watch()):
        fast(u, 100)
    assert len(set(states)) == 3
    assert " call print(" in fast.graphs[0].compile("native").source.partition("# loop_0")[2].replace(
        "#", " "
    )


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_graph_whose_guard_fails_after_a_loop_has_printed_nothing(backend, capsys):
    replay = st.trace(solve, r(9), 50).compile(backend)
    with pytest.raises(st.GuardError):
        replay(np.full(9, np.nan), 50)
    assert not capsys.readouterr().out
