"""Notices a graph whose guards take far longer than Python would. A list may grow after its trace."""

from collections.abc import Callable
from typing import Any

from symtrace import libraries
from symtrace.jitting.cache import Entry
from symtrace.runtime.outcomes import MISS

_CALLS_TO_AN_AUDIT = 251  # a prime, so that calls which take turns are all looked at


def audit(entry: Entry, values: tuple[Any, ...], drop: Callable[[Entry, tuple[Any, ...]], Any]) -> None:
    """From now on its replay looks at the arguments now and then, if its guards could come to that."""
    replay, payoff = entry.replays.get(libraries.HOST), entry.payoff
    if replay is None or (first := payoff.margin(values)) is None:
        return
    function, balance = replay.function, max(first, 0)

    def audited(*values: Any) -> Any:
        nonlocal balance
        if not (replay.hits + 1) % _CALLS_TO_AN_AUDIT and (margin := payoff.margin(values)) is not None:
            balance = balance / 2 + margin  # Recent large calls make up for a small one.
            if balance < 0 and (result := drop(entry, values)) is not MISS:
                return result
        return function(*values)

    replay.function = audited
