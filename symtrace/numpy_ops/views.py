"""Functions that give another shape to the same elements."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.derivatives import Adjoint, derivative
from symtrace.core.operands import NoRule, is_array, probe, spec_of
from symtrace.core.proofs import common_shape
from symtrace.core.shaped import Operand, Sizes, shaped
from symtrace.core.shapes import (
    Shape,
    broadcast,
    broadcast_into,
    equal,
    identical,
    impossible,
    integers,
    larger,
    new_shape,
    one_axis,
    product,
    several_axes,
    smaller,
)
from symtrace.core.table import core, define, method, verified
from symtrace.ir.details import Details, whole_axes
from symtrace.ir.op import Aliasing, Prediction, Raises
from symtrace.ir.spec import Spec
from symtrace.ir.trees import map_leaves
from symtrace.symbolic.checking import hint_of, prefer, require
from symtrace.symbolic.scalars import as_index


def rearranged(
    a: Any, axes: Sequence[int | None], shape: Shape | None = None, read_only: bool = False
) -> Prediction:
    """A view that takes each axis from `a`, or makes it anew where `axes` has None."""
    if not is_array(a):
        raise NoRule
    shape = tuple(1 if axis is None else a.shape[axis] for axis in axes) if shape is None else shape
    return Prediction(
        Spec.of(shape, a.dtype), Aliasing.VIEW, read_only=read_only, details=Details(source_axes=tuple(axes))
    )


def _lenient_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """`several_axes`, for the functions that NumPy writes in Python, which take a bool for an int."""
    return several_axes(map_leaves(lambda axis: int(axis) if type(axis) is bool else axis, axes), rank)


@core(np.transpose)
def transpose(a: Any, axes: Any = None) -> Prediction:
    rank = spec_of(a).ndim
    if axes is not None and len(integers(axes)) != rank:
        raise impossible("axes don't match array")
    return rearranged(a, range(rank)[::-1] if axes is None else several_axes(axes, rank))


@core(np.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Prediction:
    axes = list(range(spec_of(a).ndim))
    first, second = one_axis(axis1, len(axes)), one_axis(axis2, len(axes))
    axes[first], axes[second] = second, first
    return rearranged(a, axes)


@core(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Prediction:
    probe(np.matrix_transpose, x)
    return swapaxes(x, -1, -2)


@core(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Prediction:
    rank = spec_of(a).ndim
    moved = dict(zip(_lenient_axes(destination, rank), _lenient_axes(source, rank), strict=True))
    staying = (axis for axis in range(rank) if axis not in moved.values())
    return rearranged(a, [moved[place] if place in moved else next(staying) for place in range(rank)])


@core(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Prediction:
    if is_array(start):
        raise NoRule  # NumPy may write to it
    rank, start = spec_of(a).ndim, operator.index(start)
    probe(np.rollaxis, a, operator.index(axis), start)
    axis, start = one_axis(axis, rank), start + rank * (start < 0)
    return moveaxis(a, axis, start - (axis < start))


@core(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Prediction:
    if not isinstance(axis, (tuple, list)) and spec_of(axis).ndim:
        raise NoRule
    rank = spec_of(a).ndim + (len(axis) if isinstance(axis, (tuple, list)) else 1)
    added, old = _lenient_axes(axis, rank), iter(range(rank))
    return rearranged(a, [None if place in added else next(old) for place in range(rank)])


@core(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Prediction:
    shape = spec_of(a).shape
    if not shape or (not isinstance(axis, tuple) and spec_of(axis).ndim):
        raise NoRule
    if axis is None:
        return rearranged(a, [place for place, size in enumerate(shape) if size != 1])
    dropped = several_axes(axis, len(shape))
    if not all(equal(shape[place], 1) for place in dropped):
        raise impossible("cannot select an axis to squeeze out which has size not equal to one", shape)
    return rearranged(a, [place for place in range(len(shape)) if place not in dropped])


@core(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Prediction:
    target, own = new_shape(shape), spec_of(array).shape
    stretched = broadcast_into(own, target, "operands could not be broadcast together with shapes")
    axes = [None] * (len(target) - len(own)) + [None if wide else axis for axis, wide in enumerate(stretched)]
    if not is_array(array):
        return Prediction(Spec.of(target, spec_of(array).dtype), Aliasing.UNKNOWN, read_only=True)
    return rearranged(array, axes, target, read_only=True)


def reshaped(old: Shape, wanted: Shape) -> Shape:
    """`wanted`, with its negative size worked out. Sizes that both shapes have stay out of the guards."""
    unknown = [place for place, size in enumerate(wanted) if not prefer(size >= 0)]
    if len(unknown) > 1:
        raise impossible("can only specify one unknown dimension", wanted)
    given = [size for place, size in enumerate(wanted) if place not in unknown]
    spare, unmatched = list(old), []
    for size in given:
        match = next((place for place, other in enumerate(spare) if identical(size, other)), None)
        if match is None:
            unmatched.append(size)
        else:
            del spare[match]
    have, need = product(spare), product(unmatched)
    if not unknown:
        if (hint_of(have == need) is not False and equal(have, need)) or equal(product(old), product(given)):
            return wanted
    elif all(require(size > 0) for size in given) and require(have % need == 0):
        return tuple(have // need if place in unknown else size for place, size in enumerate(wanted))
    raise impossible("cannot reshape an array of the first shape into the second", old, wanted)


def _in_order(a: Any, shape: Shape, order: Any, aliasing: Aliasing) -> Prediction:
    if order not in ("C", "F", None):
        raise NoRule  # 'A' and 'K' follow the layout
    if not is_array(a) and not shape:
        raise NoRule
    return Prediction(Spec.of(shape, spec_of(a).dtype), aliasing if is_array(a) else Aliasing.FRESH)


@core(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> Prediction:
    if shape is None or not (copy is None or copy):
        raise NoRule
    aliasing = Aliasing.FRESH if copy else Aliasing.MAYBE
    return _in_order(a, reshaped(spec_of(a).shape, integers(shape)), order, aliasing)


@core(np.ravel)
def ravel(a: Any, order: Any = "C") -> Prediction:
    return _in_order(a, (product(spec_of(a).shape),), order, Aliasing.MAYBE)


@core(method("flatten"), name="flatten")
def flatten(a: Any, order: Any = "C") -> Prediction:
    return _in_order(a, (product(a.shape),), order, Aliasing.FRESH)


@core(np.flip)
def flip(m: Any, axis: Any = None) -> Prediction:
    if not is_array(m) or not m.ndim:
        raise NoRule
    flipped = range(m.ndim) if axis is None else _lenient_axes(axis, m.ndim)
    return Prediction(
        Spec.of(m.shape, m.dtype), Aliasing.VIEW, details=Details(index=whole_axes(m.shape, flipped))
    )


@shaped(np.broadcast_arrays, aliasing=Aliasing.UNKNOWN)
def broadcast_arrays(*args: Operand, subok: Any = False) -> list[Shape]:
    return [broadcast(*(array.shape for array in args))[0]] * len(args)


@decomposes(np.broadcast_arrays)
def _broadcast_arrays(b: Builder, *args: Array, subok: Any = False) -> list[Array]:
    return [array.broadcast_to(common_shape(*(other.shape for other in args))) for array in args]


def diagonal_shape(shape: Shape, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Shape:
    first, second, offset = one_axis(axis1, len(shape)), one_axis(axis2, len(shape)), as_index(offset)
    length = smaller(shape[first] + smaller(offset, 0), shape[second] - larger(offset, 0))
    return (*(size for axis, size in enumerate(shape) if axis not in (first, second)), larger(length, 0))


@shaped(np.diagonal)
def diagonal(a: Operand, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Prediction:
    return Prediction(diagonal_shape(a.shape, offset, axis1, axis2), Aliasing.UNKNOWN, read_only=True)


@shaped(np.linalg.diagonal)
def last_diagonal(x: Operand, /, *, offset: Any = 0) -> Prediction:
    return diagonal(x, offset, -2, -1)


@decomposes(np.diagonal)
@decomposes(np.linalg.diagonal, axis1=-2, axis2=-1)
def diagonal_of(b: Builder, a: Array, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    a, offset = a.to_end(several_axes((axis1, axis2), a.ndim)), as_index(offset)
    a = b.check(a, (offset >= -(2**31)) & (offset < 2**31), OverflowError, "the offset does not fit a C int")
    *batch, height, width = a.shape
    first = larger(-offset, 0) * width + larger(offset, 0)
    places = b.iota(diagonal_shape((height, width), offset)[0]) * (width + 1) + first
    return a.reshape(*batch, height * width).take(places, -1)


@shaped(sliding_window_view, extent=2)
def windows(
    x: Operand, window_shape: Sizes, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> Prediction:
    window, shape = new_shape(window_shape), list(x.shape)
    axes = range(x.ndim) if axis is None else [one_axis(place, x.ndim) for place in integers(axis)]
    for place, width in zip(axes, window, strict=True):
        if not require(width <= shape[place]):
            raise impossible("window shape cannot be larger than input array shape", window, x.shape)
        shape[place] -= width - 1
    return Prediction((*shape, *window), Aliasing.UNKNOWN, read_only=not writeable)


@decomposes(sliding_window_view)
def _windows(
    b: Builder, x: Array, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> Array:
    axes = range(x.ndim) if axis is None else [one_axis(place, x.ndim) for place in integers(axis)]
    for place, width in zip(axes, integers(window_shape), strict=True):
        starts = b.iota(x.shape[place] - width + 1).expand(1)
        x = x.take(starts + b.iota(width), place).moveaxis(place + 1, -1)
    return x


@shaped(np.from_dlpack, aliasing=Aliasing.UNKNOWN)
def from_dlpack(x: Operand, /, *, device: Any = None, copy: Any = None) -> Shape:
    return tuple(x.shape)


@core(np.frombuffer, raises=Raises.BY_DATA, sees_layout=True)
def frombuffer(buffer: Any, dtype: Any = float, count: Any = -1, offset: Any = 0) -> Prediction:
    dtype, count, offset = np.dtype(dtype), as_index(count), as_index(offset)
    if not (type(buffer) is bytes or is_array(buffer)) or dtype.kind not in "biufc":
        raise NoRule
    is_bytes = type(buffer) is bytes
    if not prefer(count >= 0):
        available = (len(buffer) if is_bytes else buffer.nbytes) - offset
        if not require(available >= 0):
            raise NoRule
        count = available // dtype.itemsize
    return verified(Spec.of((count,), dtype), Aliasing.UNKNOWN, is_bytes or buffer._value.read_only)


@core(as_strided, raises=Raises.BY_DATA, sees_layout=True)
def strided(
    x: Any, shape: Any = None, strides: Any = None, subok: Any = False, writeable: Any = True
) -> Prediction:
    x = spec_of(x)
    result = Spec.of(x.shape if shape is None else new_shape(shape), x.dtype)
    return verified(result, Aliasing.UNKNOWN, read_only=not writeable)


def _stays_inside(x: Any, shape: Any, strides: Any) -> bool:
    """Whether `as_strided(x, shape, strides)` reaches no further than the first and last bytes of `x`."""
    view = as_strided(x, shape, strides)
    (low, high), (first, last) = byte_bounds(x), byte_bounds(view)
    return not view.size or bool(x.size and low <= first and last <= high)


STAYS_INSIDE = define("stays_inside", _stays_inside, lambda *_: bool, sees_layout=True)


@derivative(np.transpose, np.swapaxes, np.matrix_transpose, np.linalg.matrix_transpose, np.moveaxis)
@derivative(np.rollaxis, np.expand_dims, np.squeeze, np.broadcast_to)
def _of_axes(b: Adjoint, g: Array, y: Array, a: Any, *_: Any, **__: Any) -> None:
    if (axes := b.call.details.source_axes) is None:
        if b.op.name not in ("broadcast_to", "expand_dims", "squeeze") and g.ndim:
            raise NoRule
        return b.add_spread(a, g) if b.op.name == "broadcast_to" else _of_reshape(b, g, y, a)
    made = [place for place, axis in enumerate(axes) if axis is None]
    kept = [axis for axis in axes if axis is not None]
    if all(identical(y.shape[place], 1) for place in made):
        for place in reversed(made):
            g = g.at(place, 0)
    else:
        g = g.sum(made)
    b.add(a, g.transpose(np.argsort(kept).tolist()).expand(*sorted({*range(a.ndim)} - {*kept})))


@derivative(np.reshape, np.ravel, "flatten")
def _of_reshape(b: Adjoint, g: Array, y: Array, a: Any, *args: Any, **options: Any) -> None:
    shape = spec_of(a).shape
    words = [word for word in (*args, *options.values()) if isinstance(word, str | bytes)]
    if words not in ([], ["C"], ["F"]):
        raise NoRule
    if words == ["F"]:
        return b.add(
            a, g.transpose(range(g.ndim)[::-1]).reshape(*shape[::-1]).transpose(range(len(shape))[::-1])
        )
    b.add(a, g.reshape(*shape))


@derivative(np.flip)
def _of_flip(b: Adjoint, g: Array, y: Array, m: Any, axis: Any = None) -> None:
    for place in range(g.ndim) if axis is None else _lenient_axes(axis, g.ndim):
        g = g.flip(place)
    b.add(m, g)
