"""`np.add.reduce` and the other methods of ufuncs."""

from typing import Any

import numpy as np

from symtrace.ir.op import Op
from symtrace.primitives.elementwise import ufunc_name
from symtrace.primitives.operands import spec_of
from symtrace.primitives.reductions import reduced
from symtrace.primitives.shaped import Operand, Positions, shaped_rule
from symtrace.primitives.shapes import Shape, one_axis, replaced
from symtrace.primitives.table import OPS, define, defining
from symtrace.primitives.writes import first_argument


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
