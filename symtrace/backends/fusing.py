"""Writes a kernel backend's replay: a prologue that checks what fusion assumed, then each planned step."""

from __future__ import annotations

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from symtrace.backends.borders import Border
from symtrace.backends.replay import ReplayWriter
from symtrace.ir.program import Node, Program, Value
from symtrace.ir.trees import leaves
from symtrace.passes.fusion.hoisting import made_once
from symtrace.passes.fusion.planning import Planner
from symtrace.passes.fusion.sharing import Launch
from symtrace.passes.fusion.statements import CheckIndices, Storage
from symtrace.passes.fusion.steps import Allocate, Attempt, Step, ToScalar
from symtrace.passes.loops.expressions import Array, Const, Expr
from symtrace.passes.loops.kernel import Kernel
from symtrace.primitives import effects

_Block = tuple[Node | None, int]
"""A block of nodes, by its first node and its length."""


class FusingWriter(ReplayWriter, ABC):
    def __init__(self, program: Program, border: Border | None, planner: Planner) -> None:
        super().__init__(program, border)
        self._planner = planner
        self._plans: dict[_Block, list[Step]] = {}
        self._kernels: dict[Kernel, str] = {}
        self._once: set[Step] = set()  # run on a loop's first turn only
        self._scratch: dict[Storage, str] = {}
        # The prologue comes first but checks what all the plans assume, so they are made now.
        tentative = self.tentative_nodes()
        rest = program.nodes[len(tentative) :]
        results = {value for value in leaves(program.result) if type(value) is Value}
        self._plan(tentative, results.union(*(node.reads() for node in rest)))
        self._plan(rest, results)

    @abstractmethod
    def unfused(self) -> Callable[[], ReplayWriter]:
        """Makes the writer of the replay that takes the calls for which fusion's assumptions fail."""

    @abstractmethod
    def assumptions(self, stored: Collection[Value]) -> list[str]:
        """Code for what this backend's kernels take for granted, given that they write to `stored`."""

    @abstractmethod
    def empty(self, shape: str, dtype: str) -> str:
        """Code that allocates an array in C order."""

    @abstractmethod
    def strided(self, shape: str, dtype: str, strides: str) -> str:
        """Code that allocates an array with these strides, which leave no gaps."""

    @abstractmethod
    def write_to_scalar(self, value: Value) -> None:
        """`value`'s local holds a 0-d array that a kernel has filled."""

    @abstractmethod
    def launcher(self, kernel: Kernel, name: str) -> Callable[..., None]:
        """What the global `name` holds at first. It takes the kernel's arrays, then its arguments."""

    @abstractmethod
    def kernel_text(self, kernel: Kernel, name: str) -> str:
        """The kernel as `.source` shows it."""

    def _plan(self, nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        self._plans[_block(nodes)] = self._planner.plan(nodes, needed_later)
        for node in nodes:
            self.plan_regions(node)

    def plan_regions(self, node: Node) -> None:
        for region in node.regions:
            self._plan(region.nodes, {value for value in region.results if type(value) is Value})

    def write_start(self) -> None:
        super().write_start()
        speculation = self._planner.speculation
        checks = self.assumptions(speculation.stored)
        if speculation.scalars or speculation.conditions:
            holds = self.fresh("holds")
            with self.block("try:"):
                for scalar in speculation.scalars:
                    self.scalar(scalar)
                self.line(f"{holds} = {' and '.join(map(self.scalar, speculation.conditions)) or True}")
            with self.block("except Exception:"):
                self.line(f"{holds} = False")
            checks.append(holds)
        if checks:
            self.hand_over_if(f"not ({' and '.join(checks)})", self.unfused(), "unfused")

    def write_node(self, node: Node) -> None:
        bodies = node.regions if node.op.repeats and node.origin is None else ()
        once = [step for body in bodies for step in made_once(body, self._plans[_block(body.nodes)])]
        self._once.update(once)
        names = [self._locals(step)[0][0] for step in once]
        if names:
            self.line(f"{' = '.join(names)} = None")
        super().write_node(node)
        if names:
            self.line(f"del {', '.join(names)}")

    def write_nodes(self, nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        is_planned = not nodes or nodes[0].origin is None  # The pieces of a call that did not fuse are not.
        self._write_steps(self._plans[_block(nodes)] if is_planned else nodes, needed_later)

    def _write_steps(self, steps: Sequence[Step], needed_later: Collection[Value]) -> None:
        kept = {value.name for value in needed_later}
        made: set[str] = set()
        last_use: dict[str, int] = {}
        for position, step in enumerate(steps):
            new, used = self._locals(step)
            made.update(() if step in self._once else new)
            last_use.update(dict.fromkeys([*new, *used], position))
            if isinstance(step, Node) and step.op is effects.FORK:
                kept.update(used)  # Another thread may be using them.
        dead: dict[int, list[str]] = {}
        for name, position in last_use.items():
            if name in made and name not in kept:
                dead.setdefault(position, []).append(name)
        for position, step in enumerate(steps):
            if step in self._once:
                with self.block(f"if {self._is_not_made(step)}:", scoped=True):
                    self._write_step(step)
            else:
                self._write_step(step)
            if position in dead:
                self.line(f"del {', '.join(dead[position])}")

    def _is_not_made(self, step: Step) -> str:
        """Code for whether this turn has to run a step that the first one ran. Layouts may have changed."""
        name = self._locals(step)[0][0]
        if not isinstance(step, Allocate) or step.strides is None:
            return f"{name} is None"
        return f"{name} is None or not ({self._are_c_contiguous(step, step.array) or False})"

    def _locals(self, step: Step) -> tuple[list[str], list[str]]:
        """The arrays that `step` makes, and those that it uses."""
        if isinstance(step, Node):
            new = [value.name for value in step.defines() if type(value) is Value and not value.scalar]
            return new, [value.name for value in step.reads()]
        if isinstance(step, Allocate):
            arrays = [*filter(None, [step.donor]), *(step.strides.sources if step.strides else ())]
            return [self._name(step.array)], list(map(self._name, arrays))
        if isinstance(step, Attempt):
            used = [value.name for node in step.nodes for value in node.reads()]
            return [value.name for value in step.results if not value.scalar], used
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
        elif isinstance(step, Attempt):
            self._write_attempt(step)
        elif isinstance(step, ToScalar):
            self.write_to_scalar(step.value)
        elif isinstance(step, CheckIndices):
            arguments = f"{self._name(step.extremes)}, {step.axis}, {self._number(step.size)}"
            self.line(f"{self.refer(check_indices)}({arguments})")
            self.user_lines[len(self.lines)] = step.node
        else:
            arguments = ", ".join([*map(self._name, step.arrays), *map(self._number, step.arguments)])
            self.line(f"{self._kernel_name(step.kernel)}({arguments})")

    def _write_attempt(self, step: Attempt) -> None:
        failed = self.assign("failed", "False")
        with self.block("try:", scoped=True):
            self._write_steps(step.steps, step.results)
        with self.block("except Exception:"):
            self.line(f"{failed} = True")
        with self.block(f"if {failed}:", scoped=True):
            super().write_nodes(step.nodes, step.results)

    def _are_c_contiguous(self, step: Allocate, *others: Array) -> str | None:
        """Code for whether C order is right for an allocation. None if that takes more to tell."""
        if step.strides and not step.strides.keeps_c_order:
            return None
        return " and ".join(f"{self._name(array)}.flags.c_contiguous" for array in (*step.to_check, *others))

    def _write_allocation(self, step: Allocate) -> None:
        name, dtype = self._name(step.array), self.refer(step.array.dtype, "dtype")
        sizes = ", ".join(map(self._number, step.array.shape))
        shape = sizes if len(step.array.shape) == 1 else f"({sizes})"
        donor, condition = step.donor and self._name(step.donor), self._are_c_contiguous(step)
        in_c_order = f"{name} = {donor or self.empty(shape, dtype)}"
        if condition == "":
            return self.line(in_c_order)
        if step.strides is None:
            return self.line(f"{in_c_order} if {condition} else {self.empty(shape, dtype)}")
        if condition:
            self.line(f"if {condition}: {in_c_order}")
        with self.block("else:", scoped=True) if condition else nullcontext():
            arguments = [f"({''.join(f'{self._number(size)}, ' for size in step.strides.sizes)})"]
            arguments += [f"{self._name(source)}.strides" for source in step.strides.sources]
            ask = f"{self.refer(step.strides, 'layout')}.function({', '.join(arguments)})"
            strides = self.assign("strides", ask)
            reused = f"{donor} if {donor}.strides == {strides} else " if donor else ""
            self.line(f"{name} = {reused}{self.strided(shape, dtype, strides)}")

    def _kernel_name(self, kernel: Kernel) -> str:
        if kernel not in self._kernels:
            self._kernels[kernel] = name = self.fresh("kernel")
            self.namespace[name] = self.launcher(kernel, name)
        return self._kernels[kernel]

    def text(self) -> str:
        """The function, then each kernel as a comment."""
        listings = (self.kernel_text(kernel, name) for kernel, name in self._kernels.items())
        return "\n".join([super().text(), *(textwrap.indent(text, "# ") + "\n" for text in listings)])


def _block(nodes: Sequence[Any]) -> _Block:
    return nodes[0] if nodes else None, len(nodes)


def check_indices(extremes: np.ndarray[Any, Any], axis: int, size: int) -> None:
    lowest, highest = extremes.tolist()
    if lowest < -size or highest >= size:
        index = highest if highest >= size else lowest
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")


def holds_no_byte_twice(array: Any) -> bool:
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach and array.size:
            return False
        reach += stride * (size - 1)
    return True
