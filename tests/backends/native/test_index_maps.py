"""Functions that only move elements fuse with their readers."""

import numpy as np
import pytest

from tests.backends.native.support import allocations, check, check_line, launches, whole_numbers

SIZES = [(6, 38), (4, 4), (10, 130)]


def matrix(name, size):
    return whole_numbers(*size, seed=ord(name))


@pytest.mark.parametrize(
    "line",
    [
        "np.roll(a, 1, 0) + np.roll(a, -1, 1) - b",
        "np.roll(a * 2, (len(a) + 3, -7), (0, -1)) + 1",
        "np.roll(np.roll(a, 5, 1), -2, 1).astype('f4').max(1)",
        "np.roll(a[0], 3)[::-1] * b[1]",
        "np.pad(a, 2) + 1",
        "np.pad(a, ((0, 0), (len(a), 1)), constant_values=-4).sum(0)",
        *(f"np.pad(a, (7, 45), '{mode}') * 2" for mode in ("edge", "wrap", "reflect", "symmetric")),
        "np.pad(a[:1, :1], 3, 'reflect') * 2",
        "np.tile(a[0], (len(a), 1)) + a",
        "np.tile(a, (2, 3, 1)) + 1",
        "np.repeat(a, 3, 0) - 1",
        "np.repeat(a[:, 0, None], len(a), axis=1).sum(0)",
        "np.add.outer(a[0], b[:, 0]) * 2",
        "np.diff(a, axis=0) * 2",
        "np.cross(a[:, :3], b[:, 1:4]) + 1",
        "np.nanmax(np.where(a > -7, a, np.nan), 0) + 1",
    ],
)
def test_it_needs_no_call_of_numpy(line):
    names = "roll", "pad", "tile", "repeat", "outer", "diff", "cross", "nanmax"
    check_line(line, matrix, SIZES, without=names, zero_signs="nanmax" not in line)


@pytest.mark.parametrize(
    "line",
    [
        "abs(a).reshape(len(a) // 2, 2, a.shape[1] // 2, 2).max(axis=(1, 3))",
        "(a * 2).reshape(len(a), -1, 2)[..., 0] + 1",
        "(a * 2).reshape(len(a), 1, -1, 2).transpose(0, 3, 1, 2) + 1",
        "windows(a + 1, 3, axis=1).sum(-1)",
        "windows(a, (2, 3))[:, ::2] * 2 + 1",
        "windows(a[0], 3)[:, ::2] * 2 + 1",
        "x = a + 1; x.reshape(-1, 2, a.shape[1])[:, 1] += 2; x",
    ],
)
def test_a_split_axis_and_a_window_are_views(line):
    check_line(line, matrix, SIZES, without=["reshape", "window"])


@pytest.mark.parametrize(
    "line",
    [
        "(a + 1).reshape(a.shape[::-1]) * 2",
        "(a + 1).reshape(-1) * 2",
        "np.tile(a, 2) + 1",
        "np.pad(a[:, ::-1].T, 1) * 2",
        "np.pad(a, 1, constant_values=None) * 2",
        "np.tile(a, (1, 1)) + 1",
        "np.roll(a, 3) + 1",
        "np.roll(a, (1, 2), (0, 0)) + 1",
        "np.pad(a, 1, constant_values=(1, 2)) + 1",
        "np.pad(a.astype('u1'), 1, constant_values=-1.5) + 1",
        "a[...] = np.roll(a, 1, 1) + 1; a",
        "x = a.reshape(len(a), -1, 2); a += 1; x",
    ],
)
def test_other_forms_keep_their_meaning(line):
    check_line(line, matrix, SIZES)


def test_pooling_stores_nothing_but_its_result():
    replay = check(lambda x: np.sqrt(abs(x)).reshape(len(x) // 2, 2, x.shape[1]).max(1), whole_numbers(8, 5))
    assert (len(launches(replay)), allocations(replay)) == (1, 1)


def test_an_empty_axis_is_left_to_numpy():
    check_line("np.pad(a, 1) + np.roll(a, 1, 0).sum()", matrix, [(2, 3), (0, 3), (2, 0)])
