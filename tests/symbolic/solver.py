"""Checks claims about integer expressions with z3, or by trying small values where z3 gives up."""

import functools
import itertools
import operator
from typing import NamedTuple

import z3

from symtrace.symbolic.expressions import Operation, evaluate, is_constant, symbols_of, value_of
from symtrace.symbolic.printing import python_text

EFFORT = 20_000  # in z3's own steps rather than seconds, so that a busy machine gets the same answers
SMALL_VALUES = range(-6, 9)

_COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
_COMPARISONS |= {">": operator.gt, ">=": operator.ge}


def floor_divide(a, b):
    """z3 rounds so that the remainder is never negative; Python rounds down."""
    if z3.is_int_value(b):
        return a / b if b.as_long() > 0 else -a / -b.as_long()
    return z3.If(b > 0, a / b, -a / -b)


def remainder(a, b):
    if z3.is_int_value(b):
        return a % b if b.as_long() > 0 else -(-a % -b.as_long())
    return z3.If(b > 0, a % b, -(-a % -b))


MEANINGS = {
    "FloorDiv": floor_divide,
    "Mod": remainder,
    "Min": lambda a, b: z3.If(b < a, b, a),
    "Max": lambda a, b: z3.If(b > a, b, a),
    "Select": lambda a, c, b: z3.If(c, a, b),
    "IntAdd": operator.add,
    "IntMul": operator.mul,
    "IntAbs": lambda a: z3.If(a < 0, -a, a),
    "ToInt": lambda c: z3.If(c, 1, 0),
    "Not": z3.Not,
    "And": z3.And,
    "Or": z3.Or,
    "Xor": z3.Xor,
}


@functools.lru_cache(maxsize=20_000)
def translate(expr):
    """The z3 term, and the conditions under which Python computes it without raising."""
    if expr.is_Symbol:
        return z3.Int(expr.name), ()
    if is_constant(expr):
        return (z3.IntVal if expr.is_Integer else z3.BoolVal)(value_of(expr)), ()
    operands, needs = zip(*map(translate, expr.args), strict=True)
    defined = tuple(itertools.chain(*needs))
    if isinstance(expr, Operation):
        name = type(expr).__name__
        if name in ("FloorDiv", "Mod"):
            defined += (operands[1] != 0,)
        return MEANINGS[name](*operands), defined
    if expr.is_Relational:
        return _COMPARISONS[expr.rel_op](*operands), defined
    if expr.is_Pow:
        operands = [operands[0]] * expr.exp.p
    return functools.reduce(operator.add if expr.is_Add else operator.mul, operands), defined


class Claim(NamedTuple):
    """Wherever the premises hold and `subject` is defined, `conclusion` is defined and holds."""

    source: str
    premises: tuple
    subject: object
    conclusion: object

    def __str__(self):
        given = ", ".join(map(python_text, self.premises))
        return f"{self.source}: {python_text(self.conclusion)}, given {given or 'nothing'}"


class Refuted(AssertionError):
    pass


def verify(claim):
    """Raise Refuted, or return how the claim was checked: "z3" or "small values"."""
    solver = z3.SimpleSolver()
    solver.set(rlimit=EFFORT)
    for premise in claim.premises:
        term, defined = translate(premise)
        solver.add(term, *defined)
    term, defined = translate(claim.conclusion)
    solver.add(*translate(claim.subject)[1], z3.Not(z3.And(term, *defined)))
    answer = solver.check()
    if answer == z3.sat:
        raise Refuted(f"{claim}; false at {solver.model()}")
    if answer == z3.unsat:
        return "z3"
    verify_on_small_values(claim)
    return "small values"


def verify_on_small_values(claim):
    parts = (*claim.premises, claim.subject, claim.conclusion)
    symbols = sorted(frozenset().union(*map(symbols_of, parts)), key=str)
    for point in itertools.product(SMALL_VALUES, repeat=len(symbols)):
        values = dict(zip(symbols, point, strict=True))
        try:
            if not all(evaluate(premise, values) for premise in claim.premises):
                continue
            evaluate(claim.subject, values)
        except ZeroDivisionError:
            continue
        try:
            is_true = evaluate(claim.conclusion, values)
        except ZeroDivisionError:
            is_true = False
        if not is_true:
            raise Refuted(f"{claim}; false at {dict(zip(symbols, point, strict=True))}")
