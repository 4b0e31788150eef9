"""The errors and the one warning that symtrace raises."""

from collections.abc import Sequence
from typing import Any


class SymtraceError(Exception):
    """The base of every error that symtrace itself raises."""


class GuardError(SymtraceError):
    """A graph does not fit its arguments, or an `st.check` is false.

    `failures` holds one `GuardFailure` for each guard that failed.
    """

    def __init__(self, message: str, failures: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)


class TraceError(SymtraceError):
    """The function does something that a graph could not reproduce."""

    spots: Sequence[Any] = ()  # where each frame of the traced code was, from the outermost in


class TypeRefusal(TraceError, TypeError):
    """A transformation meets an argument or a result of a type that it cannot take."""


class ValueRefusal(TraceError, ValueError):
    """A transformation meets sizes or axes that do not fit."""


class UndecidableError(TraceError):
    """Python needs a value that the trace does not have."""

    subject: Any = None  # the expression, if it is one


class LimitError(TraceError):
    """A trace is larger than a stated limit."""


class FormatError(SymtraceError):
    """A file is not a graph that this version can read."""


class FallbackWarning(UserWarning):
    """A jitted function ran eagerly. The message says why."""
