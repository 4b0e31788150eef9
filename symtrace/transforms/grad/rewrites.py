"""Gives nodes in pure form another form, which has the same values and a cheaper reverse."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symtrace.ir.op import Raises, pure_form_of, writer_of
from symtrace.ir.program import Node, Value, walk
from symtrace.ir.rewriting import rewrite
from symtrace.numpy_ops.indexing import GETITEM, SETITEM, is_basic
from symtrace.numpy_ops.ufunc_methods import ufunc_method_op
from symtrace.transforms.decomposition import Decomposer
from symtrace.transforms.selections import find_selections
from symtrace.transforms.ssa import LET

Makers = Mapping[Value, Node]


def makers_in(nodes: Sequence[Node]) -> Makers:
    return {node.results: node for node in walk(nodes) if type(node.results) is Value}


def simplified(nodes: Sequence[Node], decomposer: Decomposer) -> list[Node]:
    """An element that has just been stored is not read back, and a diagonal is filled without a store."""
    makers = makers_in(nodes)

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
    selections = (one for one in find_selections(nodes, (), ()) if not any(map(_may_fail, one.steps)))
    return {end: [*map(replace, form)] for one in selections for end, form in one.ends.items()}


def _may_fail(node: Node) -> bool:
    return node.op is not GETITEM and node.raises is Raises.BY_DATA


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
