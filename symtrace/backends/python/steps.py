"""Renders a schedule as Python: a prologue that checks what fusion assumed, then each step."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.python.entry import Entry
from symtrace.backends.python.writer import Writer, dead_after, locals_of
from symtrace.backends.sites import OVERHEAD, Runner, Site
from symtrace.core.builder import wrap_indices
from symtrace.ir.program import Node, Value, walk
from symtrace.loops.fusion.hoisting import made_once
from symtrace.loops.ir.expressions import Array, Const, Expr
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.statements import Allocate, Attempt, CheckIndices, Launch, Step, ToScalar, nodes_of
from symtrace.loops.ir.storage import Storage
from symtrace.loops.schedule import Schedule


class Device(ABC):
    """What differs between the backends that have kernels."""

    @abstractmethod
    def empty(self, w: Writer, shape: str, dtype: str) -> str:
        """Code that allocates an array in C order."""

    @abstractmethod
    def strided(self, w: Writer, shape: str, dtype: str, strides: str) -> str:
        """Code that allocates an array with these strides, which leave no gaps."""

    @abstractmethod
    def write_to_scalar(self, w: Writer, value: Value) -> None:
        """`value`'s local holds a 0-d array that a kernel has filled."""

    @abstractmethod
    def launcher(self, w: Writer, kernel: Kernel, name: str) -> Callable[..., None]:
        """What the global `name` holds at first. It takes the kernel's arrays, then its arguments."""

    @abstractmethod
    def kernel_text(self, kernel: Kernel, name: str) -> str:
        """The kernel as `.source` shows it."""


class Steps:
    """A Target that has kernels hands its blocks and nodes to this."""

    def __init__(self, schedule: Schedule, device: Device) -> None:
        self._schedule, self._device = schedule, device
        self.stored = schedule.speculation.stored  # the inputs that kernels write
        self._unproved = {
            v for node in walk(schedule.program.nodes) if node.details.verify for v in node.defines()
        }
        self._kernels: dict[Kernel, str] = {}
        self._once: set[Step] = set()  # run on a loop's first iteration only
        self._scratch: dict[Storage, str] = {}

    def write_prologue(self, w: Writer, entry: Entry, checks: list[str], unfused: Callable[[], Any]) -> None:
        """Leaves a call to the `unfused` Replay unless fusion's assumptions and the `checks` hold."""
        speculation = self._schedule.speculation
        if speculation.scalars or speculation.conditions:
            holds = w.fresh("holds")
            with w.block("try:"):
                for scalar in speculation.scalars:
                    w.scalar(scalar)
                w.line(f"{holds} = {' and '.join(map(w.scalar, speculation.conditions)) or True}")
            with w.block("except Exception:"):
                w.line(f"{holds} = False")
            checks = [*checks, holds]
        if checks:
            entry.hand_over_if(w, f"not ({' and '.join(checks)})", unfused, "unfused")

    def write_node(self, w: Writer, node: Node) -> None:
        bodies = node.regions if node.op.repeats else ()
        once = [step for body in bodies for step in made_once(body, self._schedule.steps_of(body.nodes))]
        self._once.update(once)
        names = [self._locals(step)[0][0] for step in once]
        if names:
            w.line(f"{' = '.join(names)} = None")
        w.write_statement(node)
        w.delete(names)

    def write_block(self, w: Writer, nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        self._write_steps(w, self._schedule.steps_of(nodes), needed_later)

    def listings(self) -> list[str]:
        return [self._device.kernel_text(kernel, name) for kernel, name in self._kernels.items()]

    def _write_steps(self, w: Writer, steps: Sequence[Step], needed_later: Collection[Value]) -> None:
        def locals_in(step: Step) -> tuple[list[str], list[str]]:
            new, used = self._locals(step)
            return [] if step in self._once else new, used

        freed = dead_after(steps, locals_in, needed_later)
        for step, site, dead in zip(steps, self._sites(w, steps), freed, strict=True):
            is_once = step in self._once
            with w.at(site), w.block(f"if {self._is_not_made(step)}:", True) if is_once else nullcontext():
                self._write_step(w, step)
            w.delete(dead)

    def _sites(self, w: Writer, steps: Sequence[Step]) -> list[Site]:
        """An allocation is part of the launch that follows it. A node has its own site."""
        sites = [
            Site(Runner.KERNEL, self._kernel_name(w, step.kernel), nodes_of(step.statements))
            if isinstance(step, Launch)
            else OVERHEAD
            for step in steps
        ]
        for position in reversed(range(len(steps) - 1)):
            if isinstance(steps[position], Allocate):
                sites[position] = sites[position + 1]
        return sites

    def _is_not_made(self, step: Step) -> str:
        """Code for whether a later iteration has to run the first one's step. Layouts may have changed."""
        name = self._locals(step)[0][0]
        if not isinstance(step, Allocate) or step.strides is None:
            return f"{name} is None"
        return f"{name} is None or not ({self._are_c_contiguous(step, step.array) or False})"

    def _locals(self, step: Step) -> tuple[list[str], list[str]]:
        """The arrays that `step` makes, and those that it uses."""
        if isinstance(step, Node):
            return locals_of(step)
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
            self._scratch[storage] = f"scratch{len(self._scratch)}"
        return self._scratch[storage]

    def _number(self, w: Writer, number: Expr) -> str:
        return w.refer(number.value) if isinstance(number, Const) else w.scalar(number.label)

    def _write_step(self, w: Writer, step: Step) -> None:
        if isinstance(step, Node):
            w.write_node(step)
        elif isinstance(step, Allocate):
            self._write_checked_allocation(w, step)
        elif isinstance(step, Attempt):
            self._write_attempt(w, step)
        elif isinstance(step, ToScalar):
            self._device.write_to_scalar(w, step.value)
        elif isinstance(step, CheckIndices):
            arguments = f"{self._name(step.extremes)}, {step.axis}, {self._number(w, step.size)}"
            w.line(f"{w.refer(check_indices)}({arguments})")
            w.user_lines[len(w.lines)] = step.node
        else:
            arguments = ", ".join(
                [*map(self._name, step.arrays), *map(partial(self._number, w), step.arguments)]
            )
            w.line(f"{self._kernel_name(w, step.kernel)}({arguments})")

    def _write_attempt(self, w: Writer, step: Attempt) -> None:
        failed = w.assign("failed", "False")
        with w.block("try:", scoped=True):
            self._write_steps(w, step.steps, step.results)
        with w.block("except Exception:"):
            w.line(f"{failed} = True")
        with w.block(f"if {failed}:", scoped=True), w.seldom():
            w.write_in_order(step.nodes, step.results)

    def _are_c_contiguous(self, step: Allocate, *others: Array) -> str | None:
        """Code for whether C order is right for an allocation. None if that takes more to tell."""
        if step.strides and not step.strides.keeps_c_order:
            return None
        return " and ".join(f"{self._name(array)}.flags.c_contiguous" for array in (*step.to_check, *others))

    def _write_checked_allocation(self, w: Writer, step: Allocate) -> None:
        """No rule proves that a checked result has its memory to itself, so this looks, as NumPy does."""
        if step.donor is None or step.donor.label.value not in self._unproved:
            return self._write_allocation(w, step)
        donor = self._name(step.donor)
        has_one_name = f"{w.refer(sys.getrefcount)}(({donor},)[0]) == 2"  # A plain load may not count.
        with w.block(f"if {has_one_name} and {w.refer(_owns_its_memory)}({donor}):", scoped=True):
            self._write_allocation(w, step)
        with w.block("else:", scoped=True):
            self._write_allocation(w, replace(step, donor=None))

    def _write_allocation(self, w: Writer, step: Allocate) -> None:
        name, dtype = self._name(step.array), w.refer(step.array.dtype, "dtype")
        sizes = ", ".join(map(partial(self._number, w), step.array.shape))
        shape = sizes if len(step.array.shape) == 1 else f"({sizes})"
        donor, condition = step.donor and self._name(step.donor), self._are_c_contiguous(step)
        in_c_order = f"{name} = {donor or self._device.empty(w, shape, dtype)}"
        if condition == "":
            return w.line(in_c_order)
        if step.strides is None:
            return w.line(f"{in_c_order} if {condition} else {self._device.empty(w, shape, dtype)}")
        if condition:
            w.line(f"if {condition}: {in_c_order}")
        with w.block("else:", scoped=True) if condition else nullcontext():
            arguments = [f"({''.join(f'{self._number(w, size)}, ' for size in step.strides.sizes)})"]
            arguments += [f"{self._name(source)}.strides" for source in step.strides.sources]
            ask = f"{w.refer(step.strides, 'layout')}.function({', '.join(arguments)})"
            strides = w.assign("strides", ask)
            reused = f"{donor} if {donor}.strides == {strides} else " if donor else ""
            w.line(f"{name} = {reused}{self._device.strided(w, shape, dtype, strides)}")

    def _kernel_name(self, w: Writer, kernel: Kernel) -> str:
        if kernel not in self._kernels:
            self._kernels[kernel] = name = w.fresh("kernel")
            w.namespace[name] = self._device.launcher(w, kernel, name)
        return self._kernels[kernel]


def check_indices(extremes: np.ndarray[Any, Any], axis: int, size: int) -> None:
    lowest, highest = extremes.tolist()
    if lowest < -size or highest >= size:
        wrap_indices(extremes[::-1], size, axis)


def _owns_its_memory(array: Any) -> bool:
    return array.base is None and getattr(array.flags, "writeable", True)


def holds_no_byte_twice(array: Any) -> bool:
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach and array.size:
            return False
        reach += stride * (size - 1)
    return True
