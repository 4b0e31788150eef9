"""Turns a condition that is known to hold into facts."""

from collections.abc import Mapping

from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import (
    MAX_DEPTH,
    ZERO,
    Expr,
    constant,
    depth_of,
    is_constant,
    relation,
    symbols_of,
    type_of,
)
from symtrace.symbolic.facts import RUN_TIME_RANK, Facts
from symtrace.symbolic.intervals import Interval
from symtrace.symbolic.polynomials import Monomial, Polynomial, combine, difference, expression
from symtrace.symbolic.prover import cases_of, holds
from symtrace.symbolic.simplifier import simplify

_MAX_FACTS_KEPT = 32  # for one term; forgetting older ones bounds the time of a proof
_MAX_NARROWINGS = 8  # for one fact; a cycle of facts could narrow ranges a step at a time


def learn(condition: Expr, facts: Facts, seniority: Mapping[Expr, int]) -> None:
    """Add `condition`. Of equal symbols, the one with the lowest `seniority` number names them all."""
    facts.true.add(condition)
    facts.forget_conclusions()
    if depth_of(condition) > MAX_DEPTH:
        return
    if isinstance(condition, op.And):
        for part in condition.args:
            learn(simplify(part, facts), facts, seniority)
    elif isinstance(condition, op.Not) and isinstance(condition.args[0], op.Or):
        for part in condition.args[0].args:
            learn(simplify(op.negate(part), facts), facts, seniority)
    elif _fixes_bits(condition):
        # A float that a node binds keeps its name, since a derivative may flow through it.
        if all(seniority.get(symbol, 0) < RUN_TIME_RANK for symbol in symbols_of(condition)):
            facts.replacements[condition.args[0]] = condition.args[1]
    elif condition.is_Relational:
        _learn_relation(condition, facts, seniority)
    facts.forget_conclusions()


def is_unconstrained(symbol: Expr, declared: Interval, facts: Facts) -> bool:
    """Whether the facts say nothing of `symbol` beyond the range it was declared with."""
    return facts.ranges.get(symbol) == declared and symbol not in facts.mentions


def learn_value(symbol: Expr, value: Expr, facts: Facts) -> None:
    """`symbol == value`, for an unconstrained symbol and a value that is known to be in its range."""
    facts.replacements[symbol] = value
    if symbol in facts.simplified or symbol in facts.intervals:
        facts.forget_conclusions()


def _fixes_bits(condition: Expr) -> bool:
    if isinstance(condition, op.FLOAT_COMPARISONS["=="]):
        # An ordinary float has one bit pattern; zeros and NaN are not sympy Floats.
        return type_of(condition.args[0]) is float and bool(condition.args[1].is_Float)
    return isinstance(condition, op.SameBits) and is_constant(condition.args[1])


def _learn_relation(condition: Expr, facts: Facts, seniority: Mapping[Expr, int]) -> None:
    gap = difference(*condition.args)
    for factor in _nonzero_factors(condition, gap):
        nonzero = relation(factor, "!=", ZERO)
        if not is_constant(nonzero) and not _is_evident(nonzero, facts):
            learn(nonzero, facts, seniority)
    if condition.rel_op == "==" and _replace_a_symbol(gap, facts, seniority):
        return
    for symbol in symbols_of(condition):
        facts.mentions[symbol] = (*facts.mentions.get(symbol, ()), condition)[-_MAX_FACTS_KEPT:]
    if condition.rel_op == "!=":
        for sign, strict in ((">=", ">"), ("<=", "<")):
            if holds(condition.lhs, sign, condition.rhs, facts):
                return _learn_relation(relation(condition.lhs, strict, condition.rhs), facts, seniority)
        return _index(gap, facts.nonzero)
    for inequality in cases_of(condition)[0]:
        _learn_inequality(inequality, facts)
    unknowns = [atoms for atoms in gap if atoms]
    if condition.rel_op == "==" and len(unknowns) == 1 and len(unknowns[0]) == 1:
        value, left_over = divmod(-gap.get((), 0), gap[unknowns[0]])
        if not left_over:
            facts.replacements[unknowns[0][0]] = constant(value)


def _nonzero_factors(condition: Expr, gap: Polynomial) -> list[Expr]:
    """What cannot be zero if `condition` holds: its divisors, and the factors of a non-zero product."""
    found = [atom.args[1] for atoms in gap for atom in atoms if isinstance(atom, (op.FloorDiv, op.Mod))]
    if condition.rel_op in ("!=", "<", ">") and len(gap) == 1:
        found += [atom for atoms in gap if len(atoms) > 1 for atom in atoms]
    return found


def _learn_inequality(inequality: Polynomial, facts: Facts) -> None:
    unknowns = [atoms for atoms in inequality if atoms]
    if len(unknowns) == 1 and len(unknowns[0]) == 1:
        (atom,), bound = unknowns[0], _solutions(inequality[unknowns[0]], inequality.get((), 0))
        if bound.low == 0 and {(atom,): 1} in facts.nonzero.get((atom,), ()):
            bound = Interval(1, None)
        facts.ranges[atom] = facts.ranges.get(atom, Interval()).meet(bound)
        if atom.is_Symbol:
            return _narrow_ranges([*facts.nonnegative.get((atom,), ())], facts)
    _index(inequality, facts.nonnegative)
    # A fact about `n // 4` also bears on `n`, so it is filed under the symbols inside it too.
    for symbol in symbols_of(expression(inequality)):
        if (symbol,) not in inequality:
            _file(inequality, (symbol,), facts.nonnegative)
    _narrow_ranges([inequality], facts)


def _narrow_ranges(inequalities: list[Polynomial], facts: Facts) -> None:
    """c * s + rest >= 0 gives c * s >= -max(rest). From 0 <= i < n, n is positive and i fits an int64."""
    narrowings = 0
    for inequality in inequalities if facts.narrows else ():
        for atoms, scale in inequality.items():
            if len(atoms) != 1 or not atoms[0].is_Symbol:
                continue
            facts.intervals.clear()
            most = facts.range_of_sum(combine(inequality, {atoms: -scale})).high
            before = facts.interval(atoms[0])
            if most is not None and (after := before.meet(_solutions(scale, most))) != before:
                facts.ranges[atoms[0]] = after
                inequalities += [other for other in facts.nonnegative[atoms] if other is not inequality]
                if (narrowings := narrowings + 1) == _MAX_NARROWINGS:
                    return


def _solutions(scale: int, offset: int) -> Interval:
    """Of scale * s + offset >= 0."""
    return Interval(-(offset // scale), None) if scale > 0 else Interval(None, offset // -scale)


def _index(terms: Polynomial, table: dict[Monomial, tuple[Polynomial, ...]]) -> None:
    for atoms in terms:
        if atoms:
            _file(terms, atoms, table)


def _file(terms: Polynomial, key: Monomial, table: dict[Monomial, tuple[Polynomial, ...]]) -> None:
    table[key] = (*table.get(key, ()), terms)[-_MAX_FACTS_KEPT:]


def _replace_a_symbol(gap: Polynomial, facts: Facts, seniority: Mapping[Expr, int]) -> bool:
    """Solve `gap == 0` for its newest symbol, so that a size never depends on one bound later."""
    symbol = max(symbols_of(expression(gap)), key=seniority.__getitem__, default=None)
    scale = gap.get((symbol,), 0)
    if not scale or symbol in facts.replacements or any(other % scale for other in gap.values()):
        return False
    value = expression({atoms: -other // scale for atoms, other in combine(gap, {(symbol,): -scale}).items()})
    if symbol in symbols_of(value):
        return False
    facts.replacements[symbol] = value
    facts.forget_conclusions()
    # What was known of the symbol now has to be known of its value.
    evident = facts.interval(value)
    needed = evident.meet(facts.ranges.get(symbol, Interval()))
    bounds = zip((">=", "<="), needed, evident, strict=True)
    earlier = [
        relation(symbol, sign, constant(new)) for sign, new, old in bounds if new is not None and new != old
    ]
    for condition in (*earlier, *facts.mentions.pop(symbol, ())):
        left, right = (simplify(side, facts) for side in condition.args)
        restated = relation(left, condition.rel_op, right)
        if restated.is_Relational and not _is_evident(restated, facts):
            learn(restated, facts, seniority)
    return True


def _is_evident(condition: Expr, facts: Facts) -> bool:
    if condition in facts.true or expression(difference(*condition.args)) is ZERO:
        return True
    cases = cases_of(condition)
    return any(all(facts.range_of_sum(inequality).at_least(0) for inequality in case) for case in cases)
