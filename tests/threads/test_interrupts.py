"""Ctrl-C, wherever it arrives, is raised from the call and leaves everything in working order."""

import gc
import inspect
import os
import random
import signal
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import BACKENDS, module, r, v
from tests.threads.programs import (
    SOURCES,
    check_call,
    fresh,
    jitted,
    output_of,
    settings,
    start_script,
    together,
)

STATEFUL = (
    *("jitted", "retracing", "entries", "graph", "recorder", "threads", "isolation", "trace.py", "watch"),
    *("dispatch.py", "engine", "cache", "forks", "runtime", "running", "operands", "<"),
)


class Interrupter:
    """Python looks for signals as a function starts, and after a compiled one returns. These are `places`."""

    def __init__(self, target=None):
        self.places, self.has_fired, self._target = {}, False, target

    def _on_event(self, frame, event, _):
        code = frame.f_code
        is_start = event == "call" and not code.co_flags & inspect.CO_GENERATOR
        is_generated = code.co_name.startswith(("<replay of", "<rest of"))
        if (is_start or event == "c_return") and (code.co_filename != __file__ or is_generated):
            place = code.co_filename, code.co_name, frame.f_lasti
            self.places[place] = None
            if place == self._target:
                self.has_fired = True
                raise KeyboardInterrupt

    def run(self, function, *args):
        """Returns the interrupt, as a prompt would keep it."""
        gc.disable()  # finalizers of other tests' garbage would take it
        try:
            sys.setprofile(self._on_event)
            function(*args)
        except KeyboardInterrupt as interrupt:
            return interrupt
        finally:
            sys.setprofile(None)
            gc.enable()
        assert not self.has_fired, f"swallowed at {self._target}"


def places_in(function, *args):
    counter = Interrupter()
    counter.run(function, *args)
    return list(counter.places)


def interrupt_first_calls(name, choose):
    x = r(12, 3)
    st.jit(fresh(name))(x.copy())
    places = choose(places_in(st.jit(fresh(name)), x.copy()))
    for place in places:
        plain = fresh(name)
        fast, before, given, final = jitted(plain), settings(), x.copy(), x.copy()
        interrupt = Interrupter(place).run(fast, given)
        seen = given.copy()
        plain(final)
        assert settings() | {"filters": None} == before | {"filters": None}, place
        assert name == "branch" or any(np.array_equal(given, state) for state in (x, final)), place
        del interrupt
        # On another thread, which would wait for any lock that this one had kept.
        together(lambda _, fast=fast, plain=plain: check_call(fast, plain, x), 1)
        assert (len(fast.graphs), settings()) == (1, before), place
        assert np.array_equal(given, seen), place
    return len(places)


def sample(places, stateful, others):
    chosen = random.Random(0)
    near = [place for place in places if any(part in place[0] + place[1][:1] for part in STATEFUL)]
    return chosen.sample(near, min(stateful, len(near))) + chosen.sample(places, others)


@pytest.mark.filterwarnings("error::symtrace.FallbackWarning")
@pytest.mark.parametrize("name", SOURCES)
def test_a_first_call_can_be_interrupted(name):
    interrupt_first_calls(name, lambda places: sample(places, 2, 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", SOURCES)
def test_a_first_call_can_be_interrupted_anywhere(name):
    print(name, interrupt_first_calls(name, lambda places: sample(places, 150, 50)), "places")


class Model:
    def __init__(self):
        self.rng, self.log = np.random.default_rng(0), []

    def step(self, x):
        x += 1
        self.last = self.rng.random()
        self.log.append(x[0])
        return x if x.sum() > 0 else -x

    def state(self):
        return self.rng.bit_generator.state, self.log[:], hasattr(self, "last")


def test_asking_for_failures_changes_nothing_even_if_interrupted():
    model, x = Model(), -v(4)
    graph, before = st.trace(model.step, v(4)), model.state()
    for argument in (x, v(4)):
        graph.failures(argument)
        for place in places_in(graph.failures, argument):
            Interrupter(place).run(graph.failures, argument)
            assert (model.state(), abs(argument).tolist()) == (before, [1, 2, 3, 4]), place


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_fork_outlives_an_interrupted_replay(backend):
    running = []

    @st.custom_op("interrupts.slow_fill", infer=lambda x: None, mutates=["x"])
    def slow_fill(x):
        running.append(1)
        time.sleep(0.002)
        x += 1
        running.pop()

    def f(x, y):
        if y.sum() > 0:
            st.wait(st.fork(slow_fill, y))
        future = st.fork(slow_fill, x)
        y += 1
        st.wait(future)

    replay = st.trace(f, v(2), v(2)).compile(backend)
    replay(v(2), v(2))
    for place in places_in(replay, v(2), v(2)):
        Interrupter(place).run(replay, x := v(2), v(2))
        seen = x.tolist()
        assert not running, place
        time.sleep(0.004)
        assert x.tolist() == seen, place


def spin_in_a_fork(x):
    st.wait(st.fork(lambda x: st.while_loop(lambda x: x[0] > 0, bump, x), x))


def bump(x):
    x[1] += 1
    return x


@pytest.mark.skipif(sys.platform == "win32", reason="sends itself SIGINT")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("endless", [lambda x: st.while_loop(lambda x: x[0] > 0, bump, x), spin_in_a_fork])
def test_a_real_signal_ends_an_endless_loop(endless, backend):
    replay, x = st.trace(endless, np.zeros(2)).compile(backend), np.array([1.0, 0.0])

    def interrupt():
        while not x[1]:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt, daemon=True).start()
        replay(x)
    turns = x[1]
    time.sleep(0.02)
    assert x[1] == turns
    replay(np.zeros(2))


@pytest.mark.parametrize(
    "protected",
    [
        "try:\n        {}\n    except BaseException:\n        pass",
        "try:\n        {}\n    except:\n        pass",
        "with contextlib.suppress(BaseException):\n        {}",
        "for _ in range(len(x)):\n        {}",
    ],
)
@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, TimeoutError])
def test_what_a_signal_raises_is_not_taken_for_the_programs_own(protected, error):
    body = protected.format("x = x + scale")
    f = module(f"import contextlib\nscale = 2\ndef f(x):\n    {body}\n    return x")["f"]

    def handler(*_):
        raise error

    def interrupt(frame, event, _):
        if event == "call" and frame.f_code.co_name == "binary":
            signal.raise_signal(signal.SIGINT)

    fast, previous = st.jit(f), signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(error):
            sys.setprofile(interrupt)
            fast(v(20))
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, previous)
    with warnings.catch_warnings(action="error"):
        check_call(fast, f, v(20))
    assert len(fast.graphs) == 1


@pytest.mark.parametrize(
    "protected",
    [
        "try:\n        {}\n    except KeyboardInterrupt:\n        pass",
        "try:\n        {}\n    except ValueError: pass\n    except (OSError, KeyboardInterrupt): pass",
        "try:\n        {}\n    except* KeyboardInterrupt:\n        pass",
        "try:\n        {}\n    except STOPS as stop:\n        pass",
        "try:\n        {}\n    except builtins.KeyboardInterrupt:\n        pass",
        "try:\n        try: {}\n        finally: pass\n    except KeyboardInterrupt:\n        pass",
        "try:\n        {}\n    except:\n        pass",
        "try:\n        {}\n    except ValueError:\n        pass\n    except BaseException:\n        pass",
        "with contextlib.suppress(KeyboardInterrupt):\n        {}",
        "with quietly():\n        {}",
        "with Quietly():\n        {}",
    ],
)
def test_a_functions_own_handler_catches_ctrl_c(protected):
    is_armed = []

    def slow(x):
        if is_armed:
            signal.default_int_handler(signal.SIGINT, None)
        return x + 1

    names = module(
        "import builtins, contextlib\nSTOPS = (EOFError, KeyboardInterrupt)\n"
        "@contextlib.contextmanager\ndef quietly():\n    try: yield\n    except KeyboardInterrupt: pass\n"
        "class Quietly:\n    def __enter__(self): pass\n"
        "    def __exit__(self, kind, *_): return kind is KeyboardInterrupt\n"
        f"def f(x):\n    {protected.format('x = slow(x)')}\n    return x * 2"
    )
    names["slow"], fast = st.custom_op("slow", infer=lambda x: x)(slow), st.jit(names["f"])
    with pytest.warns(st.FallbackWarning, match="would catch Ctrl-C"):
        assert fast(v(2)).tolist() == [4, 6]
    is_armed.append(True)
    assert fast(v(2)).tolist() == [2, 4]


def test_a_handler_of_ctrl_c_is_refused_only_around_what_it_covers():
    def f(x, is_covered):
        try:
            x = x + 1 if is_covered else x
        except KeyboardInterrupt:
            return None
        try:
            return x * 2
        except (KeyboardInterrupt, SystemExit):
            raise
        except ValueError:
            return x

    assert st.trace(f, v(2), False)(v(2), False).tolist() == [2, 4]
    with pytest.raises(st.TraceError, match="would catch Ctrl-C"):
        st.trace(f, v(2), True)


@pytest.mark.parametrize("backend", BACKENDS)
def test_ctrl_c_leaves_nothing_that_a_finally_would_have_cleaned_up(backend):
    state = {"busy": False}

    def f(x, divisor):
        state["busy"] = True
        try:
            x += 1
            return x / divisor
        finally:
            state["busy"] = False

    def interrupt(*_):
        raise KeyboardInterrupt

    graph, x = st.trace(f, v(2), v(2)).compile(backend), v(2)
    with pytest.raises(KeyboardInterrupt), np.errstate(divide="call", call=interrupt):
        graph(x, np.zeros(2))
    assert (state, x.tolist()) == ({"busy": False}, [1, 2])


def test_a_program_may_raise_and_catch_an_interrupt_itself():
    def f(x):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            return x + 1

    check_call(st.jit(f, fallback=False), f, v(3))


def test_a_trace_may_fail_while_its_caller_handles_an_interrupt():
    try:
        signal.default_int_handler(signal.SIGINT, None)
    except KeyboardInterrupt:
        with pytest.raises(ValueError, match="matmul"):
            st.trace(np.matmul, v(2), v(3))


def test_the_very_first_call_can_be_interrupted_again_and_again():
    """Most of its time goes to imports, which cannot start over."""
    script = """
        import _thread, threading, numpy as np, symtrace as st
        def f(x):
            return np.tanh(x * 3).sum()
        for interrupts in range(1000):
            timer = threading.Timer(0.05 + interrupts / 200, _thread.interrupt_main)
            try:
                timer.start()
                result = st.jit(f, fallback=False)(np.ones(5))
                timer.cancel()
                timer.join()
                break
            except KeyboardInterrupt:
                pass
        print(interrupts > 0, np.isclose(result, f(np.ones(5))))
    """
    assert output_of(start_script(script)) == "True True\n"
