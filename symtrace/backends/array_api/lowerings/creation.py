"""Making arrays, and converting them. What is made from numbers alone and is not here, NumPy makes."""

from typing import Any

import numpy as np

from symtrace.backends.array_api.lowerings.table import INDEX, Call, integers, lowers
from symtrace.libraries import is_foreign

ON_THE_DEVICE = frozenset(["zeros", "ones", "empty", "full", "arange"])


@lowers("zeros ones empty")
def filled(c: Call, shape: Any, dtype: Any = None, order: Any = None, *, device: Any = None) -> Any:
    return c.full(integers(shape), c.op.name == "ones", c.dtype)


@lowers("full")
def full(
    c: Call, shape: Any, fill_value: Any, dtype: Any = None, order: Any = None, *, device: Any = None
) -> Any:
    if np.isscalar(fill_value):
        return c.full(integers(shape), np.full((), fill_value, c.dtype), c.dtype)
    return c.adapter.copy(c.xp.broadcast_to(c.operand(fill_value), integers(shape)))


@lowers("full_like")
def full_like(
    c: Call,
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = None,
    subok: Any = None,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    if shape is None and np.isscalar(fill_value):  # a Dask array keeps its chunks
        number = np.full((), fill_value, c.dtype).item()
        return c.xp.full_like(c.array(a), number, dtype=c.adapter.native(c.dtype))
    return full(c, c.array(a).shape if shape is None else shape, fill_value)


@lowers("zeros_like ones_like empty_like")
def filled_like(c: Call, a: Any, *args: Any, **kwargs: Any) -> Any:
    return full_like(c, a, int(c.op.name == "ones_like"), *args, **kwargs)


@lowers("arange")
def arange(c: Call, *bounds: Any, **options: Any) -> Any:
    bounds = tuple(c.adapter.read(bound)[()] if is_foreign(bound) else bound for bound in bounds)
    if options or c.dtype != INDEX or any(type(bound) is not int for bound in bounds):
        return c.array(np.arange(*bounds, **options))  # its length and rounding are NumPy's own
    steps = range(*bounds)
    positions = c.positions(len(steps))
    return positions if steps == range(len(steps)) else positions * steps.step + steps.start


@lowers("copy")
def copy(c: Call, a: Any, order: Any = None, subok: Any = None) -> Any:
    array = c.operand(a)
    return c.adapter.copy(array) if array is a else array


@lowers("astype")
def astype(c: Call, x: Any, *_args: Any, **options: Any) -> Any:
    return copy(c, x) if options.get("copy", True) else c.operand(x)


@lowers("scalar_of")
def scalar_of(c: Call, value: Any, kind: Any) -> Any:
    return c.operand(value)


@lowers("from_list")
def from_list(c: Call, items: Any, dtype: Any) -> Any:
    return c.array(c.op.reference(c.adapter.read(items), dtype))


@lowers("array asarray asanyarray ascontiguousarray asfortranarray from_dlpack")
def array(c: Call, object: Any, dtype: Any = None, order: Any = None, **options: Any) -> Any:
    made = copy(c, object) if options.get("copy", c.op.name == "array") else c.operand(object)
    rank = max(options.get("ndmin", 0), c.op.name in ("ascontiguousarray", "asfortranarray"))
    return made if made.ndim >= rank else c.reshape(made, (1,) * (rank - made.ndim) + tuple(made.shape))
