"""The branches, loops and forks of a frozen graph that is called during a trace."""

from collections.abc import Callable
from typing import Any

from symtrace.capture.control import explicit_loops, forks, regions
from symtrace.capture.state.loading import State
from symtrace.core import effects
from symtrace.errors import GuardError
from symtrace.ir.program import Node, Region
from symtrace.recorder import refuse
from symtrace.symbolic.checking import negated, require

Run = Callable[[Region, Any], tuple[Any, ...]]
_MISFITS = (GuardError, ValueError, LookupError, ArithmeticError)


class _Body:
    """A region as a function. It is no closure, which the tracer would watch for changes."""

    def __init__(self, run: Run, region: Region) -> None:
        self.run, self.region = run, region
        self.is_test, self.start, self.step = False, 0, 1

    def __call__(self, *given: Any) -> Any:
        if len(given) == 2:
            given = self.start + given[0] * self.step, given[1]
        try:
            results = self.run(self.region, given)
        except _MISFITS as error:
            vars(error)["_region"] = self.region
            raise
        return results[0] if self.is_test else results


def inline_control(state: State, node: Node, args: tuple[Any, ...], run: Run) -> Any:
    """A region that cannot work with these operands is left out, under a guard that it is not entered."""
    if node.op is effects.TRY:
        refuse(
            "a graph that has a `try` is called while tracing", "Call the function that it was traced from."
        )
    bodies, unanswered = [_Body(run, region) for region in node.regions], state.env.unanswered
    try:
        return _traced(state, node, args, bodies)
    except _MISFITS as error:
        failed = next((body for body in bodies if body.region is vars(error).get("_region")), None)
        if failed is None or failed.is_test or node.op is effects.FORK:
            raise
        if node.op is effects.COND:
            entered = args[0] if failed is bodies[0] else negated(args[0])
        else:
            entered = bodies[0](args) if node.op is effects.WHILE_LOOP else _iterations(*args[:3]) > 0
        if not require(negated(entered), "the code under it does not fit these arguments"):
            raise
    state.env.unanswered = unanswered  # catching the error hides nothing, under that guard
    if node.op is effects.COND:
        return bodies[failed is bodies[0]]()
    return args if node.op is effects.WHILE_LOOP else args[3:]


def _traced(state: State, node: Node, args: tuple[Any, ...], bodies: list[_Body]) -> Any:
    if node.op is effects.COND:
        return regions.trace_cond(state, args[0], bodies[0], bodies[1], ())
    if node.op is effects.WHILE_LOOP:
        bodies[0].is_test = True
        return explicit_loops.trace_while(state, bodies[0], bodies[1], args)
    if node.op is effects.FORK:
        return forks.trace_fork(state, bodies[0], ())
    start, stop, step, *carried = args
    if step == 1:
        return explicit_loops.trace_fori(state, start, stop, bodies[0], tuple(carried))
    bodies[0].start, bodies[0].step = start, step
    return explicit_loops.trace_fori(state, 0, _iterations(start, stop, step), bodies[0], tuple(carried))


def _iterations(start: Any, stop: Any, step: Any) -> Any:
    return -((start - stop) // step)
