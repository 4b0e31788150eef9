"""However an argument is spelled, and whatever it is computed from, a rule sees what NumPy sees."""

import numpy as np
import pytest
import scipy.linalg

import symtrace as st
from tests.numpy_ops.harness import TRACED_AT, Sizes, check


@pytest.mark.parametrize(
    "view",
    [
        "np.flip(m=a)",
        "np.transpose(a=a)",
        "np.squeeze(axis=np.array(0), a=a[None])",
        "np.rollaxis(axis=np.array(0), a=a)",
        "np.broadcast_to(shape=np.array(a.shape), array=a)",
    ],
)
def test_a_view_of_an_array_given_by_keyword_sees_its_writes(view):
    assert check(f"x = {view}; y = x + 1; a += 1; x, x + y")


@pytest.mark.parametrize("flag", ["k > 1", "k < 2", "k - 2", "np.int8(k) > 1"])
@pytest.mark.parametrize(
    "call",
    [
        "np.histogram(v, density=FLAG)",
        "np.intersect1d(v, w, return_indices=FLAG)",
        "np.linspace(0, f, 3, retstep=FLAG)",
        "np.median(z, keepdims=FLAG)",
        "np.meshgrid(v, u, copy=False, sparse=FLAG)",
    ],
)
def test_a_computed_flag_decides_the_form_of_the_result(call, flag):
    assert len(check(call.replace("FLAG", flag), sizes=[TRACED_AT, Sizes(4, 6, 3, 1)])) == 2


@pytest.mark.parametrize(
    "line",
    [
        "np.sum(v, axis=np.int8(k - k))",
        "np.full(3, v[None, :1]), np.full_like(g, v[:1])",
        "np.full(2, range(2))",
        "np.bincount(i[:0], v)",
        "np.put(a=v, ind=np.broadcast_to(0, 1), v=1)",
        "np.quantile(a, np.broadcast_to(f, 2), overwrite_input=True)",
        "np.median(np.broadcast_to(u, a.shape), overwrite_input=True)",
        "np.nan_to_num(np.broadcast_to(i, i.shape), copy=False)",
    ],
)
def test_tracing_raises_no_error_of_its_own(line):
    assert check(line, sizes=[TRACED_AT])


@pytest.mark.parametrize(
    "call",
    [
        "np.reshape(a, -1, copy=np.False_)",
        "np.expand_dims(a, range(1))",
        "np.squeeze(a[None], np.arange(1))",
        "np.zeros_like(a, subok=None)",
        "np.full_like(i, None)",
        "np.array([f, 'x'], float)",
    ],
)
def test_a_call_raises_even_if_its_result_is_unused(call):
    check(f"{call}; a")


@pytest.mark.parametrize(
    "call", ["np.zeros(k, D)", "np.full(k, f, D)", "np.ones_like(v, D)", "np.eye(k, dtype=D)"]
)
def test_a_dtype_may_add_axes(call):
    assert check(f"x = {call.replace('D', '(float, 2)')}; x.shape, x + 1")


@pytest.mark.parametrize("line", ["np.linalg.matrix_power(s, k)", "np.linalg.pinv(a)", "np.resize(v, 2)"])
def test_byte_order_may_depend_on_sizes(line):
    assert check(line, np.dtype(float).newbyteorder())


def test_scipy_may_not_overwrite_a_read_only_view():
    def solve(a, b):
        return scipy.linalg.solve(a, np.broadcast_to(b, 2), overwrite_b=True)

    with pytest.raises(st.TraceError, match="read-only array"):
        st.trace(solve, np.eye(2), np.ones(2))
