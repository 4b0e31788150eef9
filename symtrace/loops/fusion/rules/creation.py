"""Arrays made from sizes, and from other arrays laid side by side."""

from typing import Any

from symtrace.ir.program import Value
from symtrace.loops.fusion.block import Block, lowers
from symtrace.loops.fusion.speculation import only_if
from symtrace.loops.ir.expressions import INDEX, ZERO, Const, Expr, affine
from symtrace.loops.ir.storage import View, plain, python_type, shape_of

_MAX_PIECES = 16
_MAX_SIZE = 2**48  # Beyond any memory, so NumPy would raise.


def _new_shape(block: Block) -> tuple[Expr, ...]:
    for prototype in block.node.reads():  # The result may be laid out like it.
        block.view(prototype)
    for size in block.result.shape:
        block.require(size, high=_MAX_SIZE)
    return shape_of(block.result)


def _integer(block: Block, number: Any) -> Expr:
    only_if(python_type(number) is int)
    return block.number(number, INDEX)


@lowers("zeros", "ones", "zeros_like", "ones_like")
def _lower_constant(block: Block, shape: Any, dtype: Any = None) -> None:
    _lower_full(block, shape, block.node.op.name.startswith("ones"))


@lowers("full", "full_like")
def _lower_full(block: Block, shape: Any, fill_value: Any, dtype: Any = None) -> None:
    block.give(block.reader(fill_value, _new_shape(block), block.result.dtype))


@lowers("empty", "empty_like")
def _lower_empty(block: Block, shape: Any, dtype: Any = None) -> None:
    _new_shape(block)
    block.allocate()


@lowers("arange")
def _lower_arange(block: Block, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> None:
    start, stop = (0, start) if stop is None else (plain(start), stop)
    first, _, stride = (_integer(block, number) for number in (start, stop, step))
    counts = first is ZERO and plain(step) == 1 and block.result.dtype.itemsize >= 4
    only_if(isinstance(stride, Const) and (counts or block.result.dtype == INDEX))
    _new_shape(block)
    block.give(lambda at: affine([(at[0], stride.label), (first, 1)]))


@lowers("concatenate", "stack")
def _lower_joined(block: Block, arrays: Any, axis: Any = 0) -> None:
    only_if(type(arrays) in (list, tuple) and len(arrays) <= _MAX_PIECES and axis is not None)
    only_if(all(type(piece) is Value for piece in arrays) and block.node.details.joined_axis is not None)
    whole, axis, stacks = block.allocate(), block.node.details.joined_axis, block.node.op.name == "stack"
    start: Expr = ZERO
    for piece in arrays:
        length = () if stacks else (block.view(piece).shape[axis],)
        shape = (*whole.shape[:axis], *length, *whole.shape[axis + 1 :])
        moves = (*whole.moves[: axis + len(length)], *whole.moves[axis + 1 :])
        origin = (*whole.origin[:axis], start, *whole.origin[axis + 1 :])
        block.store(View(whole.array, shape, origin, moves), block.view(piece).at)
        start = affine([(start, 1), (length[0] if length else Const(1), 1)])
