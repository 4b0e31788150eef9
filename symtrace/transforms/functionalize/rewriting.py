"""Gives each write a new Value. A write to a view goes up to its root; views come down again when read."""

import dataclasses
import itertools
from collections.abc import Collection
from typing import Any

from symtrace.core import effects
from symtrace.ir.details import NO_DETAILS, Details
from symtrace.ir.op import Aliasing, Op, pure_form_of
from symtrace.ir.program import Buffer, Node, Program, Region, Value
from symtrace.ir.trees import leaves, map_leaves
from symtrace.recorder import Line
from symtrace.symbolic.expressions import ZERO, relation
from symtrace.transforms.functionalize.functional_ops import (
    REACHED,
    changed_parent,
    is_invertible,
    stores_in_itself,
    targets_of,
)
from symtrace.transforms.functionalize.layout import Layouts
from symtrace.transforms.functionalize.memory import Aliases, Contents, is_array, refuse, refuse_overlap


class Rewriter:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.written = program.written_buffers()
        self.aliases, self.layouts, self.now = Aliases(program), Layouts(program), Contents()
        self.nodes: list[Node] = []
        self.line = program.line
        self.written_at: dict[Value, Line] = {}
        self.written_by_name: set[Value] = set()  # roots that are written other than through a flag
        self.reported: Collection[Value] = ()  # roots whose every change is followed by a REACHED node
        self.assumed: dict[Value, tuple[frozenset[Value], Line]] = {}  # by the view that needs it
        self.numbers = itertools.count()

    def can_change(self, item: Any) -> bool:
        return is_array(item) and not self.written.isdisjoint(item.buffers)

    def like(self, value: Value, buffers: tuple[Buffer, ...] = ()) -> Value:
        return Value(f"p{next(self.numbers)}", value.shape, value.dtype, False, (*buffers, Buffer()))

    def emit(
        self,
        op: Op,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        shape: tuple[Any, ...],
        details: Details = NO_DETAILS,
    ) -> Value:
        is_view = op.name in ("transpose", "flip", "reshape")
        result = self.like(args[0], args[0].buffers if is_view else ())
        result.shape = shape
        aliasing = Aliasing.MAYBE if op.name == "reshape" else Aliasing.VIEW if is_view else op.aliasing
        self.nodes.append(Node(op, args, kwargs, result, self.line, aliasing, details=details))
        return result

    def read(self, tree: Any) -> Any:
        return map_leaves(lambda leaf: self.latest(leaf) if is_array(leaf) else leaf, tree)

    def latest(self, value: Value) -> Value:
        value, now = self.aliases.name(value), self.now
        view = self.aliases.views.get(value)
        if view is None and value in now.unknown:
            refuse_overlap(now.unknown[value], f"an array that is used at {self.line}")
        if view is not None and (parent := self.latest(view.args[0])) is not now.made_from.get(value):
            now.latest[value], now.made_from[value] = self.like(value, parent.buffers), parent
            args = (parent, *view.args[1:])
            self.nodes.append(dataclasses.replace(view, args=args, results=now.latest[value]))
        return now.latest.get(value, value)

    def write(self, value: Value, contents: Value) -> None:
        value, now = self.aliases.name(value), self.now
        if (view := self.aliases.views.get(value)) is not None:
            parent = changed_parent(view, lambda: self.latest(view.args[0]), contents, self.emit)
            self.write(view.args[0], parent)
            now.made_from[value] = parent
        else:
            self.written_at.setdefault(value, self.line)
            self.written_by_name.add(value)
            self.nodes += self.report(value, contents)
            for other in self.flagged(value):
                self.written_at.setdefault(other, self.line)
                self.follow(other, value, contents, self.report(other, contents))
            for other in self.aliases.overlaps[value]:
                if self.aliases.sameness(value, other) is not None:
                    continue
                if other in self.program.inputs and value not in self.program.inputs:
                    refuse_overlap(self.line, self.program.inputs[other].label)
                now.unknown.setdefault(other, self.line)
        now.latest[value] = contents

    def report(self, root: Value, contents: Value) -> list[Node]:
        return [Node(REACHED, (root, contents), {}, None, self.line)] if root in self.reported else []

    def flagged(self, root: Value) -> list[Value]:
        """The roots in scope that may be this very array."""
        others = (other for other in self.aliases.overlaps[root] if other in self.now.latest)
        return sorted((other for other in others if self.aliases.sameness(root, other) is not None), key=repr)

    def follow(self, other: Value, root: Value, contents: Value, then: list[Node]) -> None:
        """If `other` is `root` at run time, it takes these contents, and `then` runs."""
        before, condition = self.now.latest[other], relation(self.aliases.sameness(root, other), "!=", ZERO)
        self.now.latest[other] = after = self.like(other, (*contents.buffers, *before.buffers))
        branches = Region([], then, [contents]), Region([], [], [before])
        self.nodes.append(
            Node(effects.COND, (condition,), {}, [after], self.line, Aliasing.UNKNOWN, regions=branches)
        )

    def call(self, node: Node) -> None:
        if (
            node.writes
            and type(node.args[-1]) is Value
            and stores_in_itself(node, self.aliases.views.get(node.args[-1]))
        ):
            return
        made = dataclasses.replace(node, args=self.read(node.args), kwargs=self.read(node.kwargs))
        self.nodes.append(made)
        if node.writes:
            targets = targets_of(node)
            if targets is None:
                remedy = "Use a form that returns a new array, and assign that."
                refuse(f"{node.op.name} changes an argument in its own way", node.line, remedy)
            made.op, made.aliasing, made.writes = pure_form_of(node.op), Aliasing.FRESH, ()
            made.results = map_leaves(self.like, targets)
            for target, contents in zip(node.writes, leaves(made.results), strict=True):
                self.write(target, contents)
            return
        results = list(filter(self.can_change, node.defines()))
        if results and self.is_view(node):
            self.aliases.views[node.results] = node
            self.now.latest[node.results], self.now.made_from[node.results] = node.results, made.args[0]
            return
        sources = list(filter(is_array, node.reads()))
        for result in results:
            self.define(result)
            if node.aliasing is not Aliasing.FRESH:
                self.aliases.may_lie_in(result, sources if node.aliasing is Aliasing.UNKNOWN else sources[:1])
                self.aliases.link(result, results)

    def define(self, root: Value) -> None:
        self.now.latest[root] = root
        self.now.unknown.pop(root, None)

    def is_view(self, node: Node) -> bool:
        if node.aliasing is Aliasing.MAYBE and (inputs := self.layouts.gives_view(node)) is not None:
            self.assumed[node.results] = inputs, node.line
            return True
        # A key that holds an array could pick other elements by the time it is used again.
        return is_invertible(node) and not any(map(self.can_change, leaves((node.args[1:], node.kwargs))))
