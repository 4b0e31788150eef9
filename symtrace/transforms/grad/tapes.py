"""Keeps values from each run of a region, in arrays that have a row for each."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.shapes import Shape, larger, product
from symtrace.core.table import OPS
from symtrace.ir.program import Node, Value, symbols_in
from symtrace.ir.rewriting import made_in
from symtrace.symbolic.arithmetic import is_total
from symtrace.symbolic.expressions import is_expr, type_of
from symtrace.symbolic.scalars import is_number
from symtrace.transforms.fragments import assign, branch, emitting, let, variable


class Stack:
    """An array of rows. With no `capacity` it is a variable, which doubles when it is full."""

    def __init__(self, b: Builder, row: Shape, dtype: np.dtype[Any], capacity: Any = None) -> None:
        self._b, self._grows = b, capacity is None
        self.array = b.empty((0 if self._grows else capacity, *row), dtype)
        if self._grows:
            self.array = variable(b, self.array, [True, *(False for _ in row)], self.array)

    def put(self, position: Any, value: Any, length: Any = None) -> None:
        """One row, or so many."""
        b, needed, (capacity, *row) = self._b, position + (1 if length is None else length), self.array.shape
        if self._grows:
            with emitting(b, []) as growing:
                b.store(bigger := b.empty((2 * needed, *row), self.array.dtype), 0, self.array, capacity)
                assign(b, [self.array], [bigger])
            branch(b, needed > capacity, growing, [])
        b.store(self.array, position, value, length)


def counter(b: Builder) -> Any:
    """An integer variable that starts at 0."""
    let(b, [count := b.symbol(int)], [0])
    return count


class Scope:
    """The place ahead of some nodes where their stacks are declared."""

    def __init__(self, b: Builder, nodes: Sequence[Node]) -> None:
        self.declarations: list[Node] = []
        self._b, self._facts, self.inner = b, b.env.facts, made_in(*nodes)

    @contextlib.contextmanager
    def declaring(self) -> Iterator[None]:
        env = self._b.env
        facts, env.facts = env.facts, self._facts
        with emitting(self._b, self.declarations):
            yield
        env.facts = facts

    def knows(self, *sizes: Any) -> bool:
        """Whether they can be worked out here, where a division that a branch protects could fail."""
        if not self.inner.isdisjoint(symbols_in(sizes)):
            return False
        with self.declaring():
            return all(is_total(self._b.env, size) for size in sizes if is_expr(size))


class Tape:
    """The rows for one region. `counts` are those of the loops around it, if the scope can tell them."""

    def __init__(
        self,
        b: Builder,
        scope: Scope,
        position: Any,
        counts: tuple[Any, ...] | None,
        is_at_scope: bool = False,
    ) -> None:
        self._b, self.scope, self.position, self.counts = b, scope, position, counts
        self.is_at_scope = (
            is_at_scope  # no branch stands between, so whatever the loop needs can be worked out
        )

    def _stack(self, row: Shape, dtype: Any) -> Stack:
        b = self._b
        with self.scope.declaring():
            row, counts = (tuple(larger(b.held(n), 0) for n in own) for own in (row, self.counts or ()))
            return Stack(b, row, np.dtype(dtype), None if self.counts is None else product(counts))

    def keep(self, name: Any) -> tuple[list[Node], list[Node]]:
        """The nodes that save a Value or a symbol, and those that define it again once its sizes are."""
        b, saving, restoring = self._b, list[Node](), list[Node]()
        held = b.held(name)
        if type(name) is Value and not self.scope.knows(*name.shape):
            return self._keep_ragged(held)
        stack = self._stack(*((name.shape, name.dtype) if type(name) is Value else ((), type_of(name))))
        with emitting(b, saving):
            stack.put(self.position, held)
        with emitting(b, restoring):
            is_view = type(name) is Value and not name.scalar
            value = stack.array.at(0, self.position) if is_view else b.element(stack.array, self.position)
            value = value if type(name) is Value else b.apply(OPS["item"], value)
            let(b, [name], [larger(value, 0) if is_number(value) and name.is_nonnegative else value])
        return saving, restoring

    def _keep_ragged(self, array: Array) -> tuple[list[Node], list[Node]]:
        b, offset = self._b, self._b.symbol(int)
        with self.scope.declaring():
            stack, top = Stack(b, (), array.dtype), counter(b)
        saving, restoring = self.keep(offset.expr)
        with emitting(b, []) as first:
            let(b, [offset], [top])
            stack.put(offset, array.flat(), array.size)
            assign(b, [top], [offset + array.size])
        with emitting(b, restoring):
            let(b, [array], [stack.array.slice(0, offset, array.size).reshape(*array.shape)])
        return first + saving, restoring
