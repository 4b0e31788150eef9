"""What goes by strides, for an array that is sure to be C-contiguous."""

import math
from typing import Any

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import BOOL, INT, Size, Tensor, check, gated
from symtrace.backends.onnx.lowerings.table import Call, lowers
from symtrace.backends.onnx.pairs import Pair

NAMES = frozenset(("strides", "stays_inside", "lib.stride_tricks.as_strided"))


def _shape_of(x: Tensor | Pair) -> tuple[Size, ...]:
    return (x.real if isinstance(x, Pair) else x).shape


def _in_bytes(c: Call, x: Tensor | Pair) -> list[Any]:
    sizes = [t.larger(size, 1) for size in _shape_of(x)]
    return [math.prod(sizes[axis + 1 :], start=c.node.args[0].dtype.itemsize) for axis in range(len(sizes))]


def _view(c: Call, x: Tensor | Pair, shape: Any, strides: Any) -> list[tuple[Any, Any]]:
    """The size and the stride of each axis."""
    sizes = _shape_of(x) if shape is None else t.integers(shape)
    return list(zip(sizes, _in_bytes(c, x) if strides is None else t.integers(strides), strict=True))


@lowers("strides")
def strides_of(c: Call, a: Any) -> Any:
    return _in_bytes(c, a)


@lowers("stays_inside")
def stays_inside(c: Call, x: Any, shape: Any, strides: Any) -> Any:
    axes, itemsize = _view(c, x, shape, strides), c.node.args[0].dtype.itemsize
    reaches = [t.array((size - 1) * stride, INT) for size, stride in axes]
    inside = t.array(sum(reaches), INT) < math.prod(_shape_of(x), start=t.array(itemsize, INT)) - (
        itemsize - 1
    )
    is_empty = t.array(math.prod(size for size, _ in axes), INT).equals(0)
    for reach in reaches:
        inside &= reach >= 0
    return inside | is_empty


@lowers("lib.stride_tricks.as_strided")
def as_strided(
    c: Call, x: Any, shape: Any = None, strides: Any = None, subok: Any = 0, writeable: Any = 0
) -> Any:
    axes, places = _view(c, x, shape, strides), t.array(0, INT)
    for size, stride in axes:
        step, rest = t.divided(stride, c.node.args[0].dtype.itemsize)
        check(t.array(t.equal(rest, 0), BOOL), "a stride is no whole number of elements")
        places = t.unsqueeze(places, [places.ndim]) + t.positions(size) * step
    return t.gather(t.flat(x), gated(places), 0)
