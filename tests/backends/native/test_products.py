"""Products that kernels take from NumPy and BLAS."""

import numpy as np
import pytest

import symtrace as st
from symtrace.backends.native import target
from tests.backends.native.support import assert_replays, check, check_line, launches, whole_numbers

SIZES = [(37, 21), (1, 1), (6, 3), (0, 4), (70, 300), (5, 0)]


def matrix(name, size):
    return whole_numbers(*size, seed=ord(name))


@pytest.fixture
def regimes(monkeypatch, small_is_large):
    """The replays that are made for calls with small products."""
    made, make = [], target.native_replay
    monkeypatch.setattr(target, "native_replay", lambda *args: made.append(make(*args)) or made[-1])
    return made


@pytest.mark.parametrize(
    "line",
    [
        "(a.astype('i1') * b.sum(1)[:, None]) @ b.sum(0)",
        "b.sum(1) @ (2 * a) + 1",
        "np.dot(a.sum(0) + 1, b.sum(0) * 2)",
        "a.astype(int) @ b.astype('i2').T",
        "np.einsum('ij,kj->ki', a, b) + 1",
        "np.einsum('ij,ij,kj', a, b, a)",
        "np.einsum('...j,...j->...', a, b[:, None])",
        "np.einsum('ii,ik->k', np.add.outer(a.sum(1), b.sum(1)), b)",
        "np.einsum('ij,ik->ijk', a, b)",
        "np.tensordot(b.sum(1), a[:, :, None] * b[:, None], (0, 0)) + 1",
        "np.tensordot(a[:, None] - b, a.T, ([2, 0], [0, 1])) * 2",
        "np.tensordot(a + 1, b)",
    ],
)
@pytest.mark.usefixtures("small_is_large")
def test_a_product_that_blas_does_no_better(line):
    check_line(line, matrix, SIZES, without=[" @ ", "dot_", "einsum"], zero_signs=False)


@pytest.mark.parametrize(("subscripts", "shape"), [("ij,ij->i", (3, 1)), ("i,ij->i", (3,))])
@pytest.mark.usefixtures("small_is_large")
def test_an_infinite_factor_stays_outside_a_sum_that_does_not_move_it(subscripts, shape):
    def scaled_sums(factors, terms):
        return np.einsum(subscripts, factors, terms) + 1

    factors, terms = np.full(shape, np.inf), np.tile([1.0, -1.0, 2.0], (3, 20))
    assert (
        st.jit(scaled_sums)(factors, terms).tolist() == scaled_sums(factors, terms).tolist() == [np.inf] * 3
    )


@pytest.mark.parametrize(
    "line",
    [
        "np.maximum(a @ b.T + 1, 0) @ b - a",
        "((2 * a) @ (b.T - 1)).max(1, initial=0) + ((2 * a) @ b.T).sum(1)",
        "x = a @ b.T; (x - x.sum(1, keepdims=True)) @ b",
        "x = a.astype('f4')[:, None] - b.astype('f4'); x @ x.transpose(0, 2, 1)",
        "a[...] = a @ (b.T @ b) + a; a",
        "np.cumsum(a @ b.T, 1) + 1",
    ],
)
def test_matrices_go_by_tiles(line, regimes):
    check_line(line, matrix, [(37, 21), (1, 1), (33, 3), (48, 50), (40, 0)], zero_signs=False)
    assert any(launches(replay) for replay in regimes[1:] or regimes)


def test_attention_is_one_kernel(regimes):
    def attend(q, k, v):
        scores = q @ np.swapaxes(k, -1, -2)
        return (scores - scores.max(-1, keepdims=True)) @ v

    check(attend, *(whole_numbers(3, 41, 10, dtype="f4", seed=seed) for seed in range(3)), zero_signs=False)
    assert len(launches(regimes[-1])) == 1


@pytest.mark.parametrize("size", [2, 3, 7])
def test_batches_of_tiny_matrices(size, regimes):
    arguments = [whole_numbers(50, size, size, seed=seed) for seed in range(2)]
    check(lambda r, c: r @ c @ r.transpose(0, 2, 1), *arguments, zero_signs=False)
    assert len(launches(regimes[-1])) == 1


def test_a_large_product_stays_with_blas(regimes):
    replay = check(lambda a, b: a @ b + 1, whole_numbers(40, 300), whole_numbers(300, 300))
    assert all(" @ " in one.source for one in (replay, *regimes))


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_wide_columns_are_swept(dtype):
    def totals(x):
        return x.sum(0), x.max(0), (x > 8).any(0), x.argmin(0), (x * 2).sum((0, 1))

    replay = check(totals, whole_numbers(33, 3, 100, dtype=dtype))
    for shape in (700, 1, 300), (35, 2, 2100):
        assert_replays(replay, totals, whole_numbers(*shape, dtype=dtype))


def test_a_convolution_layer():
    def layer(image, filters):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, (1, 1)), (3, 3), axis=(0, 1))
        return np.maximum(np.einsum("hwcij,cijf->hwf", windows, filters), 0)

    check(
        layer, whole_numbers(9, 20, 4, dtype="f4"), whole_numbers(6, 3, 3, 19, dtype="f4"), zero_signs=False
    )
