"""Records the error that the side of a branch on data raises, where the goal allows it."""

from symtrace.capture.bytecode.tracebacks import entries_of, is_at_a_raise, is_users, line_of
from symtrace.capture.control.statements import Undecided
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import slots_in
from symtrace.classes import builtin_base
from symtrace.core import effects
from symtrace.core.table import apply
from symtrace.errors import SymtraceError
from symtrace.recorder import at

_SIGNALS = SymtraceError, StopIteration, AttributeError  # The interpreter catches the last two with no `try`.


def record_error(state: State, error: Exception) -> bool:
    """Makes a node of the user's own `raise`, if nothing in the trace could see the error. Says if it did."""
    last = list(entries_of(error))[-1]
    if not (is_users(last) and is_at_a_raise(last)) or not _can_be_made_again(error):
        return False
    if error is state.tracer.escaped:  # It came from a region inside this side, after steps that are gone.
        return False
    if isinstance(error, _SIGNALS) or state.tracer.handler() or state.cleanups.are_pending():
        return False
    _, args, *attributes = builtin_base(type(error)).__reduce__(error)
    with at(line_of(error)):
        apply(effects.RAISE, *state.tracer.export((type(error), args, dict(*attributes) | slots_in(error))))
    state.tracer.plan.has_merged = True
    return True


def _can_be_made_again(error: Exception) -> bool:
    """Not if it is tied to other errors."""
    context = error.__context__
    while isinstance(context, Undecided):
        context = context.__context__
    return context is None and not error.__suppress_context__ and not isinstance(error, ExceptionGroup)
