"""The same elements in another arrangement."""

import math
from typing import Any

import numpy as np

from symtrace.backends.array_api.lowerings.indexing import getitem, take_along
from symtrace.backends.array_api.lowerings.table import Call, along, axes_of, integers, lowers
from symtrace.ir.trees import leaves


def _ghost(array: Any) -> Any:
    """A NumPy array of this shape that takes no memory, for asking NumPy about shapes."""
    return np.broadcast_to(np.empty((), bool), tuple(array.shape))


@lowers("transpose swapaxes matrix_transpose linalg.matrix_transpose moveaxis rollaxis")
def permuted(c: Call, a: Any, *args: Any, **kwargs: Any) -> Any:
    a = c.array(a)
    numbered = np.broadcast_to(np.empty((), bool), range(a.ndim))  # each axis has its own number as its size
    return c.xp.permute_dims(a, c.op.reference(numbered, *args, **kwargs).shape) if a.ndim else a


@lowers("expand_dims squeeze")
def with_unit_axes(c: Call, a: Any, axis: Any = None) -> Any:
    a = c.array(a)
    return c.reshape(a, c.op.reference(_ghost(a), axis).shape)


def _reversed(c: Call, a: Any) -> Any:
    return c.xp.permute_dims(a, tuple(range(a.ndim))[::-1]) if a.ndim > 1 else a


def _by_index(order: Any, **_: Any) -> bool:
    return order in ("C", "F", None)


@lowers("reshape", accepts=lambda order, copy, **_: _by_index(order) and copy is not False)
def reshape(c: Call, a: Any, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    a, shape = c.array(a), integers(shape)
    given = math.prod(size for size in shape if size >= 0)
    shape = tuple(size if size >= 0 else math.prod(a.shape) // given for size in shape)
    made = _reversed(c, c.reshape(_reversed(c, a), shape[::-1])) if order == "F" else c.reshape(a, shape)
    return c.adapter.copy(made) if copy else made


@lowers("ravel flatten", accepts=_by_index)
def ravel(c: Call, a: Any, order: Any = "C") -> Any:
    return reshape(c, a, -1, order, copy=c.op.name == "flatten")


@lowers("flip")
def flip(c: Call, m: Any, axis: Any = None) -> Any:
    m = c.array(m)
    return c.xp.flip(m, axis=axes) if (axes := axes_of(axis, m.ndim)) else m


@lowers("broadcast_to")
def broadcast_to(c: Call, array: Any, shape: Any, subok: Any = False) -> Any:
    return c.xp.broadcast_to(c.array(array), integers(shape))


@lowers("broadcast_arrays")
def broadcast_arrays(c: Call, *args: Any, subok: Any = False) -> Any:
    arrays = [c.array(arg) for arg in args]
    return tuple(c.xp.broadcast_to(a, np.broadcast_shapes(*(a.shape for a in arrays))) for a in arrays)


def _parts(c: Call, arrays: Any) -> list[Any]:
    if isinstance(arrays, (list, tuple)):
        return [c.operand(part) for part in arrays]
    return [c.operand(arrays)[place, ...] for place in range(arrays.shape[0])]


@lowers("concatenate")
def concatenate(c: Call, arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: Any = None) -> Any:
    parts = _parts(c, arrays)
    return c.xp.concat([c.flat(part) for part in parts] if axis is None else parts, axis=int(axis or 0))


@lowers("stack")
def stack(c: Call, arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = None) -> Any:
    return c.xp.stack(_parts(c, arrays), axis=int(axis))


@lowers("r_ c_", accepts=lambda key, **_: not any(isinstance(part, str) for part in leaves(key)))
def joined(c: Call, key: Any) -> Any:
    parts = [c.operand(np.r_[p] if type(p) is slice else p) for p in (key if type(key) is tuple else (key,))]
    if c.op.name == "r_":
        return c.xp.concat([part if part.ndim else c.flat(part) for part in parts], axis=0)
    return c.xp.concat([part if part.ndim > 1 else c.flat(part)[:, None] for part in parts], axis=-1)


@lowers("ix_", accepts=lambda args, **_: all(getattr(a, "dtype", None) != np.dtype(bool) for a in args))
def open_mesh(c: Call, *args: Any) -> Any:
    shapes = [[-1 if axis == place else 1 for axis in range(len(args))] for place in range(len(args))]
    lines = [np.ix_(line)[0] if isinstance(line, (list, tuple, range)) else line for line in args]
    return tuple(reshape(c, line, shape) for line, shape in zip(lines, shapes, strict=True))


@lowers("tile")
def tile(c: Call, A: Any, reps: Any) -> Any:
    a, reps = c.array(A), integers(reps)
    rank = max(a.ndim, len(reps))
    shape, reps = (1,) * (rank - a.ndim) + tuple(a.shape), (1,) * (rank - len(reps)) + reps
    pairs = list(zip(reps, shape, strict=True))
    spread = c.xp.broadcast_to(c.reshape(a, [n for size in shape for n in (1, size)]), sum(pairs, ()))
    return c.adapter.copy(c.reshape(spread, map(math.prod, pairs)))


@lowers("repeat")
def repeat(c: Call, a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = c.with_axis(a, axis)
    counts = repeats if isinstance(repeats, (int, list, tuple)) else c.adapter.read(repeats)
    return take_along(c, a, np.repeat(np.arange(a.shape[axis]), counts), axis)


@lowers("resize")
def resize(c: Call, a: Any, new_shape: Any) -> Any:
    a, shape = c.flat(c.array(a)), integers(new_shape)
    if not a.shape[0]:
        return c.full(shape, 0, c.dtype)
    return c.reshape(take_along(c, a, np.arange(math.prod(shape)) % a.shape[0], 0), shape)


@lowers("roll")
def roll(c: Call, a: Any, shift: Any, axis: Any = None) -> Any:
    a = c.array(a)
    if axis is None:
        return c.reshape(roll(c, c.flat(a), shift, 0), a.shape)
    for steps, place in np.broadcast(integers(shift), integers(axis)):
        place = int(place) % a.ndim
        cut = -int(steps) % (a.shape[place] or 1)
        a = c.xp.concat(
            [getitem(c, a, along(place, part)) for part in (slice(cut, None), slice(cut))], axis=place
        )
    return a


@lowers("fft.fftshift fft.ifftshift")
def fftshift(c: Call, x: Any, axes: Any = None) -> Any:
    x, sign = c.array(x), 1 if c.op.name == "fft.fftshift" else -1
    axes = axes_of(axes, x.ndim)
    return roll(c, x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


_PADDED_BY_POSITION = ("edge", "reflect", "symmetric", "wrap")


@lowers(
    "pad",
    accepts=lambda mode, pad_width, **_: (
        mode in ("constant", *_PADDED_BY_POSITION) and type(pad_width) is not dict
    ),
)
def pad(c: Call, array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    a = c.array(array)
    widths = pad_width if isinstance(pad_width, (int, list, tuple)) else c.adapter.read(pad_width)
    values = c.xp.broadcast_to(c.operand(constant_values), (a.ndim, 2))
    for axis, width in enumerate(np.broadcast_to(widths, (a.ndim, 2)).tolist()):
        if mode == "constant":
            shapes = [(*a.shape[:axis], count, *a.shape[axis + 1 :]) for count in width]
            before, after = (c.xp.broadcast_to(values[axis, side], shapes[side]) for side in (0, 1))
            a = c.xp.concat([before, a, after], axis=axis)
        else:
            a = take_along(c, a, np.pad(np.arange(a.shape[axis]), width, mode), axis)
    return a


@lowers("diagonal")
def diagonal(c: Call, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    a, offset = c.xp.moveaxis(c.array(a), (int(axis1), int(axis2)), (-2, -1)), int(offset)
    np.empty((0, 0)).diagonal(offset)  # raises for one that is beyond a C int
    *batch, rows, columns = a.shape
    count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    first = (offset if offset >= 0 else -offset * columns) if count else 0
    places = slice(first, first + count * (columns + 1), columns + 1)
    return getitem(c, c.reshape(a, (*batch, rows * columns)), (..., places))


@lowers("linalg.diagonal")
def last_diagonal(c: Call, x: Any, /, *, offset: Any = 0) -> Any:
    return diagonal(c, x, offset, -2, -1)


@lowers("diag diagflat")
def diag(c: Call, v: Any, k: Any = 0) -> Any:
    v, k = c.array(v), int(k)
    if c.op.name == "diag" and v.ndim == 2:
        return diagonal(c, v, k)
    padded = pad(c, c.flat(v), (max(k, 0), max(-k, 0)))
    places = c.positions(padded.shape[0])
    return c.xp.where(places[None, :] - places[:, None] == k, padded[None, :], c.operand(0))


@lowers("lib.stride_tricks.sliding_window_view")
def windows(
    c: Call, x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> Any:
    x = c.array(x)
    axes = range(x.ndim) if axis is None else [place % x.ndim for place in integers(axis)]
    for place, width in zip(axes, integers(window_shape), strict=True):
        starts = np.arange(x.shape[place] - width + 1)
        x = c.xp.moveaxis(take_along(c, x, starts[:, None] + np.arange(width), place), place + 1, -1)
    return x
