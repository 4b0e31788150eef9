"""Functions that copy elements into a larger or shifted array."""

from typing import Any

import numpy as np

from symtrace.primitives import shapes
from symtrace.primitives.operands import NoRule, RunTimeSize, StandIn, spec_of
from symtrace.primitives.shaped import Operand, Positions, Sizes, shaped
from symtrace.primitives.shapes import (
    Shape,
    aligned_products,
    equal,
    flat_unless,
    impossible,
    integers,
    replaced,
)
from symtrace.symbolic.checking import require


@shaped(np.tile)
def tile(A: Operand, reps: Sizes) -> Shape:
    counts = integers(reps)
    if not all(require(count >= 0) for count in counts):
        raise NoRule
    return aligned_products(A.shape, counts)


@shaped(np.repeat)
def repeat(a: Operand, repeats: Positions, axis: Any = None) -> Shape:
    shape, axis = flat_unless(axis, a.shape)
    if isinstance(repeats, StandIn) and repeats.ndim:
        return replaced(shape, axis, RunTimeSize())
    counts = integers(repeats)
    if not all(require(count >= 0) for count in counts):
        raise NoRule
    if len(counts) == 1:
        return replaced(shape, axis, shape[axis] * counts[0])
    if not equal(len(counts), shape[axis]):
        raise impossible("repeat needs one count, or one for each element", (len(counts),), shape)
    return replaced(shape, axis, sum(counts))


@shaped(np.resize)
def resize(a: Operand, new_shape: Sizes) -> Shape:
    return shapes.new_shape(new_shape)


@shaped(np.roll)
def roll(a: Operand, shift: Any, axis: Any = None) -> Shape:
    return tuple(a.shape)


@shaped(np.pad)
def pad(array: Operand, pad_width: Positions, mode: Any = "constant", **options: Any) -> Shape:
    if isinstance(pad_width, dict):
        raise NoRule
    given = spec_of(pad_width).shape
    if len(given) > 2:
        raise NoRule
    rows = [integers(row) for row in pad_width] if len(given) == 2 else [integers(pad_width)]
    if len(rows) not in (1, array.ndim) or len(rows[0]) not in (1, 2):
        raise NoRule
    if not all(require(width >= 0) for row in rows for width in row):
        raise impossible("index can't contain negative values")
    rows *= array.ndim // len(rows)
    return tuple(size + row[0] + row[-1] for size, row in zip(array.shape, rows, strict=True))
