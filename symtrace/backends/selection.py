"""Backends by name."""

import importlib

import numpy as np

from symtrace.backends.replay import Replay
from symtrace.ir.program import Program
from symtrace.libraries import HOST, Place

BACKENDS = ("numpy", "native", "cuda", "array_api")


def check_backend(name: str) -> None:
    if name != "auto" and name not in BACKENDS:
        raise ValueError(
            f"there is no backend {name!r}. Choose from {', '.join(map(repr, ('auto', *BACKENDS)))}."
        )


def suited_to(place: Place) -> str:
    """The backend that "auto" means there."""
    if place.requires_grad or place.library not in ("numpy", "torch", "cupy"):
        return "array_api"
    return "native" if place.device == "cpu" else "cuda" if place.device.startswith("cuda") else "array_api"


def compile_program(program: Program, backend: str, place: Place = HOST) -> Replay:
    check_backend(backend)
    backend = suited_to(place) if backend == "auto" else backend
    # What NumPy derives from a memmap is sometimes a memmap again, and a kernel's result never is.
    if backend == "native" and any(
        np.memmap is operand
        for guard in program.guards
        if guard.expr is None
        for operand in guard.condition.operands
    ):
        backend = "numpy"
    module = importlib.import_module(f"symtrace.backends.{backend}")
    replay: Replay = module.compile_program(program, place)
    return replay
