"""Dead and repeated nodes go, unless that could be seen."""

import numpy as np
import pytest

from tests.backends.native.support import check, native, whole_numbers


def products(replay):
    return replay.source.count(" @ ") + replay.source.count("= matmul")


def test_a_dead_node_goes():
    assert products(check(lambda x: (x @ x, x + 1)[1], whole_numbers(3, 3))) == 0


def test_a_dead_node_that_can_raise_stays():
    replay = native(lambda x, index: (x[index], x)[1], np.ones(3), np.array([0]))
    with pytest.raises(IndexError):
        replay(np.ones(3), np.array([3]))


def test_a_repeat_goes():
    assert products(check(lambda x: x @ x.T + x @ x.T, whole_numbers(3, 3))) == 1


def test_a_repeat_stays_after_a_write_to_its_operand():
    def function(x):
        before = x @ x
        x[0] = 1
        return before + x @ x

    assert products(check(function, whole_numbers(3, 3))) == 2


def test_a_repeat_that_is_written_or_returned_stays():
    def function(x):
        first, second, third = x @ x, x @ x, x @ x
        second += 1
        return first, second + first, third

    assert products(check(function, whole_numbers(3, 3))) == 3


def test_equal_numbers_of_different_kinds_are_not_repeats():
    check(lambda x: [-(x * k) for k in (1, 1.0, True, 0.0, -0.0)], whole_numbers(5, dtype="i1"))
