"""The pure form of an op that writes, and the nodes that carry a change from a view to its parent."""

from collections.abc import Callable
from typing import Any

from symtrace.core.table import OPS
from symtrace.ir.op import Aliasing, Op, Raises, pure_form_of
from symtrace.ir.program import Node, Value
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.indexing import GETITEM

# Takes an input and what it would hold by now, which is what an error from here on should leave in it.
REACHED = Op("pure.reached", lambda _input, _contents: None, raises=Raises.NEVER)


def targets_of(node: Node) -> Any:
    """What the twin of a writing node returns, or None if the node does more than a twin could."""
    targets = node.kwargs.get("out", node.args[0] if node.args else None)
    returned = [result for result in leaves(node.results) if result is not None]
    if node.op.custom or node.op.effect or node.sizes or node.guard is not None:
        return None
    return targets if leaves(targets) == list(node.writes) and set(returned) <= set(node.writes) else None


def is_invertible(view: Node) -> bool:
    """Whether each element of the result is a distinct, known element of the first argument."""
    if view.aliasing is not Aliasing.VIEW or not view.args or type(view.results) is not Value:
        return False
    return view.op.name in ("getitem", "flip") or view.details.source_axes is not None


Emit = Callable[[Op, tuple[Any, ...], dict[str, Any], tuple[Any, ...]], Value]


def changed_parent(view: Node, parent: Callable[[], Value], child: Value, emit: Emit) -> Value:
    """The parent's contents once the view holds `child`. `emit` takes an op, arguments and a shape."""
    shape = view.args[0].shape
    if view.op is GETITEM:
        return emit(pure_form_of(OPS["setitem"]), (parent(), view.args[1], child), {}, shape)
    if view.op.name == "flip":
        return emit(view.op, (child, *view.args[1:]), view.kwargs, shape)
    if (axes := view.details.source_axes) is not None:
        # Those made or dropped have one element, so their place is free.
        keys = [-1 if axis is None else axis for axis in axes]
        order = tuple(sorted(range(len(axes)), key=keys.__getitem__))
        if order != tuple(range(len(axes))):
            child = emit(OPS["transpose"], (child, order), {}, tuple(child.shape[place] for place in order))
        if None not in axes and len(axes) == len(shape):
            return child
    return emit(OPS["reshape"], (child, shape), {}, shape)
