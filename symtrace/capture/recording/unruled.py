"""What is assumed of an op that has no output rule, from one real result of it."""

import contextlib
import dataclasses
from functools import cache, partial
from typing import Any

import numpy as np

from symtrace.capture.recording.unsupported import refuse_dtype, refuse_subclass
from symtrace.core import effects
from symtrace.core.operands import RunTimeSize, miniature, untraced
from symtrace.errors import UndecidableError
from symtrace.ir.op import Op
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Node
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves, map_leaves
from symtrace.numpy_ops import lapack
from symtrace.recorder import refuse
from symtrace.symbolic.expressions import NUMBER_TYPES


def without_rule(node: Node) -> Op:
    """The op as backends should see it: nothing to fuse, and perhaps dependent on layout."""
    words = (leaf for leaf in leaves((node.args, node.kwargs)) if type(leaf) in (str, bytes))
    by_layout = any(word.upper() in ("K", "A", b"K", b"A") for word in words)
    return unruled_variant(node.op, by_layout) if by_layout or node.op.ufunc is not None else node.op


@cache
def unruled_variant(op: Op, by_layout: bool) -> Op:
    return dataclasses.replace(op, ufunc=None, sees_layout=op.sees_layout or by_layout)


def spec_for(real: Any, node: Node) -> Any:
    if isinstance(real, (np.ndarray, np.generic)):
        if isinstance(real, np.ndarray) and type(real) not in (np.ndarray, np.memmap):
            refuse_subclass(type(real), f"the result of {node.op.name}")
        if real.dtype.kind not in "biufc":
            refuse_dtype(real.dtype, f"the result of {node.op.name}")
        return Spec.of([RunTimeSize() for _ in real.shape], real.dtype, isinstance(real, np.generic))
    if type(real) in NUMBER_TYPES:
        return type(real)
    if real is None or isinstance(real, (str, np.dtype)):
        return real
    refuse(
        f"{node.op.name} returns a {type(real).__qualname__}, which a graph cannot hold",
        "Call it outside the traced function, or inside an st.custom_op that returns arrays.",
    )


def run_on_miniatures(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    is_unchecked = op.name.startswith(lapack.MODULES)  # it may read past the end of a miniature
    for size in () if is_unchecked else (2, 1, 3):
        small_args, small_kwargs = map_leaves(partial(_miniature_for, op, size), (args, kwargs))
        with contextlib.suppress(Exception), untraced():
            return op.reference(*small_args, **small_kwargs), small_kwargs.get("out")
    remedy = (
        "Trace with real arrays, outside st.cond and loops; or wrap the call in an st.custom_op with infer=."
    )
    refuse(
        f"{op.name} has no output rule for these arguments, and there is no data to run it on",
        remedy,
        UndecidableError,
    )


def _miniature_for(op: Op, size: int, leaf: Any) -> Any:
    if op.draws and (type(leaf) is Path or getattr(leaf, "dtype", None) == OBJECT):
        return effects.scratch_generator(getattr(np.random, op.name.split(".")[1]))
    return miniature(leaf, size)
