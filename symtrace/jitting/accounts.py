"""What tracing one definition has cost, over all calls and all the functions that were jitted from it.

A loop may make a closure for each data set, or pass a longer list each time. No one trace is too costly,
but none is repaid. So past an allowance, Python runs a call until a graph would have saved its price.
"""

import inspect
from typing import Any

import numpy as np

from symtrace import limits
from symtrace.capture.signature import Signature
from symtrace.formats.pickling import Recent
from symtrace.ir.trees import distinct_leaves

_MICROSECONDS_OF_AN_EFFORT = 125
_EFFORT_OF_ROOM = 1000  # for each graph that the user has allowed
_RENEWAL = 8


class Account:
    """Kept without a lock. A race only changes when a function is traced."""

    def __init__(self) -> None:
        self._spent = self._waits = 0
        self._renewal = _RENEWAL
        self._share, self._elements = 0.0, 1  # of the latest trace

    def is_overdrawn(self, max_graphs: int, effort: int = 0) -> bool:
        return self._spent + effort > max(limits.MAX_EFFORT_OF_A_DEFINITION, max_graphs * _EFFORT_OF_ROOM)

    def clear(self) -> None:
        """Whoever looks at graphs wants them, whether or not they pay."""
        self._spent = 0

    def charge(self, effort: int, saving: float, elements: int) -> None:
        """For a trace whose graphs save so many microseconds in a call with so many `elements`."""
        self._spent += effort
        self._share, self._elements = max(saving, 1) / (effort * _MICROSECONDS_OF_AN_EFFORT), elements

    def share_of(self, values: tuple[Any, ...]) -> float:
        """How much of a trace this call would repay, to judge by the latest one."""
        return self._share * max(elements_in(values) / self._elements, 1)

    def is_due_for_renewal(self) -> bool:
        """Asked as a wait begins. Ever fewer are skipped, in case later calls do more work."""
        self._waits += 1
        if is_due := self._waits >= self._renewal:
            self._renewal *= _RENEWAL
        return is_due


def elements_in(values: tuple[Any, ...]) -> int:
    return 1 + sum(leaf.size for leaf in distinct_leaves(values) if type(leaf) is np.ndarray)


def account_of(signature: Signature) -> Account:
    """All that one decorator wraps have the same code, so what it wraps counts too."""
    if signature.inner is None:
        return Account()
    wrapped = getattr(inspect.unwrap(signature.inner), "__code__", None)
    return _accounts.get(
        (signature.definition, hash((signature.code, wrapped))), Account
    )  # It keeps no code.


_accounts: Recent[Account] = Recent(count=256)
