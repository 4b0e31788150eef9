"""Arrays that kernels make are laid out as NumPy lays them out."""

import itertools
import types

import numpy as np
import pytest

import symtrace as st
from tests.backends.native.support import assert_identical, launches, native, whole_numbers
from tests.fuzz.outcomes import memory_order


def arranged(shape):
    """Arrays of one shape, with their axes in every order, and with gaps, reversals and repeats."""
    for axes in itertools.permutations(range(len(shape))):
        yield whole_numbers(*(shape[axis] for axis in axes)).transpose(np.argsort(axes))
    yield whole_numbers(*(2 * size for size in shape[::-1])).T[::2, ::-2, : shape[2]]
    yield np.broadcast_to(whole_numbers(*shape[1:]), shape)
    yield np.broadcast_to(np.asfortranarray(whole_numbers(shape[0], 1, shape[2])), shape)


FUNCTIONS = [
    lambda a, b: (a + b) * 2,
    lambda a, b: a.transpose(2, 0, 1).copy() / 255,
    lambda a, b: np.copy(a.T * 2) + 1,
    lambda a, b: (a * 2).astype("f4", order="C") + 1,
    lambda a, b: np.array(a * 2, "f4") + b[0],
    lambda a, b: (a.T * 2).T + b[:, :1],
    lambda a, b: np.where(a > 0, b, 0).clip(1, 5),
    lambda a, b: (a * b).sum(1) + 1,
    lambda a, b: (a * 2).max(0, keepdims=True) - b,
    lambda a, b: (a * 2).argmin(2),
    lambda a, b: np.zeros_like(a + 1) + np.ones(a.shape[2]),
    lambda a, b: np.zeros_like(a) + b[0, 0],
    lambda a, b: np.full_like(a.swapaxes(0, 1) + 1, 3),
    lambda a, b: np.concatenate([a * 2, b + 1], 1),
    lambda a, b: np.stack([a[0] * 2, b[0] + 1], 1),
    lambda a, b: (a * 2)[:, np.arange(a.shape[1])] + 1,
    lambda a, b: np.take(a * 2, np.arange(a.shape[1]), 1) + 1,
    lambda a, b: np.triu(a * 2) + 1,
    lambda a, b: np.broadcast_to(a[0] + 1, b.shape).astype("f4"),
    lambda a, b: np.sort(a, 0) * 2 + b,
    lambda a, b: np.cumsum(a * 2 + b, 1),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_results_have_numpys_order(function):
    replay = native(function, whole_numbers(2, 3, 4), whole_numbers(2, 3, 4))
    assert launches(replay)
    for shape in (2, 3, 4), (3, 1, 5):
        arrays = list(arranged(shape))
        for a, b in zip(arrays, arrays[:2] + arrays[:1:-1], strict=True):
            got, want = replay(a, b), function(a, b)
            assert_identical(got, want, zero_signs=False)
            assert memory_order(got) == memory_order(want), (a.strides, b.strides)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, k: np.sum(a * a, k) + 1,
        lambda a, k: np.argmax(a * a, k) + 1,
        lambda a, k: np.max(a * a, 0, keepdims=k) + 1,
        lambda a, k: np.concatenate([a * a, a], k) + 1,
        lambda a, k: np.stack([a * a + k, a], k) + 1,
    ],
)
def test_a_call_whose_axis_or_flag_is_a_numpy_integer(function):
    a = np.asfortranarray(whole_numbers(40, 30, 20))
    got, want = st.jit(function, backend="native", fallback=False)(a, np.int64(1)), function(a, np.int64(1))
    assert_identical(got, want)
    assert memory_order(got) == memory_order(want)


def test_a_stored_array_takes_a_write_through_ravel():
    box = types.SimpleNamespace()

    def symmetrize(a):
        box.y = (a.T + a) / 2

    st.jit(symmetrize, fallback=False)(np.ones((6, 6)))
    box.y.ravel()[::7] = 0
    assert box.y.trace() == 0 and box.y.flags.owndata


def test_fortran_arrays_still_get_kernels(monkeypatch):
    replay = native(lambda a: (a * 2 + 1).ravel("K"), np.ones((2, 3)))
    a = np.asfortranarray(whole_numbers(4, 5))
    monkeypatch.setattr("symtrace.backends.numpy.write_replay", None)
    assert_identical(replay(a), (a * 2 + 1).ravel("K"))


def relax(u, source, steps):
    for _ in range(steps):
        u = u / 2 + source
    return u


def symmetrized(u, source, steps):
    for _ in range(steps):
        u = (u + u.T) / 2
    return u


def turned(u, source, steps):
    for _ in range(steps):
        u = u.T * 2
    return u


def with_a_temporary(u, source, steps):
    for _ in range(steps):
        source = np.sort(u * 2 + 1) + 1
        u = u.T
    return source


@pytest.mark.parametrize(
    ("function", "is_whole"), [(relax, True), (symmetrized, True), (turned, False), (with_a_temporary, False)]
)
def test_what_leaves_a_loop_has_numpys_order(function, is_whole):
    c = whole_numbers(4, 4)
    replay = native(function, c, c + 1, 3)
    assert ("loop_0(" in replay.source) == is_whole
    for u, source, steps in itertools.product(
        [c, c.T, whole_numbers(4, 8)[:, ::2]], [c + 1, c.T + 1], range(1, 4)
    ):
        got, want = replay(u, source, steps), function(u, source, steps)
        assert_identical(got, want)
        assert memory_order(got) == memory_order(want)
