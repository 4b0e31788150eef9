"""Views, which are only index arithmetic; stores into them; gathers and scatters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.ir.details import BasicIndex, Slice
from symtrace.ir.op import Aliasing, Raises
from symtrace.ir.program import Value
from symtrace.loops.fusion.block import Block, Element, lowers
from symtrace.loops.fusion.speculation import Unfusable, only_if
from symtrace.loops.ir.expressions import (
    BOOL,
    INDEX,
    ONE,
    ZERO,
    Apply,
    Const,
    Expr,
    Load,
    Reduce,
    Var,
    from_the_end,
    linear_form,
    update,
    within,
)
from symtrace.loops.ir.statements import CheckIndices
from symtrace.loops.ir.storage import (
    Index,
    View,
    buffers,
    is_fusable,
    loops_over,
    plain,
    python_type,
    scratch,
    shape_of,
    size,
)

_EVERYTHING = slice(None)


@lowers(
    "transpose", "swapaxes", "moveaxis", "matrix_transpose", "expand_dims", "squeeze", "broadcast_to", "same"
)
@lowers("stop_gradient")
def _lower_axes(block: Block, a: Any, *_: Any, **__: Any) -> None:
    node, view = block.node, block.view(a)
    only_if(node.aliasing is Aliasing.VIEW and node.raises is Raises.NEVER)
    if (axes := node.details.source_axes) is None:
        raise Unfusable
    moves = tuple(None if axis is None else view.moves[axis] for axis in axes)
    block.views[block.result] = View(view.array, shape_of(block.result), view.origin, moves)


@lowers("check")
def _lower_check(block: Block, array: Any, holds: Any, *_: Any) -> None:
    only_if(type(holds) is not Value)
    block.assume(holds)
    block.views[block.result] = block.view(array)


def indexed(block: Block, view: View, shape: tuple[Expr, ...], index: BasicIndex | None = None) -> View:
    """The part of `view` that the node picks. An `index` of the caller's must be in range."""
    only_if(index is not None or block.node.raises is not Raises.BY_DATA)
    own = iter(view.moves)
    starts: list[Expr] = []
    moves: list[tuple[int, int] | None] = []
    for entry in (block.node.details.index if index is None else index) or ():
        if entry is None:
            moves.append(None)
            continue
        move = next(own)
        starts.append(size(entry.start if isinstance(entry, Slice) else entry.position))
        if isinstance(entry, Slice):
            step = plain(entry.step)
            only_if(type(step) is int and abs(step) < 2**31)
            moves.append(move and (move[0], move[1] * step))
    origin = view.at(starts).index
    # An empty slice may start anywhere, and only a symbolic start has been clamped.
    keys = [part for key in block.node.args[1:2] for part in (key if type(key) is tuple else (key,))]
    offsets = [plain(part.start) for part in keys if type(part) is slice]
    offsets += [linear_form(index)[1] for index in origin]
    only_if(all(abs(int(offset)) < 2**62 for offset in offsets if isinstance(offset, int | np.integer)))
    return View(view.array, shape, origin, tuple(moves))


@lowers("getitem")
def _lower_getitem(block: Block, a: Any, key: Any) -> None:
    if block.node.details.index is None:
        return _lower_gather(block, a, key if type(key) is tuple else (key,))
    view = indexed(block, block.view(a), shape_of(block.result))
    if block.node.aliasing is Aliasing.VIEW and not block.result.scalar and not a.scalar:
        block.views[block.result] = view
    else:
        block.give(view.at)


@lowers("flip")
def _lower_flip(block: Block, m: Any, axis: Any = None) -> None:
    only_if(block.node.details.index is not None)
    block.views[block.result] = indexed(block, block.view(m), shape_of(block.result))


def assigned(block: Block, value: Any, target: View, stretched: Any = None) -> Element:
    dtype = target.array.dtype
    if type(value) is Value and value.ndim == 0 and dtype.kind in "iu":
        only_if(np.can_cast(value.dtype, dtype))  # Otherwise a value that does not fit may raise.
    block.require_plain_copy(target, value)
    return block.reader(value, target.shape, dtype, stretched)


@lowers("setitem")
def _lower_setitem(block: Block, a: Any, key: Any, value: Any) -> None:
    details, whole = block.node.details, block.writable(a)
    if details.stored_shape is not None:
        target = indexed(block, whole, tuple(map(size, details.stored_shape)))
        return block.store(target, assigned(block, value, target, details.stretched[0]))
    if type(key) is not Value or key.dtype != BOOL:
        return _lower_scatter(block, a, key, value, "store")
    only_if(key.ndim == a.ndim and all(map(block.are_equal, block.view(key).shape, whole.shape)))
    only_if(type(value) is not Value or value.ndim == 0)
    _store_where(block, a, key, assigned(block, value, whole))


def _store_where(block: Block, a: Value, where: Any, read: Element) -> None:
    whole, mask = block.writable(a), block.view(where)
    # NumPy reads the mask as it writes, so it sees its own earlier stores.
    only_if(mask == whole or buffers(mask.array).isdisjoint(buffers(whole.array)))
    # Blending whole vectors is quicker, and does no harm in memory that only this call can reach.
    op = "where" if block.context.shared.isdisjoint(a.buffers) else "masked"
    chosen = block.reader(where, whole.shape, BOOL)
    block.store(whole, lambda at: Apply(op, a.dtype, chosen(at), read(at), whole.at(at)))


@lowers("fill")
def _lower_fill(block: Block, a: Any, value: Any) -> None:
    only_if(not a.scalar and (type(value) is not Value or value.ndim == 0))
    target = block.writable(a)
    block.store(target, assigned(block, value, target))


@lowers("copyto")
def _lower_copyto(block: Block, dst: Any, src: Any, *, where: Any = None) -> None:
    only_if(block.node.raises is not Raises.BY_DATA or block.node is not block.call)
    target = block.writable(dst)
    read = assigned(block, src, target, block.node.details.stretched[0])
    block.store(target, read) if "where" not in block.node.kwargs else _store_where(block, dst, where, read)


@lowers("take")
def _lower_take(block: Block, a: Any, indices: Any, axis: Any = None) -> None:
    rank, axis = len(block.view(a).shape), plain(axis)
    only_if(rank and (type(axis) is int or (axis is None and rank == 1)))
    _lower_gather(block, a, (_EVERYTHING,) * ((axis or 0) % rank) + (indices,))


def _lower_gather(block: Block, a: Any, key: tuple[Any, ...]) -> None:
    axes, shape = _indexed_axes(block, a, key), shape_of(block.result)
    block.give(_picking(block, a, key, axes, shape[axes[0] : axes[-1] + 1 + len(shape) - a.ndim]))


@lowers("add.at", "subtract.at", "multiply.at", "maximum.at", "minimum.at")
def _lower_at(block: Block, a: Any, indices: Any, b: Any, /) -> None:
    block.view(a)
    # Otherwise NumPy computes in a wider dtype.
    kind = b.dtype if isinstance(b, Value | np.generic) else python_type(b)
    only_if((isinstance(kind, np.dtype) or kind in (int, float)) and np.can_cast(kind, a.dtype))
    only_if(block.context.supports(op := block.node.op.name.removesuffix(".at"), a.dtype))
    only_if(is_fusable(a.dtype) or (a.dtype.kind == "c" and op == "add"))
    _lower_scatter(block, a, indices, b, op)


def _lower_scatter(block: Block, a: Any, key: Any, value: Any, op: str) -> None:
    """By vectors of indices. NumPy may take a matrix of them in the order of its memory."""
    key, whole = key if type(key) is tuple else (key,), block.writable(a)
    only_if(block.context.supports("scatter", a.dtype) and not block.context.checks_errors)
    axes = _indexed_axes(block, a, key)
    operands = [block.view(x) for x in (value, *map(key.__getitem__, axes)) if type(x) is Value]
    only_if(all(buffers(view.array).isdisjoint(buffers(whole.array)) for view in operands))
    only_if(all(key[axis].ndim == 1 for axis in axes))
    picked = block.view(key[axes[0]]).shape
    shape = (*whole.shape[: axes[0]], *picked, *whole.shape[axes[-1] + 1 :])
    only_if(type(value) is not Value or value.ndim <= len(shape))
    read = assigned(block, value, View(whole.array, shape, whole.origin, (None,) * len(shape)))
    vars, index = loops_over(shape)
    target = _picking(block, a, key, axes, picked)(index)
    block.assign(vars, target, update(op, target, read(index)))


def _indexed_axes(block: Block, a: Any, key: tuple[Any, ...]) -> list[int]:
    """For `a[:, :, i, j]`: whole axes, then integer arrays, then whole axes."""
    axes = [axis for axis, part in enumerate(key) if type(part) is not slice or part != _EVERYTHING]
    only_if(axes and axes[-1] - axes[0] == len(axes) - 1 and len(key) <= len(block.view(a).shape))
    for axis in axes:
        # NumPy checks a single index even if the other arrays are empty.
        only_if(block.view(key[axis]).shape)
        only_if(key[axis].dtype.kind in "iu" and np.can_cast(key[axis].dtype, INDEX))
    for whole in (*a.shape[: axes[0]], *a.shape[axes[-1] + 1 :]):
        block.require(whole, low=1)  # NumPy's versions differ on whether indices are checked then.
    return axes


def _picking(
    block: Block, a: Any, key: tuple[Any, ...], axes: list[int], picked: Index
) -> Callable[[Index], Load]:
    """Checks the indices, which broadcast to the shape `picked`."""
    view, first, rank = block.view(a), axes[0], len(picked)
    readers = [block.reader(key[axis], picked, INDEX) for axis in axes]
    for axis, read in zip(axes, readers, strict=True):
        _check_indices(block, read, picked, axis, view.shape[axis])

    def element(at: Index) -> Load:
        indices = [read(at[first : first + rank]) for read in readers]
        wrapped = [from_the_end(index, view.shape[axis]) for index, axis in zip(indices, axes, strict=True)]
        # If one of these loops has no iterations, no index has been checked.
        wrapped[-1] = within(wrapped[-1], at[first : first + rank])
        return view.at([*at[:first], *wrapped, *at[first + rank :]])

    return element


def _check_indices(block: Block, read: Element, shape: Index, axis: int, length: Expr) -> None:
    index = [ZERO if extent is ONE else Var(object(), extent) for extent in shape]
    vars = [var for var in index if isinstance(var, Var)]
    only_if(vars)
    extremes = scratch(INDEX, [Const(2)])
    for position, op in enumerate(["minimum", "maximum"]):
        block.store(View(extremes, (), (Const(position),), ()), _always(Reduce(op, vars, read(index))))
    block.statements.append(CheckIndices(block.call, extremes, axis, length))


def _always(expr: Expr) -> Element:
    return lambda _: expr
