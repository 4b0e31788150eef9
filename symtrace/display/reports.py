"""What users get that shows itself, as text or HTML: guards, failures and explanations."""

from collections.abc import Sequence
from dataclasses import dataclass

from symtrace.display.events import Event
from symtrace.display.listing import guard_lines
from symtrace.display.wording import counted
from symtrace.symbolic.guards import GuardFailure, Guards


class GraphGuards(Guards):
    """All of a graph's guards. At a prompt, the routine ones are only counted."""

    def __repr__(self) -> str:
        return "\n".join(guard_lines(self)) or "no guards"

    def _repr_html_(self) -> str:
        from symtrace.display.inspector.guards import guards_view

        return guards_view(self)


class Failures(list[GuardFailure]):
    """The guards that a call fails, with the values that they saw."""

    def __repr__(self) -> str:
        return f"{self._headline()}:\n" + "\n\n".join(map(str, self)) if self else "[]"

    def _headline(self) -> str:
        return f"{counted(len(self), 'guard')} fail{'s' * (len(self) == 1)}" if self else "No guard fails"

    def _repr_html_(self) -> str:
        from symtrace.display.inspector.reports import failures_view

        return failures_view(self._headline(), self)


@dataclass(frozen=True, repr=False)
class Explanation:
    """A report of each trace and fallback, as text or, in a notebook, as HTML."""

    headline: str
    events: Sequence[Event]

    def __str__(self) -> str:
        lines = [self.headline]
        for event in self.events:
            lines += ["", event.title, *(f"  {line}" for line in event.cause.splitlines())]
            for mismatch in event.mismatches:
                lines += [
                    f"  graph {mismatch.graph}",
                    *(f"    {name:8}{text}" for name, text in mismatch.rows()),
                ]
        return "\n".join(lines)

    __repr__ = __str__

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def _repr_html_(self) -> str:
        from symtrace.display.inspector.reports import explanation_view

        return explanation_view(self.headline, self.events)
