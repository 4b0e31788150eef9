"""Products of vectors, matrices and tensors."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.primitives.operands import NoRule, probe, spec_of, with_shapes
from symtrace.primitives.reductions import reduced
from symtrace.primitives.shaped import Operand, shaped
from symtrace.primitives.shapes import (
    Shape,
    aligned_products,
    broadcast,
    equal,
    impossible,
    larger,
    one_axis,
    product,
    replaced,
    several_axes,
    smaller,
)
from symtrace.primitives.table import core
from symtrace.primitives.views import diagonal_shape
from symtrace.symbolic.checking import require


@core(operator.matmul, name="matmul", template="{} @ {}", variant="operator")
@core(np.linalg.matmul, name="matmul", variant="linalg")
@core(np.matmul, name="matmul", parameters=("x1", "x2", "out"))
def matmul(x1: Any, x2: Any, /) -> Any:
    a, b = spec_of(x1), spec_of(x2)
    if not a.ndim or not b.ndim:
        raise impossible("matmul: an operand has no dimensions", a.shape, b.shape)
    if not equal(a.shape[-1], b.shape[-min(b.ndim, 2)]):
        raise impossible("matmul: the inner sizes differ", a.shape, b.shape)
    batch, _ = broadcast(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    return with_shapes(probe(_on_ones, np.matmul, a.dtype, a.ndim, b.dtype, b.ndim), [shape])


@core(np.dot, parameters=("a", "b", "out"))
def dot(a: Any, b: Any) -> Any:
    a, b = spec_of(a), spec_of(b)
    if not a.ndim or not b.ndim:
        shape = a.shape + b.shape
    elif equal(a.shape[-1], b.shape[-min(b.ndim, 2)]):
        shape = (*a.shape[:-1], *b.shape[:-2], *b.shape[1:][-1:])
    else:
        raise impossible("dot: shapes not aligned", a.shape, b.shape)
    return with_shapes(probe(_on_ones, np.dot, a.dtype, a.ndim, b.dtype, b.ndim), [shape])


def _on_ones(function: Any, a_dtype: Any, a_rank: int, b_dtype: Any, b_rank: int) -> Any:
    return function(np.ones((1,) * a_rank, a_dtype), np.ones((1,) * b_rank, b_dtype))


def _matrix_product(left: int, right: int) -> Callable[..., Shape]:
    """The rule for a generalised ufunc that sums over one axis of two operands with these core ranks."""

    def rule(x1: Operand, x2: Operand, /, *, dtype: Any = None) -> Shape:
        if not equal(x1.shape[-1], x2.shape[-right]):
            raise impossible("the inner sizes differ", x1.shape, x2.shape)
        batch, _ = broadcast(x1.shape[:-left], x2.shape[:-right])
        return (*batch, *x1.shape[-left:-1], *x2.shape[x2.ndim - right + 1 :])

    return rule


for _name, _ranks in {"matvec": (2, 1), "vecmat": (1, 2)}.items():
    if hasattr(np, _name):  # since NumPy 2.2
        shaped(getattr(np, _name), name=_name, parameters=("x1", "x2", "out"))(_matrix_product(*_ranks))


@shaped(np.vecdot, name="vecdot", parameters=("x1", "x2", "out"))
@shaped(np.linalg.vecdot)
def vecdot(x1: Operand, x2: Operand, /, *, axis: Any = -1, dtype: Any = None) -> Shape:
    first, second = one_axis(axis, x1.ndim), one_axis(axis, x2.ndim)
    if not equal(x1.shape[first], x2.shape[second]):
        raise impossible("vecdot: the vectors differ in length", x1.shape, x2.shape)
    return broadcast(replaced(x1.shape, first), replaced(x2.shape, second))[0]


@shaped(np.inner)
def inner(a: Operand, b: Operand, /) -> Shape:
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@shaped(np.vdot)
def vdot(a: Operand, b: Operand, /) -> Shape:
    if not equal(product(a.shape), product(b.shape)):
        raise impossible("vdot: the operands differ in size", a.shape, b.shape)
    return ()


@shaped(np.tensordot, np.linalg.tensordot)
def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Shape:
    if not isinstance(axes, (tuple, list)):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    first, second = (several_axes(places, x.ndim) for places, x in zip(axes, (a, b), strict=True))
    if not all(equal(a.shape[i], b.shape[j]) for i, j in zip(first, second, strict=True)):
        raise impossible("the axes to sum over differ in size", a.shape, b.shape)
    return (*reduced(a.shape, first), *reduced(b.shape, second))


@shaped(np.kron)
def kron(a: Operand, b: Operand) -> Shape:
    return aligned_products(a.shape, b.shape)


@shaped(np.cross, extent=3)
def cross(
    a: Operand, b: Operand, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Shape:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    first, second = one_axis(axisa, a.ndim), one_axis(axisb, b.ndim)
    if not (equal(a.shape[first], 3) and equal(b.shape[second], 3)):
        raise NoRule  # some versions of NumPy take vectors of two elements
    batch, _ = broadcast(replaced(a.shape, first), replaced(b.shape, second))
    place = one_axis(axisc, len(batch) + 1)
    return (*batch[:place], 3, *batch[place:])


shaped(np.linalg.cross, extent=3)(cross)


@shaped(np.convolve)
def convolve(a: Operand, v: Operand, mode: Any = "full") -> Shape:
    n, m = product(a.shape), product(v.shape)
    if mode not in ("full", "same", "valid") or max(a.ndim, v.ndim) > 1:
        raise NoRule
    if not (require(n > 0) and require(m > 0)):
        raise impossible("neither operand may be empty", a.shape, v.shape)
    return ({"full": n + m - 1, "same": larger(n, m), "valid": larger(n, m) - smaller(n, m) + 1}[mode],)


@shaped(np.correlate)
def correlate(a: Operand, v: Operand, mode: Any = "valid") -> Shape:
    return convolve(a, v, mode)


@shaped(np.trace)
def trace(a: Operand, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Shape:
    return diagonal_shape(a.shape, offset, axis1, axis2)[:-1]


@shaped(np.linalg.trace)
def last_trace(x: Operand, /, *, offset: Any = 0, dtype: Any = None) -> Shape:
    return tuple(x.shape[:-2])
