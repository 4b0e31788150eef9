"""A list, dict or dataclass that a branch, loop or fork gives is the object that Python would give."""

import dataclasses
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import BACKENDS, assert_same, v


@dataclasses.dataclass
class Record:
    w: np.ndarray


def step(carry):
    return {"w": carry["w"] + 1}


def cond(n, a, b):
    return st.cond(n > 0, lambda: step(a), lambda: a)


def either(n, a, b):
    return st.cond(a["w"].sum() > n * 2, lambda: b, lambda: a)


def loop(n, a, b):
    return st.fori_loop(0, n, lambda i, carry: step(carry), a)


def until(n, a, b):
    return st.while_loop(lambda carry: carry["w"][0] < n, step, a)


def swap(n, a, b):
    return st.fori_loop(0, n, lambda i, pair: (pair[1], pair[0]), (a, b))


def nested(n, a, b):
    return st.fori_loop(0, n, lambda i, carry: st.cond(i > 1, step, lambda same: same, carry), a)


def chained(n, a, b):
    return loop(n - 1, either(n, a, b), b)


def inner(n, a, b):
    return st.fori_loop(0, n, lambda i, carry: [step(carry[0])], [a])


def forked(n, a, b):
    return st.wait(st.fork(cond, n, a, b))


def made_here(n, a, b):
    first = step(a)
    return first, loop(n, first, b), loop(n - 1, first, b)


def compared(n, a, b):
    first = step(a)
    return loop(n, first, b) is first


def pattern(result, *given):
    """Which of the dicts in the result are one object with each other or with an argument."""
    found = [*given, *(result if isinstance(result, (tuple, list)) else [result])]
    return [[a is b for a in found] for b in found]


PROGRAMS = [cond, either, loop, until, swap, nested, chained, inner, forked, made_here]


@pytest.mark.parametrize("f", PROGRAMS)
@pytest.mark.parametrize("form", [*BACKENDS, "pickled", "saved", "inlined"])
def test_the_result_is_the_older_object_on_just_the_inputs_where_it_is(f, form, tmp_path):
    a, b = {"w": v(2)}, {"w": v(2) * 3}
    graph = st.trace(f, 2, a, b)
    if form == "saved":
        graph.save(tmp_path / "graph")
    replay = {
        "pickled": lambda: pickle.loads(pickle.dumps(graph)),
        "saved": lambda: st.load(tmp_path / "graph"),
        "inlined": lambda: st.trace(lambda n, a, b: graph(n, a, b), 2, a, b),
    }.get(form, lambda: graph.compile(form))()
    for n in range(4):
        got, want = replay(n, a, b), f(n, a, b)
        assert_same(got, want)
        assert pattern(got, a, b) == pattern(want, a, b)


def test_a_loops_result_is_compared_with_its_first_carry():
    fast = st.jit(compared, fallback=False)
    assert [fast(n, {"w": v(2)}, None) for n in (1, 0, 2)] == [False, True, False]


def test_stores_keep_the_identity_in_either_order():
    box = SimpleNamespace(state=Record(v(2)))

    def f(n):
        box.state = st.cond(n > 0, lambda: Record(box.state.w + 1), lambda: box.state)
        first = {"w": box.state.w}
        box.last = loop(n, first, None)
        box.first = first

    fast = st.jit(f, fallback=False)
    for n in (1, 0, 2):
        before = box.state
        fast(n)
        assert (box.state is before, box.last is box.first) == (n == 0, n == 0)
    assert len(fast.graphs) == 1


def test_the_outputs_still_have_their_structure():
    graph = st.trace(loop, 2, {"w": v(2)}, None)
    assert graph.outputs["w"].dtype == np.float64


def test_a_change_that_would_show_in_the_first_carry_takes_a_guard():
    def f(n, x):
        first = {"w": x}
        last = loop(n, first, None)
        last["w"] = x * 10
        return first["w"]

    fast = st.jit(f)
    assert [fast(n, v(1))[0] for n in (1, 2)] == [1, 1]
    with pytest.warns(st.FallbackWarning, match="has failed in mid-graph"):
        assert fast(0, v(1))[0] == 10
    with pytest.raises(st.TraceError, match="either is changed"):
        st.trace(f, 0, v(1))


def test_a_change_takes_no_guard_once_the_first_carry_is_gone():
    def f(n, x):
        carry = {"w": x}
        carry = loop(n, carry, None)
        carry["done"] = True
        return carry

    assert st.trace(f, 1, v(2))(0, v(2))["done"]


def test_two_results_that_may_be_one_new_object_are_refused():
    def f(n, x):
        return st.cond(n > 0, lambda: ([x],) * 2, lambda: ([x], [x]))

    with pytest.raises(st.TraceError, match="one new object"):
        st.trace(f, 1, v(2))
