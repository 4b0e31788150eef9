"""The arithmetic of shapes. What an operation requires of sizes becomes a guard here."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from symtrace import recorder
from symtrace.ir.spec import shape_text, size_text
from symtrace.symbolic.checking import equate_quickly, hint_of, known, prefer, require
from symtrace.symbolic.scalars import Sym, SymBool, as_index, extremum

Shape = tuple[Any, ...]  # ints and SymInts
_LONGEST_SIZE = 60  # characters
_AT = "\n  at "


def smaller(a: Any, b: Any) -> Any:
    return extremum(min, a, b)


def larger(a: Any, b: Any) -> Any:
    return extremum(max, a, b)


def product(sizes: Sequence[Any]) -> Any:
    return math.prod(sizes[1:], start=sizes[0]) if sizes else 1


def aligned_products(a: Shape, b: Shape) -> Shape:
    """Size by size from the last axis, with ones in front of the shorter shape."""
    return tuple(x * y for x, y in zip_longest(reversed(a), reversed(b), fillvalue=1))[::-1]


def identical(a: Any, b: Any) -> bool:
    """Whether two sizes are visibly one expression. Quick, and adds no guard."""
    if isinstance(a, Sym) and isinstance(b, Sym):
        return a.expr is b.expr or (a.env is not None and a.env.simplify(a.expr) == a.env.simplify(b.expr))
    return type(a) is int and type(b) is int and a == b


def equal(a: Any, b: Any) -> bool:
    """Whether two sizes are equal, as an operation requires."""
    return identical(a, b) or equate_quickly(a, b) or require(a == b)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(equal, a, b))


def all_equal(a: Shape, b: Shape) -> Any:
    """The condition that two shapes are equal. It adds no guard."""
    return len(a) == len(b) and reduce(operator.and_, map(operator.eq, a, b), True)


def impossible(problem: str, *shapes: Shape, error: type[Exception] = ValueError) -> Exception:
    """The error for shapes that do not fit, with the values of their symbols and the user's line."""
    listed = f": {' and '.join(map(_with_numbers, shapes))}" if shapes else ""
    return error(f"{problem}{listed}{_AT}{recorder.user_line().quoted()}")


def _short_text(size: Any, hint: int | None) -> str:
    """A long formula gives way to its value, or else to its two ends."""
    text = size_text(size)
    if len(text) <= _LONGEST_SIZE:
        return text
    return f"{text[:20]} ... {text[-20:]}" if hint is None else str(hint)


def _with_numbers(shape: Shape) -> str:
    hints = [size.hint if isinstance(size, Sym) else size for size in shape]
    texts = list(map(_short_text, shape, hints))
    text = shape_text(texts)
    hinted = shape_text(own if hint is None else hint for own, hint in zip(texts, hints, strict=True))
    return text if hinted == text else f"{text} = {hinted}"


def is_impossible(error: Exception) -> bool:
    """Whether a rule raised this on purpose, through `impossible`."""
    return _AT in str(error)


def _is_stretched(size: Any, other: Any) -> bool:
    """Whether to broadcast `size` as a 1. Equality is preferred where the hints allow both."""
    if type(size) is int:
        return size == 1 and not identical(other, 1)
    if known(size == 1):
        return not known(other == 1)
    return not known(size == other) and hint_of(size) == 1 and hint_of(other) != 1 and require(size == 1)


def broadcast(*shapes: Shape) -> tuple[Shape, list[tuple[bool, ...]]]:
    """The common shape, and for each of `shapes` which of its axes are stretched.

    Kernels rely on those, so they are noted as they are decided: the prover may not prove a guard again.
    """
    longest: Shape = max(shapes, key=len, default=())
    result, stretched = list(longest), [[False] * len(shape) for shape in shapes]
    for place, shape in enumerate(shapes):
        for axis in range(-len(shape), 0):
            have, size = result[axis], shape[axis]
            if identical(have, size):
                continue
            has_one = identical(have, 1)
            if not has_one and not identical(size, 1) and equate_quickly(have, size):
                continue
            if not has_one and _is_stretched(size, have):
                stretched[place][axis] = True
            elif has_one or _is_stretched(have, size):
                result[axis] = size
                for earlier in stretched[:place]:
                    if -axis <= len(earlier):
                        earlier[axis] = True
            elif not equal(have, size):
                _rule_out_ones(have, size)
                raise impossible(
                    "operands could not be broadcast together with shapes", *filter(None, shapes)
                )
    return tuple(result), list(map(tuple, stretched))


def _rule_out_ones(*sizes: Any) -> None:
    """A caller may catch the error, and that path holds only while neither size is 1."""
    for size in sizes:
        require(size != 1)


def broadcast_into(shape: Shape, target: Shape, problem: str) -> tuple[bool, ...]:
    """Which axes of `shape` stretch to make it `target`."""
    if len(shape) > len(target):
        raise impossible(problem, shape, target)
    stretched = [False] * len(shape)
    for axis in range(-1, -len(shape) - 1, -1):
        size, wanted = shape[axis], target[axis]
        if identical(size, wanted) or (not identical(size, 1) and equate_quickly(size, wanted)):
            continue
        stretched[axis] = _is_stretched(size, wanted)
        if not (stretched[axis] or equal(size, wanted)):
            _rule_out_ones(size)
            raise impossible(problem, shape, target)
    return tuple(stretched)


def integer(value: Any) -> Any:
    """An int or SymInt where NumPy wants a size, which a bool is not."""
    if isinstance(value, (bool, SymBool)):
        raise TypeError("an integer is required")
    return as_index(value)


def integers(value: Any) -> Shape:
    """One integer or a sequence of them, as NumPy reads a shape."""
    is_sequence = isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0
    return tuple(map(integer, value)) if is_sequence else (integer(value),)


def new_shape(value: Any) -> Shape:
    shape = integers(value)
    if not all(require(size >= 0) for size in shape):
        raise impossible("negative dimensions are not allowed", shape)
    return shape


def one_axis(axis: Any, rank: int) -> int:
    """An axis is always pinned: a different one is a different program."""
    return int(normalize_axis_index(operator.index(axis), rank))


def several_axes(axes: Any, rank: int) -> tuple[int, ...]:
    return tuple(normalize_axis_tuple([operator.index(axis) for axis in integers(axes)], rank))


def flat_unless(axis: Any, shape: Shape) -> tuple[Shape, int]:
    """The shape and axis that a function works on, if it flattens its operand when given no axis."""
    if axis is None or not shape:
        return (product(shape),), one_axis(0 if axis is None else axis, 1)
    return shape, one_axis(axis, len(shape))


def replaced(shape: Shape, axis: int, *sizes: Any) -> Shape:
    """`shape` with `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def range_length(start: Any, stop: Any, step: Any) -> Any:
    """`len(range(start, stop, step))`, for a step that is not zero."""
    if identical(step, 1):
        return larger(stop - start, 0)
    if prefer(step > 0):
        return (larger(stop - start, 0) + step - 1) // step
    return (larger(start - stop, 0) - step - 1) // -step
