"""NumPy functions that are no op of their own: they answer from shapes, or come down to other calls."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.proxies import (
    PROXIES,
    Proxy,
    apparent_type,
    as_array_like,
    as_python,
    is_symbolic,
    without_proxies,
)
from symtrace.classes import has_compiled_flags, is_standard
from symtrace.core.operands import is_array, probe, spec_of
from symtrace.core.shapes import broadcast, impossible, new_shape, one_axis, product, several_axes, smaller
from symtrace.core.table import OPS, apply
from symtrace.ir.checks import same_dtype
from symtrace.ir.trees import leaves
from symtrace.recorder import refuse
from symtrace.symbolic.checking import fits_int64, require
from symtrace.symbolic.scalars import Sym, SymFloat, SymInt, as_index, number_type, plain

Expansion = TypeVar("Expansion", bound=Callable[..., Any])
EXPANSIONS: dict[Any, Callable[..., Any]] = {}


class NotExpanded(Exception):
    """The expansion does not cover these arguments, so the call is recorded whole."""


def expands(*functions: Any) -> Callable[[Expansion], Expansion]:
    def register(expansion: Expansion) -> Expansion:
        EXPANSIONS.update(dict.fromkeys(functions, expansion))
        return expansion

    return register


# Questions.


def _refuse_ducks(name: str, operands: Any) -> None:
    """NumPy asks any object for its `shape` or its `dtype`, which no guard would cover."""
    for leaf in leaves(operands):
        kind = type(leaf)
        is_closed = not kind.__dictoffset__ and (has_compiled_flags(kind) or is_standard(kind))
        if not (is_closed or issubclass(kind, (*PROXIES, type, np.dtype))):
            refuse(f"np.{name} is given a {kind.__qualname__}", "Read that object's attribute yourself.")


@expands(np.shape)
def shape(a: Any) -> Any:
    _refuse_ducks("shape", a)
    return () if isinstance(a, Sym) else spec_of(as_array_like(a)).shape


@expands(np.ndim)
def ndim(a: Any) -> int:
    return len(shape(a))


@expands(np.size)
def size(a: Any, axis: Any = None) -> Any:
    sizes = shape(a)
    return product(sizes if axis is None else [sizes[place] for place in several_axes(axis, len(sizes))])


@expands(np.broadcast_shapes)
def broadcast_shapes(*shapes: Any) -> Any:
    return broadcast(*map(new_shape, without_proxies(shapes)))[0]


def ask_about_dtypes(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    if function not in (np.isscalar, np.iterable):
        _refuse_ducks(function.__name__, (args, kwargs))
    return probe(function, *args, **kwargs)


def _by_dtype(function: Callable[..., Any]) -> Callable[..., Any]:
    def expansion(*args: Any, **kwargs: Any) -> Any:
        if function is np.result_type and len(args) == 1 and isinstance(args[0], SymInt):
            args = args if fits_int64(args[0]) else (plain(args[0]),)  # alone, an int goes by its size
        return ask_about_dtypes(function, without_proxies(args), kwargs)

    return expansion


_ABOUT_DTYPES = """isscalar iscomplexobj isrealobj iterable issubdtype isdtype result_type promote_types
can_cast common_type"""
for _name in _ABOUT_DTYPES.split():
    EXPANSIONS[getattr(np, _name)] = _by_dtype(getattr(np, _name))


class NamespaceInfo:
    """`xp.__array_namespace_info__()`. Its answers are constants of NumPy."""

    def capabilities(self) -> Any:
        return np.__array_namespace_info__().capabilities()

    def default_device(self) -> Any:
        return np.__array_namespace_info__().default_device()

    def devices(self) -> Any:
        return np.__array_namespace_info__().devices()

    def default_dtypes(self, **options: Any) -> Any:
        return np.__array_namespace_info__().default_dtypes(**options)

    def dtypes(self, **options: Any) -> Any:
        return np.__array_namespace_info__().dtypes(**options)


EXPANSIONS[np.__array_namespace_info__] = NamespaceInfo


# Calls that may hand back their argument itself.


def _is_copied(a: Any) -> bool:
    """Whether NumPy makes a new array of it. That of `.flat` may be a view."""
    return not is_array(a) and apparent_type(a) is not np.flatiter


def _as_array(function: Callable[..., Any]) -> Callable[..., Any]:
    def expansion(a: Any, dtype: Any = None, order: Any = None, **options: Any) -> Any:
        copy = options.get("copy", True if function is np.array else None)
        if order not in (None, "K") or options.keys() - {"copy", "device"} or isinstance(copy, str):
            raise NotExpanded
        probe(np.asarray, 0, device=options.get("device"))
        if is_array(a) and not copy and (dtype is None or same_dtype(np.dtype(dtype), a.dtype)):
            return getattr(a, "_converted", a)
        array = a.as_array(dtype) if isinstance(a, Proxy) and _is_copied(a) and copy is not False else None
        if array is None:
            raise NotExpanded
        return array

    return expansion


for _function in (np.array, np.asarray, np.asanyarray):
    EXPANSIONS[_function] = _as_array(_function)


@expands(np.real)
def real(val: Any) -> Any:
    if not isinstance(val, (SymArray, Sym)):
        raise NotExpanded
    return val.real


@expands(np.imag)
def imag(val: Any) -> Any:
    if not isinstance(val, (SymArray, Sym)):
        raise NotExpanded
    return val.imag


@expands(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    if not is_array(x):
        raise NotExpanded
    return x.astype(dtype, copy=copy)


@expands(np.ndarray)
def ndarray(shape: Any, dtype: Any = float, *, order: Any = None) -> Any:
    return apply(OPS["empty"], without_proxies(shape), dtype, order or "C")


def _at_least(rank: int) -> Callable[..., Any]:
    keys = {(1, 0): (None,), (2, 0): (None, None), (2, 1): (None,), (3, 0): (None,) * 3}
    keys |= {(3, 1): (None, slice(None), None), (3, 2): (Ellipsis, None)}  # type: ignore[dict-item]

    def expansion(*arrays: Any) -> Any:
        made = [apply(OPS["array"], as_array_like(a)) if _is_copied(a) else as_python(a) for a in arrays]
        made = [a if a.ndim >= rank else a[keys[rank, a.ndim]] for a in made]
        return made[0] if len(made) == 1 else tuple(made)

    return expansion


EXPANSIONS |= {np.atleast_1d: _at_least(1), np.atleast_2d: _at_least(2), np.atleast_3d: _at_least(3)}


@expands(np.clip)
def clip(a: Any, *, min: Any = None, max: Any = None, **options: Any) -> Any:
    if options.keys() & {"a_min", "a_max"}:
        if not options.keys() >= {"a_min", "a_max"} or min is not None or max is not None:
            raise NotExpanded
        min, max = options.pop("a_min"), options.pop("a_max")
    return apply(OPS["clip"], *map(as_array_like, (a, min, max)), **options)


@expands(np.take)
def take(a: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
    array = indices.as_array(index=True) if isinstance(indices, Proxy) else None
    if array is None or array.dtype.kind != "i" or not is_array(a):
        raise NotExpanded
    return a.take(array, *args, **kwargs)


# Splitting gives slices, which fuse.


def _pieces(ary: Any, bounds: list[Any], axis: int) -> list[Any]:
    return [ary[(*[slice(None)] * axis, slice(start, stop))] for start, stop in pairwise(bounds)]


@expands(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0, even: bool = False) -> list[Any]:
    cuts = without_proxies(indices_or_sections)
    if not is_array(ary) or not -ary.ndim <= plain(axis) < ary.ndim:
        raise NotExpanded
    if spec_of(cuts).dtype.kind not in "iu":
        raise NotExpanded
    axis = one_axis(axis, ary.ndim)
    length = ary.shape[axis]
    if spec_of(cuts).ndim:
        return _pieces(ary, [0, *map(as_index, cuts), length], axis)
    count = plain(as_index(cuts))
    if count <= 0:
        raise NotExpanded
    if even and not require(length % count == 0, "split"):
        raise impossible(f"array split into {count} does not result in an equal division; shape", ary.shape)
    each, spare = length // count, 0 if even else length % count
    return _pieces(ary, [k * each + smaller(k, spare) for k in range(count + 1)], axis)


@expands(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    return array_split(ary, indices_or_sections, axis, even=True)


def _split_along(least_rank: int, axis: int) -> Callable[..., Any]:
    def expansion(ary: Any, indices_or_sections: Any) -> list[Any]:
        if ndim(ary) < least_rank:
            raise NotExpanded
        return split(ary, indices_or_sections, min(axis, ndim(ary) - 1))

    return expansion


EXPANSIONS |= {np.hsplit: _split_along(1, 1), np.vsplit: _split_along(2, 0), np.dsplit: _split_along(3, 2)}


@expands(np.unstack)
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    if not is_array(x) or not x.ndim:
        raise NotExpanded
    return tuple(apply(OPS["moveaxis"], x, axis, 0))


# Sizes often pass through NumPy on their way back to a shape. These keep the formula.


def _remembering(array: Any, as_int: Callable[[], Any]) -> Any:
    if isinstance(array, SymArray):
        array._as_int = as_int
    return array


@expands(np.prod)
def prod(a: Any, /) -> Any:
    sizes = without_proxies(a)
    if not (isinstance(sizes, (tuple, list)) and is_symbolic(sizes) and {*map(number_type, sizes)} == {int}):
        raise NotExpanded
    if not fits_int64(total := product(sizes)):
        raise NotExpanded
    return _remembering(apply(OPS["prod"], sizes), lambda: total)


def _to_whole(ufunc: np.ufunc, exact: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def expansion(x: Any, /) -> Any:
        if not isinstance(x, SymFloat):
            raise NotExpanded
        return _remembering(apply(OPS[ufunc.__name__], x), lambda: exact(x))

    return expansion


EXPANSIONS |= {np.ceil: _to_whole(np.ceil, math.ceil), np.floor: _to_whole(np.floor, math.floor)}


@expands(np.int64)
def int64(x: Any, /) -> Any:
    if not isinstance(x, SymInt):
        raise NotExpanded
    return _remembering(apply(OPS["scalar_of"], x, np.int64), lambda: x)
