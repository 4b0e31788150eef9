"""A whole loop makes all its arrays in C order. This finds when NumPy does so for those that leave it."""

from collections import defaultdict
from typing import Any

from symtrace.core import effects
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Value, carries_of, walk
from symtrace.loops.fusion.speculation import only_if
from symtrace.loops.ir.strides import is_always_c, keeps_c_order


def must_be_in_c_order(loop: Node) -> list[Value]:
    """The arrays from outside the loop on which that depends. Raises `Unfusable` if none would do."""
    makers: dict[Value, Node] = {}
    choices: dict[Any, list[Any]] = defaultdict(list)  # what a carry or a branch's result may be
    for node in walk([loop]):
        if node.op in effects.BRANCHES:
            groups, sources = [node.results], [region.results for region in node.regions]
        elif node.regions:
            starts, returned, groups = carries_of(node)
            sources = [starts, returned]
        else:
            makers.update((made, node) for made in node.defines() if type(made) is Value)
            continue
        for variables in groups:
            for variable, *options in zip(variables, *sources, strict=True):
                choices[variable] += options

    def is_swapped(value: Value) -> bool:
        return value in makers and _swaps_or_repeats(makers[value])

    # Each is an array, and whether an array that the loop makes takes its order from it.
    pending, seen, found = [(result, False) for result in loop.results], set(), []
    while pending:
        value, is_copied = item = pending.pop()
        if type(value) is not Value or value.ndim < 2 or item in seen:
            continue
        seen.add(item)
        if value in choices:
            pending += [(choice, is_copied) for choice in choices[value]]
        elif (maker := makers.get(value)) is None:
            if is_copied:
                found.append(value)
        elif maker.aliasing is not Aliasing.FRESH:
            only_if(not (is_copied and is_swapped(value)))
            pending.append((maker.args[0], is_copied))
        elif not is_always_c(maker):
            only_if(keeps_c_order(maker))
            # Where operands disagree, as in `p + p.T`, C order wins.
            whole = [v for v in _not_broadcast(maker) if not is_swapped(v)]
            pending += [(v, True) for v in whole[:1] or maker.reads()]
    return found


def _not_broadcast(node: Node) -> list[Value]:
    """The operands of a ufunc that have the shape of its result."""
    ones = [size == 1 for size in node.results.shape]
    pairs = zip(node.args, node.details.stretched if node.op.ufunc else (), strict=False)
    arrays = (operand for operand, stretched in pairs if type(operand) is Value and not any(stretched or ()))
    return [array for array in arrays if [size == 1 for size in array.shape] == ones]


def _swaps_or_repeats(node: Node) -> bool:
    if node.aliasing is Aliasing.FRESH:
        return False
    axes = [axis for axis in node.details.source_axes or () if axis is not None]
    return node.op.name == "broadcast_to" or axes != sorted(axes)
