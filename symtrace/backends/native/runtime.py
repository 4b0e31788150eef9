"""What the native backend's generated Python calls while it runs."""

from __future__ import annotations

import contextvars
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.backends.fusing import holds_no_byte_twice
from symtrace.backends.native.dispatch import CompiledKernel


def errors_are_quiet() -> bool:
    """Whether floating-point errors are at most warned of. Kernels cannot raise, log or call back."""
    return all(mode in ("ignore", "warn") for mode in np.geterr().values())


# `np.geterr` costs as much as a small kernel. NumPy keeps the modes in one immutable object, so it is
# enough to recognise the default one.
_modes = getattr(importlib.import_module("numpy._core.umath"), "_extobj_contextvar", None)
current_modes: Callable[[], object] = object if _modes is None else _modes.get
DEFAULT_MODES = contextvars.Context().run(current_modes)


def can_store(array: np.ndarray[Any, Any]) -> bool:
    return array.flags.writeable and holds_no_byte_twice(array)


def first_call(kernel: CompiledKernel, namespace: dict[str, Any], name: str) -> Callable[..., None]:
    """Stands for a kernel in `namespace`, until its first arguments say which variant to compile."""

    def compile_and_run(*arguments: Any) -> None:
        namespace[name] = entry = kernel.entry(arguments)
        entry(*arguments)

    return compile_and_run
