"""Asking for the cuda backend where it cannot run says what is missing."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import symtrace as st
from tests.backends.cuda.test_op_table import RUNNABLE, unfused
from tests.numpy_ops.harness import trace_without_data
from tests.numpy_ops.test_rules import usual_dtype


def call_on_cuda():
    x = np.ones(3)
    return st.trace(lambda x: x + 1, x).compile("cuda")(x)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(st.SymtraceError, match=r"needs CuPy[\s\S]*\.\[cuda\]"):
        call_on_cuda()


def without_a_driver():
    raise RuntimeError("cudaErrorInsufficientDriver")


@pytest.mark.parametrize(
    ("count", "cause"), [(lambda: 0, "no device"), (without_a_driver, r"Insufficient.*\n.*cuda12x")]
)
def test_a_missing_gpu_or_driver_is_named(monkeypatch, count, cause):
    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=count)))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(st.SymtraceError, match=rf"found no GPU.*{cause}[\s\S]*nvidia-smi"):
        call_on_cuda()


def test_a_jitted_function_does_not_fall_back_to_the_cpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(st.SymtraceError, match="needs CuPy"):
        st.jit(lambda x: x + 1, backend="cuda")(np.ones(3))


def test_cupy_has_a_function_that_takes_each_samples_arguments():
    """Writing a replay needs CuPy but no GPU, and refuses a missing function or argument by name."""
    pytest.importorskip("cupy")
    for line in RUNNABLE:
        unfused(trace_without_data(line, usual_dtype(line)))
    with pytest.raises(st.SymtraceError, match=r"cannot run spacing: CuPy lacks it.\n  at <string>:1"):
        unfused(trace_without_data("np.spacing(a)"))
    with pytest.raises(st.SymtraceError, match="cannot run einsum: CuPy lacks its argument casting"):
        unfused(trace_without_data("np.einsum('ij->j', a, casting='safe')"))
