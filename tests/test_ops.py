"""`symtrace.ops`, eagerly against NumPy and SciPy, and traced against itself."""

import numpy as np
import pytest
from scipy import special

import symtrace as st
from symtrace import ops
from tests.scenarios import BACKENDS, assert_same, r, scenario, v

SAME_NAME = [
    "abs",
    "acos",
    "asin",
    "atan",
    "ceil",
    "cos",
    "cosh",
    "exp",
    "expm1",
    "floor",
    "log",
    "log10",
    "log1p",
]
SAME_NAME += ["log2", "round", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"]
UNARY = {name: getattr(np, name) for name in SAME_NAME}
UNARY |= {
    "erf": special.erf,
    "erfc": special.erfc,
    "sigmoid": special.expit,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", UNARY)
def test_a_unary_op_in_its_three_forms(name, backend):
    def f(x, out, target):
        return getattr(ops, name)(x), getattr(ops, name)(x, out=out), getattr(ops, f"{name}_")(target)

    replay = st.trace(f, v(2, "f4"), v(2, "f4"), v(2, "f4")).compile(backend)
    for run in (f, replay):
        x = np.linspace(0.01, 0.99, 37, dtype="f4")
        out, target = np.empty_like(x), x.copy()
        results = run(x, out, target)
        assert_same(results, (UNARY[name](x),) * 3, exact=run is f or backend == "numpy")
        assert results[1] is out
        assert results[2] is target


def test_there_are_twenty_five():
    assert len(UNARY) == 25
    assert {*UNARY, *(f"{name}_" for name in UNARY)} <= set(ops.__all__)


def test_values():
    x = np.array([-2.0, 0.5, 3.0])
    assert_same(ops.clamp(x, 0, 1), np.array([0, 0.5, 1]))
    assert_same(ops.clamp_min(x, 0), np.array([0, 0.5, 3]))
    assert_same(ops.clamp_max(x, 0), np.array([-2.0, 0, 0]))
    assert_same(ops.clamp(x), x)
    assert not np.shares_memory(ops.clamp(x), x)
    assert_same(ops.leaky_relu(x, 0.5), np.array([-1, 0.5, 3]))
    assert_same(ops.lgamma(x), special.gammaln(x))
    np.testing.assert_allclose(ops.mvlgamma(x + 4, 3), special.multigammaln(x + 4, 3), rtol=1e-14)
    assert [len(part) for part in ops.chunk(v(7), 3)] == [3, 3, 1]
    assert [len(part) for part in ops.chunk(v(6), 4)] == [2, 2, 2]
    assert_same(ops.check_non_finite([x, x * np.inf], 2.0), (x * 2, x * np.inf, np.array([1], "i4")))
    assert_same(ops.check_non_finite([]), (np.array([0], "i4"),))
    assert (ops.any_defined(None, x), ops.any_defined(None), ops.add_optional(None, None)) == (
        True,
        False,
        None,
    )


@scenario(graphs=1)
def test_clamps_and_fills_with_changing_numbers():
    def f(x, y, low, high):
        results = ops.clamp(x, low, high), ops.clamp(x), ops.clamp_min(x, low), ops.leaky_relu(x, high)
        ops.clamp_max_(x, high)
        ops.clamp(x, out=y)
        return (
            results,
            ops.fill_(y[:1], low),
            ops.fill_(y[1:2], x.sum()),
            ops.add_optional(x, ops.add_optional(None, y)),
        )

    return f, [(r(n), r(n), -0.1 * n, 0.2 * n) for n in (3, 9, 1)]


@scenario(graphs=1)
def test_the_domain_of_mvlgamma_is_checked_at_replay():
    return lambda x, p: (ops.lgamma(x), ops.mvlgamma_(x, p)), [
        (v(3) + 1, 2),
        (v(4), 3),
        (v(2), 0),
        (v(2, "i8"), 1),
        (v(5), 1),
    ]


@scenario(graphs=3)
def test_the_number_of_chunks_is_guarded():
    return lambda x: ops.chunk(x, 4, axis=1), [(r(2, n),) for n in (8, 7, 100, 0, 6, 9, 1)] + [(r(3),)]


@scenario(graphs=1, exact=True)
def test_check_non_finite_with_a_changing_symfloat():
    def f(grads, scale):
        return ops.check_non_finite(grads, 1 / scale)

    bad = np.array([1, np.nan], "f2")
    return f, [
        ([r(3, 2, dtype="f4"), grad], st.SymFloat(2.0**k))
        for k, grad in enumerate([v(4, "f2"), bad, v(1, "f2")])
    ]


def test_bad_arguments_are_errors():
    with pytest.raises(ValueError, match="0-d"):
        ops.fill_(v(2), v(2))
    with pytest.raises(TypeError, match="must be an array"):
        ops.exp_(1.0)
    with pytest.raises(ValueError, match="chunks > 0"):
        ops.chunk(v(2), 0)
    with pytest.raises(TypeError, match="floating"):
        ops.mvlgamma(v(2, "i4"), 1)
