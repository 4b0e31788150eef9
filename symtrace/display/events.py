"""Why a jitted function traced again, or ran eagerly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from symtrace.display.remedies import has_own_remedy, remedy
from symtrace.recorder import Line
from symtrace.symbolic.guards import GuardFailure


@dataclass(frozen=True)
class Mismatch:
    """The first guard of one graph that a call failed, and the values which that graph was traced on."""

    graph: int
    failure: GuardFailure
    traced_on: Mapping[str, Any]
    inside: bool  # the guard is in the middle of the graph

    @property
    def remedy(self) -> str:
        reason = self.failure.guard.reason
        return remedy(reason) if has_own_remedy(reason) else ""

    def rows(self) -> list[tuple[str, str]]:
        guard = self.failure.guard
        rows = [
            ("needs", str(guard)),
            ("traced", GuardFailure(guard, self.traced_on).describe_values()),
            ("got", self.failure.describe_values()),
            ("because", (guard.culprit or guard.line).quoted()),
            ("remedy", self.remedy),
        ]
        return [row for row in rows if row[1]]


@dataclass(frozen=True)
class Event:
    title: str
    mismatches: Sequence[Mismatch] = ()
    cause: str = ""
    line: Line | None = None  # the one that stays in Python
    is_trace: bool = False
