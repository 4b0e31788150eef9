"""`np.add.reduce` and the other methods of ufuncs."""

from functools import partial
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import REDUCTIONS, Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.elementwise import loop_of, ufunc_name
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.shaped import Operand, Positions, shaped_rule
from symtrace.core.shapes import Shape, one_axis, replaced
from symtrace.core.table import OPS, define, defining
from symtrace.core.writes import first_argument
from symtrace.ir.op import Op
from symtrace.numpy_ops.reductions import reduce, reduced

_ASSOCIATIVE = """add multiply maximum minimum fmax fmin logaddexp logaddexp2 hypot gcd lcm logical_and
logical_or logical_xor bitwise_and bitwise_or bitwise_xor"""


def _reduce(
    array: Operand,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    where: Operand = None,
    **_: Any,
) -> Shape:
    return reduced(array.shape, axis, keepdims)


def _accumulate(array: Operand, axis: Any = 0, dtype: Any = None) -> Shape:
    return tuple(array.shape)


def _reduceat(array: Operand, indices: Positions, axis: Any = 0, dtype: Any = None) -> Shape:
    return replaced(array.shape, one_axis(axis, array.ndim), *spec_of(indices).shape)


def _outer(a: Operand, b: Operand, /, *, dtype: Any = None) -> list[Shape]:
    return [a.shape + b.shape] * 2


@decomposes("ufunc.reduce", exact=True)
def _reduce_by(
    b: Builder, array: Array, axis: Any = 0, dtype: Any = None, *, where: Array | None = None, **options: Any
) -> Array:
    if b.ufunc not in REDUCTIONS:
        raise NoRule
    return reduce(b, array, axis, dtype, where=where, ufunc=b.ufunc, **options)


@decomposes("ufunc.accumulate")
def _accumulate_by(b: Builder, array: Array, axis: Any = 0, dtype: Any = None) -> Array:
    if b.ufunc.__name__ not in _ASSOCIATIVE.split() or "out" in b.call.kwargs:
        raise NoRule
    scan = b.scan if b.ufunc in (np.add, np.multiply) else partial(_by_doubling, b)
    return b.along(array.astype(b.dtype), axis, partial(scan, b.ufunc))


def _by_doubling(b: Builder, ufunc: np.ufunc, array: Array, axis: int) -> Array:
    """After each step, an element covers twice as many of those before it."""
    places = b.iota(size := array.shape[axis])

    def step(number: Any, x: Array) -> Array:
        earlier = places - (1 << number)
        combined = b.map(ufunc, x.take(b.map(np.maximum, earlier, 0), axis), x)
        return b.where((earlier >= 0).placed(axis, x.ndim), combined, x)

    return b.loop(size.bit_length(), step, array)


@decomposes("ufunc.outer", exact=True)
def _outer_by(b: Builder, x: Array, y: Array, /, *, dtype: Any = None) -> tuple[Array, ...]:
    if dtype is not None:
        b.unless_exact()
        first, second, *_ = loop_of(b.ufunc, (x.dtype, y.dtype), dtype)
        x, y = x.astype(first), y.astype(second)
    return b.map_several(b.ufunc, x.placed(0, x.ndim + y.ndim), y)


_RULES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "reduce": (_reduce, ("array", "axis", "dtype", "out", "keepdims", "initial", "where")),
    "accumulate": (_accumulate, ("array", "axis", "dtype", "out")),
    "reduceat": (_reduceat, ("array", "indices", "axis", "dtype", "out")),
    "outer": (_outer, ()),
}
UFUNC_METHODS = (*_RULES, "at")


def ufunc_method_op(ufunc: np.ufunc, name: str) -> Op:
    key, reference = f"{ufunc_name(ufunc)}.{name}", getattr(ufunc, name)
    with defining:
        if key in OPS:
            return OPS[key]
        if name == "at":
            return define(key, reference, lambda *_: None, writes=first_argument, parameters=())
        rule, parameters = _RULES[name]
        return define(key, reference, shaped_rule(reference, rule), parameters=parameters)
