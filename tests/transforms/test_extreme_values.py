"""Batches and fused decompositions against NumPy, on values at the ends of their dtypes."""

import numpy as np
import pytest
import scipy.special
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
    if dtype.kind == "c":
        parts = [extreme(name + part, np.finfo(dtype).dtype, shape) for part in "ri"]
        return np.stack([parts[0], np.roll(parts[1], 1, 0)], -1).view(dtype)[..., 0]
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        ends = np.array([low, high, high - 1, low // 2, 0], dtype)
    else:
        ends = np.array([-np.inf, -0.0, np.nan, np.inf, 300, 60000, 40000], dtype)
    values = np.where(
        rng.random(shape) < 0.4, rng.choice(ends, shape), rng.integers(1, 9, shape).astype(dtype)
    )
    values.reshape(len(values), -1)[:, 0] = np.resize(ends, len(values))
    return values.astype(dtype)


def assert_agrees(got, want):
    error = 8 * np.finfo(want.dtype).eps if want.dtype.kind in "fc" else 0
    assert_allclose(got, want, rtol=error, atol=error, strict=True)
    assert error or (got == want).all()
    assert (np.isinf(got) == np.isinf(want)).all()  # A complex number may be NaN as well.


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
    *(
        (f"x = a[0].copy(); np.{name}.at(x, [0, 1, 1], {value}); x,", dtype)
        for name, value, dtype in [
            ("maximum", 300, "i1"),
            ("minimum", -300, "u1"),
            ("floor_divide", 300, "i1"),
            ("maximum", 2**63 + 5, "i8"),
            ("subtract", 1, "u8"),
            ("multiply", 1e-8, "f2"),
            ("minimum", 2**63, "f2"),
        ]
    ),
    ("a.prod(-1, where=mask), np.multiply.reduce(a, where=mask), np.nanprod(a, -1, initial=2)", "c16"),
    ("np.median(a, -1), np.median(a[:, :3], -1), np.nanmedian(a[0]), np.vander(a[0], 3)", "c16"),
    ("a[0, 0] < b[0, 1], a[0, 0] >= 1, a[0, 1] > b[0, 0], np.less(a[0, 0], b[0, 1])", "c16"),
    ("a.prod(-1, initial=0), a.sum(-1, initial=-60000), a.mean(-1, out=np.zeros(3, 'f2'))", "f2"),
    ("np.nanmedian(a, -1), np.nanmedian(a[0, :3]), np.nanmedian(np.tile(a[:, :1], 601), -1)", "f2"),
    ("x = np.minimum(abs(a[0]), 300); np.vecdot(x[:2], x[1::-1] * np.array([1, -1], 'f2')),", "f2"),
    ("x = np.minimum(abs(a[0, 0]), 300); np.convolve([x, x], [x, -x], 'valid'),", "f2"),
    *(
        (f"[np.gradient(a, x, axis=-1, edge_order=n) for n in (1, 2) for x in ({spacings})]", dtype)
        for spacings, dtype in [
            ("[0, 1, 1, 2], np.zeros(4), b[0], b[0, 0]", "f8"),
            ("np.arange(4, dtype='f2') * 300, 300", "f2"),
        ]
    ),
    ("np.lcm.accumulate(a, -1), np.choose(mask, [a, 300])", "i1"),
    ("np.isin(a, [-1, 2**63 - 1]), np.isin(a // 2, [2**63 - 2])", "u8"),
    ("np.imag(a[0, 0]), a.sum(-1, out=np.zeros(3, '>f4'))", ">f4"),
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


def test_a_batch_of_complex_logarithms_of_sums_keeps_the_angles_within_a_turn():
    z = np.arange(12).reshape(4, 3) * (0.1 + 2j)
    assert_agrees(st.vmap(lambda row: scipy.special.logsumexp(row))(z), scipy.special.logsumexp(z, 1))
