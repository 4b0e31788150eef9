"""Functions whose result's size depends on data. Their rank and dtype do not, so tracing needs no data."""

from typing import Any

import numpy as np

from symtrace.ir.op import Aliasing, Prediction
from symtrace.primitives.operands import NoRule, RunTimeSize, StandIn, is_array, spec_of
from symtrace.primitives.shaped import Operand, Positions, Sizes, shaped, unless_empty
from symtrace.primitives.shapes import Shape, flat_unless, impossible, integer, replaced, same_shape
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import number_type


@shaped(np.nonzero, np.flatnonzero)
def nonzero(a: Operand) -> list[Shape]:
    return [(RunTimeSize(),)] * max(a.ndim, 1)


@shaped(np.argwhere)
def argwhere(a: Operand) -> Shape:
    return RunTimeSize(), a.ndim


@shaped(np.compress)
def compress(condition: Operand, a: Operand, axis: Any = None) -> Shape:
    return replaced(*flat_unless(axis, a.shape), RunTimeSize())


@shaped(np.extract)
def extract(condition: Operand, arr: Operand) -> Shape:
    return (RunTimeSize(),)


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
    return number_type(obj) is int or (isinstance(obj, StandIn) and not obj.ndim and obj.dtype.kind in "iu")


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
