"""The strides that NumPy would give an array that a kernel makes.

They follow from those of the arrays in memory that it is computed from, through nodes that never run. NumPy
itself is asked about each such node, on miniatures of its operands, and its answers are kept.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symtrace.core.operands import untraced
from symtrace.ir.program import Node, Value
from symtrace.ir.trees import map_leaves
from symtrace.loops.ir.expressions import ONE, Argument, Array, Expr
from symtrace.loops.ir.storage import View, plain
from symtrace.numpy_ops.indexing import GETITEM
from symtrace.symbolic.expressions import is_expr, type_of

Ints: TypeAlias = tuple[int, ...]

_ALWAYS_C = frozenset(
    ["zeros", "ones", "full", "empty", "eye", "tri", "take", "dot", "tensordot", "tile", "repeat"]
)
_MINIATURE = 3  # elements along an axis, so that a difference still has two
_KEPT_ANSWERS = 64


def is_always_c(node: Node) -> bool:
    """Whether a node that fuses makes a C-ordered array, however its operands are laid out."""
    order = next((leaf for leaf in node.operands() if type(leaf) is str and leaf in ("C", "K")), None)
    by_default = node.op.name == "copy" and node.op.variant == "method" and order is None
    is_plain = node.results.ndim < (3 if node.op.name == "matmul" else 2)
    return is_plain or node.op.name in _ALWAYS_C or order == "C" or by_default


def keeps_c_order(node: Node) -> bool:
    """Whether it does, given C-ordered operands. A gather makes the indexed axes the slowest."""
    return node.op.name != "einsum" and (node.op is not GETITEM or type(node.args[1]) is Value)


class _Form(NamedTuple):
    shape: Ints
    strides: Ints


class Strides:
    """Call it with the values of `sizes`, then the strides of each of `sources`.

    If `keeps_c_order`, the array is in C order whenever the sources are C-contiguous.
    """

    def __init__(
        self,
        array: Array,
        views: Mapping[Value, View],
        makers: Mapping[Value, Node],
        is_in_memory: Callable[[Array], bool],
    ) -> None:
        self.sources: list[Array] = []
        self.keeps_c_order = True
        self._array = array
        self._steps: dict[Array, tuple[Node, dict[Value, View]]] = {}
        pending, seen = [array], {array}
        while pending:
            node = makers[(made := pending.pop()).label.value]
            operands = {} if is_always_c(node) else {v: views[v] for v in node.reads()}
            self._steps[made] = node, operands
            self.keeps_c_order &= not operands or keeps_c_order(node)
            for view in (view for view in operands.values() if len(view.shape) > 1):
                self.keeps_c_order &= _is_in_order(view)
                if view.array not in seen:
                    seen.add(view.array)
                    (self.sources if is_in_memory(view.array) else pending).append(view.array)
        shapes = [made.shape for made in self._steps]
        shapes += [view.shape for _, operands in self._steps.values() for view in operands.values()]
        self.sizes = list(dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, Argument)))

    @cached_property
    def function(self) -> Callable[..., Ints]:
        return lru_cache(_KEPT_ANSWERS)(self._compute)

    @cached_property
    def _ask(self) -> Callable[..., Ints]:
        return lru_cache(_KEPT_ANSWERS * len(self._steps))(_ask_numpy)

    def _compute(self, sizes: Ints, *given: Ints) -> Ints:
        values: dict[Expr, int] = dict(zip(self.sizes, sizes, strict=True))
        strides = dict(zip(self.sources, given, strict=True))

        def shape_of(part: Array | View) -> Ints:
            return tuple(values.get(size, size.label) for size in part.shape)

        def operand(view: View) -> _Form:
            itemsize, shape = view.array.dtype.itemsize, shape_of(view)
            if len(shape) < 2:
                return _miniature(shape, (itemsize,) * len(shape), itemsize)
            base = strides[view.array]
            return _miniature(
                shape, [base[move[0]] * move[1] if move else 0 for move in view.moves], itemsize
            )

        for made, (node, operands) in sorted(self._steps.items(), key=lambda step: step[0].label.position):
            shape = shape_of(made)
            order = tuple(range(len(shape), 0, -1))
            if operands and all(shape):
                order = self._ask(node, *((value, operand(view)) for value, view in operands.items()))
            strides[made] = _packed(shape, order, made.dtype.itemsize)
        return strides[self._array]


def _is_in_order(view: View) -> bool:
    """Whether it neither swaps axes nor repeats elements."""
    moves = [move for move, size in zip(view.moves, view.shape, strict=True) if size is not ONE]
    axes = [(move[0], -abs(move[1])) for move in moves if move]
    return len(axes) == len(moves) and axes == sorted(axes)


def _packed(shape: Ints, order: Ints, itemsize: int) -> Ints:
    """Strides with no gaps, that rank as those of `order` do."""
    faster = ([size for size, other in zip(shape, order, strict=True) if other < own] for own in order)
    return tuple(itemsize * math.prod(sizes) for sizes in faster)


def _miniature(shape: Ints, strides: Sequence[int], itemsize: int) -> _Form:
    """A few elements along each axis, with the same order, ties, gaps and directions."""
    small, packed, reach = {0: 0}, itemsize, itemsize
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if stride not in small:
            is_next = stride == packed and reach not in small.values()
            small[stride] = reach if is_next else 2 * max(reach, *small.values())
        if stride and size > 1:
            packed, reach = stride * size, min(size, _MINIATURE) * small[stride]
    sizes = tuple(min(size, _MINIATURE) for size in shape)
    return _Form(sizes, tuple(small[stride] if stride >= 0 else -small[-stride] for stride in strides))


def _ask_numpy(node: Node, *operands: tuple[Value, _Form]) -> Ints:
    forms = dict(operands)

    def example(leaf: Any) -> Any:
        if type(leaf) is not Value:
            return type_of(leaf)(1) if is_expr(plain(leaf)) else plain(leaf)
        shape, strides = forms[leaf]
        reach = _MINIATURE * sum(map(abs, strides))
        array = np.ndarray(shape, leaf.dtype, bytearray(2 * reach + leaf.dtype.itemsize), reach, strides)
        return array[()] if leaf.scalar else array

    args, kwargs = map_leaves(example, (node.args, node.kwargs))
    with untraced():
        return tuple(node.op.reference(*args, **kwargs).strides)
