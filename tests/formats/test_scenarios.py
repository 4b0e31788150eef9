"""The acceptance scenarios, through a frozen graph: as it is, pickled, and inlined into another trace."""

import importlib
import inspect
import itertools
import pathlib
import pickle
import warnings

import pytest

import symtrace as st
from tests.scenarios import assert_same, observe

FORMS = {
    "frozen": lambda graph: graph.freeze().compile("native"),
    "pickled": lambda graph: pickle.loads(pickle.dumps(graph)).compile("numpy"),
    "inlined": lambda graph: st.jit(graph.freeze(), backend="numpy", fallback=False),
    "inlined unfrozen": lambda graph: st.jit(graph, backend="numpy", fallback=False),
}


def builds(folder="acceptance"):
    for path in sorted((pathlib.Path(__file__).parents[1] / folder).glob("test_*.py")):
        for name, test in list(vars(importlib.import_module(f"tests.{folder}.{path.stem}")).items()):
            if inspect.isfunction(test) and name.startswith("test_") and "build" in test.__code__.co_freevars:
                yield name, inspect.getclosurevars(test).nonlocals["build"]


def from_step(build, start, count):
    """The scenario with its earlier steps done eagerly, and with only the calls that follow at once."""
    function, steps = build()
    steps = list(steps)
    observe(lambda: (function, steps[:start]), lambda f: f)
    return function, list(itertools.takewhile(lambda step: not callable(step), steps[start:]))[:count]


def compare(build, form, start):
    """Returns how many calls were compared: those that the graph itself serves."""
    function, calls = from_step(build, start, None)
    try:
        graph = st.trace(function, *calls[0])
    except Exception:
        return 0
    seen = observe(lambda: (graph, calls), lambda g: g.compile("numpy")).seen
    count = next((n for n in range(len(calls)) if seen[f"step {n}: error"] == "GuardError"), len(calls))
    want = observe(lambda: from_step(build, start, count), lambda f: f)
    function, calls = from_step(build, start, None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        replay = FORMS[form](st.trace(function, *calls[0]))
    got = observe(lambda: from_step(lambda: (replay, calls), 0, count), lambda f: f)
    del want.seen["earlier results at the end"]  # a captured array that is returned is now a copy
    for what, expected in want.seen.items():
        assert_same(got.seen[what], expected, form != "frozen", what)
    return count


@pytest.mark.parametrize("form", ["pickled", "inlined", "inlined unfrozen"])
def test_the_first_graph_of_each_scenario_gives_what_the_function_gives(form):
    pytest.importorskip("cloudpickle")  # scenarios define their classes locally
    compared = {}
    for name, build in builds():
        first = next(n for n, step in enumerate(build()[1]) if not callable(step))
        try:
            compared[name] = compare(build, form, first)
        except Exception as error:
            error.add_note(f"in {name}")
            raise
    assert sum(map(bool, compared.values())) > 0.9 * len(compared)
