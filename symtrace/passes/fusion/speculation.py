"""What fused code takes for granted. A backend checks it before anything has happened.

If a check fails, the call goes to the reference replay, which raises whatever NumPy raises, in order.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from symtrace.ir.program import Program, Value
from symtrace.symbolic.expressions import Expr, constant, depth_of, is_expr, relation, symbols_of
from symtrace.symbolic.prover import proves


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


def bounds_to_check(
    number: Expr | int, low: Expr | int | None, high: Expr | int | None, program: Program, *, certain: bool
) -> list[Expr]:
    """What must hold for `low <= number <= high`. Unless the node is `certain` to run, it must be quick."""

    def as_expr(side: Expr | int) -> Expr:
        return side if is_expr(side) else constant(int(side))

    pairs = [(left, right) for left, right in ((low, number), (number, high)) if None not in (left, right)]
    conditions = [relation(as_expr(left), "<=", as_expr(right)) for left, right in pairs]
    conditions = [condition for condition in conditions if not proves(condition, program.facts)]
    for condition in conditions:
        impossible = not symbols_of(condition)
        if impossible or not is_known_early(condition, program) or not (certain or depth_of(condition) <= 1):
            raise Unfusable
    return conditions
