"""The ops that lower only inside a whole loop: unproved indices, conversions of scalars, small routines."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from symtrace.ir.details import At, BasicIndex, Slice
from symtrace.ir.op import Raises
from symtrace.ir.program import Value
from symtrace.loops.fusion.rules import RULES
from symtrace.loops.fusion.rules.indexing import assigned, indexed
from symtrace.loops.fusion.rules.products import lower_einsum, multiply_matrices
from symtrace.loops.fusion.speculation import only_if
from symtrace.loops.ir.expressions import ONE, ZERO, Const, DType
from symtrace.loops.ir.statements import Assign, Product
from symtrace.loops.ir.storage import View, plain, shape_of, size
from symtrace.loops.whole.block import LoopBlock
from symtrace.symbolic.expressions import as_expr, is_expr, relation, type_of
from symtrace.symbolic.operations import FloorDiv, Max, Min, Select
from symtrace.symbolic.polynomials import product

_LARGEST_CONSTANT = 2**62
_MAX_ITEMS = 64
_MAX_FILLER_BYTES = 2**30


def _from_the_end(position: Any, length: Any) -> Any:
    if not is_expr(position):
        only_if(abs(position) < _LARGEST_CONSTANT)
        return position + length if position < 0 else position
    return Select.node(position, relation(position, ">=", as_expr(0)), position + length)


def _slice_range(block: LoopBlock, part: slice, length: Any) -> Slice:
    """The start, step and length that `slice.indices` leads to."""
    step = 1 if part.step is None else plain(part.step)
    only_if(type(step) is int and step != 0)
    if part.start is None and part.stop is None and step == 1:
        return Slice(0, 1, length)
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Any, default: Any) -> Any:
        return default if bound is None else Min(Max(_from_the_end(block.integer(bound), length), low), high)

    start = clamped(part.start, low if step > 0 else high)
    stop = clamped(part.stop, high if step > 0 else low)
    distance = Max(stop - start if step > 0 else start - stop, 0)
    return Slice(start, step, distance if abs(step) == 1 else FloorDiv(distance + abs(step) - 1, abs(step)))


def _checked_index(block: LoopBlock, array: Value, key: Any) -> tuple[BasicIndex, list[Any]]:
    """The index, and the shape that it picks."""
    parts = list(key) if type(key) is tuple else [key]
    rest = next((place for place, part in enumerate(parts) if part is Ellipsis), len(parts))
    used = sum(part is not None and part is not Ellipsis for part in parts)
    only_if(used <= array.ndim)  # a bool takes no axis
    parts[rest : rest + 1] = [slice(None)] * (array.ndim - used)
    lengths = iter(array.shape)
    index: list[Any] = []
    shape: list[Any] = []
    for part in parts:
        if part is None:
            index.append(None)
            shape.append(1)
        elif type(part) is slice:
            index.append(_slice_range(block, part, next(lengths)))
            shape.append(index[-1].length)
        else:
            length = next(lengths)
            position = _from_the_end(block.integer(part), length)
            block.check(position, ">=", 0)
            block.check(position, "<", length)
            index.append(At(position))
    return tuple(index), shape


def _is_unchecked(block: LoopBlock, key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    is_basic = not any(type(part) is Value and not part.scalar for part in parts)
    return is_basic and (block.node.details.index is None or block.node.raises is Raises.BY_DATA)


def _fitted(block: LoopBlock, value: Any, dtype: DType) -> Any:
    """A scalar that may not fit an integer `dtype` becomes a Python int, whose range is then checked."""
    is_safe = type(value) is Value and (not value.scalar or np.can_cast(value.dtype, dtype))
    return value if is_safe or dtype.kind not in "iu" else block.truncated(value)


def _without_scalars(block: LoopBlock, a: Any, key: Any) -> tuple[Any, Any]:
    """`a[rows, 0]` as `a[:, 0][rows]`."""
    parts = key if type(key) is tuple else ()
    arrays = tuple(part for part in parts if type(part) is Value and not part.scalar)
    if len(arrays) in (0, len(parts)) or any(type(p) is slice or p is None or p is Ellipsis for p in parts):
        return a, key
    only_if(all(array.dtype.kind in "iu" for array in arrays))
    index, shape = _checked_index(
        block, a, tuple(slice(None) if type(p) is Value and not p.scalar else p for p in parts)
    )
    part = Value(f"part of {a.name}", tuple(shape), a.dtype, False, a.buffers)
    block.views[part] = indexed(block, block.view(a), shape_of(part), index)
    return part, arrays


def _lower_getitem(block: LoopBlock, a: Any, key: Any) -> None:
    if not _is_unchecked(block, key):
        return RULES["getitem"](block, *_without_scalars(block, a, key))
    whole = block.view(a)
    only_if(not a.scalar)
    view = indexed(block, whole, shape_of(block.result), _checked_index(block, a, key)[0])
    if block.result.scalar:
        block.give(view.at)
    else:
        block.views[block.result] = view


def _lower_setitem(block: LoopBlock, a: Any, key: Any, value: Any) -> None:
    block.view(a)
    value = _fitted(block, value, a.dtype)
    if not _is_unchecked(block, key):
        return RULES["setitem"](block, a, key, value)
    index, shape = _checked_index(block, a, key)
    only_if(type(value) is not Value or value.ndim <= len(shape))
    if type(value) is Value and value.ndim:
        # The operand's own spelling of the shape lets it fuse with the store.
        for axis in range(-value.ndim, 0):
            if size(value.shape[axis]) is not ONE:
                block.check(shape[axis], "==", value.shape[axis])
                shape[axis] = value.shape[axis]
    target = indexed(block, block.writable(a), tuple(map(size, shape)), index)
    block.store(target, assigned(block, value, target))


def _lower_item(block: LoopBlock, a: Any) -> None:
    symbol = block.node.results
    only_if(is_expr(symbol) and type(a) is Value and all(size(length) is ONE for length in a.shape))
    only_if(a.dtype.kind in {int: "biu", float: "f"}.get(type_of(symbol), ""))
    block.bind(symbol, a)


def _lower_scalar_of(block: LoopBlock, value: Any, kind: Any) -> None:
    dtype = block.result.dtype
    only_if(block.result.scalar)
    block.give(block.reader(_fitted(block, value, dtype), (), dtype))


# Array routines that are common in loops. Outside a whole loop, NumPy runs them.


def _lower_product(block: LoopBlock, a: Any, b: Any, /) -> None:
    only_if(block.node.op.name in ("matmul", "dot") or len(block.view(a).shape) == 1)
    only_if(block.node.op.name != "vdot" or block.result.dtype.kind != "c")
    multiply_matrices(block, a, b)
    if block.result.ndim and (min(a.ndim, b.ndim) > 1 or block.result.dtype.kind == "c"):
        definition = cast(Assign, block.statements.pop())
        arrays = block.view(a).array, block.view(b).array, definition.target.array
        block.statements.append(Product(block.node, arrays, frozenset(), definition))


def _lower_squeeze(block: LoopBlock, a: Any, axis: Any = None) -> None:
    only_if(len(block.view(a).shape) > block.result.ndim)  # Otherwise NumPy may give the array itself.
    RULES["squeeze"](block, a)


def _lower_einsum(block: LoopBlock, *arguments: Any) -> None:
    only_if(block.result.ndim < 2)  # A loop makes its arrays in C order.
    lower_einsum(block, *arguments)


def _lower_array(block: LoopBlock, items: Any, dtype: Any = None, **options: Any) -> None:
    if type(items) not in (list, tuple):
        only_if(set(options) <= {"order", "copy"})
        return RULES[block.node.op.name](block, items, dtype, **options)
    only_if(not options)
    _fill(block, block.allocate(), items)


def _fill(block: LoopBlock, target: View, item: Any) -> None:
    dtype = target.array.dtype
    if type(item) not in (list, tuple):
        only_if(type(item) is not Value or dtype.kind in "fc" or np.can_cast(item.dtype, dtype))
        return block.store(target, block.reader(item, target.shape, dtype))
    only_if(target.shape[:1] == (Const(len(item)),) and len(block.statements) + len(item) <= _MAX_ITEMS)
    for position, inner in enumerate(item):
        origin = target.at([Const(position), *(ZERO for _ in target.shape[1:])]).index
        _fill(block, View(target.array, target.shape[1:], origin, target.moves[1:]), inner)


def _lower_constant(block: LoopBlock, array: Any) -> None:
    result = block.result
    only_if(result.scalar or array.flags.c_contiguous)
    block.give(
        block.reader(array if result.scalar else block.constant(array), shape_of(result), result.dtype)
    )


def _lower_filler(block: LoopBlock, shape: Any, dtype: Any) -> None:
    """Machine code needs room for it, though it touches none. Python takes over if that may be too much."""
    count = product(list(map(as_expr, block.result.shape)))
    block.check(count, "<=", _MAX_FILLER_BYTES // block.result.dtype.itemsize)
    block.allocate()


LOOP_RULES: dict[str, Callable[..., None]] = {
    **RULES,
    **dict.fromkeys(["matmul", "dot", "vdot", "inner"], _lower_product),
    **dict.fromkeys(["array", "asarray"], _lower_array),
    "einsum": _lower_einsum,
    "squeeze": _lower_squeeze,
    "constant": _lower_constant,
    "empty_filler": _lower_filler,
    "getitem": _lower_getitem,
    "setitem": _lower_setitem,
    "item": _lower_item,
    "scalar_of": _lower_scalar_of,
}
