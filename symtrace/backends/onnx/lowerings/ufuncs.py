"""Ufuncs. Operands are cast to the dtypes of the loop that NumPy picks."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import BOOL, FLOAT, INT, NoForm, Tensor, binary, check, loop, op
from symtrace.backends.onnx.lowerings import functions
from symtrace.backends.onnx.lowerings.functions import copysign
from symtrace.backends.onnx.tensors import array, cast, where
from symtrace.core.elementwise import loop_of, ufunc_name

_COMPARISONS: dict[str, Callable[..., Any]] = {
    "equal": t.equal,
    "not_equal": lambda x, y: ~x.equals(y),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def _float_divmod(x: Any, y: Any) -> tuple[Any, Any]:
    rest = binary("Mod", x, y, fmod=1)
    too_high = ~rest.equals(0) & ((y < 0) ^ (rest < 0))
    rough = (x - rest) / y - cast(too_high, x.dtype)
    whole = functions.floor(rough)
    quotient = where(rough.equals(0), copysign(rough, x / y), whole + cast(rough - whole > 0.5, x.dtype))
    rest = where(rest.equals(0), copysign(rest, y), where(too_high, rest + y, rest))
    return where(y.equals(0), x / y, quotient), rest


def _divmod(x: Any, y: Any) -> tuple[Any, Any]:
    return _float_divmod(x, y) if x.dtype.kind == "f" else t.divided(x, y)


def _fmod(x: Any, y: Any) -> Any:
    if x.dtype.kind == "f":
        return binary("Mod", x, y, fmod=1)
    rest = t.divided(x, y)[1]
    return where(~rest.equals(0) & ((x < 0) ^ (y < 0)), rest - y, rest)


def integer_power(x: Any, y: Any) -> Any:
    """By squaring, since the kernel goes through floats. Exponents below 0 count as 0."""

    def iteration(_: Any, result: Any, base: Any, left: Any) -> list[Any]:
        half = left / 2
        return [~t.every(half <= 0), where(left > half * 2, result * base, result), base * base, half]

    if y.value is not None and not y.ndim and 0 < y.value <= 8:
        return math.prod([x] * (int(y.value) - 1), start=x)
    return loop(None, None, [t.full_like(x + y, 1, x.dtype), x, y], iteration)[0]


def _power(x: Any, y: Any) -> Any:
    if x.dtype.kind == "f":
        return functions.power(x, y)
    if y.value is None or (y.value < 0).any():
        check(t.every(t.expand_like(y >= 0, x)), "ValueError: integers to negative integer powers")
    return integer_power(x, y)


def _shifted(direction: str, x: Any, y: Any) -> Any:
    """Only unsigned integers shift, so a negative one goes right as its complement."""
    fits, bits = (y >= 0) & (y < 8 * x.dtype.itemsize), partial(cast, dtype=np.uint64)
    signs = -cast(x < 0, x.dtype) if direction == "RIGHT" else array(0, x.dtype)
    moved = binary("BitShift", bits(binary("BitwiseXor", x, signs)), bits(y), direction=direction)
    return binary("BitwiseXor", where(fits, cast(moved, x.dtype), 0), signs)


def _gcd(x: Any, y: Any) -> Any:
    def iteration(_: Any, a: Any, b: Any) -> list[Any]:
        rest = t.divided(a, b)[1]
        return [~t.every(rest.equals(0)), where(b.equals(0), a, b), rest]

    return abs(loop(None, None, [t.expand_like(x, y), t.expand_like(y, x)], iteration)[0])


def _extreme(op_type: str, x: Any, y: Any) -> Any:
    if x.dtype.kind == "f":
        return binary(op_type, x, y)
    return (t.larger if op_type == "Max" else t.smaller)(x, y)


def _of_floats(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(x) if x.dtype.kind == "f" else x


def _logical(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*(cast(x, BOOL) for x in operands))


_FORMULAS: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    **{name: partial(op, name.title()) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh")},
    **{f"bitwise_{name}": partial(binary, f"Bitwise{name.title()}") for name in ("and", "or", "xor")},
    **{f"logical_{name}": _logical(getattr(operator, f"__{name}__")) for name in ("and", "or", "xor")},
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("absolute", "fabs"), abs),
    **dict.fromkeys(("power", "float_power"), _power),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "logical_not": _logical(operator.invert),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x if x.dtype.kind == "f" else where(abs(x).equals(1), x, 0),
    "sign": lambda x: where(t.isnan(x), x, cast(x > 0, x.dtype) - cast(x < 0, x.dtype)),
    "floor": _of_floats(functions.floor),
    "ceil": _of_floats(partial(op, "Ceil")),
    "trunc": _of_floats(t.trunc),
    "rint": functions.rint,
    "modf": lambda x: (copysign(where(t.isinf(x), 0, x - t.trunc(x)), x), t.trunc(x)),
    "divmod": _divmod,
    "floor_divide": lambda x, y: _divmod(x, y)[0],
    "remainder": lambda x, y: _divmod(x, y)[1],
    "fmod": _fmod,
    "maximum": partial(_extreme, "Max"),
    "minimum": partial(_extreme, "Min"),
    "fmax": lambda x, y: where((x >= y) | t.isnan(y), x, y),
    "fmin": lambda x, y: where((x <= y) | t.isnan(y), x, y),
    "heaviside": lambda x, y: where(t.isnan(x), x, where(x.equals(0), y, cast(x > 0, x.dtype))),
    "isnan": t.isnan,
    "isinf": t.isinf,
    "isfinite": t.isfinite,
    "signbit": functions.signbit,
    "copysign": copysign,
    "invert": partial(op, "BitwiseNot"),
    "left_shift": partial(_shifted, "LEFT"),
    "right_shift": partial(_shifted, "RIGHT"),
    "gcd": _gcd,
    "lcm": lambda x, y: abs(t.divided(x, _gcd(x, y))[0]) * abs(y),
}
_ON_BOOLEANS = {
    **dict.fromkeys(("add", "maximum", "fmax", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "fmin", "bitwise_and"), "logical_and"),
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}


def kind_of(x: Any) -> Any:
    """What NumPy promotes by: a dtype, or the type of a Python number."""
    if isinstance(x, Tensor) and x.weak and x.dtype != BOOL:
        return int if x.dtype == INT else float
    return type(x) if type(x) in (int, float, complex) else t.dtype_of(x)


def promoted(*operands: Any) -> np.dtype[Any]:
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in map(kind_of, operands)))


def _compare_integers(name: str, operands: tuple[Any, ...]) -> Any:
    """Any two compare by value, even where no dtype holds both."""
    for place, number in enumerate(operands):
        if type(number) is int and not -(2**63) <= number < 2**64:
            answer = getattr(np, name)(*(1 if number > 0 else -1, 0)[:: -1 if place else 1])
            return t.full_like(array(operands[1 - place]), answer, BOOL)
    x, y = map(array, operands)
    if np.uint64 not in (x.dtype, y.dtype):
        return _COMPARISONS[name](cast(x, INT), cast(y, INT))
    signs = [-cast(t.computable(side) < 0, INT) for side in (x, y)]
    as_unsigned = _COMPARISONS[name](cast(x, np.uint64), cast(y, np.uint64))
    return where(t.equal(*signs), as_unsigned, _COMPARISONS[name](*signs))


def apply(ufunc: Any, *operands: Any, dtype: Any = None) -> Any:
    name = str(ufunc_name(ufunc))
    if name not in _FORMULAS and name not in functions.IN_DOUBLE:
        raise NoForm()
    dtypes = loop_of(ufunc, tuple(map(kind_of, operands)), dtype)
    if dtypes[0].kind == "O" and name not in _COMPARISONS:
        raise NoForm("it computes on Python objects")
    if name in _COMPARISONS and dtypes[0].kind in "iuO":
        return _compare_integers(name, operands)
    arrays = [array(x, wanted) for x, wanted in zip(operands, dtypes, strict=False)]
    if dtypes[0] == BOOL:
        name = _ON_BOOLEANS.get(name, name)
    if name == "power" and type(operands[1]) is float and operands[1] == 0.5:
        name, arrays = "sqrt", arrays[:1]
    if name in functions.IN_DOUBLE and (name not in _FORMULAS or dtypes[0] == FLOAT):
        made = functions.IN_DOUBLE[name](*(cast(x, FLOAT) for x in arrays))
    else:
        made = _FORMULAS[name](*(arrays if name.startswith("logical") else map(t.computable, arrays)))
    return tuple(cast(part, dtypes[-1]) for part in made) if ufunc.nout > 1 else cast(made, dtypes[-1])
