"""Turns lists that a loop fills with like arrays or floats into stacks, so that derivatives flow through."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from symtrace.core import effects, lists
from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.shapes import larger, replaced
from symtrace.core.table import OPS
from symtrace.ir.program import Node, Value, walk
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves, map_leaves
from symtrace.numpy_ops.indexing import GETITEM, SETITEM
from symtrace.symbolic.expressions import is_expr, type_of
from symtrace.symbolic.scalars import is_number
from symtrace.transforms.fragments import assign, let
from symtrace.transforms.grad.tapes import Scope, Stack, counter

_CHANGES = effects.APPEND, effects.SET_ITEM
_FOLLOWED = *_CHANGES, lists.ITEM, lists.LENGTH, lists.OF_WHOLE, lists.REPEAT
_EXTREMES = {"min": np.minimum, "max": np.maximum}


def _is_slice(node: Node) -> bool:
    return node.op is lists.ITEM and list(map(type, node.args[1])) == [slice]


class Histories:
    """It contains the nodes that make, change and read such lists."""

    def __init__(self, b: Builder, nodes: Sequence[Node]) -> None:
        self._b, self._order = b, list(walk(nodes))
        self._rows: dict[Any, Spec] = {}
        self._stacks: dict[Any, tuple[Stack, Any]] = {}
        self._nodes: set[Node] = set()
        self._users: dict[Any, list[Node]] = defaultdict(list)
        for node in self._order:
            given = leaves([node.args, node.kwargs, [region.results for region in node.regions]])
            for value in dict.fromkeys(item for item in given if type(item) is Value):
                self._users[value].append(node)
        for making in (n for n in self._order if n.op is effects.MAKE_OBJECT and type(n.args[0]) is list):
            self._consider(making)

    def __contains__(self, node: Node) -> bool:
        return node in self._nodes

    def _consider(self, making: Node) -> None:
        names, followed = [making.results], [making]
        for name in names:
            for node in self._users[name]:
                is_copy = node.op is lists.REPEAT or _is_slice(node)
                if node.op in _FOLLOWED and node.args[0] is name and (is_copy or node.args[-1] is not list):
                    followed.append(node)
                    names += [node.results] * is_copy
                elif node.op not in (effects.SET_ATTRIBUTE, effects.PRINT, lists.ITEM_IS, lists.MAKES):
                    return  # It could be changed by another name.
        stores = [(making, item) for item in making.args[0]]
        stores += [(node, node.args[-1]) for node in followed if node.op in _CHANGES]
        is_read = any(node.op in (lists.ITEM, lists.OF_WHOLE) for node in followed)
        row = is_read and all(self._stays_as_it_is(*store) for store in stores) and self._row(stores)
        later = self._order[self._order.index(making) :]
        if row and Scope(self._b, later).knows(*self._b.operands(row.shape)):
            self._rows |= dict.fromkeys(names, row)
            self._nodes.update(followed)

    def _row(self, stores: list[tuple[Node, Any]]) -> Spec | None:
        """What all the items fit, if they are floats of one shape."""
        items = [self._held(item) for _, item in stores]
        if not all(isinstance(part, (Array, np.number)) or is_number(part) for part in leaves(items)):
            return None
        try:
            whole = spec_of(items)
        except (NoRule, ValueError):
            return None
        return Spec.of(whole.shape[1:], whole.dtype) if items and whole.dtype.kind in "fc" else None

    def _held(self, item: Any) -> Any:
        return tuple(map(self._held, item)) if type(item) is tuple else self._b.held(item)

    def _stays_as_it_is(self, store: Node, item: Any) -> bool:
        """The list holds the array itself, and the stack a copy. So all writes must be over by then."""
        place = self._order.index(store)
        loops = [k for k, node in enumerate(self._order[:place]) if node.op.repeats and store in walk([node])]
        since = self._order[max(loops, default=-1) + 1 : place]
        fresh = {b for node in since for v in node.defines() if type(v) is Value for b in v.buffers[-1:]}
        held = {buffer for value in leaves(item) if type(value) is Value for buffer in value.buffers}
        writes = ((n, v) for n in self._order if not n.regions for v in n.writes if held & set(v.buffers))
        return all(
            n in since and len(v.buffers) == 1 and (not loops or v.buffers[0] in fresh) for n, v in writes
        )

    def emit(self, node: Node) -> None:
        b, (name, *args) = self._b, node.args
        if node.op is effects.MAKE_OBJECT:
            self._declare(node.results)
            for item in name:
                self._append(node.results, item)
        elif node.op is effects.APPEND:
            self._append(name, args[0])
        elif node.op is effects.SET_ITEM:
            b.write(
                SETITEM, self._stacks[name][0].array, self._place(name, args[0]), self._item(name, args[1])
            )
        elif node.op is lists.LENGTH:
            let(b, [node.results], [self._stacks[name][1]])
        elif node.op is lists.REPEAT:
            rows = self._filled(name)
            copies = rows.expand(0).broadcast_to((larger(b.held(args[0]), 0), *rows.shape))
            self._declare(node.results, copies.reshape(copies.shape[0] * rows.shape[0], *rows.shape[1:]))
        elif _is_slice(node):
            rows = self._filled(name)
            key = map_leaves(b.held, args[0][0]), *[slice(None)] * (rows.ndim - 1)
            self._declare(node.results, b.index(rows, key))
        elif node.op is lists.ITEM:
            key = self._place(name, args[0][0]), *args[0][1:]
            self._give(node, b.apply(GETITEM, self._stacks[name][0].array, key))
        elif args[0] == "sum":
            total = b.reduce(np.add, self._filled(name), None)
            self._give(node, sum(map(b.held, args[2:]), total))  # with its start
        else:
            self._give(node, self._joined(self._filled(name), args[0], *args[2:]))

    def _declare(self, name: Value, rows: Array | None = None) -> None:
        row = self._rows[name]
        stack, length = self._stacks[name] = Stack(self._b, row.shape, row.dtype), counter(self._b)
        if rows is not None:
            stack.put(0, rows, rows.shape[0])
            assign(self._b, [length], [rows.shape[0]])

    def _item(self, name: Value, item: Any) -> Any:
        held = self._held(item)
        return held if is_number(held) else self._b.array(held, self._rows[name].dtype)

    def _append(self, name: Value, item: Any) -> None:
        stack, length = self._stacks[name]
        stack.put(length, self._item(name, item))
        assign(self._b, [length], [length + 1])

    def _place(self, name: Value, index: Any) -> Any:
        """Counted from the start, since the stack may be longer than the list."""
        b, (stack, length) = self._b, self._stacks[name]
        index = b.held(index)
        b.check(stack.array, (index >= -length) & (index < length), IndexError, "list index out of range")
        return index + length * (index < 0)

    def _filled(self, name: Value) -> Array:
        stack, length = self._stacks[name]
        return stack.array.slice(0, 0, larger(length, 0))

    def _joined(self, rows: Array, how: str, axis: Any = 0) -> Array:
        b, rank = self._b, rows.ndim - 1
        if how != "array":
            rows = b.check(rows, rows.shape[0] > 0, ValueError, f"{how} needs at least one item")
        if how in _EXTREMES:
            return b.reduce(_EXTREMES[how], rows, None)
        if how in ("array", "stack") or (how in ("vstack", "column_stack") and rank == 1):
            return rows.moveaxis(0, {"stack": axis, "column_stack": 1}.get(how, 0))
        place = (int(rank > 1) if how in ("hstack", "column_stack") else axis) % rank
        shape = replaced(rows.shape[1:], place, rows.shape[0] * rows.shape[place + 1])
        return rows.moveaxis(0, place).reshape(*shape)

    def _give(self, node: Node, x: Array) -> None:
        b, result = self._b, node.results
        dtype = np.dtype(type_of(result) if is_expr(result) else result.dtype)
        x = x if dtype.kind == "c" else x.real
        if is_expr(result):
            b.append(OPS["item"], (x.astype(dtype),), result)
            return
        x = (b.unboxed if result.scalar else b.boxed)(b.copy(x, result.dtype))
        b.append(OPS["copy"] if not result.scalar else OPS["positive"], (x,), result, sizes=node.sizes)
