"""What a profile says ran each line. Where time is compared, a sleep or a million-fold load makes it."""

import io
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import symtrace as st
from tests.display.test_inspector import HOSTILE, Page

OVERHEAD = "guards and call overhead"


def rows_at(profile, text):
    return [row for row in profile.by_line if any(text in line.source() for line in row.lines)]


def runners(profile, text):
    return {row.ran_by for row in rows_at(profile, text)}


def centred(x):
    mean = x.mean(axis=1, keepdims=True)
    return x - mean


def spectrum(x):
    y = np.tanh(centred(x))
    return np.linalg.svd(y * 2, compute_uv=False) * 3 + 1


@pytest.mark.parametrize(
    "made", [st.jit, lambda f: st.trace(f, np.ones((2, 2))), lambda f: st.trace(f, np.ones((2, 2))).compile()]
)
def test_it_names_what_ran_each_line_and_reaches_into_helpers(made):
    x = np.random.default_rng(0).random((30, 20))
    profile = made(spectrum).profile(x)
    np.testing.assert_allclose(profile.result, spectrum(x), atol=1e-12)
    (fused,) = rows_at(profile, "x.mean")
    assert fused.ran_by == "kernel" and len(fused.lines) == 4
    assert runners(profile, "svd") == {"kernel", "library call"}
    (call,) = (row for row in profile.by_line if row.ran_by == "library call")
    assert (call.name, call.reason) == ("linalg.svd", "It has no kernel.")
    assert [row.lines for row in profile.by_line if row.ran_by == OVERHEAD] == [()]
    assert sum(row.seconds for row in profile.by_line) == pytest.approx(profile.seconds)
    assert sum(row.share for row in profile.by_line) == pytest.approx(1)
    assert profile.by_line == sorted(profile.by_line, key=lambda row: -row.seconds)
    for text in (str(profile), Page(profile).text):
        assert "def centred(x):" in text and "library call: linalg.svd" in text and OVERHEAD in text.lower()


def test_only_the_first_call_has_time_for_compiling():
    fast = st.jit(lambda x: np.exp(x) * 7 + 2)
    first = fast.profile(np.ones(3))
    assert first.compile_seconds > 0 and "Tracing and compiling" in str(first)
    assert fast.profile(np.ones(3)).compile_seconds == 0


def test_the_numpy_backend_has_no_kernels():
    fast = st.jit(spectrum, backend="numpy")
    for profile in (fast.profile(np.eye(3)), fast.graphs[0].profile(np.eye(3))):
        assert {row.ran_by for row in profile.by_line} == {"library call", OVERHEAD}
        assert "numpy" in rows_at(profile, "np.tanh")[0].reason


@st.custom_op("profiled_nap", infer=lambda x: st.Spec(x.shape, x.dtype))
def nap(x):
    time.sleep(0.05)
    return x.copy()


def stepping(x, steps):
    for _ in range(steps):
        x = x * 0.5 + 1
        x = np.sort(x) - 0.25
        x = nap(x) * 2
    return x


def test_it_reaches_into_the_steps_of_a_compiled_loop():
    fast, x = st.jit(stepping), np.arange(5.0)
    fast(x, 1)
    source = fast.graphs[0].compile().source
    profile = fast.profile(x, 3)
    np.testing.assert_array_equal(profile.result, stepping(x, 3))
    assert runners(profile, "x * 0.5 + 1") == runners(profile, "for _ in") == {"compiled loop"}
    assert runners(profile, "np.sort") == {"compiled loop", "library call"}
    (asleep,) = rows_at(profile, "time.sleep")
    assert asleep is profile.by_line[0] and asleep.seconds >= 0.15
    assert asleep.ran_by == "Python" and "custom op" in asleep.reason
    assert fast.graphs[0].compile().source == source


def nested(x, inner):
    total = 0.0
    for i in range(len(x)):
        x[i] = x[i] * 0.5
        for j in range(inner):
            total = total * 0.999 + j
    return total


def test_inner_loops_have_their_own_time_at_each_profile_and_later_calls_keep_no_clock():
    fast = st.jit(nested)
    for _ in range(2):
        profile = fast.profile(np.ones(40), 1_000_000)
        assert profile.result == fast(np.ones(40), 1_000_000)
        assert "for j in" in profile.by_line[0].lines[0].source()
        assert profile.by_line[0].ran_by == "compiled loop"
    namespace = fast._cache.replays[0].function.__globals__
    assert type(namespace["loop_0"]) is type(len)


def test_a_loop_that_threads_share_gives_the_same_result():
    def rows(x, out):
        for i in range(len(x)):
            total = 0.0
            for j in range(x.shape[1]):
                total = total * 0.5 + x[i, j]
            out[i] = total

    x, outs, fast = np.random.default_rng(0).random((200, 20_000)), np.zeros((2, 200)), st.jit(rows)
    fast(x, outs[0])
    assert runners(fast.profile(x, outs[1]), "total * 0.5") >= {"compiled loop"}
    np.testing.assert_array_equal(*outs)


def logged(x, log, steps):
    for step in range(steps):
        y = np.sin(x) * 2 + x
        x = np.cos(y) - y
        log.write(f"{step}\n")
        time.sleep(0.001)
    return x


def test_python_lines_have_their_reason_and_remedy_and_run_once():
    fast, x, log = st.jit(logged), np.ones(100_000), io.StringIO()
    fast(x, io.StringIO(), 40)
    profile = fast.profile(x, log, 3)
    assert log.getvalue() == "0\n1\n2\n"
    assert runners(profile, "np.cos(y)") >= {"kernel"}
    (write,) = rows_at(profile, "log.write")
    assert write.ran_by == "Python" and "StringIO" in write.reason and write.remedy
    assert "stays in Python" in rows_at(profile, "for step in")[0].reason
    assert rows_at(profile, "time.sleep(0.001)")[0].seconds >= 0.003


def test_a_call_that_runs_eagerly_says_why():
    fast = st.jit(lambda x: x + 1, max_graphs=1)
    fast(np.ones(2))
    with pytest.warns(st.FallbackWarning):
        profile = fast.profile(np.ones((2, 2)))
    (row,) = (row for row in profile.by_line if row.lines)
    assert row.ran_by == "Python" and "limit of 1 graphs" in row.reason


def test_a_widening_is_pointed_out_only_where_it_costs_time():
    def costly(x):
        y = x * np.sqrt(len(x))
        return np.exp(-y) + y

    def harmless(x):
        return nap(x), x[:2] * np.sqrt(len(x))

    x = np.ones(1_000_000, np.float32)
    for text in (str(profile := st.jit(costly).profile(x)), Page(profile).text):
        assert "float32 widens to float64 in multiply" in text
    assert "widens" not in str(st.jit(harmless).profile(x))


def test_errors_warnings_and_hooks_are_as_in_a_call():
    def fails(x, i):
        for _ in range(i):
            x[0] += 1
        return np.sort(np.log(x - 5))[i]

    def hook(*_):
        return None

    x, before = np.zeros(3), sys.gettrace()
    sys.settrace(hook)
    try:
        with pytest.raises(IndexError), warnings.catch_warnings(record=True, action="always") as caught:
            st.jit(fails).profile(x, 4)
        assert sys.gettrace() is hook
    finally:
        sys.settrace(before)
    assert x[0] == 4 and [warning.lineno for warning in caught] == [fails.__code__.co_firstlineno + 3]
    with pytest.raises(st.GuardError):
        st.trace(centred, np.ones((2, 2))).profile(np.ones(2))


def test_other_threads_are_not_timed():
    fast, x, results = st.jit(stepping), np.arange(5.0), []
    other = threading.Thread(target=lambda: results.append(fast(x, 4)))
    other.start()
    profile = fast.profile(x, 0)
    other.join()
    assert not rows_at(profile, "time.sleep")
    np.testing.assert_array_equal(results[0], stepping(x, 4))


def test_small_calls_gradients_and_methods():
    class Model:
        weight = np.eye(3)

        @st.jit
        def step(self, x):
            y = self.weight @ x
            return np.outer(y, y).sum(axis=0) / (y @ y)

    model = Model()
    for _ in range(40):
        expected = model.step(np.ones(3))
    profile = Model.step.profile(model, np.ones(3))
    np.testing.assert_array_equal(profile.result, expected)
    assert {row.ran_by for row in profile.by_line} == {"kernel", OVERHEAD}
    profile = st.grad(lambda x: (np.sin(x) * x).sum()).profile(np.zeros(9))
    assert "kernel" in runners(profile, "np.sin") and not profile.result.any()


def test_source_stays_text():
    def function(x):
        return np.exp(x) + 1  # </script></style>"'><img src=x onerror=alert(1)>&amp;

    page = Page(st.jit(function).profile(np.ones(3)))
    assert HOSTILE in page.text and "img" not in page.tags and page.open == []
