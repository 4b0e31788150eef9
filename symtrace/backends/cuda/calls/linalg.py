"""Products by cuBLAS, and the parts of `np.linalg` where CuPy is silent about errors or has no function."""

from functools import wraps
from typing import Any

import cupy
import cupyx
import numpy as np

from symtrace.backends.cuda.calls.table import lowers
from symtrace.backends.cuda.transfers import upload


@lowers("matmul")
def matmul(x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    dtype = np.result_type(x1.dtype, x2.dtype) if dtype is None else dtype
    return cupy.matmul(upload(x1, dtype), upload(x2, dtype))


@lowers("einsum")
def einsum(*operands: Any, dtype: Any = None, optimize: Any = False, order: Any = "K") -> Any:
    """The arrays follow the subscripts, or each comes before its own."""
    count = len(operands)
    places = range(1, count) if isinstance(operands[0], str) else range(0, count - 1, 2)
    labels = (label for place, item in enumerate(operands) if place not in places for label in item)
    if any(type(label) is int and label < 0 for label in labels):
        raise ValueError("CuPy would count this subscript from the end")
    prepared = [upload(item, dtype) if place in places else item for place, item in enumerate(operands)]
    return cupy.einsum(*prepared, optimize=optimize)


@lowers("linalg.svd")
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    return _checked(cupy.linalg.svd)(_mirrored(a) if hermitian else a, full_matrices, compute_uv)


def _mirrored(a: Any) -> Any:
    """The Hermitian matrix with the lower triangle of `a`."""
    return cupy.tril(a) + cupy.tril(a, -1).conj().swapaxes(-1, -2)


@lowers("linalg.solve")
def solve(a: Any, b: Any) -> Any:
    if b.ndim > 1:  # CuPy does not broadcast the stacks
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (cupy.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return _checked(cupy.linalg.solve)(a, b)


@lowers("linalg.svdvals")
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


@lowers("linalg.cholesky")
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    factor = _checked(cupy.linalg.cholesky)
    return factor(a.swapaxes(-1, -2)).swapaxes(-1, -2) if upper else factor(a)


@lowers("linalg.pinv")
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = 1e-15) -> Any:
    cutoff = rtol if rcond is None else rcond
    cutoff = max(a.shape[-2:]) * np.finfo(a.dtype).eps if cutoff is None else cutoff
    return _checked(cupy.linalg.pinv)(_mirrored(a) if hermitian else a, cutoff)


@lowers("linalg.matrix_rank")
def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if A.ndim < 2:
        return (A != 0).any()
    values = svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = max(A.shape[-2:]) * np.finfo(values.dtype).eps if rtol is None else upload(rtol)
        tol = values.max(-1) * rtol
    return (values > upload(tol)[..., None]).sum(-1)


def _checked(function: Any) -> Any:
    """By default CuPy does not wait to learn whether a factorisation failed."""

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        with cupyx.errstate(linalg="raise"):
            return function(*args, **kwargs)

    return checked


for _name in "inv eigh eigvalsh qr lstsq matrix_power tensorinv tensorsolve".split():  # noqa: SIM905
    lowers(f"linalg.{_name}")(_checked(getattr(cupy.linalg, _name)))


@lowers("scipy.spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    """CuPy's needs another library. One coordinate at a time, so that no more than the result is held."""
    if metric not in ("euclidean", "sqeuclidean", "cityblock") or XA.shape[1:] != XB.shape[1:]:
        raise NotImplementedError(f"metric={metric!r}")
    total = cupy.zeros((len(XA), len(XB)))
    for left, right in zip(upload(XA, float).T, upload(XB, float).T, strict=True):
        gaps = left[:, None] - right
        total += abs(gaps) if metric == "cityblock" else gaps * gaps
    return cupy.sqrt(total) if metric == "euclidean" else total


def _real_if_possible(a: Any, values: Any, *vectors: Any) -> list[Any]:
    """CuPy's eigenvalues are always complex. Some versions of NumPy look whether they need to be."""
    may_be_real = a.dtype.kind != "c" and np.isrealobj(np.linalg.eigvals(np.eye(1)))
    is_real = may_be_real and not values.imag.any()
    return [x.real.copy() if is_real else x for x in (values, *vectors)]


def _finite(a: Any) -> Any:
    if not cupy.isfinite(a).all():
        raise ValueError("Array must not contain infs or NaNs")
    return a


@lowers("linalg.eig")
def eig(a: Any) -> Any:
    return _real_if_possible(a, *_checked(cupy.linalg.eig)(_finite(a)))


@lowers("linalg.eigvals")
def eigvals(a: Any) -> Any:
    return _real_if_possible(a, _checked(cupy.linalg.eigvals)(_finite(a)))[0]
