"""A node, as the rules for its cost see it, and the bytes that it moves."""

from functools import cache
from typing import Any

from symtrace.analysis.cost.counts import NOTHING, Count, Sizes, scaled, total_of
from symtrace.ir.op import Op
from symtrace.ir.program import Node, Value
from symtrace.ir.trees import leaves
from symtrace.symbolic import operations as scalar
from symtrace.symbolic.expressions import ONE, Expr
from symtrace.symbolic.polynomials import expression, subtract

Shape = tuple[Any, ...]

# These touch only some of their first operand, or none of it.
_GATHERS = {"getitem", "take", "take_along_axis", "get_flat", "item"}
_SCATTERS = {"setitem", "set_flat", "put", "put_along_axis", "fill_diagonal", "at"}
_DO_NOT_READ = {"zeros_like", "ones_like", "full_like", "fill", "copyto"}
_TOUCH_NO_DATA = {
    "empty",
    "empty_like",
    "empty_filler",
    "constant",
    "strides",
    "flag",
    "stays_inside",
    "is",
    "wait",
}


@cache
def short_name(op: Op) -> str:
    """`solve` for `linalg.solve`, and `reduce` for `add.reduce`. Other functions only share such names."""
    return "" if op.custom or op.name.startswith(("scipy.", "random.")) else op.name.rpartition(".")[2]


def shape_of(operand: Any) -> Shape:
    if isinstance(operand, (list, tuple, range)):
        return (len(operand), *(shape_of(operand[0]) if operand else ()))
    return tuple(getattr(operand, "shape", ()))


class Call:
    def __init__(self, node: Node, sizes: Sizes) -> None:
        self.node, self.sizes, self.product = node, sizes, sizes.product
        results = [node.results] if type(node.results) is Value else leaves(node.results)
        self.results = [result for result in results if type(result) is Value]
        self.result_shape: Shape = self.results[0].shape if self.results else ()

    def argument(self, place: int, name: str, default: Any = None) -> Any:
        return self.node.args[place] if place < len(self.node.args) else self.node.kwargs.get(name, default)

    def shape(self, place: int = 0) -> Shape:
        """Of an operand, by its position."""
        if place < len(self.node.args):
            return shape_of(self.node.args[place])
        return shape_of(self.node.kwargs[self.node.op.parameters[place]])

    def size(self, *sizes: Any) -> Expr:
        """Their product, as an expression."""
        return expression(self.product(*sizes))

    def log2(self, *sizes: Any) -> Expr:
        """Of their product, rounded up."""
        return scalar.BitLength(subtract(self.size(*sizes), ONE))

    def diagonals(self) -> Count:
        """The elements that `trace` adds up, as if there were no offset."""
        shape = self.shape()
        axes = self.argument(2, "axis1", 0), self.argument(3, "axis2", 1)
        if self.node.op.name != "trace" or not all(type(axis) is int for axis in axes):
            axes = -2, -1
        return self.product(*self.result_shape, scalar.Min(*(self.size(shape[axis]) for axis in axes)))

    def selected(self) -> Count:
        """The elements that a write at some positions touches. A mask may select all that it covers."""
        node, name = self.node, short_name(self.node.op)
        if node.details.stored_shape is not None:
            return self.product(*node.details.stored_shape)
        if name == "fill_diagonal":
            return self.product(self.shape()[0])
        if len(node.args) < 2 or (type(node.args[1]) is slice and name == "set_flat"):
            return self.product(*self.shape())
        if name not in ("setitem", "at"):
            return self.product(*self.shape(1))
        shape = _indexed(self.shape(), node.args[1])
        stored = self.shape(2) if len(node.args) > 2 else ()
        if len(stored) <= len(shape):  # what is stored knows the lengths of slices, unless it is broadcast
            stored = (1,) * (len(shape) - len(stored)) + stored
            shape = tuple(most if size == 1 else size for size, most in zip(stored, shape, strict=True))
        return self.product(*shape)


def _indexed(shape: Shape, key: Any) -> Shape:
    """The shape of `a[key]`, if every slice and mask takes all that it can."""
    parts = list(key) if type(key) is tuple else [key]

    def is_mask(part: Any) -> bool:
        return type(part) is Value and part.dtype == bool

    def axes_taken(part: Any) -> int:
        return 0 if part is None or part is Ellipsis else part.ndim if is_mask(part) else 1

    rest = len(shape) - sum(map(axes_taken, parts))
    left, first_pick = list(shape), 0
    kept: list[Any] = []
    picks: list[Shape] = []
    for part in parts:
        count = rest if part is Ellipsis else axes_taken(part)
        own, left = left[:count], left[count:]
        if part is None or part is Ellipsis or type(part) is slice or is_mask(part):
            kept += [1] if part is None else own
        elif shape_of(part):
            first_pick = first_pick if picks else len(kept)
            picks.append(shape_of(part))
    common = [
        next((pick[axis] for pick in picks if len(pick) >= -axis and pick[axis] != 1), 1)
        for axis in range(-max(map(len, picks), default=0), 0)
    ]
    return (*kept[:first_pick], *common, *kept[first_pick:], *left)


def bytes_moved_by(call: Call) -> Count:
    """Each operand is read once, and each result written once."""
    node, name = call.node, short_name(call.node.op)
    if name in _TOUCH_NO_DATA or (node.op.effect and not node.writes and not call.results):
        return NOTHING
    reads: list[Any] = node.reads()
    if "out" in node.kwargs:
        operands = leaves((node.args, {**node.kwargs, "out": None}))
        reads = [operand for operand in operands if type(operand) is Value]
    moved = [call.sizes.bytes(value) for value in dict.fromkeys([*call.results, *node.writes])]
    if node.args and type(first := node.args[0]) is Value:
        if name in _SCATTERS:
            moved = [scaled(call.selected(), first.dtype.itemsize * (2 if name == "at" else 1))]
        elif name in _GATHERS:
            moved.append(call.product(first.dtype.itemsize, *call.result_shape))
        elif name == "trace":
            moved.append(scaled(call.diagonals(), first.dtype.itemsize))
        if name in _SCATTERS or name in _GATHERS or name in _DO_NOT_READ or name == "trace":
            reads = reads[1:]
    return total_of([*moved, *map(call.sizes.bytes, dict.fromkeys(reads))])
