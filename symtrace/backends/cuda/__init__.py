"""The `cuda` backend: fused loops as CUDA kernels, and CuPy for the rest."""

import importlib

from symtrace.backends.python.replay import Replay
from symtrace.errors import SymtraceError
from symtrace.ir.program import Program
from symtrace.libraries import HOST, Place


def _require_gpu() -> None:
    """Find CuPy and a GPU, or say which is missing."""
    try:
        runtime = importlib.import_module("cupy").cuda.runtime
    except ImportError as error:
        raise SymtraceError(
            f"the cuda backend needs CuPy, which could not be imported ({error}).\n"
            'In a clone of symtrace, run pip install ".[cuda]"; or choose backend="native".'
        ) from error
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


def compile_program(program: Program, place: Place = HOST) -> Replay:
    _require_gpu()
    # These load CuPy.
    from symtrace.backends.cuda.array_boundary import CupyBorder, HostBorder
    from symtrace.backends.cuda.target import cuda_replay
    from symtrace.backends.cuda.tensors import TorchBorder

    border = {"numpy": HostBorder, "cupy": CupyBorder, "torch": TorchBorder}[place.library](place)
    return cuda_replay(program, border)
