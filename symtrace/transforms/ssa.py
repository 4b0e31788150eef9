"""Puts nodes in single-assignment form, so that a pass may define a name again, and assign to variables.

`let` gives a name a meaning until the end of its region. `assign` changes that meaning from inside a region,
which makes the name a result of each branch and a carry of each loop between the two.
"""

import dataclasses
import itertools
import re
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from symtrace.core import effects
from symtrace.ir.op import Op, Raises
from symtrace.ir.program import Node, Region, Value, walk
from symtrace.ir.trees import map_leaves
from symtrace.symbolic.env import SIZE_RANGE, Role, ShapeEnv
from symtrace.symbolic.expressions import Expr, as_expr, is_constant, is_expr, type_of, value_of
from symtrace.symbolic.intervals import Interval
from symtrace.transforms.freezing.rewriting import substitute

LET = Op("let", lambda *values: values, raises=Raises.NEVER)
"""Its results are names, and its arguments their values. Its `sizes` are those that `assign` may change."""

ASSIGN = Op("assign", lambda names, values: None, raises=Raises.NEVER)
"""Takes a list of names, and one of their new values."""

Sizes = dict[Expr, tuple[Value, int]]


class Renamer:
    """New symbols are made in `env`. With `keeps_names`, a definition gets a new name only if it must."""

    def __init__(self, env: ShapeEnv, keeps_names: bool = False) -> None:
        self._env, self._keeps_names = env, keeps_names
        self._meanings: ChainMap[Any, Any] = ChainMap()
        self._parts = self._meanings.new_child()  # of expressions, rewritten with the present meanings
        self._names = (f"s{number}" for number in itertools.count())
        self._varying: dict[Any, Sizes] = {}

    def read(self, tree: Any) -> Any:
        return map_leaves(self._leaf, tree)

    def _leaf(self, leaf: Any) -> Any:
        if type(leaf) is Value:
            return self._meanings.get(leaf, leaf)
        if not is_expr(leaf):
            return leaf
        expr = substitute(leaf, self._parts)  # type: ignore[arg-type]
        return value_of(expr) if is_constant(expr) else expr

    def bind(self, name: Any, meaning: Any) -> None:
        if is_expr(name) and name in self._parts:
            self._parts = self._meanings.new_child()
        self._meanings[name] = as_expr(meaning) if is_expr(name) else meaning

    def _assign(self, name: Any, value: Any) -> None:
        self.bind(name, value)
        for symbol, (_, axis) in self._varying.get(name, {}).items():
            self.bind(symbol, value.shape[axis])

    def _symbol(self, old: Expr, bounds: Interval | None, is_variable: bool) -> Expr:
        if self._keeps_names and not is_variable and old in self._env.roles:
            return old
        name = re.sub(r"#.*|'+\d*$", "", old.name) or "n"
        name += "#" * self._keeps_names
        return self._env.new_symbol(name, type_of(old), Role.RUN_TIME, None, bounds).expr

    def _define(self, names: Sequence[Any], sizes: Sizes, are_variables: bool = False) -> Sizes:
        for symbol in sizes:
            self.bind(symbol, self._symbol(symbol, SIZE_RANGE, are_variables))
        for name in names:
            if type(name) is Value:
                shape = self.read(name.shape)
                is_kept = self._keeps_names and not are_variables and shape == name.shape
                self.bind(
                    name, name if is_kept else dataclasses.replace(name, name=next(self._names), shape=shape)
                )
            elif name not in sizes:  # One that is never negative stands for a bool.
                self.bind(
                    name, self._symbol(name, Interval(0, 1) if name.is_nonnegative else None, are_variables)
                )
        return {self._leaf(symbol): self.read(source) for symbol, source in sizes.items()}

    def _define_with(
        self, names: Sequence[Any], sizes: Sizes, variables: list[Any]
    ) -> tuple[list[Any], Sizes]:
        varying = {symbol: source for name in variables for symbol, source in self._varying[name].items()}
        made = self._define(names, sizes) | self._define(variables, varying, are_variables=True)
        return self.read([*names, *variables]), made

    def block(self, nodes: Sequence[Node]) -> list[Node]:
        made = []
        for node in nodes:
            if node.op is LET:
                for name in node.results:
                    self._varying[name] = {s: source for s, source in node.sizes.items() if source[0] is name}
                for name, value in zip(node.results, self.read(node.args), strict=False):
                    self._assign(name, value)
            elif node.op is ASSIGN:
                for name, value in zip(node.args[0], self.read(node.args[1]), strict=True):
                    self._assign(name, value)
            elif node.regions and type(node.results) is list:
                made.append(self._control(node))
            elif (call := self._call(node)) is not None:
                made.append(call)
        return made

    def _call(self, node: Node) -> Node | None:
        args, kwargs, writes = self.read((node.args, node.kwargs, node.writes))
        guard = node.guard
        if node.op is effects.SCALAR and not is_expr(args[0]):
            return None
        if guard is not None and not self._keeps_names:
            args = (as_expr(args[0]),) if guard.expr is not None else args
            guard = dataclasses.replace(
                guard, condition=args[0] if guard.expr is not None else guard.condition
            )
        details = node.details.with_sizes(self._leaf)
        sizes = self._define(node.defines(), node.sizes)
        results = self.read(node.results)
        changes = {"args": args, "kwargs": kwargs, "results": results, "writes": writes, "sizes": sizes}
        return dataclasses.replace(node, guard=guard, details=details, **changes)

    def _control(self, node: Node) -> Node:
        inside = list(walk([node]))
        local = {name for inner in inside if inner.op is LET for name in inner.results}
        assigned = (name for inner in inside if inner.op is ASSIGN for name in inner.args[0])
        variables = [name for name in dict.fromkeys(assigned) if name not in local]
        carried = variables if node.op.repeats else []
        args, regions, outer = self.read((*node.args, *carried)), [], self._meanings
        for region in node.regions:
            self._meanings = outer.new_child()
            self._parts = self._meanings.new_child()
            parameters, sizes = self._define_with(region.parameters, region.sizes, carried)
            nodes, is_test = self.block(region.nodes), node.op.repeats and region is not node.regions[-1]
            results = self.read([*region.results, *([] if is_test else variables)])
            regions.append(Region(parameters, nodes, results, sizes))
        self._meanings, self._parts = outer, outer.new_child()
        results, sizes = self._define_with(node.results, node.sizes, variables)
        return dataclasses.replace(
            node, args=args, results=results, writes=(), sizes=sizes, regions=tuple(regions)
        )
