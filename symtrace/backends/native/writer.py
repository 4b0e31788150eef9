"""Writes the native replay function, whose arrays are NumPy's and whose kernels are machine code."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from symtrace.backends import error_modes
from symtrace.backends.borders import Border
from symtrace.backends.fusing import FusingWriter
from symtrace.backends.native import runtime
from symtrace.backends.native.codegen.operators import supports
from symtrace.backends.native.dispatch import compiled
from symtrace.backends.native.loops.arithmetic import computes
from symtrace.backends.native.loops.running import CompiledLoop
from symtrace.backends.replay import Replay, ReplayWriter
from symtrace.ir.program import Node, Program, Value
from symtrace.passes.fusion.planning import Planner
from symtrace.passes.loops.kernel import Kernel
from symtrace.passes.loops.listing import listing
from symtrace.passes.whole_loops.listing import loop_listing
from symtrace.passes.whole_loops.planning import plan_whole
from symtrace.passes.whole_loops.steps import WholeLoop


class NativeWriter(FusingWriter):
    def __init__(self, program: Program, border: Border | None = None) -> None:
        self._whole: dict[Node, WholeLoop] = {}
        self._loop_calls: dict[int, tuple[str, WholeLoop]] = {}  # by the number of the generated line
        super().__init__(program, border, Planner(program, supports, libm=True))

    def plan_regions(self, node: Node) -> None:
        if loop := plan_whole(node, self._planner, computes):
            self._whole[node] = loop
        else:
            super().plan_regions(node)

    def write_node(self, node: Node) -> None:
        if node not in self._whole:
            return super().write_node(node)
        loop = self._whole[node]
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
        return partial(ReplayWriter, self.program, self.border)

    def assumptions(self, stored: Collection[Value]) -> list[str]:
        modes = self.refer(error_modes.current_modes, "modes")
        default = self.refer(error_modes.DEFAULT_MODES, "default")
        return [
            f"({modes}() is {default} or {self.refer(error_modes.errors_are_quiet)}())",
            *(f"({v.name}.flags.carray or {self.refer(runtime.can_store)}({v.name}))" for v in stored),
        ]

    def empty(self, shape: str, dtype: str) -> str:
        return f"{self.refer(np.empty)}({shape}, {dtype})"

    def empty_like(self, like: str, dtype: str) -> str:
        return f"{self.refer(np.empty_like)}({like}, {dtype})"

    def write_to_scalar(self, value: Value) -> None:
        self.line(f"{value.name} = {value.name}[()]")

    def launcher(self, kernel: Kernel, name: str) -> Callable[..., None]:
        shared = self.namespace[f"{name}_variants"] = compiled(kernel)
        return runtime.first_call(shared, self.namespace, name)

    def kernel_text(self, kernel: Kernel, name: str) -> str:
        return listing(kernel, name)
