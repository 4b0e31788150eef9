"""Trace a plain NumPy function once, with symbolic sizes and scalars, and replay it on any shape."""

from typing import TYPE_CHECKING, Any

from symtrace.errors import (
    FallbackWarning,
    FormatError,
    GuardError,
    LimitError,
    SymtraceError,
    TraceError,
    UndecidableError,
)
from symtrace.threads.uninterruptible import imported as _imported

if TYPE_CHECKING:
    from symtrace import ops
    from symtrace.capture.state.static import static
    from symtrace.control import cond, fori_loop, fork, wait, while_loop
    from symtrace.custom import custom_op
    from symtrace.graph import Graph, load, trace
    from symtrace.ir.spec import Spec
    from symtrace.jitted import jit
    from symtrace.shape_checks import check_shapes
    from symtrace.symbolic.checking import check
    from symtrace.symbolic.env import ShapeEnv
    from symtrace.symbolic.guards import Guard, GuardFailure, on_guard
    from symtrace.symbolic.scalars import SymBool, SymComplex, SymFloat, SymInt
    from symtrace.transformations import grad, jacobian, stop_gradient, value_and_grad, vmap

__version__ = "0.1.0"
__all__ = [
    "FallbackWarning",
    "FormatError",
    "Graph",
    "Guard",
    "GuardError",
    "GuardFailure",
    "LimitError",
    "ShapeEnv",
    "Spec",
    "SymBool",
    "SymComplex",
    "SymFloat",
    "SymInt",
    "SymtraceError",
    "TraceError",
    "UndecidableError",
    "check",
    "check_shapes",
    "cond",
    "custom_op",
    "fori_loop",
    "fork",
    "grad",
    "jacobian",
    "jit",
    "load",
    "on_guard",
    "ops",
    "static",
    "stop_gradient",
    "trace",
    "value_and_grad",
    "vmap",
    "wait",
    "while_loop",
]

# Loaded at first use, since importing sympy takes several times as long as importing NumPy.
_MODULES = {
    name: module
    for module, names in {
        "capture.state.static": "static",
        "control": "cond fori_loop fork wait while_loop",
        "custom": "custom_op",
        "graph": "Graph load trace",
        "ir.spec": "Spec",
        "jitted": "jit",
        "shape_checks": "check_shapes",
        "symbolic.checking": "check",
        "symbolic.env": "ShapeEnv",
        "symbolic.guards": "Guard GuardFailure on_guard",
        "symbolic.scalars": "SymBool SymComplex SymFloat SymInt",
        "transformations": "grad jacobian stop_gradient value_and_grad vmap",
    }.items()
    for name in names.split()
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "ops":
            return _imported("symtrace.ops")
        if name not in _MODULES:
            raise AttributeError(f"module 'symtrace' has no attribute {name!r}")
        globals()[name] = getattr(_imported(f"symtrace.{_MODULES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
