"""Each function against a more precise reference, with the host's FMA and without."""

import ctypes
import math
from functools import cache
from itertools import product

import mpmath
import numpy as np
import pytest
import scipy.special

from symtrace.backends.native.llvm.builder import F32, F64, I64, PTR, VOID, Module
from symtrace.backends.native.llvm.engine import compile_module
from symtrace.backends.native.llvm.host import Host, host
from symtrace.backends.native.vectormath import FUNCTIONS

SAMPLES = 20_000
MPMATH_SAMPLES = 1_500
LANES = 8
LONG_DOUBLE_IS_WIDER = np.finfo(np.longdouble).nmant > 60

each_function = pytest.mark.parametrize("name", FUNCTIONS)
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
with_and_without_fma = pytest.mark.parametrize("fma", [True, False], ids=["host", "no_fma"])


class WithoutFma(Host):
    has_fma = False


def ufunc(name):
    return getattr(np, name, None) or getattr(scipy.special, name)


@cache
def kernel(name, dtype, fma, lanes):
    target = host() if fma else WithoutFma(host().triple, host().cpu, host().features)
    module = Module(target)
    element = F32 if dtype is np.float32 else F64
    b = module.function("apply", VOID, [I64, PTR] + [PTR] * ufunc(name).nin)
    count, output, *inputs = b.arguments
    with b.loop(0, count, lanes) as i:
        operands = [b.load(element.with_lanes(lanes), pointer.offset(i, element)) for pointer in inputs]
        b.store(FUNCTIONS[name](*operands), output.offset(i, element))
    parameters = [ctypes.c_int64] + [ctypes.c_void_p] * (1 + len(inputs))
    return compile_module(str(module)).function("apply", None, *parameters)


def apply(name, *operands, fma=True, lanes=LANES):
    count = len(operands[0])
    padded = [np.resize(operand, count + lanes) for operand in operands]
    output = np.empty_like(padded[0])
    kernel(name, output.dtype.type, fma, lanes)(count, *(array.ctypes.data for array in [output, *padded]))
    return output[:count]


def with_neighbours(points, dtype, reach=3):
    bits = np.array(points).astype(dtype).view(f"i{dtype().itemsize}")
    return (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).ravel().view(dtype)


@cache
def near_multiples_of_half_pi(dtype):
    """In each binade, the floats that continued fractions say come closest to a multiple."""
    precision = np.finfo(dtype).nmant + 1
    points = []
    with mpmath.workprec(1400):
        for exponent in range(1 - precision, np.finfo(dtype).maxexp - precision):
            rest, previous, numerator = mpmath.ldexp(mpmath.pi / 2, -exponent), 0, 1
            while numerator < 2**precision:
                points.append(math.ldexp(numerator, exponent))
                previous, numerator = numerator, int(rest) * numerator + previous
                rest = 1 / mpmath.frac(rest)
    return points


def spread(dtype, rng, size):
    """Every binade, the ranges where polynomials do their work, and the edges between regimes."""
    info = np.finfo(dtype)
    edges = [info.smallest_normal, info.max, 0.5, 1, 2**0.5, 0.5**0.5, 2**17, 2**20, 2**40, 2**60, 1e22]
    for exponent in info.maxexp, info.maxexp + 1, -info.minexp, info.nmant - info.minexp + 1:
        edges += [exponent, exponent * math.log(2)]
    parts = [
        np.frombuffer(rng.bytes(size * info.bits // 8), dtype),
        np.exp2(rng.uniform(-60, 62, size)),
        rng.uniform(0, 8 * info.smallest_normal, size // 8),
        1 + rng.uniform(-1, 1, size) * np.exp2(rng.uniform(-info.nmant, 0, size)),
        *(rng.uniform(0, top, size) for top in (0.3, 1, 2, 6, 30, 1.1 * info.maxexp)),
    ]
    x = np.concatenate([part.astype(dtype) for part in parts])
    x *= rng.choice(np.array([-1, 1], dtype), len(x))
    edges = with_neighbours(edges, dtype)
    return np.concatenate([x, edges, -edges])


@np.errstate(all="ignore")
def inputs_for(name, dtype, size=SAMPLES, seed=0):
    rng = np.random.default_rng(seed)
    x = spread(dtype, rng, size)
    if name in ("sin", "cos", "tan"):
        hard = [*near_multiples_of_half_pi(dtype), *np.arange(1, 3000) * (np.pi / 2)]
        x = np.concatenate([x, with_neighbours(hard, dtype)])
    if ufunc(name).nin == 1:
        return [x]
    if name == "power":
        # Exponents that put the result anywhere in range, where the logarithm's error shows most.
        related = rng.uniform(-1.1, 1.1, len(x)) * np.finfo(dtype).maxexp / np.log2(np.abs(x))
        related = np.where(x < 0, np.round(related), related)
    else:
        related = x * rng.uniform(-3, 3, len(x))
    return [np.tile(x, 2), np.concatenate([rng.permutation(x), related.astype(dtype)])]


@np.errstate(all="ignore")
def true_values(name, operands):
    if operands[0].dtype == np.float32:
        return ufunc(name)(*(operand.astype(np.float64) for operand in operands))
    if not LONG_DOUBLE_IS_WIDER:
        pytest.skip("needs a long double that is wider than float64")
    if name not in ("erf", "erfc"):
        return ufunc(name)(*(operand.astype(np.longdouble) for operand in operands))
    with mpmath.workprec(80):
        exact = [getattr(mpmath, name)(x) if x == x else x for x in np.clip(operands[0], -30, 30).tolist()]
        true = np.array([np.longdouble(mpmath.nstr(value, 22)) for value in exact])
    return np.copysign(true, operands[0]) if name == "erf" else true  # mpmath has no negative zero.


@cache
def reference(name, dtype):
    slow = dtype is np.float64 and name in ("erf", "erfc")
    operands = inputs_for(name, dtype, MPMATH_SAMPLES if slow else SAMPLES)
    return operands, true_values(name, operands)


@np.errstate(all="ignore")
def ulp_errors(got, true):
    """Infinite where NaN, infinity or the sign is wrong."""
    info = np.finfo(got.dtype)
    exponent = np.frexp(np.clip(np.abs(true), info.smallest_normal, info.max))[1]
    errors = np.abs(got - true) / np.ldexp(np.ones_like(true), exponent - 1 - info.nmant)
    errors[np.isinf(got) & (got == true.astype(got.dtype))] = 0
    errors[np.isnan(errors) | (np.signbit(got) != np.signbit(true))] = np.inf
    errors[np.isnan(got) & np.isnan(true)] = 0
    return errors


def assert_identical(got, expected):
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got) | np.isnan(got), np.signbit(expected) | np.isnan(got))


@with_and_without_fma
@each_dtype
@each_function
def test_within_four_ulp(name, dtype, fma):
    operands, true = reference(name, dtype)
    errors = ulp_errors(apply(name, *operands, fma=fma), true)
    worst = errors.argmax()
    assert errors[worst] <= 4, [operand[worst] for operand in operands]


@with_and_without_fma
@each_dtype
@each_function
def test_special_values_are_as_in_numpy(name, dtype, fma):
    info = np.finfo(dtype)
    sizes = [0, np.inf, np.nan, 1, 0.5, 2, 3, 2.5, info.max, info.smallest_subnormal, 2 / info.eps - 1]
    values = sizes + [-float(size) for size in sizes]
    operands = np.array(list(product(values, repeat=ufunc(name).nin)), dtype).T
    got = apply(name, *operands, fma=fma)
    with np.errstate(all="ignore"):
        expected = ufunc(name)(*operands)
    special = ~np.isfinite(expected) | ~np.isfinite(got) | (expected == 0)
    assert_identical(got[special], expected[special])
    assert ulp_errors(got, true_values(name, operands)).max() <= 4


@each_dtype
@each_function
def test_results_do_not_depend_on_the_lanes(name, dtype):
    operands = inputs_for(name, dtype, 500)
    order = np.random.default_rng(0).permutation(len(operands[0]))
    operands = [operand[order] for operand in operands]
    assert_identical(apply(name, *operands), apply(name, *operands, lanes=1))


@pytest.mark.parametrize("lanes", [2, 3, 16])
@pytest.mark.parametrize("name", ["sin", "power"])
def test_functions_that_branch_take_any_lane_count(name, lanes):
    operands = inputs_for(name, np.float32, 500)
    assert_identical(apply(name, *operands, lanes=lanes), apply(name, *operands))


@each_dtype
def test_round_results_are_exact(dtype):
    def check(name, expected, *operands):
        got = apply(name, *(np.array(operand, dtype) for operand in operands))
        np.testing.assert_array_equal(got, np.array(expected, dtype), err_msg=name)

    exponents = np.arange(-149, 128)
    check("exp2", 2.0**exponents, exponents)
    check("log2", exponents, 2.0**exponents)
    check("log10", range(11), 10 ** np.arange(11))
    bases, powers = np.array(list(product(range(-25, 26), range(6)))).T
    check("power", bases**powers, bases, powers)
    check("hypot", [5, 13], [3, 5], [4, 12])
    for name in "exp", "cos", "cosh", "erfc":
        check(name, [1], [0])
    for name in "tanh", "erf":
        check(name, [1, -1], [np.inf, -50])
    check("expit", [0.5, 1], [0, 50])
