"""The table from an op's name to the rule that lowers it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from symtrace.loops.fusion.speculation import Unfusable

Rule = TypeVar("Rule", bound=Callable[..., None])

RULES: dict[str, Callable[..., None]] = {}


def lowers(*names: str) -> Callable[[Rule], Rule]:
    """A rule takes the `Block`, then the node's arguments under NumPy's names.

    A node whose arguments do not fit the rule's signature is left to NumPy, as is one for which the
    rule raises `Unfusable`.
    """

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def only_if(condition: object) -> None:
    if not condition:
        raise Unfusable
