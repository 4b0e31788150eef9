"""Contents are computed while tracing only when needed, quietly, and on copies."""

import contextvars
import threading
import tracemalloc
import warnings

import numpy as np

import symtrace as st
from tests.scenarios import scenario, v


def test_without_a_branch_on_data_nothing_is_computed():
    column = np.broadcast_to(1.0, (200_000, 1))
    graph = st.trace(lambda x: np.exp(x @ x.T).sum(), column)  # 320 GB, if it ran
    assert graph.outputs.shape == ()


def test_values_that_the_code_has_dropped_are_freed():
    def f(x):
        while x[0] < 200:
            x = x + 1
        return x

    x = np.zeros(100_000)
    tracemalloc.start()
    st.trace(f, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * x.nbytes


def test_only_the_tracing_thread_is_silenced():
    @st.custom_op("noisy")
    def noisy(x):
        warnings.warn("from the op", stacklevel=1)
        other = threading.Thread(target=outside.run, args=(warnings.warn, "from another thread"))
        other.start()
        other.join()
        return x

    with warnings.catch_warnings(record=True, action="always") as caught:
        filters, outside = list(warnings.filters), contextvars.copy_context()
        st.trace(noisy, v(2))
        assert warnings.filters == filters
    assert [str(warning.message) for warning in caught] == ["from another thread"]


@scenario(graphs=2)
def test_an_input_is_first_written_after_a_branch_has_read_it():
    def f(x, same):
        head = x[:2]
        if head.sum() > 0:
            same -= 5
        return 1 if head.sum() > 0 else 2

    return f, [(x, x[::-1]) for x in (v(3), v(3) + 10, v(4))]


@scenario()
def test_a_loop_body_that_fails_on_the_example_before_a_branch():
    def f(a):
        rows = st.fori_loop(0, a.shape[1], lambda i, rows: (rows.argmin(0), a)[1], a[1:])
        return 1 if rows.sum() > 0 else 2

    return f, [(np.ones((0, 3)),), (np.ones((2, 3)),)]


@scenario(graphs=2)
def test_the_dtype_of_a_lone_int_goes_by_its_size():
    return lambda k: np.result_type(k), [(1,), (2**63,), (-5,)]
