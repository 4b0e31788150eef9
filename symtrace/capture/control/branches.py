"""Traces both sides of a branch into a `cond`, and merges the variables that they leave."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from symtrace.capture import kinds
from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.bytecode.flow import NoRegion
from symtrace.capture.control.carries import Variables, operand_of
from symtrace.capture.control.regions import record_region
from symtrace.capture.control.side_effects import Stores
from symtrace.capture.state.forms import (
    Dead,
    Frame,
    Layout,
    exists_before,
    filler,
    forms_of,
    same_size,
    shared_parts,
)
from symtrace.capture.state.loading import State
from symtrace.core import effects
from symtrace.ir.program import Node, Region
from symtrace.recorder import Line, at
from symtrace.symbolic.checking import negated
from symtrace.symbolic.scalars import is_number, number_type, select

_MAX_DEPTH = 48  # generated code can be indented only so far


class Raised(dict[Any, Any]):
    """The frame with which a side began, if it has ended in an error."""


def trace_sides(
    state: State,
    condition: Any,
    sides: Sequence[Callable[[], Frame]],
    line: Line,
    give_up: Callable[[], NoReturn] | None = None,
) -> Frame:
    """With `give_up`, which is to have the branch traced another way, the sides may store."""
    tracer, env, plan = state.tracer, state.env, state.tracer.plan
    if env.region_depth >= _MAX_DEPTH:
        raise NoRegion("branches are nested too deeply", line)
    first_symbol, contexts = len(env.roles), (tracer.errstate, list(tracer.with_blocks))
    bodies, frames, stores = [], [], Stores(state)
    plan.branch_depth += bool(give_up)
    try:
        for holds, side in zip((condition, negated(condition)), sides, strict=True):
            with tracer.region(holds.expr) as nodes:
                env.assume(holds.expr)
                frames.append(side())
            bodies.append(nodes)
            if give_up:
                stores.end_side()
            if (tracer.errstate, tracer.with_blocks) != contexts:
                raise NoRegion("a branch leaves a `with` block", line)
    finally:
        plan.branch_depth -= bool(give_up)
        if give_up:
            stores.restore()
    have_raised = [type(frame) is Raised for frame in frames]
    if all(have_raised):
        raise NoRegion("both sides of a branch raise", line)
    with at(line):
        if give_up:
            stores.add_to(frames, have_raised, give_up)
        for raised, other in zip(frames, frames[::-1], strict=True):
            if type(raised) is Raised:
                kept = {
                    name: value for name, value in other.items() if _is_older(value, raised.get(name, Dead))
                }
                raised.clear()
                raised.update(kept)
        merged = _merge(state, condition, bodies, frames, first_symbol)
    stores.take_from(merged)
    return merged


def _is_older(value: Any, before: Any) -> bool:
    """Whether the side that has not raised left this as it was, so that it need not pass through."""
    return value is before or type(value) is Dead or kinds.is_constant(value)


def _merge(
    state: State, condition: Any, bodies: list[list[Node]], frames: list[Frame], first_symbol: int
) -> Frame:
    merged, results = {}, Variables(state, "cond")
    passed: list[list[Any]] = [[], []]

    def varies(*sizes: Any) -> bool:
        return not (all(exists_before(state, n, first_symbol) for n in sizes) and same_size(state, *sizes))

    def merge_items(a: Any, b: Any) -> Any:
        a, b = (filler(state, y, first_symbol) if x is None else x for x, y in ((a, b), (b, a)))
        if a is b:
            return a
        if is_number(a) and number_type(a) in (int, bool):
            is_formula = all(exists_before(state, n, first_symbol) for n in (a, b))
            if is_formula and (not any(bodies) or type(a) is type(b) in (int, bool)):
                return _selected(condition, a, b)
        results.add_either(a, b, varies)
        passed[0].append(operand_of(state, a))
        passed[1].append(operand_of(state, b))
        return results.held[-1]

    for name in frames[0] | frames[1]:
        a, b = (frame.get(name, Dead(UNBOUND)) for frame in frames)
        if a is b or (type(a) is Dead and a.value is b):
            merged[name] = b
        elif type(b) is Dead and b.value is a:
            merged[name] = a
        elif type(a) is Dead and type(b) is Dead:
            merged[name] = a if a.value is b.value else Dead(UNBOUND)
        else:
            layout = Layout(state, name, [a, b], shared_parts(a, b))
            if len(forms_of(a)) == len(forms_of(b)) == 1:
                layout.is_tagged = False  # the condition itself says which it is
            items = list(map(merge_items, layout.packed(a), layout.packed(b)))
            merged[name] = layout.unpacked(iter(items), [condition, negated(condition)])
    if any(bodies) or results.held:
        regions = [Region([], nodes, operands) for nodes, operands in zip(bodies, passed, strict=True)]
        record_region(
            state, effects.COND, [operand_of(state, condition)], regions, results.operands, results.sizes
        )
    return merged


def _selected(condition: Any, a: Any, b: Any) -> Any:
    if number_type(a) is int:
        return select(condition, a, b)
    if type(b) is bool:
        return negated(condition) | a if b else condition & a
    return (condition & a) | (negated(condition) & b)
