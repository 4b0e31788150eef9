"""The acceptance scenarios, with their NumPy arguments copied to a GPU."""

import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import assert_same, observe

pytestmark = pytest.mark.gpu

REFUSED = {"test_unusual_buffers"}  # for its byte order
CHAOTIC = {"test_swapped_buffers_in_a_nested_helper"}  # The last bit of a sine decides its result.


def cudas_sine(x):
    import cupy

    return cupy.sin(cupy.asarray(x)).get()


def scenarios():
    for file in sorted((Path(__file__).parents[2] / "acceptance").glob("test_*.py")):
        for name, test in vars(importlib.import_module(f"tests.acceptance.{file.stem}")).items():
            settings = inspect.getclosurevars(test).nonlocals if inspect.isfunction(test) else {}
            if "build" in settings and name not in REFUSED:
                yield pytest.param(settings["build"], settings["graphs"], settings["exact"], id=name)


@pytest.mark.parametrize(("build", "graphs", "exact"), list(scenarios()))
def test_nobody_could_tell_it_from_the_call(build, graphs, exact, monkeypatch):
    with monkeypatch.context() as patch:
        if build.__name__ in CHAOTIC:
            patch.setattr(np, "sin", cudas_sine)
        want = observe(build, lambda f: f)
    got = observe(build, lambda f: st.jit(f, backend="cuda", fallback=graphs is None))
    for what, expected in want.seen.items():
        assert_same(got.seen[what], expected, exact, what)
    assert graphs is None or 1 <= len(got.function.graphs) <= graphs
