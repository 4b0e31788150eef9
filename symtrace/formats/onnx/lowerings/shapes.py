"""The same elements in another arrangement."""

from typing import Any

import numpy as np

from symtrace.formats.onnx import tensors as t
from symtrace.formats.onnx.builder import BOOL, INT, NoForm, Size, Tensor, check, gated, loop, op
from symtrace.formats.onnx.lowerings import indexing
from symtrace.formats.onnx.lowerings.table import Call, lowers
from symtrace.formats.onnx.lowerings.ufuncs import apply
from symtrace.formats.onnx.tensors import array, axes_of, integers
from symtrace.primitives.shapes import product


@lowers("transpose swapaxes matrix_transpose linalg.matrix_transpose moveaxis rollaxis expand_dims squeeze")
def rearranged(c: Call, a: Any, *_args: Any, **_kwargs: Any) -> Any:
    a, axes = array(a), c.node.details.get("axes")
    if axes is None:  # a scalar, or a transpose that purity has added
        return t.transpose(a, *_args) if a.ndim else a
    kept = [axis for axis in axes if axis is not None]
    a = t.squeeze(a, [axis for axis in range(a.ndim) if axis not in kept])
    a = t.transpose(a, map(sorted(kept).index, kept))
    return t.unsqueeze(a, [place for place, axis in enumerate(axes) if axis is None])


def _reversed(a: Tensor) -> Tensor:
    return t.transpose(a, range(a.ndim)[::-1])


@lowers("reshape")
def reshape(c: Call, a: Any, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    if order == "F":
        return _reversed(t.reshape(_reversed(array(a)), c.shape()[::-1]))
    return t.reshape(array(a), c.shape())


@lowers("ravel flatten")
def ravel(c: Call, a: Any, order: Any = "C") -> Any:
    if order not in ("C", "F", None):
        raise NoForm("this order follows how the array lies in memory")
    return t.flat(_reversed(array(a)) if order == "F" else array(a))


@lowers("flip")
def flip(c: Call, m: Any, axis: Any = None) -> Any:
    for place in axes_of(axis, (m := array(m)).ndim):
        m = t.flip(m, place)
    return m


@lowers("broadcast_to")
def broadcast_to(c: Call, a: Any, shape: Any, subok: Any = False) -> Any:
    return t.expand(array(a), c.shape())


@lowers("broadcast_arrays")
def broadcast_arrays(c: Call, *args: Any, subok: Any = False) -> Any:
    return [t.expand(array(a), c.shape()) for a in args]


@lowers("concatenate")
def concatenate(c: Call, arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: Any = None) -> Any:
    if isinstance(arrays, Tensor):
        rows = arrays if axis is None else t.moveaxis(arrays, 0, int(axis) % (arrays.ndim - 1))
        return t.reshape(rows, c.shape())
    parts = [c.operand(part) for part in arrays]
    return t.concat([t.flat(part) for part in parts], 0) if axis is None else t.concat(parts, int(axis))


@lowers("stack")
def stack(c: Call, arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = None) -> Any:
    if isinstance(arrays, Tensor):
        return t.moveaxis(arrays, 0, int(axis))
    return t.concat([t.unsqueeze(c.operand(part), [int(axis)]) for part in arrays], int(axis))


@lowers("r_ c_")
def joined(c: Call, key: Any) -> Any:
    def line(part: Any) -> Tensor:
        if isinstance(part, str):
            raise NoForm("not with a directive")
        if type(part) is slice and t.has_tensors(part):
            bounds = [array(n) for n in (part.start or 0, part.stop, 1 if part.step is None else part.step)]
            if any(bound.dtype != INT for bound in bounds):
                raise NoForm("not with a range of floats")
            return c.operand(t.positions(*bounds))
        return c.operand(np.r_[part] if type(part) is slice else part)

    parts = [line(part) for part in (key if type(key) is tuple else (key,))]
    if c.op.name == "r_":
        return t.concat([t.with_rank(part, 1) for part in parts], 0)
    return t.concat([part if part.ndim > 1 else t.unsqueeze(t.flat(part), [1]) for part in parts], -1)


@lowers("ix_")
def open_mesh(c: Call, *args: Any) -> Any:
    lines = [indexing.nonzero(x)[0] if x.dtype == BOOL else x for x in map(array, args)]
    return [t.placed(line, axis, len(args)) for axis, line in enumerate(lines)]


@lowers("meshgrid")
def meshgrid(c: Call, *xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [t.placed(t.flat(array(x)), axis, len(xi)) for x, axis in zip(xi, axes, strict=True)]
    return lines if sparse else [t.expand(line, c.shape()) for line in lines]


@lowers("tile")
def tile(c: Call, A: Any, reps: Any) -> Any:
    reps = integers(reps)
    a = t.with_rank(array(A), len(reps))
    counts = [n for count in [1] * (a.ndim - len(reps)) + reps for n in (count, 1)]
    return t.reshape(t.expand(t.unsqueeze(a, range(0, 2 * a.ndim, 2)), counts), c.shape())


@lowers("repeat")
def repeat(c: Call, a: Any, repeats: Any, axis: Any = None) -> Any:
    a, counts = t.flat(array(a)) if axis is None else t.with_rank(array(a), 1), array(repeats, INT)
    (axis,) = axes_of(axis, a.ndim)
    size = a.size(axis)
    if not counts.ndim:
        return t.gather(a, t.flat(t.expand(t.unsqueeze(t.positions(size), [1]), [size, counts])), axis)
    fits = t.equal(counts.size(0), size) | t.equal(counts.size(0), 1)
    check(t.every(counts >= 0) & fits, "ValueError: repeats are negative, or do not fit the axis")
    # The source moves on by one wherever a run of copies ends.
    ends = op("CumSum", t.concat([array([0]), t.expand(gated(counts), [size])], 0), array(0))
    marks = t.full([t.gather(ends, -1, 0) + 1], 0, INT)
    marks = op("ScatterElements", marks, ends, t.full_like(ends, 1, INT), reduction="add")
    return t.gather(a, t.part_of(op("CumSum", marks, array(0)), 0, 0, -1) - 1, axis)


def cycled(a: Tensor, count: Size) -> Tensor:
    """The elements over and over; zeros if there are none."""
    places = t.divided(t.positions(count), t.flat(a).size(0))[1]
    return t.gather(t.concat([t.flat(a), t.full([1], 0, a.dtype)], 0), places, 0)


@lowers("resize")
def resize(c: Call, a: Any, new_shape: Any) -> Any:
    return t.reshape(cycled(array(a), product(c.shape())), c.shape())


def _rolled(a: Tensor, shift: Size, axis: int) -> Tensor:
    cut = t.divided(-shift, a.size(axis))[1]
    return t.concat([t.part_of(a, axis, cut), t.part_of(a, axis, 0, cut)], axis)


@lowers("roll")
def roll(c: Call, a: Any, shift: Any, axis: Any = None) -> Any:
    a, shifts = array(a), integers(shift)
    made, axes = (t.flat(a), [0]) if axis is None else (a, axes_of(axis, a.ndim))
    for turn in range(max(len(shifts), len(axes))):
        made = _rolled(made, shifts[turn % len(shifts)], axes[turn % len(axes)])
    return t.reshape_like(made, a)


@lowers("fft.fftshift fft.ifftshift")
def fftshift(c: Call, x: Any, axes: Any = None) -> Any:
    x, sign = array(x), 1 if c.op.name == "fft.fftshift" else -1
    for axis in axes_of(axes, x.ndim):
        x = _rolled(x, t.divided(x.size(axis), 2)[0] * sign, axis)
    return x


def _source_of(place: Any, size: Any, mode: str) -> Any:
    """Which element pads at this place."""
    if mode == "edge":
        return t.larger(t.smaller(place, size - 1), 0)
    period = {"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}[mode]
    place = t.divided(place, period)[1]
    return t.where(place < size, place, period - place - int(mode == "symmetric"))


def padded(a: Tensor, axis: int, widths: Any, values: Any = (0, 0)) -> Tensor:
    shapes = ([width if k == axis else n for k, n in enumerate(a.shape)] for width in widths)
    before, after = (t.full(shape, value, a.dtype) for shape, value in zip(shapes, values, strict=True))
    return t.concat([before, a, after], axis)


@lowers("pad")
def pad(c: Call, a: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "wrap", "symmetric", "reflect") or type(pad_width) is dict:
        raise NoForm("not with these arguments")
    a = array(a)
    widths, values = (t.expand(array(x), [a.ndim, 2]) for x in (pad_width, constant_values))
    for axis in range(a.ndim):
        (before, after), size = integers(t.reshape(t.gather(widths, axis, 0), [2])), a.size(axis)
        if mode == "constant":
            a = padded(a, axis, (before, after), t.rows(t.reshape(t.gather(values, axis, 0), [2])))
        else:
            check((before + after).equals(0) | (size > 0), "ValueError: cannot extend an empty axis")
            a = t.gather(a, gated(_source_of(t.positions(-before, size + after), size, mode)), axis)
    return a


@lowers("diagonal")
def diagonal(c: Call, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    a, (offset,) = array(a), integers(offset)
    a = t.to_end(a, axes_of((axis1, axis2), a.ndim))
    *batch, height, width = a.shape
    row, column = t.larger(-offset, 0), t.larger(offset, 0)
    places = t.positions(t.smaller(height - row, width - column)) * (width + 1) + (row * width + column)
    return t.gather(t.reshape(a, [*batch, height * width]), places, len(batch))


@lowers("linalg.diagonal")
def last_diagonal(c: Call, x: Any, /, *, offset: Any = 0) -> Any:
    return diagonal(c, x, offset, -2, -1)


@lowers("diag diagflat")
def diag(c: Call, v: Any, k: Any = 0) -> Any:
    v, (k,) = array(v), integers(k)
    if c.op.name == "diag" and v.ndim == 2:
        return diagonal(c, v, k)
    line = padded(t.flat(v), 0, (t.larger(k, 0), t.larger(-k, 0)))
    return t.where(t.diagonal_numbers(line.size(0), line.size(0)).equals(k), line, 0)


@lowers("lib.stride_tricks.sliding_window_view")
def windows(
    c: Call, x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> Any:
    x = array(x)
    for place, width in zip(axes_of(axis, x.ndim), integers(window_shape), strict=True):
        starts = t.unsqueeze(t.positions(x.size(place) - width + 1), [1])
        x = t.moveaxis(t.gather(x, starts + t.positions(width), place), place + 1, -1)
    return x


@lowers("delete")
def delete(c: Call, arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = t.with_axis(arr, axis)
    if type(obj) is not slice and t.dtype_of(obj) == BOOL:
        check(t.equal(array(obj).size(0), a.size(axis)), "ValueError: the mask does not fit the axis")
    gone = t.flat(indexing.read(t.positions(a.size(axis)), (obj,)))
    kept = op("ScatterElements", t.full([a.size(axis)], True, BOOL), gone, t.full_like(gone, False, BOOL))
    return t.gather(a, indexing.nonzero(kept)[0], axis)


def neighbours(a: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    return t.part_of(a, axis, 1), t.part_of(a, axis, 0, -1)


@lowers("gradient")
def gradient(c: Call, f: Any, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    if edge_order != 1 or any(array(spacing).ndim for spacing in spacings):
        raise NoForm("only for even spacing, and of the first order")
    f, slopes = c.operand(f), []
    for turn, along in enumerate(axes_of(axis, f.ndim)):
        size, spacing = f.size(along), spacings[turn % len(spacings)] if spacings else 1.0
        check(size > 1, "ValueError: an axis is too short for a gradient")
        after, before = t.smaller(t.positions(size) + 1, size - 1), t.larger(t.positions(size) - 1, 0)
        rise = apply(np.subtract, t.gather(f, after, along), t.gather(f, before, along))
        slopes.append(
            apply(
                np.divide,
                rise,
                apply(np.multiply, c.operand(t.placed(after - before, along, f.ndim)), spacing),
            )
        )
    return slopes


@lowers("diff")
def diff(c: Call, a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    a, (n,), ufunc = c.operand(a), integers(n), np.not_equal if c.dtype == BOOL else np.subtract
    if n == 0:
        return a
    (axis,) = axes_of(axis, a.ndim)
    edge = [1 if k == axis else size for k, size in enumerate(a.shape)]
    parts = [c.operand(part) for part in (prepend, a, append) if part is not None]
    a = t.concat([part if part.ndim else t.expand(part, edge) for part in parts], axis)
    if n == 1:
        return apply(ufunc, *neighbours(a, axis))
    return loop(array(n), None, [a], lambda _, now: [None, apply(ufunc, *neighbours(now, axis))])
