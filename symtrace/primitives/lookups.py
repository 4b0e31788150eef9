"""Functions that pick, place or search for elements, with a result whose shape follows from the operands'."""

from typing import Any

import numpy as np

from symtrace.primitives.operands import NoRule, spec_of
from symtrace.primitives.shaped import Operand, Positions, shaped
from symtrace.primitives.shapes import (
    Shape,
    broadcast,
    equal,
    flat_unless,
    impossible,
    one_axis,
    replaced,
    same_shape,
)
from symtrace.primitives.table import define
from symtrace.primitives.writes import first_argument


@shaped(np.take)
def take(a: Operand, indices: Positions, axis: Any = None, *, mode: Any = "raise") -> Shape:
    shape, axis = flat_unless(axis, a.shape)
    return replaced(shape, axis, *spec_of(indices).shape)


@shaped(np.take_along_axis)
def take_along_axis(arr: Operand, indices: Positions, axis: Any = -1) -> Shape:
    shape, axis = flat_unless(axis, arr.shape)
    picked = spec_of(indices).shape
    if len(picked) != len(shape):
        raise impossible("`indices` and `arr` must have the same number of dimensions", picked, shape)
    try:
        return broadcast(replaced(shape, axis, 1), picked)[0]
    except ValueError:
        raise impossible(
            "the indices do not broadcast with the array", picked, shape, error=IndexError
        ) from None


@shaped(np.choose)
def choose(a: Positions, choices: Any, *, mode: Any = "raise") -> Shape:
    if not isinstance(choices, (list, tuple)):
        return broadcast(spec_of(a).shape, spec_of(choices).shape[1:])[0]
    return broadcast(*(spec_of(x).shape for x in (a, *choices)))[0]


@shaped(np.select)
def select(condlist: Any, choicelist: Any, default: Operand = None) -> Shape:
    if not all(isinstance(items, (list, tuple)) for items in (condlist, choicelist)):
        raise NoRule
    return broadcast(*(spec_of(x).shape for x in (*condlist, *choicelist)), default.shape if default else ())[
        0
    ]


for _function in (np.put, np.put_along_axis, np.putmask, np.place, np.fill_diagonal):
    define(_function.__name__, _function, lambda *_args, **_kwargs: None, writes=first_argument)


@shaped(np.searchsorted)
def searchsorted(a: Operand, v: Operand, side: Any = "left", sorter: Positions = None) -> Shape:
    return tuple(v.shape)


@shaped(np.digitize)
def digitize(x: Operand, bins: Operand, right: Any = False) -> Shape:
    return tuple(x.shape)


@shaped(np.interp)
def interp(
    x: Operand, xp: Operand, fp: Operand, left: Any = None, right: Any = None, period: Any = None
) -> Shape:
    if xp.ndim == fp.ndim == 1 and not equal(xp.shape[0], fp.shape[0]):
        raise impossible("fp and xp are not of the same length", fp.shape, xp.shape)
    return tuple(x.shape)


@shaped(np.isin)
def isin(element: Operand, test_elements: Operand, *_args: Any, **_options: Any) -> Shape:
    return tuple(element.shape)


@shaped(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Shape:
    shapes = [spec_of(key).shape for key in keys] if isinstance(keys, (list, tuple)) else [keys.shape[1:]]
    if not all(same_shape(shapes[0], shape) for shape in shapes):
        raise impossible("all keys need to be the same shape", *shapes)
    one_axis(axis, len(shapes[0]))
    return tuple(shapes[0])


@shaped(np.unravel_index)
def unravel_index(indices: Positions, shape: Any, order: Any = "C") -> list[Shape]:
    if not isinstance(shape, (list, tuple)):
        raise NoRule
    return [spec_of(indices).shape] * len(shape)
