"""The acceptance scenarios, with their NumPy arguments copied to a GPU."""

import importlib
import inspect
from pathlib import Path

import pytest

import symtrace as st
from tests.scenarios import assert_same, observe

pytestmark = pytest.mark.gpu

REFUSED = {"test_unusual_buffers"}  # for its byte order


def scenarios():
    for file in sorted((Path(__file__).parents[2] / "acceptance").glob("test_*.py")):
        for name, test in vars(importlib.import_module(f"tests.acceptance.{file.stem}")).items():
            settings = inspect.getclosurevars(test).nonlocals if inspect.isfunction(test) else {}
            if "build" in settings and name not in REFUSED:
                yield pytest.param(settings["build"], settings["graphs"], settings["exact"], id=name)


@pytest.mark.parametrize(("build", "graphs", "exact"), list(scenarios()))
def test_nobody_could_tell_it_from_the_call(build, graphs, exact):
    want = observe(build, lambda f: f)
    got = observe(build, lambda f: st.jit(f, backend="cuda", fallback=graphs is None))
    for what, expected in want.seen.items():
        assert_same(got.seen[what], expected, exact, what)
    assert graphs is None or 1 <= len(got.function.graphs) <= graphs
