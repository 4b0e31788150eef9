"""Code written for the array API standard traces. Every function of the 2024.12 standard is called."""

import numpy as np
import pytest

from tests.numpy_ops.harness import REPLAYED_AT, check, function_of, make_input, outcome

UNARY = """
    abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor imag isfinite isinf isnan log
    log1p log2 log10 logical_not negative positive real reciprocal round sign signbit sin sinh square sqrt
    tan tanh trunc asarray from_dlpack ones_like zeros_like tril triu matrix_transpose flip nonzero argmax
    argmin count_nonzero unique_all unique_counts unique_inverse unique_values argsort sort max mean min
    prod std sum var all any diff unstack result_type fft.fft fft.ifft fft.fftn fft.ifftn fft.rfft fft.irfft
    fft.rfftn fft.irfftn fft.hfft fft.ihfft fft.fftshift fft.ifftshift linalg.diagonal linalg.matrix_norm
    linalg.matrix_rank linalg.matrix_transpose linalg.pinv linalg.qr linalg.svd linalg.svdvals linalg.trace
    linalg.vector_norm
"""
BINARY = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal logaddexp
logical_and logical_or logical_xor maximum minimum multiply nextafter not_equal pow remainder subtract
broadcast_arrays tensordot vecdot linalg.tensordot linalg.vecdot"""
BITWISE = "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor"
SQUARE = "cholesky det eigh eigvalsh inv slogdet"
CALLS = [
    *(f"xp.{name}(a)" for name in UNARY.split()),
    *(f"xp.{name}(a, b)" for name in BINARY.split()),
    *(f"xp.{name}(ij, ij)" for name in BITWISE.split()),
    *(f"xp.linalg.{name}(s)" for name in SQUARE.split()),
    "xp.bitwise_invert(ij), xp.clip(a, min=0, max=b), xp.clip(a), xp.where(mask, a, b)",
    "xp.arange(a.shape[0], dtype=xp.int32, device=a.device), xp.arange(1, stop=a.shape[0], step=2)",
    "xp.empty(a.shape, dtype=a.dtype).shape, xp.empty_like(a, device=a.device).dtype",
    "xp.eye(a.shape[0], a.shape[1], k=1), xp.linspace(0, 1, num=a.shape[0], endpoint=False)",
    "xp.full(a.shape, f, device=a.device), xp.full_like(a, 2), xp.ones(a.shape), xp.zeros(3, dtype=xp.bool)",
    "xp.meshgrid(v, u, indexing='ij'), xp.asarray([1, 2], dtype=xp.float32), xp.asarray(a, copy=True)",
    "xp.astype(a, xp.float32), xp.astype(a, a.dtype, copy=False), xp.astype(a, xp.int8, device=a.device)",
    "xp.can_cast(a.dtype, xp.int8), xp.isdtype(a.dtype, 'real floating'), xp.result_type(a, xp.int8, 1)",
    "xp.finfo(a.dtype).eps, xp.iinfo(ij.dtype).max, xp.e, xp.inf, xp.nan, xp.pi, a[xp.newaxis]",
    "xp.take(a, i, axis=0), xp.take_along_axis(a, ij, axis=1), xp.searchsorted(xp.sort(v), u, side='right')",
    "xp.matmul(a, c), xp.linalg.matmul(a, c), xp.linalg.outer(v, u), xp.linalg.solve(s, a)",
    "xp.linalg.matrix_power(s, 2), xp.linalg.cholesky(s, upper=True), xp.linalg.cross(t, t, axis=-1)",
    "xp.broadcast_to(u, a.shape), xp.concat([a, b], axis=None), xp.stack((a, b), axis=1)",
    "xp.expand_dims(a, axis=0), xp.squeeze(a[None], axis=0), xp.moveaxis(t, 0, -1)",
    "xp.permute_dims(a, (1, 0))",
    "xp.repeat(a, 2, axis=0), xp.reshape(a, (-1,), copy=True), xp.roll(a, 1, axis=0), xp.tile(a, (2,))",
    "xp.cumulative_sum(a, axis=0, include_initial=True), xp.cumulative_prod(v), xp.sort(a, stable=True)",
    "xp.std(a, axis=0, correction=1), xp.var(a, correction=1, keepdims=True), xp.sum(a, dtype=xp.float64)",
    "xp.fft.fftfreq(a.shape[0], d=f, device=a.device), xp.fft.rfftfreq(a.shape[0])",
    "a.T, a.mT, a.ndim, a.size, a.device, a.to_device(a.device), xp.__array_api_version__",
    "bool(z), int(z), float(z), complex(z), range(9)[xp.sum(mask[:1, :1])]",
    "info = xp.__array_namespace_info__(); info.capabilities(), info.default_device(), info.devices()",
    "info = xp.__array_namespace_info__(); info.default_dtypes(), info.dtypes(kind='integral')",
]


def check_runs(line, backends, **modules):
    function, names = function_of(line, **modules)
    result = outcome(function, *(make_input(name, REPLAYED_AT[0], "float64", "C") for name in names))
    assert not isinstance(result, Exception)
    assert check(line, sizes=REPLAYED_AT[:2], backends=backends, **modules)


@pytest.mark.parametrize("call", CALLS)
def test_the_namespace_of_an_array(call):
    check_runs(f"xp = a.__array_namespace__(); {call}", ("numpy", "native"))


# Its `sign` calls a function behind `lru_cache`, which is refused.
@pytest.mark.parametrize("call", [call for call in CALLS if call != "xp.sign(a)"])
def test_the_namespace_from_array_api_compat(call):
    compat = pytest.importorskip("array_api_compat")
    check_runs(f"xp = compat.array_namespace(a, 1.0); {call}", ("numpy",), compat=compat)


def test_the_namespace_is_numpy_and_checks_its_version():
    assert check("a.__array_namespace__(api_version='2023.12') is np")
    assert not check("a.__array_namespace__(api_version='1999.01')")
    assert np.ones(1).__array_namespace__() is np
