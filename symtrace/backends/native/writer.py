"""Writes the native replay function, whose arrays are NumPy's and whose kernels are machine code."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from symtrace.backends import error_modes
from symtrace.backends.borders import Border
from symtrace.backends.fusing import FusingWriter
from symtrace.backends.journal import copying_pays
from symtrace.backends.native import runtime
from symtrace.backends.native.codegen.operators import supports
from symtrace.backends.native.dispatch import compiled
from symtrace.backends.native.loops.arithmetic import computes
from symtrace.backends.native.loops.running import CompiledLoop
from symtrace.backends.numpy import NumpyWriter
from symtrace.backends.replay import Replay, ReplayWriter
from symtrace.ir.op import Raises
from symtrace.ir.program import Node, Program, Value, walk
from symtrace.passes.fusion.checking import CheckingPlanner
from symtrace.passes.fusion.planning import Planner
from symtrace.passes.loops.kernel import Kernel
from symtrace.passes.loops.listing import listing
from symtrace.passes.undo_log import with_marks, with_saves
from symtrace.passes.whole_loops.listing import loop_listing
from symtrace.passes.whole_loops.planning import plan_whole
from symtrace.passes.whole_loops.steps import WholeLoop
from symtrace.primitives import effects


class NativeWriter(FusingWriter):
    planner_type = Planner

    def __init__(self, program: Program, border: Border | None = None) -> None:
        self._whole: dict[Node, WholeLoop] = {}
        self._loop_calls: dict[int, tuple[str, WholeLoop]] = {}  # by the number of the generated line
        self._masks: dict[Node, dict[Value, Value]] = {}  # for the whole loops that mark what they write
        program = with_saves(program)
        super().__init__(program, border, self.planner_type(program, supports))

    def plan_regions(self, node: Node) -> None:
        marking, masks = with_marks(node, partial(self.fresh, "mask")) or (node, {})
        if loop := plan_whole(marking, self._planner, computes):
            self._whole[node], self._masks[node] = loop, masks
        if not loop or loop.c_ordered or _prints(node) or (masks and _has_known_turns(node)):
            super().plan_regions(node)

    def write_start(self) -> None:
        self.write_error_modes()
        super().write_start()

    def write_error_modes(self) -> None:
        checking = partial(_CheckingWriter, self.program, self.border)
        self.hand_over_if(error_modes.must_report(self), checking, "checking")

    def write_node(self, node: Node) -> None:
        loop = self._whole.get(node)
        if loop is None or (self.journal and _prints(node)):  # A journal holds prints back.
            return super().write_node(node)
        checks = [
            f"({v.name}.flags.c_contiguous or {self.refer(runtime.is_in_c_order)}({v.name}))"
            for v in loop.c_ordered
        ]
        if self._masks[node] and _has_known_turns(node):
            checks.append(f"{self.refer(copying_pays)}{self.operand(([*self._masks[node]], *node.args[:3]))}")
        if not checks:
            return self._write_whole(node, loop)
        for variable in node.defines():
            self._local(variable)
        with self.block(f"if {' and '.join(checks)}:", scoped=True):
            self._write_whole(node, loop)
        with self.block("else:", scoped=True):
            super().write_node(node)

    def _write_whole(self, node: Node, loop: WholeLoop) -> None:
        for array, mask in self._masks[node].items():
            self.line(f"{mask.name} = {self.journal}.mask({array.name})")
        name = self.refer(CompiledLoop(loop), "loop")
        call = f"{name}({', '.join(map(self.operand, [*loop.values, *loop.symbols]))})"
        self.line(f"[{', '.join(map(self._local, node.results))}] = {call}" if node.results else call)
        self._loop_calls[len(self.lines)] = name, loop
        self._bind_sizes(node.sizes)

    def compiled(self) -> Replay:
        for number in self._loop_calls:
            self.user_lines.pop(number, None)  # The loop names the line inside it that raised.
        return super().compiled()

    def text(self) -> str:
        listings = (
            textwrap.indent(loop_listing(loop, name), "# ") for name, loop in self._loop_calls.values()
        )
        return "\n".join([super().text(), *(text + "\n" for text in listings)])

    def unfused(self) -> Callable[[], ReplayWriter]:
        return partial(NumpyWriter, self.program, self.border)

    def assumptions(self, stored: Collection[Value]) -> list[str]:
        checks = [f"({v.name}.flags.carray or {self.refer(runtime.can_store)}({v.name}))" for v in stored]
        if any(_may_skip_scipy(node) for node in walk(self.program.nodes)):
            checks.append(f"{self.refer(error_modes.scipy_is_quiet)}()")
        return checks

    def empty(self, shape: str, dtype: str) -> str:
        return f"{self.refer(np.empty)}({shape}, {dtype})"

    def strided(self, shape: str, dtype: str, strides: str) -> str:
        return f"{self.refer(np.ndarray)}({shape}, {dtype}, None, 0, {strides})"

    def write_to_scalar(self, value: Value) -> None:
        self.line(f"{value.name} = {value.name}[()]")

    def launcher(self, kernel: Kernel, name: str) -> Callable[..., None]:
        shared = self.namespace[f"{name}_variants"] = compiled(kernel)
        return runtime.first_call(shared, self.namespace, name)

    def kernel_text(self, kernel: Kernel, name: str) -> str:
        return listing(kernel, name)


class _CheckingWriter(NativeWriter):
    """For calls whose floating-point errors count."""

    planner_type = CheckingPlanner

    def write_error_modes(self) -> None:
        self.hand_over_if(f"{self.refer(error_modes.reporting)}().underflow", self.unfused(), "unfused")


def _prints(loop: Node) -> bool:
    return any(node.op.defer for node in walk([loop]))


def _has_known_turns(loop: Node) -> bool:
    inner = walk(loop.regions[0].nodes)
    return loop.op is effects.FORI_LOOP and not any(node.op.repeats for node in inner)


def _may_skip_scipy(node: Node) -> bool:
    """Whether it is a special function that may be fused, or dropped as dead or repeated."""
    return node.op.name.startswith("scipy.special.") and node.raises is not Raises.BY_DATA
