"""Compiles the variants of a kernel when they are first needed, and chains them."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from symtrace.backends.native.codegen.entry import ENTRY, render
from symtrace.backends.native.llvm.builtin import make_builtin
from symtrace.backends.native.llvm.engine import compile_module
from symtrace.backends.native.schedule import turns
from symtrace.backends.native.variants import LARGE, Variant, specialised
from symtrace.passes.loops.kernel import Kernel
from symtrace.passes.loops.layouts import evaluated, layout_of, sizes_of
from symtrace.passes.loops.listing import listing

_log = logging.getLogger("symtrace")

_MAX_AMBITIOUS = 8
MAX_VARIANTS = 16
"""The last of them assumes nothing, so it serves every later call."""

# A fork waits for it, or the child could wait for ever on a thread that it does not have.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class CompiledKernel:
    """The variants of one kernel. Each passes the calls that do not suit it to the next."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.variants: list[Variant] = []
        self._builtins: list[Callable[..., None]] = []
        self._last_state: list[object] = []

    def entry(self, arguments: Sequence[Any]) -> Callable[..., None]:
        """What to call from now on. If nothing is compiled yet, its first variant suits `arguments`."""
        return self._builtins[0] if self._builtins else self._variant_for(arguments, 0)

    def _variant_for(self, arguments: Sequence[Any], position: int) -> Callable[..., None]:
        with _lock:
            if position == len(self._builtins):  # Or else another thread was quicker.
                self._add(self._choose(arguments))
            return self._builtins[position]

    def _choose(self, arguments: Sequence[Any]) -> Variant:
        kernel = self.kernel
        sizes = sizes_of(kernel, arguments)
        if len(self.variants) + 1 >= MAX_VARIANTS:
            return Variant(((),) * len(kernel.arrays))
        layouts = tuple(map(layout_of, arguments[: len(kernel.arrays)]))
        if len(self.variants) >= _MAX_AMBITIOUS:
            return Variant(layouts)
        large = evaluated(turns(kernel, weighted=False), sizes) >= LARGE
        return specialised(kernel, layouts, sizes) if large else Variant(layouts, ambitious=True)

    def _add(self, variant: Variant) -> None:
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug(
                "compiling a variant, with packed axes %s, of\n%s", variant.layouts, listing(self.kernel)
            )
        following = len(self.variants) + 1
        state = [np.ndarray, lambda *arguments: self._variant_for(arguments, following)(*arguments)]
        builtin = make_builtin(compile_module(render(self.kernel, variant)), ENTRY, state)
        if self._last_state:
            self._last_state[1] = builtin
        self._last_state = state
        self.variants.append(variant)
        self._builtins.append(builtin)


_compiled: WeakValueDictionary[Kernel, CompiledKernel] = WeakValueDictionary()


def compiled(kernel: Kernel) -> CompiledKernel:
    """Equal kernels share their variants, across graphs too."""
    return _compiled.setdefault(kernel, CompiledKernel(kernel))
