"""Whole calls that the native backend makes in its own way, on large arrays."""

import numpy as np
import pytest

import symtrace as st
from symtrace.backends.native.routines import counts, rows, searches, signals
from tests.backends.native.support import assert_identical, assert_replays, check, python_of, whole_numbers

rng = np.random.default_rng(0)
KNOTS = {
    "even": np.linspace(-2, 2, 41),
    "bunched": np.sort(rng.normal(size=300) ** 3),
    "repeated": np.array([-1, -1, 0, 2, 2, 2]),
    "single": np.float32([-0.1, 0.3]),
}


def keys_for(knots, dtype="f8"):
    edges = [np.nextafter(knots.astype(dtype), side) for side in (-np.inf, np.inf)]
    return np.concatenate([rng.normal(size=70_000), knots, *edges, [np.inf, -np.inf, np.nan, -0.0]]).astype(
        dtype
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("knots", KNOTS.values(), ids=KNOTS)
def test_searches_give_numpys_answers(knots, dtype):
    keys = keys_for(knots, dtype)
    for side in "left", "right":
        assert_identical(searches.searchsorted(knots, keys, side), np.searchsorted(knots, keys, side))
        assert_identical(
            searches.digitize(keys, knots, side == "left"), np.digitize(keys, knots, side == "left")
        )
    knots, heights = np.unique(knots), rng.normal(size=len(np.unique(knots)))
    np.testing.assert_allclose(
        searches.interp(keys, knots, heights), np.interp(keys, knots, heights), 0, 1e-15
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("bins", [1, 40, 1000, KNOTS["bunched"]], ids=["1", "40", "1000", "edges"])
def test_a_histogram_has_numpys_bits(bins, dtype):
    keys = keys_for(KNOTS["even"], dtype)[:-4].clip(-2, 2)
    options = [{}, {"weights": rng.normal(size=keys.shape)}, {"range": (-1, 0.3)}]
    for given in options[: 1 if np.ndim(bins) else 2 + (dtype == "f8")]:
        assert_identical(searches.histogram(keys, bins, **given), np.histogram(keys, bins, **given))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("edges", [[], [0.5], [0, np.finfo(float).max]], ids=len)
def test_a_histogram_leaves_other_edges_to_numpy(edges):
    assert searches.histogram(keys_for(KNOTS["even"]), np.array(edges)) is None


@pytest.mark.parametrize(("dtype", "bins"), [("u1", 256), ("i4", 7), ("i8", 30_000)])
def test_bincount_has_numpys_bits(dtype, bins):
    keys, weights = rng.integers(0, bins, 70_001).astype(dtype), rng.normal(size=70_001)
    for given in (), (weights,), (weights.astype("f4"), 300), (None, 300):
        assert_identical(counts.bincount(keys, *given), np.bincount(keys, *given))


def test_bincount_leaves_a_negative_key_to_numpy():
    def count(keys, weights, least):
        return np.bincount(keys, weights, minlength=least)

    keys, weights = rng.integers(0, 9, 70_000), np.ones(70_000)
    replay = check(count, keys, weights, 20)
    assert_replays(replay, count, keys - 1, weights, 20)


@pytest.mark.parametrize("knots", [[3.0, 1, 2], [0, np.nan], [0, np.inf], [1.0, 1], [1.0], []], ids=str)
def test_other_knots_are_left_to_numpy(knots):
    def look_up(keys, knots):
        return np.searchsorted(knots, keys), np.interp(keys, knots, knots), np.histogram(keys, knots)[0]

    replay = check(look_up, keys_for(KNOTS["even"]), KNOTS["even"][:5])
    assert searches.searchsorted(np.array(knots), keys_for(KNOTS["even"])) is None
    if len(knots) > 1:
        assert_replays(replay, look_up, keys_for(KNOTS["even"]), np.array(knots))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("taps", [2, 5, 64])
def test_convolutions(taps, mode):
    signal, short = whole_numbers(40_001, dtype="f4"), whole_numbers(taps)
    for name in "convolve", "correlate":
        got, want = (getattr(module, name)(signal, short, mode) for module in (signals, np))
        assert_identical(got, want, zero_signs=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sort(x),
        lambda x: np.sort(x, 0, stable=True),
        lambda x: np.argsort(x.round(1), axis=1),
        lambda x: np.partition(x, 5, axis=1),
        lambda x: np.argpartition(x, 5),
        lambda x: np.median(x, axis=0),
        lambda x: np.percentile(x, 30, axis=1, keepdims=True),
        lambda x: np.fft.irfft(np.fft.rfft(x), n=77),
        lambda x: np.fft.fft(x, norm="ortho"),
    ],
)
def test_rows_are_shared_among_threads(function, monkeypatch):
    shares, share = [], rows.share
    monkeypatch.setattr(rows, "thread_count", lambda: 3)
    monkeypatch.setattr(rows, "_BYTES", 1000)
    monkeypatch.setattr(rows, "share", lambda *args: shares.append(share(*args)))
    check(function, np.random.default_rng(0).normal(size=(211, 170)))
    assert shares


def test_an_error_in_a_share_is_numpys():
    check(lambda x, k: np.partition(x, k), np.zeros((600, 300)), 300)


@pytest.mark.parametrize("k", [0, 1, 5, 400, -3, -600])
def test_only_the_end_that_is_read_is_sorted(k):
    def ends(x, k):
        return np.sort(x)[:, :k] + 1, np.sort(x.T, axis=0)[-k:] + 1, np.sort(x[0])[k], np.sort(x)[:, :2]

    x = np.where(rng.random((9, 700)) < 0.003, np.nan, rng.normal(size=(9, 700)))
    assert python_of(check(ends, x, k)).count("= sort_end") == 3


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("shape", [(403, 611), (40, 4000)])
def test_transforms_of_columns_and_of_both_axes_are_numpys(shape, dtype):
    def transforms(x):
        return np.fft.fft2(x), np.fft.ifft2(x), np.fft.ifft(x, axis=0), np.fft.irfft(x, 300, 0)

    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    for got, want in zip(st.jit(transforms, backend="native")(x), transforms(x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        assert got.strides == want.strides
