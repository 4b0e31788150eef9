"""The matrix product."""

from typing import Any

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import FLOAT, Tensor, op
from symtrace.backends.onnx.lowerings.table import Call, lowers
from symtrace.backends.onnx.lowerings.ufuncs import promoted
from symtrace.backends.onnx.tensors import array, cast


def _set_apart(x: Tensor) -> Tensor:
    """onnxruntime would merge a constant factor beside a MatMul into it, as a float32."""
    return t.reshape_like(x, x) if x.dtype == FLOAT and x.value is None else x


def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, for operands of one dtype."""
    left, right = t.with_rank(t.wide(a), 2), t.wide(b) if b.ndim > 1 else t.unsqueeze(t.wide(b), [1])
    rank = max(left.ndim, right.ndim)
    made = _set_apart(op("MatMul", _set_apart(left), _set_apart(right), rank=rank))
    return cast(t.squeeze(made, [rank - 2] * (a.ndim == 1) + [rank - 1] * (b.ndim == 1)), a.dtype)


@lowers("matmul")
def matmul(c: Call, x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    dtype = promoted(x1, x2) if dtype is None else dtype
    return matrix_product(array(x1, dtype), array(x2, dtype))
