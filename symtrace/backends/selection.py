"""Backends by name, and which of them suits a place."""

import numpy as np

from symtrace.backends.python.replay import Replay
from symtrace.backends.tensors import is_in_host_memory
from symtrace.errors import SymtraceError
from symtrace.ir.program import Node, Program, Value, walk
from symtrace.ir.spec import is_ordinary
from symtrace.libraries import HOST, Place
from symtrace.numpy_ops.headers import SETTERS
from symtrace.threads.uninterruptible import imported

BACKENDS = ("numpy", "native", "cuda", "array_api")


def check_backend(name: str) -> None:
    if name != "auto" and name not in BACKENDS:
        raise ValueError(
            f"there is no backend {name!r}. Choose from {', '.join(map(repr, ('auto', *BACKENDS)))}."
        )


def serves(backend: str, place: Place) -> bool:
    if backend == "cuda":
        on_gpu = place.library in ("torch", "cupy") and place.device.startswith("cuda")
        return place == HOST or (on_gpu and not place.requires_grad)
    return is_in_host_memory(place) if backend in ("numpy", "native") else True


def suited_to(place: Place) -> str:
    """The backend that "auto" means there."""
    return next(backend for backend in ("native", "cuda", "array_api") if serves(backend, place))


def _has_unusual_arrays(program: Program) -> bool:
    """NumPy's results may be memmaps, be of longlong or have metadata. A kernel's never do."""
    operands = (item for guard in program.guards if guard.expr is None for item in guard.condition.operands)
    made = (item for node in walk(program.nodes) for item in node.defines() if type(item) is Value)
    return any(item is np.memmap for item in operands) or not all(
        is_ordinary(value.dtype) for value in (*program.inputs, *made)
    )


def _needing_numpys_arrays(program: Program) -> Node | None:
    """A node that works on the array object or its raw memory, where a copy on a device would not do."""
    return next((n for n in walk(program.nodes) if n.op in SETTERS or n.op.name == "frombuffer"), None)


def compile_program(program: Program, backend: str, place: Place = HOST) -> Replay:
    check_backend(backend)
    backend = suited_to(place) if backend == "auto" else backend
    if not serves(backend, place):
        grad = " that require grad" if place.requires_grad else ""
        raise SymtraceError(
            f"the {backend!r} backend does not take {place.library} arrays on {place.device}{grad}.\n"
            f"Ask for {suited_to(place)!r} or 'auto'{', or call it under torch.no_grad()' if grad else ''}."
        )
    if backend in ("cuda", "array_api") and (node := _needing_numpys_arrays(program)) is not None:
        if not serves("numpy", place):
            raise SymtraceError(
                f"{node.op.name} needs NumPy's arrays, not those of {place.library}.\n"
                f"  at {node.line.quoted()}\nUse reshape or view instead, and leave the flags alone."
            )
        backend = "numpy"
    if backend == "native" and _has_unusual_arrays(program):
        backend = "numpy"
    replay: Replay = imported(f"symtrace.backends.{backend}").compile_program(program, place)
    return replay
