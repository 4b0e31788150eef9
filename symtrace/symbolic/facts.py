"""What is known about the symbols at one point of a trace, and the ranges that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import MAX_DEPTH, NO_VALUE, Expr, Operation, evaluate, type_of
from symtrace.symbolic.intervals import Interval
from symtrace.symbolic.polynomials import Monomial, Polynomial, polynomial

RUN_TIME_RANK = 2 << 40  # the least seniority number of a symbol that a node binds
_MAX_BOUND_BITS = 4096
_NEVER_NEGATIVE = (
    op.BitLength,
    op.BitCount,
    *(op.MATH[name, 1] for name in ("factorial", "isqrt")),
    *(op.MATH[name, 2] for name in ("gcd", "lcm", "comb", "perm")),
)


@dataclass
class Patience:
    """How much more work one trace may put into hard proofs that fail, before it tries easy ones only."""

    rows: int = 50_000
    searched: int = field(default=0, init=False)  # the rows of all proofs so far


@dataclass
class Facts:
    """`learning.py` adds to these; the prover and the simplifier read them."""

    replacements: dict[Expr, Expr] = field(default_factory=dict)  # an atom, to what it equals
    ranges: dict[Expr, Interval] = field(default_factory=dict)  # by atom
    nonnegative: dict[Monomial, tuple[Polynomial, ...]] = field(default_factory=dict)  # by each term
    nonzero: dict[Monomial, tuple[Polynomial, ...]] = field(default_factory=dict)
    true: set[Expr] = field(default_factory=set)
    mentions: dict[Expr, tuple[Expr, ...]] = field(default_factory=dict)  # a symbol, to its conditions
    example: dict[Expr, Any] = field(default_factory=dict)  # hints that satisfy the facts, if any do
    narrows: bool = False  # relations narrow ranges in a copy; the original keeps the ranges that users see
    patience: Patience | None = None  # shared with the copies

    # Conclusions, dropped whenever a fact is added.
    intervals: dict[Expr, Interval] = field(default_factory=dict)
    simplified: dict[Expr, Expr] = field(default_factory=dict)
    proofs: dict[Expr, bool] = field(default_factory=dict)

    def copy(self) -> "Facts":
        return Facts(
            dict(self.replacements),
            dict(self.ranges),
            dict(self.nonnegative),
            dict(self.nonzero),
            set(self.true),
            dict(self.mentions),
            self.example,
            narrows=True,
            patience=self.patience,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Hints and conclusions stay out of saved graphs."""
        return {**vars(self.copy()), "example": {}, "narrows": self.narrows, "patience": None}

    def has_counterexample(self, condition: Expr) -> bool:
        try:
            return bool(self.example) and not evaluate(condition, self.example, bounded=True)
        except NO_VALUE:
            return False

    def forget_conclusions(self) -> None:
        self.intervals.clear()
        self.simplified.clear()
        self.proofs.clear()

    def interval(self, expr: Expr) -> Interval:
        """A range that holds the integer `expr` wherever it is defined."""
        found = self.intervals.get(expr)
        if found is None:
            if expr.is_Symbol or isinstance(expr, Operation):
                found = self._range_of_atom(expr).meet(self.ranges.get(expr, Interval()))
            else:
                found = self.range_of_sum(polynomial(expr))
            self.intervals[expr] = found
        return found

    def range_of_sum(self, terms: Polynomial) -> Interval:
        total = Interval(0, 0)
        for atoms, scale in terms.items():
            total = total.plus(self.range_of_product(atoms).scaled(scale))
        return total

    def range_of_product(self, atoms: Monomial) -> Interval:
        if len(atoms) == 1:
            return self.interval(atoms[0])
        total = Interval(1, 1)
        for atom in atoms:
            factor = self.interval(atom)
            total = total.times(factor.magnitude() if atoms.count(atom) % 2 == 0 else factor)
        return total

    def _range_of_atom(self, atom: Expr) -> Interval:
        if atom.is_Symbol or atom.depth > MAX_DEPTH:
            return Interval()
        if isinstance(atom, _NEVER_NEGATIVE):
            return Interval(0, None)
        if isinstance(atom, op.ToInt) and type_of(atom.args[0]) is bool:
            return Interval(0, 1)
        operands = [self.interval(operand) for operand in atom.args if type_of(operand) is int]
        rule = _RANGE_RULES.get(type(atom))
        return rule(*operands).widened(_MAX_BOUND_BITS) if rule else Interval()


def _range_of_power(base: Interval, _exponent: Interval) -> Interval:
    return Interval(1 if base.at_least(1) else 0 if base.at_least(0) else None, None)


_RANGE_RULES: dict[type, Callable[..., Interval]] = {
    op.FloorDiv: Interval.floor_divided,
    op.Mod: Interval.remainder,
    op.Min: Interval.minimum,
    op.Max: Interval.maximum,
    op.Select: Interval.hull,
    op.IntAdd: Interval.plus,
    op.IntMul: Interval.times,
    op.IntAbs: Interval.magnitude,
    op.IntPow: _range_of_power,
}
