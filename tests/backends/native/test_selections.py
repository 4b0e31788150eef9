"""What a mask picks is not gathered, where it is only stored back or reduced."""

import re
import warnings

import numpy as np
import pytest

import symtrace as st
from tests.backends.native.support import check, check_line, python_of, whole_numbers

SIZES = [(5, 37), (1, 1), (0, 3), (70, 9)]


def argument(name, size):
    numbers = whole_numbers(*size, seed=ord(name))
    return numbers > 0 if name == "m" else numbers


@pytest.mark.parametrize(
    "line",
    [
        "a[m] = 1 / b[m] + a[m] * a[m] - a[m]; a",
        "a[m] += b[m]; a",
        "a[a > 0] = np.sqrt(a[a > 0]) * b[a > 0]; a",
        "x = a / 2; x[m] = np.clip(a[m], 1, 4).astype('f4'); x",
        "a[m] = a[::-1][m]; a",
        "k = a.sum(1) > 0; a[k] = b[k] * 2 - b.sum(0); a",
        "(a[m] * b[m]).sum(), a[m].mean(), (a[m] > 8).any()",
        "k = a.sum(1) > 0; a[k].sum(0), a[k].sum()",
    ],
)
def test_no_array_is_picked(line):
    assert not re.search(r"v\d+\[v\d+\]", python_of(check_line(line, argument, SIZES)))


@pytest.mark.parametrize(
    "line",
    [
        "x = a[m]; a += 1; a[m] = x; a",
        "x = a[m]; m[...] = ~m; (x * 2).sum() + a[m].sum()",
        "x = a[m] * 2; a[m] = x; x",
        "x = a[m]; a[m] = x + len(x); a",
        "a[m] = a[m][::-1]; a",
        "a[m] = a[m] - a[m].sum(); a",
        "x = a[m]; x += 1; y = x * 2; a[m] = y; a",
        "a[a > 0] = b[b > 0]; a",
        "m[m] = a[m] > 3; m",
        "a[m] = (a[m].astype(int) ** a[m].astype(int)); a",
    ],
)
def test_other_uses_keep_their_meaning(line):
    check_line(line, argument, SIZES)


def update(x, y, m):
    x[m] += y[m]
    y[x > 0] = y[x > 0] / x[x > 0]
    return x


def test_selections_by_one_mask_need_no_guard_between_them(tmp_path):
    arguments = lambda: [argument(name, SIZES[0]) for name in "abm"]  # noqa: E731
    graph = st.trace(update, *arguments())
    assert all(guard.kind != "data" for guard in graph.guards)
    graph.freeze().save(tmp_path / "update")
    np.testing.assert_array_equal(st.load(tmp_path / "update")(*arguments()), update(*arguments()))


def test_a_mask_that_has_changed_picks_another_count():
    def f(x, m):
        before = x[m]
        m[0] = True
        return len(before), len(x[m]), len(x[x > 1]), len(x[x > 1.5]), len(x[x > 2])

    check(f, np.arange(4.0), np.array([False, True, False, True]))


def test_elements_that_are_left_out_give_no_warning():
    def invert(x):
        x[x != 0] = 1 / x[x != 0]
        return x

    fast = st.jit(invert, fallback=False)
    for action in "error", "default":
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter(action)
            assert fast(np.array([0.0, 4.0])).tolist() == [0, 0.25]
        assert not caught


def test_a_compiled_loop_does_without_them_too():
    def binned(data, radius, count):
        means = np.zeros(count)
        for k in range(count):
            means[k] = data[(k <= radius) & (radius < k + 1)].mean()
        return means

    assert "call " not in check(binned, whole_numbers(90), abs(whole_numbers(90, seed=1)), 7).source


def test_a_selection_by_another_mask_has_its_own_length():
    def f(a, b):
        both = b[a > 0] + a[a > 0]
        return len(both), len(a[a < 2]), a[a < 2].mean()

    a = np.array([-1.0, 1.0, 1.5, -3.0, 4.0, 0.0])
    assert st.jit(f, fallback=False)(a, -a) == f(a, -a)
