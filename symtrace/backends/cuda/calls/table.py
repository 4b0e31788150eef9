"""Which function stands for an op: one written here, or else, if it has no decomposition, CuPy's namesake."""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from symtrace.core.decompositions import decomposition_of
from symtrace.errors import SymtraceError
from symtrace.ir.op import Aliasing, Op
from symtrace.ir.program import Node
from symtrace.numpy_ops.indexing import GETITEM, SETITEM, is_basic
from symtrace.transforms.decomposition import accepts

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Lowering:
    """`function` takes NumPy's arguments. Any error will do: `Call` asks NumPy for the right one."""

    function: Callable[..., Any]
    raw: bool = False  # takes numbers, lists and `out=` as they come; otherwise see `arguments.py`
    fallback: bool = False  # serves only the calls that the decomposition declines


_LOWERINGS: dict[str, Lowering] = {}
# The first two convolve by the FFT, and the last reads a single condition as a list of them.
_KNOWN_TO_DIFFER = "poly", "polymul", "piecewise"


def lowers(names: str, raw: bool = False, fallback: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names.split():
            if name in _LOWERINGS:
                raise ValueError(f"the op {name} is already lowered")
            _LOWERINGS[name] = Lowering(function, raw, fallback)
        return function

    return register


def claims(node: Node) -> bool:
    """Whether a function here runs it, in place of its pieces. Those never make the view that it might."""
    lowering = _LOWERINGS.get(node.op.name)
    if lowering is None:
        return False
    if node.op in (GETITEM, SETITEM):
        return is_basic(node.args[1], scalars=True)
    if "out" in node.kwargs and node.op.name in ("sum", "prod"):  # The pieces accumulate in its dtype.
        return False
    if node.aliasing is not Aliasing.FRESH:
        return True
    if "out" in node.kwargs and lowering.raw and decomposition_of(node.op):
        return "out" in inspect.signature(lowering.function).parameters
    return not lowering.fallback and accepts(lowering.function, node, 0)


def is_distrusted(op: Op) -> bool:
    """Whether CuPy's namesake is known to differ from NumPy's, or may, as where a decomposition declines."""
    return bool(decomposition_of(op)) or op.name in _KNOWN_TO_DIFFER


def lowering_for(op: Op) -> Lowering | None:
    for key in (f"{op.name}:{op.variant}", op.name):
        if key in _LOWERINGS:
            return _LOWERINGS[key]
    if is_distrusted(op) or op.name.startswith("scipy.spatial"):  # Those need cuVS.
        return None
    function = namesake(op.name)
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
