"""The ops that write, as their pure twins: each returns the new contents of its first argument."""

from typing import Any

import numpy as np

from symtrace.formats.onnx import tensors as t
from symtrace.formats.onnx.builder import (
    BOOL,
    END,
    FLOAT,
    INT,
    NoForm,
    Tensor,
    check,
    gated,
    loop,
    op,
    shape_of,
)
from symtrace.formats.onnx.lowerings import indexing
from symtrace.formats.onnx.lowerings.indexing import by_mode, flat_places, parse
from symtrace.formats.onnx.lowerings.shapes import cycled
from symtrace.formats.onnx.lowerings.table import Call, lowers
from symtrace.formats.onnx.lowerings.ufuncs import apply, promoted
from symtrace.formats.onnx.tensors import array, axes_of, cast
from symtrace.ir.program import Value
from symtrace.primitives.shapes import product


def _spread(value: Tensor, like: Tensor, checked: bool = True) -> Tensor:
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


def _scattered(a: Tensor, places: Tensor, values: Tensor, may_repeat: bool) -> Tensor:
    """ONNX leaves open which of two values for one place stays, so here they all become the last."""
    places, values = t.flat(places), t.flat(values)
    if may_repeat:
        turns = t.positions(places.size(0))
        last = op("ScatterElements", t.full_like(t.flat(a), 0, INT), places, turns, reduction="max")
        values = t.gather(values, t.gather(last, places, 0), 0)
    return t.reshape_like(op("ScatterElements", t.flat(a), places, values), a)


def assigned(a: Tensor, key: Any, value: Tensor, checked: bool = True) -> Tensor:
    parts = parse(a, key, checked)
    places = flat_places(a, parts)
    return _scattered(a, places, _spread(value, places, checked), parts.may_repeat)


@lowers("setitem")
def setitem(c: Call, a: Tensor, key: Any, value: Any) -> Any:
    is_sequence = isinstance(value, (list, tuple))
    value, checked = _stored(c, value, 2), indexing.may_be_outside(c)
    if is_sequence and not any(x.ndim for x in parse(a, key).indices.values()):
        check(value.ndim <= len(parse(a, key).slices), "ValueError: setting an array element with a sequence")
    if key is ...:
        return overwritten(a, value, checked=checked)
    if isinstance(key, Tensor) and key.dtype == BOOL and key.ndim and not value.ndim and not checked:
        # An empty mask may stand against any shape, so it is filled up.
        sizes = a.shape[: key.ndim]
        missing = t.full([product(sizes) - product(key.shape)], False, BOOL)
        mask = t.reshape(t.concat([t.flat(key), missing], 0), sizes)
        return t.where(t.placed(mask, 0, a.ndim), value, a)
    return assigned(a, key, value, checked)


@lowers("fill")
def fill(c: Call, a: Tensor, value: Any) -> Any:
    return overwritten(a, _stored(c, value, 1), checked=True)


@lowers("copyto")
def copyto(c: Call, dst: Tensor, src: Any, casting: Any = None, where: Any = True) -> Any:
    return overwritten(dst, src, where, indexing.may_be_outside(c))


def _put(a: Tensor, places: Tensor, values: Tensor) -> Tensor:
    """The values repeat as needed. With none, nothing is written."""
    places = t.part_of(t.flat(places), 0, 0, t.where(t.flat(values).size(0) > 0, END, 0))
    return _scattered(a, places, cycled(values, places.size(0)), may_repeat=True)


@lowers("put")
def put(c: Call, a: Tensor, ind: Any, v: Any, mode: Any = "raise") -> Any:
    return _put(a, array(by_mode(ind, t.flat(a).size(0), mode)), c.operand(v))


@lowers("set_flat")
def set_flat(c: Call, a: Tensor, key: Any, value: Any) -> Any:
    return _put(a, flat_places(t.flat(a), parse(t.flat(a), key)), c.operand(value))


@lowers("put_along_axis")
def put_along_axis(c: Call, arr: Tensor, indices: Any, values: Any, axis: Any) -> Any:
    if axis is None:
        raise NoForm("not with axis=None")
    return assigned(arr, indexing.key_along_axis(arr, indices, *axes_of(axis, arr.ndim)), c.operand(values))


@lowers("putmask place")
def putmask(c: Call, a: Tensor, mask: Any, values: Any) -> Any:
    (places,), values = (
        indexing.nonzero(t.flat(t.reshape_like(array(mask, BOOL), a))),
        t.flat(c.operand(values)),
    )
    if c.op.name == "place":
        check(
            (values.size(0) > 0) | t.equal(places.size(0), 0), "ValueError: cannot insert from an empty array"
        )
        return _put(a, places, values)
    used = t.part_of(places, 0, 0, t.where(values.size(0) > 0, END, 0))
    return _put(a, used, t.gather(values, t.divided(used, values.size(0))[1], 0))


@lowers("fill_diagonal")
def fill_diagonal(c: Call, a: Tensor, val: Any) -> Any:
    if a.ndim != 2:
        raise NoForm("only for a matrix")
    return _put(a, t.positions(t.smaller(*a.shape)) * (a.size(1) + 1), c.operand(val))


def _added(totals: Tensor, places: Tensor, values: Tensor) -> Tensor:
    return op("ScatterElements", t.wide(totals), places, t.wide(values), reduction="add")


def at(ufunc: Any, c: Call, a: Tensor, indices: Any, b: Any = 0) -> Any:
    dtype, places = promoted(a, b), flat_places(a, parse(a, indices))
    places, values = t.flat(places), t.flat(_spread(array(b, dtype), places))
    if ufunc is np.add and dtype == a.dtype != np.float16:
        return t.reshape_like(_added(t.flat(a), places, values), a)

    def turn(number: Tensor, now: Tensor) -> list[Any]:
        place, value = (t.part_of(x, 0, number, number + 1) for x in (places, values))
        made = apply(ufunc, *(t.gather(now, place, 0), value)[: ufunc.nin])
        return [None, op("ScatterElements", now, place, cast(made, a.dtype))]

    return t.reshape_like(loop(array(places.size(0)), None, [t.flat(a)], turn)[0], a)


@lowers("bincount")
def bincount(c: Call, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x, least = array(x, INT), array(minlength, INT)
    check(t.every(x >= 0) & (least >= 0), "ValueError: bincount of a negative number")
    length = op("ReduceMax", t.concat([gated(x) + 1, t.flat(least)], 0), rank=0, keepdims=0)
    values = t.full_like(x, 1, INT) if weights is None else array(weights, FLOAT)
    check(t.equal(values.size(0), x.size(0)), "ValueError: the weights and the list differ in length")
    return _added(t.full([length], 0, values.dtype), x, values)
