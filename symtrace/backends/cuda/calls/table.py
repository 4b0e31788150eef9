"""Which function stands for an op: one written here, or else, if it has no decomposition, CuPy's namesake."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from symtrace.errors import SymtraceError
from symtrace.ir.op import Aliasing, Op
from symtrace.ir.program import Node
from symtrace.passes.decomposition import accepts

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Lowering:
    """`function` takes NumPy's arguments. Any error will do: `Call` asks NumPy for the right one."""

    function: Callable[..., Any]
    raw: bool = False  # takes numbers, lists and `out=` as they come; otherwise see `arguments.py`


_LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str, raw: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names.split():
            if name in _LOWERINGS:
                raise ValueError(f"the op {name} is already lowered")
            _LOWERINGS[name] = Lowering(function, raw)
        return function

    return register


def claims(node: Node) -> bool:
    """Whether it is not to be decomposed: it has a function here for these arguments, or may make a view."""
    lowering = _LOWERINGS.get(node.op.name)
    return node.aliasing is not Aliasing.FRESH or (
        lowering is not None and accepts(lowering.function, node, 0)
    )


def lowering_for(op: Op) -> Lowering | None:
    for key in (f"{op.name}:{op.variant}", op.name):
        if key in _LOWERINGS:
            return _LOWERINGS[key]
    function = None if op.name.startswith("scipy.spatial") else namesake(op.name)  # those need cuVS
    return None if function is None else Lowering(function)


def namesake(name: str) -> Any:
    """`cupy.fft.rfft` for "fft.rfft", `cupyx.scipy.special.erf` for "scipy.special.erf"; or None."""
    module, _, function = (f"cupyx.{name}" if name.startswith("scipy.") else f"cupy.{name}").rpartition(".")
    try:
        return getattr(importlib.import_module(module), function, None)
    except ImportError:
        return None


def lacks(node: Node, what: str, remedy: str | None = None) -> SymtraceError:
    name = (node.origin or node).op.name
    remedy = remedy or "Write it with other operations, wrap a GPU version in st.custom_op, or use the CPU."
    return SymtraceError(
        f"the cuda backend cannot run {name}: CuPy lacks {what}.\n  at {node.line.quoted()}\n{remedy}"
    )
