"""Shortcuts for stores, and for reading lists."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.native.codegen.entry import DESCR, RANK
from symtrace.backends.native.llvm.builder import I1, I32, I64, PTR, Value
from symtrace.backends.native.loops import frame
from symtrace.backends.native.loops.objects import owned, release
from symtrace.backends.native.loops.state import State
from symtrace.core import effects, lists
from symtrace.ir.op import Op
from symtrace.ir.program import Node
from symtrace.symbolic.expressions import as_expr


def shortcut(state: State, node: Node) -> Value | None:
    emit = _SHORTCUTS.get(node.op)
    return (
        emit(state, *node.args)
        if emit and all(map(state.can_box, node.args[: _BOXED.get(node.op)]))
        else None
    )


def _stored(
    state: State, function: str, operands: Sequence[Any], suits: Callable[[Value], Value] | None
) -> Value:
    builder, objects = state.builder, state.objects
    state.compute(operands)
    boxed = list(map(state.boxed, operands))

    def store() -> list[Value]:
        if function != "PyList_Append":  # What it replaces may have a finaliser.
            frame.flush(builder)
        return [builder.call(function, I32, boxed).eq(0), builder.constant(I1, True)]

    def decline() -> list[Value]:
        return [builder.constant(I1, True), builder.constant(I1, False)]

    is_well, is_done = builder.if_else(suits(boxed[0]), store, decline) if suits else store()
    release(*boxed)
    frame.fail_unless(builder, is_well)
    return state.if_so(is_done, lambda: owned(objects.constant(None)))


def _append(state: State, items: Any, item: Any) -> Value:
    return _stored(state, "PyList_Append", [items, item], None)


def _set_attribute(state: State, owner: Any, name: str, *value: Any) -> Value | None:
    if not value or isinstance(getattr(owner, "key", None), type):
        return None
    return _stored(state, "PyObject_GenericSetAttr", [owner, name, *value], None)


def _set_item(state: State, owner: Any, key: Any, *value: Any) -> Value | None:
    def is_plain(held: Value) -> Value:
        return state.objects.is_exactly(held, dict) | state.objects.is_exactly(held, list)

    return _stored(state, "PyObject_SetItem", [owner, key, *value], is_plain) if value else None


def _new_list(state: State, items: Any) -> Value | None:
    if type(items) is not list or not all(map(state.can_box, items)):
        return None
    builder = state.builder
    state.compute(items)
    made = state.objects.checked(builder.call("PyList_New", PTR, [builder.constant(I64, len(items))]))
    for position, item in enumerate(items):
        builder.call("PyList_SetItem", I32, [made, builder.constant(I64, position), state.boxed(item)])
    return made


def _size(state: State, items: Any) -> Value:
    return state.builder.call("PyList_Size", I64, [state.object_of(items)])


def _length(state: State, items: Any) -> Value:
    return state.objects.checked(state.objects.number(int, _size(state, items)))


def _with_item(state: State, items: Any, key: Any, use: Callable[[Value], Value]) -> Value | None:
    if type(key) is slice or not state.can_box(key):
        return None
    index, size = state.numbers.whole(state.numbers.get(as_expr(key))).value, _size(state, items)
    position = (index < 0).select(index + size, index)

    def use_it() -> Value:
        return use(state.builder.call("PyList_GetItem", PTR, [state.object_of(items), position]))

    return state.if_so(position.compare("ult", size), use_it)


def _item(state: State, items: Any, keys: tuple[Any, ...], like: Any) -> Value | None:
    builder, objects = state.builder, state.objects

    def checked(item: Value) -> Value:
        if type(like) is not tuple:
            return state.if_so(objects.is_exactly(item, like), lambda: owned(item))

        def array() -> Value:
            has_dtype = builder.load(PTR, item.offset(DESCR)).eq(objects.constant(like[1]))
            return state.if_so(
                has_dtype & builder.load(I32, item.offset(RANK)).eq(len(like[2])), lambda: owned(item)
            )

        return state.if_so(objects.is_exactly(item, np.ndarray), array)

    def inside(keys: Sequence[int], item: Value) -> Value:
        if not keys:
            return checked(item)
        place = builder.constant(I64, keys[0])

        def of_tuple() -> Value:
            is_there = place.compare("ult", builder.call("PyTuple_Size", I64, [item]))
            return state.if_so(
                is_there, lambda: inside(keys[1:], builder.call("PyTuple_GetItem", PTR, [item, place]))
            )

        return state.if_so(objects.is_exactly(item, tuple), of_tuple)

    return _with_item(state, items, keys[0], partial(inside, keys[1:]))


def _item_is(state: State, items: Any, key: Any, like: Any) -> Value | None:
    objects = state.objects

    def test(item: Value) -> Value:
        holds = item.eq(objects.constant(None)) if like is None else objects.is_exactly(item, like)
        return objects.number(bool, holds.convert(I64))

    return None if type(like) is tuple else _with_item(state, items, key, test)


_SHORTCUTS: dict[Op, Callable[..., Value | None]] = {
    effects.APPEND: _append,
    effects.SET_ATTRIBUTE: _set_attribute,
    effects.SET_ITEM: _set_item,
    effects.MAKE_OBJECT: _new_list,
    lists.LENGTH: _length,
    lists.ITEM: _item,
    lists.ITEM_IS: _item_is,
}
_BOXED = {effects.MAKE_OBJECT: 0, lists.ITEM: 1, lists.ITEM_IS: 1}  # how many operands, if not all
