"""Under `jit` nothing is undone, so no guard inside a graph may come after anything that could be noticed."""

from typing import Any

from symtrace.capture.recording.tracer import Tracer
from symtrace.core import effects
from symtrace.ir.program import Node, before_effects, symbols_in, walk
from symtrace.recorder import Line, Spot, at, refuse

_TOO_LATE = "after something has been written, printed or drawn"


def refuse_guards_after_effects(tracer: Tracer) -> None:
    unnoticed = before_effects(tracer.nodes)
    for node in walk(tracer.nodes):
        if node.guard is not None and node not in unnoticed:
            problem = f"it takes a check in mid-graph ({node.guard}) {_TOO_LATE}"
            refuse_at(node, problem, "Do that after this line, or on a copy.")
    if tracer.last_protected is not None and tracer.nodes:
        place, line = tracer.last_protected
        if (last := tracer.nodes[min(place, len(tracer.nodes) - 1)]) not in unnoticed:
            problem = f"an error here would be handled, {_TOO_LATE}"
            refuse_at(last, problem, "Move the `try` or `with` out of the function.", line)


def refuse_guards_after_the_irreversible(tracer: Tracer) -> None:
    """Where a failed guard is undone and the call tried again, it must find all as it was.

    A derivative has no eager form to leave the call to, so it may check the sizes of a custom op's result.
    """
    first, sizes = None, set[Any]()
    for node in walk(tracer.nodes):
        sizes.update(node.sizes if tracer.is_transformed else ())
        is_check = node.guard is not None and node.guard.kind == "data" and node.op is effects.GUARD
        is_check &= not node.is_optional  # A copy of one that has passed.
        if first and is_check and not sizes.issuperset(filter(tracer.env.is_run_time, symbols_in(node.args))):
            problem = f"it takes a check in mid-graph ({node.guard}) after {first}, which cannot be undone"
            refuse_at(node, problem, "Use np.where or st.cond, or let jit fall back.")
        if node.op.custom:
            first = first or f"the custom op {node.op.name}"
        elif node.op is effects.NEW_GENERATOR and all(seed is None for seed in node.args[1:]):
            first = first or "making a generator with no seed"


def refuse_at(node: Node, problem: str, remedy: str, line: Line | None = None) -> None:
    """Blames the calls that led to the node, and its own line or this one."""
    with at(line := line or node.line):
        refuse(problem, remedy, where=[*(node.call.spots() if node.call else ()), Spot(line)])
