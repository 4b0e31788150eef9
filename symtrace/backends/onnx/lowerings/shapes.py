"""The same elements in another arrangement."""

from typing import Any

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import NoForm, Tensor
from symtrace.backends.onnx.lowerings.table import Call, lowers
from symtrace.backends.onnx.tensors import array, axes_of


@lowers("transpose swapaxes matrix_transpose linalg.matrix_transpose moveaxis rollaxis expand_dims squeeze")
def rearranged(c: Call, a: Any, *_args: Any, **_kwargs: Any) -> Any:
    a, axes = array(a), c.node.details.source_axes
    if axes is None:  # a scalar, or a transpose that purity has added
        return t.transpose(a, *_args) if a.ndim else a
    kept = [axis for axis in axes if axis is not None]
    a = t.squeeze(a, [axis for axis in range(a.ndim) if axis not in kept])
    a = t.transpose(a, map(sorted(kept).index, kept))
    return t.unsqueeze(a, [place for place, axis in enumerate(axes) if axis is None])


def _reversed(a: Tensor) -> Tensor:
    return t.transpose(a, range(a.ndim)[::-1])


@lowers("reshape")
def reshape(c: Call, a: Any, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    if order == "F":
        return _reversed(t.reshape(_reversed(array(a)), c.shape()[::-1]))
    return t.reshape(array(a), c.shape())


@lowers("ravel flatten")
def ravel(c: Call, a: Any, order: Any = "C") -> Any:
    if order not in ("C", "F", None):
        raise NoForm("this order follows how the array lies in memory")
    return t.flat(_reversed(array(a)) if order == "F" else array(a))


@lowers("flip")
def flip(c: Call, m: Any, axis: Any = None) -> Any:
    for place in axes_of(axis, (m := array(m)).ndim):
        m = t.flip(m, place)
    return m


@lowers("broadcast_to")
def broadcast_to(c: Call, a: Any, shape: Any, subok: Any = False) -> Any:
    return t.expand(array(a), c.shape())


@lowers("concatenate")
def concatenate(c: Call, arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: Any = None) -> Any:
    if isinstance(arrays, Tensor):
        rows = arrays if axis is None else t.moveaxis(arrays, 0, int(axis) % (arrays.ndim - 1))
        return t.reshape(rows, c.shape())
    parts = [c.operand(part) for part in arrays]
    return t.concat([t.flat(part) for part in parts], 0) if axis is None else t.concat(parts, int(axis))
