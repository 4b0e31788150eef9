"""Products of vectors, matrices and tensors."""

import math
from typing import Any

import numpy as np

from symtrace.backends.array_api.lowerings.reductions import reduce
from symtrace.backends.array_api.lowerings.shapes import diagonal, flip, pad, windows
from symtrace.backends.array_api.lowerings.table import Call, axes_of, lowers
from symtrace.backends.array_api.lowerings.ufuncs import apply
from symtrace.primitives.einsum import subscripts_and_operands


@lowers("matmul")
def matmul(c: Call, x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    dtype = c.promoted(x1, x2) if dtype is None else np.dtype(dtype)
    working = np.int64 if dtype.kind == "b" else dtype
    a, b = c.array(x1, working), c.array(x2, working)
    if 0 in (*a.shape, *b.shape) and c.adapter.is_lazy:  # Dask has no chunks to add up
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return c.full((*batch, *a.shape[-2:-1], *b.shape[1:][-1:]), 0, dtype)
    return c.array(c.xp.matmul(a, b), dtype)


def _conjugate(c: Call, a: Any) -> Any:
    return c.xp.conj(a) if c.adapter.dtype(a).kind == "c" else a


@lowers("matvec")
def matvec(c: Call, x1: Any, x2: Any, /) -> Any:
    return matmul(c, x1, c.array(x2)[..., None])[..., 0]


@lowers("vecmat")
def vecmat(c: Call, x1: Any, x2: Any, /) -> Any:
    return matmul(c, _conjugate(c, c.array(x1))[..., None, :], x2)[..., 0, :]


@lowers("vecdot linalg.vecdot")
def vecdot(c: Call, x1: Any, x2: Any, /, *, axis: Any = -1, dtype: Any = None) -> Any:
    a, b = (c.xp.moveaxis(c.operand(x), int(axis), -1) for x in (x1, x2))
    return reduce(c, "sum", apply(c, np.multiply, _conjugate(c, a), b), -1)


@lowers("vdot")
def vdot(c: Call, a: Any, b: Any, /) -> Any:
    return vecdot(c, c.flat(c.array(a)), c.flat(c.array(b)))


@lowers("tensordot linalg.tensordot")
def tensordot(c: Call, a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = c.operand(a), c.operand(b)
    first, second = axes if isinstance(axes, (tuple, list)) else (range(-int(axes), 0), range(int(axes)))
    first, second = axes_of(first, a.ndim), axes_of(second, b.ndim)
    left, right = ([k for k in range(x.ndim) if k not in summed] for x, summed in ((a, first), (b, second)))
    rows, columns = [a.shape[k] for k in left], [b.shape[k] for k in right]
    inner = math.prod(a.shape[k] for k in first)
    a = c.reshape(c.xp.permute_dims(a, (*left, *first)), (math.prod(rows), inner))
    b = c.reshape(c.xp.permute_dims(b, (*second, *right)), (inner, math.prod(columns)))
    return c.reshape(matmul(c, a, b), (*rows, *columns))


@lowers("dot inner")
def dot(c: Call, a: Any, b: Any) -> Any:
    a, b = c.operand(a), c.operand(b)
    if not a.ndim or not b.ndim:
        return apply(c, np.multiply, a, b)
    if c.op.name == "dot" and b.ndim <= 2:
        return matmul(c, a, b)
    return tensordot(c, a, b, (-1, -2 if c.op.name == "dot" else -1))


@lowers("linalg.multi_dot")
def multi_dot(c: Call, arrays: Any) -> Any:
    result, *rest = arrays
    for array in rest:
        result = matmul(c, c.operand(result), c.operand(array))
    return result


@lowers("kron")
def kron(c: Call, a: Any, b: Any) -> Any:
    a, b = c.operand(a), c.operand(b)
    left, right = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + tuple(x.shape) for x in (a, b))
    a, b = c.reshape(a, [n for m in left for n in (m, 1)]), c.reshape(b, [n for m in right for n in (1, m)])
    return c.reshape(apply(c, np.multiply, a, b), [m * n for m, n in zip(left, right, strict=True)])


@lowers("cross linalg.cross")
def cross(
    c: Call, a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = c.xp.moveaxis(c.operand(a), int(axisa), -1), c.xp.moveaxis(c.operand(b), int(axisb), -1)
    parts = [a[..., j] * b[..., k] - a[..., k] * b[..., j] for j, k in ((1, 2), (2, 0), (0, 1))]
    return c.xp.stack(parts, axis=int(axisc))


@lowers("trace")
def trace(c: Call, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return reduce(c, "sum", c.operand(diagonal(c, a, offset, axis1, axis2)), -1)


@lowers("linalg.trace")
def last_trace(c: Call, x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(c, x, offset, -2, -1)


@lowers("convolve")
def convolve(c: Call, a: Any, v: Any, mode: Any = "full") -> Any:
    short, long = sorted((c.flat(c.operand(x)) for x in (v, a)), key=lambda x: x.shape[0])
    width = short.shape[0]
    margins = {"full": width - 1, "same": (width // 2, (width - 1) // 2), "valid": 0}[mode]
    return matmul(c, windows(c, pad(c, long, margins), width), flip(c, short))


@lowers("correlate")
def correlate(c: Call, a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = c.operand(a), _conjugate(c, c.operand(v))
    if a.shape[0] < v.shape[0]:
        return flip(c, convolve(c, v, flip(c, a), mode))
    return convolve(c, a, flip(c, v), mode)


@lowers("einsum", special=True, accepts=lambda arguments, **_: len(arguments) > 1)
def einsum(c: Call, *arguments: Any, optimize: Any = False, dtype: Any = None, casting: Any = None) -> Any:
    subscripts, operands = subscripts_and_operands(arguments)
    working = np.int64 if c.dtype.kind == "b" else c.dtype
    return c.adapter.special("einsum")(subscripts.replace(" ", ""), *(c.array(x, working) for x in operands))
