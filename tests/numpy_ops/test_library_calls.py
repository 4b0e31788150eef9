"""`np.frombuffer`, NumPy's assertions, and SciPy's densities and linear algebra routines."""

import pickle

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import BACKENDS, assert_same, module, r, scenario, v

stats = pytest.importorskip("scipy.stats")
IMPORTS = "from scipy import stats, linalg\nfrom scipy.linalg import blas, lapack\n"


def arguments(n, order="F"):
    a = r(n, n)
    return np.array(a @ a.T + n * np.eye(n), order=order), np.array(r(n, 2), order=order), v(n) / (n + 1)


def function_of(body):
    return module(f"{IMPORTS}def f(a, b, x):\n    {body}")["f"]


RULED = [
    "return np.frombuffer(x, np.uint8) + 1, np.frombuffer(x, 'i4', offset=8), np.frombuffer(x, count=2)",
    "y = np.frombuffer(x); y += 1; y *= 2; return x * 2",
    "y = np.frombuffer(b'abcd', np.uint8); return y * x[0], y.flags.writeable",
    "np.testing.assert_allclose(a, a.T); np.testing.assert_array_less(x, 1); return x",
    "np.testing.assert_equal(a.shape, (len(x),) * 2); np.testing.assert_(x.min() > 0, 'positive')",
    "y = np.exp(x) * 3 + x; np.testing.assert_array_equal(y, np.exp(x) * 3 + x); return y",
    "print(1); x += 1; np.testing.assert_equal(len(x), 3); x += 1; print(2)",
    "return stats.norm.pdf(x), stats.norm.cdf(b, x[:, None], scale=2), stats.norm.ppf(x[0])",
    "return stats.norm.logpdf(x.astype('f4'), loc=[[0], [1]]), stats.t.sf(x, len(x)), stats.norm.ppf(0.9)",
    "return stats.poisson.pmf(np.arange(len(x)), x), stats.binom(5, x).cdf(2), stats.gamma.pdf(x, -1)",
    "rv = stats.norm(x, scale=2); x += 1; return rv.pdf(b.T), stats.beta(2, 3).ppf(0.5)",
    "return stats.multivariate_normal.pdf(b.T, x, a), stats.multivariate_normal.logpdf(x, mean=x, cov=a)",
    "rv = stats.multivariate_normal(x, a); a *= 2; x += 1; return rv.pdf(b.T), rv.logpdf(b.T[:1])",
    "return stats.multivariate_normal([0.5], 2).pdf(x)",
    "return blas.ddot(x, x), blas.dnrm2(x), blas.zdotc(x, x), blas.sasum(x)",
    "return blas.dgemm(2.0, b, a, trans_a=1), blas.dgemm(1, a, b, 1.0, b), blas.sgemv(1, b, x, trans=1)",
    "return blas.dgemm(1, a, a, 1.0, a.copy('F'), 0, 0, 1), blas.dgemv(1, b, x[:2]), blas.dsyrk(1, b)",
    "y = x * 2; z = blas.daxpy(y, x, a=3); blas.dscal(2, y); return x + y, z",
    "return blas.dtrsm(1.0, a, b), blas.dtrsv(a, x), lapack.dtrtrs(a, x), lapack.dtrtri(a)",
    "c, info = lapack.dpotrf(a, 1); return lapack.dpotrs(c, x, lower=1), lapack.dpotri(c, lower=1), info",
    "c, info = lapack.dpotrf(a, 1, 1, 1); return a * 2, c",
    "lu, piv, _ = lapack.dgetrf(a); return lapack.dgetrs(lu, piv, b, overwrite_b=True), b * 2",
    "return lapack.dgesv(a, x), lapack.dposv(a, b), lapack.zgetrf(b)",
    "(potrf,) = linalg.get_lapack_funcs(('potrf',), (a,)); return potrf(a), potrf.typecode",
    "return linalg.get_blas_funcs('nrm2', dtype=x.dtype)(x)",
]
UNRULED = [
    "return lapack.dsyev(a), lapack.dlange('F', b), lapack.dlamch('e')",
    "y = x * 2; blas.dswap(x, y); return x + 1, y + 1",
    "return stats.multivariate_normal.pdf(x, 0.5, 2)",
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("body", RULED + UNRULED)
def test_as_the_call(body, backend):
    scenario(graphs=2)(lambda: (function_of(body), [arguments(3), arguments(5), arguments(4, "C")]))(backend)


@pytest.mark.parametrize("body", RULED)
def test_a_rule_needs_no_data_guard(body):
    graph = st.trace(function_of(body), *arguments(3))
    assert not [guard for guard in graph.guards if guard.kind == "data"]
    assert_same(graph(*arguments(3)), function_of(body)(*arguments(3)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_failed_assertion_has_numpys_message(backend):
    def f(x):
        np.testing.assert_allclose(x * 2, 2, err_msg="not ones")

    jitted = st.jit(f, backend=backend, fallback=False)
    jitted(np.ones(3))
    with pytest.raises(AssertionError) as want:
        f(v(3))
    with pytest.raises(AssertionError) as got:
        jitted(v(3))
    assert str(got.value) == str(want.value)


@scenario(graphs=6)
def test_distributions_from_outside():
    loc, mean = v(2), v(2)
    live, normal = stats.norm(loc, scale=2), stats.multivariate_normal(mean, np.eye(2))

    def f(x, rv, pdf=stats.norm.pdf):
        mean[:] += 1
        return rv.pdf(x) + pdf(x) + normal.logpdf(x)

    others = (stats.norm, stats.expon, stats.t(3), stats.t(4))
    changes = (lambda: loc.fill(5), lambda: live.kwds.update(scale=3))
    return f, [(v(2), live), *changes, (v(2), live), *((v(2), rv) for rv in others)]


@scenario(falls_back="library code")
def test_a_distribution_with_other_settings():
    truncated = type(stats.norm)(a=0, name="norm")()
    return lambda x, rv: rv.pdf(x), [(-v(2), stats.norm()), (-v(2), truncated)]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("stats.norm.rvs(size=3)", ".rvs of scipy.stats.norm"),
        ("stats.norm(0, 1).rvs()", ".rvs of scipy.stats.norm"),
        ("stats.multivariate_normal.cdf(x, x, a)", ".cdf of scipy.stats.multivariate_normal"),
        ("return stats.norm(x)", "keeping a new frozen form"),
        ("print(stats.norm(x) == 1)", "this use of a frozen form"),
        ("blas.dscal(2, np.frombuffer(bytes(8)))", "read-only"),
    ],
)
def test_refusals(body, problem):
    with pytest.raises(st.TraceError, match=problem):
        st.trace(function_of(body), *arguments(3))


def test_saving(tmp_path):
    f = function_of("np.testing.assert_equal(x, x); return stats.norm(1).cdf(np.frombuffer(x))")
    frozen = st.trace(f, *arguments(3)).freeze()
    frozen.save(tmp_path / "graph")
    for other in (st.load(tmp_path / "graph"), pickle.loads(pickle.dumps(frozen))):
        assert_same(other(*arguments(4)), f(*arguments(4)))
    with pytest.raises(st.SymtraceError, match="ddot"):
        st.trace(function_of("return blas.ddot(x, x)"), *arguments(3)).freeze().save(tmp_path / "other")
