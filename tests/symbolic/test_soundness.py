"""z3 confirms what the rules, the intervals, `learn` and the prover assert, and notices a broken one."""

import functools
import itertools
import operator

import pytest
import z3

from symtrace.symbolic import facts, learning, linear, prover, rules
from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import ONE, ZERO, constant, relation, type_of
from symtrace.symbolic.intervals import Interval
from symtrace.symbolic.polynomials import add, combine, multiply
from tests.symbolic import solver
from tests.symbolic.claims import SYMBOLS, Nest, claims_of
from tests.symbolic.solver import Claim, Refuted, verify

SEEDS = range(300)
CLAIMS_PER_SOURCE = {"prover": 500, "learn": 400, "interval": 200, "simplify": 100}
CLAIMS_PER_RULE = 60
RULES = {rule.__name__: rule for found in rules.RULES.values() for rule in found}
a, b, c = SYMBOLS


@functools.cache
def corpus():
    return [(seed, claim) for seed in SEEDS for claim in claims_of(seed)]


def verify_all(source, seeds=SEEDS, *kind):
    for seed in seeds:
        for claim in claims_of(seed, *kind):
            if claim.source == source:
                verify(claim)


def test_every_rule_fires_in_the_corpus():
    assert set(RULES) - {claim.source for _, claim in corpus()} == set()


@pytest.mark.parametrize("source", [*RULES, *CLAIMS_PER_SOURCE])
def test_what_is_claimed_is_true(source):
    claims = [claim for _, claim in corpus() if claim.source == source]
    methods = [verify(claim) for claim in claims[: CLAIMS_PER_SOURCE.get(source, CLAIMS_PER_RULE)]]
    assert methods.count("z3") > len(methods) / 2


@pytest.mark.parametrize("name", RULES)
def test_a_rule_whose_result_is_wrong_is_noticed(name, monkeypatch):
    seeds = [seed for seed, claim in corpus() if claim.source == name]
    fired = []

    @functools.wraps(RULES[name])
    def broken(node, known):
        result = RULES[name](node, known)
        if result is None or fired:  # once only, or it could rewrite its own result for ever
            return result
        fired.append(node)
        return op.negate(result) if type_of(result) is bool else add(result, ONE)

    for head, found in rules.RULES.items():
        monkeypatch.setitem(rules.RULES, head, [broken if rule is RULES[name] else rule for rule in found])
    with pytest.raises(Refuted, match=name):
        for seed in seeds:
            fired.clear()
            verify_all(name, [seed])


@pytest.mark.parametrize("name", ["nested_floor_division", "small_dividend", "known_order", "known_sign"])
def test_a_rule_that_skips_its_condition_is_noticed(name, monkeypatch):
    monkeypatch.setattr(rules, "holds", lambda *_: True)
    with pytest.raises(Refuted, match=name):
        verify_all(name)


def test_a_wrong_interval_rule_is_noticed(monkeypatch):
    monkeypatch.setitem(facts._RANGE_RULES, op.Mod, lambda dividend, divisor: Interval(0, None))
    with pytest.raises(Refuted, match="interval"):
        verify_all("interval")


def test_a_prover_that_is_off_by_one_is_noticed(monkeypatch):
    def too_strict(rows, search):
        return linear.is_unsolvable([combine(rows[0], {(): -1}), *rows[1:]] if rows else [], search)

    monkeypatch.setattr(prover, "is_unsolvable", too_strict)
    with pytest.raises(Refuted, match="prover"):
        verify_all("prover")


def test_learning_too_much_is_noticed(monkeypatch):
    honest = learning._learn_inequality
    monkeypatch.setattr(
        learning, "_learn_inequality", lambda row, known: honest(combine(row, {(): -1}), known)
    )
    with pytest.raises(Refuted, match="learn"):
        verify_all("learn")


@pytest.mark.parametrize("source", ["learn", "prover"])
def test_what_is_claimed_of_nested_indices_is_true(source):
    verify_all(source, range(150), Nest)


def test_narrowing_a_range_too_far_is_noticed(monkeypatch):
    honest = learning._narrow_ranges
    monkeypatch.setattr(
        learning, "_narrow_ranges", lambda rows, known: honest([combine(r, {(): -1}) for r in rows], known)
    )
    with pytest.raises(Refuted, match="learn"):
        verify_all("learn", range(150), Nest)


def test_scaling_a_fact_wrongly_is_noticed(monkeypatch):
    honest = prover._scaled_facts
    monkeypatch.setattr(
        prover, "_scaled_facts", lambda *given: [combine(r, {(): -1}) for r in honest(*given)]
    )
    with pytest.raises(Refuted, match="prover"):
        verify_all("prover", range(150), Nest)


def test_where_z3_gives_up_small_values_decide(monkeypatch):
    monkeypatch.setattr(solver, "EFFORT", 1)
    square = multiply(a, a)
    assert verify(Claim("square", (), square, relation(square, ">=", a))) == "small values"
    with pytest.raises(Refuted):
        verify(Claim("square", (), square, relation(square, ">", a)))


@pytest.mark.parametrize("check", [verify, solver.verify_on_small_values])
def test_a_conclusion_may_not_divide_by_zero_where_its_subject_does_not(check):
    with pytest.raises(Refuted):
        check(Claim("cancelled", (), a, relation(op.FloorDiv.node(ZERO, a), "==", ZERO)))


@pytest.mark.parametrize("operation", [op.FloorDiv, op.Mod])
def test_the_solver_divides_as_python_does(operation):
    for x, y in itertools.product([-7, -6, 0, 5], [-3, 1, 4]):
        for divisor in (constant(y), b):
            term = solver.translate(operation.node(constant(x), divisor))[0]
            found = z3.simplify(z3.substitute(term, (z3.Int("b"), z3.IntVal(y))))
            assert found.as_long() == operation.function(x, y)


BOUNDS = [None, -5, -2, -1, 0, 1, 3]
INTERVALS = [
    Interval(low, high) for low in BOUNDS for high in BOUNDS if low is None or high is None or low <= high
]


def members(interval):
    return [n for n in (-100, -5, -3, -2, -1, 0, 1, 2, 3, 100) if contains(interval, n)]


def contains(interval, n):
    return (interval.low is None or interval.low <= n) and (interval.high is None or n <= interval.high)


@pytest.mark.parametrize(
    ("rule", "function"),
    [
        (Interval.plus, operator.add),
        (Interval.times, operator.mul),
        (Interval.minimum, min),
        (Interval.maximum, max),
        (Interval.floor_divided, operator.floordiv),
        (Interval.remainder, operator.mod),
        (Interval.hull, lambda x, y: x if (x + y) % 2 else y),
        (lambda x, _: x.magnitude(), lambda x, _: abs(x)),
        (lambda x, _: x.scaled(-3), lambda x, _: -3 * x),
        (lambda x, _: x.widened(2), lambda x, _: x),
        (facts._RANGE_RULES[op.IntPow], lambda x, y: x ** abs(y)),
    ],
)
def test_interval_arithmetic_holds_every_result(rule, function):
    for left, right in itertools.product(INTERVALS, repeat=2):
        found = rule(left, right)
        for x, y in itertools.product(members(left), members(right)):
            if y or function not in (operator.floordiv, operator.mod):
                assert contains(found, function(x, y)), (left, right, x, y)
