"""Batches and fused decompositions against NumPy, on values at the ends of their dtypes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symtrace as st
from tests.numpy_ops.harness import function_of
from tests.transforms.slopes import stacked

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def extreme(name, dtype, shape):
    """The first elements of `a` and `b` go through all of the ends, from item to item."""
    rng, dtype = np.random.default_rng([*name.encode()]), np.dtype(dtype)
    if name == "mask" or dtype.kind == "b":
        return rng.random(shape) < 0.7
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        ends = np.array([low, high, high - 1, low // 2, 0], dtype)
    else:
        ends = np.array([-np.inf, -0.0, np.nan, np.inf, 300, 60000, 40000], dtype)
    values = np.where(
        rng.random(shape) < 0.4, rng.choice(ends, shape), rng.integers(1, 9, shape).astype(dtype)
    )
    values.reshape(len(values), -1)[:, 0] = np.resize(ends, len(values))
    return values


def assert_agrees(got, want):
    error = 8 * np.finfo(want.dtype).eps if want.dtype.kind in "fc" else 0
    assert_allclose(got, want, rtol=error, atol=error, strict=True)
    assert error or (got == want).all()


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    ("line", "dtype"),
    [
        ("a[0] ** 0.5, 1 / a[0] ** 0.5, np.power(a[0], 0.5), np.asarray(a[0]) ** 0.5", "f8"),
        ("p = mask[0] * 0 + np.float32(0.5); a**p, 1 / a**p, a[0] ** p, (-np.inf) ** p", "f4"),
        ("x = a.copy(); x **= mask[0] * 0 + 0.5; x, 1 / x", "f8"),
        ("a[0] ** 0.5, a[0] ** -1, a[0] ** 2", "c16"),
        ("a[0] ** 2, np.asarray(a[0]) ** 2", "?"),
    ],
)
def test_a_batch_of_powers_takes_the_shortcuts_of_an_item(line, dtype, backend):
    function, names = function_of(line)
    batched = st.jit(st.vmap(function), backend=backend, fallback=False)
    for count in 7, 1:
        args = [extreme(name, dtype, (count, 4)) for name in names]
        for got, want in zip(batched(*args), stacked(function, args, [0] * len(args)), strict=True):
            assert_agrees(got, want)
    assert not any(node.op.repeats for node in batched.graphs[0]._program.nodes)


FUSED = [
    ("np.clip(a, b * 1.5 + 200, 255), np.clip(a, 200.5, 127)", "i1"),
    ("a.var(-1), a.std(-1, where=mask, ddof=1), np.nanmean(a, -1), np.nanvar(a, -1)", "f2"),
    ("np.average(a, -1, abs(b) + 1), np.linalg.norm(np.isnan(a).astype(a.dtype) / 1e4)", "f2"),
]
BATCHED = [
    ("np.quantile(a, 0.3, -1), np.percentile(a[:, :2], [40, 50], -1), np.nanquantile(a, 0.7, -1)", "i1"),
    ("np.quantile(a, 1, -1), np.nanquantile(a, [0, 1], -1), np.nanmedian(a, -1)", "i8"),
    ("np.nanmax(a, -1, initial=np.nan), np.nanmin(a, -1, initial=np.nan, where=mask)", "f8"),
    ("np.nanmax(a, -1, initial=2), np.nanvar(a, -1, dtype='f4')", "f2"),
    ("np.equal.outer(a, b, dtype=bool), np.isclose(a / 1e10, np.zeros(4, 'f2'))", "f8"),
    ("np.fft.fftfreq(4, a[0, 1] + 1j),", "f8"),
    ("np.unwrap(a), np.roll(a, np.array([100, 100], 'i1'), 0)", "i1"),
    ("np.pad(a, 1, constant_values=-1), np.pad(a, 1, constant_values=(-2, 300))", "u1"),
    ("np.gradient(a, np.arange(4), axis=-1), np.cov(a[:1]), np.corrcoef(a[:1])", "f8"),
]


@pytest.mark.parametrize(("line", "dtype"), FUSED + BATCHED)
def test_a_batch_overflows_wraps_and_skips_as_its_items_do(line, dtype):
    function, names = function_of(line)
    args = [extreme(name, dtype, (21, 3, 4)) for name in names]
    batched = st.jit(st.vmap(function), backend="numpy", fallback=False)
    for got, want in zip(batched(*args), stacked(function, args, [0] * len(args)), strict=True):
        assert_agrees(got, want)


@pytest.mark.parametrize(("line", "dtype"), FUSED)
def test_a_kernel_overflows_and_clips_as_numpy_does(line, dtype):
    function, names = function_of(f"[2 * result for result in ({line})]")
    args = [extreme(name, dtype, (5000, 4)) for name in names]
    for got, want in zip(st.trace(function, *args).compile("native")(*args), function(*args), strict=True):
        assert_agrees(got, want)
