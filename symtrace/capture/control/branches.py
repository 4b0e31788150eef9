"""Traces both sides of a branch into a `cond`, and merges the variables that they leave."""

from collections.abc import Callable, Sequence
from typing import Any

from symtrace.capture import kinds
from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.bytecode.flow import NoRegion
from symtrace.capture.control.carries import Variables, operand_of
from symtrace.capture.control.changes import Heap
from symtrace.capture.control.records import Records, rebuilt
from symtrace.capture.control.regions import record_region
from symtrace.capture.state.forms import (
    Dead,
    Frame,
    Layout,
    exists_before,
    filler,
    forms_of,
    is_formula,
    same_size,
    shared_parts,
)
from symtrace.capture.state.loading import State
from symtrace.core import effects
from symtrace.ir.op import Op
from symtrace.ir.program import Node, Region
from symtrace.recorder import at
from symtrace.symbolic.checking import negated
from symtrace.symbolic.expressions import TRUE
from symtrace.symbolic.scalars import is_number, number_type, select

_MAX_DEPTH = 48  # generated code can be indented only so far
RAISED = ".raised"


class Raised(dict[Any, Any]):
    """The frame with which a side began, if it has ended in an error."""


def trace_sides(state: State, condition: Any, sides: Sequence[Callable[[], Frame]], heap: Heap) -> Frame:
    tracer, env, line = state.tracer, state.env, heap.line
    if env.region_depth >= _MAX_DEPTH:
        raise NoRegion("branches are nested too deeply", line)
    first_symbol, contexts = len(env.roles), (tracer.errstate, list(tracer.with_blocks))
    bodies, frames, changes = [], [], []
    state.cleanups.hold()
    for holds, side in zip((condition, negated(condition)), sides, strict=True):
        with tracer.region(holds.expr) as nodes:
            env.assume(holds.expr)
            frames.append(side())
            state.cleanups.hold()
        bodies.append(nodes)
        changes.append(heap.take())
        if (tracer.errstate, tracer.with_blocks) != contexts:
            raise NoRegion("a branch leaves a `with` block", line)
    going_on = [changed for frame, changed in zip(frames, changes, strict=True) if type(frame) is not Raised]
    if not going_on:
        raise NoRegion("both sides of a branch raise", line)
    heap.require_one_order(going_on[0], going_on[-1])
    with at(line):
        for frame, changed in zip(frames, changes, strict=True):
            if type(frame) is not Raised:
                frame.update({p: heap.before(p) for p in going_on[0] | going_on[-1] if p not in changed})
                frame.update(changed)
        return heap.put(merge(state, effects.COND, condition, bodies, frames, heap, first_symbol))


def _keep_older(raised: Frame, other: Frame) -> None:
    """What the side that has not raised left as it was need not pass through."""
    kept = {
        name: value
        for name, value in other.items()
        if value is raised.get(name, Dead) or type(value) is Dead or kinds.is_constant(value)
    }
    raised.clear()
    raised.update(kept)


def merge(
    state: State,
    op: Op,
    operand: Any,
    bodies: list[list[Node]],
    frames: list[Frame],
    heap: Heap,
    first_symbol: int,
) -> Frame:
    """Records a `cond` on `operand`, or a `try` that catches it. A `try` also says whether it has RAISED."""
    merged, results = {}, Variables(state, "cond")
    passed: list[list[Any]] = [[], []]
    condition = operand if op is effects.COND else True
    is_bare = not any(bodies)
    for frame, other in zip(frames, frames[::-1], strict=True):
        if type(frame) is Raised:
            _keep_older(frame, other)
    records = [Records(state, heap, frame) for frame in frames]

    def varies(*sizes: Any) -> bool:
        return not (all(exists_before(state, n, first_symbol) for n in sizes) and same_size(state, *sizes))

    def result(a: Any, b: Any) -> Any:
        results.add_either(a, b, varies)
        passed[0].append(operand_of(state, a))
        passed[1].append(operand_of(state, b))
        return results.held[-1]

    def fill(body: list[Node], like: Any) -> Any:
        """Only the side that lacks an array makes its filler, and first, since it may end in an error."""
        if not getattr(like, "ndim", 0):
            return filler(state, like, first_symbol)
        with state.tracer.region(TRUE) as nodes:
            made = filler(state, like, first_symbol)
        body[:0] = nodes
        return made

    def merge_items(a: Any, b: Any) -> Any:
        a, b = fill(bodies[0], b) if a is None else a, fill(bodies[1], a) if b is None else b
        if a is b:
            return a
        if is_number(a) and number_type(a) in (int, bool):
            needs_no_region = is_bare or type(a) is type(b) in (int, bool)
            if needs_no_region and all(is_formula(state, n, first_symbol) for n in (a, b)):
                return _selected(condition, a, b)
        return result(a, b)

    for name in frames[0] | frames[1]:
        a, b = (frame.get(name, Dead(UNBOUND)) for frame in frames)
        if a is b or (type(a) is Dead and a.value is b):
            merged[name] = b
        elif type(b) is Dead and b.value is a:
            merged[name] = a
        elif type(a) is Dead and type(b) is Dead:
            merged[name] = a if a.value is b.value else Dead(UNBOUND)
        else:
            older = shared_parts(a, b)
            a, b = records[0].flattened(a, older), records[1].flattened(b, older)
            if (stale := heap.stale_for(name, [a, b], older)) is not None:
                merged[name] = stale
                continue
            layout = Layout(state, name, [a, b], older)
            if len(forms_of(a)) == len(forms_of(b)) == 1:
                layout.is_tagged = False  # the condition itself says which it is
            items = list(map(merge_items, layout.packed(a), layout.packed(b)))
            merged[name] = rebuilt(state, layout.unpacked(iter(items), [condition, negated(condition)]))
    if op is effects.TRY:
        merged[RAISED] = result(False, True)
    if any(bodies) or results.held:
        regions = [Region([], nodes, operands) for nodes, operands in zip(bodies, passed, strict=True)]
        record_region(state, op, [operand_of(state, operand)], regions, results.operands, results.sizes)
    return merged


def _selected(condition: Any, a: Any, b: Any) -> Any:
    if number_type(a) is int:
        return select(condition, a, b)
    if type(b) is bool:
        return negated(condition) | a if b else condition & a
    return (condition & a) | (negated(condition) & b)
