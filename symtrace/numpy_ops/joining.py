"""Functions that put arrays together."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.derivatives import Adjoint, derivative
from symtrace.core.operands import NoRule, is_array, probe, spec_of
from symtrace.core.shapes import impossible, one_axis, product, replaced, same_shape
from symtrace.core.table import core
from symtrace.ir.details import Details
from symtrace.ir.op import Prediction
from symtrace.ir.spec import Spec
from symtrace.symbolic.checking import require


def _parts(arrays: Any) -> list[Any]:
    if not isinstance(arrays, (list, tuple)) or not arrays:
        raise NoRule
    return [spec_of(array) for array in arrays]


def _joined_dtype(function: Callable[..., Any], parts: list[Any], options: dict[str, Any]) -> np.dtype[Any]:
    dtypes = tuple(dict.fromkeys(part.dtype for part in parts))
    dtype: np.dtype[Any] = probe(_join_empty, function, dtypes, options).dtype
    return dtype


def _join_empty(function: Callable[..., Any], dtypes: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return function([np.empty(0, dtype) for dtype in dtypes], **options)


@core(np.concatenate, parameters=("arrays", "axis", "out"))
def concatenate(arrays: Any, /, axis: Any = 0, **options: Any) -> Prediction:
    if is_array(arrays) and arrays.ndim > 1 and axis is not None and require(arrays.shape[0] > 0):
        count, *row = arrays.shape
        axis = one_axis(axis, len(row))
        shape = replaced(tuple(row), axis, count * row[axis])
        return Prediction(Spec.of(shape, _joined_dtype(np.concatenate, [arrays], options)))
    parts = _parts(arrays)
    dtype = _joined_dtype(np.concatenate, parts, options)
    if axis is None:
        if not all(part.ndim for part in parts):
            raise NoRule  # here a Python scalar is weak
        return Prediction(Spec.of([sum(product(part.shape) for part in parts)], dtype))
    first = parts[0].shape
    if not first:
        raise impossible("zero-dimensional arrays cannot be concatenated")
    axis = one_axis(axis, len(first))
    for part in parts[1:]:
        if part.ndim != len(first) or not same_shape(replaced(first, axis), replaced(part.shape, axis)):
            raise impossible(
                f"arrays joined along axis {axis} must match in all other sizes", first, part.shape
            )
    total = sum(part.shape[axis] for part in parts)
    return Prediction(Spec.of(replaced(first, axis, total), dtype), details=Details(joined_axis=axis))


@core(np.stack)
def stack(arrays: Any, axis: Any = 0, **options: Any) -> Prediction:
    parts = _parts(arrays)
    first = parts[0].shape
    for part in parts[1:]:
        if not same_shape(first, part.shape):
            raise impossible("all input arrays must have the same shape", first, part.shape)
    axis = one_axis(axis, len(first) + 1)
    shape = (*first[:axis], len(parts), *first[axis:])
    return Prediction(
        Spec.of(shape, _joined_dtype(np.stack, parts, options)), details=Details(joined_axis=axis)
    )


@decomposes(np.stack)
def _stack(b: Builder, arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = None) -> Array:
    if isinstance(arrays, Array):
        return arrays.moveaxis(0, one_axis(axis, arrays.ndim))
    parts = [b.array(part, b.dtype) for part in arrays]
    axis = one_axis(axis, parts[0].ndim + 1)
    return b.concatenate([part.expand(axis) for part in parts], axis)


@derivative(np.concatenate)
def _of_concatenate(b: Adjoint, g: Array, y: Array, arrays: Any, axis: Any = 0, **_: Any) -> None:
    place, start = 0 if axis is None else one_axis(axis, g.ndim), 0
    if isinstance(arrays, Array):
        count, *row = arrays.shape
        split = g.reshape(*arrays.shape) if axis is None else g.reshape(*row[:place], count, *row[place:])
        return b.add(arrays, split.moveaxis(place, 0))
    for part in arrays:
        shape = spec_of(part).shape
        length = product(shape) if axis is None else shape[place]
        if b.wants(part):
            piece = g.slice(place, start, length)
            b.add(part, piece.reshape(*shape) if axis is None else piece)
        start = start + length
