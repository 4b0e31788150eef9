"""Writes the CUDA replay function: fused kernels, and CuPy for the nodes that do not fuse."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any
from weakref import WeakValueDictionary

from symtrace.backends.cuda.borders import CupyBorder
from symtrace.backends.cuda.kernels.driver import CupyDriver
from symtrace.backends.cuda.kernels.launch import Launcher
from symtrace.backends.cuda.kernels.operators import supports
from symtrace.backends.cuda.kernels.schedule import Variant
from symtrace.backends.cuda.kernels.source import Rendering
from symtrace.backends.cuda.unfused import CupyWriter
from symtrace.backends.fusing import FusingWriter, holds_no_byte_twice
from symtrace.backends.replay import ReplayWriter
from symtrace.ir.program import Program, Value
from symtrace.passes.fusion.planning import Planner
from symtrace.passes.loops.kernel import Kernel
from symtrace.passes.loops.listing import listing

_driver = cache(CupyDriver)
_launchers: WeakValueDictionary[Kernel, Launcher] = WeakValueDictionary()
"""Equal kernels share their variants, across graphs too."""


class CudaWriter(FusingWriter, CupyWriter):
    def __init__(self, program: Program, border: CupyBorder) -> None:
        # CuPy's own kernels flush denormal numbers to zero, and are no quicker to launch.
        super().__init__(program, border, Planner(program, supports, lone_kernels=True, numpy_bits=False))
        self._unfused = partial(CupyWriter, program, border)

    def unfused(self) -> Callable[[], ReplayWriter]:
        return self._unfused

    def assumptions(self, stored: Collection[Value]) -> list[str]:
        return [
            f"({v.name}.flags.c_contiguous or {self.refer(holds_no_byte_twice)}({v.name}))" for v in stored
        ]

    def empty(self, shape: str, dtype: str) -> str:
        return f"{self.at_border('empty')}({shape}, {dtype})"

    def strided(self, shape: str, dtype: str, strides: str) -> str:
        return f"{self.at_border('strided')}({shape}, {dtype}, {strides})"

    def write_to_scalar(self, value: Value) -> None:
        """It stays on the device, so that nothing waits for it."""

    def launcher(self, kernel: Kernel, name: str) -> Callable[..., Any]:
        return _launchers.setdefault(kernel, Launcher(kernel, _driver()))

    def kernel_text(self, kernel: Kernel, name: str) -> str:
        c_ordered = Variant(tuple(tuple(reversed(range(len(array.shape)))) for array in kernel.arrays))
        return f"{listing(kernel, name)}\n\nFor arrays in C order:\n{Rendering(kernel, c_ordered).body}"
