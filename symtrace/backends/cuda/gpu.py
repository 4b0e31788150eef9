"""How a replay allocates arrays on the GPU, and launches its kernels."""

from collections.abc import Callable
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from symtrace.backends.cuda.kernels.driver import CupyDriver
from symtrace.backends.cuda.kernels.launch import Launcher
from symtrace.backends.cuda.kernels.schedule import Variant
from symtrace.backends.cuda.kernels.source import Rendering
from symtrace.backends.python.steps import Device
from symtrace.backends.python.writer import Writer
from symtrace.ir.program import Value
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.listing import listing

_driver = cache(CupyDriver)
_launchers: WeakValueDictionary[Kernel, Launcher] = WeakValueDictionary()
"""Equal kernels share their variants, across graphs too."""


class Gpu(Device):
    def empty(self, w: Writer, shape: str, dtype: str) -> str:
        return f"{w.at_border('empty')}({shape}, {dtype})"

    def strided(self, w: Writer, shape: str, dtype: str, strides: str) -> str:
        return f"{w.at_border('strided')}({shape}, {dtype}, {strides})"

    def write_to_scalar(self, w: Writer, value: Value) -> None:
        """It stays on the device, so that nothing waits for it."""

    def launcher(self, w: Writer, kernel: Kernel, name: str) -> Callable[..., Any]:
        return _launchers.setdefault(kernel, Launcher(kernel, _driver()))

    def kernel_text(self, kernel: Kernel, name: str) -> str:
        c_ordered = Variant(tuple(tuple(reversed(range(len(array.shape)))) for array in kernel.arrays))
        return f"{listing(kernel, name)}\n\nFor arrays in C order:\n{Rendering(kernel, c_ordered).body}"
