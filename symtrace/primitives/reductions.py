"""Reductions along axes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symtrace.ir.op import Prediction, Raises
from symtrace.primitives.operands import NoRule, probe, spec_of, with_shapes
from symtrace.primitives.shapes import Shape, impossible, several_axes
from symtrace.primitives.table import define, positional_names
from symtrace.symbolic.checking import require

_NO_IDENTITY = (np.max, np.min, np.amax, np.amin, np.argmax, np.argmin)


def reduced_axes(rank: int, axis: Any) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else tuple(sorted(several_axes(axis, rank)))


def reduced(shape: Shape, axis: Any, keepdims: Any = False) -> Shape:
    axes, keep = reduced_axes(len(shape), axis), keepdims is not np._NoValue and bool(keepdims)  # type: ignore[attr-defined]
    return tuple(
        1 if place in axes else size for place, size in enumerate(shape) if keep or place not in axes
    )


def _reduction(function: Callable[..., Any], names: tuple[str, ...], *args: Any, **kwargs: Any) -> Prediction:
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    if "a" not in given or not (a := spec_of(given["a"])).ndim:
        raise NoRule
    axis = given.get("axis")
    if given.get("keepdims", False) not in (True, False):
        raise NoRule
    axes, keepdims = reduced_axes(a.ndim, axis), bool(given.get("keepdims"))
    extras = given.keys() - {"a", "axis", "dtype", "keepdims", "ddof"}
    try:
        example = probe(function, *args, **kwargs)
    except ValueError:
        raise NoRule from None  # a `where=` list does not fit a miniature
    if function in _NO_IDENTITY and "initial" not in given and not all(require(a.shape[i] > 0) for i in axes):
        raise impossible(f"{function.__name__} of an empty axis has no value", a.shape)
    result = with_shapes(example, [reduced(a.shape, axis, keepdims)])
    if extras:
        return Prediction(result, raises=Raises.BY_DATA)
    return Prediction(result, details={"axes": axes, "keepdims": keepdims})


for _function in (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, *_NO_IDENTITY):
    _name = _function.__name__
    define(
        {"amax": "max", "amin": "min"}.get(_name, _name),
        _function,
        partial(_reduction, _function, positional_names(_function)),
        raises=Raises.NEVER,
        variant=_name if _name in ("amax", "amin") else "",
    )
