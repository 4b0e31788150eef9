"""Derivatives through writes, Python floats, branches, loops and lists, and what becomes of the results."""

import copy
import pickle

import numpy as np
import pytest

import symtrace as st
from symtrace.ir.verifier import verify
from tests.transforms.programs import PROGRAMS, arguments
from tests.transforms.slopes import assert_gradient, difference, stacked

CALLS = [(5, 30), (4, 41), (9, 20)]


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_one_graph_gives_the_value_and_the_gradient_at_every_size_and_count(name, backend):
    function = PROGRAMS[name]
    both = st.jit(st.value_and_grad(function, (0, 1)), backend=backend, fallback=False)
    for seed, sizes in enumerate([*CALLS, (3, 0), (3, 1)]):
        args = arguments(*sizes, seed)
        value, gradient = both(*(mine := copy.deepcopy(args)))
        np.testing.assert_allclose(value, function(*(theirs := copy.deepcopy(args))), rtol=1e-11)
        np.testing.assert_allclose(mine[0], theirs[0])
        assert_gradient(function, gradient, args, (0, 1))
        assert len(both.graphs) == 1 or sizes not in CALLS
    verify(both.graphs[0]._program)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_jacobian_of_a_gradient_is_the_hessian(name):
    first = st.jit(st.grad(PROGRAMS[name]), backend="numpy", fallback=False)
    second, args = st.jit(st.jacobian(first), backend="numpy", fallback=False), arguments(4, 18)
    direction = np.array([1, -2, 0.5, 1.5])
    want = difference(first, args, [0], [direction])
    np.testing.assert_allclose(second(*copy.deepcopy(args)) @ direction, want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "writes_to_its_argument"])
def test_gradients_for_each_example(name):
    one = st.jit(st.grad(PROGRAMS[name]), backend="numpy", fallback=False)
    each = st.jit(st.vmap(one, (0, None, None)), backend="numpy", fallback=False)
    args = np.stack([arguments(4, 0, seed)[0] for seed in range(3)]), *arguments(4, 18)[1:]
    np.testing.assert_allclose(each(*args), stacked(one, args, (0, None, None))[0], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_gradient_saves_and_pickles(name, tmp_path):
    gradient = st.grad(PROGRAMS[name])
    gradient(*arguments(5, 30))
    gradient.graphs[0].save(tmp_path / "gradient")
    for loaded in st.load(tmp_path / "gradient"), pickle.loads(pickle.dumps(gradient.graphs[0])):
        np.testing.assert_allclose(loaded.compile("numpy")(*arguments(6, 20)), gradient(*arguments(6, 20)))
    assert f"grad({name})" in gradient.graphs[0]._repr_html_()


# Those that look at layouts, draw or use `cmath` do not run there without a derivative either.
PORTABLE = sorted(PROGRAMS.keys() - {"writes_through_views", "python_floats", "draws"})


@pytest.mark.parametrize("name", PORTABLE)
def test_a_gradient_runs_on_tensors_and_exports(name):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxruntime")
    from tests.backends.onnx.support import Model

    graph, (x, a, count) = st.trace(st.grad(PROGRAMS[name]), *arguments(4, 18)), arguments(4, 18)
    want = graph.compile("numpy")(x.copy(), a.copy(), count)
    on_tensors = graph.compile("array_api")(torch.tensor(x), torch.tensor(a), count)
    for got in on_tensors, next(iter(Model(graph)(x, a, count).values())):
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9)
    assert str(graph.cost())
