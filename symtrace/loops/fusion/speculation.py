"""What fused code takes for granted. A backend checks it before anything has happened.

If a check fails, the call goes to the reference replay, which raises whatever NumPy raises, in order.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from symtrace.ir.program import Program, Value
from symtrace.symbolic.expressions import Expr, symbols_of


class Unfusable(Exception):
    """The node being lowered is left to NumPy."""


@dataclass
class Speculation:
    """Each is a set, in order."""

    scalars: dict[Expr, None] = field(default_factory=dict)  # can be computed without raising
    conditions: dict[Expr, None] = field(default_factory=dict)
    stored: dict[Value, None] = field(default_factory=dict)  # inputs that can be written, element by element

    def update(self, other: Speculation) -> None:
        self.scalars |= other.scalars
        self.conditions |= other.conditions
        self.stored |= other.stored


def is_known_early(expr: Expr, program: Program) -> bool:
    return all(symbol in program.symbols for symbol in symbols_of(expr))


def only_if(condition: object) -> None:
    if not condition:
        raise Unfusable
