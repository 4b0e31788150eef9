"""Notices a graph whose guards take far longer than Python would. A list may grow after its trace."""

from collections.abc import Callable
from typing import Any

from symtrace import libraries
from symtrace.jitting.cache import Entry
from symtrace.jitting.parts.payoff import Payoff
from symtrace.runtime.outcomes import MISS

_CALLS_TO_AN_AUDIT = 256


def audit(entry: Entry, drop: Callable[[Entry, tuple[Any, ...]], None]) -> None:
    """From now on its replay looks at the arguments now and then, if its guards could come to that."""
    replay, payoff = entry.replays.get(libraries.HOST), Payoff(entry.executable.program)
    if replay is None or not payoff.may_be_outweighed:
        return
    function = replay.function

    def audited(*values: Any) -> Any:
        if (replay.hits + 1) % _CALLS_TO_AN_AUDIT or not payoff.is_outweighed(values):
            return function(*values)
        drop(entry, values)
        return MISS

    replay.function = audited
