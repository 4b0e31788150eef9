"""Tracing with no data: symtrace as a shape checker."""

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import assert_same, r, v


def conditions(graph):
    return [str(guard) for guard in graph.guards if guard.expr is not None]


def test_results_are_formulas_and_requirements_are_guards():
    def f(x, w):
        return np.concatenate([x @ w, x[1:] @ w]).reshape(-1, 4)

    graph = st.trace(f, st.Spec(("batch", "d")), st.Spec(("rows", 8)))
    assert conditions(graph) == ["w.shape[1] == 8", "d == rows"]
    assert graph.outputs.shape[0].subs(graph.symbols["batch"], 5) == 18
    assert_same(graph(r(3, 2), r(2, 8)), f(r(3, 2), r(2, 8)), exact=False)


def test_a_repeated_name_is_one_size():
    graph = st.trace(lambda x, y: (x * 2, y * 2), st.Spec(("n",)), st.Spec(("n",)))
    assert graph.outputs[0].shape == graph.outputs[1].shape
    assert graph.failures(v(2), v(3))


def test_an_impossible_program_names_the_line_and_both_shapes():
    def f(x, bias):
        return x + bias

    with pytest.raises(
        ValueError, match=r"\(batch, 768\) and \(512,\)\n  at test_specs.py:\d+   return x \+ bias"
    ):
        st.trace(f, st.Spec(("batch", 768)), st.Spec(512))


def test_a_branch_needs_a_hint_or_a_check():
    def f(x):
        return x[:4] if len(x) > 8 else x

    with pytest.raises(st.UndecidableError, match=r"(?s)n > 8.*hints=\{'n': \.\.\.\}.*st\.check\(n > 8\)"):
        st.trace(f, st.Spec(("n",)))
    assert conditions(st.trace(f, st.Spec(("n",), hints={"n": 3}))) == ["n <= 8"]

    def checked(x):
        st.check(len(x) >= 16, "one full block")
        return f(x)

    graph = st.trace(checked, st.Spec(("n",)))
    assert (conditions(graph), graph.outputs.shape) == (["n >= 16"], (4,))
    with pytest.raises(st.GuardError, match="one full block"):
        graph(v(9))


def test_a_branch_on_data_is_undecidable_but_a_run_time_size_is_not():
    with pytest.raises(st.UndecidableError, match="array contents"):
        st.trace(lambda x: 1 if x.sum() > 0 else 2, st.Spec(3))
    graph = st.trace(
        lambda x: np.zeros(len(x[x > 0])) + np.linalg.eigvals(np.diag(x)).real.max(), st.Spec(("n",))
    )
    assert_same(graph(v(4) - 2), np.full(2, 2.0))


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (((-1,),), ValueError),
        (((1.5,),), TypeError),
        ((("n",), "f8", {"m": 1}), ValueError),
        ((3, "nonsense"), TypeError),
    ],
)
def test_a_bad_spec_is_an_error(arguments, error):
    with pytest.raises(error):
        st.Spec(*arguments)
