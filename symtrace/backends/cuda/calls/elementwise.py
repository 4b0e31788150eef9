"""Ufuncs. NumPy chooses the dtypes to compute in, and CuPy gets operands that already have them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np

from symtrace.backends.cuda.calls.stores import assign
from symtrace.backends.cuda.calls.table import Lowering, lowers, namesake
from symtrace.backends.cuda.transfers import download, is_on_device, upload
from symtrace.core.elementwise import ufunc_name
from symtrace.ir.op import Op

_WEAK = (int, float, complex)
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_POWER_SHORTCUTS = {1: np.positive, 2: np.square, 0.5: np.sqrt, -1: np.reciprocal}


def ufunc_lowering(op: Op) -> Lowering | None:
    if _kernel(op.ufunc) is None:
        return None
    is_operator = op.ufunc is np.power and bool(op.variant)
    return Lowering(_power_operator if is_operator else partial(apply, op.ufunc), raw=True)


def _kernel(ufunc: np.ufunc) -> Any:
    if ufunc not in _KERNELS:
        _KERNELS[ufunc] = namesake(str(ufunc_name(ufunc)))
    return _KERNELS[ufunc]


def operand(value: Any) -> Any:
    """A Python number, which has no dtype of its own; a NumPy scalar; or an array on the device."""
    if type(value) in _WEAK or isinstance(value, np.generic):
        return value
    return np.bool_(value) if type(value) is bool else upload(value)


def apply(
    ufunc: np.ufunc,
    /,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
) -> Any:
    inputs = tuple(map(operand, inputs))
    outs = out if isinstance(out, tuple) else (out,) * ufunc.nout
    kinds = [type(x) if type(x) in _WEAK else x.dtype for x in inputs]
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    targets = [None if target is None else target.dtype for target in outs]
    loop = ufunc.resolve_dtypes((*kinds, *targets), signature=signature, casting=casting)
    if ufunc in _COMPARISONS and loop[0].kind in "iuO":
        results = _compare_integers(ufunc, *inputs)
    else:
        results = _kernel(ufunc)(*_cast(inputs, loop))
    results = [
        result.astype(wanted, copy=False)
        for result, wanted in zip(results if ufunc.nout > 1 else [results], loop[ufunc.nin :], strict=True)
    ]
    for place, target in enumerate(outs):
        if target is not None:
            if results[place].ndim > target.ndim:
                raise ValueError("out= has too few axes")
            assign(target, results[place], where)
            results[place] = target
        elif where is not True:
            shape = np.broadcast_shapes(results[place].shape, np.shape(upload(where)))
            results[place] = cupy.broadcast_to(results[place], shape).copy()
    return tuple(results) if ufunc.nout > 1 else results[0]


def _cast(inputs: tuple[Any, ...], dtypes: tuple[Any, ...]) -> list[Any]:
    cast = [
        x.astype(dtype, copy=False) if is_on_device(x) else np.asarray(x, dtype)[()]
        for x, dtype in zip(inputs, dtypes, strict=False)
    ]
    return cast if any(map(is_on_device, cast)) else [upload(x) for x in cast]


def _compare_integers(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """Exact, even where no dtype holds both sides."""
    compare = _kernel(ufunc)
    for number, other in ((a, b), (b, a)):
        if type(number) is int:
            other = upload(other)
            limits = np.iinfo(np.int64 if other.dtype == bool else other.dtype)
            if not limits.min <= number <= limits.max:
                beyond = math.inf if number > 0 else -math.inf
                return cupy.full(other.shape, ufunc(beyond, 0) if number is a else ufunc(0, beyond), bool)
    common = np.result_type(*(x if type(x) is int else x.dtype for x in (a, b)))
    if common.kind != "f":
        return compare(*_cast((a, b), (common, common)))
    a, b = upload(a), upload(b)
    as_unsigned = compare(a.astype(np.uint64), b.astype(np.uint64))
    return cupy.where((a < 0) | (b < 0), compare(a.astype(common), b.astype(common)), as_unsigned)


def _power_operator(base: Any, exponent: Any, out: Any = None) -> Any:
    is_inexact = is_on_device(base) and base.dtype.kind in "fc"
    if is_inexact and type(exponent) in (int, float) and exponent in _POWER_SHORTCUTS:
        return apply(_POWER_SHORTCUTS[exponent], base, out=out)
    return apply(np.power, base, exponent, out=out)


# Where CuPy's kernel is not NumPy's. The operands have the loop's dtypes.


def _power(base: Any, exponent: Any) -> Any:
    if exponent.dtype.kind == "i" and np.size(base) and (exponent < 0).any():
        raise ValueError("Integers to negative integer powers are not allowed.")
    return cupy.power(base, exponent)


def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    """CuPy floors the rounded quotient, which is off by one for `1 // 0.1`."""
    if a.dtype.kind != "f":
        return cupy.floor_divide(a, b), cupy.remainder(a, b)
    a, b = (upload(x, np.promote_types(x.dtype, np.float32)) for x in (a, b))
    rest = cupy.fmod(a, b)
    crosses = (rest != 0) & ((rest < 0) != (b < 0))
    quotient = (a - rest) / b - crosses
    whole = cupy.floor(quotient)
    whole = cupy.where(quotient == 0, cupy.copysign(whole, a / b), whole + (quotient - whole > 0.5))
    rest = cupy.where(rest == 0, cupy.copysign(rest, b), cupy.where(crosses, rest + b, rest))
    return cupy.where(b == 0, a / b, whole), rest


def _part_of_divmod(place: int, on_integers: Callable[..., Any], a: Any, b: Any) -> Any:
    return _divmod(a, b)[place] if a.dtype.kind == "f" else on_integers(a, b)


def _shift(shift: Callable[..., Any], keeps_sign: bool, a: Any, count: Any) -> Any:
    """C leaves a shift by the width or more undefined."""
    a, count = upload(a), upload(count)
    beyond = -(a < 0).astype(a.dtype) if keeps_sign else cupy.zeros_like(a)
    return cupy.where((count < 0) | (count >= 8 * a.itemsize), beyond, shift(a, count))


def _sign(x: Any) -> Any:
    if x.dtype.kind == "c":
        real, imaginary = (cupy.where(cupy.isinf(part), cupy.sign(part), 0) for part in (x.real, x.imag))
        at_infinity = cupy.where(real * imaginary, complex(math.nan, math.nan), real + 1j * imaginary)
        return cupy.where(cupy.isinf(x), at_infinity, cupy.where(x == 0, x, x / abs(x)))
    return cupy.where(cupy.isnan(x), x, cupy.sign(x)) if x.dtype.kind == "f" else cupy.sign(x)


def _logarithm(name: str, x: Any) -> Any:
    """CuPy divides by a complex number, which makes a NaN beside an infinity."""
    if x.dtype.kind != "c":
        return getattr(cupy, name)(x)
    result = cupy.log(x)
    for part in (result.real, result.imag):
        part *= getattr(math, name)(math.e)
    return result


def _log1p(x: Any) -> Any:
    """CuPy adds a complex one, which takes a zero's sign and so the side of the cut."""
    if x.dtype.kind != "c":
        return cupy.log1p(x)
    result, real = cupy.empty_like(x), x.real + 1
    result.real, result.imag = cupy.log(cupy.hypot(real, x.imag)), cupy.arctan2(x.imag, real)
    return result


def _expm1(x: Any) -> Any:
    """CuPy subtracts from the complex exponential, which loses a small result."""
    if x.dtype.kind != "c":
        return cupy.expm1(x)
    result = cupy.empty_like(x)
    result.real = cupy.expm1(x.real) * cupy.cos(x.imag) - 2 * cupy.sin(x.imag / 2) ** 2
    result.imag = cupy.exp(x.real) * cupy.sin(x.imag)
    return result


def _nextafter(x: Any, towards: Any) -> Any:
    """By the bits, since CuPy flushes denormal numbers, and steps past an infinite float16."""
    x, towards = upload(x), upload(towards)
    signed = np.dtype(f"i{x.itemsize}")
    sign = signed.type(np.iinfo(signed).min)
    own, other = (cupy.where(b < 0, sign - b, b) for b in (x.view(signed), towards.view(signed)))
    rank = own + (other > own) - (other < own)
    bits = cupy.where(rank == 0, x.view(signed) & sign, cupy.where(rank < 0, sign - rank, rank))
    return cupy.where(
        cupy.isnan(x), x, cupy.where((own == other) | cupy.isnan(towards), towards, bits.view(x.dtype))
    )


def _reciprocal(x: Any) -> Any:
    """CuPy makes NaN of a complex infinity."""
    result = cupy.reciprocal(x)
    if x.dtype.kind != "c":
        return result
    vanishes = (cupy.isinf(x.real) != cupy.isinf(x.imag)) & ~cupy.isnan(x)
    for part, source in ((result.real, x.real), (result.imag, -x.imag)):
        assign(part, cupy.copysign(0, source), vanishes)
    return result


def _extreme(name: str, a: Any, b: Any) -> Any:
    """CuPy drops the other part of a complex NaN."""
    result = getattr(cupy, name)(a, b)
    if result.dtype.kind != "c":
        return result
    a, b = upload(a), upload(b)
    return cupy.where(cupy.isnan(a), a, cupy.where(cupy.isnan(b), b, result))


def _ordering(name: str, a: Any, b: Any) -> Any:
    """CuPy overlooks a NaN in an imaginary part, where the real parts decide."""
    result = getattr(cupy, name)(a, b)
    return result & (a == a) & (b == b) if a.dtype.kind == "c" else result


def _logical(name: str, *operands: Any) -> Any:
    """CuPy's take no complex numbers."""
    return getattr(cupy, name)(*(x != 0 if x.dtype.kind == "c" else x for x in operands))


_KERNELS: dict[Any, Any] = {
    **{
        f: partial(_logical, f.__name__)
        for f in (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)
    },
    **{f: partial(_ordering, f.__name__) for f in (np.less, np.less_equal, np.greater, np.greater_equal)},
    np.power: _power,
    np.divmod: _divmod,
    np.floor_divide: partial(_part_of_divmod, 0, cupy.floor_divide),
    np.remainder: partial(_part_of_divmod, 1, cupy.remainder),
    np.left_shift: partial(_shift, cupy.left_shift, False),
    np.right_shift: partial(_shift, cupy.right_shift, True),
    np.sign: _sign,
    np.reciprocal: _reciprocal,
    np.maximum: partial(_extreme, "maximum"),
    np.minimum: partial(_extreme, "minimum"),
    np.log1p: _log1p,
    np.expm1: _expm1,
    np.nextafter: _nextafter,
    np.log2: partial(_logarithm, "log2"),
    np.log10: partial(_logarithm, "log10"),
}


def common_dtype(*values: Any) -> np.dtype[Any]:
    return np.result_type(*(x if type(x) in _WEAK else x.dtype for x in values))


@lowers("where", raw=True)
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return cupy.nonzero(upload(condition))
    x, y = map(operand, choices)
    dtype = common_dtype(x, y)
    # NumPy decides what becomes of a Python int that does not fit.
    x, y = (
        side.astype(dtype, copy=False) if is_on_device(side) else np.where(True, side, dtype.type(0))[()]
        for side in (x, y)
    )
    return cupy.where(upload(condition, bool), x, y)


@lowers("nan_to_num", raw=True)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = upload(x).copy() if copy else upload(x)
    for part in {"f": [x], "c": [x.real, x.imag]}[x.dtype.kind] if x.dtype.kind in "fc" else ():
        limits = np.finfo(part.dtype)
        masks = cupy.isnan(part), part == math.inf, part == -math.inf
        for mask, value, default in zip(
            masks, (nan, posinf, neginf), (0, limits.max, limits.min), strict=True
        ):
            assign(part, default if value is None else value, mask)
    return x


@lowers("i0")
def i0(x: Any) -> Any:
    """CuPy computes small integers in float16."""
    return cupy.i0(x.astype(float) if x.dtype.kind in "biu" else x)


@lowers("check", raw=True)
def check(array: Any, holds: Any, error: type[Exception], message: str) -> Any:
    if not (holds.all() if is_on_device(holds) else holds):
        raise error(message)
    return array


@lowers("scalar_of", raw=True)
def scalar_of(value: Any, kind: type[np.generic]) -> Any:
    return upload(value, kind)


@lowers("from_list", raw=True)
def from_list(items: Any, dtype: Any) -> Any:
    """A list's numbers are checked where a cast would wrap them."""
    if items.size and np.dtype(dtype).kind in "iu" and not np.can_cast(items.dtype, dtype):
        np.array([extreme.item() for extreme in download([items.min(), items.max()])], dtype)
    if items.dtype.kind == "c" and np.dtype(dtype).kind not in "cb":
        raise TypeError("a complex number is not real")
    return items.astype(dtype)
