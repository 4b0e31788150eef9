"""Reasoning about sizes after tracing, when no guard can be added."""

import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

from symtrace.core.operands import NoRule
from symtrace.core.shapes import Shape, identical
from symtrace.symbolic.checking import known
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import Expr, is_expr, relation
from symtrace.symbolic.operations import negate
from symtrace.symbolic.scalars import expr_of, select


class Proofs(ShapeEnv):
    """Answers by proof alone, and raises NoRule where that is not enough."""

    def decide(self, condition: Expr, reason: str | None = None, assume: bool = False) -> bool:
        for answer in (True, False):
            if self.knows(condition if answer else negate(condition)):
                return answer
        raise NoRule

    def equate_unconstrained(self, a: Expr, b: Expr, reason: str | None = None) -> bool:
        return False

    def _undecidable(self, what: str, expr: Expr) -> NoReturn:
        raise NoRule

    def are_equal(self, a: Any, b: Any) -> bool:
        a, b = (size if is_expr(size) else expr_of(size) for size in (a, b))
        return bool(a == b or self.knows(relation(a, "==", b)))


def known_equal(a: Any, b: Any) -> bool:
    return identical(a, b) or known(a == b)


def stretched_axes(own: Shape, shape: Shape) -> tuple[bool, ...] | None:
    """Which axes of `own` broadcast to give `shape`, if that can be proved."""
    kept = list(map(known_equal, own, shape[len(shape) - len(own) :]))
    is_settled = all(is_kept or known_equal(size, 1) for is_kept, size in zip(kept, own, strict=True))
    return tuple(not is_kept for is_kept in kept) if is_settled else None


def common_shape(*shapes: Shape) -> Shape:
    """Of shapes that are known to broadcast."""

    def common(sizes: Sequence[Any]) -> Any:
        found = 1
        for size in sizes:
            if identical(found, 1):
                found = size
            elif not (identical(size, 1) or known_equal(found, size)):
                found = select(found == 1, size, found)
        return found

    return tuple(map(common, itertools.zip_longest(*map(reversed, shapes), fillvalue=1)))[::-1]
