"""Functions whose result's size depends on data. Their rank and dtype do not, so tracing needs no data."""

from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import INDEX, Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.operands import ArrayProxy, NoRule, RunTimeSize, is_array, spec_of
from symtrace.core.shaped import Operand, Positions, Sizes, shaped, unless_empty
from symtrace.core.shapes import (
    Shape,
    flat_unless,
    impossible,
    integer,
    integers,
    larger,
    replaced,
    same_shape,
)
from symtrace.ir.op import Aliasing, Prediction
from symtrace.numpy_ops.creation import against_diagonal
from symtrace.numpy_ops.lookups import comes_before, is_in
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import number_type


@shaped(np.nonzero, np.flatnonzero)
def nonzero(a: Operand) -> list[Shape]:
    return [(RunTimeSize(),)] * max(a.ndim, 1)


@shaped(np.argwhere)
def argwhere(a: Operand) -> Shape:
    return RunTimeSize(), a.ndim


@decomposes(np.flatnonzero)
def _flatnonzero(b: Builder, a: Array) -> Array:
    return b.nonzero(a.flat())[0]


@decomposes(np.argwhere)
def _argwhere(b: Builder, a: Array) -> Array:
    if not a.ndim:
        raise NoRule
    return b.concatenate([places.expand(1) for places in b.nonzero(a)], 1)


@shaped(np.compress)
def compress(condition: Operand, a: Operand, axis: Any = None) -> Shape:
    return replaced(*flat_unless(axis, a.shape), RunTimeSize())


@shaped(np.extract)
def extract(condition: Operand, arr: Operand) -> Shape:
    return (RunTimeSize(),)


@decomposes(np.compress, np.extract)
def _compress(b: Builder, condition: Array, a: Array, axis: Any = None) -> Array:
    a, axis = a.with_axis(axis)
    return b.take(a, _flatnonzero(b, condition), axis, checked=True)


@shaped(np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d)
def set_operation(
    ar1: Operand, ar2: Operand, assume_unique: Any = False, return_indices: Any = False
) -> list[Shape]:
    return [(RunTimeSize(),)] * 3


@shaped(np.unique)
def unique(
    ar: Operand,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    **_options: Any,
) -> list[Shape]:
    count, (shape, place) = RunTimeSize(), flat_unless(axis, ar.shape)
    inverse = ar.shape if axis is None else (shape[place],)
    extras = [((count,), return_index), (inverse, return_inverse), ((count,), return_counts)]
    return [replaced(shape, place, count), *(extra for extra, wanted in extras if wanted)]


@shaped(np.unique_values, np.unique_counts)
def unique_counts(x: Operand) -> list[Shape]:
    return unique(x, return_counts=True)


@shaped(np.unique_inverse)
def unique_inverse(x: Operand) -> list[Shape]:
    return unique(x, return_inverse=True)


@shaped(np.unique_all)
def unique_all(x: Operand) -> list[Shape]:
    return unique(x, True, True, True)


@decomposes(np.unique)
@decomposes(np.unique_counts, return_counts=True, equal_nan=False)
@decomposes(np.unique_inverse, return_inverse=True, equal_nan=False)
@decomposes(np.unique_all, return_index=True, return_inverse=True, return_counts=True, equal_nan=False)
def _unique(
    b: Builder,
    ar: Array,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> list[Array]:
    if axis is not None:
        raise NoRule
    order, places = b.argsort(flat := ar.flat(), 0), b.iota(ar.size)
    ascending = flat.take(order)
    before = ascending.take(b.map(np.maximum, places - 1, 0))
    is_first = (comes_before(before, ascending) if equal_nan else before != ascending) | (places == 0)
    (starts,) = b.nonzero(is_first)
    results = [ascending.take(starts), *([order.take(starts)] if return_index else [])]
    if return_inverse:
        ranks = b.scan(np.add, is_first.astype(INDEX), 0) - 1
        results.append(ranks.take(b.argsort(order, 0)).reshape(*ar.shape))
    if return_counts:
        ends = b.concatenate([starts, b.full((1,), ar.size, INDEX)], 0)
        results.append(ends.slice(0, 1, starts.size) - starts)
    return results


@decomposes(np.union1d)
def _union(b: Builder, ar1: Array, ar2: Array) -> list[Array]:
    return _unique(b, b.concatenate([ar1.flat(), ar2.flat()], 0))


@decomposes(np.intersect1d, invert=False)
@decomposes(np.setdiff1d, invert=True)
def _filtered(b: Builder, ar1: Array, ar2: Array, *, invert: bool) -> Array:
    (values,) = _unique(b, ar1)
    return values.take(_flatnonzero(b, is_in(b, values, ar2, invert=invert)))


@shaped(np.bincount)
def bincount(x: Operand, /, weights: Operand = None, minlength: Sizes = 0) -> Shape:
    if weights is not None:
        unless_empty(*x.shape)
        if x.ndim == weights.ndim == 1 and not same_shape(x.shape, weights.shape):
            raise impossible("the weights and list don't have the same length", weights.shape, x.shape)
    return (RunTimeSize(),)


@shaped(np.histogram, extent=2)
def histogram(
    a: Operand, bins: Any = 10, range: Any = None, density: Any = False, weights: Operand = None
) -> list[Shape] | Prediction:
    if isinstance(bins, str):
        return [(RunTimeSize(),), (RunTimeSize(),)]
    count = spec_of(bins).shape[0] - 1 if spec_of(bins).ndim else integer(bins)
    if not require(count > 0):
        raise NoRule
    are_the_edges = is_array(bins) and bins.ndim
    return Prediction([(count,), (count + 1,)], Aliasing.UNKNOWN if are_the_edges else None)


def _is_one_position(obj: Any) -> bool:
    return number_type(obj) is int or (
        isinstance(obj, ArrayProxy) and not obj.ndim and obj.dtype.kind in "iu"
    )


@shaped(np.delete)
def delete(arr: Operand, obj: Positions, axis: Any = None) -> Shape:
    shape, axis = flat_unless(axis, arr.shape)
    if _is_one_position(obj) and not require(shape[axis] > 0):
        raise impossible("there is nothing to delete along the axis", shape, error=IndexError)
    return replaced(shape, axis, shape[axis] - 1 if _is_one_position(obj) else RunTimeSize())


@shaped(np.insert)
def insert(arr: Operand, obj: Positions, values: Operand, axis: Any = None) -> Shape:
    shape, axis = flat_unless(axis, arr.shape)
    adds_one = _is_one_position(obj) and values is not None and not values.ndim
    return replaced(shape, axis, shape[axis] + 1 if adds_one else RunTimeSize())


@shaped(np.triu_indices, np.tril_indices)
def triangle_indices(n: Sizes, k: Sizes = 0, m: Sizes = None) -> list[Shape]:
    if any(size is not None and number_type(size) is not int for size in (n, k, m)):
        raise NoRule
    return [(RunTimeSize(),)] * 2


@decomposes(np.triu_indices, ufunc=np.greater_equal)
@decomposes(np.tril_indices, ufunc=np.less_equal)
def _triangle_indices(b: Builder, n: Any, k: Any = 0, m: Any = None, *, ufunc: np.ufunc) -> list[Array]:
    shape = tuple(larger(size, 0) for size in integers((n, n if m is None else m)))
    return b.nonzero(against_diagonal(b, ufunc, shape, k))
