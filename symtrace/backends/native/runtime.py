"""What the native backend's generated Python calls while it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.backends.native.dispatch import CompiledKernel
from symtrace.backends.python.steps import holds_no_byte_twice


def can_store(array: np.ndarray[Any, Any]) -> bool:
    return array.flags.writeable and holds_no_byte_twice(array)


def is_in_c_order(array: np.ndarray[Any, Any]) -> bool:
    """Whether each axis steps over all the later ones, with gaps or without."""
    reach = array.itemsize
    for stride, size in zip(array.strides[::-1], array.shape[::-1], strict=True):
        if size > 1 and abs(stride) < reach:
            return False
        reach += abs(stride) * (size - 1)
    return True


def first_call(kernel: CompiledKernel, namespace: dict[str, Any], name: str) -> Callable[..., None]:
    """Stands for a kernel in `namespace`, until its first arguments say which variant to compile."""

    def compile_and_run(*arguments: Any) -> None:
        namespace[name] = entry = kernel.entry(arguments)
        entry(*arguments)

    return compile_and_run
