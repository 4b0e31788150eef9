"""The op table's samples in onnxruntime: NumPy's result, or a refusal that is listed here."""

import random
import re

import numpy as np
import pytest
from scipy import special

import symtrace as st
from tests.backends.array_api.test_op_table import CALLS
from tests.backends.onnx.support import check, check_anew, exported
from tests.numpy_ops import test_random_indexing as keys
from tests.numpy_ops.harness import REPLAYED_AT, function_of, make_input

REFUSED = """add.reduceat subtract.reduce array_equiv frexp ldexp
nextafter spacing bitwise_count geomspace histogram i0 kaiser insert nanmedian
nanpercentile nanquantile setxor1d strides unique_values unwrap"""
REFUSED_FORMS = re.compile(
    r"fft\.i?[rh]?fft(?!shift)|linalg\.(inv|chol|det|slog|eig|qr|svd|matrix_[rp]|solve|pinv|cond|lstsq)|1j"
    r"|overwrite_input|nan_to_num\(a, copy=False|unique\(.*axis|\*\* (-1|[kg])|diff\(a, k\)"
    r"|grid\[0:1:5j|edge_order|cov\(a|corrcoef\(a"
)
# NumPy orders ties and the sides of a partition in its own way, and its median fails on an empty result.
UNSPECIFIED = re.compile(r"np\.argsort\(a|partition|np\.median\(t")
MORE = [
    "np.argsort(a, 0, stable=True), np.argsort(a, None, 'stable'), np.median(t, axis=1, keepdims=True)",
    "np.pad(v, (7, 9), 'reflect'), np.pad(v, (7, 9), 'symmetric'), np.pad(a, 8, 'wrap')",
    "t[i, :, ::-1], t[None, ..., i % 2], t[ij[:, :1] % 4, ::-2, i % 3], t[1, :, [0, 2]]",
    "t[mask], t[keep, 2:], t[..., 0][mask], t[9:], t[-9::-1], t[:, ij[0]], t[i[:0]]",
    "t[i, :, 1] = u; t[::-2, None, 1] = 1; t[[0, 0, 1], :, [2, 2, 0]] = a[:3]; t",
    "t[mask] *= t[mask]; a[keep] = u; a[:, ij[0]] += b; b[1, 2] = g; t, a, b",
    "np.add.at(a, (ij % 4, ij), b); np.multiply.at(b, [0, 0], u); np.maximum.at(v, i, w[0]); a, b, v",
    "a.reshape(-1)[::3] = 0; a.T[1:][::-1] *= g; a.flat[::5] = [1, 2]; a",
    "a[1, 2:] = [[7]]; a",
    "a[mask] = u; a",
    "t[i[:1], []], np.broadcast_to(np.array([7]), 0), t[True, 1:], t[..., k > 1]",
    "t[:2, np.True_, [True, False]]",
    "a[i + 4]",
    "a[i - 9] = 0; a",
    "ij ** (ij - 3)",
    "v[::k], v[k::-1], v[:k], v[k]",
]


def check_line(line, dtype, sizes=REPLAYED_AT):
    function, names = function_of(line)
    calls = [lambda size=size: [make_input(name, size, dtype, "C") for name in names] for size in sizes]
    try:
        return check_anew(function, calls)
    except BaseException as error:
        error.add_note(f"{line} on {dtype}")
        raise


@pytest.mark.parametrize(
    ("dtype", "step"), [("float64", 1), ("float16", 7), ("int8", 5), ("uint64", 11), ("bool", 6)]
)
def test_samples(dtype, step):
    for line in [*CALLS[::step], *MORE]:
        try:
            if line in MORE or not UNSPECIFIED.search(line):
                check_line(line, dtype, REPLAYED_AT[:2] + REPLAYED_AT[5:] if step == 1 else REPLAYED_AT[:2])
        except st.TraceError as error:
            named = re.match(r"([\w.]+) has no ONNX form", str(error))
            assert (named and named[1] in REFUSED.split()) or REFUSED_FORMS.search(line), f"{line}: {error}"


def test_random_keys(count=60):
    rng = random.Random(0)
    for turn in range(count):
        write = f"t[KEY] {rng.choice(['=', '=', '+='])} {rng.choice(keys.VALUES)}; t"
        line = rng.choice(["t[KEY]", write]).replace("KEY", keys.random_key(rng, turn % 2))
        try:
            check_line(line, "float64", REPLAYED_AT[::2])
        except st.TraceError as error:
            assert "cannot be made a pure update" in str(error), f"{line}: {error}"


EDGES = [0.0, 1, 0.5, 2.5, 3, 1e-9, 1e-300, 1e300, 40, 709.9, 1000, np.pi, np.pi / 2, np.inf]
FLOATS = np.array([*EDGES, *np.negative(EDGES), np.nan, *np.random.default_rng(0).normal(0, 2, 40)])
ON_FLOATS = """maximum minimum fmax fmin floor_divide remainder fmod divide power heaviside copysign logaddexp
logaddexp2 logical_and arctan2 hypot sign rint trunc cbrt sqrt reciprocal exp exp2 expm1 log log2 log10 log1p
sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh signbit erf erfc expit gammaln"""
ON_INTEGERS = """floor_divide remainder fmod divide left_shift right_shift absolute sign add multiply negative
maximum minimum gcd less invert square"""


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ON_FLOATS.split())
def test_floats_keep_their_precision_and_special_values(name, dtype):
    ufunc = getattr(np, name, None) or getattr(special, name)
    with np.errstate(all="ignore"):
        args = (FLOATS.astype(dtype)[:, None], FLOATS.astype(dtype))[: ufunc.nin]
        function = (lambda x: ufunc(x)) if ufunc.nin == 1 else (lambda x, y: ufunc(x, y))
        got, want = exported(function, *args)(*args)["result"], ufunc(*args)
    limits = np.finfo(dtype)
    # These cancel near their zeros.
    floor = 100 * limits.eps if name in ("gammaln", "logaddexp", "logaddexp2") else limits.tiny
    np.testing.assert_allclose(got, want, rtol=50 * limits.eps, atol=floor, strict=True)
    if name not in ("fmax", "fmin", "maximum", "minimum", "gammaln", "logaddexp", "logaddexp2"):
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_integers_are_exact_to_their_limits(dtype):
    limits, ufuncs = np.iinfo(dtype), {name: getattr(np, name) for name in ON_INTEGERS.split()}
    numbers = [0, 1, -1, 7, -7, 33, limits.max, limits.max - 2, limits.min + 1, limits.min]
    values = np.array([n for n in numbers if n >= limits.min], dtype)

    def everything(x, y):
        made = {name: ufunc(*(x, y)[: ufunc.nin]) for name, ufunc in ufuncs.items() if name != "gcd"}
        reduced = y.sum(), y[1:].prod(), y.max(), y.min(), y.argmax(), np.sort(y), y.cumsum(), y @ y
        return made, reduced, x ** (y % 70), y**3, y // 3, y % 3, np.gcd(x // 2, y // 2), y < -1, y > 2**63

    check(everything, (values[:, None], values))


@pytest.mark.parametrize(
    "formula",
    [
        "x * (1 + 1e-10) - x",
        "x * (1 + 1e-10) * 3 + x / (1 + 1e-10) * 5",
        "x * (np.ones(1) + 1e-10) * 3 + x / (np.ones(()) + 1e-10) * 5",
        "(x * 1e-70 + np.ones(1) * 1e-60) * 2",
        "(x[:, None] * 0.1) @ (x[None] / 0.7) + 1",
        "x / (1 + 1e-10) - x",
        "(x * 1e-70 + 1e-60) * 2",
        "(x * 1e-70 - np.array([1e-60])) * 2",
        "((1 + 1e-10) / x) * x[::-1]",
        "(x[:, None] + np.array([])) * 2",
        "(x[:, None] * x[:0]) * 2",
        "(x[:, None] @ x[None]) * (1 + 1e-10) / 3",
        "x.astype('f4').astype('f8') - x",
        "(x * 300).astype('i8').astype('u1').astype('i4')",
        "x.astype(bool).astype('f8')",
        "1 / np.where(x > 1, -0.0 * x, -0.0)",
        "1 / (-0.0 * x + 0.0)",
        "np.stack([x, x])[0] + np.stack([x, -x])[-1]",
    ],
)
def test_the_runtimes_optimiser_changes_no_bit(formula):
    function, x = eval(f"lambda x: {formula}"), np.array([0.1, 1.7, 3.3])
    for example in (x, st.Spec((3,))):
        with np.errstate(divide="ignore"):
            np.testing.assert_array_equal(exported(function, example)(x)["result"], function(x), strict=True)


def test_nan_in_reductions_and_sorts():
    def reductions(x):
        ends = x.max(1), x.min(0), x.argmax(1), x.argmin(0), x.argmax(), np.nanmax(x, 1), np.median(x, 1)
        return ends, np.sort(x), np.argsort(x, stable=True), np.unique(x), np.searchsorted(np.sort(x[0]), x)

    x = np.array([[1, np.nan, np.inf, np.nan], [2, 2, -np.inf, 0], [np.nan] * 4, [-np.inf] * 4])
    check(reductions, (x,), (np.tile(x, (3, 9)),))


def test_operations_beyond_numpy():
    names = [name for name in st.ops.__all__ if name + "_" in st.ops.__all__ and "clamp" not in name]

    def everything(x, y):
        made = [getattr(st.ops, name)(x) for name in names if name != "mvlgamma"]
        st.ops.clamp_(st.ops.sigmoid_(y), 0.6, 0.7)
        others = st.ops.mvlgamma(x + 2, 3), st.ops.lgamma(x), st.ops.leaky_relu(x - 0.5), st.ops.chunk(x, 2)
        return made, others, st.ops.check_non_finite([x, y], 2.0), special.softmax(x)

    rng = np.random.default_rng(0)
    check(everything, *((rng.random(n), rng.random(n)) for n in (4, 7, 12)), tolerance=1e-13)
