"""Proves that the iterations of a loop may run in any order, and so on several threads."""

from collections.abc import Collection
from typing import Any

from symtrace.core import effects
from symtrace.ir.op import Raises
from symtrace.ir.program import Buffer, Node, Value, walk
from symtrace.loops.ir.storage import plain
from symtrace.numpy_ops.indexing import GETITEM, SETITEM
from symtrace.symbolic.expressions import is_expr


def is_independent(loop: Node, shared: Collection[Buffer]) -> bool:
    """Whether each iteration has its own slab of every array that is written, and hands nothing on.

    After an error, later iterations may have run. That must not show in `shared` memory.
    """
    if loop.op is not effects.FORI_LOOP or loop.results or plain(loop.args[2]) != 1:
        return False
    (body,) = loop.regions
    nodes, index = list(walk(body.nodes)), body.parameters[0]
    written = {buffer for node in nodes for value in node.writes for buffer in value.buffers}
    arrays = [value for value in loop.reads() if not written.isdisjoint(value.buffers)]
    buffers = [buffer for array in arrays for buffer in array.buffers]
    if not arrays or len(set(buffers)) < len(buffers):
        return False
    may_fail = any(node.raises is not Raises.NEVER or node.guard for node in nodes if not node.regions)
    if any(node.op.effect or node.op.custom for node in nodes) or (may_fail and set(buffers) & set(shared)):
        return False
    return all(_has_slabs(array, nodes, index) for array in arrays)


def _has_slabs(array: Value, nodes: list[Node], index: Any) -> bool:
    """Whether all that use the array pick the loop's `index` along one of its axes."""
    axes = set(range(array.ndim))
    for node in nodes:
        if node.regions:
            handed_on = (*node.args, *(result for region in node.regions for result in region.results))
            if any(operand is array for operand in handed_on):
                return False
        elif array in node.reads():
            if (
                node.op not in (GETITEM, SETITEM)
                or node.args[0] is not array
                or node.reads().count(array) > 1
            ):
                return False
            axes &= _axes_indexed_by(index, node.args[1])
    return bool(axes)


def _axes_indexed_by(index: Any, key: Any) -> set[int]:
    axes = set()
    for axis, part in enumerate(key if type(key) is tuple else (key,)):
        if not (type(part) in (slice, int) or (is_expr(part) and part.is_integer)):
            break  # It may take no axis, or several.
        if is_expr(part) and part == index:
            axes.add(axis)
    return axes
