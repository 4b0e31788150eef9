"""Finds conditions on the inputs alone under which a condition holds all through the loops around it."""

import itertools
from collections.abc import Iterator, Mapping

from symtrace.symbolic import operations as op
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import Expr, is_constant, relation, symbols_of, type_of
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.simplifier import simplify
from symtrace.symbolic.symbols import Role

Ends = Mapping[Expr, tuple[Expr, Expr]]
"""For each index, the lowest and the highest value that it can have, in either order."""

_MOST_CANDIDATES = 12


def sufficient(env: ShapeEnv, condition: Expr, ends: Ends) -> list[Expr] | None:
    """The hints meet them all. They are guesses, which count only if they prove the condition."""
    bounds = [[condition], _equal_sizes(env, condition, ends), list(_at_the_ends(condition, ends))]
    itself, equal, within = ([c for c in dict.fromkeys(found) if _may_guard(env, c)] for found in bounds)
    for candidates in (itself, equal, within, equal + within):
        if 0 < len(candidates) <= _MOST_CANDIDATES and _implies(env, candidates, condition):
            for spare in list(candidates):
                others = [other for other in candidates if other is not spare]
                candidates = others if others and _implies(env, others, condition) else candidates
            return candidates
    return None


def _implies(env: ShapeEnv, premises: list[Expr], condition: Expr) -> bool:
    with env.region():
        for premise in premises:
            env.assume(premise)
        return env.knows(condition)


def _may_guard(env: ShapeEnv, condition: Expr) -> bool:
    return not (is_constant(condition) or env.is_run_time(condition)) and env.computed_hint(condition) is True


def _equal_sizes(env: ShapeEnv, condition: Expr, ends: Ends) -> list[Expr]:
    symbols = set(symbols_of(condition))
    for index in reversed(list(ends)):
        symbols.update(*map(symbols_of, ends[index] if index in symbols else ()))
    sizes = sorted((symbol for symbol in symbols if env.roles[symbol] is Role.SIZE), key=str)
    return [relation(a, "==", b) for a, b in itertools.combinations(sizes, 2)]


def _at_the_ends(condition: Expr, ends: Ends) -> Iterator[Expr]:
    """Of an inequality, and of both orders of what each `min` and `max` compares."""
    clamps = sorted(condition.atoms(op.Min, op.Max), key=str)
    pairs = (pair for clamp in clamps if type_of(clamp) is int for pair in itertools.permutations(clamp.args))
    for test in [condition, *(relation(a, "<=", b) for a, b in pairs)]:
        corners = [test] if test.is_Relational and test.rel_op not in ("==", "!=") else []
        for index in reversed(list(ends)):
            if any(index in symbols_of(corner) for corner in corners):
                corners = [
                    simplify(c, Facts(replacements={index: end})) for c in corners for end in ends[index]
                ]
        yield from corners
