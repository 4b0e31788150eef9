"""Writes the native replay function, whose arrays are NumPy's and whose kernels are machine code."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from symtrace.backends import error_modes
from symtrace.backends.borders import Border
from symtrace.backends.fusing import FusingWriter
from symtrace.backends.native import runtime
from symtrace.backends.native.codegen.operators import supports
from symtrace.backends.native.dispatch import compiled
from symtrace.backends.replay import ReplayWriter
from symtrace.ir.program import Program, Value
from symtrace.passes.fusion.planning import Planner
from symtrace.passes.loops.kernel import Kernel
from symtrace.passes.loops.listing import listing


class NativeWriter(FusingWriter):
    def __init__(self, program: Program, border: Border | None = None) -> None:
        super().__init__(program, border, Planner(program, supports))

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
