"""Code that asks for an array's library or device gets the truth, under a guard."""

import array_api_compat
import einops
import numpy as np
import pytest

import symtrace as st
from tests.scenarios import v

torch = pytest.importorskip("torch")


def matches(x):
    match x:
        case np.ndarray():
            return True
    return False


QUESTIONS = [
    lambda x: isinstance(x, np.ndarray),
    lambda x: isinstance(x, (list, torch.Tensor)),
    lambda x: isinstance(x, float | np.ndarray),
    lambda x: type(x) is np.ndarray,
    lambda x: x.__class__.__name__ == "Tensor",
    lambda x: hasattr(x, "detach"),
    lambda x: np.asarray(x) is x,
    lambda x: array_api_compat.is_torch_array(x),
    matches,
]


@pytest.mark.parametrize("ask", QUESTIONS)
def test_the_answer_is_the_eager_one(ask):
    def f(x):
        return x + 1 if ask(x) else x - 1

    jitted, tensor = st.jit(f), torch.from_numpy(v(2))
    for x in (v(2), tensor, v(2), tensor):
        assert jitted(x).tolist() == f(x).tolist()
    assert [failure.guard.reason for failure in jitted.graphs[0].failures(tensor)] == ["library"]
    assert not jitted.graphs[0].failures(st.Spec((2,)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * isinstance(x, (int, dict, np.floating)),
        lambda x: x * hasattr(x, "shape") * hasattr(x, "items"),
        lambda x: x * isinstance(np.asarray(x), np.ndarray) * isinstance(x + 1, np.ndarray),
        lambda x: x.__array_namespace__().ones(2, device=x.device) + x.to_device(x.device),
        lambda x: array_api_compat.array_namespace(x).asarray([1.0, 2.0], device=x.device) + x,
        lambda x: x * (x.device == (x + 1).device),
        lambda x: einops.repeat(x, "n -> n 2"),
    ],
)
def test_questions_with_one_answer_leave_the_graph_open_to_all(f):
    assert st.trace(f, v(2))(torch.from_numpy(v(2))).tolist() == f(v(2)).tolist()


@pytest.mark.parametrize(
    "ask",
    [lambda d: d == "cpu", lambda d: "cuda" not in str(d), lambda d: f"{d}" == "cpu", lambda d: d != "x"],
)
def test_reading_the_devices_name_guards_it(ask):
    graph = st.trace(lambda x: x + ask(x.device), v(2))
    assert "x.device == 'cpu'" in map(str, graph.guards)
    assert graph(torch.from_numpy(v(2))).tolist() == [2, 3]


def test_another_librarys_attribute_is_refused_not_denied():
    jitted = st.jit(lambda x: x * getattr(x, "requires_grad", 5))
    assert jitted(v(1)) == 5
    with pytest.raises(st.TraceError, match=r"traced as a NumPy array, which has no \.requires_grad"):
        jitted(torch.from_numpy(v(1)))


def test_a_device_leaves_the_trace_as_its_name():
    assert st.jit(lambda x: {x.device: x.device}, fallback=False)(v(1)) == {"cpu": "cpu"}
