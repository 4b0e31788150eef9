"""Counts: polynomials in the sizes, held as dicts because sympy's arithmetic is too slow for each node.

They are the polynomials of `symbolic/`, except that a sum over a loop gives fractional coefficients.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import sympy

from symtrace.ir.program import OBJECT, Value
from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import Expr, constant
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.polynomials import Monomial, combine, expression, polynomial, times, without
from symtrace.symbolic.simplifier import simplify

Count: TypeAlias = Mapping[Monomial, Any]  # each coefficient is an int or a Fraction, and never zero

NOTHING: Count = {}
ONCE: Count = {(): 1}


def add_to(total: dict[Monomial, Any], count: Count, scale: Any = 1) -> None:
    for atoms, coefficient in count.items():
        if updated := total.get(atoms, 0) + scale * coefficient:
            total[atoms] = updated
        else:
            total.pop(atoms, None)


def total_of(counts: Iterable[Count]) -> Count:
    total: dict[Monomial, Any] = {}
    for count in counts:
        add_to(total, count)
    return total


def scaled(count: Count, scale: int | Fraction) -> Count:
    return {atoms: coefficient * scale for atoms, coefficient in count.items()} if scale else NOTHING


def denominator_of(*counts: Count) -> int:
    return math.lcm(*(scale.denominator for count in counts for scale in count.values()))


def whole(count: Count, denominator: int = 1) -> Expr:
    """`count * denominator`, which has integer coefficients, as the prover takes it."""
    return expression({atoms: int(scale * denominator) for atoms, scale in count.items()})


def formula(count: Count) -> Expr:
    """The count as an ordinary sympy expression."""
    return sympy.Add(
        *(sympy.Mul(sympy.Rational(s.numerator, s.denominator), *atoms) for atoms, s in count.items())
    )


class Sizes:
    """Counts elements and bytes, and compares counts, under what the guards establish."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._products: dict[tuple[Any, ...], Count] = {}

    def simplified(self, size: int | Expr) -> Expr:
        return constant(int(size)) if isinstance(size, int) else simplify(size, self.facts)

    def product(self, *sizes: int | Expr) -> Count:
        found = self._products.get(sizes)
        if found is None:
            found = ONCE
            for size in sizes:
                found = times(found, polynomial(self.simplified(size)))
            self._products[sizes] = found
        return found

    def bytes(self, value: Value) -> Count:
        return NOTHING if value.dtype == OBJECT else self.product(value.dtype.itemsize, *value.shape)

    def covers(self, a: Count, b: Count) -> bool:
        """Whether a >= b is plain to see: each negative term of a - b is paid for by multiples of it."""
        gap = combine(a, b, -1)
        debts = [atoms for atoms, scale in gap.items() if scale < 0]
        credit: dict[Monomial, Any] = {atoms: scale for atoms, scale in gap.items() if scale > 0}
        if debts and not credit:
            return False
        for owed in sorted(debts, key=len, reverse=True):
            debt: Any = -gap[owed]
            for atoms, scale in credit.items():
                if scale and (rate := self._least_ratio(atoms, owed)):
                    spent = scale if scale * rate <= debt else Fraction(debt, rate)
                    credit[atoms] -= spent
                    debt -= spent * rate
                    if not debt:
                        break
            else:
                return False
        return all(self.facts.interval(atom).at_least(0) for atoms in gap for atom in atoms)

    def _least_ratio(self, multiple: Monomial, of: Monomial) -> int:
        """An r with multiple >= r * of. A factor that `of` has too is at least 1, or both are 0."""
        rest = without(multiple, of) if len(multiple) > len(of) else None
        if rest is None:
            return 0
        return math.prod(max(self.facts.interval(atom).low or 0, atom in of) for atom in rest)

    def largest(self, counts: Sequence[Count]) -> Count:
        """What they have in common, plus the maximum of the rest."""
        if len(counts) == 1:
            return counts[0]
        common: Count = {
            atoms: least for atoms in counts[0] if (least := min(count.get(atoms, 0) for count in counts)) > 0
        }
        denominator = denominator_of(*counts)
        rests = [whole(combine(count, common, -1), denominator) for count in counts]
        while len(rests) > 1:  # a balanced tree, so that nothing recurses far into it
            pairs = [rests[start : start + 2] for start in range(0, len(rests), 2)]
            rests = [op.Max(*pair) if len(pair) == 2 else pair[0] for pair in pairs]
        return total_of([common, scaled(polynomial(rests[0]), Fraction(1, denominator))])
