"""Basic indexing, `take` and `nonzero`."""

from typing import Any

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import BOOL, END, INT, NoForm, Size, Tensor, check, gated, op
from symtrace.backends.onnx.lowerings.table import Call, lowers
from symtrace.backends.onnx.tensors import array
from symtrace.ir.op import Raises
from symtrace.numpy_ops.indexing import is_basic


def in_range(index: Any, size: Size, checked: bool = True) -> Any:
    """The index, counted from the start."""
    if isinstance(index, Tensor) and index.value is not None and not index.ndim:
        index = int(index)
    if checked:
        fits = (index >= -size) & (index < size)
        check(t.every(fits) if isinstance(fits, Tensor) else fits, "IndexError: an index is out of bounds")
        index = gated(array(index, INT))
    return t.where(index < 0, index + size, index)


def _bounds(part: slice) -> list[Any]:
    limited = (max(-END, min(n, END)) if type(n) is int else n for n in (part.start, part.stop, part.step))
    start, stop, step = (None if n is None else t.integers(n)[0] for n in limited)
    return [start, stop, 1 if step is None else step]


def picked_by(part: slice, size: Size) -> Tensor:
    """The positions that a slice takes from an axis."""
    start, stop, step = _bounds(part)
    backwards = step < 0
    low, high = t.where(backwards, -1, 0), t.where(backwards, size - 1, size)

    def end(bound: Any, usual: Any) -> Any:
        if bound is None:
            return usual
        return t.where(bound < 0, t.larger(bound + size, low), t.smaller(bound, high))

    return t.positions(
        end(start, t.where(backwards, high, low)), end(stop, t.where(backwards, low, high)), step
    )


def sliced(a: Tensor, axis: int, part: slice) -> Tensor:
    start, stop, step = _bounds(part)
    if isinstance(step, Tensor) or step < 0:  # here ONNX clamps otherwise than Python
        return t.gather(a, picked_by(part, a.size(axis)), axis)
    if start is None and stop is None and step == 1:
        return a
    return t.part_of(a, axis, 0 if start is None else start, END if stop is None else stop, step)


def read(a: Tensor, key: Any, checked: bool) -> Tensor:
    parts, axis = key if isinstance(key, tuple) else (key,), 0
    skipped = a.ndim - sum(part is not None and part is not ... for part in parts)
    for part in parts:
        if part is None:
            a, axis = t.unsqueeze(a, [axis]), axis + 1
        elif part is ...:
            axis += skipped
        elif type(part) is slice:
            a, axis = sliced(a, axis, part), axis + 1
        else:
            a = t.gather(a, in_range(array(part, INT), a.size(axis), checked), axis)
    return a


def may_be_outside(c: Call) -> bool:
    """Where the guards leave that open. The nodes that purity adds repeat a view that has been taken."""
    return c.node.raises is Raises.BY_DATA or c.node.guard is not None


@lowers("getitem")
def getitem(c: Call, a: Any, key: Any) -> Any:
    return read(array(a), basic(c, key), may_be_outside(c))


def basic(c: Call, key: Any) -> Any:
    """Any other key gets here only if its decomposition has declined."""
    if not is_basic(c.node.args[1]):
        raise NoForm("not with this key")
    return key


@lowers("in_range")
def wrapped(c: Call, index: Any, size: Any, axis: int) -> Any:
    return in_range(index, size)


@lowers("take")
def take(c: Call, a: Any, indices: Any, axis: Any = None) -> Any:
    a, axis = t.with_axis(a, axis)
    return t.gather(a, in_range(array(indices, INT), a.size(axis)) if may_be_outside(c) else indices, axis)


@lowers("nonzero")
def nonzero(c: Call, a: Any) -> Any:
    if not (mask := array(a, BOOL)).ndim:
        raise NoForm("not for a 0-d array")
    found = op("NonZero", mask, dtype=INT, rank=2)
    return [t.gather(found, axis, 0) for axis in range(mask.ndim)]
