"""Functions that make an array from sizes, numbers or nested lists."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.derivatives import Adjoint, derivative, flat
from symtrace.core.elementwise import storing_errors
from symtrace.core.operands import ArrayProxy, NoRule, is_array, probe, spec_of
from symtrace.core.shaped import Operand, Sizes, shaped
from symtrace.core.shapes import (
    Shape,
    broadcast_into,
    integer,
    larger,
    new_shape,
    product,
    range_length,
    smaller,
)
from symtrace.core.table import core, define
from symtrace.ir.details import Details
from symtrace.ir.op import Aliasing, Prediction, Raises
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.views import diagonal, diagonal_of
from symtrace.symbolic.checking import require, within
from symtrace.symbolic.scalars import Sym, as_index, is_number, number_type

_EXACT_IN_DOUBLE = 2**53
_SHORT_STEP = 2**16


def _constant(value: Any) -> Any:
    return value.copy("K")


CONSTANT = define(
    "constant", _constant, lambda a: Spec.of(a.shape, a.dtype, isinstance(a, np.generic)), raises=Raises.NEVER
)


def _element_dtype(dtype: Any) -> np.dtype[Any]:
    found: np.dtype[Any] = probe(np.dtype, dtype)
    if found.shape:
        raise NoRule  # one such as "(2,)f8" adds axes
    return found


@core(np.zeros, np.ones, np.empty)
def filled(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Spec:
    return Spec.of(new_shape(shape), probe(np.zeros, 0, _element_dtype(dtype), order, device=device).dtype)


def _filler(shape: Any, dtype: Any) -> Any:
    """An array that nothing reads. Its pages stay untouched, and if it cannot have any it does without."""
    try:
        return np.empty(shape, dtype)
    except MemoryError:
        return np.ndarray(shape, dtype, np.empty(1, dtype), strides=(0,) * len(shape))


FILLER = define("empty_filler", _filler, filled, raises=Raises.NEVER)


@decomposes(FILLER.name)
def _filled_in(b: Builder, shape: Any, dtype: Any) -> Array:
    return b.full(shape, False, dtype)


def _full(shape: Any, value: Any, dtype: np.dtype[Any]) -> Prediction:
    if not is_number(value):
        if spec_of(value).ndim > len(shape) or spec_of(value).dtype.kind not in "biufc":
            raise NoRule  # NumPy drops leading axes of length 1, and parses text
        broadcast_into(spec_of(value).shape, shape, "could not broadcast input array into shape")
    return Prediction(Spec.of(shape, dtype), raises=storing_errors(value, dtype))


@core(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Prediction:
    if dtype is None:
        spec_of(fill_value)
    else:
        dtype = _element_dtype(dtype)
    ones = (1,) * (0 if is_number(fill_value) else spec_of(fill_value).ndim)
    if isinstance(fill_value, (list, tuple, range, str)):
        raise NoRule
    return _full(
        new_shape(shape), fill_value, probe(np.full, ones, fill_value, dtype, order, device=device).dtype
    )


@core(np.zeros_like, np.ones_like, np.empty_like)
def filled_like(
    a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Spec:
    like = spec_of(a)
    dtype = like.dtype if dtype is None else _element_dtype(dtype)
    dtype = probe(np.zeros_like, np.float64(0), dtype, order, subok, device=device).dtype
    return Spec.of(like.shape if shape is None else new_shape(shape), dtype)


@core(np.full_like)
def full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Prediction:
    like = filled_like(a, *args, **kwargs)
    if is_number(fill_value):
        probe(np.full_like, np.float64(0), fill_value, like.dtype)
    return _full(like.shape, fill_value, like.dtype)


@core(np.eye)
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C", *, device: Any = None
) -> Spec:
    as_index(k)
    return filled((N, N if M is None else M), dtype, order, device=device)


@core(np.triu, np.tril)
def triangle(m: Any, k: Any = 0) -> Spec:
    if not is_array(m) or not m.ndim or number_type(k) is not int:
        raise NoRule
    spec_of(k)
    return Spec.of(m.shape if m.ndim > 1 else m.shape * 2, probe(np.triu, m).dtype)


@shaped(np.diagflat)
def diagflat(v: Operand, k: Sizes = 0) -> Shape:
    return (product(v.shape) + abs(as_index(k)),) * 2


@shaped(np.diag)
def diag(v: Operand, k: Sizes = 0) -> Any:
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


@shaped(np.vander)
def vander(x: Operand, N: Sizes = None, increasing: Any = False) -> Shape:
    return (*x.shape, *(x.shape if N is None else new_shape(N)))


@core(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Spec:
    sizes = N, N if M is None else M
    if not all(number_type(n) is int for n in (*sizes, k)):
        raise NoRule
    spec_of(k)
    return Spec.of([larger(size, 0) for size in sizes], _element_dtype(dtype))


def against_diagonal(b: Builder, ufunc: np.ufunc, shape: Shape, k: Any) -> Array:
    """For each element of such a matrix, compares the diagonal that it is on with `k`."""
    numbers, k = b.iota(shape[1]) - b.iota(shape[0]).expand(1), as_index(k)
    if b.exact:  # NumPy's own arithmetic on a larger one can overflow.
        numbers = b.check(numbers, (k >= -(2**48)) & (k <= 2**48), OverflowError, "k is too large")
    return b.map(ufunc, numbers, k)


@decomposes(np.eye, exact=True, ufunc=np.equal)
@decomposes(np.tri, exact=True, ufunc=np.less_equal)
def _eye(
    b: Builder, N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: Any = "C", *, ufunc: np.ufunc
) -> Array:
    if order != "C":
        b.unless_exact()
    return against_diagonal(b, ufunc, b.shape, k)


@decomposes(np.triu, exact=True, ufunc=np.greater_equal)
@decomposes(np.tril, exact=True, ufunc=np.less_equal)
def _triangle(b: Builder, m: Array, k: Any = 0, *, ufunc: np.ufunc) -> Array:
    mask = against_diagonal(b, ufunc, (m.shape * 2)[-2:], k)
    return b.where(mask, m, m.dtype.type(0).item())


@decomposes(np.diagflat)
def _diagflat(b: Builder, v: Array, k: Any = 0) -> Array:
    k = as_index(k)
    before, after = (b.full((larger(count, 0),), 0, v.dtype) for count in (k, -k))
    line = b.concatenate([before, v.flat(), after], 0)
    return _triangle(b, line, k, ufunc=np.equal)


@decomposes(np.diag)
def _diag(b: Builder, v: Array, k: Any = 0) -> Array:
    return _diagflat(b, v, k) if v.ndim == 1 else diagonal_of(b, v, k)


@decomposes(np.vander)
def _vander(b: Builder, x: Array, N: Any = None, increasing: Any = False) -> Array:
    count = b.shape[1]
    ones = b.full((x.shape[0], smaller(count, 1)), 1, b.dtype)
    factors = x.astype(b.dtype).expand(1).broadcast_to((x.shape[0], larger(count - 1, 0)))
    powers = b.concatenate([ones, b.scan(np.multiply, factors, 1)], 1)
    return powers if increasing else powers.flip(1)


@core(np.arange, parameters=())
def arange(*bounds: Any, dtype: Any = None, device: Any = None, **named: Any) -> Prediction:
    if named:
        names = ("start", "stop", "step")[len(bounds) : len(bounds) + len(named)]
        if named.keys() != set(names):
            raise NoRule
        bounds += tuple(named[name] for name in names)
        if len(bounds) == 1:
            raise NoRule  # a start alone
    if not 1 <= len(bounds) <= 3 or any(bound is None or spec_of(bound).ndim for bound in bounds):
        raise NoRule
    result = probe(
        np.arange, *(spec_of(bound).dtype.type(1) for bound in bounds), dtype=dtype, device=device
    ).dtype
    whole = all(spec_of(bound).dtype.kind == "i" for bound in bounds)
    if not whole and not all(number_type(bound) in (int, float) for bound in bounds):
        raise NoRule
    numbers = tuple(map(integer, bounds)) if whole else bounds
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    if not require(step != 0):
        raise ZeroDivisionError("division by zero")
    ends = [bound.dtype for bound in bounds[:2] if not is_number(bound)]
    if len(bounds) > 1 and ends and (bits := 8 * np.result_type(*ends).itemsize) < 64:
        half = 2 ** (bits - 1)
        start, stop = 0, (stop - start + half) % (2 * half) - half  # their difference wraps
    spec = Spec.of([arange_length(start, stop, step)], result)
    if whole and all(map(is_number, bounds)) and result in (np.int64, np.float32, np.float64):
        return Prediction(spec)
    return Prediction(spec, raises=Raises.BY_DATA, details=Details(verify=True))


def arange_length(start: Any, stop: Any, step: Any) -> Any:
    """For a step that is not zero. NumPy divides in floating point, even if all three are ints."""
    span = stop - start
    if number_type(span) is number_type(step) is int:
        # With a short step, a span that is not exact as a float would fill more than any memory.
        if not within(step, -_SHORT_STEP, _SHORT_STEP) and not require(abs(span) <= _EXACT_IN_DOUBLE):
            raise NoRule
        if type(span) is int and abs(span) >= 2**63:
            raise NoRule  # NumPy's count overflows, and it may give nothing
        return range_length(start, stop, step)
    steps = span / step
    is_tame = number_type(span) is int and not isinstance(step, Sym) and math.isfinite(step)
    if not is_tame and not require((abs(steps) < math.inf) & ((steps != 0) | (span == 0))):
        raise NoRule  # NumPy has cases of its own for a quotient that overflows or underflows
    return larger(math.ceil(steps), 0)


def _array_rule(function: Callable[..., Any], object: Any, /, *args: Any, **options: Any) -> Prediction:
    least_rank = int(function in (np.ascontiguousarray, np.asfortranarray))
    copy = options.get("copy", function is np.array or None)
    rank = max(least_rank, int(options.get("ndmin", 0)))
    if options.keys() - {"dtype", "order", "copy", "ndmin", "subok", "device"} or copy not in (True, None):
        raise NoRule
    probe(function, 0, *args, **options)
    dtype = args[0] if args else options.get("dtype")
    found = spec_of(object)
    result = Spec.of(
        (1,) * (rank - found.ndim) + found.shape, found.dtype if dtype is None else _element_dtype(dtype)
    )
    if found.dtype.kind not in "biufc":
        raise NoRule
    if is_array(object):
        return Prediction(result, Aliasing.FRESH if copy or result.dtype != found.dtype else Aliasing.MAYBE)
    if result.dtype == found.dtype or isinstance(object, ArrayProxy):
        errors = {Raises.NEVER if result.dtype == found.dtype else storing_errors(object, result.dtype)}
    else:
        errors = {storing_errors(leaf, result.dtype) for leaf in leaves(object)}
        for leaf in filter(is_number, leaves(object)):
            probe(np.array, leaf, result.dtype)
    return Prediction(result, raises=max(errors, key=list(Raises).index, default=Raises.NEVER))


for _function in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray):
    define(_function.__name__, _function, partial(_array_rule, _function), raises=Raises.NEVER)


flat("zeros_like ones_like empty_like")


@derivative(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.from_dlpack)
@derivative("astype", "copy", "scalar_of", "from_list", "item")
def _of_conversion(b: Adjoint, g: Array, y: Any, a: Any, *_: Any, **__: Any) -> None:
    shape = spec_of(a).shape
    b.add(a, g if len(shape) == g.ndim else g.reshape(*shape), is_owned=b.incoming.is_owned)


@derivative(np.full, np.full_like)
def _of_full(b: Adjoint, g: Array, y: Array, like: Any, fill_value: Any, *_: Any, **__: Any) -> None:
    b.add_spread(fill_value, g)


@derivative(np.arange)
def _of_arange(
    b: Adjoint, g: Array, y: Array, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None
) -> None:
    if stop is not None:
        b.add(start, g.sum())
    b.add(step, (g * b.iota(g.size)).sum())
