"""Moves values between the host and the current device. Only the way to the host waits for the device."""

from typing import Any

import cupy
import numpy as np

from symtrace.errors import SymtraceError
from symtrace.ir.trees import leaves, map_leaves
from symtrace.libraries import byte_span


def is_on_device(value: Any) -> bool:
    return isinstance(value, cupy.ndarray)


def is_aligned(array: Any) -> bool:
    """Whether each element starts at a multiple of its size. Reading one that does not ends a GPU's work."""
    bits = array.data.ptr
    if not array.flags.c_contiguous:
        for step, size in zip(array.strides, array.shape, strict=True):
            bits |= step if size > 1 else 0
    return not (bits % array.itemsize and array.size)


def aligned(array: Any) -> Any:
    if not is_aligned(array):
        raise SymtraceError(
            f"a GPU cannot read this {array.dtype} array: its elements do not start at multiples of "
            f"{array.itemsize} bytes.\nPass a copy of it."
        )
    return array


def apart_from(target: Any, source: Any) -> Any:
    """`source`, or a copy if they may overlap. CuPy's own test misses memory that was imported twice."""
    (low, high), (first, last) = byte_span(target), byte_span(source)
    return source.copy() if low < last and first < high else source


def upload(value: Any, dtype: Any = None) -> Any:
    """`np.asarray(value, dtype)` on the device. A nested list may hold arrays that are there already."""
    if is_on_device(value):
        return value if dtype is None else value.astype(dtype, copy=False)
    if isinstance(value, (list, tuple)) and any(map(is_on_device, leaves(value))):
        if dtype is None:
            dtype = np.result_type(*((x if is_on_device(x) else np.asarray(x)).dtype for x in leaves(value)))
        return cupy.stack([upload(item, dtype) for item in value])
    host = np.asarray(value, dtype)
    return cupy.asarray(host if host.flags.aligned else host.copy())


def download(tree: Any) -> Any:
    return map_leaves(lambda leaf: leaf.get() if is_on_device(leaf) else leaf, tree)


def download_scalar(value: Any) -> Any:
    return value.get()[()] if is_on_device(value) else value


class Constant:
    """A graph's constant, uploaded once to each device that asks for it."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self._array = array
        self._uploaded: dict[int, Any] = {}

    def __call__(self) -> Any:
        device = cupy.cuda.runtime.getDevice()
        if device not in self._uploaded:
            uploaded = upload(self._array)
            cupy.cuda.get_current_stream().synchronize()  # a later call may be on another stream
            self._uploaded[device] = uploaded
        return self._uploaded[device]
