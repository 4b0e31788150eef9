"""The pure form of an op that writes, and the nodes that carry a change from a view to its parent."""

from collections.abc import Callable
from typing import Any

from symtrace.core.table import OPS
from symtrace.ir.details import NO_DETAILS, Details
from symtrace.ir.op import Aliasing, Op, Raises, pure_form_of
from symtrace.ir.program import Node, Value
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.indexing import GETITEM, SETITEM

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


Emit = Callable[..., Value]


def changed_parent(view: Node, parent: Callable[[], Value], child: Value, emit: Emit) -> Value:
    """The parent once the view holds `child`. `emit` takes an op, arguments, a shape and details."""
    shape, index = view.args[0].shape, view.details.index
    if view.op is GETITEM:
        stored = Details(((False,) * child.ndim,), index=index, stored_shape=child.shape)
        details = NO_DETAILS if index is None else stored
        return emit(pure_form_of(SETITEM), (parent(), view.args[1], child), {}, shape, details)
    if view.op.name == "flip":
        return emit(view.op, (child, *view.args[1:]), view.kwargs, shape, view.details)
    if (axes := view.details.source_axes) is not None:
        # Those made or dropped have one element, so their place is free.
        keys = [-1 if axis is None else axis for axis in axes]
        order = tuple(sorted(range(len(axes)), key=keys.__getitem__))
        if order != tuple(range(len(axes))):
            turned = tuple(child.shape[place] for place in order)
            child = emit(OPS["transpose"], (child, order), {}, turned, Details(source_axes=order))
        if None not in axes and len(axes) == len(shape):
            return child
    return emit(OPS["reshape"], (child, shape), {}, shape, NO_DETAILS)


def stores_in_itself(node: Node, view: Node | None) -> bool:
    """Whether it is `x[key] = x[key]`, as at the end of `x[key] += y`. `view` made the stored value."""
    return node.op is SETITEM and view is not None and view.op is GETITEM and view.args == node.args[:2]
