"""Reasoning about sizes after tracing, when no guard can be added."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from symtrace.core.operands import NoRule
from symtrace.core.shapes import Shape, identical
from symtrace.ir.program import Value
from symtrace.symbolic.checking import known
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import ZERO, Expr, is_expr, relation
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.operations import Or, negate
from symtrace.symbolic.scalars import expr_of, select
from symtrace.symbolic.symbols import YOUNGEST, Role


class Proofs(ShapeEnv):
    """Answers by proof alone, and raises NoRule where that is not enough."""

    def __init__(self) -> None:
        super().__init__()
        self.conditional: list[Expr] = []  # entry guards of the form `not entered or required`
        self.readings: dict[Value, list[Expr]] = defaultdict(list)  # the symbols that `item` gave for each

    @classmethod
    def given(cls, facts: Facts, seniority: Mapping[Expr, int] | None = None) -> "Proofs":
        """One that knows these facts, of symbols that it has not made."""
        env = cls()
        env.facts = env.input_facts = facts.copy()
        env.facts.patience = None
        env.roles = defaultdict(lambda: Role.RUN_TIME)
        env.seniority = defaultdict(int) if seniority is None else defaultdict(lambda: YOUNGEST, seniority)
        return env

    def check_growth(self) -> None:
        """Is told of each new fact of a region."""

    @contextlib.contextmanager
    def entered(self, facts: Sequence[Expr]) -> Iterator[None]:
        """A region in which these hold, and so does what the entry guards require of it."""
        with self.region():
            self.assume_entered(facts)
            yield

    def assume_entered(self, facts: Sequence[Expr]) -> None:
        for condition in (*facts, *self.conditional):
            while isinstance(condition, Or) and self.knows(negate(condition.args[0])):
                condition = condition.args[1]
            self.assume(condition)
            self.check_growth()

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


def index_facts(env: Proofs, index: Expr, start: Expr, stop: Expr, step: Expr) -> list[Expr]:
    for towards, away in (("<", ">"), (">", "<")):
        if env.knows(relation(step, away, ZERO)) or env.knows(relation(start, f"{towards}=", stop)):
            return [
                relation(step, away, ZERO),
                relation(start, towards, stop),
                relation(index, f"{away}=", start),
                relation(index, towards, stop),
            ]
    return [relation(start, "!=", stop)]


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
