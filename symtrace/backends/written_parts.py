"""Which parts of its inputs a replay may have to restore. Other threads may be writing to the rest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from symtrace.ir.program import Buffer, Node, Program, Value, symbols_in, walk
from symtrace.ir.trees import leaves
from symtrace.symbolic.expressions import is_expr, type_of

_MAX_PARTS = 8

Key = tuple[Any, ...]


class _Part(NamedTuple):
    """A value lies in `array[keys[0]][keys[1]]...`, and if `is_exact`, is that very view."""

    array: Value
    keys: tuple[Key, ...] = ()
    is_exact: bool = True


def written_parts(program: Program, nodes: Sequence[Node]) -> dict[Value, list[tuple[Key, ...]]]:
    """For each input that `nodes` write, views that hold all the writes. No keys stand for all of it."""
    parts = {value: _Part(value) for value in program.inputs}
    writes: dict[Buffer, list[_Part | None]] = {}
    for node in walk(nodes):
        part = None
        if node.op.name in ("getitem", "setitem") and type(node.args[0]) is Value and node.args[0] in parts:
            part = _narrowed(program, parts[node.args[0]], node.args[1])
            if type(node.results) is Value:
                parts[node.results] = part
        for target in () if node.regions else node.writes:
            for buffer in target.buffers:
                writes.setdefault(buffer, []).append(part or parts.get(target))
    views: dict[Value, list[tuple[Key, ...]]] = {}
    for value in program.inputs:
        found = [part for buffer in value.buffers for part in writes.get(buffer, ())]
        keys = [part.keys if part and part.array is value else () for part in found]
        if keys:
            views[value] = keys if all(keys) and len(keys) <= _MAX_PARTS else [()]
    return views


def _narrowed(program: Program, part: _Part, key: Any) -> _Part:
    """Only by a key that gives a view, and is known before any node has run."""
    key = key if type(key) is tuple else (key,)
    is_basic = all(type(item) is slice or _is_known(program, item) for item in key)
    if not (part.is_exact and is_basic and all(_is_known(program, leaf) for leaf in leaves(key))):
        return part._replace(is_exact=False)
    has_ellipsis = any(item is Ellipsis for item in key)
    return part._replace(keys=(*part.keys, key if has_ellipsis else (*key, Ellipsis)))


def _is_known(program: Program, item: Any) -> bool:
    if type(item) is Value:
        return item.scalar and item.dtype.kind in "iu" and item in program.inputs
    if is_expr(item):
        return type_of(item) is int and all(symbol in program.symbols for symbol in symbols_in([item]))
    return item is None or item is Ellipsis or type(item) is int
