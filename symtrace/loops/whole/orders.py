"""Follows the arrays that leave a whole loop back to where they are made.

The loop makes all its arrays in C order, so NumPy must do so for those.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from symtrace.core import effects
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Value, carries_of, walk
from symtrace.loops.fusion.speculation import only_if
from symtrace.loops.ir.statements import MakeView
from symtrace.loops.ir.strides import is_always_c, keeps_c_order


def _choices(loop: Node) -> dict[Any, list[Any]]:
    """What each carry or result of a branch may be."""
    choices: dict[Any, list[Any]] = defaultdict(list)
    for node in walk([loop]):
        if node.op.repeats:
            starts, returned, groups = carries_of(node)
            sources = [starts, returned]
        elif node.op is effects.COND:
            groups, sources = [node.results], [region.results for region in node.regions]
        else:
            continue
        for variables in groups:
            for variable, *options in zip(variables, *sources, strict=True):
                choices[variable] += options
    return choices


def sources_of(loop: Node, values: Iterable[Any], views: Iterable[MakeView]) -> set[Value]:
    """These, all that they may be, and all that those may be views of."""
    choices = _choices(loop) | {step.value: [step.view.array.label.value] for step in views}
    found, pending = set(), list(values)
    while pending:
        if type(value := pending.pop()) is Value and value not in found:
            found.add(value)
            pending += choices.get(value, ())
    return found


def must_be_in_c_order(loop: Node, calls: Collection[Node]) -> tuple[list[Value], set[Value]]:
    """The arrays from outside, and those from `calls` to Python, on which that depends.

    Raises `Unfusable` if none would do.
    """
    choices, given = _choices(loop), {made for node in calls for made in node.defines()}
    makers = {made: node for node in walk([loop]) if not node.regions for made in node.defines()}

    def is_swapped(value: Value) -> bool:
        return value in makers and _swaps_or_repeats(makers[value])

    # Each is an array, and whether an array that the loop makes takes its order from it.
    leaving = [*loop.results, *(value for node in calls for value in node.reads())]
    pending, seen, found = [(value, False) for value in leaving], set(), []
    while pending:
        value, is_copied = item = pending.pop()
        if type(value) is not Value or item in seen:
            continue
        # A vector passes no order on, but its stride shows that of an array that it is a view of.
        is_view = value in choices or (value in makers and makers[value].aliasing is not Aliasing.FRESH)
        if value.ndim < 2 and (is_copied or not value.ndim or not is_view):
            continue
        seen.add(item)
        if value in given:
            found += [value] * is_copied
        elif value in choices:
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
    return [value for value in found if value not in given], given.intersection(found)


def _not_broadcast(node: Node) -> list[Value]:
    """The operands of a ufunc that have the shape of its result."""
    ones = [size == 1 for size in node.results.shape]
    pairs = zip(node.args, node.details.stretched if node.op.ufunc else (), strict=False)
    arrays = (operand for operand, stretched in pairs if type(operand) is Value and not any(stretched or ()))
    return [array for array in arrays if [size == 1 for size in array.shape] == ones]


def _swaps_or_repeats(node: Node) -> bool:
    if node.aliasing is Aliasing.FRESH:
        return False
    moved = zip(node.details.source_axes or (), getattr(node.results, "shape", ()), strict=False)
    axes = [axis for axis, size in moved if axis is not None and size != 1]
    return node.op.name.endswith(("broadcast_to", "sliding_window_view")) or axes != sorted(axes)
