"""Sees that two selections have one mask, so that combining them takes no guard on their lengths."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from symtrace.ir.program import Node, Value
from symtrace.numpy_ops.indexing import GETITEM, mask_of

_REACH = 64  # nodes


def earlier_count(node: Node, nodes: Sequence[Node]) -> Any:
    """The length of `node`'s result, if the last of `nodes` picked by an equal mask. Otherwise None."""
    if node.op is not GETITEM or (mask := mask_of(node)) is None:
        return None
    recent = list(takewhile(Node.only_computes, reversed(nodes[-_REACH:])))
    makers = {n.results: n for n in recent if n.op.ufunc and type(n.results) is Value and not n.kwargs}

    def are_equal(one: Any, other: Any, depth: int = 4) -> bool:
        if type(one) is not Value or type(other) is not Value:
            return type(one) is type(other) and repr(one) == repr(other) and bool(one == other)
        if one is other or not depth or one not in makers or other not in makers:
            return one is other
        first, second = makers[one], makers[other]
        return first.op is second.op and all(map(are_equal, first.args, second.args, [depth - 1] * 3))

    selections = (n for n in recent if n.op is GETITEM and mask_of(n) and are_equal(mask_of(n), mask))
    return next((selection.results.shape[0] for selection in selections), None)
