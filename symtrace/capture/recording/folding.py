"""Work on constant arrays is done once, while tracing."""

import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from symtrace.core.operands import untraced
from symtrace.ir.op import Aliasing
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Buffer, Node, Value
from symtrace.ir.trees import map_leaves
from symtrace.symbolic.expressions import is_expr

MAX_ELEMENTS = 2**18  # a larger constant would cost more to keep than to compute
# As quick to make as to copy, and a kernel needs no memory for them. They fold only as operands.
_CHEAP = {"zeros", "ones", "full", "zeros_like", "ones_like", "full_like", "arange", "tri", "eye"}


class NotConstant(Exception):
    pass


class Constants:
    """The Values whose contents depend on no input, for as long as nothing writes to them."""

    def __init__(self) -> None:
        self._contents: dict[Value, Callable[[], Any]] = {}
        self.written: set[Buffer] = set()

    def __len__(self) -> int:
        return len(self._contents)

    def add(self, value: Value, contents: Any) -> None:
        self._contents[value] = lambda: contents

    def holds(self, value: Value) -> bool:
        return value in self._contents and self.written.isdisjoint(value.buffers)

    def get(self, value: Value) -> Any:
        return self._contents[value]() if self.holds(value) else None

    def can_run(self, node: Node) -> bool:
        if node.args and type(node.args[0]) is Value and node.args[0] not in self._contents:
            return False  # the usual answer, found quickly
        if node.op.effect or node.op.custom or node.op.sees_layout or node.writes or "empty" in node.op.name:
            return False
        return not any(
            not self.holds(operand) if type(operand) is Value else is_expr(operand) or type(operand) is Path
            for operand in node.operands()
        )

    def run(self, node: Node) -> Any:
        """The node's result. Raises NotConstant if it would warn or raise, which each replay must do."""
        args, kwargs = map_leaves(
            lambda v: self._contents[v]() if type(v) is Value else v, (node.args, node.kwargs)
        )
        try:
            with untraced("error"), np.errstate(all="raise"), _scipy_raising(node):
                return node.op.reference(*args, **kwargs)
        except Exception:
            raise NotConstant from None

    def stays_a_node(self, node: Node) -> bool:
        return node.op.name in _CHEAP or node.aliasing is not Aliasing.FRESH

    def remember(self, node: Node) -> None:
        """Note how to compute the result of a node that was recorded all the same."""
        result = node.results
        if type(result) is Value and result.dtype != OBJECT and is_small(result.shape):
            self._contents[result] = cache(lambda: self.run(node))


def _scipy_raising(node: Node) -> AbstractContextManager[Any]:
    special = sys.modules.get("scipy.special") if node.op.name.startswith("scipy.") else None
    return special.errstate(all="raise") if special else nullcontext()


def is_small(shape: tuple[Any, ...]) -> bool:
    return all(type(size) is int for size in shape) and math.prod(shape) <= MAX_ELEMENTS
