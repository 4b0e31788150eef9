"""Calls that no graph serves: when `jit` may run one eagerly, and what it does when it may not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace import libraries
from symtrace.backends.executable import Executable
from symtrace.backends.selection import serves
from symtrace.capture.signature import Signature
from symtrace.capture.state.outside import HANDLED_ERROR
from symtrace.capture.state.static import is_marked, without_marks
from symtrace.capture.trace import Capture
from symtrace.errors import TraceError
from symtrace.ir.program import Program
from symtrace.ir.trees import distinct_leaves
from symtrace.jitting.lessons import as_refusal
from symtrace.runtime.outcomes import MISS
from symtrace.symbolic.guards import GuardFailure

_ORDINARY = frozenset([np.ndarray, int, float, bool, str, type(None)])


class NoEagerForm(TraceError):
    """Raised by a function that only a graph can run, once it has found no error of the user's."""


@dataclass
class Failed:
    """A trace that ended in an error. If the eager call does not, the trace was at fault."""

    error: BaseException
    guards: Program

    def release(self) -> None:
        """The traceback leads to the frame that holds this: a cycle that would keep the arguments."""
        del self.error

    def as_refusal(self) -> TraceError:
        refusal = as_refusal(self.error, ", though the function itself does not")
        refusal.__cause__ = self.error
        return refusal


def has_foreign_arrays(
    values: tuple[Any, ...], capture: Capture | None, graphs: Sequence[Executable]
) -> bool:
    """Whether the call has another library's arrays, which NumPy would copy, detach or refuse.

    Captured ones are known from the call's own trace, if it had one, or else from the earlier graphs.
    """
    if capture is not None:
        met = capture.state.has_foreign_arrays
    else:
        inputs = (graph.arrays(values) for graph in graphs)
        met = any(libraries.is_foreign(array) for arrays in inputs for array in arrays.values())
    return met or any(map(_is_foreign_array, distinct_leaves(values)))


def is_ordinary(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a quick look finds no other library's array, and no mark of `st.static`."""
    for value in (*args, *kwargs.values()) if kwargs else args:
        if type(value) not in _ORDINARY and (is_marked(value) or _is_foreign_array(value)):
            return False
    return True


def replay_up_to_error(error: BaseException, capture: Capture, values: tuple[Any, ...], backend: str) -> None:
    """In place of an eager call, so that the writes, prints and draws before the error happen."""
    if capture.before_error is not None:
        executable = Executable(capture.before_error)
        place = executable.place(values, backend)
        replay = executable.replay("numpy" if serves("numpy", place) else backend, place)
        if type(attributes := replay.function(*values)) is dict:  # and not a Miss
            for name, value in attributes.items():
                BaseException.__setattr__(error, name, value)


def handled_error(signature: Signature) -> TraceError:
    return TraceError(
        f"{signature.name}() handles an error that these arguments cause, which takes an eager call.\n"
        f"  at {signature.definition.quoted()}\n"
        "Only NumPy's arrays allow that. Test for the case instead of catching it."
    )


def rejected_by_own_graph(
    signature: Signature, failure: GuardFailure | None, place: libraries.Place
) -> TraceError:
    if failure is not None and failure.guard.reason == HANDLED_ERROR:
        return handled_error(signature)
    where = failure or f"  at {signature.definition.quoted()}"
    return TraceError(
        f"{signature.name}() went another way with {place} than it did while tracing in NumPy.\n{where}\n"
        "If rounding decides a branch there, keep both sides with st.cond or st.while_loop."
    )


def for_marked_calls(guards: Callable[..., Any], marked: tuple[Any, ...]) -> Callable[..., Any]:
    """A refusal's guards, for the calls that have `st.static` where this one does."""
    marks = _marks_in(marked)
    return lambda *others: guards(*map(without_marks, others)) if _marks_in(others) == marks else MISS


def _marks_in(values: tuple[Any, ...]) -> list[bool]:
    return list(map(is_marked, distinct_leaves(values)))


def _is_foreign_array(value: Any) -> bool:
    exports = hasattr(type(value), "__dlpack__") and not isinstance(value, (np.ndarray, np.generic))
    return exports or libraries.is_foreign(value)
