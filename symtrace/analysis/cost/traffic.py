"""The bytes that one node moves: each operand is read once, and each result written once."""

from typing import Any

from symtrace.analysis.cost.calls import Call, short_name
from symtrace.analysis.cost.counts import NOTHING, Count, scaled, total_of
from symtrace.ir.program import Value
from symtrace.ir.trees import leaves

# These touch only some of their first operand, or none of it.
_GATHERS = {"getitem", "take", "take_along_axis", "get_flat", "item"}
_SCATTERS = {"setitem", "set_flat", "put", "put_along_axis", "fill_diagonal", "at"}
_DO_NOT_READ = {"zeros_like", "ones_like", "full_like", "fill", "copyto"}
_TOUCH_NO_DATA = {"empty", "empty_like", "constant", "strides", "flag", "stays_inside", "is", "wait"}


def bytes_moved_by(call: Call) -> Count:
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
