"""Sorts only the end that is read, as in `np.sort(x)[:, :k]`."""

from collections import defaultdict
from dataclasses import replace
from itertools import dropwhile, takewhile
from typing import Any

import numpy as np

from symtrace.ir.details import At, Slice
from symtrace.ir.op import Op
from symtrace.ir.program import Node, Program, Value, symbols_in, walk
from symtrace.numpy_ops.indexing import GETITEM

_SHORTEST = 256  # NumPy sorts a shorter row as quickly as it partitions one


def sort_end_in_place(a: Any, axis: int, start: int, length: int) -> None:
    size, stop = a.shape[axis], start + length
    if size < _SHORTEST or not length or min(stop, size - start) > size // 4:
        a.sort(axis)
        return
    is_head = stop < size - start
    a.partition(stop - 1 if is_head else start, axis)
    np.moveaxis(a, axis, 0)[slice(stop) if is_head else slice(start, None)].sort(0)


def _sort_end(a: Any, axis: int, start: int, length: int) -> Any:
    sort_end_in_place(out := a.copy(order="K"), axis, start, length)
    return out


SORT_END = Op("sort_end", _sort_end, parameters=("a", "axis", "start", "length"))
"""A sort of which only `length` elements from `start` on need be right."""


def with_partial_sorts(program: Program) -> Program:
    sorts = {node.results: node for node in program.nodes if node.op.name == "sort" and node.guard is None}
    if not sorts:
        return program
    users: dict[Value, list[Node]] = defaultdict(list)
    for node in walk(program.nodes):
        for value in node.reads():
            users[value].append(node)
    # Whatever holds a view can reach the rest through it.
    seen = [
        *program.escaping_values(),
        *(v for n in walk(program.nodes) if n.op.sees_layout for v in n.reads()),
    ]
    kept = {buffer for value in seen for buffer in value.buffers}
    candidates = ((node, users[made]) for made, node in sorts.items() if kept.isdisjoint(made.buffers))
    changes = {node: _partial(node, own[0], program) for node, own in candidates if len(own) == 1}
    if not any(changes.values()):
        return program
    return replace(program, nodes=[changes.get(node) or node for node in program.nodes])


def _partial(sort: Node, user: Node, program: Program) -> Node | None:
    a, axis, *others = (*sort.args, *sort.kwargs.values(), -1)
    if type(a) is not Value or type(axis) is not int or len(others) > 1 or not set(sort.kwargs) <= {"axis"}:
        return None
    if user.op is not GETITEM or user.details.index is None or a.dtype.kind not in "iuf" or not a.ndim:
        return None
    between = takewhile(
        lambda node: node is not user, dropwhile(lambda node: node is not sort, program.nodes)
    )
    if any(node.writes or node.op.effect or node.regions for node in between):
        return None  # The bounds are computed early, and that may raise.
    entry = [entry for entry in user.details.index if entry is not None][axis]
    start, step, length = Slice(entry.position, 1, 1) if isinstance(entry, At) else entry
    if step != 1 or not all(symbol in program.symbols for symbol in symbols_in([start, length])):
        return None
    return replace(sort, op=SORT_END, args=(a, axis, start, length), kwargs={})
