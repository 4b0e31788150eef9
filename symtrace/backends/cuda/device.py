"""Finds CuPy and a GPU, or says which is missing."""

import importlib
from typing import Any

from symtrace.errors import SymtraceError


def import_cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise SymtraceError(
            f"the cuda backend needs CuPy, which could not be imported ({error}).\n"
            'In a clone of symtrace, run pip install ".[cuda]"; or choose backend="native".'
        ) from error


def require_gpu() -> None:
    runtime = import_cupy().cuda.runtime
    try:
        cause = None if runtime.getDeviceCount() else "CUDA reports no device"
    except RuntimeError as error:
        cause = str(error)
    if cause is not None:
        for_old_driver = 'For a CUDA 12 driver, install "cupy-cuda12x[ctk]" in place of cupy-cuda13x.\n'
        raise SymtraceError(
            f"the cuda backend found no GPU that it can use ({cause}).\n"
            f"{for_old_driver if 'InsufficientDriver' in cause else ''}"
            'Check the NVIDIA driver with nvidia-smi, and CUDA_VISIBLE_DEVICES; or choose backend="native".'
        )
