"""The benchmark's gradients, against central differences."""

import copy

import pytest

import symtrace as st
from benchmarks.gradient_programs import ARGUMENTS, arguments
from tests.transforms.slopes import assert_gradient

SCALES = {"heat_misfit": 0.1, "gaussian_process": 0.02, "spectral_fit": 0.02, "pair_energy": 0.01}


@pytest.mark.parametrize("backend", ["numpy", "native", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("function", ARGUMENTS, ids=lambda function: function.__name__)
def test_a_gradient_is_one_graph_at_three_sizes(function, backend):
    gradient = st.jit(st.grad(function), backend=backend, fallback=False)
    for times in (1, 2, 3):
        args = arguments(function, times * SCALES.get(function.__name__, 0.002))
        assert_gradient(function, [gradient(*copy.deepcopy(args))], args, tolerance=1e-5)
    assert len(gradient.graphs) == 1
