"""Arrays past 2**31 elements work, and running out of memory raises what NumPy raises."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import symtrace as st

LARGE = 2**31 + 1027
ONE = np.int8(1)


def repeated(*shape):
    return np.broadcast_to(ONE, shape)


def sparse(*shape):
    """Zeros that take no memory until they are written, and a 3 and a 7 near the end."""
    array = np.zeros(shape, np.int8)
    array.reshape(-1)[[-5, -2]] = 3, 7
    return array


def native(function, *examples):
    """The compiled graph, which must have kernels."""
    replay = st.trace(function, *examples).compile("native")
    assert "kernel_0" in replay.source or "loop_0" in replay.source
    return replay


# Large arrays.


def test_indices_strides_and_offsets_past_2_to_the_31():
    x, small = sparse(LARGE), np.zeros(9, np.int8)
    index = np.array([LARGE - 2, -5, 2**31, 0] * 10)
    np.testing.assert_array_equal(native(lambda x, i: x[i] + 1, small, index % 9)(x, index), x[index] + 1)
    np.testing.assert_array_equal(native(lambda x: x[-6:] * 2 + 1, small)(x), x[-6:] * 2 + 1)
    for view in (x[:: LARGE - 2], x[-2 :: 2 - LARGE], x[LARGE % 2**24 - 2 :: 2**24]):
        np.testing.assert_array_equal(native(lambda x: x * 2 + 1, small)(view), view * 2 + 1)
    with pytest.raises(IndexError, match=str(2**32 + 1)):
        native(lambda x, i: x[i] + 1, small, index % 9)(x, np.array([2**32 + 1]))


def test_a_compiled_loop_reads_and_writes_past_2_to_the_31():
    def accumulate(x, start):
        for i in range(start, len(x)):
            x[i] += x[i - 1]

    x = sparse(LARGE)
    native(accumulate, np.zeros(40, np.int8), 1)(x, 2**31 - 10)
    assert x[-6:].tolist() == [0, 3, 3, 3, 10, 10]


def test_a_range_of_values_past_2_to_the_31():
    result = native(lambda a, b: np.arange(a, b) * 2, 1, 5)(2**32 - 3, 2**32 + 40)
    np.testing.assert_array_equal(result, np.arange(2**32 - 3, 2**32 + 40) * 2)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(LARGE,), (1291, 1291, 1291), (LARGE // 3, 3), (2, LARGE)])
def test_reductions_over_more_than_2_to_the_31_elements(shape):
    x, small = sparse(*shape), np.zeros((9,) * len(shape), np.int8)
    totals = native(lambda x: ((x + 1).sum(), x.max(), x.any(), x.mean()), small)(x)
    assert totals == (x.size + 10, 7, True, 10 / x.size)
    assert native(lambda x: x.reshape(-1).argmax(), small)(x) == x.size - 2
    assert native(lambda x: (x == 1).sum(), small)(repeated(*shape)) == x.size


@pytest.mark.slow
def test_reductions_along_one_axis_of_a_large_array():
    small = np.zeros((9, 9), np.int8)
    assert native(lambda x: x.argmax(1), small)(sparse(2, LARGE)).tolist() == [0, LARGE - 2]
    assert native(lambda x: x.sum(0), small)(sparse(LARGE, 2)).tolist() == [7, 3]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("shape", [(LARGE,), (1291, 1291, 1291)])
def test_an_elementwise_result_of_more_than_2_to_the_31_elements(shape, backend):
    graph = st.trace(lambda x: x * 1 + 1, np.zeros((9,) * len(shape), np.int8))
    result = graph.compile(backend)(sparse(*shape))
    assert result.shape == shape
    assert result.reshape(-1)[-6:].tolist() == [1, 4, 1, 1, 8, 1]
    assert np.count_nonzero(result) == result.size


@pytest.mark.slow
def test_a_range_and_a_loop_of_more_than_2_to_the_31_turns():
    def total(x):
        count = np.int64(0)
        for i in range(len(x)):
            count += x[i]
        return count

    assert native(lambda n: np.arange(n).sum(), 9)(LARGE) == LARGE * (LARGE - 1) // 2
    assert native(total, np.zeros(40, np.int8))(sparse(LARGE)) == 10


def test_tracing_on_a_large_array_reads_none_of_it():
    graph = st.trace(lambda x: x[-3:] * len(x) if len(x) > 2**31 else x, np.broadcast_to(1.0, 2**40))
    assert graph(np.broadcast_to(2.0, 2**33)).tolist() == [2.0**34] * 3


# Sizes that no memory holds.


def normalised_peaks(x):
    e = np.exp(x * 1.5)
    return (e / e.sum(1, keepdims=True)).max(1)


def buffer_in_a_loop(n, m):
    total = np.float64(0)
    for i in range(n):
        row = np.ones(m) * i
        row[0] = 2
        total = total + row[1:].sum() + row[0]
    return total


def sum_in_a_loop(n, m):
    total = np.float64(0)
    for i in range(n):
        total = total + (np.ones((m, m)) * i).sum()
    return total


@pytest.mark.parametrize(
    ("function", "small", "too_large", "overflowing"),
    [
        (lambda n: np.ones(n) * 2, [3], [2**55], [2**70]),
        (lambda n: np.arange(n) * 2, [3], [2**55], [2**62]),
        (lambda n, m: np.ones((n, m)) * 2, [3, 4], [2**28, 2**28], [2**32, 2**32]),
        (lambda n, m: np.ones((n, m)).sum(), [3, 4], [2**28, 2**28], [2**32, 2**32]),
        (lambda x: x[:, None] * x, [repeated(3)], [repeated(2**28)], [repeated(2**32)]),
        (lambda x: (x[:, None] * x).sum(), [repeated(3)], [repeated(2**28)], [repeated(2**32)]),
        (normalised_peaks, [repeated(3, 40)], [repeated(2, 2**55)], [repeated(2, 2**61)]),
        (buffer_in_a_loop, [20, 5], [20, 2**55], [20, 2**61]),
        (sum_in_a_loop, [20, 5], [20, 2**28], [20, 2**32]),
    ],
)
def test_an_absurd_size_raises_as_in_numpy(function, small, too_large, overflowing):
    graph = st.trace(function, *small)
    for call in (function, graph.compile("numpy"), graph.compile("native")):
        with pytest.raises(MemoryError):
            call(*too_large)
        with pytest.raises(ValueError, match=r"too (big|large)|Maximum allowed"):
            call(*overflowing)
        np.testing.assert_allclose(call(*small), function(*small))


def test_running_out_while_tracing_is_the_programs_own_error():
    jitted = st.jit(lambda n: 1 if np.ones(n).sum() > 0 else 0, fallback=False)
    with pytest.raises(MemoryError):
        jitted(2**55)
    assert jitted(3) == 1


def test_a_row_buffer_whose_size_wraps_around_is_a_memory_error():
    def peaks(x, counts):
        return normalised_peaks(x[:, : int(counts[0])])  # a size that nothing can check before the call

    replay = native(peaks, repeated(3, 40), np.array([30]))
    with pytest.raises((MemoryError, ValueError)):
        replay(repeated(2, 2**61), np.array([2**61]))


# A process that may map little more than it has.

PRELUDE = """
import contextlib, os, resource, threading
import numpy as np
import symtrace as st

@contextlib.contextmanager
def room_for(megabytes):
    with open("/proc/self/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)

def runs_out(megabytes, function, *args):
    try:
        with room_for(megabytes):
            function(*args)
    except MemoryError:
        return True
    return False
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
def test_under_an_address_space_limit_each_call_works_or_raises_memory_error(tmp_path):
    script = """
        def peaks(x):
            e = np.exp(x * 1.5)
            return (e / e.sum(1, keepdims=True)).max(1)

        def rows(n, m):
            total = np.float64(0)
            for i in range(n):
                row = np.ones(m) * i
                row[0] = 2
                total = total + row[1:].sum()
            return total

        small, huge = np.ones((3, 40)), np.broadcast_to(1.0, (2, 2**27))
        graph = st.trace(lambda x: (x * 2).sum(), small)
        assert runs_out(20, graph, small), "LLVM does not fit"
        assert graph(small) == 240

        threading.stack_size(512 << 20)
        wide, forked = np.ones((4, 2**20)), st.trace(lambda x: st.wait(st.fork(np.sum, x)), small)
        with room_for(100):  # no thread can start
            assert graph(wide) == 2 * wide.size
            assert forked(small) == 120
        threading.stack_size(0)

        cases = (lambda x: x * 2 + 1, [small], [huge]), (peaks, [small], [huge]), (rows, [20, 5], [20, 2**27])
        for function, fits, does_not in cases:
            replay = st.trace(function, *fits).compile("native")
            runs_out(0, replay, *fits)  # while compiling
            assert runs_out(100, replay, *does_not), function
            np.testing.assert_allclose(replay(*fits), function(*fits))
    """
    environment = os.environ | {"SYMTRACE_CACHE_DIR": str(tmp_path), "SYMTRACE_NUM_THREADS": "4"}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
