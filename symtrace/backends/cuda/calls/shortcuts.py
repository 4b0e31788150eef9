"""Code for the commonest nodes that goes straight to a method of the array, where CuPy agrees with NumPy."""

from collections.abc import Callable
from typing import Any

import cupy

from symtrace.backends.cuda.calls.indexing import basic_key
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Value
from symtrace.ir.trees import leaves
from symtrace.symbolic.expressions import is_expr

_MAX_RANK = 64


def shortcut(node: Node, operand: Callable[[Any], str], refer: Callable[..., str]) -> str | None:
    name, args, result = node.op.name, node.args, node.results
    if node.guard is not None or node.writes or not args or type(args[0]) is not Value:
        return None
    array = args[0]
    if name == "item" and len(args) == 1:
        return f"{array.name}.item()"
    if array.scalar or type(result) is not Value or node.sizes:
        return None
    if name == "matmul" and not node.kwargs and _suit_cublas(*args):
        if args[1].ndim <= 2:
            return f"{array.name}.dot({args[1].name})"
        # `cupy.matmul` wraps this in tens of microseconds of Python.
        return f"{refer(cupy._core.matmul, 'matmul')}({array.name}, {args[1].name})"
    if any(type(leaf) is Value for leaf in leaves((args[1:], node.kwargs))):
        return None
    if name == "reshape" and len(args) == 2 and not node.kwargs:
        return f"{array.name}.reshape({operand(result.shape)})"
    if name == "getitem" and node.details.index is not None and result.ndim <= _MAX_RANK:
        key = operand(args[1])
        if any(map(_may_be_huge, leaves(args[1]))):
            key = f"{refer(basic_key)}({key})"
        return f"{array.name}[{key}]" + ".copy()" * result.scalar
    axes = node.details.source_axes
    if node.aliasing is Aliasing.VIEW and name != "broadcast_to" and axes is not None:
        if None not in axes and len(axes) == array.ndim:
            return array.name if name == "squeeze" else f"{array.name}.transpose({axes})"
        return f"{array.name}.reshape({operand(result.shape)})"  # only axes of size 1 come or go
    return None


def _may_be_huge(index: Any) -> bool:
    return is_expr(index) or (type(index) is int and abs(index) >= 2**62)


def _suit_cublas(*operands: Any) -> bool:
    if len(operands) != 2 or not all(type(value) is Value and value.ndim for value in operands):
        return False
    return bool(operands[0].dtype == operands[1].dtype and operands[0].dtype.kind in "fc")
