"""Syms give Python's bits, types and exceptions: concrete, at their hints, and at other values."""

import itertools
import math
import random
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings, strategies

from symtrace.symbolic import arithmetic, operations, polynomials
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import evaluate, postorder
from symtrace.symbolic.scalars import Sym
from tests.symbolic import trees

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
ANY_VALUE = {
    "size": strategies.integers(0, trees.LARGEST_SIZE),
    "int": strategies.integers(),
    "bool": strategies.booleans(),
    "float": strategies.floats(),
    "complex": strategies.complex_numbers(),
}


@strategies.composite
def trees_and_points(draw):
    tree = trees.random_tree(random.Random(draw(strategies.integers(0, 2**32))))
    kinds = {name: trees.KIND_OF[name] for name in trees.variables_of(tree)}
    values = {
        name: strategies.sampled_from(trees.VALUES[kind]) | ANY_VALUE[kind] for name, kind in kinds.items()
    }
    return tree, draw(strategies.lists(strategies.fixed_dictionaries(values), min_size=3, max_size=3))


def compare_many(count, seed, **options):
    generator, totals = random.Random(seed), Counter()
    for _ in range(count):
        tree = trees.random_tree(generator)
        totals += trees.compare(tree, trees.random_points(generator, tree), **options)
    return totals


@settings(SEEDED, max_examples=400)
@given(trees_and_points())
def test_random_trees_agree_on_any_values(case):
    trees.compare(*case)


def test_random_trees_agree_on_edge_values_and_most_replays_pass_their_guards():
    totals = compare_many(2000, seed=1)
    assert totals["replayed"] > 4 * totals["rejected"] > 0
    assert totals["expressions"] > 4 * totals["raised"] > 0


def test_the_python_text_of_random_trees_gives_the_same_value():
    assert compare_many(1000, seed=2, value_of=trees.value_by_text)["replayed"] > 1000


@pytest.mark.parametrize("template", trees.FORMS)
def test_each_operation_agrees_on_every_mix_of_types(template):
    form, count = trees.FORMS[template]
    generator = random.Random(template)
    for kinds in itertools.product(trees.VARIABLES, repeat=min(count, 2)):
        names = [trees.VARIABLES[kind][place] for place, kind in enumerate(kinds)]
        tree = (form, *names, *["n"] * (count - len(names)))
        trees.compare(tree, trees.random_points(generator, tree, count=12))


def test_the_generator_reaches_every_operation():
    seen = set()
    hints = {"a": 5, "b": 2, "x": 0.5, "y": -8.0, "z": 1j, "w": 2j, "p": True, "q": False}
    for (form, count), names in itertools.product(
        trees.FORMS.values(), ["aba", "xyx", "yxx", "bab", "xaa", "zwz", "xxx", "pqp"]
    ):
        recording = trees.Recording((form, *names[:count]), hints)
        roots = [expr for _, expr in recording.steps]
        roots += [recording.result.expr] if isinstance(recording.result, Sym) else []
        seen |= {type(part) for root in roots for part in postorder(root, ())}
    # The first two stand for very large polynomials. The others come only from guards.
    unreached = {name for name, operation in operations.OPERATIONS.items() if operation not in seen}
    assert unreached <= {"IntAdd", "IntMul", "FitsInt64", "SameBits", "Not"}


@pytest.mark.parametrize("template", ["{} / {}", "{} // {}", "{} % {}"])
def test_a_division_by_zero_does_not_stand_in_for_an_overflow(template):
    points = [{"a": 3, "x": 0.0}, {"a": 10**400, "x": 0.0}, {"a": 5, "x": -0.0}]
    totals = trees.compare((trees.form(template, 2), "a", "x"), points)
    assert (totals["rejected"], totals["replayed"]) == (1, 1)


def test_a_type_error_does_not_stand_in_for_an_earlier_value_error():
    points = [{"x": 2.0, "z": 1j}, {"x": -1.0, "z": 1j}]
    assert trees.compare((trees.form("math.log({}, {})", 2), "x", "z"), points)["rejected"] == 1


def test_an_unreported_error_is_noticed(monkeypatch):
    monkeypatch.setattr(arithmetic, "_is_nonzero", lambda env, expr: True)
    with pytest.raises((AssertionError, ZeroDivisionError)):
        compare_many(2000, seed=1)


def test_a_wrong_normal_form_is_noticed(monkeypatch):
    monkeypatch.setattr(polynomials, "times", polynomials.combine)
    with pytest.raises(AssertionError, match="but Python gives"):
        compare_many(2000, seed=1)


def test_abs_of_a_complex_nan_is_nan():
    result = abs(ShapeEnv().symcomplex("z", hint=1j))  # computing the hint also clears errno
    z = complex(math.nan, 1)
    assert math.isnan(evaluate(result.expr, dict.fromkeys(result.expr.free_symbols, z)))
