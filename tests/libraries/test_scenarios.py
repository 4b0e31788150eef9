"""The acceptance scenarios, with each array argument passed as a tensor over the same memory."""

import inspect

import numpy as np
import pytest

import symtrace as st
from symtrace.ir.trees import map_leaves
from tests import scenarios
from tests.acceptance import test_data, test_mutation, test_numerics, test_programs, test_scalars, test_shapes

torch = pytest.importorskip("torch")

SCENARIOS = {
    name: options
    for module in (test_data, test_mutation, test_numerics, test_programs, test_scalars, test_shapes)
    for name, test in vars(module).items()
    if name.startswith("test_") and (options := inspect.getclosurevars(test).nonlocals).get("graphs")
}
del SCENARIOS["test_stand_ins_cannot_be_told_apart"]  # it asks for the type, and a tensor's is its own


def fits_torch(value):
    is_plain = type(value) is np.ndarray and value.flags.writeable and value.dtype.isnative
    return is_plain and min(value.strides, default=0) >= 0


def on_tensors(function):
    jitted = st.jit(function, backend="numpy")

    def call(*arguments):
        tensors = {id(a): torch.from_numpy(a) for a in arguments if fits_torch(a)}
        result = jitted(*(tensors.get(id(a), a) for a in arguments))
        return map_leaves(lambda leaf: leaf.numpy() if type(leaf) is torch.Tensor else leaf, result)

    return call


def with_scalars_as_arrays(seen):
    return map_leaves(lambda leaf: np.asarray(leaf) if isinstance(leaf, np.generic) else leaf, seen)


@pytest.mark.parametrize("name", SCENARIOS)
def test_tensors_fare_as_arrays_do(name):
    build = SCENARIOS[name]["build"]
    want, got = scenarios.observe(build, lambda f: f), scenarios.observe(build, on_tensors)
    for what, expected in want.seen.items():
        if "shared memory" not in what:  # torch has no reversed views, and a 0-d tensor shares with itself
            scenarios.assert_same(*map(with_scalars_as_arrays, (got.seen[what], expected)), where=what)
