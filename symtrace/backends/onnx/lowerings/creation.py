"""Making arrays, and converting them."""

from typing import Any

import numpy as np

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import INT, constant
from symtrace.backends.onnx.lowerings.table import Call, lowers
from symtrace.backends.onnx.lowerings.ufuncs import apply
from symtrace.backends.onnx.tensors import array, cast


@lowers("constant")
def held(c: Call, value: Any) -> Any:
    return constant(value)


@lowers("zeros ones empty zeros_like ones_like empty_like")
def filled(c: Call, *_args: Any, **_kwargs: Any) -> Any:
    return t.full(c.shape(), c.op.name.startswith("ones"), c.dtype)


@lowers("full full_like")
def full(c: Call, shape: Any, fill_value: Any, *_args: Any, **_kwargs: Any) -> Any:
    is_int = t.dtype_of(fill_value) == INT  # only a Python int has to fit
    return t.expand(c.operand(fill_value) if is_int else cast(array(fill_value), c.dtype), c.shape())


@lowers("arange")
def arange(c: Call, *bounds: Any, dtype: Any = None, device: Any = None, **named: Any) -> Any:
    """As NumPy does it: the first two elements in the result's dtype, and the rest from their distance."""
    bounds += tuple(named[name] for name in ("start", "stop", "step") if name in named)
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    first, second = (t.computable(cast(array(n), c.dtype)) for n in (start, apply(np.add, start, step)))
    return cast(t.positions(*c.shape()), first.dtype) * (second - first) + first


@lowers("copy astype scalar_of from_dlpack")
def converted(c: Call, x: Any, *_args: Any, **_kwargs: Any) -> Any:
    return c.operand(x)


@lowers("from_list")
def from_list(c: Call, items: Any, dtype: Any) -> Any:
    t.check_fits(items, c.dtype)
    return items


@lowers("array asarray asanyarray ascontiguousarray asfortranarray")
def as_array(c: Call, object: Any, *_args: Any, **_kwargs: Any) -> Any:
    return t.with_rank(c.operand(object), c.node.results.ndim)
