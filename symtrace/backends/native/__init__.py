"""The `native` backend: fused loops as vectorised, threaded machine code, and NumPy for the rest."""

from symtrace.backends.replay import Replay
from symtrace.ir.program import Program


def compile_program(program: Program) -> Replay:
    """Kernels themselves are compiled when they first run."""
    from symtrace.backends.native.writer import NativeWriter  # Loads LLVM.

    return NativeWriter(program).finish()
