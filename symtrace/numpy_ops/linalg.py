"""`np.linalg`. `eig` and `eigvals` have no rule, since they may be real or complex by value."""

import functools
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.operands import NoRule, RunTimeSize, spec_of
from symtrace.core.shaped import Operand, shaped, unless_empty
from symtrace.core.shapes import Shape, broadcast, equal, impossible, integer, several_axes, smaller
from symtrace.core.table import takes_out
from symtrace.ir.op import Aliasing, Prediction
from symtrace.ir.spec import Spec
from symtrace.numpy_ops.reductions import axes_of, reduce, reduced
from symtrace.symbolic.checking import known, require


def _matrices(a: Any) -> tuple[Shape, Any, Any]:
    """The batch's shape, and the rows and columns of each matrix."""
    if a.ndim < 2:
        raise impossible("the array must be at least two-dimensional", a.shape, error=LinAlgError)
    return a.shape[:-2], a.shape[-2], a.shape[-1]


def _squares(a: Any) -> tuple[Shape, Any]:
    batch, rows, columns = _matrices(a)
    if not equal(rows, columns):
        raise impossible("the last two dimensions must be square", a.shape, error=LinAlgError)
    return batch, rows


@shaped(np.linalg.norm, np.linalg.vector_norm)
def norm(x: Operand, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Shape:
    return reduced(x.shape, axis, keepdims)


@shaped(np.linalg.matrix_norm)
def matrix_norm(x: Operand, /, *, keepdims: Any = False, ord: Any = "fro") -> Shape:
    return reduced(x.shape, (-2, -1), keepdims)


def _largest(b: Builder, x: Array, axes: Any) -> Array:
    return reduce(b, x, axes, initial=0, ufunc=np.maximum)


def _smallest(b: Builder, x: Array, axes: Any) -> Array:
    return reduce(b, x, axes, ufunc=np.minimum)


def _by_order(b: Builder, order: Any, cases: dict[Any, Callable[[], Array]], shape: Shape) -> Array:
    """The case for this order, which may be symbolic, or else the one for None."""
    (value, case), *others = cases.items()
    if value is None:
        return case()
    return b.cond(
        order == value, case, lambda: _by_order(b, order, dict(others), shape), like=Spec.of(shape, b.dtype)
    )


def _is_euclidean(order: Any) -> bool:
    return order is None or (isinstance(order, str) and order != "nuc")


@decomposes(np.linalg.vector_norm, exact=True)
def _vector_norm(b: Builder, x: Array, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Array:
    x, axes = x if x.dtype.kind in "fc" else x.astype(float), axes_of(x, axis)
    if len(axes) < x.ndim and (len(axes) > 1 or keepdims):
        b.unless_exact()  # NumPy moves the axes, which shows in the layout.
    if _is_euclidean(ord) or known(ord == 2):
        return b.map(np.sqrt, x.squared_magnitude().sum(axes, keepdims))
    b.unless_exact()
    cases: dict[Any, Callable[[], Array]] = {
        math.inf: lambda: _largest(b, abs(x), axes),
        -math.inf: lambda: _smallest(b, abs(x), axes),
        0: lambda: (x != 0).astype(b.dtype).sum(axes),
        1: lambda: abs(x).sum(axes),
        None: lambda: (abs(x) ** ord).sum(axes) ** (1 / ord),
    }
    if b.has_operands(ord):
        del cases[1]  # The general case gives the same, and has a slope in the order.
    return _by_order(b, ord, cases, reduced(x.shape, axes)).reshape(*reduced(x.shape, axes, keepdims))


@decomposes(np.linalg.norm, exact=True)
@decomposes(np.linalg.matrix_norm, exact=True, axis=(-2, -1))
def _norm(b: Builder, x: Array, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Array:
    axes = tuple(range(x.ndim)) if axis is None else several_axes(axis, x.ndim)
    if axis is None and x.dtype == np.float16 and (_is_euclidean(ord) or (x.ndim == 1 and known(ord == 2))):
        squares = x.astype(np.float32).squared_magnitude()  # NumPy takes a `dot`, whose terms are wider.
        return b.map(np.sqrt, squares.sum(axes, keepdims).astype(x.dtype))
    if _is_euclidean(ord) or len(axes) != 2:
        return _vector_norm(b, x, axis=axes, keepdims=keepdims, ord=ord)
    b.unless_exact()
    matrices = (x if x.dtype.kind in "fc" else x.astype(float)).to_end(axes)

    def singular_values() -> Array:
        return b.library_call("linalg.svdvals", (matrices,), svdvals(matrices)[0], b.dtype)

    def nuclear() -> Array:
        values = b.check(
            singular_values(), isinstance(ord, str), ValueError, "Invalid norm order for matrices."
        )
        return values.sum([-1])

    cases: dict[Any, Callable[[], Array]] = {
        1: lambda: _largest(b, abs(matrices).sum([-2]), -1),
        -1: lambda: _smallest(b, abs(matrices).sum([-2]), -1),
        math.inf: lambda: _largest(b, abs(matrices).sum([-1]), -1),
        -math.inf: lambda: _smallest(b, abs(matrices).sum([-1]), -1),
        2: lambda: _largest(b, singular_values(), -1),
        -2: lambda: _smallest(b, singular_values(), -1),
        None: nuclear,
    }
    return _by_order(b, ord, cases, matrices.shape[:-2]).reshape(*reduced(x.shape, axes, keepdims))


@shaped(np.linalg.inv, np.linalg.cholesky)
def inv(a: Operand, *, upper: Any = False) -> Shape:
    batch, n = _squares(a)
    return (*batch, n, n)


@shaped(np.linalg.det, np.linalg.slogdet)
def det(a: Operand) -> list[Shape]:
    return [_squares(a)[0]] * 2


@shaped(np.linalg.eigh, np.linalg.eigvalsh)
def eigh(a: Operand, UPLO: Any = "L") -> list[Shape]:
    batch, n = _squares(a)
    return [(*batch, n), (*batch, n, n)]


@shaped(np.linalg.matrix_power)
def matrix_power(a: Operand, n: Any) -> Prediction:
    if a.dtype.kind not in "fc" and not require(integer(n) >= 0):
        raise NoRule  # an inverse is of floats
    return Prediction(inv(a), Aliasing.UNKNOWN)  # the first power is the argument


@shaped(np.linalg.solve)
def solve(a: Operand, b: Operand) -> Shape:
    batch, n = _squares(a)
    if not equal(n, b.shape[-min(b.ndim, 2)]):
        raise impossible("solve: the right-hand side needs as many rows as the matrix", a.shape, b.shape)
    return (*broadcast(batch, b.shape[:-2])[0], n, *b.shape[1:][-1:])


@shaped(np.linalg.lstsq)
def lstsq(a: Operand, b: Operand, rcond: Any = None) -> list[Shape]:
    _, m, n = _matrices(a)
    if not equal(m, b.shape[0]):
        raise impossible("lstsq: incompatible dimensions", a.shape, b.shape, error=LinAlgError)
    return [(n, *b.shape[1:]), (RunTimeSize(),), (), (smaller(m, n),)]


@shaped(np.linalg.pinv)
def pinv(a: Operand, rcond: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Shape:
    batch, m, n = _matrices(a)
    if a.dtype.kind not in "fc":
        unless_empty(m, n)
    return (*batch, n, m)


@shaped(np.linalg.qr)
def qr(a: Operand, mode: Any = "reduced") -> list[Shape]:
    batch, m, n = _matrices(a)
    k = smaller(m, n)
    sizes = {"reduced": [(m, k), (k, n)], "complete": [(m, m), (m, n)], "r": [(k, n)], "raw": [(n, m), (k,)]}
    if mode not in sizes:
        raise NoRule
    return [(*batch, *own) for own in sizes[mode]]


@shaped(np.linalg.svd)
def svd(a: Operand, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> list[Shape]:
    batch, m, n = _matrices(a)
    k = smaller(m, n)
    if not compute_uv:
        return [(*batch, k)]
    return [(*batch, m, m if full_matrices else k), (*batch, k), (*batch, n if full_matrices else k, n)]


@shaped(np.linalg.svdvals)
def svdvals(x: Operand, /) -> list[Shape]:
    return svd(x, compute_uv=False)


@shaped(np.linalg.matrix_rank)
def matrix_rank(A: Operand, tol: Operand = None, hermitian: Any = False, *, rtol: Operand = None) -> Shape:
    if A.ndim < 2 or any(limit is not None and limit.ndim for limit in (tol, rtol)):
        raise NoRule
    return tuple(A.shape[:-2])


@shaped(np.linalg.cond)
def cond(x: Operand, p: Any = None) -> Shape:
    return _matrices(x)[0]


@shaped(np.linalg.multi_dot)
@takes_out  # and declines it: with a vector at either end, the result is a view of it
def multi_dot(arrays: Any) -> Shape:
    specs = [spec_of(array) for array in arrays]
    if len({spec.dtype for spec in specs}) > 1 or not all(spec.ndim in (1, 2) for spec in specs):
        raise NoRule  # the order of the products follows the sizes, and promotion follows the order
    for left, right in pairwise(specs):
        if not equal(left.shape[-1], right.shape[0]):
            raise NoRule
    return (*specs[0].shape[:-1], *specs[-1].shape[1:])


@decomposes(np.linalg.multi_dot)
def _multi_dot(b: Builder, arrays: Any) -> Array:
    return functools.reduce(b.matmul, (b.array(array, b.dtype) for array in arrays))
