"""Symbolic scalars give Python's answer, bit for bit, and Python's errors."""

import math
from math import inf, nan

import numpy as np

from tests.scenarios import scenario, v


@scenario(graphs=1, exact=True)
def test_floor_division_and_remainder():
    def f(a, b):
        return a // b, a % b, divmod(a, b), ((6 * a + 42) * (b // 5) + 4) // 7, (6 * (a % 5)) % 14

    return f, [(7, 10), (-7, 3), (8, -3), (-9, -1), (2**70 + 1, 17), (3, 0)]


@scenario(graphs=1, exact=True)
def test_a_cancelled_divisor_can_still_be_zero():
    return lambda x: (2 * len(x)) // len(x), [(v(3),), (v(1),), (v(0),)]


@scenario(graphs=1, exact=True)
def test_floats_are_not_reassociated():
    def f(a, b):
        return (a + b) - a, a * b / b, (a + 0.1) + 0.2, a * 0, a - a, a + 0.0

    return f, [(1.0, 2.0), (1e17, 1.0), (1e200, 1e200), (inf, 1.0), (-0.0, 3.0), (nan, 1.0), (0.3, 0.0)]


@scenario(graphs=3, exact=True)
def test_nan_takes_neither_side():
    def f(s):
        return 1 if s < 1 else 2 if s >= 1 else 3, max(s, 1.0), max(1.0, s), min(s, 1.0), s != s

    return f, [(2.5,), (nan,), (-2.5,), (inf,), (nan,)]


@scenario(graphs=1, exact=True)
def test_rounding():
    def f(s, n):
        return round(s), round(s, 2), round(n / 2), round(3 * n, -1), math.floor(s), math.ceil(s), int(s)

    return f, [(1.2, 10), (6.5, 5), (2.675, 15), (-0.5, 1), (-2.5, -5), (1e300, 3), (nan, 1), (inf, 1)]


@scenario(graphs=1, exact=True)
def test_true_division_of_integers():
    return lambda a, b: (int(b * (a / b)), a / b), [(8, 4), (1, 49), (-7, 2), (2**53 + 1, 3), (1, 0)]


@scenario(graphs=1, exact=True)
def test_float_floor_division():
    return lambda a, w: (a // w, a % w), [(2.0, 0.5), (2.0, 0.2), (-2.0, inf), (-0.0, 3.0), (1.0, 0.0)]


@scenario(graphs=4, exact=True)
def test_powers_change_type():
    return lambda b, e: (b**e, (-3) ** e), [
        (3, 2),
        (3, 50),
        (3, -2),
        (0, 0),
        (0, -1),
        (4.0, 0.5),
        (-8.0, 0.5),
    ]


@scenario(graphs=1, exact=True)
def test_the_math_module():
    def f(a, b, s):
        return (
            math.gcd(a, b),
            math.factorial(a),
            math.degrees(s),
            math.radians(s),
            math.sqrt(s),
            math.log(s + 1),
        )

    return f, [(12, 18, 2.0), (0, -4, 0.0), (25, 0, 1e-300), (-1, 2, 1.0), (3, 2, -1.0)]


@scenario(graphs=2, exact=True)
def test_complex_scalars():
    return lambda z, k: (z * z - k, z / k, abs(z), z.real, z == k), [
        (1 + 2j, 3),
        (3 + 0j, 3),
        (-1j, 0.5),
        (1j, 0),
    ]


@scenario(graphs=4, exact=True)
def test_one_is_not_one_point_zero():
    mask = np.array([True, False])
    return lambda m, k: m + k, [(mask, 1), (mask, 1.0), (mask, True), (mask, np.int8(1)), (mask, 2)]


@scenario(graphs=4)
def test_python_scalars_are_weak():
    half, byte = np.ones(3, "f4"), np.ones(3, "u1")
    calls = [
        (half, 0.1),
        (half, np.float64(0.1)),
        (byte, 5),
        (byte, 300),
        (byte, -1),
        (np.ones(300, "u1"), 5),
    ]
    return lambda x, k: (x + k, x * x.shape[0]), calls


@scenario(graphs=1)
def test_a_changing_float_is_free():
    def f(x, top):
        return np.clip(x, -top, top), np.full(2, top), np.array([top, 1.0]), float(top) * 2

    return f, [(v(6), 0.9**step) for step in range(30)]


@scenario(graphs=3, exact=True)
def test_formatting_pins_the_bits():
    return lambda s: f"{s:.1f}", [(0.0,), (-0.0,), (float("nan"),), (float("nan"),), (0.0,)]


@scenario(graphs=4)
def test_stand_ins_cannot_be_told_apart():
    def f(x, w):
        n = x.shape[0]
        m = n
        m += 3
        bias = 0 if w is None else 100 if w is True else w
        return n, m, x + bias, isinstance(n, int), type(n) is int, type(x) is np.ndarray, np.isscalar(n)

    return f, [(v(2), 4), (v(5), None), (v(5), True), (v(5), v(5)), (v(3), 9)]


@scenario(graphs=1, exact=True)
def test_deeply_shared_expressions():
    def f(*xs):
        n = np.concatenate(xs).shape[0]
        for x in xs:
            n = (3 * n + x.shape[0]) // 2 + n % 3
        return n

    return f, [tuple(v(2 + (j * s) % 7) for j in range(40)) for s in (1, 2, 3)]
