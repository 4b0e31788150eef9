"""What needs Python runs once, in its place, and the code around it is compiled."""

import collections
import enum
import heapq
import io
import logging
import queue
import random
import signal
import sys
import threading
import time
import traceback
import types
import warnings
import weakref

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

import symtrace as st
from symtrace.ir.program import walk
from symtrace.jitting.parts import payoff
from tests.scenarios import BACKENDS, agrees, assert_same, module, observe, r, v


@pytest.fixture(autouse=True)
def parts_compile_at_once(monkeypatch):
    monkeypatch.setattr(payoff, "COMPILATION", 0)


def in_parts(*compiled):
    """As `scenario`, and graphs with each of these ops must have served calls."""

    def decorate(build):
        @pytest.mark.parametrize("backend", BACKENDS)
        def test(backend):
            want, got = observe(build, lambda f: f), observe(build, lambda f: st.jit(f, backend=backend))
            for what, expected in want.seen.items():
                assert_same(got.seen[what], expected, backend == "numpy", what)
            served = [entry.graph for entry in got.function._entries() if entry.replays]
            assert set(compiled) <= {op for graph in served for op in ops_of(graph)}, got.function.explain()
            assert not got.fallbacks

        return test

    return decorate


def ops_of(graph):
    return [node.op.name for node in walk(graph._program.nodes)]


def diffuse(u):
    u[1:-1] += 0.25 * np.tanh(u[2:] - 2 * u[1:-1] + u[:-2])


@in_parts("sin", "cos")
def test_before_and_after_a_clock():
    def f(x):
        y = np.sin(x) * 2 + 1
        start = time.perf_counter()
        z = np.cos(y) * y - x
        return z, time.perf_counter() >= start

    return f, [(r(3),), (r(5),), (r(2, 2),)]


class Noisy:
    def __init__(self, log):
        self.log = log

    def __del__(self):
        self.log.append("released")


@in_parts("cos")
def test_a_store_in_a_branch_releases_its_object():
    def f(x):
        x = np.cos(x) * 2 + 1
        time.perf_counter()
        log = []
        held = [Noisy(log)]
        time.perf_counter()
        if len(x) > 2:
            x = np.sin(x) * 2 + 1
            held = None  # noqa: F841
        time.perf_counter()
        return x, list(log)

    return f, [(r(3),), (r(5),), (r(4),), (r(2),)]


@in_parts("cos")
def test_a_store_in_a_branch_keeps_an_attribute():
    def f(x):
        x = np.cos(x) * 2 + 1
        time.perf_counter()
        log = []
        owner = types.SimpleNamespace(file=Noisy(log))
        time.perf_counter()
        if len(x) > 2:
            keep = owner.file  # noqa: F841
            x = np.sin(x) * 2 + 1
        time.perf_counter()
        owner.file = None
        time.perf_counter()
        return x, list(log)

    return f, [(r(3),), (r(5),), (r(4),), (r(2),)]


@in_parts("cos")
def test_a_store_in_a_branch_keeps_its_object():
    def f(x):
        x = np.cos(x) * 2 + 1
        time.perf_counter()
        log = []
        first = Noisy(log)
        time.perf_counter()
        if len(x) > 2:
            second = first  # noqa: F841
            x = np.sin(x) * 2 + 1
        time.perf_counter()
        first = None
        time.perf_counter()
        return x, list(log)

    return f, [(r(3),), (r(5),), (r(4),), (r(2),)]


@in_parts("cos")
def test_a_store_in_a_branch_keeps_an_item():
    def f(x):
        x = np.cos(x) * 2 + 1
        time.perf_counter()
        log = []
        box = [Noisy(log), Noisy(log)]
        time.perf_counter()
        if len(x) > 2:
            keep = box[0]  # noqa: F841
            x = np.sin(x) * 2 + 1
        time.perf_counter()
        if len(x) > 3:
            keep_too = [box.pop()]  # noqa: F841
            x = np.sin(x) * 2 + 1
        time.perf_counter()
        box.clear()
        time.perf_counter()
        return x, list(log)

    return f, [(r(3),), (r(5),), (r(4),), (r(2),)]


@in_parts("cos")
def test_a_store_in_a_branch_releases_an_array_that_is_watched():
    def f(x):
        y = np.cos(x) * 2 + 1
        watch = weakref.ref(y)
        time.perf_counter()
        if len(x) > 2:
            y = np.sin(x) * 2 + 1
        time.perf_counter()
        return watch() is None

    return f, [(r(3),), (r(5),), (r(2),)]


@in_parts("sin")
def test_a_store_in_a_deque_that_python_is_iterating():
    window = collections.deque([1.0, 2.0, 3.0], maxlen=3)

    def f(x):
        for place, value in enumerate(window):
            time.perf_counter()
            window[place], window[0] = value * 2 + np.sin(x)[0], np.sin(x)[1]
        window.append(x[0] * 2 + 1)

    return f, [(r(3),), (r(5),), (r(4),), lambda: list(window)]


@in_parts("sin")
def test_super_reads_the_first_parameter():
    class Base:
        def scaled(self, x):
            return self.scale * x

    class Model(Base):
        def __init__(self, scale):
            self.scale = scale

        def scaled(self, x):
            self = Model(np.sin(x) * 2 + 1)
            y = self.scale + 1
            time.perf_counter()
            return super().scaled(y)

    return Model(1).scaled, [(r(3),), (r(5),), (r(4),)]


@in_parts("tanh")
def test_in_a_loop_with_a_file_and_the_random_module():
    file, chance = io.StringIO(), random.Random(0)

    def f(u, steps):
        for step in range(steps):
            diffuse(u)
            u *= chance.random()
            file.write(f"{step} {u[1]:.6f}\n")

    return f, [(r(9), 4), (r(20), 7), (r(5), 0), file.getvalue]


@in_parts("fori_loop")
def test_a_loop_between_python_lines_stays_whole():
    def f(u, steps):
        time.perf_counter()
        for _ in range(steps):
            diffuse(u)
        return sys.getsizeof(0) > 0

    return f, [(r(9), 4), (r(20), 700)]


@in_parts("exp", "tanh")
def test_in_helpers_and_methods():
    class Solver:
        def __init__(self):
            self.heap = []

        def step(self, u):
            diffuse(u)
            heapq.heappush(self.heap, (round(u.sum(), 6), time.time() > 0))

    solver = Solver()

    def helper(u):
        solver.step(u)
        return np.exp(-u * u) + 1

    return lambda u: helper(u) * 2, [(r(6),), (r(8),), lambda: solver.heap]


@in_parts("exp")
def test_inside_try_and_with():
    def f(x, name):
        try:
            with open(name) as file:
                x += np.exp(-x * x) + len(file.read(0))
        except OSError:
            x -= np.sin(x) * 2
        finally:
            x[0] = 0

    return f, [(v(3), __file__), (v(4), __file__ + ".missing"), (v(5), __file__)]


@in_parts("exp")
def test_a_handler_sees_the_variables_that_were_assigned_before_the_error():
    def f(x, ids):
        time.perf_counter()
        y = None
        try:
            y = np.exp(x) * 2 + 1
            y = y[ids] * 2 + 1
        except IndexError:
            pass
        return y

    return f, [(v(3), np.array([1])), (v(3), np.array([7]))]


@in_parts("sqrt")
def test_a_callback_of_a_solver_and_a_sparse_matrix():
    def f(x):
        matrix = scipy.sparse.diags_array(x)
        root = scipy.optimize.brentq(lambda t: t * t - x[0], 0, 9)
        y = matrix @ x
        return np.sqrt(y + root) * 2

    return f, [(v(3),), (v(5) + 1,)]


@in_parts("exp")
def test_arrays_that_no_graph_takes():
    def f(masked, records, dates):
        days = (dates - dates[0]).astype(float)
        x, y = masked.filled(0), records["y"]
        return np.exp(-x * y) + days

    def call(n):
        dates = np.datetime64("2020-01-01") + np.arange(n)
        return np.ma.masked_less(r(n), 0), np.ones(n, [("y", "f8"), ("z", "i4")]), dates

    # The comparison of arguments takes plain arrays only.
    return lambda n: f(*call(n)), [(3,), (5,)]


def test_a_data_frame_as_an_argument():
    pandas = pytest.importorskip("pandas")

    def f(trips):
        lat = trips["lat"].to_numpy()
        return pandas.Series(np.sin(lat / 2) ** 2 + np.cos(lat), trips.index)

    fast = st.jit(f, backend="numpy")
    for n in (3, 5):
        trips = pandas.DataFrame({"lat": r(n)})
        assert fast(trips).equals(f(trips))
    assert any("sin" in ops_of(graph) for graph in fast.graphs)


def test_a_generator_runs_only_as_it_is_asked():
    def frames(u):
        while True:
            diffuse(u)
            u *= yield u[2]

    fast, mine, theirs = st.jit(frames, backend="numpy"), r(9), r(9)
    got, want = fast(mine), frames(theirs)
    assert np.array_equal(mine, theirs)
    assert [got.send(gain) for gain in (None, 2, 3)] == [want.send(gain) for gain in (None, 2, 3)]
    assert np.array_equal(mine, theirs)
    assert any("tanh" in ops_of(graph) for graph in fast.graphs)


@in_parts("exp")
def test_python_changes_what_a_part_has_read():
    settings, held = {"gain": 1.0}, []

    def f(x):
        y = np.exp(x) * settings["gain"]
        settings["gain"] += time.perf_counter() > 0
        held.append(y)
        y += settings["gain"] * x
        return y * x, held[-1] is y

    return f, [(v(3),), (v(4),), (v(4),), lambda: (settings, held)]


def test_a_traceback_has_the_users_lines():
    def helper(x, ids):
        return np.exp(x)[ids] * 2

    def f(x, ids):
        time.perf_counter()
        return helper(x, ids) + 1

    def lines(function):
        function(v(3), np.array([1]))
        with pytest.raises(IndexError) as caught:
            function(v(3), np.array([5]))
        frames = traceback.extract_tb(caught.tb)[2 - (function is f) :]
        return [(one.name, one.line) for one in frames if one.filename == __file__ and "<" not in one.name]

    assert lines(st.jit(f)) == lines(f)


def test_a_warning_from_a_part_names_the_callers_line():
    def helper(x):
        time.perf_counter()
        y = np.exp(x) * 2
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        return y + 1

    def f(x):
        return helper(x)

    def warned(function):
        with warnings.catch_warnings(record=True, action="always") as caught:
            function(v(2)), function(v(3))
        return [(warning.filename, warning.lineno) for warning in caught]

    assert warned(st.jit(f)) == warned(f)


def test_a_debugger_stops_at_the_lines_that_stay_in_python():
    def f(x):
        y = np.exp(x) * 2 + 1
        time.perf_counter()
        return y

    seen, fast = [], st.jit(f)

    def on_line(frame, event, _):
        if event == "line" and frame.f_lineno == f.__code__.co_firstlineno + 2:
            seen.append((frame.f_code.co_name, frame.f_locals["y"].shape))
        return on_line

    fast(v(2))
    before = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename == __file__ else None)
    try:
        fast(v(3))
    finally:
        sys.settrace(before)
    assert seen == [("f", (3,))]


def test_explain_lists_each_line_that_stays_in_python_and_the_log_has_it_too(caplog):
    def f(x):
        y = np.exp(x) * 2
        time.perf_counter()
        y = np.sin(y) + 1
        return y + random.Random(0).random()

    fast = st.jit(f)
    with caplog.at_level(logging.INFO, "symtrace"), warnings.catch_warnings(action="error"):
        fast(v(3))
    for offset in (2, 4):
        title = f"test_parts.py:{f.__code__.co_firstlineno + offset} stays in Python."
        assert title in str(fast.explain())
        assert title in caplog.text
    assert 'st.custom_op("perf_counter")' in str(fast.explain())


def test_a_refusal_inside_a_library_names_it_and_the_users_line():
    library = {"__name__": "meters"}
    source = "import time\ndef _now(): return time.time()\ndef stamp(x): return _now()"
    exec(compile(source, "site-packages/meters/core.py", "exec"), library)
    stamp = library["stamp"]

    def f(u):
        return stamp(u)

    line = f.__code__.co_firstlineno + 1
    with pytest.raises(
        st.TraceError, match=rf"meters.stamp of the library meters.*\n  at test_parts.py:{line} "
    ):
        st.jit(f, fallback=False)(r(5))


@pytest.mark.parametrize("kind", ["event", "attribute", "cell", "item"])
def test_a_loop_sees_a_request_to_stop(kind):
    event, run, cell, table = threading.Event(), types.SimpleNamespace(stop=False), False, {"stop": False}

    def handler(*_):
        nonlocal cell
        cell = run.stop = table["stop"] = True
        event.set()

    stops = {
        "event": event.is_set,
        "attribute": lambda: run.stop,
        "cell": lambda: cell,
        "item": lambda: table["stop"],
    }[kind]

    def f(u, steps):
        if kind == "attribute":
            run.stop = False
        for _ in range(steps):
            diffuse(u)
            if stops():
                return True
        return False

    fast, timer = st.jit(f, backend="numpy"), threading.Timer(0.05, signal.raise_signal, [signal.SIGTERM])
    before = signal.signal(signal.SIGTERM, handler)
    try:
        assert not fast(r(1000), 3)
        timer.start()
        assert fast(r(1000), 300_000)
        assert fast.graphs
    finally:
        timer.cancel()
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize(
    "loop",
    [
        "while run.going and done < steps:| diffuse(u)| done += 1",
        "run.going = True|while run.going:| diffuse(u)| done += 1| if done == steps: break",
        "for _ in range(steps):| if not going: break| diffuse(u)| done += 1",
        "for _ in range(steps):| diffuse(u)| if not table['going']: return done| done += 1",
        "while done < steps:| for _ in range(steps):|  if stopped(): return done|  diffuse(u)|  done += 1",
        "while state != 'stop' and done < steps:| diffuse(u)| done += 1",
        "while run.state == 'go':| diffuse(u)| done += 1| if done == steps: break",
        "for _ in range(steps):| if run.state in ('stop', 'fail'): break| diffuse(u)| done += 1",
        "for _ in range(steps):| if run.error is not None: break| diffuse(u)| done += 1",
        "for _ in range(steps):| if not table.get('going'): break| diffuse(u)| done += 1",
    ],
)
def test_a_loop_sees_a_flag_that_another_thread_sets(loop):
    body = "".join(f"    {line}\n" for line in ["done = 0", *loop.split("|"), "return done"])
    g = module(f"def stopped(): return not going\ndef f(u, steps):\n{body}")
    g.update(diffuse=diffuse, going=True, run=types.SimpleNamespace(going=True), table={"going": True})
    g["state"], g["run"].state, g["run"].error = "go", "go", None
    fast, u, has_ended = st.jit(g["f"], backend="numpy"), np.eye(1, 1000, 500)[0], threading.Event()
    assert fast(u.copy(), 3) == 3

    def stop_once_begun():
        while u[500] == 1 and not has_ended.wait(0.001):
            pass
        g["going"] = g["run"].going = g["table"]["going"] = False
        g["state"] = g["run"].state = g["run"].error = "stop"

    threading.Thread(target=stop_once_begun).start()
    try:
        assert 0 < fast(u, 1_000_000) < 1_000_000
    finally:
        has_ended.set()
    assert fast.graphs and "waits for a flag" in str(fast.explain())


@pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")
@pytest.mark.parametrize(
    "loop",
    [
        "for _ in range(3):| if run.stop: break",
        "while done < 3 and run.stop != 1:",
        "for _ in range(len(u)):| if flags[0] > 0: break",
    ],
)
def test_a_short_loop_and_a_symbolic_flag_poll_too(loop):
    lines = ["done = 0", *loop.split("|"), " u = wait(u)", " done += 1", "return done"]
    g, flags = module("def f(u, flags):\n" + "".join(f"    {line}\n" for line in lines)), [0]

    def stop():
        requests.get()
        g["run"].stop = flags[0] = 1
        requests.task_done()

    @st.custom_op(f"wait_{len(loop)}", infer=lambda u: u)
    def wait(u):
        if u[0] == 1:
            requests.put(None)
            requests.join()
        return u + 1

    requests = queue.Queue()
    threading.Thread(target=stop, daemon=True).start()
    g.update(run=types.SimpleNamespace(stop=0), wait=wait)
    assert st.jit(g["f"], backend="numpy")(np.zeros(9), flags) == 2


@pytest.mark.parametrize(
    "test",
    [
        "assert run.kind == 'heat'",
        "if u.ndim == 2: break",
        "if u.max() < run.floor: break",
        "if u.max() < 1: run.kind = 'done'|if run.kind == 'done': break",
    ],
)
def test_other_exits_keep_a_loop_in_the_graph(test):
    body = "".join(f"        {line}\n" for line in ["diffuse(u)", *test.split("|")])
    g = module(f"def f(u, steps):\n    run.kind = 'heat'\n    for _ in range(steps):\n{body}")
    g.update(diffuse=diffuse, run=types.SimpleNamespace(kind="heat", floor=1.0))
    assert "waits for a flag" not in str(agrees(g["f"], (r(30), 100)).explain())


def test_a_flag_that_the_loop_sets_keeps_it_in_the_graph():
    run = types.SimpleNamespace(done=False, is_strict=False)

    def f(u, steps):
        run.done = False
        for _ in range(steps):
            if run.done or (run.is_strict and u[0] < 0):
                break
            diffuse(u)
            run.done = bool(u.max() < 1)

    fast = agrees(f, (r(30), 100), (r(40), 200))
    assert len(fast.graphs) == 1 and "in Python" not in str(fast.explain())


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.dtype([("t", float)]),
        lambda: enum.Enum("State", "ON OFF"),
        lambda: FileNotFoundError(2, "No such file", "run.npy"),
    ],
)
def test_an_object_that_no_replay_can_make(make):
    @st.jit
    def f(u):
        diffuse(u)
        made = make()
        return made, made

    (first, same), (second, _) = f(r(5)), f(r(5))
    assert first is same and first is not second and str(first) == str(make())
