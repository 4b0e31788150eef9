"""The random trees again, as functions that are traced once and replayed on other values."""

import random
from collections import Counter

import numpy as np
import pytest

import symtrace as st
from tests.symbolic import trees


def as_function(tree):
    """Sizes arrive as arrays, so that they have a size's range."""
    names = trees.variables_of(tree)
    sizes = "".join(f"    {name} = len({name})\n" for name in names if trees.KIND_OF[name] == "size")
    namespace = {}
    exec(f"import math\ndef f({', '.join(names)}):\n{sizes}    return {trees.source(tree)}", namespace)
    return namespace["f"]


def arguments(point):
    return [
        np.empty((n, 0), bool) if trees.KIND_OF[name] == "size" else n for name, n in sorted(point.items())
    ]


def cases(count, seed):
    """Trees as functions, each with its points and Python's outcome there."""
    generator = random.Random(seed)
    for _ in range(count):
        tree = trees.random_tree(generator)
        points = trees.random_points(generator, tree)
        expected = trees.expected_outcomes(tree, points)
        if None not in expected:
            yield tree, as_function(tree), list(zip(points, expected, strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_a_graph_either_rejects_other_values_or_gives_pythons_outcome(seed):
    totals = Counter()
    for tree, function, calls in cases(150, seed):
        hints, at_hints = calls[0]
        if isinstance(at_hints, type):
            with pytest.raises(at_hints):
                st.trace(function, *arguments(hints))
            continue
        replay = st.trace(function, *arguments(hints)).compile("numpy")
        for point, expected in calls:
            try:
                found = trees.outcome(replay, *arguments(point))
            except st.GuardError:
                assert point is not hints, trees.source(tree)
                totals["rejected"] += 1
            else:
                assert found == expected, f"{trees.source(tree)} traced at {hints}, replayed at {point}"
                totals["replayed"] += 1
    assert totals["replayed"] > 2 * totals["rejected"] > 0


def test_a_jitted_function_always_gives_pythons_outcome():
    for tree, function, calls in cases(200, seed=3):
        fast = st.jit(function, backend="numpy", fallback=False)
        for point, expected in calls:
            assert trees.outcome(fast, *arguments(point)) == expected, f"{trees.source(tree)} in {calls}"


def test_a_function_that_catches_the_error_takes_pythons_path():
    def catching(function):
        def catch(*args):
            try:
                return function(*args)
            except ZeroDivisionError:
                return "zero"
            except (OverflowError, ValueError) as error:
                return type(error).__name__

        return catch

    caught = 0
    for tree, function, calls in cases(200, seed=4):
        eager = catching(function)
        fast = st.jit(eager, backend="numpy", fallback=False)
        for point, expected in calls:
            if expected in (ZeroDivisionError, OverflowError, ValueError):
                assert fast(*arguments(point)) == eager(*arguments(point)), f"{trees.source(tree)} in {calls}"
                caught += 1
            else:
                assert trees.outcome(fast, *arguments(point)) == expected, f"{trees.source(tree)} in {calls}"
    assert caught > 20
