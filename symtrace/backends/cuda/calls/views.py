"""Views, copies and questions about layout, where CuPy's names or habits differ."""

from typing import Any

import cupy
import numpy as np

from symtrace.backends.cuda.calls.table import lowers
from symtrace.backends.cuda.transfers import is_aligned, upload
from symtrace.libraries import byte_span


@lowers("ravel")
def ravel(a: Any, order: Any = "C") -> Any:
    """CuPy makes a view of any evenly spaced elements; NumPy only of contiguous ones."""
    flat = a.ravel(order or "C")
    return flat if flat.flags.c_contiguous else flat.copy()


@lowers("flatten")
def flatten(a: Any, order: Any = "C") -> Any:
    return a.flatten(order or "C")


@lowers("reshape")
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    result = a.reshape(tuple(np.atleast_1d(shape).tolist()), order=order or "C")
    if copy is False and a.size and not cupy.may_share_memory(a, result):
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return result.copy() if copy and cupy.may_share_memory(a, result) else result


@lowers("astype")
def astype(
    x: Any, dtype: Any, /, order: Any = "K", casting: Any = "unsafe", subok: Any = True, copy: Any = True
) -> Any:
    if casting == "same_value" or not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"casting={casting!r}")
    return x.astype(dtype, order, copy=copy)


@lowers("copy")
def copy(a: Any, order: Any = "K", subok: Any = False) -> Any:
    return a.copy(order or "K")


@lowers("copy:method")
def copy_method(a: Any, order: Any = "C") -> Any:
    return a.copy(order or "C")


@lowers("diag")
def diag(v: Any, k: Any = 0) -> Any:
    return v.diagonal(k) if v.ndim == 2 else cupy.diag(v, k)  # CuPy's would copy


@lowers("polynomial.polyutils.trimcoef")
def trimcoef(c: Any, tol: Any = 0) -> Any:
    return cupy.polynomial.polyutils.trimcoef(c, tol).copy()


@lowers("ndarray.view")
def view(a: Any, dtype: Any = None) -> Any:
    return a.view() if dtype is None or dtype is np.ndarray else _if_aligned(a.view(dtype))


@lowers("frombuffer")
def frombuffer(buffer: Any, dtype: Any = float, count: Any = -1, offset: Any = 0) -> Any:
    if not (buffer.flags.c_contiguous and count < 0 and 0 <= offset <= buffer.nbytes):
        raise NotImplementedError("anything but the rest of a contiguous array")
    return view(buffer.reshape(-1).view(np.uint8)[offset:], dtype)


def _if_aligned(view: Any) -> Any:
    if not is_aligned(view):
        raise ValueError("the view's elements are not aligned")
    return view


@lowers("item")
def item(a: Any) -> Any:
    return a.item()


@lowers("from_dlpack")
def from_dlpack(x: Any, /, *, copy: Any = None) -> Any:
    return x.copy() if copy else x.view()


for _name in ("diagonal", "broadcast_arrays", "ix_"):  # CuPy's make views, as NumPy's do.
    lowers(_name)(getattr(cupy, _name))


@lowers("linalg.diagonal")
def last_diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return x.diagonal(offset, -2, -1)


@lowers("lib.stride_tricks.as_strided")
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: Any = False, writeable: Any = True
) -> Any:
    return _if_aligned(cupy.lib.stride_tricks.as_strided(x, shape, strides))


@lowers("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None, *, writeable: Any = False) -> Any:
    return cupy.lib.stride_tricks.sliding_window_view(x, window_shape, axis)


@lowers("stays_inside", raw=True)
def stays_inside(x: Any, shape: Any, strides: Any) -> bool:
    x = upload(x)
    view = cupy.lib.stride_tricks.as_strided(x, shape, strides)
    (low, high), (first, last) = byte_span(x), byte_span(view)
    return not view.size or bool(x.size and low <= first and last <= high)


@lowers("strides")
def strides(a: Any) -> Any:
    return a.strides


@lowers("flag")
def flag(a: Any, name: str) -> Any:
    return name in ("writeable", "aligned") or getattr(a.flags, name)
