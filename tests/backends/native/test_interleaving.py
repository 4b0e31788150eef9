"""A loop and a reduction over its rows, in one kernel that reads each row once."""

import numpy as np
import pytest

import symtrace as st
from symtrace.backends.native import schedule
from tests.backends.native.support import check, check_line, function_of, launches, python_of, whole_numbers

# Several chunks of several blocks, rows too wide for a block, short rows, and nothing.
SIZES = [(1100, 37), (40_000, 6), (70, 2100), (1030, 3), (33, 1), (0, 4), (5, 0)]


def operand(name, size):
    rows, columns = size
    return whole_numbers(*{"a": size, "m": size, "b": [columns], "c": [rows]}[name], seed=ord(name))


@pytest.fixture
def joined(monkeypatch):
    """The phases that run both."""
    made, make = [], schedule.interleaved
    monkeypatch.setattr(schedule, "interleaved", lambda *args: made.append(make(*args)) or made[-1])
    return made


@pytest.mark.parametrize(
    "line",
    [
        "(a @ b) @ a",
        "c @ a, a @ b",
        "c += a @ b; b -= c @ a; b",
        "a.T @ (np.maximum(a @ b, 0) - c) + b",
        "p = np.clip(a @ b, -3, 3); (p * c).sum(), np.dot(a.T, p - c)",
        "(a * 3).sum(1), abs(a).sum(0), (a > 2).any(0)",
        "y = a * 2 + m; y, y.sum(), (y > 20).any()",
        "c *= 3; c, (c * c).sum()",
        "y = c * (1 + 2j); y, y.sum()",
    ],
)
def test_both_run_in_one_pass(line, joined):
    check_line(line, operand, SIZES, without=[" @ ", "dot_"], zero_signs=False)
    assert any(joined)


@pytest.mark.parametrize(
    "line",
    [
        "(a @ b)[::-1] @ a",
        "u = a @ b; (u - u.sum()) @ a",
        "u = c @ a; c += a @ b; u",
        "y = c * 3 + 1; y, (y * y[::-1]).sum()",
        "y = c * 3 + 1; y, (y * np.roll(y, 5)).sum()",
        "y = c * 3 + 1; y, (y - y.sum()).sum()",
        "y = a * 3 + 1; y, (y * y[::-1]).sum()",
        "y = a * 3 + b; y, (y * m[:, ::-1]).sum()",
        "c += 1; (c * c.sum()).sum()",
    ],
)
def test_a_reduction_that_reads_other_rows_waits_for_them(line):
    check_line(line, operand, [(40_000, 6), (33, 1)], zero_signs=False)


@pytest.mark.parametrize("total", ["(a * 2).sum(0)", "(c * c).sum()"])
def test_a_loop_over_pairs_of_rows_keeps_its_own_stages(total):
    line = f"y = ((a[:, None] - m[:9]) ** 2).sum(2).min(1) + c; y, {total}"
    check_line(line, operand, SIZES[:1], zero_signs=False)


def test_a_matrix_that_is_known_to_be_square(joined):
    def both(a, x):
        return a @ x + x, x @ a - x

    replay = st.trace(both, st.Spec(("n", "n")), st.Spec(("n",))).compile("native")
    a, x = whole_numbers(300, 300), whole_numbers(300)
    np.testing.assert_array_equal(replay(a, x), both(a, x))
    assert any(joined)


def test_positions_of_extremes_are_still_the_first():
    def peak(x):
        y = x * 2 + 1
        return y, y.argmax()

    check(peak, whole_numbers(70_000))


@pytest.mark.parametrize("rows", [9, 9000])
def test_inside_a_loop(rows):
    def descend(a, b, c):
        for _ in range(len(b) // 50):
            b = np.clip(b - a.T @ np.sign(a @ b - c), -5, 5)
        return b

    check(descend, *(operand(name, (rows, 150)) for name in "abc"), zero_signs=False)


@pytest.mark.parametrize("poison", [1.0, np.nan, -np.inf])
def test_check_non_finite_reads_each_array_once(poison, joined):
    arrays = [whole_numbers(50_000), whole_numbers(300, 70, dtype="f4")]
    arrays[1][-1, -1] = poison
    replay = check(lambda a, b: st.ops.check_non_finite([a, b], 0.5), *arrays)
    assert len(launches(replay)) == 2
    assert "multiply_" not in replay.source


def test_products_that_cannot_share_a_pass_stay_with_blas():
    for line in "u = a @ b; (u - u.max()) @ a", "a @ (c @ a)":
        function, names = function_of(line)
        replay = check(function, *(operand(name, (50, 7)) for name in names), zero_signs=False)
        assert python_of(replay).count(" @ ") == 2
