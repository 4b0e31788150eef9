"""Loops whose iterations are independent run on several threads."""

import numpy as np
import pytest

from symtrace.backends.native.loops import sharing
from tests.backends.native.support import assert_replays, check, python_of, whole_numbers


@pytest.fixture(autouse=True)
def shares(monkeypatch):
    made, share = [], sharing.share
    monkeypatch.setattr(sharing, "thread_count", lambda: 3)
    monkeypatch.setattr(sharing, "_SECONDS", 1e-12)
    monkeypatch.setattr(sharing, "share", lambda *args: made.append(args) or share(*args))
    return made


def collatz(starts):
    steps = np.zeros(len(starts), int)
    for i in range(len(starts)):
        n = int(starts[i])
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            steps[i] += 1
    return steps


def test_each_iteration_runs_once(shares):
    check(collatz, np.arange(1, 200))
    assert shares


def test_python_finishes_a_share_that_leaves_machine_code():
    check(collatz, np.array([3, 5, 7, 9, 2**62 + 1, 27, 2**62 + 3, 6]))


def test_the_first_error_is_raised_and_later_iterations_are_cut_short():
    def follow(links, starts):
        ends = np.zeros((2, len(starts)), int)
        for i in range(len(starts)):
            at = starts[i]
            while links[at] >= 0:
                at = links[at]
            ends[1, i] = at
        return ends

    links = np.array([-1, 0, 2, 50, 60])  # From 2 it never ends.
    replay = check(follow, links, np.array([0, 1, 1, 0]))
    for _ in range(20):
        with pytest.raises(IndexError, match="index 50 "):
            replay(links, np.array([0, 1, 0, 1, 3, 4, 2, 2, 2]))


@pytest.mark.parametrize("stop", [0, -(10**400), 10**400], ids=["0", "lowest", "highest"])
def test_a_range_may_end_anywhere(stop, shares):
    def doubled(x, stop):
        y = x.copy()
        for i in range(stop):
            y[i] *= 2
        return y

    assert_replays(check(doubled, whole_numbers(30), 30), doubled, whole_numbers(30), stop)
    assert shares


def reads_its_neighbour(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] += y[i - 1]
    return y


def writes_a_row_and_a_column(x):
    y = x.copy()
    for i in range(len(y)):
        y[i, :] += 1
        y[:, i] *= 2
    return y


def reads_through_a_view(x):
    y = x.copy()
    backwards = y[::-1]
    for i in range(len(y)):
        y[i] = backwards[i] + 1
    return y


def counts_from_the_end(x):
    y = x.copy()
    for i in range(-len(y), len(y)):
        y[i] = y[i] * 2 + i
    return y


def may_fail_in_the_callers_array(x):
    for i in range(len(x)):
        x[i] = x[i, i * 2]


@pytest.mark.parametrize(
    "function",
    [
        reads_its_neighbour,
        writes_a_row_and_a_column,
        reads_through_a_view,
        counts_from_the_end,
        may_fail_in_the_callers_array,
    ],
)
def test_other_loops_keep_their_order(function):
    replay = check(function, whole_numbers(9, 9))
    assert_replays(replay, function, whole_numbers(30, 30))
    assert "shared" not in python_of(replay)
