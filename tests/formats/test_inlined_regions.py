"""A frozen graph inside a trace, with a region that its operands could never pass."""

import numpy as np
import pytest

import symtrace as st


def branch(x, y, n):
    return st.cond(x.sum() < n, lambda: x + y, lambda: x * 2)


def other_branch(x, y, n):
    return st.cond(x.sum() >= n, lambda: x * 2, lambda: x + y)


def counted(x, y, n):
    return st.fori_loop(0, n, lambda _, total: total + x @ y, x)


def repeated(x, y, n):
    return st.while_loop(lambda total: total.sum() < n, lambda total: total + x @ y, x)


def python_loop(x, y, n):
    for _ in range(n):
        x = x + x @ y
    return x


@pytest.mark.parametrize("function", [branch, other_branch, counted, repeated, python_loop])
def test_it_is_left_out_under_a_guard_that_it_is_not_entered(function):
    inner, x = st.trace(function, np.ones(3), np.ones(3), 7).freeze(), np.ones(8)
    outer = st.trace(lambda x, n: inner(x.reshape(2, 4)[0], x.reshape(2, 4)[:, 0], n), x, 0)
    np.testing.assert_array_equal(outer(x + 1, -1), function(x[:4] + 1, x[:2], -1))
    with pytest.raises(st.GuardError):
        outer(x, 7)
    with pytest.raises((st.GuardError, ValueError)):
        st.trace(lambda x, n: inner(x.reshape(2, 4)[0], x.reshape(2, 4)[:, 0], n), x, 7)


def collected(log, n):
    pairs = []
    for i in range(n):
        pairs.append((i, i * 0.5))
    return pairs


def logged(log, n):
    for i in range(n):
        log.append(i)


@pytest.mark.parametrize("function", [collected, logged])
def test_a_loop_that_appends_is_refused_and_not_run_once(function):
    jitted = st.jit(function)
    for n in (3, 4, 5):
        jitted([], n)
    inner = jitted.graphs[-1]

    def outer(n, callee=inner):
        return callee(log := [], n), log

    with pytest.raises(st.TraceError, match="changes a Python object"):
        st.trace(outer, 6)
    with pytest.warns(st.FallbackWarning):
        assert st.jit(outer)(6) == outer(6, function)


def test_a_graph_that_reads_a_list_of_any_length_is_refused_and_not_rejected():
    rows = [np.full(2, float(k)) for k in range(100)]
    jitted = st.jit(lambda n: rows[n] * 2)
    for n in (3, 4, 5):
        jitted(n)
    inner = jitted.graphs[-1]
    with pytest.raises(st.TraceError, match="list of any length"):
        st.trace(lambda n: inner(n), 6)
    with pytest.warns(st.FallbackWarning):
        assert st.jit(lambda n: inner(n))(6).tolist() == [12, 12]
