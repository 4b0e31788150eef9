"""The derivatives of reads and stores. Each touches only the part of a cotangent that its call did."""

import dataclasses
import math
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import BOOL, INDEX, Builder
from symtrace.core.derivatives import Adjoint, derivative
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.shapes import replaced, smaller
from symtrace.core.table import OPS
from symtrace.ir.details import Details
from symtrace.ir.op import Aliasing
from symtrace.ir.spec import Spec
from symtrace.numpy_ops.indexing import GETITEM, SETITEM, is_basic
from symtrace.numpy_ops.scatter_gather import are_positions, picked
from symtrace.numpy_ops.ufunc_methods import ufunc_method_op
from symtrace.symbolic.checking import known
from symtrace.symbolic.scalars import is_number


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _may_repeat(b: Builder, key: Any) -> bool:
    """Whether the key may name one element twice."""
    parts = [part for part in _parts(key) if not is_basic((b.operand(part),), scalars=True)]
    return any(are_positions(part) or (spec_of(part).dtype != BOOL and spec_of(part).ndim) for part in parts)


def _read(b: Adjoint, x: Array, key: Any, shape: Any) -> Array:
    """`x[key]`, for the call's own key. `shape` is that of the part, if the call says."""
    call, is_plain = b.call, is_basic(b.operands(key), scalars=True)
    if shape is None or not is_plain:
        try:
            part: Array = b.apply(GETITEM, x, key)
        except NoRule:
            part = picked(b, x, key)
        return part if shape is None else part.known_as(shape)
    is_scalar = not shape and not any(item is ... for item in _parts(key))
    part = b.new(Spec.of(shape, x.dtype), is_scalar)
    aliasing, details = Aliasing.FRESH if is_scalar else Aliasing.VIEW, Details(index=call.details.index)
    b.append(GETITEM, (x, key), part, aliasing=aliasing, raises=call.raises, details=details)
    return part


def _stored_shape(b: Adjoint) -> Any:
    shape = b.call.details.stored_shape
    return None if shape is None else tuple(map(b.held, shape))


def _store(b: Adjoint, x: Array, key: Any, value: Any, shape: Any) -> None:
    """`x[key] = value`, for the call's own key and a number or a value of that `shape`."""
    b.write(SETITEM, x, key, value)
    if (index := b.call.details.index) is not None:
        stretched = None if is_number(value) else (False,) * value.ndim
        details = Details((stretched,), index=index, stored_shape=b.operands(tuple(shape)))
        b.nodes[-1] = dataclasses.replace(b.nodes[-1], details=details, raises=b.call.raises)


def _add_at(b: Adjoint, total: Array, key: Any, g: Array) -> None:
    b.write(ufunc_method_op(np.add, "at"), total, key, g)


@derivative("getitem")
def _of_getitem(b: Adjoint, g: Array, y: Array, a: Any, key: Any) -> None:
    if not b.wants(a):
        return
    if not a.ndim:
        return b.add(a, g.sum())
    is_first, total = b.operand(a) not in b.cotangents, b.total(a)
    if _may_repeat(b, key):
        _add_at(b, total, key, g)
    elif is_first:
        _store(b, total, key, g, y.shape)
    elif (part := _read(b, total, key, y.shape)).ndim and is_basic(b.operands(key), scalars=True):
        b.add_in_place(part, g)
    else:
        _store(b, total, key, part + g, y.shape)


@derivative(np.take)
def _of_take(b: Adjoint, g: Array, y: Array, a: Any, indices: Any, axis: Any = None) -> None:
    if not isinstance(a, Array) or not a.ndim or (axis is None and a.ndim > 1):
        raise NoRule
    axis, index = a.with_axis(axis)[1], b.array(indices, INDEX).flat()
    if not known((rows := math.prod(a.shape[:axis])) > 0):  # With no rows, `take` checks no index.
        index = index * smaller(rows, 1)
    _add_at(b, b.total(a), (*[slice(None)] * axis, index), g.reshape(*replaced(a.shape, axis, index.size)))


def _is_last(b: Adjoint, a: Array, key: Any, like: Array) -> Array:
    """Which of the stores to one element is the one that stays."""
    numbers, marks = b.iota(like.size).reshape(*like.shape), b.empty(a.shape, INDEX)
    b.write(SETITEM, marks, key, numbers)
    return _read(b, marks, key, like.shape) == numbers


@derivative("setitem")
def _of_setitem(b: Adjoint, g: Array, y: Array, a: Array, key: Any, value: Any) -> None:
    details = b.call.details
    if not a.ndim and not is_basic(b.operands(key)):
        raise NoRule
    if not a.ndim:
        return b.add_spread(value, g)
    if b.wants(value):
        part = _read(b, g, key, _stored_shape(b))
        part = b.where(_is_last(b, a, key, part), part, 0) if _may_repeat(b, key) else part
        # The copy stays as it is when the part is cleared.
        kept = part if part._value.scalar else b.copy(part, part.dtype)
        b.add_spread(value, kept, (*details.stretched, None)[0], is_masked=_may_repeat(b, key))
    if b.wants(a):
        _store(b, rest := b.taken_over(g), key, 0, _stored_shape(b) or ())
        b.add(a, rest, is_owned=True, is_masked=True)


@derivative("add.at", "subtract.at")
def _of_sums_at(b: Adjoint, g: Array, y: Array, a: Array, key: Any, value: Any) -> None:
    if b.wants(value):
        part = _read(b, g, key, _stored_shape(b))
        part = -part if b.op.name != "add.at" else part if part._value.scalar else b.copy(part, part.dtype)
        b.add_spread(value, part, (*b.call.details.stretched, None)[0] if b.call.details.index else None)
    b.add(a, g, is_owned=b.incoming.is_owned)


@derivative("maximum.at", "minimum.at")
def _of_extremes_at(b: Adjoint, g: Array, y: Array, a: Array, key: Any, value: Any) -> None:
    """Ties share equally."""
    beaten = np.less if b.op.name == "maximum.at" else np.greater
    stays, wins = ~b.map(beaten, a, y), ~b.map(beaten, b.array(value, y.dtype), _read(b, y, key, None))
    _add_at(b, counts := b.copy(stays, g.dtype), key, wins.astype(g.dtype))
    b.add_spread(value, b.where(wins, _read(b, share := g / counts, key, wins.shape), 0), is_masked=True)
    b.add(a, b.where(stays, share, 0), is_masked=True)


@derivative("scatter")
def _of_scatter(
    b: Adjoint, g: Array, y: Array, a: Array, indices: Any, values: Array, ufunc: Any, _: bool
) -> None:
    rules: dict[Any, Any] = {None: _of_setitem, np.add: _of_sums_at, np.subtract: _of_sums_at}
    rules |= dict.fromkeys((np.maximum, np.minimum), _of_extremes_at)
    if ufunc not in rules:
        raise NoRule
    b.op = SETITEM if ufunc is None else ufunc_method_op(ufunc, "at")
    rules[ufunc](b, g, y, a, indices, values)


@derivative(np.copyto, "fill")
def _of_copyto(
    b: Adjoint, g: Array, y: Array, dst: Array, src: Any, casting: Any = None, where: Any = True
) -> None:
    if where is True:
        return b.add_spread(src, g, (*b.call.details.stretched, None)[0])
    mask = b.array(where, BOOL)
    b.add_spread(src, b.where(mask, g, 0).known_as(y.shape), is_masked=True)
    b.add(dst, b.where(mask, 0, g), is_masked=True)


@derivative("check")
def _of_check(b: Adjoint, g: Array, y: Array, x: Array, *_: Any) -> None:
    b.add(x, g, is_owned=b.incoming.is_owned)


@derivative(np.insert)
def _of_insert(b: Adjoint, g: Array, y: Array, arr: Any, obj: Any, values: Any, axis: Any = None) -> None:
    """Inserting numbers that name the elements tells where each went."""
    old, new = spec_of(arr), spec_of(values)
    numbers = b.iota(old.size).reshape(*old.shape), (b.iota(new.size) + old.size).reshape(*new.shape)
    places = b.library_call(OPS["insert"].name, (numbers[0], obj, numbers[1], axis), y.shape, INDEX)
    _add_at(b, both := b.full((old.size + new.size,), 0, g.dtype), places.flat(), g.flat())
    b.add(arr, both.slice(0, 0, old.size).reshape(*old.shape))
    b.add(values, both.slice(0, old.size, new.size).reshape(*new.shape))
