"""The sum of a count over the iterations of a loop, in closed form where there is one."""

import itertools
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache
from math import comb
from typing import Any

import sympy

from symtrace.analysis.cost.counts import (
    NOTHING,
    ONCE,
    Count,
    Sizes,
    add_to,
    denominator_of,
    scaled,
    total_of,
    whole,
)
from symtrace.symbolic import operations as op
from symtrace.symbolic.definitions import OPERATIONS, define
from symtrace.symbolic.expressions import (
    ONE,
    ZERO,
    Expr,
    Operation,
    evaluate,
    postorder,
    relation,
    symbol,
    symbols_of,
)
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.learning import learn
from symtrace.symbolic.polynomials import Monomial, add, expression, multiply, polynomial, subtract, times
from symtrace.symbolic.printing import Precedence, Text, abridged, render_part

_MAX_SPLITS = 4  # each doubles the number of ranges
_serials = itertools.count()


class Iterations:
    """The iterations of `for index in range(start, stop, step)`. `iteration` runs from `low` up to `high`."""

    def __init__(self, index: Expr, start: Any, stop: Any, step: Any, outer: Sizes) -> None:
        start, stop, step = map(outer.simplified, (start, stop, step))
        self.outer, facts = outer, outer.facts.copy()
        if step == ONE:
            self.iteration, self.low, high = index, start, op.Max(start, stop)
        else:
            self.iteration, self.low = symbol(f"iteration of {index.name}", int), ZERO
            high = op.Max(ZERO, _rounded_up(subtract(stop, start), step))
            facts.replacements[index] = add(start, multiply(step, self.iteration))
        self.high = outer.simplified(high)
        self.inside = Sizes(_within(facts, self.iteration, self.low, stop if step == ONE else self.high))

    def total(self, count: Count) -> Count:
        return self._sum(count, self.low, self.high, _MAX_SPLITS)

    def extremes(self, count: Count) -> list[Count]:
        """The count on the first and last iterations, and half way if it is not linear."""
        varying = [sum(self.iteration in symbols_of(atom) for atom in atoms) for atoms in count]
        if not any(varying):
            return [count]
        last = subtract(self.high, ONE)
        iterations = [op.Max(self.low, last), self.low]
        if max(varying) > 1:
            iterations.append(op.FloorDiv(add(self.low, self.high), sympy.Integer(2)))
        found = []
        for iteration in iterations:
            facts = self.outer.facts.copy()
            facts.replacements[self.iteration] = iteration
            found.append(_simplified(count, facts))
        return found

    def _sum(self, count: Count, low: Expr, high: Expr, splits: int) -> Count:
        """For low <= high."""
        total: dict[Monomial, Any] = {}
        rest: dict[Monomial, Any] = {}
        for atoms, scale in count.items():
            others = tuple(atom for atom in atoms if atom != self.iteration)
            if any(self.iteration in symbols_of(atom) for atom in others):
                rest[atoms] = scale
            else:
                power = len(atoms) - len(others)
                add_to(total, times({others: scale}, _sum_of_powers(power, high)))
                add_to(total, times({others: scale}, _sum_of_powers(power, low)), -1)
        if rest:
            add_to(total, self._sum_of_clamps(rest, low, high, splits))
        return total

    def _sum_of_clamps(self, count: Count, low: Expr, high: Expr, splits: int) -> Count:
        """Splits the range where a min or max changes sides, which leaves it out of both parts."""
        found = _first_clamp(count, self.iteration) if splits else None
        if found is None:
            return _term_by_term(count, self.iteration, low, high)
        clamp, point, sides = found
        middle = self.outer.simplified(op.Min(op.Max(point, low), high))
        parts = []
        for start, stop, side in zip((low, middle), (middle, high), sides, strict=True):
            if start != stop:
                facts = _within(self.outer.facts.copy(), self.iteration, start, stop)
                part = _simplified(_replaced(count, clamp, side), facts)
                parts.append(self._sum(part, start, stop, splits - 1))
        return total_of(parts)


def _within(facts: Facts, iteration: Expr, low: Expr, high: Expr) -> Facts:
    facts.example = {}
    seniority = Counter({iteration: 1})  # of equal symbols, the iteration is the one to be replaced
    for condition in (relation(iteration, ">=", low), relation(iteration, "<", high)):
        if condition.is_Relational:
            learn(condition, facts, seniority)
    if (least := facts.interval(low).low) is not None:
        learn(relation(iteration, ">=", sympy.Integer(least)), facts, seniority)
    return facts


def _rounded_up(a: Expr, b: Expr) -> Expr:
    if b.is_Integer:
        a, b = (a, b) if b > 0 else (multiply(-ONE, a), -b)
        return op.FloorDiv(add(a, b - 1), b)
    return multiply(-ONE, op.FloorDiv(multiply(-ONE, a), b))


def _simplified(count: Count, facts: Facts) -> Count:
    sizes = Sizes(facts)
    return total_of(scaled(sizes.product(*atoms), scale) for atoms, scale in count.items())


def _replaced(count: Count, part: Expr, by: Expr) -> Count:
    """With no other facts, nothing rewrites the part before it is found."""
    return _simplified(count, Facts(simplified={part: by}))


@cache
def _faulhaber(power: int) -> tuple[Fraction, ...]:
    """The coefficients, by degree, of sum(k ** power for k in range(n))."""
    # Summing (k + 1) ** (power + 1) - k ** (power + 1) leaves n ** (power + 1).
    total = [Fraction(0)] * (power + 1) + [Fraction(1)]
    for lower in range(power):
        for degree, coefficient in enumerate(_faulhaber(lower)):
            total[degree] -= comb(power + 1, lower) * coefficient
    return tuple(coefficient / (power + 1) for coefficient in total)


def _sum_of_powers(power: int, n: Expr) -> Count:
    total: Count = NOTHING
    for coefficient in reversed(_faulhaber(power)):
        total = total_of([times(total, polynomial(n)), scaled(ONCE, coefficient)])
    return total


def _first_clamp(count: Count, iteration: Expr) -> tuple[Expr, Expr, tuple[Expr, Expr]] | None:
    """A min or max of operands whose gap is linear: the iteration at which they cross, and its two values."""
    seen: set[Expr] = set()
    for atom in (atom for atoms in count for atom in atoms):
        for part in postorder(atom, seen):
            seen.add(part)
            if not isinstance(part, (op.Min, op.Max)):
                continue
            a, b = part.args
            gap = dict(polynomial(subtract(a, b)))
            slope = gap.pop((iteration,), 0)
            if slope and iteration not in symbols_of(offset := expression(gap)):
                point = _rounded_up(multiply(-ONE, offset), sympy.Integer(slope))
                return part, point, (a, b) if (slope > 0) == isinstance(part, op.Min) else (b, a)
    return None


def _term_by_term(count: Count, iteration: Expr, low: Expr, high: Expr) -> Count:
    denominator = denominator_of(count)
    summed, others = _summation(whole(count, denominator), iteration)
    return scaled(polynomial(summed(low, high, *others)), Fraction(1, denominator))


@lru_cache(maxsize=256)
def _summation(term: Expr, iteration: Expr) -> tuple[type[Operation], list[Expr]]:
    """An operation that adds up the terms once it is given numbers: the range, then the symbols listed."""
    others = sorted(symbols_of(term) - {iteration}, key=str)
    index = "".join(filter(str.isalnum, iteration.name.removeprefix("iteration of ")))
    names = {iteration: index} | {other: f"{{{place}}}" for place, other in enumerate(others, 2)}

    def written(part: Expr, render: Callable[[Expr], Text]) -> Text:
        return (names[part], Precedence.ATOM) if part.is_Symbol else render_part(part, render)

    def add_up(start: int, stop: int, *values: Any) -> Any:
        given = dict(zip(others, values, strict=True))
        return sum(evaluate(term, {**given, iteration: k}) for k in range(start, stop))

    template = f"sum({abridged(term, written, '...')[0]} for {index} in range({{0}}, {{1}}))"
    summed = define(f"Sum{next(_serials)}", add_up, template, int, Precedence.POWER)
    del OPERATIONS[summed.__name__]  # it is no operation of programs
    return summed, others
