"""What fuses into one kernel, what stays in memory, and what is left to NumPy."""

import numpy as np
import pytest

from symtrace.backends.native import deferral
from tests.backends.native.support import (
    allocations,
    assert_replays,
    check,
    launches,
    listings,
    native,
    whole_numbers,
)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def nearest(x):
    offsets = x[:, None] - x[None, ::2]
    return (offsets * offsets).sum(-1).argmin(1)


def pulls(x):
    offsets = x[None] - x[:, None]
    return (offsets / np.sqrt((offsets**2).sum(-1, keepdims=True) + 1)).sum(1)


def rotated_twice(x):
    for _ in range(2):
        x = np.stack([x[:, 0] - x[:, 1], x[:, 0] + x[:, 1]], axis=1)
    return x


def masked(x):
    return np.where(np.arange(len(x))[:, None] >= np.arange(x.shape[1]), x, 0) * np.tri(*x.shape)


@pytest.mark.parametrize("function", [softmax, nearest, pulls, rotated_twice, masked])
def test_one_kernel_that_allocates_only_its_result(function):
    x = whole_numbers(9, 5)
    replay = native(function, x)
    assert (len(launches(replay)), allocations(replay)) == (1, 1)
    np.testing.assert_allclose(replay(x), function(x), rtol=1e-13, atol=1e-13)


def test_an_expensive_value_is_computed_once():
    assert listings(native(softmax, np.ones((2, 3)))).count("exp(") == 1
    outer = native(lambda x, y: x[:, None] * np.exp(y) + 1, np.ones(2), np.ones(3))
    assert len(launches(outer)) == 2


def test_updates_in_place_become_one_loop():
    def step(w, g, m):
        m *= 2
        m += g
        w -= m * 3

    replay = check(step, *(whole_numbers(50, seed=seed) for seed in range(3)))
    assert (len(launches(replay)), allocations(replay), listings(replay).count("] = ")) == (1, 0, 2)


def test_a_store_that_reads_its_neighbours_goes_through_scratch():
    def smooth(x):
        x[1:-1] = x[2:] + x[:-2]

    assert allocations(check(smooth, whole_numbers(100))) == 1


def test_a_read_is_not_moved_past_a_write():
    def function(x):
        before = x[::-1] * 2
        x.sort()
        return before + x

    check(function, whole_numbers(100))


def test_unrolled_steps_share_one_kernel():
    def function(x):
        for row in list(range(1, 40)):
            x[row] = x[row - 1, ::-1] * (row % 2 + 2) % 7

    replay = check(function, whole_numbers(40, 9))
    assert len(launches(replay)) >= 39
    assert len(set(launches(replay))) <= 3


def test_a_long_chain_is_cut_into_kernels_that_repeat():
    def function(x):
        for _ in list(range(2000)):
            x = abs(x - 3)
        return x

    replay = check(function, whole_numbers(20))
    assert 2 * len(set(launches(replay))) < len(launches(replay))


@pytest.mark.parametrize(
    "function",
    [lambda x: x + x, lambda x: x @ x.T @ x, lambda x: x[0, 0] * 2 + x[1, 1], lambda x: x.T[1:].copy()],
)
def test_numpy_keeps_what_fusion_cannot_speed_up(function):
    assert not launches(check(function, whole_numbers(4, 5)))


def test_a_dead_operand_gives_its_memory_to_the_result():
    assert allocations(native(lambda x: softmax(x @ x.T), np.ones((2, 3)))) == 0


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: y * 2 + y[::-1],
        lambda y: (y * 2 + 1, y[0]),
        lambda y: (y * 2 + 1) @ y,
        lambda y: (z := y * 2 + 1, y - z.sum(-1, keepdims=True)),
        lambda y: (flat := y.reshape(-1), np.sort(y * 2 + 1), flat.cumsum())[1:],
    ],
)
def test_an_operand_that_is_still_needed_keeps_its_memory(finish):
    check(lambda x: finish(x @ x), whole_numbers(40, 40))


def test_a_listing_names_shared_operations():
    def function(x):
        for _ in list(range(60)):
            x = x * x
        return x

    assert len(check(function, np.ones(3)).source) < 10_000


def test_a_very_long_program_is_fused_only_for_large_arrays(monkeypatch):
    monkeypatch.setattr(deferral, "LONG", 2)
    planned, writer = [], deferral.native_replay
    monkeypatch.setattr(deferral, "native_replay", lambda *given: planned.append(given) or writer(*given))

    def function(x):
        return abs(x * 2 - 3) + x

    replay = check(function, whole_numbers(9))
    assert not planned
    assert_replays(replay, function, whole_numbers(9000))
    assert len(planned) == 1
