"""Writes the replay function: a prologue that checks what fusion assumed, then each planned step."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np

from symtrace.backends.native import runtime
from symtrace.backends.native.codegen.operators import supports
from symtrace.backends.native.dispatch import compiled
from symtrace.backends.replay import ReplayWriter
from symtrace.ir.program import Node, Program, Value
from symtrace.ir.trees import leaves
from symtrace.passes.fusion.planning import Planner
from symtrace.passes.fusion.sharing import Launch
from symtrace.passes.fusion.statements import CheckIndices, Storage
from symtrace.passes.fusion.steps import Allocate, Reuse, Step, ToScalar
from symtrace.passes.loops.expressions import Array, Const, Expr
from symtrace.passes.loops.kernel import Kernel
from symtrace.passes.loops.listing import listing

_Block = tuple[Node | None, int]
"""A block of nodes, by its first node and its length."""


class NativeWriter(ReplayWriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._planner = Planner(program, supports)
        self._plans: dict[_Block, list[Step]] = {}
        self._kernels: dict[Kernel, str] = {}
        self._scratch: dict[Storage, str] = {}
        # The prologue comes first but checks what all the plans assume, so they are made now.
        tentative = self.tentative_nodes()
        rest = program.nodes[len(tentative) :]
        results = {value for value in leaves(program.result) if type(value) is Value}
        self._plan(tentative, results.union(*(node.reads() for node in rest)))
        self._plan(rest, results)

    def _plan(self, nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        self._plans[_block(nodes)] = self._planner.plan(nodes, needed_later)
        for region in (region for node in nodes for region in node.regions):
            self._plan(region.nodes, {value for value in region.results if type(value) is Value})

    def write_start(self) -> None:
        program, speculation = self.program, self._planner.speculation
        exact = cache(lambda: ReplayWriter(program).finish().function)
        hand_over = f"return {self.refer(exact, 'numpy_backend')}()({self.arguments})"
        modes, default = (
            self.refer(runtime.current_modes, "modes"),
            self.refer(runtime.DEFAULT_MODES, "default"),
        )
        checks = [f"({modes}() is {default} or {self.refer(runtime.errors_are_quiet)}())"]
        checks += [f"{value.name}.flags.c_contiguous" for value in speculation.c_ordered]
        for name in (value.name for value in speculation.stored):
            checks.append(f"({name}.flags.carray or {self.refer(runtime.can_store)}({name}))")
        if speculation.scalars or speculation.conditions:
            holds = self.fresh("holds")
            with self.block("try:"):
                for scalar in speculation.scalars:
                    self.scalar(scalar)
                self.line(f"{holds} = {' and '.join(map(self.scalar, speculation.conditions)) or True}")
            with self.block("except Exception:"):
                self.line(f"{holds} = False")
            checks.append(holds)
        with self.block(f"if not ({' and '.join(checks)}):"):
            self.line(hand_over)

    def write_nodes(self, nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        steps = self._plans[_block(nodes)]
        kept = {value.name for value in needed_later}
        made: set[str] = set()
        last_use: dict[str, int] = {}
        for position, step in enumerate(steps):
            new, used = self._locals(step)
            made.update(new)
            last_use.update(dict.fromkeys([*new, *used], position))
            if isinstance(step, Node) and step.op.name == "fork":
                kept.update(used)  # Another thread may be using them.
        dead: dict[int, list[str]] = {}
        for name, position in last_use.items():
            if name in made and name not in kept:
                dead.setdefault(position, []).append(name)
        for position, step in enumerate(steps):
            self._write_step(step)
            if position in dead:
                self.line(f"del {', '.join(dead[position])}")

    def _locals(self, step: Step) -> tuple[list[str], list[str]]:
        """The arrays that `step` makes, and those that it uses."""
        if isinstance(step, Node):
            new = [value.name for value in step.defines() if type(value) is Value and not value.scalar]
            return new, [value.name for value in step.reads()]
        if isinstance(step, Allocate):
            return [self._name(step.array)], [self._name(step.like)] if step.like else []
        if isinstance(step, Reuse):
            return [self._name(step.array)], [self._name(step.donor)]
        if isinstance(step, ToScalar):
            return [], [step.value.name]
        return [], list(map(self._name, step.arrays if isinstance(step, Launch) else [step.extremes]))

    def _name(self, array: Array) -> str:
        storage: Storage = array.label
        if storage.value is not None:
            return storage.value.name
        if storage not in self._scratch:
            self._scratch[storage] = self.fresh("scratch")
        return self._scratch[storage]

    def _number(self, number: Expr) -> str:
        return self.refer(number.value) if isinstance(number, Const) else self.scalar(number.label)

    def _write_step(self, step: Step) -> None:
        if isinstance(step, Node):
            self.write_node(step)
        elif isinstance(step, Allocate):
            self._write_allocation(step)
        elif isinstance(step, Reuse):
            self.line(f"{self._name(step.array)} = {self._name(step.donor)}")
        elif isinstance(step, ToScalar):
            self.line(f"{step.value.name} = {step.value.name}[()]")
        elif isinstance(step, CheckIndices):
            arguments = f"{self._name(step.extremes)}, {step.axis}, {self._number(step.size)}"
            self.line(f"{self.refer(runtime.check_indices)}({arguments})")
            self.user_lines[len(self.lines)] = step.node.line
        else:
            arguments = ", ".join([*map(self._name, step.arrays), *map(self._number, step.arguments)])
            self.line(f"{self._kernel_name(step.kernel)}({arguments})")

    def _write_allocation(self, step: Allocate) -> None:
        array, dtype = step.array, self.refer(step.array.dtype, "dtype")
        if step.like is not None:
            like = self._name(step.like) + f".transpose{step.axes}" * (list(step.axes) != sorted(step.axes))
            self.line(f"{self._name(array)} = {self.refer(np.empty_like)}({like}, {dtype})")
        else:
            sizes = ", ".join(map(self._number, array.shape))
            shape = sizes if len(array.shape) == 1 else f"({sizes})"
            self.line(f"{self._name(array)} = {self.refer(np.empty)}({shape}, {dtype})")

    def _kernel_name(self, kernel: Kernel) -> str:
        if kernel not in self._kernels:
            self._kernels[kernel] = name = self.fresh("kernel")
            shared = self.namespace[f"{name}_variants"] = compiled(kernel)
            self.namespace[name] = runtime.first_call(shared, self.namespace, name)
        return self._kernels[kernel]

    def text(self) -> str:
        """The function, then each kernel as a comment."""
        listings = (listing(kernel, name) for kernel, name in self._kernels.items())
        return "\n".join([super().text(), *(textwrap.indent(text, "# ") + "\n" for text in listings)])


def _block(nodes: Sequence[Any]) -> _Block:
    return nodes[0] if nodes else None, len(nodes)
