"""The lists, dicts and instances that traced code has made, in order, with where it made each."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from symtrace.ir.program import UserCall


class Birth(NamedTuple):
    made: Any  # held, so that it keeps its id
    number: int
    spot: Hashable  # None for all but lists
    call: UserCall | None

    @property
    def site(self) -> Hashable:
        """The same in each pass of a trace."""
        return self.spot, *(self.call.spots() if self.call else ())


class Births(dict[int, Birth]):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[int, Any]] = []  # of each running call: the count before it, and its arguments

    def note(self, made: Any, spot: Hashable = None, call: UserCall | None = None) -> Birth:
        return self.setdefault(id(made), Birth(made, len(self), spot, call))
