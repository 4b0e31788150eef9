"""Finds the arrays and views that a loop's body can make on its first iteration, and keep for the others."""

from collections.abc import Sequence

from symtrace.ir.op import Aliasing
from symtrace.ir.program import OBJECT, Node, Region, Value, symbols_in
from symtrace.ir.trees import leaves
from symtrace.loops.ir.statements import Allocate, Attempt, Step
from symtrace.loops.ir.storage import buffers


def made_once(region: Region, steps: Sequence[Step]) -> list[Allocate | Node]:
    """Those of a body's `steps` that give the same on each iteration, and whose result none hands on."""
    if any(isinstance(step, Attempt) for step in steps):
        return []
    nodes = [step for step in steps if isinstance(step, Node)]
    varying = {*region.parameters, *region.sizes, *(made for node in region.nodes for made in node.defines())}
    handed_on = {value for value in region.results if type(value) is Value}
    handed_on.update(value for node in nodes if _may_keep_operands(node) for value in node.reads())
    escaping: set[object] = {buffer for value in handed_on for buffer in value.buffers}
    for step in reversed(steps):
        if isinstance(step, Allocate) and step.donor and not escaping.isdisjoint(buffers(step.array)):
            escaping |= buffers(step.donor)

    found: list[Allocate | Node] = []
    for step in steps:
        if isinstance(step, Allocate) and not step.donor:
            sizes = symbols_in(size.label for size in step.array.shape)
            if step.array.shape and varying.isdisjoint(sizes) and escaping.isdisjoint(buffers(step.array)):
                found.append(step)
        elif isinstance(step, Node) and _is_view(step) and step.results not in handed_on:
            taken = [*step.reads(), *symbols_in(step.operands())]
            if varying.isdisjoint(taken):
                varying.discard(step.results)
                found.append(step)
    return found


def _is_view(node: Node) -> bool:
    is_array = type(node.results) is Value and not node.results.scalar
    is_plain = not (node.sizes or node.guard or node.writes or _may_keep_operands(node))
    # An index may be an array, whose contents change.
    return node.aliasing is Aliasing.VIEW and is_array and is_plain and len(node.reads()) == 1


def _may_keep_operands(node: Node) -> bool:
    makes_object = any(type(made) is Value and made.dtype == OBJECT for made in leaves(node.results))
    is_opaque = node.op.effect or node.op.custom or node.aliasing is Aliasing.UNKNOWN
    return bool(is_opaque or node.regions or makes_object)
