"""Proves conditions from facts. It may fail to prove a true one; it never proves a false one.

Ranges settle most questions. For the rest it assumes the opposite, adds the related facts and what
each `//`, `%`, `min` and `max` means, and looks for a contradiction, splitting into cases if needed.
"""

from typing import NamedTuple, TypeAlias

from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import (
    FALSE,
    MAX_DEPTH,
    TRUE,
    Expr,
    Operation,
    depth_of,
    relation,
    symbols_of,
)
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.linear import Search, is_unsolvable
from symtrace.symbolic.polynomials import Monomial, Polynomial, combine, difference, polynomial, times

Inequalities: TypeAlias = list[Polynomial]  # each is >= 0
Cases: TypeAlias = list[Inequalities]  # at least one of them holds


class _Effort(NamedTuple):
    """The most that one search takes on."""

    unknowns: int
    nonzero_facts: int  # for each unknown
    rows: int  # over all its cases


_FULL = _Effort(unknowns=20, nonzero_facts=4, rows=4096)
_QUICK = _Effort(unknowns=6, nonzero_facts=0, rows=128)  # once a trace has run out of patience
_MAX_SPLITS = 4
_MAX_SCALED = 2  # the latest facts about a factor: an index has two
_MINUS_ONE: Polynomial = {(): -1}


def proves(condition: Expr, facts: Facts) -> bool:
    """Whether `condition` holds wherever the facts do and it is defined."""
    if condition is TRUE or condition is FALSE:
        return condition is TRUE
    answer = facts.proofs.get(condition)
    if answer is None:
        answer = facts.proofs[condition] = condition in facts.true or _proves(condition, facts)
    return answer


def holds(left: Expr, sign: str, right: Expr, facts: Facts) -> bool:
    return proves(relation(left, sign, right), facts)


def _proves(condition: Expr, facts: Facts) -> bool:
    if facts.has_counterexample(condition):
        return False
    if condition.is_Relational:
        if condition.rel_op in ("==", "!=") and _has_free_term(gap := difference(*condition.args), facts):
            # The usual question about a new size. Only ranges are worth asking.
            values = facts.range_of_sum(gap)
            return condition.rel_op == "!=" and (values.at_least(1) or values.at_most(-1))
        return all(_is_impossible(case, facts) for case in cases_of(op.negate(condition)))
    if depth_of(condition) > MAX_DEPTH:
        return False
    if isinstance(condition, op.And):
        return all(proves(part, facts) for part in condition.args)
    if isinstance(condition, op.Or):
        if any(proves(part, facts) for part in condition.args):
            return True
        first, second = (cases_of(op.negate(part)) for part in condition.args)
        return all(_is_impossible(a + b, facts) for a in first for b in second)
    if isinstance(condition, op.Not) and isinstance(condition.args[0], (op.And, op.Or)):
        dual = op.Or if isinstance(condition.args[0], op.And) else op.And
        return proves(dual.node(*map(op.negate, condition.args[0].args)), facts)
    return False


def _has_free_term(terms: Polynomial, facts: Facts) -> bool:
    """Whether a term is a symbol that can vary by itself: no fact and no other term mentions it."""
    for atoms, scale in terms.items():
        if len(atoms) == 1 and abs(scale) == 1 and atoms[0].is_Symbol and atoms[0] not in facts.mentions:
            low, high = facts.interval(atoms[0])
            others = (atom for other in terms if other is not atoms for atom in other)
            if (low is None or low != high) and not any(atoms[0] in symbols_of(atom) for atom in others):
                return True
    return False


def cases_of(condition: Expr) -> Cases:
    """The condition as inequalities. Anything but an integer comparison says nothing."""
    if not condition.is_Relational:
        return [[]]
    above, below = difference(*condition.args), difference(condition.rhs, condition.lhs)
    match condition.rel_op:
        case ">=" | "<=":
            return [[above if condition.rel_op == ">=" else below]]
        case ">" | "<":
            return [[combine(above if condition.rel_op == ">" else below, _MINUS_ONE)]]
        case "==":
            return [[above, below]]
    return [[combine(above, _MINUS_ONE)], [combine(below, _MINUS_ONE)]]


def _is_impossible(assumed: Inequalities, facts: Facts) -> bool:
    if any(facts.range_of_sum(inequality).at_most(-1) for inequality in assumed):
        return True
    patience = facts.patience
    effort = _FULL if patience is None or patience.rows > 0 else _QUICK
    known, splits = _related(assumed, facts, effort)
    search = Search(effort.rows)
    found = _refutes(known, splits[:_MAX_SPLITS], search)
    if patience is not None:
        patience.searched += min(search.rows, _QUICK.rows)  # Further rows are cheap, and often cached.
        if not found and search.rows > _QUICK.rows:
            patience.rows -= search.rows
    return found


def _refutes(known: Inequalities, splits: list[Cases], search: Search) -> bool:
    if is_unsolvable(known, search):
        return True
    if not splits or search.rows > search.allowance:
        return False
    return all(_refutes(known + case, splits[1:], search) for case in splits[0])


def _related(assumed: Inequalities, facts: Facts, effort: _Effort) -> tuple[Inequalities, list[Cases]]:
    """`assumed`, with what is known of its unknowns and then of theirs, nearest first."""
    known = list(assumed)
    splits: list[Cases] = []
    last_resorts: list[Cases] = []
    unknowns: list[Monomial] = []
    used: set[int] = set()

    def reach(inequalities: Inequalities) -> None:
        for inequality in inequalities:
            unknowns.extend(unknown for unknown in inequality if unknown and unknown not in unknowns)

    reach(assumed)
    asked = len(unknowns)
    for count, unknown in enumerate(unknowns):
        if count == effort.unknowns:
            break
        low, high = facts.range_of_product(unknown)
        found: Inequalities = [] if low is None else [combine({unknown: 1}, {(): -low})]
        found += [] if high is None else [combine({unknown: -1}, {(): high})]
        found += [fact for fact in facts.nonnegative.get(unknown, ()) if id(fact) not in used]
        nonzero = [fact for fact in facts.nonzero.get(unknown, ()) if id(fact) not in used]
        choices: list[Cases] = [
            [[combine(fact, _MINUS_ONE)], [combine(_MINUS_ONE, fact, -1)]]
            for fact in nonzero[: effort.nonzero_facts]
        ]
        used.update(map(id, facts.nonnegative.get(unknown, ()) + facts.nonzero.get(unknown, ())))
        if len(unknown) > 1:
            last_resorts += _product_cases(unknown, facts)
            found += _product_bounds(unknown, facts)
            found += _scaled_facts(unknown, facts) if count < asked else []
            reach([{(atom,): 1} for atom in unknown])
        elif isinstance(unknown[0], Operation) and unknown[0].depth <= MAX_DEPTH:
            meaning, cases = _meaning(unknown[0], facts)
            found += meaning
            choices += [cases] if cases else []
        known += found
        splits += choices
        reach(found + [inequality for cases in choices for case in cases for inequality in case])
    return known, splits + last_resorts


def _product_bounds(atoms: Monomial, facts: Facts) -> Inequalities:
    """a * rest >= a * least, for a >= 0 and rest >= least."""
    bounds: Inequalities = []
    for place, atom in enumerate(atoms):
        least = facts.range_of_product(atoms[:place] + atoms[place + 1 :]).low
        if least is not None and least > 0 and facts.interval(atom).at_least(0):
            bounds.append({atoms: 1, (atom,): -least})
    return bounds


def _scaled_facts(atoms: Monomial, facts: Facts) -> Inequalities:
    """p * rest >= 0, for rest >= 0 and a linear fact p >= 0 about the other factor: i * m + m <= n * m."""
    scaled: Inequalities = []
    for place, atom in enumerate(atoms):
        rest = atoms[:place] + atoms[place + 1 :]
        if facts.range_of_product(rest).at_least(0):
            linear = [fact for fact in facts.nonnegative.get((atom,), ()) if max(map(len, fact)) == 1]
            scaled += [times(fact, {rest: 1}) for fact in linear[-_MAX_SCALED:] if (atom,) in fact]
    return scaled


def _product_cases(atoms: Monomial, facts: Facts) -> list[Cases]:
    """For a, rest >= 0: either a is 0 and so is a * rest, or a >= 1 and a * rest >= rest."""
    if not all(facts.interval(atom).at_least(0) for atom in atoms):
        return []
    return [
        [
            [{(atom,): 1, (): -1}, {atoms: 1, atoms[:place] + atoms[place + 1 :]: -1}],
            [{(atom,): -1}, {atoms: -1}],
        ]
        for place, atom in enumerate(atoms)
        if not facts.interval(atom).at_least(1)
    ]


def _meaning(atom: Expr, facts: Facts) -> tuple[Inequalities, Cases]:
    """What always holds of an operation's value, and the cases that define it."""

    def equals(value: Polynomial) -> Inequalities:
        return [combine({(atom,): 1}, value, -1), combine(value, {(atom,): 1}, -1)]

    if isinstance(atom, (op.Min, op.Max)):
        sign = 1 if isinstance(atom, op.Min) else -1
        bounds: Inequalities = [combine({}, difference(operand, atom), sign) for operand in atom.args]
        return bounds, [equals(polynomial(operand)) for operand in atom.args]
    if isinstance(atom, op.IntAbs):
        values = polynomial(atom.args[0]), combine({}, polynomial(atom.args[0]), -1)
        return [equals(value)[0] for value in values], [equals(value) for value in values]
    if isinstance(atom, op.Select):
        if_true, condition, if_false = atom.args
        branches = (condition, if_true), (op.negate(condition), if_false)
        return [], [case + equals(polynomial(value)) for taken, value in branches for case in cases_of(taken)]
    if isinstance(atom, (op.FloorDiv, op.Mod)):
        return _division(atom.args[0], atom.args[1], facts), []
    return [], []


def _division(a: Expr, b: Expr, facts: Facts) -> Inequalities:
    """a == b * (a // b) + a % b, with the remainder between 0 and b."""
    quotient, remainder = op.FloorDiv.node(a, b), op.Mod.node(a, b)
    divisor = facts.interval(b)
    if not (divisor.at_least(1) or divisor.at_most(-1)):
        return []
    excess = combine(difference(a, remainder), times(polynomial(b), {(quotient,): 1}), -1)
    sign = 1 if divisor.at_least(1) else -1
    return [
        excess,
        combine({}, excess, -1),
        {(remainder,): sign},
        combine(_MINUS_ONE, difference(b, remainder), sign),
    ]
