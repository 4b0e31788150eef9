"""What the traces of one jitted function, and of its parts, learn for one another."""

import itertools
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from symtrace.capture.bytecode.tracebacks import entries_of, is_users, line_of
from symtrace.capture.recording.budget import Effort
from symtrace.capture.recording.plan import Goal
from symtrace.capture.signature import Signature
from symtrace.capture.state.outside import CAPTURED_NUMBER
from symtrace.capture.trace import IsolatedCapture
from symtrace.display.events import Mismatch
from symtrace.errors import TraceError
from symtrace.jitting.cache import Entry
from symtrace.recorder import Spot, is_users_own, package_of
from symtrace.runtime.outcomes import broken_op
from symtrace.symbolic.guards import GuardFailure

C = TypeVar("C", bound=IsolatedCapture)


class Options(NamedTuple):
    backend: str
    fallback: bool
    max_graphs: int
    static: frozenset[str]


class Lessons:
    def __init__(self, signature: Signature) -> None:
        self.effort = Effort()  # of the present call
        self._volatile: set[str] = set()  # the captured numbers that have been seen to change
        self._broken_rules: set[str] = set()  # the ops whose results have been seen to contradict their rule
        self._refused_libraries: set[str] = set()
        self._home = signature.code.co_filename if signature.code else ""

    def new_capture(self, signature: Signature, goal: Goal, kind: type[C]) -> C:
        capture = kind(signature, self._volatile, goal, self.effort)
        capture.broken_rules, capture.refused_libraries = self._broken_rules, self._refused_libraries
        return capture

    def drops_rule(self, failure: GuardFailure | None) -> bool:
        """Whether this failure shows a rule to be wrong, so that a trace without it will differ."""
        name = broken_op(failure)
        if name is None or name in self._broken_rules:
            return False
        self._broken_rules.add(name)
        return True

    def mismatch(self, entry: Entry, values: tuple[Any, ...]) -> Mismatch | None:
        """Why this graph does not serve. A captured number that has changed will be symbolic from now on."""
        failures = entry.executable.failures(values)
        for failure in failures:
            if failure.guard.reason == CAPTURED_NUMBER:
                self._volatile.add(failure.guard.condition.paths()[0].label)
        return entry.mismatch(failures, values)

    def is_users(self, filename: str) -> bool:
        return is_users_own(filename, self._home)

    def is_of_refused_library(self, value: Any) -> bool:
        """For a module or an instance. NumPy and SciPy have much that can be traced besides."""
        kind = type(value)
        module = vars(value).get("__name__") if kind is ModuleType else getattr(kind, "__module__", None)
        package = str(module).partition(".")[0]
        return package in self._refused_libraries and package not in ("numpy", "scipy")

    def name_library(self, error: TraceError) -> None:
        """Moves a refusal from deep inside a library to the user's call, and keeps later traces out of it."""
        spots: Sequence[Spot] = error.spots
        for caller, callee in itertools.pairwise(spots):
            if (package := package_of(callee.line.filename)) not in (None, package_of(self._home)):
                name, what = callee.function.removesuffix(".__init__"), str(error).partition("\n")[0]
                error.args = (
                    f"{name} of the library {package} cannot be traced: {what}\n  at {caller.line.quoted()}\n"
                    "Call it outside the traced function and pass in its result.",
                )
                if package in sys.modules:
                    self._refused_libraries.add(package)
                return


def as_refusal(error: BaseException, remark: str = "") -> TraceError:
    """For an error that ended a trace. Python will raise it in its place, if it is the function's own."""
    if isinstance(error, TraceError):
        refusal = error
    else:
        notes = (
            " ".join(getattr(error, "__notes__", ())) or "Something there may not accept a symbolic value."
        )
        refusal = TraceError(
            f"tracing raised {type(error).__name__}{remark}.\n  at {line_of(error).quoted()}\n"
            f"{notes} The error was: {error}"
        )
    if not refusal.spots:
        refusal.spots = [
            Spot.of(entry.tb_frame, entry.tb_lasti) for entry in entries_of(error) if is_users(entry)
        ]
    return refusal
