"""Backends by name."""

import importlib

import numpy as np

from symtrace.backends.replay import Replay
from symtrace.ir.program import Program

BACKENDS = ("numpy", "native")


def check_backend(name: str) -> None:
    if name != "auto" and name not in BACKENDS:
        raise ValueError(
            f"there is no backend {name!r}. Choose from {', '.join(map(repr, ('auto', *BACKENDS)))}."
        )


def compile_program(program: Program, backend: str) -> Replay:
    check_backend(backend)
    # What NumPy derives from a memmap is sometimes a memmap again, and a kernel's result never is.
    if any(
        np.memmap is operand
        for guard in program.guards
        if guard.expr is None
        for operand in guard.condition.operands
    ):
        backend = "numpy"
    module = importlib.import_module(f"symtrace.backends.{'native' if backend == 'auto' else backend}")
    replay: Replay = module.compile_program(program)
    return replay
