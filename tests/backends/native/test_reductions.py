"""Reductions match NumPy along any axis, and sums are accurate and independent of the thread count."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.backends.native.support import DTYPES, assert_replays, check, launches, native, whole_numbers

SIZES = [1, 2, 7, 8, 9, 31, 32, 33, 129, 1025, 16385, 70001]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_whole_arrays(dtype):
    def function(x):
        return x.sum(), x.max(), x.min(), x.argmax(), x.argmin(), x.any(), x.all()

    replay = native(function, whole_numbers(5, dtype=dtype))
    assert len(launches(replay)) == 1
    for size in SIZES:
        assert_replays(replay, function, whole_numbers(size, dtype=dtype))


@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2), (1, 2), None], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_any_axes_in_any_layout(axis, order):
    def function(x):
        return x.sum(axis), x.max(axis, keepdims=True), (x | 1).prod(axis)

    replay = native(function, whole_numbers(2, 3, 4, dtype="i4"))
    for shape in [(1, 1, 1), (5, 9, 37), (40, 1, 6), (33, 35, 17)]:
        assert_replays(replay, function, whole_numbers(*shape, dtype="i4").copy(order))


@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_and_ties_go_first(axis):
    def function(x):
        return x.argmax(axis), x.argmin(axis), x.max(axis), x.min(axis)

    replay = native(function, np.ones((2, 2), "f4"))
    for shape in [(70, 45), (9000, 3), (3, 9000)]:
        x = whole_numbers(*shape, dtype="f4")
        x[x == 9], x[1], x[:, 2] = np.nan, -np.inf, np.inf
        assert_replays(replay, function, x)


@pytest.mark.parametrize("shape", [(5000, 37), (60, 70, 9)], ids=str)
def test_tall_columns_are_reduced_in_chunks(shape):
    def function(x):
        rows = tuple(range(x.ndim - 1))
        return x.sum(rows), abs(x - x.max(rows)).sum(rows), (x + 1).argmin(0)

    x = whole_numbers(*shape, dtype="f4")
    x[41, ..., 3] = np.nan
    replay = check(function, x)
    for rows in (1, 33, 1025):
        assert_replays(replay, function, whole_numbers(rows, *shape[1:], dtype="f4"))


def test_a_row_that_a_kernel_holds_is_broadcast_into_a_reduction_over_two_axes():
    replay = check(lambda x: (x - x.min(1, keepdims=True)).sum((1, 2)), whole_numbers(5, 3, 7))
    assert len(launches(replay)) == 1


def test_the_first_best_of_many_chunks_wins():
    replay = native(lambda x: x.argmax(), np.ones(3))
    x = np.zeros(500_000)
    x[[123_456, 400_000]] = 1
    assert replay(x) == 123_456
    x[[300_000, 499_999]] = np.nan
    assert replay(x) == 300_000


def test_empty_sums_are_zero():
    def function(x):
        return x.sum(0), x.sum(1), x.sum(), x.all(1), x.mean(1)

    replay = native(function, np.ones((2, 3)))
    for shape in [(0, 3), (3, 0), (0, 0)]:
        assert_replays(replay, function, np.ones(shape))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_the_error_of_a_sum_does_not_grow(dtype, axis):
    x = np.full((5, 400_000) if axis else (400_000, 5), 0.1, dtype)
    total = native(lambda x: x.sum(axis), x)(x)
    exact = math.fsum([float(x[0, 0])] * (x.size if axis is None else 400_000))
    assert np.all(abs(total - exact) <= 8 * np.finfo(dtype).eps * exact)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_compensation_keeps_infinities(dtype):
    x = np.ones((4, 5000), dtype)
    x[0, 7], x[1, 4000], x[2, [1, 3000]], x[3] = np.inf, -np.inf, [np.inf, -np.inf], np.finfo(dtype).max
    check(lambda x: x.sum(1), x)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_statistics(axis):
    def function(x):
        return x.mean(axis), x.var(axis), x.std(axis, ddof=1, keepdims=True)

    for x in (np.random.default_rng(0).normal(1e4, 1, (300, 70)), whole_numbers(9, 5, dtype="i2")):
        replay = native(function, x)
        assert launches(replay)
        for got, want in zip(replay(x), function(x), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-12, strict=True)


SUMS = """
import hashlib, numpy as np, symtrace as st
x = np.random.default_rng(0).standard_normal((700, 1501), np.float32)
graph = st.trace(lambda x: (np.exp(x).sum(), (x * x).sum(0), x.var(1), x[:, 1:].sum()), x)
f = graph.compile("native")
print(hashlib.sha256(b"".join(part.tobytes() for part in f(x) + f(x.reshape(-1, 20)))).hexdigest())
"""


def test_results_do_not_depend_on_the_thread_count():
    def run(threads):
        environment = {**os.environ, "SYMTRACE_NUM_THREADS": str(threads)}
        return subprocess.check_output([sys.executable, "-c", SUMS], env=environment)

    assert run(1) == run(5)
