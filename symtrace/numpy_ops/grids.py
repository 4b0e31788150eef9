"""Evenly spaced numbers, coordinate grids and windows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import BOOL, Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.operands import NoRule, probe, shrunk, spec_of, with_shapes
from symtrace.core.proofs import common_shape
from symtrace.core.shaped import Operand, Sizes, shaped
from symtrace.core.shapes import (
    Shape,
    broadcast,
    impossible,
    integer,
    integers,
    larger,
    new_shape,
    one_axis,
    product,
    same_shape,
)
from symtrace.core.table import define, verified
from symtrace.ir.op import Aliasing, Prediction
from symtrace.numpy_ops.creation import arange_length
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import as_index, number_type, to_int


def _spaced(ends: list[Any], num: Any, axis: Any) -> Shape:
    shape, _ = broadcast(*(end.shape for end in ends))
    place = one_axis(axis, len(shape) + 1)
    return (*shape[:place], *new_shape(as_index(num)), *shape[place:])


@shaped(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: Sizes = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> list[Shape]:
    if retstep and not require(as_index(num) > bool(endpoint)):
        raise NoRule  # with no interval, the step is a Python NaN
    return [_spaced([start, stop], num, axis), broadcast(start.shape, stop.shape)[0]]


@decomposes(np.linspace)
def _linspace(
    b: Builder,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> list[Array]:
    exact, num = b.result_type(start, stop, 1.0), as_index(num)
    start, stop = b.array(start, exact), b.array(stop, exact)
    start = b.check(start, num >= 0, ValueError, "the number of samples is negative")
    counts = b.iota(larger(num, 0)).placed(0, 1 + max(start.ndim, stop.ndim))
    intervals = num - bool(endpoint)
    step = (stop - start) / larger(intervals, 1)
    points = counts.astype(exact) * step + start
    points = b.where(counts == larger(num - 1, 1), stop, points) if endpoint else points
    points = b.map(np.floor, points) if dtype is not None and np.dtype(dtype).kind in "iu" else points
    points = points.moveaxis(0, one_axis(axis, points.ndim))
    return [points, b.where(intervals > 0, step, math.nan)] if retstep else [points]


@shaped(np.logspace)
def logspace(
    start: Operand,
    stop: Operand,
    num: Sizes = 50,
    endpoint: Any = True,
    base: Operand = None,
    dtype: Any = None,
    axis: Any = 0,
) -> Shape:
    if base is not None and base.ndim:
        raise NoRule
    return _spaced([start, stop], num, axis)


@decomposes(np.logspace)
def _logspace(
    b: Builder, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0
) -> Array:
    if spec_of(base).ndim:
        raise NoRule
    return b.map(np.power, base, *_linspace(b, start, stop, num, endpoint))


@shaped(np.geomspace)
def geomspace(
    start: Operand, stop: Operand, num: Sizes = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Shape:
    return _spaced([start, stop], num, axis)


@shaped(np.hanning, np.hamming, np.blackman, np.bartlett)
def window(M: Sizes) -> Shape:
    return (larger(integer(M), 0),)


@decomposes(np.hanning, weights=(0.5, 0.5))
@decomposes(np.hamming, weights=(0.54, 0.46))
@decomposes(np.blackman, weights=(0.42, 0.5, 0.08))
@decomposes(np.bartlett, weights=())
def _window(b: Builder, M: Any, *, weights: tuple[float, ...]) -> Array:
    """A sum of cosines with these weights, or with none a triangle."""
    (count,) = b.shape
    places: Array = (b.iota(count) * 2 + (1 - count)) / larger(count - 1, 1)
    if not weights:
        return 1 - abs(places)
    terms = [b.map(np.cos, places * (k * math.pi)) * weight for k, weight in enumerate(weights)]
    return b.where(count == 1, 1.0, sum(terms[1:], terms[0]))


@shaped(np.kaiser)
def kaiser(M: Sizes, beta: Operand) -> Shape:
    if beta.ndim:
        raise NoRule
    return window(M)


def _open_grid(shape: Shape) -> list[Shape]:
    return [tuple(size if axis == own else 1 for axis, size in enumerate(shape)) for own in range(len(shape))]


@shaped(np.indices)
def indices(dimensions: Sizes, dtype: Any = int, sparse: Any = False) -> list[Shape]:
    shape = tuple(map(integer, dimensions))
    if not all(require(size >= 0) for size in shape):
        raise NoRule
    return _open_grid(shape) if sparse else [(len(shape), *shape)]


@decomposes(np.indices)
def _indices(b: Builder, dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    sizes = integers(dimensions)
    lines = [b.iota(size).placed(axis, len(sizes)) for axis, size in enumerate(sizes)]
    return lines if sparse else b.array([line.broadcast_to(sizes) for line in lines])


@shaped(np.meshgrid)
def meshgrid(*xi: Operand, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Prediction:
    shape = tuple(product(x.shape) for x in xi)
    shapes = _open_grid(shape) if sparse else [shape] * len(xi)
    if indexing == "xy" and len(xi) > 1:
        shapes = [(second, first, *rest) for first, second, *rest in shapes]
    return Prediction(shapes, Aliasing.FRESH if copy else Aliasing.UNKNOWN)


@decomposes(np.meshgrid)
def _meshgrid(
    b: Builder, *xi: Array, copy: Any = True, sparse: Any = False, indexing: Any = "xy"
) -> list[Array]:
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [x.flat().placed(axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    shape = common_shape(*(line.shape for line in lines))
    return lines if sparse else [line.broadcast_to(shape) for line in lines]


@shaped(np.ix_)
def ix_(*args: Operand) -> Prediction:
    if any(index.ndim != 1 or index.dtype.kind not in "iu" for index in args):
        raise NoRule
    return Prediction(_open_grid(tuple(index.shape[0] for index in args)), Aliasing.UNKNOWN)


@decomposes(np.ix_)
def _ix(b: Builder, *args: Array) -> list[Array]:
    lines = [b.nonzero(line)[0] if line.dtype == BOOL else line for line in args]
    return [line.placed(axis, len(lines)) for axis, line in enumerate(lines)]


# `np.mgrid[key]`, `np.r_[key]` and their relatives.


def _bounds(part: slice) -> tuple[Any, Any, Any]:
    return 0 if part.start is None else part.start, part.stop, 1 if part.step is None else part.step


def _slice_length(part: Any) -> Any:
    """A complex step is a number of points."""
    if not isinstance(part, slice):
        raise NoRule
    start, stop, step = _bounds(part)
    if not {number_type(start), number_type(stop)} <= {int, float}:
        raise NoRule
    if number_type(step) is complex:
        return to_int(abs(step))
    if number_type(step) not in (int, float) or not require(step != 0):
        raise NoRule
    if {number_type(start), number_type(stop), number_type(step)} == {int}:
        for bound in (start, stop, step):
            spec_of(bound)
    return arange_length(start, stop, step)


def _short(part: Any) -> Any:
    """A part of a key, as one of the same types that stands for one element."""
    if not isinstance(part, slice):
        return shrunk(part)
    numbers = zip((part.start, part.stop, part.step), (0, 1, 1), strict=True)
    return slice(*(None if given is None else number_type(given)(small) for given, small in numbers))


def _dense(parts: tuple[Any, ...]) -> list[Shape]:
    return [(len(parts), *map(_slice_length, parts))]


def _sparse(parts: tuple[Any, ...]) -> list[Shape]:
    return _open_grid(tuple(map(_slice_length, parts)))


def _piece_shapes(parts: tuple[Any, ...]) -> list[Shape]:
    if not parts or any(isinstance(part, str) for part in parts):
        raise NoRule
    return [
        (_slice_length(part),) if isinstance(part, slice) else spec_of(part).shape or (1,) for part in parts
    ]


def _joined(shapes: list[Shape]) -> Shape:
    """Along the first axis."""
    for shape in shapes[1:]:
        if not same_shape(shapes[0][1:], shape[1:]):
            raise impossible("the pieces must match in all other sizes", shapes[0], shape)
    return (sum(shape[0] for shape in shapes), *shapes[0][1:])


def _rows(parts: tuple[Any, ...]) -> list[Shape]:
    return [_joined(_piece_shapes(parts))]


def _columns(parts: tuple[Any, ...]) -> list[Shape]:
    return [_joined([shape[::-1] if len(shape) > 1 else (1, *shape) for shape in _piece_shapes(parts)])[::-1]]


def _define_subscript(name: str, shapes_of: Callable[[tuple[Any, ...]], list[Shape]]) -> None:
    def subscript(key: Any) -> Any:
        return getattr(np, name)[key]

    def rule(key: Any) -> Prediction:
        if isinstance(key, tuple):
            shapes, short = shapes_of(key), tuple(map(_short, key))
        else:
            shapes = [(_slice_length(key),)] if name.endswith("grid") else shapes_of((key,))
            short = _short(key)
        return verified(with_shapes(probe(subscript, short), shapes))

    define(name, subscript, rule)


for _name, _shapes_of in {"mgrid": _dense, "ogrid": _sparse, "r_": _rows, "c_": _columns}.items():
    _define_subscript(_name, _shapes_of)


def _line(b: Builder, part: Any, is_dense: bool = False) -> Array:
    """What a slice stands for."""
    if not isinstance(part, slice):
        return b.array(part, b.dtype)
    start, stop, step = _bounds(part)
    if number_type(step) is complex:
        return _linspace(b, start, stop, _slice_length(part))[0].astype(b.dtype)
    first, second = b.array(start, b.dtype), b.array(start + step, b.dtype)
    distance = second - first if b.op.name in ("r_", "c_") else step  # `arange` goes by its first two
    line: Array = b.iota(_slice_length(part)).astype(b.dtype) * distance + first
    is_allowed = not is_dense or (stop - start) / step > -1
    return b.check(line, is_allowed, ValueError, "negative dimensions are not allowed")


@decomposes("mgrid", sparse=False)
@decomposes("ogrid", sparse=True)
def _grid(b: Builder, key: Any, *, sparse: bool) -> Any:
    if b.call.guard is not None:
        raise NoRule
    if not isinstance(key, tuple):
        return _line(b, key)
    lines = [_line(b, part, not sparse).placed(axis, len(key)) for axis, part in enumerate(key)]
    shape = common_shape(*(line.shape for line in lines))
    return lines if sparse else b.array([line.broadcast_to(shape) for line in lines])


@decomposes("r_", axis=0)
@decomposes("c_", axis=-1)
def _side_by_side(b: Builder, key: Any, *, axis: int) -> Array:
    if b.call.guard is not None:
        raise NoRule
    parts = [_line(b, part).with_rank(1) for part in (key if isinstance(key, tuple) else (key,))]
    return b.concatenate([part.expand(1) if axis and part.ndim == 1 else part for part in parts], axis)
