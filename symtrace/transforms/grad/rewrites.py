"""Gives nodes in pure form another form, which has the same values and a cheaper reverse."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symtrace.core.derivatives import Adjoint
from symtrace.core.shapes import several_axes
from symtrace.core.table import OPS
from symtrace.ir.details import Details
from symtrace.ir.op import Raises, pure_form_of, writer_of
from symtrace.ir.program import Node, Value, walk
from symtrace.ir.rewriting import rewrite
from symtrace.ir.trees import map_leaves
from symtrace.numpy_ops.indexing import GETITEM, SETITEM, is_basic
from symtrace.numpy_ops.slopes import is_square
from symtrace.numpy_ops.ufunc_methods import ufunc_method_op
from symtrace.transforms.decomposition import Decomposer
from symtrace.transforms.selections import Selection, find_selections
from symtrace.transforms.ssa import LET

Makers = Mapping[Value, Node]


def makers_in(nodes: Iterable[Node]) -> Makers:
    return {node.results: node for node in nodes if type(node.results) is Value}


def simplified(nodes: Sequence[Node], decomposer: Decomposer) -> list[Node]:
    """An element that has just been stored is not read back, and a diagonal is filled without a store."""
    makers = makers_in(walk(nodes))

    def simpler(node: Node) -> list[Node] | None:
        if node.op is GETITEM and (value := _just_stored(node, makers)) is not None:
            return [Node(LET, (value,), {}, [node.results], node.line)]
        if (writer := writer_of(node.op)) and writer.reference is np.fill_diagonal:
            pieces = decomposer.pieces(node)
            return pieces.nodes if pieces and not any(writer_of(n.op) for n in pieces.nodes) else None
        return None

    return rewrite(nodes, simpler)


def on_whole_arrays(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    """For each `f(x[mask]).sum()`, the nodes of `f(x).sum(where=mask)`, whose reverse gathers nothing."""
    selections = (one for one in find_selections(nodes, (), ()) if all(map(_runs_on_all, one.steps)))
    return {end: [_masked(n, one) for n in form] for one in selections for end, form in one.ends.items()}


def _runs_on_all(node: Node) -> bool:
    if node.op is GETITEM:
        return bool(node.results.ndim == 1)
    return node.raises is not Raises.BY_DATA


def _masked(node: Node, selection: Selection) -> Node:
    """A pick keeps what it leaves out from a second derivative too."""
    is_pick = node.op.name == "astype" and any(step.args[0] is node.args[0] for step in selection.steps)
    if not is_pick or node.args[0].dtype.kind not in "fc":
        return replace(node)
    whole = (False,) * selection.mask.ndim
    return replace(
        node, op=OPS["where"], args=(selection.mask, node.args[0], 1), details=Details((whole, whole, None))
    )


def passes_square(b: Adjoint, node: Node, makers: Makers) -> bool:
    """The square of a root, an `abs` or a norm is smooth at 0, though they are not: it skips them."""
    root = makers.get(node.args[0]) if node.args and type(node.args[0]) is Value else None
    if root is None or node.kwargs or not is_square(node.op.name, node.args) or not root.args:
        return False
    name, x, g = root.op.name, b.held(root.args[0]), b.cotangents[node.results]
    is_norm = name == "linalg.norm" and len(root.args) == 1 and root.kwargs.keys() <= {"axis", "keepdims"}
    if type(root.args[0]) is not Value or not (
        is_norm or (name in ("sqrt", "absolute", "fabs") and not root.kwargs)
    ):
        return False
    b.incoming, spread = g, g.array.known_as(b.held(root.results).shape)
    if is_norm and spread.ndim not in (0, x.ndim):
        spread = spread.expand(*several_axes(map_leaves(b.held, root.kwargs["axis"]), x.ndim))
    b.add(x, spread if name == "sqrt" else b.unless_zero(x, b.times(spread * 2, x.conjugate())))
    return True


def _has_the_key_of(node: Node, other: Node) -> bool:
    return (
        is_basic(node.args[1], scalars=True)
        and is_basic(other.args[1], scalars=True)
        and (node.args[1] == other.args[1])
    )


def _just_stored(read: Node, makers: Makers) -> Any:
    store = makers.get(read.args[0]) if type(read.args[0]) is Value else None
    if store is None or writer_of(store.op) is not SETITEM or not _has_the_key_of(read, store):
        return None
    value, element = store.args[2], read.results
    is_alike = type(value) is type(element) is Value and value.dtype == element.dtype
    return value if is_alike and value.scalar and element.scalar else None


def as_update(store: Node, makers: Makers) -> Node:
    """`x[key] = x[key] + y` as `np.add.at(x, key, y)`, whose reverse leaves the cotangent of `x` as it is."""
    if writer_of(store.op) is not SETITEM or type(value := store.args[2]) is not Value:
        return store
    total, array = makers.get(value), store.args[0]
    if total is None or total.op.ufunc not in (np.add, np.subtract) or total.op.variant or total.kwargs:
        return store
    first, term = total.args
    read = makers.get(first) if type(first) is Value else None
    if (
        read is None
        or read.op is not GETITEM
        or read.args[0] is not array
        or not _has_the_key_of(read, store)
    ):
        return store
    flags = total.details.stretched
    is_alike = value.dtype == array.dtype and value.ndim == first.ndim and flags and not any(flags[0] or ())
    if not is_alike or not array.ndim or store.details.stored_shape is None:
        return store
    op, details = ufunc_method_op(total.op.ufunc, "at"), replace(store.details, stretched=flags[1:])
    return replace(store, op=pure_form_of(op), args=(*store.args[:2], term), details=details)
