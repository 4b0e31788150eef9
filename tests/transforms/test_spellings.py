"""An argument in an unusual spelling means to each pass and backend what it means to NumPy."""

import copy

import numpy as np
import pytest

import symtrace as st
from tests.backends.array_api.support import check_line
from tests.numpy_ops.harness import TRACED_AT, check, function_of
from tests.transforms.slopes import assert_gradient, stacked
from tests.transforms.test_op_derivatives import inputs_of, loss_of

SUPPORTED = [
    "np.sum(t * t, 1, where=None)",
    "np.add.reduce(t, 1, where=None)",
    "np.nanmax(t, 1, initial=0.3, where=None)",
    "np.clip(a, 0.3, 0.6, out=b * 2, where=None)",
    "np.cov(v, bias=None)",
    "np.mean(t, 1, keepdims=np._NoValue, where=np._NoValue)",
    "np.sin(a, out=(b * 2,))",
    "np.divmod(a, 0.3, None)[1] + np.modf(a * 3, out=(None, None))[0]",
    "np.matmul(a, c, out=(None,))",
    "np.roll(a, np.full(3, 2**62) + (v[:3] > 9), 1)",
    "np.roll(a, np.uint64(2**63) + (v[:1] > 9), 1)",
]
# These may be refused.
OTHERS = [
    "np.choose(np.arange(6), [a, b], mode=1)",
    "np.ravel(t, b'F')",
    "np.sin(a, out=...)",
    "np.diff(t, 1, 0, np._NoValue)",
    "np.fft.fftn(t, axes=())",
]


def natively(line, function, names, args):
    assert check(line, sizes=[TRACED_AT])


def in_a_batch(line, function, names, args):
    batches = [np.stack([arg, arg * 1.1]) for arg in args]
    (want,) = stacked(function, batches, [0] * len(args))
    np.testing.assert_allclose(st.jit(st.vmap(function), backend="numpy", fallback=False)(*batches), want)


def in_a_gradient(line, function, names, args):
    loss, places = loss_of(function, names)
    gradient = st.jit(st.grad(loss, places), backend="numpy", fallback=False)(*copy.deepcopy(args))
    assert_gradient(loss, gradient, args, places, 2e-5)


def on_another_library(line, function, names, args):
    assert check_line(line, "array_api_strict")


def in_onnx(line, function, names, args):
    from tests.backends.onnx import support  # It skips the test if there is no runtime.

    support.check(function, args)


@pytest.mark.parametrize("route", [natively, in_a_batch, in_a_gradient, on_another_library, in_onnx])
@pytest.mark.parametrize("line", SUPPORTED + OTHERS)
def test_the_result_is_numpys(line, route):
    function, names = function_of(line)
    try:
        route(line, function, names, inputs_of(names, TRACED_AT, "float64"))
    except st.TraceError as error:
        assert line in OTHERS and "tracing raised" not in str(error)
