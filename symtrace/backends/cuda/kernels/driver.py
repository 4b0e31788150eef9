"""Compiles with NVRTC and launches, through CuPy."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtrace.backends import cache
from symtrace.backends.cuda.kernels.grid import Grid
from symtrace.errors import SymtraceError

# `cupy.RawKernel` would flush denormal numbers to zero. Without contraction, arithmetic matches the CPU's.
_OPTIONS = "--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"


def compile_source(source: str, capability: int) -> bytes:
    """Machine code for GPUs of this compute capability, such as 90. It needs no GPU."""
    from cupy.cuda import nvrtc

    known = nvrtc.getSupportedArchs()
    # For a GPU that is newer than NVRTC, the driver finishes the job.
    is_known = capability in known or capability < min(known)
    nearest = capability if is_known else max(arch for arch in known if arch < capability)
    options = *_OPTIONS, f"--gpu-architecture={'sm' if is_known else 'compute'}_{nearest}"
    key = cache.key_of("nvrtc", repr(nvrtc.getVersion()), *options, source)
    if (code := cache.load(key)) is None:
        program = nvrtc.createProgram(source, "kernel.cu", (), ())
        try:
            nvrtc.compileProgram(program, options)
            code = bytes((nvrtc.getCUBIN if is_known else nvrtc.getPTX)(program))
        except nvrtc.NVRTCError as error:
            raise SymtraceError(
                f"NVRTC could not compile a kernel for compute capability {capability}:\n"
                f"{nvrtc.getProgramLog(program) or error}\n"
                "If this version of CUDA supports the GPU, this is a fault in symtrace."
            ) from None
        finally:
            nvrtc.destroyProgram(program)
        cache.store(key, code)
    return code


class CupyDriver:
    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        self.current_device: Callable[[], int] = cupy.cuda.runtime.getDevice
        self.address: Callable[[Any], int] = operator.attrgetter("data.ptr")

    def allocate(self, nbytes: int) -> Any:
        return self._cupy.ndarray(nbytes, np.uint8)

    def load(self, source: str, names: Sequence[str]) -> list[Any]:
        module = self._cupy.cuda.function.Module()
        module.load(compile_source(source, int(self._cupy.cuda.Device().compute_capability)))
        return [module.get_function(name) for name in names]

    def bind(self, function: Any, grid: Grid) -> Callable[[bytes], None]:
        blocks, threads = (grid.blocks, 1, 1), (grid.team, grid.teams_per_block, 1)

        def launch(parameters: bytes) -> None:
            # CuPy passes a NumPy array of one element by value.
            function(blocks, threads, (np.frombuffer(parameters, _blob(len(parameters))),), grid.shared_bytes)

        return launch


@functools.cache
def _blob(size: int) -> np.dtype[np.void]:
    return np.dtype(f"V{size}")
