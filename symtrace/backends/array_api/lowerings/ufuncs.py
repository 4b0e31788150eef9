"""Ufuncs. Operands are cast to the dtypes of the loop that NumPy picks, so the library never promotes."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from symtrace.backends.array_api.adapters.standard import NOT_NEGATIVE, Adapter
from symtrace.backends.array_api.lowerings.table import Call, Lowering
from symtrace.core.elementwise import loop_of, ufunc_name

_SAME_NAME = """add subtract multiply divide negative positive sqrt square exp expm1 log log1p log2 log10
sin cos tan sinh cosh tanh hypot copysign nextafter logaddexp isnan isinf isfinite signbit floor ceil trunc
equal not_equal less less_equal greater greater_equal maximum minimum bitwise_and bitwise_or bitwise_xor
sign"""
_STANDARD = {name: name for name in _SAME_NAME.split()}
_STANDARD |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")}
_STANDARD |= {"absolute": "abs", "fabs": "abs", "rint": "round", "float_power": "pow"}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_ORDERED = (*_COMPARISONS[2:], "maximum", "minimum", "fmax", "fmin")
_ON_BOOLEANS = {
    "add": "logical_or",
    "maximum": "logical_or",
    "multiply": "logical_and",
    "minimum": "logical_and",
}
_KEEP_INTEGERS = ("floor", "ceil", "trunc", "conjugate", "positive")

_FORMULAS: dict[str, Callable[..., Any]] = {}


def _formula(function: Callable[..., Any]) -> Callable[..., Any]:
    _FORMULAS[function.__name__] = function
    return function


def _kind(c: Call, x: Any) -> str:
    return c.adapter.dtype(x).kind


def _of_integers(c: Call, function: Callable[..., Any], x: Any, y: Any) -> Any:
    """NumPy gives 0 for a divisor of 0, where others raise. The least integer over -1 may trap."""
    xp, zero, one = c.xp, c.like(0, x), c.like(1, x)
    by_minus_one = y == -1 if _kind(c, x) == "i" else y != y
    result = function(xp.where(by_minus_one, zero - x, x), xp.where((y == 0) | by_minus_one, one, y))
    return xp.where(y == 0, zero, result)


@_formula
def floor_divide(c: Call, x: Any, y: Any) -> Any:
    if _kind(c, x) != "f":
        return _of_integers(c, c.xp.floor_divide, x, y)
    return c.xp.where(y == 0, x / y, c.xp.floor_divide(x, y))


@_formula
def remainder(c: Call, x: Any, y: Any) -> Any:
    if _kind(c, x) != "f":
        return _of_integers(c, c.xp.remainder, x, y)
    # A zero takes the divisor's sign too. `copysign` would lose the gradient there.
    rest, zero = c.xp.remainder(x, y), c.like(0, x)
    return c.xp.where(y < 0, -(zero - rest), rest + zero)


@_formula
def fmod(c: Call, x: Any, y: Any) -> Any:
    xp = c.xp
    if _kind(c, x) == "f":
        own = c.adapter.special.get("fmod")
        return own(x, y) if own else xp.copysign(xp.remainder(xp.abs(x), xp.abs(y)), x)
    rest = remainder(c, x, y)
    return xp.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _no_negative(exponents: Any) -> None:
    if (exponents < 0).any():
        raise ValueError("Integers to negative integer powers are not allowed.")


@_formula
def power(c: Call, x: Any, y: Any) -> Any:
    if _kind(c, y) == "c":  # torch takes the logarithm of the base whatever the exponent.
        return c.xp.where(y == 0, c.like(1, x), c.xp.where(y == 1, x, c.xp.pow(x, y)))
    is_checked = _kind(c, y) == "i" and 0 not in x.shape
    return c.xp.pow(x, c.adapter.require(y, _no_negative, NOT_NEGATIVE) if is_checked else y)


@_formula
def reciprocal(c: Call, x: Any) -> Any:
    return c.like(1, x) / x if _kind(c, x) in "fc" else c.xp.where(c.xp.abs(x) == 1, x, c.like(0, x))


def _shift(c: Call, function: Callable[..., Any], x: Any, y: Any, beyond: Any) -> Any:
    fits = (y >= 0) & (y < 8 * c.adapter.dtype(x).itemsize)
    return c.xp.where(fits, function(x, c.xp.where(fits, y, c.like(0, y))), beyond)


@_formula
def left_shift(c: Call, x: Any, y: Any) -> Any:
    return _shift(c, c.xp.bitwise_left_shift, x, y, c.like(0, x))


@_formula
def right_shift(c: Call, x: Any, y: Any) -> Any:
    return _shift(c, c.xp.bitwise_right_shift, x, y, c.like(0, x) - c.array(x < 0, c.adapter.dtype(x)))


@_formula
def heaviside(c: Call, x: Any, y: Any) -> Any:
    return c.xp.where(c.xp.isnan(x), x, c.xp.where(x == 0, y, c.array(x > 0, c.adapter.dtype(x))))


@_formula
def modf(c: Call, x: Any) -> Any:
    whole = c.xp.trunc(x)
    return c.xp.copysign(c.xp.where(c.xp.isinf(x), c.like(0, x), x - whole), x), whole


@_formula
def cbrt(c: Call, x: Any) -> Any:
    return c.xp.copysign(c.xp.pow(c.xp.abs(x), c.like(1 / 3, x)), x)


_FORMULAS |= {
    "divmod": lambda c, x, y: (floor_divide(c, x, y), remainder(c, x, y)),
    "invert": lambda c, x: c.xp.bitwise_invert(x),
    "conjugate": lambda c, x: c.xp.conj(x) if _kind(c, x) == "c" else c.adapter.copy(x),
    "logical_not": lambda c, x: c.xp.logical_not(c.array(x, bool)),
    "logical_and": lambda c, x, y: c.xp.logical_and(c.array(x, bool), c.array(y, bool)),
    "logical_or": lambda c, x, y: c.xp.logical_or(c.array(x, bool), c.array(y, bool)),
    "logical_xor": lambda c, x, y: c.xp.logical_xor(c.array(x, bool), c.array(y, bool)),
    "fmax": lambda c, x, y: c.xp.where((x >= y) | (y != y), x, y),
    "fmin": lambda c, x, y: c.xp.where((x <= y) | (y != y), x, y),
    "exp2": lambda c, x: c.xp.pow(c.like(2, x), x),
    "logaddexp2": lambda c, x, y: c.xp.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2),
    "scipy.special.expit": lambda c, x: c.xp.exp(-c.xp.logaddexp(c.like(0, x), -x)),
    **dict.fromkeys(("deg2rad", "radians"), lambda c, x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda c, x: x * (180 / math.pi)),
}
_OWN_IS_BETTER = ("exp2", "cbrt", "scipy.special.expit")


def apply(c: Call, ufunc: np.ufunc, *operands: Any, dtype: Any = None) -> Any:
    name, dtype_of = str(ufunc_name(ufunc)), c.adapter.dtype
    given: Any = tuple(type(x) if type(x) in (int, float, complex) else dtype_of(x) for x in operands)
    loop = loop_of(ufunc, given, dtype)
    if name in _COMPARISONS and (decided := _beyond_range(c, ufunc, operands, loop)) is not None:
        return decided
    arrays = [c.array(x, wanted) for x, wanted in zip(operands, loop, strict=False)]
    if c.adapter.is_lazy:
        return c.adapter.each_block(ufunc, arrays, loop[ufunc.nin :])
    is_root_or_square = name == "power" and type(operands[1]) in (int, float) and operands[1] in (0.5, 2)
    if is_root_or_square and loop[0].kind in "fc":
        return (c.xp.square if operands[1] == 2 else c.xp.sqrt)(arrays[0])
    result = _on_loop(c, name, loop[0], arrays)
    return result if ufunc.nout > 1 else c.array(result, loop[-1])


def _on_loop(c: Call, name: str, dtype: np.dtype[Any], arrays: list[Any]) -> Any:
    xp = c.xp
    if dtype.kind in "biu" and (name in _KEEP_INTEGERS or (name == "absolute" and dtype.kind != "i")):
        return c.adapter.copy(arrays[0])
    if dtype.kind == "b" and name in _ON_BOOLEANS:
        name = _ON_BOOLEANS[name]
    elif dtype.kind == "b" and name in (*_ORDERED, "isnan", "isinf", "isfinite"):
        arrays = [c.array(x, np.uint8) for x in arrays]
    elif name in _COMPARISONS and _kind(c, arrays[0]) != _kind(c, arrays[1]):  # int64 with uint64
        signed = int(dtype.kind == "u")
        if_negative = getattr(np, name)(*[(-1, 0), (0, -1)][signed])
        as_unsigned = getattr(xp, name)(*(c.array(x, np.uint64) for x in arrays))
        return xp.where(arrays[signed] < 0, c.array(if_negative), as_unsigned)
    own = c.adapter.special.get(name)
    if name in _FORMULAS and not (own and name in _OWN_IS_BETTER):
        return _FORMULAS[name](c, *arrays)
    return (own or getattr(xp, _STANDARD[name]))(*arrays)


def _beyond_range(c: Call, ufunc: np.ufunc, operands: tuple[Any, ...], loop: tuple[Any, ...]) -> Any:
    """A Python int that the array's dtype cannot hold still compares, and alike with every element."""
    for place, number in enumerate(operands):
        if type(number) is int and loop[place].kind in "iu":
            limits = np.iinfo(loop[place])
            if not limits.min <= number <= limits.max:
                answer = ufunc(*(1 if number > 0 else -1, 0)[:: -1 if place else 1])
                return c.xp.full_like(c.array(operands[1 - place]), bool(answer), dtype=c.xp.bool)
    return None


def has_ufunc(adapter: Adapter, ufunc: np.ufunc) -> bool:
    name = str(ufunc_name(ufunc))
    return adapter.is_lazy or name in _FORMULAS or name in _STANDARD or name in adapter.special


@cache
def lowering_of(ufunc: np.ufunc) -> Lowering:
    def lowered(
        c: Call, *x: Any, dtype: Any = None, casting: Any = None, order: Any = None, subok: Any = None
    ) -> Any:
        return apply(c, ufunc, *x, dtype=dtype)

    def accepts(x: Any, **_: Any) -> bool:
        return not any(item is None or isinstance(item, str) for item in x)

    return Lowering(lowered, real=ufunc.__name__ in _ORDERED, accepts=accepts)
