"""Products, and the standard's two extensions: linear algebra and Fourier transforms."""

from typing import Any

import numpy as np

from symtrace.backends.array_api.adapters.standard import Unable
from symtrace.backends.array_api.lowerings.elementwise import check
from symtrace.backends.array_api.lowerings.table import Call, integers, lowers
from symtrace.numpy_ops.einsum import subscripts_and_operands
from symtrace.numpy_ops.fourier import transformed_axes


@lowers("matmul")
def matmul(c: Call, x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    dtype = np.result_type(c.adapter.dtype(x1), c.adapter.dtype(x2)) if dtype is None else np.dtype(dtype)
    working = np.int64 if dtype.kind == "b" else dtype
    a, b = c.array(x1, working), c.array(x2, working)
    if 0 in (*a.shape, *b.shape) and c.adapter.is_lazy:  # Dask has no chunks to add up
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return c.full((*batch, *a.shape[-2:-1], *b.shape[1:][-1:]), 0, dtype)
    return c.array(c.xp.matmul(a, b), dtype)


@lowers("einsum", special=True, accepts=lambda arguments, **_: len(arguments) > 1)
def einsum(c: Call, *arguments: Any, optimize: Any = False, dtype: Any = None, casting: Any = None) -> Any:
    subscripts, operands = subscripts_and_operands(arguments)
    working = np.int64 if c.dtype.kind == "b" else c.dtype
    return c.adapter.special["einsum"](subscripts.replace(" ", ""), *(c.array(x, working) for x in operands))


def _inexact(c: Call, x: Any) -> Any:
    """In the result's precision, and complex only if it was."""
    real = np.finfo(c.dtype).dtype if c.dtype.kind in "fc" else np.dtype(float)
    return c.array(x, np.promote_types(real, np.complex64) if c.adapter.dtype(x).kind == "c" else real)


def _hermitian(c: Call, a: Any, lower: bool) -> Any:
    """NumPy reads one triangle, where some libraries average the two."""
    places, mirror = c.positions(a.shape[-1]), c.xp.matrix_transpose(a)
    mirror = c.xp.conj(mirror) if c.adapter.dtype(a).kind == "c" else mirror
    below = places[:, None] >= places[None, :]
    return c.xp.where(below if lower else c.xp.matrix_transpose(below), a, mirror)


def _checked(c: Call, problem: str, function: Any, *operands: Any, **options: Any) -> Any:
    """Where NumPy raises LinAlgError, torch raises its own, and JAX makes NaN out of finite numbers."""

    try:
        result = function(*operands, **options)
    except RuntimeError as error:
        if "LinAlgError" not in type(error).__name__:
            raise
        raise np.linalg.LinAlgError(problem) from error
    if c.adapter.is_lazy:
        return result
    is_fine = c.xp.all(c.xp.isfinite(result))
    for operand in operands:
        is_fine = is_fine | ~c.xp.all(c.xp.isfinite(operand))
    return check(c, result, is_fine, np.linalg.LinAlgError, problem)


@lowers("linalg.inv", "{}")
def inv(c: Call, a: Any) -> Any:
    return _checked(c, "Singular matrix", c.adapter.function("linalg.inv"), c.operand(a))


@lowers("linalg.solve", "{}")
def solve(c: Call, a: Any, b: Any) -> Any:
    a, b = c.operand(a), c.operand(b)
    if b.ndim == 1:
        return solve(c, a, b[:, None])[..., 0]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # torch would take some stacks for vectors
    a, b = (c.xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return _checked(c, "Singular matrix", c.adapter.function("linalg.solve"), a, b)


@lowers("linalg.cholesky", "{}")
def cholesky(c: Call, a: Any, /, *, upper: Any = False) -> Any:
    a = _hermitian(c, c.operand(a), not upper)
    return _checked(c, "Matrix is not positive definite", c.adapter.function(c.op.name), a, upper=bool(upper))


@lowers("linalg.det linalg.slogdet linalg.svdvals", "{}")
def of_one_matrix(c: Call, a: Any) -> Any:
    return c.adapter.function(c.op.name)(_inexact(c, a))


@lowers("linalg.eigh linalg.eigvalsh", "{}")
def eigh(c: Call, a: Any, UPLO: Any = "L") -> Any:
    return c.adapter.function(c.op.name)(_hermitian(c, _inexact(c, a), UPLO.upper() == "L"))


@lowers("linalg.matrix_power")
def matrix_power(c: Call, a: Any, n: Any) -> Any:
    a = inv(c, a) if n < 0 else c.operand(a)
    # A product with the identity would make NaNs of infinities.
    result = a if n else c.adapter.copy(c.xp.broadcast_to(c.operand(np.eye(a.shape[-1])), a.shape))
    for bit in bin(abs(int(n)))[3:]:
        result = matmul(c, result, result)
        result = matmul(c, result, a) if bit == "1" else result
    return result


@lowers("linalg.pinv", "{}", accepts=lambda hermitian, **_: not hermitian)
def pinv(c: Call, a: Any, rcond: Any = 1e-15, hermitian: Any = False) -> Any:
    return c.xp.linalg.pinv(_inexact(c, a), rtol=1e-15 if rcond is None else rcond)


@lowers("linalg.matrix_rank", "linalg.svdvals")
def matrix_rank(c: Call, A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    """JAX's own takes `rtol` for an absolute limit."""
    a = c.array(A, None if c.adapter.dtype(A).kind in "fc" else float)
    if a.ndim < 2:
        return c.array(c.xp.any(a != 0), np.intp)
    values = c.xp.linalg.svdvals(_hermitian(c, a, True) if hermitian else a)
    rtol = max(a.shape[-2:]) * np.finfo(c.adapter.dtype(a)).eps if rtol is None else rtol
    limit = c.like(rtol if tol is None else tol, values)[..., None]
    return c.xp.count_nonzero(values > (limit * values[..., :1] if tol is None else limit), axis=-1)


@lowers("linalg.qr", "{}", accepts=lambda mode, **_: mode in ("reduced", "complete", "r"))
def qr(c: Call, a: Any, mode: Any = "reduced") -> Any:
    q, r = c.xp.linalg.qr(c.operand(a), mode="complete" if mode == "complete" else "reduced")
    return r if mode == "r" else (q, r)


@lowers("linalg.svd", "{}", accepts=lambda hermitian, **_: not hermitian)
def svd(c: Call, a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    a = _inexact(c, a)
    return (
        tuple(c.xp.linalg.svd(a, full_matrices=bool(full_matrices))) if compute_uv else c.xp.linalg.svdvals(a)
    )


def _signal(c: Call, a: Any, axes: Any) -> Any:
    takes_reals = c.op.name.startswith(("fft.rfft", "fft.ihfft"))
    a = _inexact(c, a) if takes_reals else c.array(a, np.promote_types(c.dtype, np.complex64))
    return a.rechunk(dict.fromkeys(axes, -1)) if c.adapter.is_lazy else a  # Dask transforms within a chunk


@lowers("fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft", "{}")
def fft(c: Call, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    a, n = _signal(c, a, [int(axis)]), None if n is None else int(n)
    if 0 in a.shape:  # torch has no transform of nothing
        return c.op.reference(np.zeros(tuple(a.shape)), n, axis)
    return c.adapter.function(c.op.name)(a, n=n, axis=int(axis), norm=norm or "backward")


@lowers("fft.fftn fft.ifftn fft.rfftn fft.irfftn fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2", "fft.fftn")
def fftn(c: Call, a: Any, s: Any = None, axes: Any = ..., norm: Any = None) -> Any:
    s, shape = None if s is None else integers(s), tuple((a := c.array(a)).shape)
    axes = tuple(transformed_axes(c.op.name, a.ndim, s, axes))
    if len(set(axes)) < len(axes):
        raise Unable("not twice along one axis")
    if 0 in shape:
        return c.op.reference(np.zeros(shape), s, axes)
    s = s and tuple(shape[axis] if n == -1 else n for n, axis in zip(s, axes, strict=True))
    transform = c.adapter.function(f"{c.op.name[:-1]}n")
    return transform(_signal(c, a, axes), s=s, axes=axes, norm=norm or "backward")
