"""Where walks begin: at a loop that instrumented code offers, or at a call inside a loop's region."""

import inspect
import types
from collections.abc import Mapping
from typing import Any

from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.bytecode.flow import Cause, Flow, NoRegion
from symtrace.capture.bytecode.handover import Offer
from symtrace.capture.bytecode.splitting import END, Ending
from symtrace.capture.control.statements import BELOW, only_packs
from symtrace.capture.control.walker import RESULT, Walker, items_of, site_of
from symtrace.capture.proxies.iterators import unrolled
from symtrace.capture.state.forms import Frame, decided
from symtrace.capture.state.loading import State
from symtrace.recorder import at


def take_loop(
    state: State,
    offer: Offer,
    iterable: Any,
    filled: Any,
    cells: tuple[types.CellType, ...],
    caller: types.FrameType,
) -> tuple[int | None, Any]:
    """The number of the target to go on from, with its values. Or None, with the iterable to unroll."""
    loop, plan = offer.loop, state.tracer.plan
    if loop.filled is not None and not state.tracer.may_change_objects:
        return None, iterable
    if loop.is_for and items_of(state, loop, iterable) is None:
        return None, iterable
    site = site_of(state, loop)
    if site not in plan.causes and (line := state.tracer.handler()) is not None:
        plan.causes[site] = Cause("an error in it may be handled", line)
    walker = Walker(state, offer.flow, caller.f_globals, cells)
    walker.offered = loop
    if site not in plan.causes:
        if not state.env.region_depth:
            plan.begin_nest()
        state.unrepeatable_steps += 1
        state.cleanups.hold()
        frame = _frame(offer.flow, caller.f_locals)
        frame |= dict.fromkeys(range(loop.base), BELOW) | ({loop.base: iterable} if loop.is_for else {})
        frame |= {} if loop.filled is None else {loop.filled: filled}
        with plan.walk_of(offer.flow):
            if (outcome := walker.attempt(loop, lambda: _walk(walker, offer, frame))) is not None:
                return outcome  # type: ignore[no-any-return]
        walker.statements.fill_cells(frame)
        if not plan.walking:
            plan.restart_if_early()
    walker.note_unrolled(loop)
    return None, unrolled(iterable, plan.causes[site].as_reason())


def _frame(flow: Flow, bound: Mapping[str, Any]) -> Frame:
    return {name: bound.get(name, UNBOUND) for name in (*flow.variables, *flow.cells)}


def _walk(walker: Walker, offer: Offer, frame: Frame) -> tuple[int, Any]:
    loop, live = offer.loop, offer.flow.live
    target, after = walker.outermost(loop, lambda: walker.run(loop.start, frame, until=offer.targets))
    if target not in offer.targets:
        raise NoRegion("it is left from inside a `with` block", loop.head.line)
    with at(loop.head.line):
        cells = {
            name: decided(after.get(name, UNBOUND), name) for name in offer.flow.cells if name in live[target]
        }
        walker.statements.fill_cells(cells)
        values = tuple(decided(after.get(name, UNBOUND), name) for name in offer.targets[target])
        return list(offer.targets).index(target), decided(after[RESULT]) if target is END else values


def walk_call(
    state: State, flow: Flow, function: types.FunctionType, args: Any, kwargs: Any, is_root: bool
) -> Any:
    """Calls a function so that its branches can become regions too.

    The result may be a Choice, and that of the traced function itself may be a tuple of them.
    """
    # What the code takes counts, not what the attributes that a decorator has set say of it.
    bare = types.FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    arguments = inspect.signature(bare).bind(*args, **kwargs)
    arguments.apply_defaults()
    cells = [*(types.CellType() for _ in flow.cells), *(function.__closure__ or ())]
    walker = Walker(state, flow, function.__globals__, cells)
    returns = [block for block in flow.blocks if block.ending is Ending.RETURN]
    if is_root and len(returns) == 1 and only_packs(returns[0]):
        walker.statements.packing = returns[0]
    if not state.env.region_depth:
        state.unrepeatable_steps += 1
        state.cleanups.hold()
    with state.tracer.plan.walk_of(flow):
        _, after = walker.run(flow.blocks[0], _frame(flow, arguments.arguments))
    walker.statements.fill_cells({name: after.get(name, UNBOUND) for name in flow.cells})
    return after[RESULT]
