"""Runs the simplifier, the prover and `learn` on random input, and lists everything they assert."""

import random
from unittest import mock

from symtrace.symbolic import operations as op
from symtrace.symbolic import rules
from symtrace.symbolic.expressions import (
    FALSE,
    TRUE,
    ZERO,
    constant,
    evaluate,
    is_constant,
    relation,
    symbol,
    type_of,
)
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.learning import learn
from symtrace.symbolic.polynomials import add, expression, multiply, subtract
from symtrace.symbolic.prover import proves
from symtrace.symbolic.simplifier import simplify
from tests.symbolic.solver import Claim

SYMBOLS = [symbol(name, int) for name in "abc"]
SENIORITY = {one: rank for rank, one in enumerate(SYMBOLS)}
SIGNS = ["==", "==", "!=", "<", "<=", ">", ">="]
CONSTANTS = [-4, -2, -1, 0, 1, 1, 2, 2, 3, 4, 6, 8]


def _divided(a, b):
    return op.FloorDiv.node(a, b)


def _rest(a, b):
    return op.Mod.node(a, b)


class Generator:
    """Unsimplified expressions. Parts recur, and some have the forms that slices and reshapes give."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.seen = []
        self.divisible = self.random.choice(SYMBOLS), self.divisor()

    def leaf(self):
        if self.random.random() < 0.7:
            return self.random.choice(SYMBOLS)
        return constant(self.random.choice(CONSTANTS))

    def divisor(self):
        if self.random.random() < 0.6:
            return constant(self.random.choice([2, 2, 3, 4, 6, -2, -3]))
        return self.leaf() if self.random.random() < 0.8 else add(self.leaf(), self.leaf())

    def integer(self, depth):
        if self.seen and self.random.random() < 0.2:
            return self.random.choice(self.seen)
        if depth <= 0:
            return self.leaf()
        a, b = self.integer(depth - 1), self.integer(self.random.randrange(depth))
        d, e, k = self.divisor(), self.divisor(), constant(self.random.choice(CONSTANTS))
        whole, part = self.divisible
        pick, other = self.random.choice([op.Min, op.Max]), self.random.choice([op.Min, op.Max])
        divide = self.random.choice([_divided, _rest])
        forms = [
            lambda: add(a, b),
            lambda: subtract(a, b),
            lambda: multiply(a, self.leaf()),
            lambda: self.random.choice([op.IntAdd, op.IntMul]).node(a, self.leaf()),
            lambda: divide(a, d),
            lambda: divide(a, b),
            lambda: divide(add(multiply(a, d), b), d),
            lambda: divide(add(multiply(a, e), self.random.choice([ZERO, k])), multiply(d, e)),
            lambda: divide(divide(a, self.random.choice([e, multiply(d, e)])), d),
            lambda: _divided(add(_divided(a, d), b), e),
            lambda: divide(multiply(whole, a), self.random.choice([part, d])),
            lambda: multiply(multiply(part, a), _divided(whole, part)),
            lambda: divide(whole, _divided(whole, part)),
            lambda: divide(pick.node(other.node(a, k), self.leaf()), d),
            lambda: _divided(add(_rest(a, constant(2)), k), constant(self.random.choice([2, 4, -4]))),
            lambda: pick.node(a, b),
            lambda: pick.node(add(other.node(a, k), self.leaf()), self.leaf()),
            lambda: op.IntAbs.node(a),
            lambda: op.Select.node(a, self.condition(depth - 1), b),
            lambda: op.Select.node(a, relation(a, self.random.choice(SIGNS), b), b),
            lambda: op.ToInt.node(self.condition(depth - 1)),
        ]
        self.seen.append(self.random.choice(forms)())
        return self.seen[-1]

    def comparison(self, depth):
        a, b, d = self.integer(depth), self.integer(self.random.randrange(depth + 1) // 2), self.divisor()
        sides = [
            (a, b),
            (a, b),
            (a, constant(self.random.choice(CONSTANTS))),
            (a, self.leaf()),
            (
                self.random.choice([op.Min, op.Max]).node(b, constant(1)),
                constant(self.random.choice(CONSTANTS)),
            ),
            (multiply(a, self.leaf()), self.random.choice([ZERO, multiply(b, self.leaf())])),
            (b, multiply(d, _divided(b, d))),
            (self.random.choice([op.Min, op.Max]).node(a, b), a),
        ]
        left, right = self.random.choice(sides)
        return relation(left, self.random.choice(SIGNS), right)

    def condition(self, depth):
        luck = self.random.random()
        if luck < 0.8:
            return self.comparison(depth)
        if luck < 0.87:
            return op.Not.node(self.condition(depth))
        connective = self.random.choice([op.And, op.And, op.Or, op.Or, op.Xor])
        return connective.node(self.condition(depth), self.condition(0))

    def premises(self):
        """Conditions that one point satisfies, as a trace's guards do."""
        point = {one: self.random.choice([-3, -1, 0, 1, 2, 2, 3, 4, 6, 6, 12]) for one in SYMBOLS}
        found = [relation(one, self.random.choice([">=", ">"]), ZERO) for one in SYMBOLS]
        found = [condition for condition in found if self.random.random() < 0.7]
        found += [relation(_rest(*self.divisible), "==", ZERO)] * (self.random.random() < 0.6)
        found += [self.condition(self.random.randrange(2)) for _ in range(self.random.randrange(4))]
        for condition in found:
            try:
                yield condition if evaluate(condition, point) else op.negate(condition)
            except ZeroDivisionError:
                continue


class Nest(Generator):
    """The bounds of nested loops, in any order, and questions about the indices that they give."""

    def premises(self):
        a, b, c = self.random.sample(SYMBOLS, 3)
        found = [relation(one, ">=", constant(self.random.choice([-1, 0, 0, 1]))) for one in SYMBOLS]
        found += [
            relation(a, self.random.choice(["<", "<="]), self.random.choice([b, c, _divided(b, c)])),
            relation(multiply(b, constant(self.random.choice([1, 1, 2, -3]))), "<", add(c, self.leaf())),
            relation(c, self.random.choice(["<", "!="]), constant(self.random.choice([0, 5, 8]))),
        ]
        return self.random.sample(found, self.random.randrange(3, 7))

    def condition(self, depth):
        sides = [
            add(multiply(self.leaf(), self.leaf()), self.random.choice([ZERO, self.leaf()])) for _ in "ab"
        ]
        return relation(sides[0], self.random.choice(["<", "<="]), sides[1])


def _equal(a, b):
    return op.Not.node(op.Xor.node(a, b)) if type_of(a) is bool else relation(a, "==", b)


def _bounds(expr, interval):
    bounds = zip((">=", "<="), interval, strict=True)
    return [relation(expr, sign, constant(bound)) for sign, bound in bounds if bound is not None]


def _learned(facts):
    yield from (_equal(atom, value) for atom, value in facts.replacements.items())
    for atom, interval in facts.ranges.items():
        yield from _bounds(atom, interval)
    for table, sign in ((facts.nonnegative, ">="), (facts.nonzero, "!=")):
        yield from (relation(expression(terms), sign, ZERO) for filed in table.values() for terms in filed)
    yield from sorted(facts.true, key=str)


def claims_of(seed, kind=Generator):
    """A claim's source is the name of a rule, or "learn", "interval", "prover" or "simplify"."""
    generator, facts, premises, claims = kind(seed), Facts(narrows=kind is Nest or seed % 2 == 1), [], {}

    def claim(source, subject, conclusion):
        if conclusion is not TRUE:
            claims.setdefault((source, conclusion), Claim(source, tuple(premises), subject, conclusion))

    def watched(rule):
        def apply(node, facts):
            result = rule(node, facts)
            if result is not None:
                claim(rule.__name__, node, _equal(node, result))
            return result

        return apply

    with mock.patch.dict(
        rules.RULES, {head: list(map(watched, found)) for head, found in rules.RULES.items()}
    ):
        for condition in generator.premises():
            simplified = simplify(condition, facts)
            premises.append(condition)
            if not is_constant(simplified):
                learn(simplified, facts, SENIORITY)
            elif simplified is FALSE:
                claim("simplify", TRUE, FALSE)
        for fact in _learned(facts):
            if fact not in premises:
                claim("learn", TRUE, fact)
        for _ in range(2):
            expr = generator.integer(generator.random.choice([1, 1, 2]))
            for bound in _bounds(expr, facts.interval(expr)):
                claim("interval", expr, bound)
            simplified = simplify(expr, facts)
            if simplified != expr:
                claim("simplify", expr, _equal(expr, simplified))
        for _ in range(3):
            condition = generator.condition(generator.random.choice([0, 1, 1, 2]))
            for question in (condition, simplify(condition, facts)):
                proves(question, facts)
                proves(op.negate(question), facts)
    # These include the proofs that the rules asked for.
    for condition, proved in facts.proofs.items():
        if proved:
            claim("prover", condition, condition)
    return list(claims.values())
