"""Traces a function as often as it takes to settle which of its loops are regions."""

from symtrace.capture.bytecode.flow import Cause
from symtrace.capture.recording.evaluator import ProgramFailed
from symtrace.capture.recording.plan import Plan
from symtrace.capture.recording.tracer import Tracer
from symtrace.errors import GuardError, UndecidableError
from symtrace.recorder import Line


def check_guards_inside(tracer: Tracer) -> None:
    """Runs the graph on the example, if a loop in it has guards that the example itself might fail."""
    if any(tracer.plan.made.values()) and not tracer.plan.is_spoiled:
        try:
            tracer.evaluator.advance()
        except ProgramFailed as failure:
            if isinstance(failure.error, GuardError):
                raise


def learn_from(plan: Plan, error: BaseException, definition: Line) -> None:
    """Gives up on the loops that may be to blame for the error that ended a pass."""
    if plan.is_spoiled:
        return
    failed = [failure.guard for failure in error.failures] if isinstance(error, GuardError) else []
    for site, guards in plan.made.items():
        for guard in set(failed).intersection(guards):
            plan.give_up(site, Cause(f"some iteration does not have {guard}", guard.line))
        if isinstance(error, UndecidableError):
            plan.give_up(site, Cause("a value that it computes is needed", definition))
