"""The op table's samples on a GPU, against NumPy."""

import ast
import zlib
from contextlib import nullcontext

import numpy as np
import pytest
import scipy.special

import symtrace as st
from symtrace.libraries import HOST
from tests.numpy_ops import harness
from tests.numpy_ops import test_general_tier as general
from tests.numpy_ops.harness import REPLAYED_AT, function_of, make_input, outcome
from tests.numpy_ops.samples import GUARDED, RUN_TIME, SYMBOLIC, UFUNCS
from tests.numpy_ops.test_rules import OTHER_DTYPES, usual_dtype
from tests.transforms.test_decomposition import MORE

pytestmark = pytest.mark.gpu

# Each is refused by name.
CUPY_LACKS = {
    "np.spacing(a)": "spacing",
    "np.subtract.reduce(a)": "subtract.reduce",
    "np.subtract.accumulate(a, 1)": "subtract.accumulate",
    "np.add.reduceat(v, i)": "add.reduceat",
    "np.histogram(v, 'sturges')": "histogram",
}
LACKED_FUNCTIONS = """
    block einsum_path histogram_bin_edges poly polyder polydiv polyint polymul roots
    polynomial.polynomial.polygrid2d polynomial.polynomial.polyval2d polynomial.polynomial.polyvalnd
"""
# NumPy leaves open the order of ties and of partitions, the signs of factors, and what is overwritten.
WHAT_IS_SPECIFIED = {
    "np.argsort(a, None)": "a.ravel()[np.argsort(a, None)], np.argsort(a, None, 'stable')",
    "np.argsort(a, axis=0)": "np.take_along_axis(a, np.argsort(a, axis=0), 0)",
    "np.partition(a, 3)": "np.partition(a, 3)[:, 3]",
    "np.argpartition(v, (0, k))": "v[np.argpartition(v, (0, k))[k]]",
    "a.sort(0); v.partition(0); a": "a.sort(0); x = v.copy(); x.partition(0); x[0]",
    "np.median(a, 0, overwrite_input=True)": "np.median(a.copy(), 0, overwrite_input=True)",
    "np.unique_values(a)": "np.sort(np.unique_values(a))",
    "np.linalg.eig(s)": "e, x = np.linalg.eig(s); np.sort(e), (x * e) @ np.linalg.inv(x)",
    "np.linalg.eigvals(s)": "np.sort(np.linalg.eigvals(s))",
    "np.linalg.eigh(s)": "e, x = np.linalg.eigh(s); e, x * e @ x.conj().T",
    "np.linalg.eigh(np.stack([s, s]))": "e, x = np.linalg.eigh(np.stack([s, s])); x * e[:, None] @ x.mT",
    "np.linalg.qr(a)": "q, r = np.linalg.qr(a); q @ r, abs(r[:1])",
    "np.linalg.qr(t, 'complete')": "q, r = np.linalg.qr(t, 'complete'); q @ r",
    "np.linalg.qr(a, 'r')": "r = np.linalg.qr(a, 'r'); r.conj().T @ r",
    "np.linalg.qr(a, 'raw')": "h, tau = np.linalg.qr(a, 'raw'); h * 0, tau * 0",
    "np.linalg.svd(a)": "x, e, y = np.linalg.svd(a); e, x[:, : len(e)] * e @ y[: len(e)]",
    "np.linalg.svd(t, False)": "x, e, y = np.linalg.svd(t, False); x * e[:, None] @ y",
}
WHERE_CUPY_DIFFERS = [
    "v[i + len(v)]",
    "a[i - 2 * len(a), 1:]",
    "v[i + len(v)] = 1; v",
    "np.take(v, i + 99)",
    "np.take_along_axis(a, ij + 99, 1)",
    "np.add.at(v, i + 99, 1); v",
    "v[ij.ravel() * 0] = np.arange(ij.size); v",
    "t[i * 0, :, i * 0] = np.arange(len(i))[:, None]; t",
    "t[:, ij, 0], t[0, :, [0, 0]], t[keep, ..., 0], t[mask], a[True]",
    "a[:, ij[0]] = b; a",
    "v[: k << 70], v[-(2**70) :]",
    "a[mask] = b[mask]; a",
    "v[1:] = v[:-1]; a += a[::-1]; v",
    "v[np.argmax(w)], a[np.argmax(w), : np.argmin(u)]",
    "v.flat[::2] = 1, 2; a.flat[1:3]",
    "ij[0, 0] = (a * np.nan).sum(); ij",
    "x = a.T.copy(); x.reshape(-1)[:2] = -0.0; 1 / x",
    "np.intersect1d(np.unique(v)[::-1], np.unique(u)[::-1], True), np.unique(ij % 2, True, True, True, 1)",
    "np.linalg.inv(s * 0)",
    "np.linalg.solve(s * 0, v)",
    "np.linalg.cholesky(-s)",
    "np.linalg.cholesky(np.triu(s), upper=True)",
    "x = np.where(mask, np.nan, a); np.sort(x), x.max(1), x.argmax(1), np.median(x, 1), np.sign(x)",
    "np.quantile(np.where(mask, np.nan, a), 0.3, 1)",
    "x = np.where(keep, -np.nan, v); np.sort(x), x.argsort(stable=True), np.median(x), np.nanmedian(x)",
    "x = np.where(keep, -np.nan, v); np.unique(x), np.union1d(x, w), np.intersect1d(x, v), np.setxor1d(x, v)",
    "x = np.where(mask, -np.nan, a); np.lexsort(x), np.unique(x, axis=0), np.sort(np.unique_values(x))",
    "x = np.where(keep, -np.nan, v); np.setdiff1d(x, w), np.isin(v, x), np.partition(x, 0)[0], x.sort(), x",
    "x = a * 2; y = x.squeeze(); x is y",
    "np.pad(v[:3], (1, 10), 'reflect'), np.pad(v[:4], (15, 2), 'symmetric'), np.pad(a[:2], 7, 'wrap')",
    "np.pad(a, 2, 'mean', stat_length=-2)",
    "x = np.append(v, [np.inf, -np.inf, 0, -0.0, np.nan]); np.nextafter(x[:, None], x) == x[:, None]",
    "x = np.append(v, [np.inf, 0, -0.0]).astype('f2'); np.nextafter(x[:, None], -x).view('i2') // 32768",
    "x = np.append(i, [1, 1 - 2**31]).astype('i4').view('f4'); np.nextafter(x[-2:], 9).view('i4')",
    "np.fft.fftn(t, (-1, 3), (0, 1)), np.fft.irfft2(t, (3, -1)), np.fft.rfft2(t, (-1, -1), (2, 0))",
    "np.histogram(np.append(i, [-124, 124]).astype('i1'), 2), np.polynomial.polyutils.trimcoef(v)",
    "mask[mask] = k << 70; mask",
    "x = np.append(v, [np.inf, -np.inf]).astype(complex); x.imag[:] = x.real[::-1]; np.sign(x), x**1",
    "np.expm1(v * 1e-12 + 0j) * 1e12, np.log1p((-abs(v) - 1.5).astype(complex).conj())",
    "np.arange(0, f * f, np.inf), np.arange(0, -f * f, np.inf), a.view(np.ndarray)",
    "np.concatenate([v, w], out=np.empty(2 * len(v), 'f4'), casting='no')",
    "np.concatenate([v[1:], v[:1]], out=w)",
    "np.ravel_multi_index((i, i), (9, len(v[:0])), mode='wrap')",
    "np.einsum(a, [-1, 2], b, [-1, 2])",
    "np.histogram(1 + np.arange(len(v)) % 2 * 2e-16, 10)",
    "x = (a * 9 + 4e4).astype('f2'); np.cumsum(x, 0, out=b), np.cumprod(x[0], out=np.empty(x.shape[1]))",
    "x = (a * 9 + 4e4).astype('f2'); np.prod(x[:2], 0, out=b[0]), np.nanmean(x, 0, out=b[1])",
    "np.cumsum(abs(v) % 1, out=np.empty(len(v), int)), np.cumsum(v[0], 0)",
    "x = np.append(v, [np.inf, -np.inf]) + 2j; x**-1, np.reciprocal(x[-1])",
    "x = v + 0j; x.imag[0] = np.nan; np.maximum(x, 9).real, np.minimum(-9, x).real, x < 9, x >= -9",
    "np.nanargmax(a * np.nan)",
    "ij ** (ij - 1)",
    "ij.astype('int8') + 100 * k",
    "ij.astype('uint8') < 200 * k, ij.astype('uint64') > ij - 2",
    "ij << 32 * k, -ij >> 32 * k, ij // (ij - 1), ij % (ij - 1)",
    "a // 0.1, a % 0.1, a % np.inf, np.round(a), np.round(a / 4, 2)",
    "np.add(a, [1], where=mask, out=b), np.maximum.accumulate(a), np.mean(a, where=mask)",
    "np.zeros(np.argmax(v) + 1), np.full(2, v.sum()), np.array([v.sum(), 1])",
    "scipy.special.erf(a), scipy.special.softmax(a, 1), scipy.special.logsumexp(a, 0)",
    "st.ops.mvlgamma(a + 9, 2), st.ops.mvlgamma(a * a + 1, k), st.ops.lgamma(a + 9)",
    "x = np.random.default_rng(0); x.shuffle(v); x.normal(a), x.choice(w), x.random(3)",
    "np.bincount(i), np.bincount(ij.ravel().astype('int8'), a.ravel(), 9)",
    "x = v / 3; np.maximum.at(x, i, w[i] / 7); np.minimum.at(a, i, b[i] / 7); x",
    "x = np.where(keep, np.nan, w); np.maximum.at(v, i, x[i]); np.minimum.at(x, i, -np.inf); x",
    "x = np.append(v, [np.nan, 1, 1, 1]); np.convolve(x, [1, 2]), np.correlate(x, [1, 2], 'full')",
    "np.convolve(np.append(1e20, u), [1.0, 1.0])[2:]",
    "np.percentile(np.array([[1, 2, 3], [-np.inf, 5, 6]]) * f, 100, axis=1)",
    "np.hanning(k + 9), np.hamming(k + 9), np.blackman(k + 9), np.bartlett(k + 9)",
    "x = np.where(mask, np.nan, a); np.histogram(x, 3, (-1, 1), weights=b), np.histogram(x, [-1, 0, 2])",
    "np.histogram(np.where(mask, np.nan, a), 3)",
    "x = np.tile(np.where(mask, np.nan, a), 9); x.argmax(1), x.argmin(0, keepdims=True), x.argmax()",
    "np.log2(a * 0j), np.log10(a * 0j), np.log2(a + 1j)",
    "np.linalg.tensorinv(s, 1)",
    "np.linalg.pinv(np.diag([f, f * 1e-9]).astype('f4'), rtol=None)",
    "np.median(a[:, :0], 1)",
    "scipy.special.logsumexp(a[:, :0], 1)",
    "np.unravel_index(i, (2, len(v), 3), 'F')",
    "np.round(a + 0.5j), np.round(a / 4 + 0.25j, 1), np.round(ij * 5, -1)",
    "np.unwrap(ij * 3, period=4), np.gradient(a, np.arange(len(a)) ** 2, axis=0)",
    "np.median(np.where(mask, np.nan, a) + 1j * b, 1), np.median(a + 1j * b, 0), np.nanargmax(a + 1j * b, 0)",
    "np.interp(a, v, w, period=3), np.interp(a, np.arange(len(v)), v + 1j * w)",
    "np.pad(a, 2, 'linear_ramp'), np.pad(a, 1, 'mean'), np.pad(a, 3, 'reflect', reflect_type='odd')",
    "np.nan_to_num(np.where(mask, np.nan, a / 0) + 1j), np.intersect1d(v, u, return_indices=True)",
    "np.add.outer(v, u, out=a), np.mean(b, 0, out=u), np.dot(s, w, out=np.empty(len(s)))",
    "np.cov(a, dtype='f4')",
    "z.argmax(0), np.argmin(z, -1, keepdims=True)",
    "x = v.sum(); x[...].fill(9); x[None][0] = 8; x.reshape(1)[0] = 7; np.asarray(x)[...] = 6; x + w",
    "x = v.sum(); np.atleast_1d(w, x)[1][0] = 9; x + w",
]


def calls_in(line):
    """A line that lists several calls, as one line for each."""
    last = ast.parse(line).body
    if len(last) > 1:
        return [line]
    value = last[0].value
    return [ast.unparse(call) for call in (value.elts if isinstance(value, ast.Tuple) else [value])]


CALLS = [call for line in (*UFUNCS, *SYMBOLIC, *GUARDED, *RUN_TIME) for call in calls_in(line)]
RUNNABLE = [WHAT_IS_SPECIFIED.get(call, call) for call in dict.fromkeys(CALLS) if call not in CUPY_LACKS]
SAMPLES = list(dict.fromkeys([*RUNNABLE, *MORE]))


def unfused(graph):
    from symtrace.backends.cuda.array_boundary import HostBorder
    from symtrace.backends.cuda.target import cuda_replay

    return cuda_replay(graph._program, HostBorder(HOST), fuses=False).function


def assert_close(got, expected):
    assert type(got) is type(expected), f"{got!r} is not like {expected!r}"
    if isinstance(expected, (tuple, list)):
        for mine, theirs in zip(got, expected, strict=True):
            assert_close(mine, theirs)
    elif isinstance(expected, (np.ndarray, np.generic)) and expected.dtype.kind in "fc":
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        error = 16 * np.finfo(expected.dtype).eps  # relative to the largest, as a factorisation's is
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(got, expected, rtol=error, atol=error * scale)
    else:
        harness.assert_same(got, expected, exact=False)


def check(line, dtype, cases, compile=unfused):
    function, names = function_of(line, scipy=scipy, st=st)
    for sizes, layout in cases:

        def inputs(sizes=sizes, layout=layout):
            return [make_input(name, sizes, dtype, layout) for name in names]

        expected, graph = outcome(function, *(args := inputs())), outcome(st.trace, function, *inputs())
        if isinstance(graph, Exception):
            assert isinstance(expected, Exception)
            continue
        try:
            got = outcome(compile(graph), *(own := inputs()))
            assert_close(got, expected)
            assert_close(own, args)
            assert harness._memory(got, own) == harness._memory(expected, args)
        except Exception as error:
            error.add_note(f"{line} on {dtype}, {layout}, {sizes}")
            raise


@pytest.mark.parametrize("line", SAMPLES + WHERE_CUPY_DIFFERS)
def test_cupy_gives_what_numpy_does(line):
    layouts = "C", "reversed", "F", "C", "C"
    dtype = "float64" if line in WHERE_CUPY_DIFFERS else usual_dtype(line)
    check(line, dtype, zip(REPLAYED_AT[:2] + REPLAYED_AT[4:], layouts, strict=True))


@pytest.mark.parametrize("line", SAMPLES)
def test_another_dtype_agrees(line, monkeypatch):
    dtype = OTHER_DTYPES[zlib.crc32(line.encode()) % len(OTHER_DTYPES)]
    if np.dtype(dtype) == np.float16 and "np.fft." in line:  # A GPU does not round the scale to float16.
        unrounded = lambda n, dtype: np.reciprocal(n, dtype="f4")  # noqa: E731
        monkeypatch.setattr(np.fft._pocketfft, "reciprocal", unrounded)
    check(line, dtype, [(REPLAYED_AT[0], "C")])


@pytest.mark.parametrize("line", WHERE_CUPY_DIFFERS + SAMPLES)
def test_cupy_and_the_fused_kernels_work_together(line):
    dtype = "float64" if line in WHERE_CUPY_DIFFERS else usual_dtype(line)
    check(line, dtype, [(REPLAYED_AT[0], "C")], lambda graph: graph.compile("cuda"))


@pytest.mark.parametrize(("line", "name"), CUPY_LACKS.items())
def test_what_cupy_lacks_is_named_with_its_line(line, name):
    assert line in CALLS
    with pytest.raises(st.SymtraceError, match=rf"cannot run {name}: CuPy lacks .*\n  at <string>:1"):
        check(line, "float64", [(REPLAYED_AT[0], "C")])


@pytest.mark.parametrize(
    "line",
    [
        "np.quantile(a, 0.3, method='lower')",
        "np.cov(a, aweights=abs(u) + 1)",
        "scipy.special.logsumexp(a, b=abs(b))",
        "np.isin(ij, i, kind='table')",
    ],
)
def test_a_call_that_its_decomposition_declines_is_not_left_to_cupy(line):
    with pytest.raises(st.SymtraceError, match=r"CuPy lacks a version that is known to agree with NumPy"):
        check(line, "float64", [(REPLAYED_AT[0], "C")])


@pytest.mark.parametrize(
    "line",
    [
        "np.concatenate([v[1:], v[:1]], out=v)",
        "np.pad(v, (1, 20), 'reflect', reflect_type='odd')",
        "np.fft.rfftn(a, (10, 20, 40), (0, 0, 1))",
        "np.searchsorted(v + 1j, w * np.nan)",
    ],
)
def test_arguments_on_which_cupy_goes_wrong_are_refused(line):
    with pytest.raises(st.SymtraceError, match="CuPy lacks it for these arguments"):
        check(line, "float64", [(REPLAYED_AT[0], "C")])


@pytest.mark.parametrize("ufunc", [np.expm1, np.log1p])
@np.errstate(all="ignore")
def test_each_part_of_a_complex_result_has_numpys_special_values(ufunc):
    parts = [0.0, -1.0, 2.0, np.inf, -np.inf, np.nan]
    z = np.array([complex(real, imaginary) for real in parts for imaginary in parts])
    got = unfused(st.trace(lambda z: ufunc(z), z))(z)
    assert_close(got.view(float), ufunc(z).view(float))


ONLY_OF_VECTORS = {"polyadd": "v, w", "polysub": "v, w", "trim_zeros": "v"}


def lines_of_the_general_tier():
    sampled = " ".join(CALLS)
    for name in general.DISPATCHED:
        if not general.is_refused(name) and f"np.{name}(" not in sampled:
            own = ONLY_OF_VECTORS.get(name) or general.OWN_ARGUMENTS.get(name)
            line = general.first_accepted(f"np.{name}", [own] if own else general.USUAL_ARGUMENTS)
            yield WHAT_IS_SPECIFIED.get(line, line)
    yield from (f"scipy.{call}" for call in general.each_of(general.SCIPY_WITH_RULES))


@pytest.mark.parametrize("line", list(lines_of_the_general_tier()))
def test_a_function_with_no_rule_agrees_or_is_listed(line):
    name = line.removeprefix("np.").partition("(")[0]
    is_lacked = name in LACKED_FUNCTIONS.split() or name.startswith("lib.scimath.")
    with pytest.raises(st.SymtraceError, match=f"cannot run {name}") if is_lacked else nullcontext():
        check(line, "float64", [(REPLAYED_AT[0], "C")])


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    "line",
    [
        "(a.T * 2).ravel('K')",
        "np.where(t.T.real > 0, t.T, 1).ravel('K')",
        "(t.transpose(1, 2, 0)[::-1] + t[:, 0, 0]).ravel('K')",
        "np.negative(a, order='F').ravel('K')",
        "(a[:2, :2].T * [[1, 2], [3, 4]]).ravel('K')",
    ],
)
def test_an_elementwise_result_has_numpys_memory_order(line, dtype):
    check(line, dtype, [(REPLAYED_AT[0], "C"), (REPLAYED_AT[0], "F")])


@pytest.mark.parametrize(
    "line",
    [
        "np.ptp(a{}, 0, out=a[1]); a",
        "np.stack([b[0], a[0]{}], out=a[:2]); a",
        "v.flat[1:] = v[:-1]{}; v",
        "np.place(v, keep, v{}); v",
        "v[v == v] = v[::-1]{}; v",
        "np.fill_diagonal(s, np.diag(s)[::-1]{}); s",
    ],
)
def test_a_call_that_would_read_what_it_has_written_is_refused(line):
    with pytest.raises(st.SymtraceError, match="may overlap its target"):
        check(line.format(""), "float64", [(REPLAYED_AT[0], "C")])
    check(line.format(".copy()"), "float64", [(REPLAYED_AT[0], "C")])


@pytest.mark.parametrize("scan", [np.nancumsum, np.cumulative_sum])
def test_a_scan_rounds_to_a_narrower_out_only_at_the_end(scan):
    x, out = np.array([2048.0, 0.5, 0.5, 0.5, 0.5]), np.zeros(5, "float16")
    st.jit(lambda x, out: scan(x, out=out), backend="cuda", fallback=False)(x, out)
    assert out.tolist() == [2048, 2048, 2048, 2050, 2050]
