"""The `native` backend: fused loops as vectorised, threaded machine code, and NumPy for the rest."""

from symtrace.backends import pipeline
from symtrace.backends.python.replay import Replay, write_replay
from symtrace.backends.tensors import host_border
from symtrace.ir.program import Program, walk
from symtrace.libraries import HOST, Place
from symtrace.limits import require_memory
from symtrace.threads.uninterruptible import imported

_LLVM_BYTES = 256 << 20


def compile_program(program: Program, place: Place = HOST) -> Replay:
    """Kernels themselves are compiled when they first run."""
    try:
        imported(f"{__name__}.deferral")  # It loads LLVM.
    except (OSError, ImportError):
        require_memory(_LLVM_BYTES, "load LLVM")  # The loader says only that the file cannot be loaded.
        raise
    from symtrace.backends.native.deferral import LONG, DeferringTarget
    from symtrace.backends.native.target import native_replay

    border = host_border(program, place)
    if sum(1 for _ in walk(program.nodes)) > LONG:
        return write_replay(pipeline.for_numpy(program, border), border, DeferringTarget())
    return native_replay(program, border)
