"""Why a jitted function traced again, or ran eagerly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from symtrace.display.remedies import has_own_remedy, remedy
from symtrace.symbolic.guards import GuardFailure


@dataclass(frozen=True)
class Mismatch:
    """The first guard of one graph that a call failed, and the values which that graph was traced on."""

    graph: int
    failure: GuardFailure
    traced_on: Mapping[str, Any]
    inside: bool  # the guard is in the middle of the graph

    def rows(self) -> list[tuple[str, str]]:
        guard = self.failure.guard
        rows = [
            ("needs", str(guard)),
            ("traced", GuardFailure(guard, self.traced_on).describe_values()),
            ("got", self.failure.describe_values()),
            ("because", guard.line.quoted()),
            ("remedy", remedy(guard.reason) if has_own_remedy(guard.reason) else ""),
        ]
        return [row for row in rows if row[1]]


@dataclass(frozen=True)
class Event:
    title: str
    mismatches: Sequence[Mismatch] = ()
    cause: str = ""
