"""A replay's errors and warnings point where the eager call's do."""

import gc
import sys
import traceback
import warnings
import weakref

import numpy as np
import pytest

import symtrace as st

pytestmark = pytest.mark.parametrize("backend", ["numpy", "native"])

elsewhere = {"np": np}
exec(compile("\n" * 5000 + "def root(x, i):\n    return np.sqrt(x[i])", "elsewhere.py", "exec"), elsewhere)
root = elsewhere["root"]


def pick(x, i):
    return x[i]


def through_helpers(x, i):
    def inner():
        return pick(x + 1, i)

    return inner() * 2


def in_a_loop(x, i):
    total = 0.0
    for k in range(len(i)):
        total += pick(x, i[k])
    return total


def in_another_file(x, i):
    y = x * 2 + 1
    return root(y, i) + y[0]


def before_a_guard(x, i):
    x[i] = 0
    return 1 if x.sum() > 0 else None


def inside_numpy(x, i):
    return np.linalg.inv(np.diag(x) * (9 - i[0]))


def frames_of(function, *args):
    with pytest.raises((IndexError, np.linalg.LinAlgError)) as caught:
        function(*args)
    return [(f.filename, f.lineno, f.name) for f in traceback.extract_tb(caught.value.__traceback__)][1:]


@pytest.mark.parametrize(
    "function", [through_helpers, in_a_loop, in_another_file, before_a_guard, inside_numpy]
)
def test_a_traceback_ends_with_the_eager_calls_frames(function, backend):
    replay = st.trace(function, np.ones(3), np.array([0, 1])).compile(backend)
    eager, got = (frames_of(call, np.ones(3), np.array([9, 1])) for call in (function, replay))
    assert got[-len(eager) :] == eager
    assert all(filename != __file__ for filename, _, _ in got[: -len(eager)])


def test_an_error_in_a_fork_names_the_forked_line(backend):
    replay = st.trace(lambda x, i: st.wait(st.fork(pick, x, i)), np.ones(3), np.array([0])).compile(backend)
    arguments = np.ones(3), np.array([9])
    assert frames_of(replay, *arguments)[-1] == frames_of(pick, *arguments)[-1]


def test_a_loaded_graph_leads_a_traceback_to_no_file(backend, tmp_path):
    st.trace(through_helpers, np.ones(3), np.array([0])).save(tmp_path / "graph")
    frames = frames_of(st.load(tmp_path / "graph").compile(backend), np.ones(3), np.array([9]))
    assert [(name, filename[0]) for filename, _, name in frames[-2:]] == [("inner", "<"), ("pick", "<")]


def test_an_error_keeps_no_argument_alive(backend):
    replay, x = st.trace(through_helpers, np.ones(3), np.array([0])).compile(backend), np.ones(3)
    alive = weakref.ref(x)
    gc.disable()
    try:
        try:
            replay(x, np.array([9]))
        except IndexError:
            del x
        assert alive() is None
    finally:
        gc.enable()


def noisy(x, i):
    y = np.log(x.astype(np.longdouble))  # which no kernel computes
    z = (x * 1j).astype(float)
    return root(y, i), z


@pytest.mark.parametrize("action", ["default", "always"])
def test_warnings_come_from_the_users_lines(action, backend):
    def seen(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.resetwarnings()
            warnings.simplefilter(action)
            function(np.array([0, 0.5]), np.array([1]))
        return [(str(w.message), w.filename, w.lineno) for w in caught]

    with warnings.catch_warnings(action="ignore"):
        replay = st.trace(noisy, np.ones(2), np.array([0])).compile(backend)
    assert len(seen(noisy)) == 3
    assert seen(replay) == seen(noisy)


def test_a_warning_about_setting_a_shape_comes_from_the_users_line(backend):
    def function(x):
        y = x * 2
        y.shape = (2, -1)  # Only a recent NumPy warns.
        return y

    def seen(call, size):
        with warnings.catch_warnings(record=True, action="always") as caught:
            call(np.ones(size))
        return [(w.category, w.filename, w.lineno) for w in caught]

    replay = st.trace(function, np.ones(4)).compile(backend)
    assert seen(replay, 6) == seen(function, 6)


def in_a_handler(x, i, j):
    total = np.float64(0)
    for k in range(len(x) + 2):
        try:
            total += x[k]
        except IndexError:
            total += pick(x, i).sum()
            x[0] += 1
        if k > len(x):
            total += x[j[0]]
    return total


@pytest.mark.parametrize(("i", "j"), [(9, 0), (0, 9)])
def test_an_error_in_a_handler_has_the_caught_one_as_its_context(i, j, backend):
    def chain(function):
        try:
            raise KeyError("the caller's")
        except KeyError:
            with pytest.raises(IndexError) as caught:
                function(np.ones(3), np.array([i]), np.array([j]))
        errors = [caught.value]
        while errors[-1].__context__:
            errors.append(errors[-1].__context__)
        return [(repr(e), traceback.extract_tb(e.__traceback__)[-1][:3]) for e in errors]

    jitted = st.jit(in_a_handler, backend=backend, fallback=False)
    jitted(np.ones(3), np.array([0]), np.array([0]))
    assert chain(jitted) == chain(in_a_handler)


def test_a_caught_error_does_not_outlive_the_call(backend):
    @st.custom_op(f"fails_with_its_operand_on_{backend}", infer=lambda x: x)
    def fail(x):
        raise ValueError(x)

    def function(x):
        total = np.float64(0)
        for _ in range(len(x)):
            try:
                total += fail(x)[0]
            except ValueError:
                total += 1
        return total

    jitted = st.jit(function, backend=backend, fallback=False)
    jitted(np.ones(30))
    watch = weakref.ref(x := np.ones(40))
    assert jitted(x) == 40
    del x
    assert watch() is None


def test_a_tracer_steps_through_the_users_lines_but_sees_no_call_of_the_function(backend):
    def function(x):
        y = np.sort(x)
        return np.argsort(y)

    def on_event(frame, event, _):
        if frame.f_code.co_filename == __file__:
            seen.add((frame.f_code.co_name, frame.f_lineno - function.__code__.co_firstlineno))
        return on_event

    replay, seen, before = st.trace(function, np.ones(2)).compile(backend), set(), sys.gettrace()
    sys.settrace(on_event)
    try:
        replay(np.ones(2))
    finally:
        sys.settrace(before)
    assert {name for name, _ in seen} == {"<replay of function>"}
    assert {line for _, line in seen} == {0, 1, 2}
