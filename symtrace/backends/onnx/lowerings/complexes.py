"""Calls with complex operands or results. One that only moves or adds elements runs on each part."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import BOOL, NoForm, Tensor
from symtrace.backends.onnx.lowerings.functions import copysign
from symtrace.backends.onnx.lowerings.table import Call
from symtrace.backends.onnx.lowerings.ufuncs import apply, kind_of
from symtrace.backends.onnx.pairs import Pair, as_pair, is_complex, part_dtype, product
from symtrace.core.elementwise import loop_of
from symtrace.ir.trees import leaves

_MAX_EXPONENT = 8
# By the places of the arguments that hold elements.
_BY_PARTS = {
    name: places
    for names, places in {
        """transpose swapaxes matrix_transpose linalg.matrix_transpose moveaxis rollaxis expand_dims squeeze
        reshape ravel flatten flip broadcast_to getitem take check sum cumsum copy astype scalar_of
        array asarray asanyarray ascontiguousarray asfortranarray lib.stride_tricks.as_strided""": (0,),
        "zeros empty zeros_like empty_like": (),
        "full full_like": (1,),
        "fill copyto": (0, 1),
        "setitem scatter": (0, 2),
        "where": (1, 2),
    }.items()
    for name in names.split()
}


def call(lowering: Callable[..., Any], c: Call, *args: Any, **kwargs: Any) -> Any:
    """`lowering` is the one for real numbers."""
    name, is_to_complex = c.op.name, c.dtype is not None and c.dtype.kind == "c"
    if name in ("real", "imag"):
        return getattr(args[0], name)
    if name in ("astype", "array", "asarray") and not is_to_complex and isinstance(args[0], Pair):
        return _is_nonzero(args[0]) if c.dtype == BOOL else lowering(c, args[0].real, *args[1:], **kwargs)
    if name == "matmul" and not kwargs:
        multiply = partial(lowering, replace(c, dtype=part_dtype(c.dtype)))
        return product(multiply, *(as_pair(x, c.dtype) for x in args))
    if (ufunc := c.op.ufunc or c.op.reference) in _FORMULAS and not kwargs:
        return _apply(ufunc, args)
    if not is_to_complex:
        raise NoForm("not for complex numbers")
    part = replace(c, dtype=part_dtype(c.dtype))
    if name == "constant":
        return as_pair(args[0], c.dtype)
    if name in ("ones", "ones_like"):
        return as_pair(lowering(part), c.dtype)
    if name == "concatenate" and not isinstance(args[0], Pair | Tensor):
        pairs = [as_pair(x, c.dtype) for x in args[0]]
        return Pair(*(lowering(part, [x.parts[k] for x in pairs], *args[1:], **kwargs) for k in range(2)))
    places = _BY_PARTS.get(name)
    is_linear = name != "scatter" or args[3] in (None, np.add, np.subtract)
    if places is None or not is_linear or max(places, default=-1) >= len(args):
        raise NoForm("not for complex numbers")
    held = {place: as_pair(args[place], c.dtype) for place in places}
    if any(map(is_complex, leaves([x for place, x in enumerate(args) if place not in held and places]))):
        raise NoForm("not for complex numbers")

    def for_part(k: int, place: Any, x: Any) -> Any:
        is_dtype = isinstance(x, np.dtype | type) and name in ("sum", "cumsum")
        return held[place].parts[k] if place in held else part.dtype if is_dtype else x

    return Pair(
        *(
            lowering(
                part,
                *(for_part(k, place, x) for place, x in enumerate(args)),
                **{key: for_part(k, key, x) for key, x in kwargs.items()},
            )
            for k in range(2)
        )
    )


def _kind_of(operand: Any) -> Any:
    if isinstance(operand, Pair):
        return complex if operand.real.weak else np.result_type(operand.real.dtype, 1j)
    return complex if type(operand) is complex else kind_of(operand)


def _apply(ufunc: Any, operands: tuple[Any, ...]) -> Any:
    dtype = loop_of(ufunc, tuple(map(_kind_of, operands)), None)[0]
    if ufunc is np.power and type(n := operands[1]) is int and 0 < abs(n) <= _MAX_EXPONENT:
        raised = reduce(operator.mul, [as_pair(operands[0], dtype)] * abs(n))
        return raised if n > 0 else as_pair(1, dtype) / raised
    if ufunc is np.power:
        raise NoForm("of complex numbers, only with a small integer for its exponent")
    return _FORMULAS[ufunc](*(as_pair(x, dtype) for x in operands))


def _is_nonzero(z: Pair) -> Any:
    return ~(z.real.equals(0) & z.imag.equals(0))


def _absolute(z: Pair) -> Any:
    return apply(np.hypot, *z.parts)


def _exp(z: Pair) -> Pair:
    length = apply(np.exp, z.real)
    imag = t.where(z.imag.equals(0), z.imag, length * apply(np.sin, z.imag))
    return Pair(length * apply(np.cos, z.imag), imag)


def _log(z: Pair) -> Pair:
    return Pair(apply(np.log, _absolute(z)), apply(np.arctan2, z.imag, z.real))


def _sqrt(z: Pair) -> Pair:
    larger = t.where(t.isinf(z.imag), math.inf, apply(np.sqrt, _absolute(z) * 0.5 + abs(z.real) * 0.5))
    smaller = t.where(larger.equals(0), 0, t.where(t.isinf(z.imag), math.inf, abs(z.imag) * 0.5 / larger))
    is_right = z.real >= 0
    return Pair(t.where(is_right, larger, smaller), copysign(t.where(is_right, smaller, larger), z.imag))


def _equal(x: Pair, y: Pair) -> Any:
    return x.real.equals(y.real) & x.imag.equals(y.imag)


_FORMULAS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.negative: operator.neg,
    np.positive: lambda z: z,
    np.conjugate: Pair.conjugate,
    np.square: lambda z: z * z,
    np.reciprocal: lambda z: as_pair(1, np.result_type(z.real.dtype, 1j)) / z,
    np.absolute: _absolute,
    np.exp: _exp,
    np.log: _log,
    np.sqrt: _sqrt,
    np.equal: _equal,
    np.not_equal: lambda x, y: ~_equal(x, y),
    np.isnan: lambda z: t.isnan(z.real) | t.isnan(z.imag),
    np.isinf: lambda z: t.isinf(z.real) | t.isinf(z.imag),
    np.isfinite: lambda z: t.isfinite(z.real) & t.isfinite(z.imag),
}
