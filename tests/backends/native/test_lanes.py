"""Loops whose iterations run side by side, one to a vector lane."""

import math

import numpy as np
import pytest

import symtrace as st
from symtrace.backends.native.loops import lanes
from tests.backends.native import lane_fuzzer
from tests.backends.native.support import assert_replays, check, fenced, native


@pytest.fixture
def given(monkeypatch):
    """The names of the indices of the loops that got lanes."""
    if lanes.width() < 8:
        pytest.skip("masks need wide vectors")
    names, emit = set(), lanes.LaneEmitter.emit

    def noting(emitter, *args):
        progress = emit(emitter, *args)
        names.add(str(emitter._loop.index).rstrip("'"))
        return progress

    monkeypatch.setattr(lanes.LaneEmitter, "emit", noting)
    return names


def reals(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def escape_times(a):
    out = np.zeros(a.shape, "i4")
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            x = a[i, j]
            for k in range(30):  # noqa: B007
                if abs(x) > 2:
                    break
                x = x * x - 0.9
            out[i, j] = k
    return out


def distances(a):
    out = np.empty((len(a), len(a)))
    for i in range(len(a)):
        for j in range(len(a)):
            total = 0.0
            for k in range(a.shape[1]):
                total += (a[i, k] - a[j, k]) * (a[i, k] - a[j, k])
            out[i, j] = math.sqrt(total)
    return out


def by_columns(a):
    out = np.zeros_like(a)
    for j in range(a.shape[1]):
        for i in range(1, a.shape[0]):
            out[i, j] = out[i - 1, j] * 0.5 + a[i, j]
    return out


def shortest_paths(a):
    for k in range(min(a.shape)):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                if a[i, k] + a[k, j] < a[i, j]:
                    a[i, j] = a[i, k] + a[k, j]


def swapped_buffers(a):
    u, v = a[0].copy(), a[1].copy()
    for _ in range(len(a)):
        for j in range(len(u)):
            v[j] = u[j - 1] - 0.5 * u[j]
        u, v = v, u
    return u


def totals(a):
    energy, close = a[0, 0], 0
    for j in range(a.shape[1]):
        if a[0, j] < a[1, j]:
            energy -= 1 / np.sqrt(a[1, j] - a[0, j])
            close += 1
    return energy, close


def triangles(a):
    out = np.zeros(a.shape[1])
    for j in range(a.shape[1]):
        for k in range(j, a.shape[1]):
            out[j] += np.sqrt(abs(a[-1, k])) / (j + 1)
        for k in range(j + 1):
            out[j] -= np.sqrt(abs(a[0, j - k])) / (k + 1)
    return out


@pytest.mark.parametrize(
    "function", [escape_times, distances, by_columns, shortest_paths, swapped_buffers, totals, triangles]
)
def test_lanes_give_numpys_bits_and_stay_within_their_arrays(function, given):
    replay = check(function, reals(19, 21))
    assert given == {"j"}
    for shape in (2, 3), (8, 16), (33, 9):
        for a in fenced(reals(*shape), False), fenced(reals(*shape), True), reals(*shape[::-1]).T:
            assert_replays(replay, function, a)


def test_an_error_leaves_exactly_the_earlier_writes(given):
    def reciprocals(x, y, d):
        for j in range(len(x)):
            y[j] += x[j] + 1 / (j - d)

    replay = check(reciprocals, reals(40), reals(41), -1)
    assert given
    assert_replays(replay, reciprocals, reals(40), reals(41), 13)
    assert_replays(replay, reciprocals, reals(40), reals(21), -1)


def test_a_check_after_a_write_to_an_argument_keeps_the_loop_in_order(given):
    def twice(x, y):
        for j in range(len(x)):
            x[j] += 1
            y[j] = 1 / float(x[j])

    assert_replays(check(twice, reals(40), reals(41)), twice, np.arange(40.0) - 13, reals(41))
    assert not given


def test_an_idle_lane_neither_divides_by_zero_nor_overflows(given):
    def steps(starts):
        out = np.zeros(len(starts), int)
        for j in range(len(starts)):
            n, count = int(starts[j]), 0
            while n > 1:
                n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
            out[j] = count
        return out

    replay = check(steps, np.arange(-3, 30))
    assert given
    assert_replays(replay, steps, np.array([-(2**63), 0, 27, 2**62 + 1] * 5))


def test_an_error_is_raised_though_a_later_lane_would_never_finish(given):
    def inverse_logs(x):
        out = np.zeros(len(x))
        for j in range(len(x)):
            n, count = int(x[j]), 0
            while n != 1:
                n, count = n // 2, count + 1
            out[j] = 1 / count
        return out

    replay = check(inverse_logs, np.arange(2, 34))
    assert given
    with pytest.raises(ZeroDivisionError):
        replay(np.arange(31, -1, -1))


def test_a_lane_that_would_never_finish_is_given_up_though_it_has_inner_loops(given):
    def relaxed(x, sweeps):
        out = np.zeros(len(x))
        for j in range(len(x)):
            n, count, t = int(x[j]), 0, 0.0
            while n != 1:
                n, count = n // 2, count + 1
                for k in range(sweeps):
                    t = t * 0.5 + k
            out[j] = t / count
        return out

    replay = check(relaxed, np.arange(2, 34), 3)
    assert given
    with pytest.raises(ZeroDivisionError):
        replay(np.arange(31, -1, -1), 10_000)


def test_an_array_that_an_error_carries_has_only_the_earlier_writes():
    def roots(x, last):
        out = np.zeros(len(x))
        for j in range(len(x)):
            out[j] = np.sqrt(x[j]) / 3
            if j == last:
                raise ValueError(out)
        return out

    (jitted := st.jit(roots, backend="native"))(np.ones(32), -1)
    with pytest.raises(ValueError) as caught:
        jitted(np.ones(32), 11)
    assert np.count_nonzero(caught.value.args[0]) == 12


def test_a_handler_sees_only_the_earlier_writes():
    def fill(out, x):
        for j in range(len(x)):
            out[j] = x[j] * 2
            out[j] = 1 / float(x[j])

    def rows(a):
        out = np.zeros(a.shape)
        for i in range(len(a)):
            try:  # noqa: SIM105
                fill(out[i], a[i])
            except ZeroDivisionError:
                pass
        return out

    (jitted := st.jit(rows, backend="native", fallback=False))(reals(3, 32))
    assert_replays(jitted, rows, np.arange(96.0).reshape(3, 32) - 11)


def test_sums_that_round_twice_in_an_iteration_get_no_lanes(given):
    def total(x):
        s = x[0]
        for j in range(len(x)):
            s += np.sqrt(abs(x[j]))
            s += 1 / x[j]
        return s

    check(total, reals(50))
    assert not given


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("ufunc", [np.sin, np.exp, np.log, np.tanh, np.arctan])
def test_a_lane_rounds_as_plain_code_does(ufunc, dtype, given):
    def mapped(x):
        y = np.empty_like(x)
        for j in range(len(x)):
            y[j] = ufunc(x[j])
        return y

    x = np.abs(reals(700) * 9).astype(dtype)
    replay = native(mapped, x)
    np.testing.assert_array_equal(replay(x), np.concatenate(list(map(replay, x.reshape(-1, 7)))))
    assert given


def test_random_loops():
    assert sum(map(lane_fuzzer.check_seed, range(30))) >= (10 if lanes.width() == 8 else 3)
