"""What the native backend's generated Python calls while it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.backends.fusing import holds_no_byte_twice
from symtrace.backends.native.dispatch import CompiledKernel


def can_store(array: np.ndarray[Any, Any]) -> bool:
    return array.flags.writeable and holds_no_byte_twice(array)


def first_call(kernel: CompiledKernel, namespace: dict[str, Any], name: str) -> Callable[..., None]:
    """Stands for a kernel in `namespace`, until its first arguments say which variant to compile."""

    def compile_and_run(*arguments: Any) -> None:
        namespace[name] = entry = kernel.entry(arguments)
        entry(*arguments)

    return compile_and_run
