"""The calls that work element by element."""

from typing import Any

import numpy as np

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import BOOL, NoForm, Tensor, check, gated
from symtrace.backends.onnx.lowerings.table import Call, lowers
from symtrace.backends.onnx.lowerings.ufuncs import apply
from symtrace.backends.onnx.tensors import array, cast


def call(
    ufunc: Any, c: Call, *x: Any, dtype: Any = None, casting: Any = None, order: Any = None, subok: Any = None
) -> Any:
    if any(item is None or isinstance(item, str) for item in x):
        raise NoForm("not with these arguments")
    return apply(ufunc, *x, dtype=dtype)


@lowers("where")
def where(c: Call, condition: Any, x: Any, y: Any, /) -> Any:
    # Here NumPy wraps a Python int that does not fit, as a cast does.
    return t.where(array(condition, BOOL), *(cast(array(side), c.dtype) for side in (x, y)))


@lowers("real")
def real(c: Call, val: Any) -> Any:
    return array(val)


@lowers("imag")
def imag(c: Call, val: Any) -> Any:
    return t.full_like(array(val), 0, c.dtype)


@lowers("item")
def item(c: Call, a: Any) -> Any:
    if a.dtype == np.uint64:
        t.check_fits(t.reshape(a, []), np.dtype(np.int64))
    return t.reshape(a, []) if a.ndim else a


@lowers("check")
def checked(c: Call, x: Tensor, holds: Any, error: type, message: str) -> Any:
    check(t.every(array(holds, BOOL)), f"{error.__name__}: {message}")
    return gated(x)
