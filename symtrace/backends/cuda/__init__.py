"""The `cuda` backend: fused loops as CUDA kernels, and CuPy for the rest."""

from symtrace.backends.cuda.device import require_gpu
from symtrace.backends.python.replay import Replay
from symtrace.ir.program import Program
from symtrace.libraries import HOST, Place


def compile_program(program: Program, place: Place = HOST) -> Replay:
    require_gpu()
    # These load CuPy.
    from symtrace.backends.cuda.array_boundary import CupyBorder, HostBorder
    from symtrace.backends.cuda.target import cuda_replay
    from symtrace.backends.cuda.tensors import TorchBorder

    border = {"numpy": HostBorder, "cupy": CupyBorder, "torch": TorchBorder}[place.library](place)
    return cuda_replay(program, border)
