"""Arrays made from sizes, numbers and nested lists."""

import math
from functools import partial
from typing import Any

import cupy
import numpy as np

from symtrace.backends.cuda.calls.stores import assign
from symtrace.backends.cuda.calls.table import lowers
from symtrace.backends.cuda.transfers import download, download_scalar, is_on_device, upload
from symtrace.ir.checks import spans_are_apart


@lowers("array", raw=True)
def array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0) -> Any:
    converted = upload(object, dtype)
    made = converted.astype(converted.dtype, order or "K", copy=bool(copy) and converted is object)
    if copy is False and made is not object:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return made[(None,) * (ndmin - made.ndim)] if ndmin > made.ndim else made


@lowers("asarray asanyarray", raw=True)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


def _in_order(order: str, a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order=order, ndmin=1)


lowers("ascontiguousarray", raw=True)(partial(_in_order, "C"))
lowers("asfortranarray", raw=True)(partial(_in_order, "F"))


def _filled(result: Any, value: Any) -> Any:
    is_number = np.isscalar(value)
    assign(result, np.full(1, value, result.dtype)[0] if is_number else value)
    return result


@lowers("full", raw=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    value: Any = fill_value if np.isscalar(fill_value) else upload(fill_value)
    if dtype is None:
        dtype = value.dtype if is_on_device(value) else np.asarray(value).dtype
    return _filled(cupy.empty(_sizes(shape), dtype, order), value)


@lowers("empty_like", raw=True)
def empty_like(a: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None) -> Any:
    a = upload(a)
    if shape is None:
        return cupy.empty_like(a, dtype, order)
    return cupy.empty(_sizes(shape), a.dtype if dtype is None else dtype, "F" if order == "F" else "C")


@lowers("full_like", raw=True)
def full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    return _filled(empty_like(a, *args, **kwargs), fill_value)


def _filled_like(value: int, a: Any, *args: Any, **kwargs: Any) -> Any:
    return full_like(a, value, *args, **kwargs)


lowers("zeros_like", raw=True)(partial(_filled_like, 0))
lowers("ones_like", raw=True)(partial(_filled_like, 1))


def _sizes(shape: Any) -> tuple[int, ...]:
    return tuple(np.atleast_1d(download(shape)).tolist())


def _of_shape(function: Any, shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    return function(_sizes(shape), np.dtype(dtype), order=order)


for _name in ("zeros", "ones", "empty"):
    lowers(_name, raw=True)(partial(_of_shape, getattr(cupy, _name)))


@lowers("arange", raw=True)
def arange(*bounds: Any, dtype: Any = None, **named: Any) -> Any:
    given = {**dict(zip(("start", "stop", "step"), bounds, strict=False)), **named}
    given = {name: download_scalar(bound) for name, bound in given.items() if bound is not None}
    start, stop = (given.get("start", 0), given["stop"]) if "stop" in given else (0, given["start"])
    step = given.get("step", 1)
    dtype = np.result_type(np.intp, *map(np.asarray, given.values())) if dtype is None else np.dtype(dtype)
    start, stop, step = (np.asarray(bound).item() for bound in (start, stop, step))
    whole = all(isinstance(bound, int) for bound in (start, stop, step))
    count = len(range(start, stop, step)) if whole else _steps_within(stop - start, step)
    if dtype.kind == "b":
        raise TypeError("a range of booleans")
    # NumPy stores the first two elements, and goes on by their difference.
    head = np.array([start, start + step][:count], dtype)
    if count <= 2:
        return upload(head)
    wide = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
    return cupy.arange(count).astype(wide) * np.diff(head.astype(wide))[0] + wide.type(head[0])


def _steps_within(span: float, step: float) -> int:
    """The first counts even if the quotient underflows."""
    return max(math.ceil(span / step), int(span != 0 and (span > 0) == (step > 0)))


@lowers("kaiser")
def kaiser(M: int, beta: float) -> Any:
    """CuPy's rounds to float32 on the way."""
    places = (cupy.arange(max(M, 0)) * 2 + (1 - M)) / max(M - 1, 1)
    return cupy.i0(beta * cupy.sqrt(1 - places * places)) / cupy.i0(float(beta))


@lowers("meshgrid")
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    grid = tuple(x.reshape([x.size if axis == k else 1 for axis in range(len(xi))]) for k, x in enumerate(xi))
    if indexing == "xy" and len(grid) > 1:
        grid = tuple(line.swapaxes(0, 1) for line in grid)
    grid = grid if sparse else cupy.broadcast_arrays(*grid)
    return tuple(line.copy() if copy else line for line in grid)


@lowers("concatenate", raw=True)
def concatenate(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    arrays = [*map(upload, arrays)]
    if out is not None and not spans_are_apart([out], arrays):
        raise NotImplementedError("an out= that overlaps")
    return cupy.concatenate(arrays, download_scalar(axis), out, dtype=dtype, casting=casting)


@lowers("pad", fallback=True)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    """CuPy goes wrong where one side must go round an axis again, after the other is done."""
    widths, options = np.broadcast_to(pad_width, (array.ndim, 2)), download(options)
    goes_round = any(a != b and max(a, b) >= size for (a, b), size in zip(widths, array.shape, strict=True))
    is_periodic = mode in ("reflect", "symmetric", "wrap")
    if (is_periodic and goes_round) or (np.array(options.get("stat_length"), float) < 0).any():
        raise NotImplementedError("such widths")
    return cupy.pad(array, widths.tolist() or 0, mode, **options)
