"""Tracebacks of traced code, as its author expects to see them."""

from collections.abc import Iterator
from types import TracebackType

from symtrace.recorder import OWN_FOLDER, Line, user_line


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next


def _is_users(entry: TracebackType) -> bool:
    return not entry.tb_frame.f_code.co_filename.startswith(OWN_FOLDER)


def without_hooks(error: BaseException) -> BaseException:
    """Drops symtrace's frames from the traceback, except the one that raised."""
    kept = None
    for entry in reversed(list(_entries(error))):
        if kept is None or _is_users(entry):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return error.with_traceback(kept)


def line_of(error: BaseException) -> Line:
    """The innermost line of the user's that the error passed through."""
    lines = [Line(e.tb_frame.f_code.co_filename, e.tb_lineno) for e in _entries(error) if _is_users(e)]
    return lines[-1] if lines else user_line()
