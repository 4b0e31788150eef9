"""Reductions and scans."""

from functools import partial
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from symtrace.backends.cuda.calls.stores import assign
from symtrace.backends.cuda.calls.table import lowers
from symtrace.backends.cuda.transfers import download_scalar, upload
from symtrace.core.builder import REDUCTIONS


def _axes(a: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(a.ndim)) if axis is None or not a.ndim else normalize_axis_tuple(axis, a.ndim)


def _reduce(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    dtype, axes = ufunc.reduce(np.zeros(1, a.dtype), dtype=dtype).dtype, _axes(a, axis)
    # CuPy reduces into only some dtypes, but it widens small integers by itself.
    a = a if a.dtype.kind in "biu" and dtype in (np.int64, np.uint64) else a.astype(dtype, copy=False)
    result = getattr(a, REDUCTIONS[ufunc])(axis=axes, keepdims=bool(keepdims)) if axes else a
    return result.astype(dtype, copy=False)


for _ufunc, _name in REDUCTIONS.items():
    lowers(_name)(partial(_reduce, _ufunc))


def _scan(name: str, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    """NumPy accumulates in a dtype that holds both the elements and `out`."""
    a = upload(a)
    if dtype is None and out is not None:
        dtype = np.result_type(a.dtype, out.dtype)
    totals = getattr(cupy, name)(a if a.ndim else a[None], download_scalar(axis), dtype)
    if out is None:
        return totals
    if out.shape != totals.shape:
        raise ValueError("out= has the wrong shape")
    assign(out, totals)
    return out


for _name in ("cumsum", "cumprod"):
    lowers(_name, raw=True)(partial(_scan, _name))


def _position(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    """Of several NaNs, CuPy finds any."""
    a, keepdims = (a, keepdims) if a.ndim else (a[None], False)
    found = getattr(a, name)(axis=axis, keepdims=keepdims)
    if a.dtype.kind not in "fc":
        return found
    nans = cupy.isnan(a)
    return cupy.where(nans.any(axis, keepdims=keepdims), nans.argmax(axis, keepdims=keepdims), found)


for _name in ("argmax", "argmin"):
    lowers(_name)(partial(_position, _name))


@lowers("bincount")
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    if x.dtype.kind not in "biu":
        raise TypeError("only integers are counted")
    return cupy.bincount(x.astype(np.intp, copy=False), weights, minlength or None)


@lowers("histogram")
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    """CuPy counts NaN in the first bin, and the span of its edges wraps as the integers do."""
    a = a.astype(float) if a.dtype.kind in "biu" and not np.ndim(bins) else a
    if a.dtype.kind == "f" and (range is not None or np.ndim(bins)):
        is_number = ~cupy.isnan(a)
        a, weights = a[is_number], None if weights is None else weights[is_number]
    counts, edges = cupy.histogram(a, bins, range, density=bool(density), weights=weights)
    if not np.ndim(bins) and (edges[1:] <= edges[:-1]).any():
        raise ValueError("too many bins for the range")
    return counts, edges


# For `n=0`, uneven steps and integers, which their decompositions decline, CuPy has NumPy's own formulas.
for _name in ("diff", "gradient", "unwrap"):
    lowers(_name, fallback=True)(getattr(cupy, _name))
