"""Complex numbers and float16 in kernels."""

import itertools

import numpy as np
import pytest

from tests.backends.native.support import check, check_line, launches, native, python_of, whole_numbers

SIZES = [(5, 37), (1, 1), (70, 3)]
CORNERS = [0.0, -0.0, 1.0, -2.5, 1e-30, 1e30, 88.9, 709.9, -800.0, np.inf, -np.inf, np.nan]
COMPLEX = [
    "a * b + c - 2j",
    "(a.conj() * b).real + (a**2).imag",
    "np.where(m, a, -c).astype('c8') * np.complex64(1 + 2j)",
    "a / b * (0.5j * len(a))",
    "(a == b) | (a + 1 != c) & np.isfinite(a)",
    "(a * b).sum(0) + (a + 1).sum()",
    "a[m] = a[m] * b[m]; a",
    "a *= b[0, 0]; a[::-1] += 1j; a",
    "x = a * 2 + b; y = x.real; y += 1; x",
    "x = a * 2 + b; y = x.imag; x *= 2; y + 1",
    "(a * 2 + b).astype(float) + 1",
    "np.pad((a * 2 + b).real, 1)",
    "x = np.broadcast_to(a[0] * 2 + b[0], a.shape).imag; np.sort(x); x * x + 1",
]
HALVES = [
    "a.astype('f4') * 3 + 1",
    "(a.astype('f8') / 3).astype('f2')",
    "np.sqrt(abs(a * b + 0.1)) / b**2",
    "np.where(a < b, a, 1e5) - np.maximum(a, 0)",
    "(a / 7).astype('i4').astype('f2') + (a != 0)",
    "a[a > 0] = 3.3; a * 3 - 1",
    "(a * 3).sum(0) + (a * 3).max(0) + (a * 2) ** 3",
]


def argument(name, size):
    real, imaginary = (whole_numbers(*size, seed=ord(name) + part) for part in (0, 50))
    return real > 0 if name == "m" else real if name == "c" else real + 1j * imaginary


@pytest.mark.parametrize("line", COMPLEX)
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_complex_arithmetic(line):
    assert launches(check_line(line, argument, SIZES, zero_signs=False))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("ufunc", [np.multiply, np.divide, np.absolute, np.exp, np.square])
@np.errstate(all="ignore")
def test_it_is_within_4_ulp_and_has_numpys_infinities(ufunc, dtype):
    corners = np.array([complex(*parts) for parts in itertools.product(CORNERS, repeat=2)], dtype)
    z = np.concatenate([corners, (np.random.default_rng(0).normal(0, 9, (300, 2)) @ [1, 1j]).astype(dtype)])
    operands = [x.copy() for x in np.broadcast_arrays(z, z[:, None])][: ufunc.nin]
    replay = native(lambda *operands: -ufunc(*operands), *operands)
    assert ufunc.__name__ not in python_of(replay)
    got, want = replay(*operands), -ufunc(*operands)
    finite = np.isfinite(want)
    for part in np.real, np.imag:
        special = ~np.isfinite(part(want))
        np.testing.assert_array_equal(part(got)[special], part(want)[special])
        assert np.isfinite(part(got)[~special]).all()
    ulp = 2 * np.spacing(abs(want[finite] / 2))  # The magnitude itself may overflow.
    assert (abs(got[finite] - want[finite]) <= 4 * ulp).all()


def test_a_loop_that_feeds_back_has_numpys_bits():
    def iterate(c, count):
        z = np.zeros_like(c)
        for _ in range(count):
            inside = abs(z) < 2
            z[inside] = z[inside] ** 2 + c[inside]
        return z

    check(iterate, np.linspace(-2, 0.5, 64) + np.linspace(-1, 1, 32)[:, None] * 1j, 100)


def test_complex_scalars_in_a_compiled_loop():
    def accumulate(blocks, weights, start):
        total, last = np.zeros_like(blocks[0]), start
        for k in range(len(blocks)):
            last = weights[k] + start
            total += blocks[k] @ (blocks[k] * last)
            weights[k] = total[0, k]
        return total, last

    blocks = argument("a", (12, 4)).reshape(3, 4, 4)
    assert "call " not in check(accumulate, blocks, argument("b", (3,)), np.complex128(1j)).source
    check(accumulate, np.tile(blocks, (2, 1, 1)), argument("b", (6,)), np.complex128(1j))  # It fails midway.


@pytest.mark.parametrize("line", HALVES)
def test_float16(line):
    def halves(name, size):
        return np.random.default_rng(ord(name)).normal(0, 40, size).astype("f2")

    assert launches(check_line(line, halves, SIZES))
