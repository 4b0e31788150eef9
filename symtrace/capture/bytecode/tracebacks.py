"""Tracebacks of traced code, as its author expects to see them."""

import contextlib
import dis
import itertools
import os
import signal
from collections.abc import Iterator
from types import TracebackType

from symtrace.capture.bytecode.instrument import is_instrumented
from symtrace.recorder import OWN_FOLDER, Line, refuse, user_line

_FOLDER = os.path.dirname(__file__)


def entries_of(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next


def is_users(entry: TracebackType) -> bool:
    return not entry.tb_frame.f_code.co_filename.startswith(OWN_FOLDER)


def _number(entry: TracebackType) -> int:
    """The compiler gives some jumps no line."""
    return entry.tb_lineno or entry.tb_frame.f_code.co_firstlineno


def without_hooks(error: BaseException) -> BaseException:
    """Drops symtrace's frames from the traceback, except the one that raised."""
    kept = None
    for entry in reversed(list(entries_of(error))):
        if kept is None or is_users(entry):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, _number(entry))
    return error.with_traceback(kept)


def chain_of(error: BaseException | None, end: BaseException | None) -> list[BaseException]:
    """The error, and those that were being handled as it came, up to `end`."""
    chain: dict[int, BaseException] = {}
    while error is not None and error is not end and id(error) not in chain:
        chain[id(error)], error = error, error.__context__
    return list(chain.values())


def forget_own_locals(errors: list[BaseException]) -> None:
    """symtrace's finished frames hold the arguments, and often the error: a cycle that would keep both."""
    for error in errors:
        for entry in itertools.filterfalse(is_users, entries_of(error)):
            with contextlib.suppress(RuntimeError):  # it is still running
                entry.tb_frame.clear()


def is_interrupt(error: BaseException | None) -> bool:
    """Whether it came from outside the program: from Ctrl-C, or from a handler of signals."""
    if error is None or not (entries := list(entries_of(error))):
        return False
    if isinstance(error, KeyboardInterrupt) and not is_a_traced_raise(entries[-1]):
        return True
    codes = [entry.tb_frame.f_code for entry in entries if is_users(entry)]
    untraced = [code for code in codes if not is_instrumented(code)]
    handlers = map(signal.getsignal, signal.valid_signals()) if untraced else ()
    return any(getattr(handler, "__code__", None) in untraced for handler in handlers)


def is_the_programs(error: BaseException) -> bool:
    """Whether the traced code has failed, and has not been stopped from outside or by symtrace."""
    is_usual = isinstance(error, (Exception, SystemExit))
    return (is_usual or is_a_traced_raise([*entries_of(error)][-1])) and not is_interrupt(error)


def keep_from_handler(error: BaseException) -> None:
    """Skips a handler that the call itself would not reach, or the graph would take that way every time."""
    if is_interrupt(error):
        raise error
    if _is_own_fault(error):
        refuse(f"symtrace has failed with {error!r}, which a handler would hide", "Report it.")


def _is_own_fault(error: BaseException) -> bool:
    """Whether symtrace has failed in a place where it raises nothing on the program's behalf."""
    files = [entry.tb_frame.f_code.co_filename for entry in entries_of(error)]
    is_assertion = isinstance(error, AssertionError) and any(f.startswith(OWN_FOLDER) for f in files[-1:])
    return is_assertion or (isinstance(error, Exception) and _FOLDER in map(os.path.dirname, files))


def is_at_a_raise(entry: TracebackType) -> bool:
    return dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


def is_a_traced_raise(entry: TracebackType) -> bool:
    return is_instrumented(entry.tb_frame.f_code) and is_at_a_raise(entry)


def line_of(error: BaseException) -> Line:
    """The innermost line of the user's that the error passed through."""
    lines = [Line(e.tb_frame.f_code.co_filename, _number(e)) for e in entries_of(error) if is_users(e)]
    return lines[-1] if lines else user_line()
