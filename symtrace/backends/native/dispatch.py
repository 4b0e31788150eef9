"""Compiles the variants of a kernel when they are first needed, and chains them."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtrace.backends.native.codegen import numpy_loops
from symtrace.backends.native.codegen.entry import ENTRY, render
from symtrace.backends.native.llvm.engine import compile_module, make_builtin, provide
from symtrace.backends.native.schedule import iterations
from symtrace.backends.native.variants import LARGE, Variant, specialised
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.layouts import evaluated, layout_of, sizes_of
from symtrace.loops.ir.listing import listing
from symtrace.runtime.stopwatch import one_off
from symtrace.threads.locks import new_lock
from symtrace.threads.tables import Interned

_log = logging.getLogger("symtrace")

_MAX_AMBITIOUS = 8
MAX_VARIANTS = 16
"""The last of them assumes nothing, so it serves every later call."""


class CompiledKernel:
    """The variants of one kernel. Each passes the calls that do not suit it to the next."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._builtins: list[Callable[..., None]] = []
        self._lock = new_lock()

    def entry(self, arguments: Sequence[Any]) -> Callable[..., None]:
        """What to call from now on. If nothing is compiled yet, its first variant suits `arguments`."""
        return self._builtins[0] if self._builtins else self._variant_for(arguments, 0)

    @one_off
    def _variant_for(self, arguments: Sequence[Any], position: int) -> Callable[..., None]:
        with self._lock:
            if position == len(self._builtins):  # Or else another thread was quicker.
                self._builtins.append(self._compile(self._choose(arguments)))
        if position:
            before: Any = self._builtins[position - 1]
            before.__self__[1] = self._builtins[position]  # Its state, through which it passes calls on.
        return self._builtins[position]

    def _choose(self, arguments: Sequence[Any]) -> Variant:
        kernel = self.kernel
        sizes = sizes_of(kernel, arguments)
        if len(self._builtins) + 1 >= MAX_VARIANTS:
            return Variant(((),) * len(kernel.arrays))
        layouts = tuple(map(layout_of, arguments[: len(kernel.arrays)]))
        if len(self._builtins) >= _MAX_AMBITIOUS:
            return Variant(layouts)
        large = evaluated(iterations(kernel, weighted=False), sizes) >= LARGE
        return specialised(kernel, layouts, sizes) if large else Variant(layouts, ambitious=True)

    def _compile(self, variant: Variant) -> Callable[..., None]:
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug(
                "compiling a variant, with packed axes %s, of\n%s", variant.layouts, listing(self.kernel)
            )
        following = len(self._builtins) + 1
        state = [np.ndarray, lambda *arguments: self._variant_for(arguments, following)(*arguments)]
        return make_builtin(compile_module(render(self.kernel, variant)), ENTRY, state)


_compiled: Interned[CompiledKernel] = Interned()

for _symbol, _address in numpy_loops.SYMBOLS.items():
    provide(_symbol, _address)


def compiled(kernel: Kernel) -> CompiledKernel:
    """Equal kernels share their variants, across graphs too."""
    return _compiled.get(kernel) or _compiled.setdefault(kernel, CompiledKernel(kernel))


def first_call(kernel: CompiledKernel, namespace: dict[str, Any], name: str) -> Callable[..., None]:
    """Stands for a kernel in `namespace`, until its first arguments say which variant to compile."""

    def compile_and_run(*arguments: Any) -> None:
        namespace[name] = entry = kernel.entry(arguments)
        entry(*arguments)

    return compile_and_run
