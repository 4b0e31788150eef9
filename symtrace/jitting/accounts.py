"""What tracing one definition has cost, over all calls and all the functions that were jitted from it.

A loop may make a closure for each data set, or pass a longer list each time. No one trace is too costly,
but none is repaid. So past an allowance, Python runs a call until a graph would have saved its price.
"""

import inspect
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace import limits
from symtrace.capture.signature import Signature
from symtrace.formats.pickling import Recent
from symtrace.ir.trees import distinct_leaves
from symtrace.jitting.cache import Entry, GraphCache

_MICROSECONDS_OF_AN_EFFORT = 125
_EFFORT_OF_A_GRAPH = 200  # to write and compile its replay
_EFFORT_OF_ROOM = 1000  # for each graph that the user has allowed
_RENEWAL = 8


@dataclass
class _Account:
    """Kept without a lock. A race only changes when a function is traced."""

    spent: int = 0
    share: float = 0  # of the latest trace, that one call repays
    elements: int = 1  # in the arguments of that call
    waits: int = 0
    renewal: int = _RENEWAL

    def is_due_for_renewal(self) -> bool:
        """Asked as a wait begins. Ever fewer are skipped, in case later calls do more work."""
        self.waits += 1
        if is_due := self.waits >= self.renewal:
            self.renewal *= _RENEWAL
        return is_due


_accounts: Recent[_Account] = Recent(count=256)


def _account_of(signature: Signature) -> _Account:
    """All that one decorator wraps have the same code, so what it wraps counts too. It keeps neither."""
    if signature.inner is None:
        return _Account()
    wrapped = getattr(inspect.unwrap(signature.inner), "__code__", None)
    return _accounts.get((signature.definition, hash((signature.code, wrapped))), _Account)


def clear_account(signature: Signature) -> None:
    """Whoever looks at graphs wants them, whether or not they pay."""
    _account_of(signature).spent = 0


class Earnings:
    """One jitted function's dealings with the account of its definition."""

    def __init__(self, signature: Signature, max_graphs: int) -> None:
        self._signature = signature
        self._allowance = max(limits.MAX_EFFORT_OF_A_DEFINITION, max_graphs * _EFFORT_OF_ROOM)
        self.waited = 0  # calls that go to Python before the next one asks
        self._repaid = 0.0  # in traces: what its graphs have saved, and the calls in Python would have
        self._hits = 0  # those of its graphs that are counted in that

    def must_wait(self, values: tuple[Any, ...], hits: int) -> bool:
        if (account := _account_of(self._signature)).spent <= self._allowance:
            return False
        share = account.share * max(_elements_in(values) / account.elements, 1)
        self._repaid += min(share * (1 + self.waited), 1) + account.share * max(hits - self._hits, 0)
        self._hits = hits
        if self._repaid >= 1 or (not self.waited and account.is_due_for_renewal()):
            self._repaid, self.waited = max(self._repaid - 1, 0), 0
            return False
        self.waited = limits.longer_wait(self.waited, math.ceil((1 - self._repaid) / share))
        return True

    def charge(
        self, effort: int, entry: Entry | None, parts: Iterable[GraphCache], values: tuple[Any, ...]
    ) -> None:
        """For a trace. With no `entry`, the `parts` have run the call."""
        account, effort, saving = _account_of(self._signature), effort + _EFFORT_OF_A_GRAPH, 0.0
        if entry is None:
            saving = sum(part.saving * part.hits for cache in parts for part in cache.entries)
        elif account.spent + effort > self._allowance:
            saving = math.inf if entry.payoff.is_open_ended else entry.payoff.of_call(values) or 0.0
        account.share = min(max(saving, 1) / (effort * _MICROSECONDS_OF_AN_EFFORT), 1)
        account.spent, account.elements = account.spent + effort, _elements_in(values)


def _elements_in(values: tuple[Any, ...]) -> int:
    return 1 + sum(leaf.size for leaf in distinct_leaves(values) if type(leaf) is np.ndarray)
