"""Reductions along axes."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symtrace.ir.op import Prediction, Raises
from symtrace.ir.trees import map_leaves
from symtrace.primitives.operands import Miniature, NoRule, probe, shrunk, spec_of, with_shapes
from symtrace.primitives.shapes import Shape, broadcast, broadcast_into, impossible, same_shape, several_axes
from symtrace.primitives.table import define, positional_names
from symtrace.symbolic.checking import require

_NO_IDENTITY = (np.max, np.min, np.amax, np.amin, np.argmax, np.argmin)
_NOT_GIVEN = vars(np)["_NoValue"]
_ARRAYS = {"a", "where", "mean"}


def reduced_axes(rank: int, axis: Any) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else tuple(sorted(several_axes(axis, rank)))


def reduced(shape: Shape, axis: Any, keepdims: Any = False) -> Shape:
    axes, keep = reduced_axes(len(shape), axis), keepdims is not _NOT_GIVEN and bool(keepdims)
    return tuple(
        1 if place in axes else size for place, size in enumerate(shape) if keep or place not in axes
    )


def require_elements(shape: Shape, axis: Any) -> None:
    """What a reduction with no identity needs."""
    if not all(require(shape[place] > 0) for place in reduced_axes(len(shape), axis)):
        raise impossible("a reduction with no identity has no value on an empty axis", shape)


def _pinned(axis: Any) -> Any:
    """For a probe, whose miniature of a NumPy integer would be another axis."""
    if getattr(axis, "ndim", None) != 0:
        return axis
    return Miniature.of(axis, fill=operator.index(axis))


def _reduction(function: Callable[..., Any], names: tuple[str, ...], *args: Any, **kwargs: Any) -> Prediction:
    if len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
        raise NoRule
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    if "a" not in given or given.get("keepdims", False) not in (True, False):
        raise NoRule
    a, axis, keepdims = spec_of(given["a"]), given.get("axis"), bool(given.get("keepdims"))
    if not a.ndim and axis is not None:
        raise NoRule  # some functions let a scalar have an axis 0
    axes = reduced_axes(a.ndim, axis)
    small = {name: shrunk(given[name]) for name in given.keys() & _ARRAYS}
    example = probe(function, **given | small | {"axis": map_leaves(_pinned, axis)})
    if function in _NO_IDENTITY and "initial" not in given:
        require_elements(a.shape, axis)
    if "where" in given:
        broadcast_into(spec_of(given["where"]).shape, a.shape, "where= does not broadcast to the operand")
    if "mean" in given and not same_shape(broadcast(spec_of(given["mean"]).shape, a.shape)[0], a.shape):
        raise NoRule
    result = with_shapes(example, [reduced(a.shape, axis, keepdims)])
    if given.keys() - {"a", "axis", "dtype", "keepdims", "ddof"}:
        return Prediction(result, raises=Raises.BY_DATA)
    return Prediction(result, details={"axes": axes, "keepdims": keepdims} if a.ndim else {})


for _function in (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, *_NO_IDENTITY):
    _name = _function.__name__
    define(
        {"amax": "max", "amin": "min"}.get(_name, _name),
        _function,
        partial(_reduction, _function, positional_names(_function)),
        raises=Raises.NEVER,
        variant=_name if _name in ("amax", "amin") else "",
    )
