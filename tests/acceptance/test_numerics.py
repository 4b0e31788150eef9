"""Fused kernels compute what NumPy computes."""

from math import inf, nan

import numpy as np

from tests.scenarios import r, scenario


def wide(*values, dtype="f8"):
    """The values repeated to a length that takes the vector loop, its tail and the threads."""
    return np.resize(np.array(values, dtype), 300_007)


@scenario(graphs=2, exact=True)
def test_no_contraction():
    calls = [(wide(0.1, 0.3, 0.7, 1.1, dtype=t), wide(0.1, 0.3, 0.7, 1.1, dtype=t)) for t in ("f8", "f4")]
    return lambda x, y: np.sqrt(x * x - y * y), calls


@scenario(graphs=1, exact=True)
def test_signed_zeros():
    return lambda x: (1 / (x + 0.0), 1 / (0.0 - x), 1 / -x, x * 0), [
        (wide(1.0, -2.0),),
        (wide(-0.0, 0.0, inf),),
    ]


@scenario(graphs=1, exact=True)
def test_every_cast_rounds():
    def f(x):
        return x.astype(np.float32).astype(np.float64) - x, (x.astype(np.float16) * 3).astype(np.float64)

    return f, [(wide(0.5, 2.0),), (wide(0.1, 1e300, 30000.0),)]


@scenario(graphs=1, exact=True)
def test_integer_division_never_traps():
    low = np.iinfo(np.int64).min
    return lambda x, d: (x // d + 1, x % d), [(wide(7, -7, low, dtype="i8"), wide(2, 0, -1, -3, dtype="i8"))]


@scenario(graphs=1, exact=True)
def test_integers_wrap_at_their_own_width():
    return lambda x: ((x * x).astype(np.int64), x << 33, -x), [(wide(2, 70000, -(2**31), dtype="i4"),)]


@scenario(graphs=6)
def test_result_types():
    def f(x):
        return x.cumsum(), x.sum(), x * x, x / x, x.mean(), x.any(), np.sqrt(x)

    return f, [(np.array([90, 90, 90], t),) for t in ("i8", "i1", "u1", "i2", "?", "f2")]


@scenario(graphs=1, exact=True)
def test_nan_wins_and_ties_go_first():
    def f(x):
        y = x * 2
        return y.max(), y.argmax(), y.argmin(), np.maximum(y, 2.0), np.fmax(y, 2.0)

    return f, [(wide(*row),) for row in ([1, 4, 4], [1, nan, 4], [-inf, -inf])]


@scenario(graphs=1)
def test_long_float32_sums_do_not_drift():
    return lambda x: (x * np.float32(0.1)).sum(), [(np.ones(n, "f4"),) for n in (4, 20_000_000)]


@scenario(graphs=2)
def test_special_values_of_transcendentals():
    def f(x):
        return np.exp(-np.abs(x)) + 0, np.log(x) * 1, np.tanh(x) * 1, np.sin(x) * 1, np.cos(x) * 1

    return f, [(wide(0, -0.0, inf, -inf, nan, 1e-40, 88.8, -104, 1e9, 1e22, dtype=t),) for t in ("f4", "f8")]


@scenario(graphs=1, exact=True)
def test_halves_round_to_even():
    return lambda x: (np.round(x) * 1, np.floor(x) * 1, np.trunc(x) * 1), [
        (wide(-0.5, 2.5, 3.5, -2.5, 1e17),)
    ]


@scenario(graphs=3)
def test_unusual_buffers():
    unaligned = np.frombuffer(b"\0" + r(5000).tobytes(), "f8", offset=1)
    return lambda x: x * x + 1, [(r(5000),), (unaligned,), (r(5000).astype(">f8"),), (np.array(3.0),)]


@scenario(graphs=2)
def test_transcendentals_are_within_four_ulp():
    """The harness's tolerance would pass 45,000 ULP, flushed subnormals and a lost zero sign."""
    functions = np.exp, np.expm1, np.log1p, np.tanh, np.sin, np.cos

    def call(dtype, lowest):
        size = np.geomspace(np.finfo(dtype).smallest_subnormal * 8, 80, 20_001).astype(dtype)
        x = np.concatenate([size, -size, np.linspace(lowest, 0, 20_001), [-0.0]]).astype(dtype)
        inputs = [np.abs(x) if function is np.log1p else x for function in functions]
        true = [
            function(x.astype(np.longdouble)).astype(dtype)
            for function, x in zip(functions, inputs, strict=False)
        ]
        return inputs, true, [5 * np.spacing(np.abs(t)) for t in true]  # 4, and the rounding of `true`

    def f(inputs, true, slack):
        got = [function(x) for function, x in zip(functions, inputs, strict=False)]
        return [
            (np.abs(g - t) <= s) & (np.signbit(g) == np.signbit(t))
            for g, t, s in zip(got, true, slack, strict=False)
        ]

    return f, [call("f8", -745), call("f4", -103)]
