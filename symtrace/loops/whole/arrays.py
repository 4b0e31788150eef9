"""Array routines that are common in loops. Outside a whole loop, NumPy runs them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from symtrace.ir.program import Value
from symtrace.loops.fusion.rules import RULES
from symtrace.loops.fusion.rules.table import only_if
from symtrace.loops.ir.expressions import ONE, ZERO, Const, Expr, Reduce, Var, converted
from symtrace.loops.ir.statements import Assign, Product
from symtrace.loops.ir.storage import Index, View, shape_of
from symtrace.loops.whole.block import LoopBlock

_MAX_ITEMS = 64


def _total(block: LoopBlock, shape: Index, term: Callable[[Index], Expr]) -> Expr:
    index = [ZERO if length is ONE else Var(object(), length) for length in shape]
    vars, body = [var for var in index if isinstance(var, Var)], term(index)
    return Reduce("add", vars, body) if vars else block.apply("add", body, Const(0, body.dtype))


def _times(block: LoopBlock, *factors: Expr) -> Expr:
    return block.apply("multiply", *(converted(factor, block.result.dtype) for factor in factors))


def _lower_product(block: LoopBlock, a: Any, b: Any, /) -> None:
    left, right = block.view(a), block.view(b)
    ranks = (1, 2) if block.node.op.name in ("matmul", "dot") else (1,)
    only_if(a.ndim in ranks and b.ndim in ranks and block.result.dtype.kind != "b")
    block.check(left.shape[-1].label, "==", right.shape[0].label)

    def element(at: Index) -> Expr:
        row, column = at[: a.ndim - 1], at[a.ndim - 1 :]
        return _total(
            block, left.shape[-1:], lambda k: _times(block, left.at([*row, *k]), right.at([*k, *column]))
        )

    block.give(element)
    if block.result.ndim:
        definition = cast(Assign, block.statements.pop())
        arrays = left.array, right.array, definition.target.array
        block.statements.append(Product(block.node, arrays, frozenset(), definition))


def _lower_reshape(block: LoopBlock, a: Any, shape: Any) -> None:
    """Only one that adds or drops axes of length 1, which is a view in any layout."""
    view, shape = block.view(a), shape_of(block.result)
    long = [(length, move) for length, move in zip(view.shape, view.moves, strict=True) if length is not ONE]
    only_if(not a.scalar and [n for n in shape if n is not ONE] == [length for length, _ in long])
    moves = (move for _, move in long)
    own = tuple(None if length is ONE else next(moves) for length in shape)
    block.views[block.result] = View(view.array, shape, view.origin, own)


def _part(view: View, axis: int, start: Expr, length: Expr) -> View:
    origin = view.at([start if own == axis else ZERO for own in range(len(view.shape))]).index
    return View(view.array, (*view.shape[:axis], length, *view.shape[axis + 1 :]), origin, view.moves)


def _lower_array(block: LoopBlock, items: Any, dtype: Any = None, **options: Any) -> None:
    if type(items) not in (list, tuple):
        only_if(set(options) <= {"order", "copy"})
        return RULES[block.node.op.name](block, items, dtype, **options)
    only_if(not options)
    _fill(block, block.allocate(), items)


def _fill(block: LoopBlock, target: View, item: Any) -> None:
    dtype = target.array.dtype
    if type(item) not in (list, tuple):
        only_if(type(item) is not Value or dtype.kind == "f" or np.can_cast(item.dtype, dtype))
        return block.store(target, block.reader(item, target.shape, dtype))
    only_if(target.shape[:1] == (Const(len(item)),) and len(block.statements) + len(item) <= _MAX_ITEMS)
    for position, inner in enumerate(item):
        row = _part(target, 0, Const(position), ONE)
        _fill(block, View(row.array, row.shape[1:], row.origin, row.moves[1:]), inner)


def _lower_constant(block: LoopBlock, array: Any) -> None:
    result = block.result
    only_if(result.scalar or array.flags.c_contiguous)
    block.give(
        block.reader(array if result.scalar else block.constant(array), shape_of(result), result.dtype)
    )


ARRAY_RULES: dict[str, Callable[..., None]] = {
    **dict.fromkeys(["matmul", "dot", "vdot", "inner"], _lower_product),
    **dict.fromkeys(["array", "asarray"], _lower_array),
    "reshape": _lower_reshape,
    "constant": _lower_constant,
}
