"""Functions with no rule: each traces or is refused by name, and none writes or draws unnoticed."""

import functools
import importlib
import inspect
import re

import numpy as np
import pytest
import scipy
from numpy.testing.overrides import get_overridable_numpy_array_functions

import symtrace as st
from symtrace.core.table import name_of
from symtrace.numpy_ops.general import REFUSED
from tests.numpy_ops.harness import (
    REPLAYED_AT,
    TRACED_AT,
    check,
    function_of,
    make_input,
    nodes_of,
    outcome,
    trace_without_data,
)

for _module in (
    "spatial.distance",
    "integrate",
    "stats",
    "fft",
    "fftpack",
    "linalg",
    "ndimage",
    "signal",
    "special",
):
    importlib.import_module(f"scipy.{_module}")

for _module in ("char", "strings"):
    importlib.import_module(f"numpy.{_module}")

_NAMES = {name_of(function) for function in get_overridable_numpy_array_functions()}
DISPATCHED = sorted(name for name in _NAMES if "._" not in name)
NOT_FOR_NUMBERS = ("char.", "strings.", "lib.recfunctions.")
# Tried in turn, for the first that NumPy accepts.
USUAL_ARGUMENTS = [
    "s",
    "v",
    "i",
    "s, s",
    "v, v",
    "s, 1",
    "s, 0, 1",
    "k",
    "v, v, v",
    "v, 0, 1",
    "t, 1",
    "[v, v]",
]
OWN_ARGUMENTS = {
    "apply_along_axis": "np.sort, 0, a",
    "apply_over_axes": "np.sum, t, [0, 2]",
    "arange": "k",
    "can_cast": "a, int",
    "choose": "mask, [a, b]",
    "compress": "keep, v",
    "cross": "t, t",
    "linalg.cross": "t, t",
    "digitize": "a, np.sort(v)",
    "einsum": "'ij->j', a",
    "einsum_path": "'ij,jk', a, c",
    "empty": "(k, 0)",
    "empty_like": "a[:0]",
    "expand_dims": "a, 0",
    "full": "k, f",
    "fromfunction": "lambda i, j: i - j, a.shape",
    "fromiter": "(2 * x for x in v), float",
    "fromstring": "'1 2', sep=' '",
    "astype": "a, int",
    "broadcast_to": "u, a.shape",
    "linalg.tensorinv": "s, 1",
    "linalg.tensorsolve": "s, v",
    "linspace": "0, f",
    "logspace": "0, f",
    "geomspace": "1, f",
    "piecewise": "v, [v < 0], [np.negative, 1]",
    "place": "a, mask, 0",
    "polyfit": "np.arange(len(v)), v, 1",
    "put_along_axis": "a, ij, 0, 1",
    "ravel_multi_index": "(i, i), (len(v), len(v))",
    "reshape": "a, -1",
    "select": "[mask], [a]",
    "take_along_axis": "a, ij, 1",
    "unpackbits": "np.packbits(mask)",
    "unravel_index": "i, a.shape",
}
SIZES = [TRACED_AT, REPLAYED_AT[1]]

SCIPY_CALLS = """
    fft.dct(a, axis=0); fft.rfft2(a); fft.fftfreq(len(v)); fft.next_fast_len(len(v)); fftpack.dst(v)
    fft.fft(a + 0j, overwrite_x=True); fftpack.fft(a + 0j, None, -1, True)
    fft.dct(a, 2, None, -1, None, True)
    linalg.solve(s, v); linalg.lu(s); linalg.expm(s / 99); linalg.toeplitz(v); linalg.block_diag(a, s)
    linalg.cho_solve(scipy.linalg.cho_factor(s), v); linalg.eigh(s); linalg.lstsq(a, v)[0]; linalg.norm(v)
    linalg.inv(s.T, True); linalg.lu_factor(s.T, overwrite_a=True)
    linalg.solve_triangular(s, v, overwrite_b=True); linalg.qr_update(*scipy.linalg.qr(s), v, w, True)
    signal.convolve2d(a, a[:2, :2]); signal.fftconvolve(v, u); signal.lfilter([1, 2], [1, f], a)
    signal.find_peaks(u, height=0); signal.windows.hann(len(v)); signal.butter(2, f); signal.hilbert(v)
    signal.detrend(v, overwrite_data=True); signal.medfilt(u); signal.resample(u, len(v))
    ndimage.gaussian_filter(a, f); ndimage.label(mask); ndimage.zoom(a, 2); ndimage.center_of_mass(a * a)
    ndimage.uniform_filter(a, 3, b); ndimage.sobel(a, output=b); ndimage.label(mask, output=ij)
    ndimage.distance_transform_edt(mask, distances=b); ndimage.binary_erosion(a, output=mask)
    special.erf(a); special.jv(k, a, out=b); special.airy(v); special.sici(v, v, w); special.expit(a, b)
    special.softmax(a, axis=0); special.logsumexp(a, 1); special.comb(len(v), 2)
    special.zeta(v * v + 2, out=w)
    spatial.distance.squareform(scipy.spatial.distance.pdist(a)); spatial.distance.cosine(v, w)
    spatial.distance.cdist(a, b, out=np.empty((len(a), len(a)))); integrate.simpson(u, dx=f)
    integrate.cumulative_trapezoid(v, w, initial=0); stats.rankdata(v); stats.zscore(a, axis=1); stats.skew(a)
"""
SCIPY_WITH_RULES = """
    special.softmax(t, axis=-1); special.log_softmax(a); special.logsumexp(t, (0, 2), keepdims=True)
    special.logsumexp(v); spatial.distance.cdist(a, b[1:], "cityblock"); ndimage.gaussian_filter(a, f)
    ndimage.median_filter(ij, size=3); ndimage.convolve(a, np.ones((3, 3)), mode="wrap"); ndimage.sobel(a, 0)
"""
DRAWS = """
    permutation(k); permutation(a); choice(v); choice(len(v)); choice(v, (k, 2)); choice(len(v), k, False)
    choice(i, p=np.ones(len(i)) / len(i)); normal(f, 2.0); uniform(z, 9); poisson(k); random()
"""
CALLBACKS = [
    "np.apply_along_axis(lambda line, scale: line.max() * scale, 1, t, f)",
    "np.apply_along_axis(lambda line: np.outer(line, line[:2]), -2, t)",
    "np.apply_along_axis(lambda line: line.fill(1) or 0, 0, a)",
    "np.apply_along_axis(np.cumsum, axis=0, arr=a)",
    "np.apply_over_axes(lambda x, axis: x.sum(axis) * f, t, (-1, 0))",
    "np.fromfunction(lambda row, column, scale: row * scale + column, a.shape, dtype=int, scale=f)",
    "np.piecewise(a, [a < 0, a > 1], [lambda x: -x * f, 7, np.sqrt])",
    "np.piecewise(v, [v < 0], [lambda x, y: x + y], f)",
    "np.mask_indices(len(v), lambda m, k: np.triu(m, k), 1)",
    "np.fromiter(map(abs, v), float, 2)",
]


def first_accepted(prefix, choices, **modules):
    for arguments in choices:
        function, names = function_of(line := f"{prefix}({arguments})", **modules)
        inputs = [make_input(name, TRACED_AT, "float64", "C") for name in names]
        if not isinstance(outcome(function, *inputs), Exception):
            return line
    return None


def is_refused(name):
    return name in REFUSED or name.startswith(NOT_FOR_NUMBERS)


def test_nine_in_ten_of_the_functions_for_numeric_arrays_are_not_refused():
    numeric = [name for name in DISPATCHED if not name.startswith(NOT_FOR_NUMBERS)]
    assert sum(not is_refused(name) for name in numeric) >= 0.9 * len(numeric)


@pytest.mark.parametrize("name", [name for name in DISPATCHED if not is_refused(name)])
def test_a_dispatched_function_traces(name):
    line = first_accepted(f"np.{name}", [OWN_ARGUMENTS[name]] if name in OWN_ARGUMENTS else USUAL_ARGUMENTS)
    assert check(line, sizes=SIZES)


@pytest.mark.parametrize("name", sorted({*filter(is_refused, DISPATCHED), *REFUSED}))
def test_any_other_is_refused_by_name(name):
    root, *path = (name if name.startswith("scipy") else f"numpy.{name}").split(".")
    function = functools.reduce(
        lambda owner, part: getattr(owner, part, None), path, {"numpy": np, "scipy": scipy}[root]
    )
    if function is None:
        pytest.skip("not in this version")
    with pytest.raises(st.TraceError, match=re.escape(getattr(function, "__name__", name))):
        st.trace(lambda x: function(x), np.ones(3))


def each_of(calls):
    return [call.strip() for call in re.split("[;\n]", calls) if call.strip()]


def has_formulas(line, **modules):
    return not any(node.sizes or node.guard for node in nodes_of(trace_without_data(line, **modules)))


@pytest.mark.parametrize("call", each_of(SCIPY_WITH_RULES))
def test_common_scipy_functions_have_symbolic_shapes(call):
    assert check(f"scipy.{call}", scipy=scipy)
    assert has_formulas(f"scipy.{call}", scipy=scipy)


@pytest.mark.parametrize("kind", ["default_rng", "RandomState"])
@pytest.mark.parametrize("call", each_of(DRAWS))
def test_common_draws_have_symbolic_shapes(kind, call):
    assert check(line := f"np.random.{kind}(0).{call}")
    assert has_formulas(line)


def test_the_indices_of_a_diagonal_have_its_length():
    assert check(line := "s[np.diag_indices_from(s)] + v[np.diag_indices(len(v), 1)]")
    assert has_formulas(line)
    assert check("a[np.triu_indices_from(a, k)], a[np.tril_indices_from(a)]")


@pytest.mark.parametrize("call", each_of(SCIPY_CALLS))
def test_scipy_agrees_and_declares_its_writes(call):
    assert check(f"scipy.{call}", sizes=SIZES, scipy=scipy)


@pytest.mark.parametrize("line", CALLBACKS)
def test_callbacks_are_traced(line):
    assert check(line)


def test_a_callback_that_cannot_be_followed_is_refused():
    with pytest.raises(st.TraceError, match="generic_filter is given a Python function"):
        st.trace(lambda x: scipy.ndimage.generic_filter(x, lambda window: window.max(), 3), np.ones(5))


def test_results_that_are_real_or_complex_by_value_are_guarded():
    graph = st.trace(lambda x: np.emath.sqrt(x), np.ones(3))
    with pytest.raises(st.GuardError):
        graph(-np.ones(3))


def test_as_strided_may_not_leave_its_array():
    def pairs(x, count):
        return np.lib.stride_tricks.as_strided(x, (count, 2), (8, 8)).sum(1)

    graph = st.trace(pairs, np.arange(5.0), 4)
    assert graph(np.arange(3.0), 2).tolist() == [1, 3]
    with pytest.raises(st.GuardError):
        graph(np.arange(9.0)[:3], 3)
    with pytest.raises(st.TraceError, match="as_strided reaches outside"):
        st.trace(pairs, np.arange(9.0)[:3], 3)


@pytest.mark.parametrize("module", ["fft", "fftpack", "linalg", "ndimage", "signal", "special"])
def test_no_scipy_function_takes_a_generator_unrefused(module):
    for name in getattr(scipy, module).__all__:
        function = getattr(getattr(scipy, module), name)
        if inspect.isfunction(function) and {"rng", "seed", "random_state"} & {
            *inspect.signature(function).parameters
        }:
            assert name_of(function) in REFUSED
