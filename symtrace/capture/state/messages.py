"""An error that a proxy raises has the eager call's type, but not its words."""

import os

from symtrace.capture.bytecode.instrument import is_instrumented
from symtrace.capture.bytecode.tracebacks import entries_of, is_a_traced_raise, line_of
from symtrace.capture.state.loading import State
from symtrace.errors import TraceError
from symtrace.recorder import OWN_FOLDER, user_line

# What passes through capture alone, and through no proxy, is Python's own error.
_CAPTURE_FOLDER = os.path.join(OWN_FOLDER, "capture", "")
_PROXIES_FOLDER = os.path.join(_CAPTURE_FOLDER, "proxies", "")


def note_reading(state: State, error: BaseException) -> None:
    """Traced code reads the message. That is refused at the end, unless the function goes on to raise."""
    for inner in error.args:
        if isinstance(inner, BaseException) and inner is not error:
            note_reading(state, inner)
    if _may_be_reworded(error):
        state.env.unanswered = state.env.unanswered or TraceError(
            f"the message of the {type(error).__name__} is used, which a trace words differently.\n"
            f"  at {user_line().quoted()}\n  raised at {line_of(error)}\n"
            "Write a message of your own, or test for the problem beforehand."
        )


def _may_be_reworded(error: BaseException) -> bool:
    if isinstance(error, (KeyError, StopIteration)) or not (entries := list(entries_of(error))):
        return False
    if is_a_traced_raise(entries[-1]):
        return False
    if isinstance(error, (TypeError, AttributeError)):
        return True  # these name the classes of proxies
    for entry in reversed(entries):
        code = entry.tb_frame.f_code
        if is_instrumented(code):
            break
        file = code.co_filename
        if file.startswith(_PROXIES_FOLDER if file.startswith(_CAPTURE_FOLDER) else OWN_FOLDER):
            return True
    return False
