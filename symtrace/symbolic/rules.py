"""Rewrite rules. Each returns an expression equal to its argument under the facts, or None."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import FALSE, ONE, TRUE, ZERO, Expr, constant, relation, type_of
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.polynomials import (
    add,
    combine,
    difference,
    expression,
    multiply,
    polynomial,
    split_multiples,
    subtract,
    times,
    without,
)
from symtrace.symbolic.prover import holds, proves

Rule: TypeAlias = Callable[[Expr, Facts], Expr | None]

# Keyed by operation, or by "polynomial" or "relation" for sympy's own classes.
RULES: defaultdict[type | str, list[Rule]] = defaultdict(list)


def simplifies(*heads: type | str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for head in heads:
            RULES[head].append(rule)
        return rule

    return register


@simplifies(op.FloorDiv)
def whole_quotient(node: Expr, facts: Facts) -> Expr | None:
    """(b * q + r) // b == q + r // b, for b != 0."""
    a, b = node.args
    quotient, rest = split_multiples(a, b)
    if (quotient is ZERO and rest is not ZERO) or not holds(b, "!=", ZERO, facts):
        return None
    return quotient if rest is ZERO else add(quotient, op.FloorDiv(rest, b))


def _divides(b: Expr, a: Expr, facts: Facts) -> bool:
    return facts.replacements.get(op.Mod.node(a, b)) is ZERO


def _split_known_multiples(a: Expr, b: Expr, facts: Facts) -> tuple[Expr, Expr]:
    """(q, r) with a == b * q + r, where q takes the terms with a factor that `b` is known to divide."""
    quotient, rest = ZERO, dict(polynomial(a))
    for atoms, scale in polynomial(a).items():
        for place, atom in enumerate(atoms):
            if _divides(b, atom, facts):
                share = op.FloorDiv.node(atom, b)
            elif isinstance(b, op.FloorDiv) and b.args[0] == atom and _divides(b.args[1], atom, facts):
                share = b.args[1]
            else:
                continue
            others = expression({atoms[:place] + atoms[place + 1 :]: scale})
            quotient = add(quotient, multiply(share, others))
            del rest[atoms]
            break
    return quotient, expression(rest)


@simplifies(op.FloorDiv)
def known_quotient(node: Expr, facts: Facts) -> Expr | None:
    """(d * s + r) // b == (d // b) * s + r // b and d // (d // b) == b, for d % b == 0."""
    a, b = node.args
    quotient, rest = _split_known_multiples(a, b, facts)
    if quotient is ZERO or quotient is node or not holds(b, "!=", ZERO, facts):
        return None
    return quotient if rest is ZERO else add(quotient, op.FloorDiv(rest, b))


@simplifies(op.FloorDiv)
def common_factor(node: Expr, facts: Facts) -> Expr | None:
    """(g * a + r) // (g * b) == a // b, for constants 0 <= r < g, and r == 0 or b > 0."""
    a, b = map(polynomial, node.args)
    common = math.gcd(*b.values(), *(scale for atoms, scale in a.items() if atoms))
    if common <= 1 or (a.get((), 0) % common and not holds(node.args[1], ">", ZERO, facts)):
        return None
    reduced = ({atoms: scale // common for atoms, scale in p.items() if scale // common} for p in (a, b))
    return op.FloorDiv.node(*map(expression, reduced))


@simplifies(op.FloorDiv)
def common_atom(node: Expr, facts: Facts) -> Expr | None:
    """(g * a) // (g * b) == a // b, for g != 0."""
    for atom in next(iter(polynomial(node.args[1])), ()):
        (a, a_rest), (b, b_rest) = (split_multiples(operand, atom) for operand in node.args)
        if a_rest is ZERO and b_rest is ZERO and holds(atom, "!=", ZERO, facts):
            return op.FloorDiv.node(a, b)
    return None


@simplifies(op.FloorDiv)
def nested_floor_division(node: Expr, facts: Facts) -> Expr | None:
    """(a // b) // c == a // (b * c), for c > 0. An exact a // b is left whole: it is a size."""
    inner, c = node.args
    if not isinstance(inner, op.FloorDiv) or _divides(inner.args[1], inner.args[0], facts):
        return None
    if holds(c, ">", ZERO, facts):
        return op.FloorDiv.node(inner.args[0], multiply(inner.args[1], c))
    return None


@simplifies(op.FloorDiv, op.Mod)
def small_dividend(node: Expr, facts: Facts) -> Expr | None:
    """a // b == 0 and a % b == a, for 0 <= a < b."""
    a, b = node.args
    if facts.interval(a).at_least(0) and holds(a, "<", b, facts):
        return a if isinstance(node, op.Mod) else ZERO
    return None


@simplifies(op.Mod)
def multiples_leave_nothing(node: Expr, facts: Facts) -> Expr | None:
    """(b * q + d * s + r) % b == r % b, for b != 0 and d % b == 0."""
    a, b = node.args
    rest = _split_known_multiples(split_multiples(a, b)[1], b, facts)[1]
    if (rest == a and a is not ZERO) or not holds(b, "!=", ZERO, facts):
        return None
    return ZERO if rest is ZERO else op.Mod.node(rest, b)


@simplifies(op.Mod)
def nested_remainder(node: Expr, facts: Facts) -> Expr | None:
    """(a % (k * b)) % b == a % b."""
    inner, b = node.args
    if isinstance(inner, op.Mod) and split_multiples(inner.args[1], b)[1] is ZERO:
        return op.Mod.node(inner.args[0], b)
    return None


@simplifies(op.Min, op.Max)
def known_order(node: Expr, facts: Facts) -> Expr | None:
    """min(a, b) == a and max(a, b) == b, for a <= b."""
    for a, b in (node.args, node.args[::-1]):
        if holds(a, "<=", b, facts):
            return a if isinstance(node, op.Min) else b
    return None


@simplifies(op.Min, op.Max)
def one_operand_order(node: Expr, facts: Facts) -> Expr | None:
    """min(a, b) == min(b, a). Choosing one order, constants last, makes them one expression."""
    a, b = node.args
    swap = a.is_Integer if a.is_Integer != b.is_Integer else a.compare(b) > 0
    return type(node).node(b, a) if swap else None


@simplifies(op.Min, op.Max)
def nested_bound(node: Expr, facts: Facts) -> Expr | None:
    """max(max(a, b) + r, c) == max(a + r, c), for b + r <= c; and likewise for min."""
    sign = "<=" if isinstance(node, op.Max) else ">="
    for outer, c in (node.args, node.args[::-1]):
        for atoms, scale in polynomial(outer).items():
            if scale == 1 and len(atoms) == 1 and type(atoms[0]) is type(node):
                r = subtract(outer, atoms[0])
                for a, b in (atoms[0].args, atoms[0].args[::-1]):
                    if holds(add(b, r), sign, c, facts):
                        return type(node).node(add(a, r), c)
    return None


@simplifies(op.IntAbs)
def known_sign(node: Expr, facts: Facts) -> Expr | None:
    """abs(a) == a for a >= 0, and -a for a <= 0."""
    (a,) = node.args
    return a if holds(a, ">=", ZERO, facts) else subtract(ZERO, a) if holds(a, "<=", ZERO, facts) else None


@simplifies(op.Select)
def known_choice(node: Expr, facts: Facts) -> Expr | None:
    """`a if c else b` is a when c holds, b when it cannot, and max(a, b) when c picks the larger."""
    a, c, b = node.args
    if a == b or proves(c, facts):
        return a
    if proves(op.negate(c), facts):
        return b
    picks_larger = op.Or.node(op.negate(c), relation(a, ">=", b)), op.Or.node(c, relation(b, ">=", a))
    return op.Max.node(a, b) if all(proves(claim, facts) for claim in picks_larger) else None


@simplifies("polynomial")
def exact_division(node: Expr, facts: Facts) -> Expr | None:
    """b * (a // b) == a, and a - k * (a // b) == (b - k) * (a // b), for a % b == 0."""
    terms = polynomial(node)
    for atoms, scale in terms.items():
        for atom in atoms:
            if isinstance(atom, op.FloorDiv) and _divides(atom.args[1], atom.args[0], facts):
                others = without(atoms, (atom,))
                assert others is not None
                factor, rest = split_multiples(expression({others: scale}), atom.args[1])
                if rest is ZERO:
                    whole = times(polynomial(factor), polynomial(atom.args[0]))
                    return expression(combine(combine(terms, {atoms: -scale}), whole))
                a, b = atom.args
                if not others and a.is_Symbol and b.is_Integer and (count := terms.get((a,))):
                    return expression(combine(terms, {(a,): -count, atoms: count * b.p}))
    return None


@simplifies("relation")
def identical_sides(node: Expr, facts: Facts) -> Expr | None:
    """Sides that differ by a constant compare as that constant does with 0."""
    gap = expression(difference(*node.args))
    return relation(gap, node.rel_op, ZERO) if gap.is_Integer else None


@simplifies("relation")
def equality_in_plain_terms(node: Expr, facts: Facts) -> Expr | None:
    """a == b * (a // b) is a % b == 0; min(a, b) == a is a <= b; max(a, b) == a is a >= b."""
    if node.rel_op not in ("==", "!="):
        return None
    gap = difference(*node.args)
    either_way = gap, combine({}, gap, -1)
    for atom in dict.fromkeys(atom for atoms in gap for atom in atoms):
        plain = None
        if isinstance(atom, op.FloorDiv):
            if difference(atom.args[0], multiply(atom.args[1], atom)) in either_way:
                plain = relation(op.Mod.node(*atom.args), "==", ZERO)
            elif atom.args[1].is_Integer and len(gap) == 2:
                # The same, after (a // b) // c has become a // (b * c).
                c = abs(gap.get((atom,), 0))
                b, left_over = divmod(atom.args[1].p, c or 1)
                inner = op.FloorDiv.node(atom.args[0], constant(b))
                if c and not left_over and {(inner,): 1, (atom,): -c} in either_way:
                    plain = relation(op.Mod.node(inner, constant(c)), "==", ZERO)
        elif isinstance(atom, (op.Min, op.Max)):
            for a, b in (atom.args, atom.args[::-1]):
                if difference(atom, a) in either_way:
                    low, high = (a, b) if isinstance(atom, op.Min) else (b, a)
                    plain = relation(high, ">=", low) if low.is_Integer else relation(low, "<=", high)
        if plain is not None:
            return plain if node.rel_op == "==" else op.negate(plain)
    return None


@simplifies("relation")
def value_beyond_a_clamp(node: Expr, facts: Facts) -> Expr | None:
    """max(a, b) == c is a == c, for constants b < c; and likewise for min."""
    clamp, c = node.args
    if node.rel_op not in ("==", "!=") or not isinstance(clamp, (op.Min, op.Max)) or not c.is_Integer:
        return None
    a, b = clamp.args
    is_beyond = b.is_Integer and (b.p < c.p if isinstance(clamp, op.Max) else b.p > c.p)
    return relation(a, node.rel_op, c) if is_beyond else None


@simplifies(op.And, op.Or)
def constant_operand(node: Expr, facts: Facts) -> Expr | None:
    """True and c == c, False and c == False, c and c == c; and likewise for or."""
    neutral, decisive = (TRUE, FALSE) if isinstance(node, op.And) else (FALSE, TRUE)
    for a, b in (node.args, node.args[::-1]):
        if a is decisive:
            return decisive
        if a is neutral or a == b:
            return b
    return None


@simplifies(op.Not)
def plain_negation(node: Expr, facts: Facts) -> Expr | None:
    """not a < b is a >= b for integers, and not not c is c."""
    negated = op.negate(node.args[0])
    return None if negated is node else negated


@simplifies(op.ToInt)
def known_truth(node: Expr, facts: Facts) -> Expr | None:
    """int(c) is 1 when c holds and 0 when it cannot."""
    (c,) = node.args
    if type_of(c) is not bool:
        return None
    return ONE if proves(c, facts) else ZERO if proves(op.negate(c), facts) else None


@simplifies(op.FloorDiv, op.Mod)
def single_value(node: Expr, facts: Facts) -> Expr | None:
    """A division by a non-zero number whose range is one number is that number."""
    low, high = facts.interval(node)
    if low is None or low != high or not holds(node.args[1], "!=", ZERO, facts):
        return None
    return constant(low)
