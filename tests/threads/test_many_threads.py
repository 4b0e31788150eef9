"""Threads share jitted functions and graphs, and a thread that uses neither notices nothing."""

import contextlib
import contextvars
import functools
import sys
import threading
import warnings

import numpy as np
import pytest

import symtrace as st
from symtrace.core.effects import draw_op
from symtrace.core.table import OPS
from symtrace.jitting.parts import payoff
from symtrace.threads import tasks
from tests.scenarios import BACKENDS, module, r, v
from tests.threads.programs import SOURCES, check_call, fresh, jitted, settings, together

ROUNDS = [1, pytest.param(6, marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def arguments(thread):
    """Layouts and sizes that take different variants of a kernel, and both sides of a branch."""
    small, other = r(thread + 9, 3), r(4, thread + 9).T
    return [small, other, -small, r(thread + 9, 4)][:: 1 if thread % 2 else -1]


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize("name", SOURCES)
def test_eight_threads_call_one_jitted_function(name, rounds, monkeypatch):
    monkeypatch.setattr(payoff, "COMPILATION", 0)  # or Python would run a part until it had paid
    for _ in range(rounds):
        plain = fresh(name)
        fast = jitted(plain)
        together(lambda k, fast=fast, plain=plain: [check_call(fast, plain, x) for x in arguments(k) * 3])
        assert len(fast.graphs) == 1
        # Hits are counted with no lock.
        if getattr(sys, "_is_gil_enabled", lambda: True)():
            assert sum(usage.hits for usage in fast._summary().usages) == 8 * 12


@pytest.mark.parametrize("rounds", ROUNDS)
def test_eight_threads_trace_and_compile_at_once(rounds):
    names = list(SOURCES)
    for turn in range(rounds):
        functions = [fresh(names[(turn + k) % len(names)]) for k in range(4)] * 2
        together(lambda k, plain=functions: check_call(jitted(plain[k]), plain[k], r(9, 3)))


@pytest.mark.parametrize("backend", [None, "numpy", "native"])
def test_eight_threads_replay_one_graph_on_large_arrays(backend):
    plain = fresh("kernel", 1.5)
    graph = st.trace(plain, r(5, 5))
    replay = graph.compile(backend) if backend else graph

    def work(k):
        with pytest.raises(st.GuardError, match="float64"):
            replay(r(3, 3, dtype="f4"))
        check_call(replay, plain, r(400 + k, 300))

    together(work)


def test_each_draw_and_print_happens_once(capfd):
    rng = np.random.default_rng(0)

    def f(x):
        print("+", end="")
        return x + rng.random()

    fast = st.jit(f, fallback=False)
    drawn = together(lambda _: [fast(np.zeros(1))[0] for _ in range(20)])
    assert sorted(np.ravel(drawn)) == sorted(np.random.default_rng(0).random(160))
    assert capfd.readouterr().out == "+" * 160


def test_threads_that_fall_back_together_use_up_one_place():
    def f(x, refused):
        return x + (len(globals()) > 0 if refused else 1)

    fast = st.jit(f, max_graphs=2)
    with pytest.warns(st.FallbackWarning) as caught:
        together(lambda _: fast(v(3), True), context=contextvars.copy_context)
        fast(v(3), False)
    assert (len(caught), len(fast.graphs)) == (1, 1)


def test_an_op_that_threads_meet_together_is_defined_once():
    for name in ("weibull", "wald", "zipf", "vonmises", "rayleigh", "logseries"):
        found = together(lambda _, name=name: draw_op(np.random.RandomState, name))
        assert all(op is OPS[f"random.RandomState.{name}"] for op in found)


def test_a_handler_is_seen_after_an_equal_function_has_gone():
    source = "def f(x, i):\n    try:\n        return x[i]\n    except IndexError:\n        return x[:1]"
    first, second = module(source), module(source)
    for names in (first, second):
        st.trace(names["f"], v(3), np.array([0]))
    first.clear()
    assert st.jit(second["f"])(v(3), np.array([0])) == 1
    fast = st.jit(second["f"])
    assert [fast(v(3), np.array([i])) for i in (1, 7)] == [2, 1]


def add_to_row(out, i, x):
    out[i] += x
    out[i, :1] = 7


def add_in_a_loop(out, i, x):
    rows = out[i, None]
    for j in range(len(x)):
        rows[0, j] += x[j]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("index", [int, np.int64])
@pytest.mark.parametrize("write", [add_to_row, add_in_a_loop])
def test_a_failed_guard_spares_the_rows_that_others_write(write, index, backend):
    out = np.zeros((3, 20))

    @st.custom_op("threads.meanwhile", infer=lambda x: x)
    def meanwhile(x):
        out[2] += 1
        return x.copy()

    def f(out, i, x):
        write(out, i, x)
        return 1 if meanwhile(x).sum() > 0 else 2

    replay = st.trace(f, out.copy(), index(0), v(20)).compile(backend)
    out[:] = 0
    with pytest.raises(st.GuardError):
        replay(out, index(1), -v(20))
    assert out.sum(axis=1).tolist() == [0, 0, 20]


def no_thread(*_):
    raise RuntimeError("can't start new thread")


@pytest.mark.parametrize("start", [no_thread, lambda *_: None], ids=["refused", "dead at birth"])
def test_a_task_runs_on_its_caller_if_it_gets_no_thread(start, monkeypatch):
    monkeypatch.setattr("_thread.start_new_thread", start)
    monkeypatch.setattr(tasks, "_LOOKS_BEFORE_TAKING_OVER", 1)
    task = tasks.Task(threading.get_ident)
    task.start()
    assert task.result() == threading.get_ident()


def test_a_paused_trace_changes_nothing_for_other_threads():
    x, reports = v(4), []

    def bystander():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", append=True)
            quotient = np.ones(1) / 0
        assert (len(caught), quotient, x.flags.writeable, x.tolist()) == (1, np.inf, True, [1, 2, 3, 4])
        assert warm(v(2)).tolist() == [2, 4] and st.jit(lambda x: -x, backend="numpy")(v(1)) == -1
        return settings() | {"filters": [entry for entry in warnings.filters if "Switched" not in str(entry)]}

    look = functools.partial(together, lambda _: bystander(), 1)

    @st.custom_op("threads.pause")
    def pause(x):
        reports.append(look())
        return x * 1

    def f(x):
        x += np.random.rand()
        with np.errstate(all="raise"):
            print(x)
            return x if pause(x).sum() > 0 else -x

    warm = st.jit(lambda x: x * 2)
    before = look()
    with st.on_guard(lambda guard: guard.kind == "data" and reports.append(look())):
        st.trace(f, x)
    assert len(reports) >= 2 and all(report == before for report in reports)


def test_plain_numpy_keeps_its_warnings_beside_traces():
    is_over, missed = threading.Event(), []

    def bystander():
        while not is_over.is_set():
            with contextlib.suppress(RuntimeWarning):
                missed.append(np.log(np.zeros(1)))

    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        thread = threading.Thread(target=bystander)
        thread.start()
        try:
            for _ in range(5):
                st.trace(fresh("branch"), r(5, 3))
        finally:
            is_over.set()
            thread.join()
    assert missed == []
