"""A graph's guards, and those that a call fails, as sequences that show themselves well."""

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
