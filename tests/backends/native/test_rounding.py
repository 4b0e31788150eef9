"""What feeds a rounding, a test for equality or a loop's next turn has NumPy's bits. The rest stays fused."""

import math

import numpy as np
import pytest
import scipy.special
import scipy.stats

import symtrace as st
from symtrace.backends.native.vectormath import FUNCTIONS
from symtrace.loops.ir.expressions import TRANSCENDENTALS
from tests.backends.native.support import check, launches, listings

POWERS = np.array([float(base**n) for base in (10, 3, 7) for n in range(15)])
SAMPLES = np.random.default_rng(0).uniform(0.1, 0.9, (40, 50))
BIG = 2.0**58  # it moves the last bits in front of the point


def into_integers(x):
    out = np.zeros(x.shape, int)
    out[:] = np.exp(x) * BIG
    return out


def through_a_write(x):
    y = np.zeros_like(x)
    view = y[1:]
    y += np.tanh(x)
    return np.floor(view * BIG)


def computed_twice(x):
    return (np.log(x) * 2).max() > 100, np.floor(np.log(x) * BIG)


def through_a_branch(x):
    return np.ceil(st.cond(x[0, 0] > 0, lambda: np.exp(x) * 2, lambda: x * 2) * BIG)


def through_a_fork(x):
    return np.ceil(st.wait(st.fork(lambda: np.exp(x) * 2)) * BIG)


def element_by_element(x):
    out = np.zeros(len(x), int)
    for i in range(len(x)):
        out[i] = int(np.exp(x[i, 0]) * x[i, 1] ** 3 * BIG)
    return out


def row_by_row(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = (x[i] @ x[0] + x[i].sum()) * BIG // 1
    return out


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.floor(np.exp(x) * BIG),
        lambda x: np.round(np.sin(x) * 2.0**40, 6),
        lambda x: x**3 * BIG // 1,
        lambda x: np.log(x) % 2.0**-45,
        lambda x: (np.arctan(x) * BIG).astype(int),
        lambda x: np.trunc((x * 3).sum(0) * BIG),
        lambda x: np.trunc((x.T * 3).mean(1) * BIG),
        lambda x: np.rint(np.log(np.exp(x).sum(1)) * BIG),
        lambda x: np.rint(np.sort(np.exp(x) + 1)[::2].T * BIG),
        lambda x: np.floor(np.log2(x) @ x[0] * BIG),
        lambda x: np.exp(np.log(x)) == x,
        lambda x: np.count_nonzero(np.exp(np.log(x)) - x, axis=1),
        lambda x: np.where(np.exp(np.log(x)) - x, 1.0, 2.0),
        lambda x: np.sign(np.exp(np.log(x)) - x),
        lambda x: np.unique(np.cbrt(x) ** 3 - x),
        lambda x: int(np.exp(x).var() * BIG),
        lambda x: math.floor(float((x * 3).sum()) * BIG),
        lambda x: round(np.tanh(x).sum().item(), 30),
        into_integers,
        through_a_write,
        computed_twice,
        through_a_branch,
        through_a_fork,
        element_by_element,
        row_by_row,
    ],
)
def test_the_last_bit_is_numpys_where_it_shows(function):
    check(function, SAMPLES)


@st.custom_op("test_rounding.floor")
def custom_floor(x):
    return np.floor(x)


def floor_at(x):
    np.floor.at(x, np.arange(len(x)))
    return x


@pytest.mark.parametrize(
    "rounds",
    [
        lambda x: np.floor_divide.outer(x, np.ones(2)),
        lambda x: scipy.special.round(x + 0.5),
        lambda x: scipy.stats.rankdata(np.concatenate([x, np.arange(15.0)])),
        lambda x: np.quantile(np.arange(17.0), x / 16, method="lower"),
        lambda x: np.unwrap(x, period=2.0),
        lambda x: np.polynomial.polyutils.trimcoef(x[:3] - np.arange(3)),
        floor_at,
        custom_floor,
    ],
)
def test_a_function_may_round_on_the_inside(rounds):
    check(lambda n: rounds(np.log(n) / np.log(10)), POWERS[:15])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_digits_are_counted_as_in_numpy(dtype):
    check(lambda n: [np.floor(np.log(n) / np.log(base)) for base in (10, 3, 7)], POWERS.astype(dtype))


@pytest.mark.parametrize(
    "test",
    [lambda s: s == 0, lambda s: s > 0, lambda s: float(s) != 0, lambda s: float(s) <= 0, np.logical_not],
)
def test_a_constant_has_the_spread_that_numpy_finds(test):
    for length in (7, 10, 33, 1000):
        check(lambda x: test(x.std()), np.full(length, 0.3))


@pytest.mark.parametrize("part", [lambda s: s[:, None], lambda s: s[0], np.max])
def test_a_part_of_a_spread_is_one_too(part):
    for length in (7, 10, 33, 1000):
        check(lambda x: part(x.std(1)) > 0, np.full((3, length), 0.3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.exp(x) * np.floor(x),
        lambda x: np.where(np.exp(x) > 2, x, 0),
        lambda x: np.exp(x).argmax(1) == 3,
        lambda x: np.isnan(np.exp(x) - 1),
        lambda x: np.floor(np.exp(x * 2) @ x.T),
        lambda x: np.quantile(np.exp(x * 2), 0.5),
        lambda x: scipy.special.logsumexp(np.exp(x * 2)),
    ],
)
def test_the_rest_stays_in_kernels(function):
    replay = st.trace(function, SAMPLES).compile("native")
    assert "exp(" in listings(replay) and "numpy.exp" not in listings(replay)


def test_a_test_before_a_write_does_not_hold_the_write_back():
    def function(x):
        x[x == 0] = 1
        x *= np.exp(x)

    assert "exp(" in listings(st.trace(function, SAMPLES).compile("native"))


def ricker(x, steps):
    for _ in range(steps):
        x = x * np.exp(3 * (1 - x))
    return x


def cubic(x, steps):
    for _ in range(steps):
        x[...] = 2.9 * x - 3.9 * x**3
    return x


def henon(x, steps):
    a, b = x[0] / 4, x[1] / 4
    for _ in range(steps):
        a, b = 1 - 1.4 * a**2 + b, 0.3 * a
    return a


def forced(x, steps):
    x = np.tanh(x)
    for step in range(steps):
        x = 3.8 * x * (1 - x) + 0.01 * np.exp(-x[0] - step / 100)
    return x


def with_a_passed_exponent(x, steps, power=None):
    for _ in range(steps):
        x = 1 - 1.9 * abs(x) ** (steps / 170)
    return x


@pytest.mark.parametrize("function", [ricker, cubic, henon, forced, with_a_passed_exponent])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_chaotic_loop_follows_numpy_in_machine_code(function, dtype):
    assert "loop_0(" in check(function, SAMPLES[0].astype(dtype), 300).source


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_each_transcendental_can_be_fed_back(name):
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)

    def function(x, steps):
        for _ in range(steps):
            x = abs(ufunc(*[x + (name == "arccosh")] * ufunc.nin)) * 1000 % 0.9
        return x

    assert name in TRANSCENDENTALS
    assert f"numpy.{name}(" in check(function, SAMPLES[0], 20).source


def test_a_loop_that_only_accumulates_keeps_its_own_transcendentals():
    def function(x):
        total = np.zeros(x.shape[1])
        for row in x:
            total += np.exp(row)
        return total

    replay = st.trace(function, SAMPLES).compile("native")
    assert "exp(" in listings(replay) and "numpy.exp" not in replay.source and not launches(replay)
