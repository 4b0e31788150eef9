"""The ops that write, as their pure forms: each returns the new contents of its first argument."""

from typing import Any

import numpy as np

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import BOOL, INT, Tensor, check, gated, loop, op, shape_of
from symtrace.backends.onnx.lowerings import indexing
from symtrace.backends.onnx.lowerings.table import Call, lowers
from symtrace.backends.onnx.lowerings.ufuncs import apply
from symtrace.backends.onnx.tensors import array, cast
from symtrace.core.shapes import product
from symtrace.ir.program import Value


def _spread(value: Tensor, like: Tensor, checked: bool) -> Tensor:
    """The value as an assignment takes it. Expand alone would also stretch the target."""
    value = t.squeeze(value, range(value.ndim - like.ndim))
    if checked and value.ndim:
        own, wanted = shape_of(value), t.part_of(shape_of(like), 0, -value.ndim)
        check(t.every(own.equals(wanted) | own.equals(1)), "ValueError: could not broadcast into the target")
        value = gated(value)
    return t.expand_like(value, like)


def overwritten(old: Tensor, value: Any, where: Any = True, checked: bool = False) -> Any:
    """What `old` holds once `value` is copied into it."""
    new = _spread(array(value, old.dtype), old, checked)
    return new if where is True else t.where(array(where, BOOL), new, old)


def _stored(c: Call, value: Any, place: int) -> Tensor:
    """NumPy checks that one of its scalars fits a signed dtype, as it does for a Python number."""
    given = c.node.args[place] if len(c.node.args) > place else None
    if type(given) is Value and given.scalar and c.dtype.kind == "i":
        t.check_fits(t.computable(value), c.dtype)
    return c.operand(value)


@lowers("setitem")
def setitem(c: Call, a: Tensor, key: Any, value: Any) -> Any:
    stored, checked = _stored(c, value, 2), indexing.may_be_outside(c)
    every = t.reshape_like(t.positions(t.flat(a).size(0)), a)
    places = a if key is ... else indexing.read(every, indexing.basic(c, key), checked)
    if isinstance(value, (list, tuple)):
        check(stored.ndim <= places.ndim, "ValueError: setting an array element with a sequence")
    stored = _spread(stored, places, checked)
    return (
        stored if key is ... else t.reshape_like(op("ScatterElements", *map(t.flat, (a, places, stored))), a)
    )


@lowers("scatter")
def scatter(c: Call, a: Tensor, indices: Any, values: Tensor, ufunc: Any, may_repeat: bool) -> Any:
    flat, width = t.flat(a), product(a.shape[1:])
    places, values = t.flat(t.unsqueeze(indices[0], [1]) * width + t.positions(width)), t.flat(values)
    if ufunc is None:
        if may_repeat:  # ONNX leaves open which value for one place stays, so all become the last.
            numbers = t.positions(places.size(0))
            last = op("ScatterElements", t.full_like(flat, 0, INT), places, numbers, reduction="max")
            values = t.gather(values, t.gather(last, places, 0), 0)
        return t.reshape_like(op("ScatterElements", flat, places, values), a)
    if ufunc is np.add and values.dtype == a.dtype != np.float16:
        return t.reshape_like(op("ScatterElements", t.wide(flat), places, t.wide(values), reduction="add"), a)

    def iteration(number: Tensor, now: Tensor) -> list[Any]:
        place, value = (t.part_of(x, 0, number, number + 1) for x in (places, values))
        made = apply(ufunc, *(t.gather(now, place, 0), value)[: ufunc.nin])
        return [None, op("ScatterElements", now, place, cast(made, a.dtype))]

    return t.reshape_like(loop(array(places.size(0)), None, [flat], iteration)[0], a)


@lowers("fill")
def fill(c: Call, a: Tensor, value: Any) -> Any:
    return overwritten(a, _stored(c, value, 1), checked=True)


@lowers("copyto")
def copyto(c: Call, dst: Tensor, src: Any, casting: Any = None, where: Any = True) -> Any:
    return overwritten(dst, src, where, indexing.may_be_outside(c))
