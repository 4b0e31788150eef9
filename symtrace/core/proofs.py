"""A ShapeEnv for use after tracing, when no guard can be added."""

from typing import Any, NoReturn

from symtrace.core.operands import NoRule
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import Expr, is_expr, relation
from symtrace.symbolic.operations import negate
from symtrace.symbolic.scalars import expr_of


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
