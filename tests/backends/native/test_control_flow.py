"""Kernels inside regions, and around guards that are checked in the middle of a graph."""

import numpy as np
import pytest

import symtrace as st
from tests.backends.native.support import assert_identical, assert_replays, check, launches, whole_numbers


def test_a_loop_body_fuses_and_may_use_its_index():
    def function(x, total, count):
        def body(i, y):
            total[1:] += y[:-1] * 2
            return (y * 3 + i) % 11

        return st.fori_loop(0, count, body, x)

    replay = check(function, whole_numbers(9), np.zeros(9), 3)
    assert "# loop_0_kernel_0(" in replay.source
    for count in (0, 1, 20):
        assert_replays(replay, function, whole_numbers(40), np.zeros(40), count)


def test_an_array_from_before_a_loop_is_not_overwritten_in_it():
    def function(x):
        square = x @ x
        return st.fori_loop(0, 3, lambda i, y: (square * 2 + y) % 7, x)

    check(function, whole_numbers(6, 6))


def test_a_read_is_not_moved_past_a_loop_that_writes():
    def function(x):
        before = x * 2

        def body(i, carry):
            x[:] = x * 2 + 1
            return carry

        st.fori_loop(0, 3, body, 0)
        return before + x

    check(function, whole_numbers(20))


@pytest.mark.parametrize("sign", [1, -1])
def test_both_branches_fuse(sign):
    def function(x):
        return st.cond(x.sum() > 0, lambda y: y * 2 + 1, lambda y: abs(y - 4), x * 3)

    assert len(launches(check(function, sign * np.arange(20.0)))) >= 3


def test_a_kernels_write_is_undone_when_a_later_guard_fails():
    def function(x):
        x += x * 2
        return x + 1 if x.max() > 0 else x - 1

    replay, negative = check(function, np.arange(9.0)), -np.arange(9.0)
    with pytest.raises(st.GuardError):
        replay(negative)
    assert_identical(negative, -np.arange(9.0))


def test_sizes_that_depend_on_data():
    def function(x):
        kept = x[x > 0]
        return (kept * 2 + 1).sum(), kept - kept.sum()

    replay = check(function, whole_numbers(20))
    for x in (whole_numbers(100), -np.ones(5)):
        assert_replays(replay, function, x)


def test_forked_work_fuses():
    def function(x):
        y = x @ x
        future = st.fork(lambda y: y * 2 + 1, y)
        return (y * 3 - 1) + st.wait(future)

    check(function, whole_numbers(50, 50))


def smooth_into_the_other(i, grids):
    old, new = grids
    new[1:-1] = (old[2:] + old[:-2]) % 7
    return new, old


def test_stores_into_carried_arrays_fuse():
    def function(x, y, count):
        return st.fori_loop(0, count, smooth_into_the_other, (x, y))

    replay = check(function, whole_numbers(9), np.zeros(9), 3)
    assert "[1:(-1)] =" not in replay.source
    for count in (0, 1, 4):
        assert_replays(replay, function, whole_numbers(70), np.zeros(70), count)


def test_a_read_only_array_that_a_later_turn_writes_raises_then():
    def function(x, count):
        return st.fori_loop(0, count, smooth_into_the_other, (np.broadcast_to(x[:1], x.shape), x))

    replay = check(function, whole_numbers(9), 1)
    assert_replays(replay, function, whole_numbers(9), 2)


def test_a_carried_array_that_overlaps_itself_is_left_to_numpy():
    def function(x, y):
        def body(i, pair):
            pair[0][...] += pair[1] * 2
            return pair[::-1]

        st.fori_loop(0, 2, body, (x, y))

    def run(function):
        cell = np.ones(1)
        function(np.arange(50.0), np.lib.stride_tricks.as_strided(cell, (50,), (0,)))
        return cell

    assert_identical(run(check(function, np.ones(3), np.ones(3))), run(function))
