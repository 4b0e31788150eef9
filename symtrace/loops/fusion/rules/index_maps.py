"""Functions that only say which element goes where. Their readers follow the map, and nothing is copied."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from symtrace.ir.op import Aliasing
from symtrace.ir.trees import leaves
from symtrace.loops.fusion.block import Block, lowers
from symtrace.loops.fusion.speculation import only_if
from symtrace.loops.ir.expressions import (
    BOOL,
    INDEX,
    ONE,
    ZERO,
    Apply,
    Const,
    Expr,
    affine,
    from_the_end,
    piecewise,
)
from symtrace.loops.ir.storage import Index, View, plain, python_type, shape_of, size
from symtrace.symbolic.expressions import as_expr, relation, symbols_of

_Move = tuple[int, int] | None


def _integers(given: Any) -> list[Any]:
    numbers = list(map(plain, given if type(given) in (tuple, list) else [given]))
    only_if(all(python_type(number) is int for number in numbers))
    return numbers


def _axes(given: Any, rank: int) -> list[int]:
    axes = _integers(given)
    only_if(all(type(axis) is int and -rank <= axis < rank for axis in axes))
    return [axis % rank for axis in axes]


def _index(op: str, *operands: Expr) -> Expr:
    return Apply(op, INDEX, *operands)


# Views


@lowers("reshape")
def _lower_reshape(block: Block, a: Any, shape: Any) -> None:
    """One that splits axes by constants, or adds or drops axes of length 1, is a view in any layout."""
    view, shape = block.view(a), shape_of(block.result)
    only_if(block.node.aliasing is Aliasing.MAYBE and not a.scalar)
    old = [(length, move) for length, move in zip(view.shape, view.moves, strict=True) if length is not ONE]
    new = [length for length in shape if length is not ONE]
    moves: list[_Move] = []
    while old:
        (whole, move), step = old.pop(), 1
        while True:
            only_if(new and step < 2**31)
            length = new.pop()
            moves.append(move and (move[0], move[1] * step))
            if not isinstance(length, Const) or Const(step := step * length.value) is whole:
                break
        if old and not isinstance(length, Const):  # The first axis is what the others leave.
            only_if(symbols_of(length.label) <= symbols_of(as_expr(whole.label)))
            only_if(step > 1 or block.are_equal(length, whole))
            block.assume(relation(step * length.label, "==", as_expr(whole.label)))
    only_if(not new)
    own = tuple(None if length is ONE else moves.pop() for length in shape)
    block.views[block.result] = View(view.array, shape, view.origin, own)


@lowers("lib.stride_tricks.sliding_window_view", any_aliasing=True)
def _lower_windows(block: Block, x: Any, window_shape: Any, axis: Any = None) -> None:
    view = block.view(x)
    axes = range(x.ndim) if axis is None else _axes(axis, x.ndim)
    only_if(not x.scalar and len(_integers(window_shape)) == len(axes))
    moves = (*view.moves, *(view.moves[axis] for axis in axes))
    block.views[block.result] = View(view.array, shape_of(block.result), view.origin, moves)


# Copies


@lowers("roll")
def _lower_roll(block: Block, a: Any, shift: Any, axis: Any = None) -> None:
    view, shifts = block.view(a), _integers(shift)
    axes = _axes(0 if axis is None and a.ndim == 1 else axis, a.ndim)
    only_if(axes and len(set(axes)) == len(axes) and len(shifts) in (1, len(axes)))

    def element(at: Index) -> Expr:
        index = list(at)
        for axis, by in zip(axes, shifts * len(axes), strict=False):
            if (length := view.shape[axis]) is not ONE:
                back = _index("remainder", block.number(by, INDEX), _index("maximum", length, ONE))
                index[axis] = piecewise(from_the_end(affine([(at[axis], 1), (back, -1)]), length), at[axis])
        return view.at(index)

    block.give(element)


def _clamped(place: Expr, length: Expr) -> Expr:
    return _index("maximum", _index("minimum", place, affine([(length, 1)], -1)), ZERO)


def _wrapped(place: Expr, length: Expr) -> Expr:
    return _index("remainder", place, length)


def _mirrored(repeats: int) -> Callable[[Expr, Expr], Expr]:
    """The element at each end `repeats` in its mirror image, or does not."""

    def mirrored(place: Expr, length: Expr) -> Expr:
        period = _index("maximum", affine([(length, 2)], 2 * repeats - 2), ONE)
        place = _wrapped(place, period)
        return _index("minimum", place, affine([(period, 1), (place, -1)], -repeats))

    return mirrored


_PADDING = {
    "constant": _clamped,
    "edge": _clamped,
    "wrap": _wrapped,
    "symmetric": _mirrored(1),
    "reflect": _mirrored(0),
}


@lowers("pad")
def _lower_pad(
    block: Block, array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> None:
    view, dtype = block.view(array), block.result.dtype
    only_if(array.ndim and type(mode) is str and mode in _PADDING)
    only_if(mode == "constant" or "constant_values" not in block.node.kwargs)
    is_table = type(pad_width) in (tuple, list) and type(pad_width[0]) in (tuple, list)
    befores = [_integers(row)[0] for row in (pad_width if is_table else [pad_width])] * array.ndim
    fill = plain(constant_values)
    only_if(len(leaves(fill)) == 1 and (type(fill) is not float or dtype.kind == "f"))
    only_if(not isinstance(fill, np.generic))
    filling = block.number(fill, dtype)
    for length in array.shape:
        block.require(length, low=1)
    block.expect_to_fit(block.result)

    def element(at: Index) -> Expr:
        index, inside = list(at), []
        for axis, (length, padded) in enumerate(zip(view.shape, shape_of(block.result), strict=True)):
            if padded is not length:
                place = affine([(at[axis], 1), (size(befores[axis]), -1)])
                index[axis] = piecewise(_PADDING[mode](place, length), at[axis])
                inside += [Apply("greater_equal", BOOL, place, ZERO), Apply("less", BOOL, place, length)]
        value: Expr = view.at([ZERO if n is ONE else i for i, n in zip(index, view.shape, strict=True)])
        if mode != "constant" or not inside:
            return value
        return Apply("where", dtype, reduce(partial(Apply, "logical_and", BOOL), inside), value, filling)

    block.give(element)


def _repeating(block: Block, view: View, counts: Sequence[Any], source: Callable[..., Expr]) -> None:
    """`source` gives an axis's index from the result's, the length and the count."""
    lengths = (ONE,) * (len(counts) - len(view.shape)) + view.shape
    only_if(lengths and (lengths[-1] is ONE or counts[-1] == 1))  # NumPy is quicker than a division for each.
    block.expect_to_fit(block.result)

    def element(at: Index) -> Expr:
        index = [
            ZERO if length is ONE else place if count == 1 else source(place, length, size(count))
            for place, length, count in zip(at, lengths, counts, strict=True)
        ]
        return view.at(index[len(index) - len(view.shape) :])

    block.give(element)


@lowers("tile")
def _lower_tile(block: Block, A: Any, reps: Any) -> None:
    view, counts = block.view(A), _integers(reps)
    # If nothing repeats, the copy keeps the layout.
    only_if(A.ndim < 2 or any(type(count) is int and count != 1 for count in counts))
    _repeating(block, view, [1] * (A.ndim - len(counts)) + counts, lambda at, length, _: _wrapped(at, length))


@lowers("repeat")
def _lower_repeat(block: Block, a: Any, repeats: Any, axis: Any = None) -> None:
    view, (count,) = block.view(a), _integers([repeats])
    (axis,) = _axes([0 if axis is None and a.ndim == 1 else axis], a.ndim)
    counts = [count if own == axis else 1 for own in range(a.ndim)]
    _repeating(block, view, counts, lambda at, _, count: _index("floor_divide", at, count))
