"""Writes into an array as NumPy does: the source is read first, and a host value is checked as it is cast."""

from typing import Any

import cupy
import numpy as np

from symtrace.backends.cuda.calls.table import lowers
from symtrace.backends.cuda.transfers import apart_from, is_on_device, upload


def stored_form(value: Any, dtype: np.dtype[Any]) -> Any:
    """What an array of `dtype` would hold of `value`: a NumPy scalar, or an array on the device."""
    if is_on_device(value) or isinstance(value, (list, tuple, range)):
        return upload(value, dtype)
    cell = np.empty(1, dtype)
    cell[0] = value
    return cell[0]


def assign(target: Any, value: Any, where: Any = True) -> None:
    value = stored_form(value, target.dtype)
    if is_on_device(value):
        value = apart_from(target, value)
        while value.ndim > target.ndim and value.shape[0] == 1:  # Leading axes of size 1 may be dropped.
            value = value[0, ...]
        value = value if value.shape == target.shape else cupy.broadcast_to(value, target.shape)
    if where is not True:
        mask = upload(where)
        if mask.dtype != bool and is_on_device(where):
            raise TypeError("where= takes booleans")
        mask = cupy.broadcast_to(apart_from(target, mask.astype(bool, copy=False)), target.shape)
        cupy.copyto(target, upload(value), where=mask)
    else:
        cupy.copyto(target, value)


@lowers("copyto", raw=True)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = upload(src) if isinstance(src, (list, tuple, range)) else src
    np.copyto(np.empty(1, dst.dtype), np.zeros(1, src.dtype) if is_on_device(src) else src, casting)
    assign(dst, src, where)


@lowers("fill", raw=True)
def fill(a: Any, value: Any) -> None:
    if np.ndim(value):
        raise ValueError("fill takes a scalar")
    if is_on_device(a):
        assign(a, value)
