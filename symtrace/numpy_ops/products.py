"""Products of vectors, matrices and tensors."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.derivatives import Adjoint, derivative
from symtrace.core.operands import NoRule, probe, spec_of, with_shapes
from symtrace.core.proofs import common_shape
from symtrace.core.shaped import Operand, shaped
from symtrace.core.shapes import (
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
from symtrace.core.table import core
from symtrace.ir.spec import Spec
from symtrace.numpy_ops.reductions import only, reduced
from symtrace.numpy_ops.views import diagonal_of, diagonal_shape
from symtrace.symbolic.checking import require

_MAX_TAPS = 64  # of a convolution at a time, each of which takes a copy of the signal


@core(operator.matmul, name="matmul", template="{} @ {}", variant="operator")
@core(np.linalg.matmul, name="matmul", variant="linalg")
@core(np.matmul, name="matmul", parameters=("x1", "x2", "out"), core_axes=lambda m, n: (m > 1) + (n > 1))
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


@decomposes("matvec")
def _matvec(b: Builder, x1: Array, x2: Array, /, *, dtype: Any = None) -> Array:
    return b.matmul(x1.astype(b.dtype), x2.astype(b.dtype).expand(-1)).at(-1, 0)


@decomposes("vecmat")
def _vecmat(b: Builder, x1: Array, x2: Array, /, *, dtype: Any = None) -> Array:
    return b.matmul(x1.astype(b.dtype).conjugate().expand(-2), x2.astype(b.dtype)).at(-2, 0)


@shaped(np.vecdot, name="vecdot", parameters=("x1", "x2", "out"))
@shaped(np.linalg.vecdot)
def vecdot(x1: Operand, x2: Operand, /, *, axis: Any = -1, dtype: Any = None) -> Shape:
    first, second = one_axis(axis, x1.ndim), one_axis(axis, x2.ndim)
    if not equal(x1.shape[first], x2.shape[second]):
        raise impossible("vecdot: the vectors differ in length", x1.shape, x2.shape)
    return broadcast(replaced(x1.shape, first), replaced(x2.shape, second))[0]


def _factor(b: Builder, x: Array) -> Array:
    """In the dtype of a dot product's terms."""
    return x.astype(b.dtype).astype(np.float32 if b.dtype == np.float16 else b.dtype)


@decomposes("vecdot", np.linalg.vecdot)
def _vecdot(b: Builder, x1: Array, x2: Array, /, *, axis: Any = -1, dtype: Any = None) -> Array:
    x1, x2 = (_factor(b, x).to_end([one_axis(axis, x.ndim)]) for x in (x1, x2))
    return (x1.conjugate() * x2).sum([-1])


@shaped(np.inner)
def inner(a: Operand, b: Operand, /) -> Shape:
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@shaped(np.vdot)
def vdot(a: Operand, b: Operand, /) -> Shape:
    if not equal(product(a.shape), product(b.shape)):
        raise impossible("vdot: the operands differ in size", a.shape, b.shape)
    return ()


@decomposes(np.vdot)
def _vdot(b: Builder, x: Array, y: Array, /) -> Array:
    return b.matmul(x.flat().conjugate(), y.flat())


def summed_axes(a: Any, b: Any, axes: Any) -> list[tuple[int, ...]]:
    if not isinstance(axes, (tuple, list)):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    return [several_axes(places, x.ndim) for places, x in zip(axes, (a, b), strict=True)]


@shaped(np.tensordot, np.linalg.tensordot)
def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Shape:
    first, second = summed_axes(a, b, axes)
    if not all(equal(a.shape[i], b.shape[j]) for i, j in zip(first, second, strict=True)):
        raise impossible("the axes to sum over differ in size", a.shape, b.shape)
    return (*reduced(a.shape, first), *reduced(b.shape, second))


@decomposes(np.tensordot, np.linalg.tensordot)
def _tensordot(b: Builder, x: Array, y: Array, /, axes: Any = 2) -> Array:
    first, second = summed_axes(x, y, axes)
    rows, columns = reduced(x.shape, first), reduced(y.shape, second)
    inner = product([x.shape[axis] for axis in first])
    x = x.astype(b.dtype).to_end(first).reshape(product(rows), inner)
    y = y.astype(b.dtype).to_end(second).reshape(product(columns), inner)
    return b.matmul(x, y.transpose((1, 0))).reshape(*rows, *columns)


@decomposes(np.dot, last=2)
@decomposes(np.inner, last=1)
def _dot(b: Builder, x: Array, y: Array, /, *, last: int) -> Array:
    """`y` is summed over the first of its `last` axes."""
    if "out" in b.call.kwargs and b.dtype != b.result_type(x, y):
        raise NoRule
    if not x.ndim or not y.ndim:
        return x * y
    return b.matmul(x, y) if y.ndim <= last else _tensordot(b, x, y, (-1, -last))


@shaped(np.kron)
def kron(a: Operand, b: Operand) -> Shape:
    return aligned_products(a.shape, b.shape)


@decomposes(np.kron)
def _kron(b: Builder, x: Array, y: Array, /) -> Array:
    rank = max(x.ndim, y.ndim)
    blocks = x.with_rank(rank).expand(*range(1, 2 * rank, 2)) * y.with_rank(rank).expand(
        *range(0, 2 * rank, 2)
    )
    return blocks.reshape(*aligned_products(x.shape, y.shape))


@shaped(np.cross, np.linalg.cross, extent=3)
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


@decomposes(np.cross, np.linalg.cross, exact=True)
def _cross(
    b: Builder, x: Array, y: Array, /, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Array:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = (v.astype(b.dtype).to_end([one_axis(own, v.ndim)]) for v, own in ((x, axisa), (y, axisb)))
    parts = [x.at(-1, j) * y.at(-1, k) - x.at(-1, k) * y.at(-1, j) for j, k in ((1, 2), (2, 0), (0, 1))]
    if (place := one_axis(axisc, len(b.shape))) != len(b.shape) - 1:
        b.unless_exact()  # NumPy keeps the components together in memory.
    return b.concatenate([part.expand(place) for part in parts], place)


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


def _convolved(b: Builder, x: Array, y: Array, mode: Any, lean: int) -> Array:
    """`lean` moves the middle that "same" takes to the right, if `y` is the longer and `x` has no middle."""
    x, y, (count,) = _factor(b, x.flat()), _factor(b, y.flat()), b.shape

    def slide(long: Array, short: Array, lean: int) -> Array:
        first = {"full": 0, "same": (short.size - 1 + lean) // 2, "valid": short.size - 1}[mode]
        width = smaller(short.size, _MAX_TAPS)

        def add_taps(block: Any, total: Array) -> Array:
            taps = b.iota(width) + block * _MAX_TAPS
            places = (b.iota(count) + first).expand(1) - taps
            inside = (places >= 0) & (places < long.size) & (taps < short.size)
            terms = long.take(b.where(inside, places, 0)) * short.take(
                b.map(np.minimum, taps, short.size - 1)
            )
            return total + only(b, terms, inside, 0).sum([1])  # No infinity meets the padding.

        return b.loop((short.size + _MAX_TAPS - 1) // _MAX_TAPS, add_taps, b.full((count,), 0, x.dtype))

    sides = lambda: slide(x, y, 0), lambda: slide(y, x, lean)
    return b.cond(x.size >= y.size, *sides, like=Spec.of(b.shape, x.dtype))


@decomposes(np.convolve)
def _convolve(b: Builder, a: Array, v: Array, mode: Any = "full") -> Array:
    return _convolved(b, a, v, mode, 0)


@decomposes(np.correlate)
def _correlate(b: Builder, a: Array, v: Array, mode: Any = "valid") -> Array:
    return _convolved(b, a, v.conjugate().flip(0), mode, 1)


@shaped(np.trace)
def trace(a: Operand, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Shape:
    return diagonal_shape(a.shape, offset, axis1, axis2)[:-1]


@shaped(np.linalg.trace)
def last_trace(x: Operand, /, *, offset: Any = 0, dtype: Any = None) -> Shape:
    return tuple(x.shape[:-2])


@decomposes(np.trace)
@decomposes(np.linalg.trace, axis1=-2, axis2=-1)
def _trace(b: Builder, a: Array, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Array:
    return diagonal_of(b, a, offset, axis1, axis2).astype(b.dtype).sum([-1])


def _without_masked(b: Adjoint, x: Array, g: Array, axis: int) -> Array:
    """`x`, less the rows or columns that meet only zeros in `g`. They may hold NaNs that a mask left out."""
    return b.where(b.map(np.logical_or, g, False).any([axis], True), x, 0) if b.incoming.is_masked else x


@derivative("matmul")
def _of_matmul(b: Adjoint, g: Array, y: Array, x1: Any, x2: Any, **options: Any) -> None:
    if options.keys() & {"axes", "axis"}:
        raise NoRule
    left, right = b.array(x1, y.dtype), b.array(x2, y.dtype)
    if "out" in b.call.kwargs:  # It may be a larger batch, in which the product repeats.
        columns = right.shape[-1:] if right.ndim > 1 else ()
        g = b.summed_to(g, (*common_shape(left.shape[:-2], right.shape[:-2]), *left.shape[-2:-1], *columns))
    if left.ndim == 1 or right.ndim == 1:
        return _of_vector_product(b, g, (x1, left), (x2, right))
    if right.ndim == 2 and left.ndim > 2:  # One product serves the whole batch.
        rows = product(left.shape[:-1])
        left, g = left.reshape(rows, left.shape[-1]), g.reshape(rows, g.shape[-1])
        shape = b.array(x1).shape
    else:
        shape = (*common_shape(left.shape[:-2], right.shape[:-2]), *left.shape[-2:])
    if b.wants(x1):
        b.add_spread(x1, (g @ _without_masked(b, right, g, -2).adjoint()).reshape(*shape))
    if b.wants(x2):
        b.add_spread(x2, _without_masked(b, left, g, -1).adjoint() @ g)


def _of_vector_product(b: Adjoint, g: Array, first: tuple[Any, Array], second: tuple[Any, Array]) -> None:
    is_first = first[1].ndim == 1 and second[1].ndim > 1
    (to_matrix, matrix), (to_vector, vector) = (second, first) if is_first else (first, second)
    rows = matrix.moveaxis(-1, -2) if is_first else matrix
    if b.wants(to_matrix):
        outer = b.times(g.expand(-1) if g.ndim else g, vector)
        b.add(to_matrix, outer.moveaxis(-1, -2) if is_first else outer)
    if b.wants(to_vector) and rows.ndim == 2 and not b.incoming.is_masked:
        b.add(to_vector, g @ rows.conjugate())
    elif b.wants(to_vector):
        b.add(to_vector, b.times(g.expand(-1) if g.ndim else g, rows).sum(range(g.ndim)))
