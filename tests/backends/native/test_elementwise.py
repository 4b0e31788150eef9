"""Every fused op gives NumPy's bits, on every dtype and on the values where machines differ."""

import math

import numpy as np
import pytest

import symtrace as st
from symtrace.backends.native.vectormath import FUNCTIONS
from tests.backends.native.support import (
    DTYPES,
    FLOATS,
    INTEGERS,
    allocations,
    assert_replays,
    check,
    launches,
    listings,
    native,
)

COMPARISONS = [np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal]
LOGIC = [np.logical_and, np.logical_or, np.logical_xor, np.logical_not]
FOR_ALL = [np.add, np.multiply, np.absolute, np.isnan, np.isinf, np.isfinite, np.floor, np.ceil, np.trunc]
FOR_NUMBERS = [np.subtract, np.negative, np.positive, np.square, np.sign, np.floor_divide, np.remainder]
BITWISE = [np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert]
FOR_FLOATS = [np.divide, np.reciprocal, np.sqrt, np.rint, np.fabs]
EXTREMES = [np.maximum, np.minimum, np.fmax, np.fmin]


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True] * 5)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2.5, 3, 7, 1e17, info.max, np.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits, info.bits + 1]).astype(dtype)
    return np.concatenate([small, np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)])


def all_pairs(dtype, other=None):
    return [grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(other or dtype))]


def check_ufuncs(ufuncs, dtype, **options):
    def apply_each(x, y):
        return [ufunc(*(x, y)[: ufunc.nin]) for ufunc in ufuncs]

    fused = listings(check(apply_each, *all_pairs(dtype), **options))
    assert [ufunc for ufunc in ufuncs if f" {ufunc.__name__}(" not in fused] == []


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_ufuncs(dtype):
    shifts = [np.left_shift, np.right_shift]
    own = {"b": BITWISE, "f": FOR_NUMBERS + FOR_FLOATS}.get(dtype.kind, FOR_NUMBERS + BITWISE + shifts)
    check_ufuncs(COMPARISONS + LOGIC + FOR_ALL + own, dtype)
    check_ufuncs(EXTREMES, dtype, zero_signs=False)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_sign_bits_and_angles(dtype):
    check_ufuncs([np.copysign, np.signbit], dtype)
    check(lambda x: (np.radians(x), np.degrees(x)), edge_values(dtype))


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_transcendentals_reach_the_vector_functions(name):
    special = pytest.importorskip("scipy.special")
    ufunc = getattr(np, name, None) or getattr(special, name)
    arguments = [np.linspace(0.05, 0.95, 37) + (name == "arccosh")] * ufunc.nin
    replay = native(lambda *xs: ufunc(*xs), *arguments)
    assert f"{name}(" in listings(replay)
    reference = np.vectorize(math.erfc) if name == "erfc" else ufunc  # SciPy's own is 7 ULP off on ARM.
    np.testing.assert_array_max_ulp(replay(*arguments), reference(*arguments), 5)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_casts(dtype):
    x = edge_values(dtype)
    # Floats outside an integer's range convert differently on each processor.
    in_range = np.array([0, -0.0, 0.9, -0.9, 1, 2.5, 100.7, 127] * 5, dtype) if dtype.kind == "f" else x

    def convert(x, in_range):
        return [(in_range if target.kind in "iu" else x).astype(target) for target in DTYPES]

    assert launches(check(convert, x, in_range))


@pytest.mark.parametrize("pair", ["i1 u1", "i8 u8", "u4 i4", "i2 f4", "i4 f4", "? i1", "u8 f8"])
def test_mixed_dtypes_promote_as_in_numpy(pair):
    check(lambda x, y: (x + y, x < y, x / y, np.where(x, x, y)), *all_pairs(*map(np.dtype, pair.split())))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_division_by_constants(dtype):
    divisors = [0, 1, 7] + [-1, -7] * (dtype.kind == "i")
    assert launches(check(lambda x: [(x // d, x % d) for d in divisors], np.tile(edge_values(dtype), 9)))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "u8", "f4", "?"])
def test_python_ints_are_weak_and_may_not_fit(dtype):
    def compare(x, k):
        return (x < k) | (x == k)

    def add(x, k):
        x *= x
        return (x + k) * x

    for function in (compare, add):
        replay = native(function, np.ones(3, dtype), 1)
        assert launches(replay)
        for k in (0, -1, 127, 128, 255, 256, 2**53 + 2**29 + 1, 2**63 - 1, 2**63, -(2**63) - 1, 10**400):
            assert_replays(replay, function, edge_values(np.dtype(dtype)), k)


def test_python_floats_round_to_the_arrays_dtype():
    def function(x, a):
        return x * a + 0.1, x == 0.1, x > a

    replay = native(function, np.ones(3, "f4"), 0.5)
    for a in (0.1, 1e300, -0.0, float("nan"), 1e-50):
        assert_replays(replay, function, edge_values(np.dtype("f4")), a)


def test_numpy_scalars_keep_their_dtype():
    x = edge_values(np.dtype("f4"))
    check(lambda x, a, b: (x * a + 1, x * b + np.float64(0.1)), x, np.float64(0.1), np.array(3, "i1"))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_powers_that_numpy_computes_exactly(dtype):
    x = edge_values(dtype)
    check(lambda x: (x**2, x**0.5, x**-1, x**1), x)
    replay = native(lambda x, p: x**p, x, 1.5)
    for p in (2.0, 0.5):
        assert_replays(replay, lambda x, p: x**p, x, p)


def test_integer_powers_wrap_and_refuse_negative_exponents():
    x = edge_values(np.dtype("i4"))
    assert launches(check(lambda x: x**13 + x**2, x))
    assert_replays(native(lambda x, p: x**p + 1, x, 2), lambda x, p: x**p + 1, x, -1)


def test_clip_propagates_nan_and_ignores_bounds_beyond_the_dtype():
    x, y = all_pairs(np.dtype("f8"))
    check(lambda x, y: (np.clip(x, y, 2.0), np.clip(x, None, y), np.clip(x, 3, 1)), x, y, zero_signs=False)
    check(lambda x: np.clip(x + 1, -1000, 5), edge_values(np.dtype("i1")))


def test_a_bool_that_is_neither_zero_nor_one_is_true():
    odd = np.arange(200, dtype="u1").view(bool)
    assert native(lambda b: (~b).sum(), odd)(odd) == 1


@pytest.mark.parametrize("dtype", ["G", "g", ">f8", ">c16"])
def test_other_dtypes_go_through_numpy(dtype):
    assert not launches(check(lambda x: x * x - x, np.arange(9).astype(dtype)))


def test_a_constant_nan_keeps_its_sign():
    check(lambda x: (np.copysign(x + 1, -np.nan), np.copysign(x + 1, np.nan)), np.arange(9.0))


def test_a_condition_may_come_from_a_custom_ops_float():
    @st.custom_op("tests.native.total", infer=lambda x: float)
    def total(x):
        return float(x.sum())

    assert launches(check(lambda x: x * (total(x) > 0) + 1, np.arange(9.0)))


@pytest.mark.parametrize(("rows", "dtype"), [((), int), ((), "f4"), ((2,), float)])
def test_round_takes_only_the_out_that_numpy_takes(rows, dtype):
    check(lambda x: np.round(x * 3, out=np.zeros((*rows, len(x)), dtype)), np.arange(5) / 4)


def test_a_diagonal_too_far_for_numpy_raises():
    def function(x, k):
        return np.tril(x, k) + 1

    assert_replays(check(function, np.ones((4, 4)), 1), function, np.ones((4, 4)), -(2**63))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_integers_divided_by_a_whole_constant_keep_every_bit(dtype):
    divisors = 3, 10, 49, 255, 256, 1023, 32767, 65521, 65535
    for x in np.arange(-(2**16), 2**16), np.random.default_rng(0).integers(-(2**63), 2**63, 100_000):
        assert launches(check(lambda x: [x.astype(dtype) / d for d in divisors], x))


def test_a_long_formula_with_shared_terms_is_one_loop():
    def formula(x):
        terms = [np.sqrt(x + k) * x - k for k in range(40)]
        return sum(term * terms[(7 * k + 1) % 40] for k, term in enumerate(terms))

    replay = check(formula, np.arange(50.0))
    assert (len(launches(replay)), allocations(replay)) == (1, 1)


def test_a_formula_with_many_transcendentals():
    def series(x):
        terms = [np.sin(k * x) ** k for k in range(1, 21)]
        return sum(a * b for a, b in zip(terms, terms[::-1], strict=True)) + sum(terms)

    x = np.linspace(0, 9, 77)
    np.testing.assert_allclose(native(series, x)(x), series(x), atol=1e-13)


@pytest.mark.parametrize("bound", [-(2**63), -1, 0, 5, 130, 299, 300, 2**63 - 1])
def test_an_index_is_compared_with_any_bound(bound):
    def compare(x, bound):
        i = np.arange(-3, len(x) - 3)
        return [
            x * test(*pair)
            for test in (np.less, np.greater_equal, np.equal)
            for pair in ((i, bound), (bound, i))
        ]

    check(compare, np.ones(300, "u1"), bound)


def test_a_costly_side_that_few_lanes_take():
    def choose(x):
        y = np.exp(x / 100)
        return np.where(x > 90, np.where(x > 95, np.log(x), np.sin(y)), y), np.where(
            x < 1, np.cos(x), 0
        ).sum()

    x = np.arange(99.0)
    for got, want in zip(native(choose, x)(x), choose(x + 1e-300), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-14)


@pytest.mark.parametrize("bound", [0.0, -0.0, 1.5, -math.inf, math.nan])
def test_an_extreme_with_a_constant_passes_on_nan(bound):
    x = np.array([0.0, -0.0, 1.5, -2, math.nan, math.inf, -math.inf] * 9)
    check(lambda x: (np.maximum(-x, bound), np.minimum(-x, bound)), x, zero_signs=False)
