"""Removes nodes: those that nothing needs, those that repeat an earlier one, and needless choices."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from symtrace.ir.details import NO_DETAILS, Details
from symtrace.ir.liveness import pruned, uses
from symtrace.ir.op import Aliasing, Op, Raises
from symtrace.ir.program import OBJECT, QUIET, Buffer, Node, Program, Value, buffers_of, walk
from symtrace.ir.rewriting import rewrite, with_bodies
from symtrace.ir.trees import OneOf, leaves, map_leaves
from symtrace.numpy_ops.conversions import CONSTRUCT
from symtrace.numpy_ops.indexing import GETITEM, SETITEM, is_basic
from symtrace.symbolic.expressions import is_expr

SAME = Op("same", lambda array: array, aliasing=Aliasing.VIEW, raises=Raises.NEVER, template="{}")
"""Gives an earlier result a second name."""

Lent: TypeAlias = Mapping[Buffer, Sequence[Buffer]]
"""For the buffer of each custom op's result, all those that it may really be."""


def _only_computes_an_array(node: Node) -> bool:
    plain = not (node.op.effect or node.writes or node.regions or node.sizes or node.guard)
    return (
        plain
        and node.errstate in (None, QUIET)
        and type(node.results) is Value
        and node.results.dtype != OBJECT
    )


def without_dead_nodes(nodes: Sequence[Node], needed: Collection[Value]) -> list[Node]:
    """Floating-point errors must be neither raised nor reported, since a dead node could cause one."""
    live = set(needed)
    kept = []
    for node in reversed(nodes):
        if node.raises is not Raises.NEVER or not _only_computes_an_array(node) or node.results in live:
            kept.append(node)
            live.update(node.reads())
    return kept[::-1]


def without_dead_work(program: Program) -> Program:
    """Likewise for what loops carry and masks pick, such as a loss whose gradient alone is returned."""
    if not any((node.op.repeats and node.results) or node.may_drift for node in program.nodes):
        return program

    def stays(node: Node) -> bool:
        plain = dataclasses.replace(node, sizes={}) if node.sizes else node
        return node.raises is not Raises.NEVER or not _only_computes_an_array(plain)

    return dataclasses.replace(program, nodes=pruned(program.nodes, uses(leaves(program.result)), stays))


def without_repeats(
    nodes: Sequence[Node],
    written: Collection[Buffer],
    kept: Collection[Buffer],
    exact: Collection[Node],
    lent: Lent,
) -> list[Node]:
    """`written` buffers change at some point of the program, and `kept` ones must stay distinct.

    An `exact` node repeats only another such node.
    """
    first: dict[Hashable, Value] = {}
    originals: dict[Value, Value] = {}
    versions: Counter[Buffer] = Counter()

    def key(item: Any) -> Any:
        kind = type(item)
        if kind is Value:
            return originals.get(item, item), *(versions[buffer] for buffer in reach_of(item, lent))
        if kind is tuple or kind is list:
            return kind, *map(key, item)
        if kind is slice:
            return kind, key(item.start), key(item.stop), key(item.step)
        if item is None or item is Ellipsis or isinstance(item, int | float | str | np.number | np.bool_):
            return kind, repr(item) if isinstance(item, float | np.inexact) else item
        return (kind, item) if is_expr(item) or isinstance(item, np.dtype | type) else object()

    result = []
    for node in nodes:
        value = node.results
        versions.update(changes_of(node, lent))
        if runs_user_code(node):
            first.clear()
        is_view = node.aliasing is Aliasing.VIEW
        if node.raises is not Raises.BY_DATA and _only_computes_an_array(node):
            fresh = node.aliasing is Aliasing.FRESH and not any(b in written for b in value.buffers)
            if is_view or fresh:
                call = node.op, key(node.args), tuple(node.kwargs), key(tuple(node.kwargs.values()))
                original = first.setdefault((call, node in exact), value)
                if is_view:
                    originals[value] = original
                elif original is not value and not any(buffer in kept for buffer in value.buffers):
                    originals[value] = original
                    axes = Details(source_axes=tuple(range(value.ndim)))
                    node = Node(SAME, (original,), {}, value, node.line, Aliasing.VIEW, details=axes)
        result.append(node)
    return result


def with_direct_indexing(nodes: Sequence[Node]) -> list[Node]:
    """In loops, `a[i][j]` becomes `a[i, j]`, so that a pure form never takes a row for one element."""
    picks = {n.results: n for n in walk(nodes) if n.op is GETITEM and n.aliasing is Aliasing.VIEW}

    def parts(key: Any) -> tuple[Any, ...]:
        return key if type(key) is tuple else (key,)

    def direct(node: Node) -> list[Node] | None:
        if node.op not in (GETITEM, SETITEM) or not is_basic(node.args[1], scalars=True):
            return None
        (array, key, *value), raises = node.args, node.raises
        index = node.details.index
        while (row := picks.get(array)) and is_basic(first := parts(row.args[1]), scalars=True):
            if any(part is None or part is ... or type(part) is slice for part in first):
                break
            array, key = row.args[0], (*first, *parts(key))
            index = index and row.details.index and (*row.details.index[: len(first)], *index)
        if array is node.args[0]:
            return None
        details = dataclasses.replace(node.details, index=index) if index else NO_DETAILS
        changes: Any = {
            "details": details,
            "raises": raises if index else Raises.BY_DATA,
            "writes": (array,) * len(value),
        }
        return [dataclasses.replace(node, args=(array, key, *value), **changes)]

    return rewrite(nodes, lambda n: [with_bodies(n, (rewrite(r.nodes, direct) for r in n.regions))])


def without_choices(program: Program, keeps: Callable[[Any], bool] = lambda _: False) -> Program:
    """Removes the choices between a region's new result and an older object, where identity has no meaning.

    The program gives the new object in place of each older one that it no longer `keeps`.
    """
    if not any(map(_is_choice, program.nodes)):
        return program
    replaced: dict[Value, Any] = {}

    def rewritten(tree: Any) -> Any:
        return map_leaves(lambda leaf: replaced.get(leaf, leaf) if type(leaf) is Value else leaf, tree)

    nodes = []
    for node in program.nodes:
        args = rewritten(node.args)
        if _is_choice(node):
            args = *args[:3], {token: option for token, option in args[3].items() if keeps(option)}
            if not args[3]:
                replaced[node.results] = args[2]
                continue
        nodes.append(dataclasses.replace(node, args=args, kwargs=rewritten(node.kwargs)))
    return dataclasses.replace(program, nodes=nodes, result=rewritten(program.result))


def _is_choice(node: Node) -> bool:
    return node.op is CONSTRUCT and node.args[0] is OneOf


def runs_user_code(node: Node) -> bool:
    """A custom op may own memory that the graph reads too, such as an output buffer that it refills."""
    return any(inner.op.custom for inner in walk([node]))


def lent_buffers(program: Program) -> Lent:
    """A custom op's result may be its own output buffer, and so an earlier result or a captured array."""
    calls = [node for node in walk(program.nodes) if node.op.custom]
    own = {b for call in calls for b in buffers_of(*call.defines()) if b not in buffers_of(*call.reads())}
    others = (Buffer(), *buffers_of(*program.inputs)) if own else ()  # The first stands for all results.
    return {buffer: (buffer, *others) for buffer in own}


def reach_of(value: Value, lent: Lent) -> list[Buffer]:
    return [other for buffer in value.buffers for other in lent.get(buffer, (buffer,))]


def changes_of(node: Node, lent: Lent) -> frozenset[Buffer]:
    """What `node` may write, in its regions too. A custom op may write to whatever it is given."""
    targets = (v for inner in walk([node]) for v in (inner.reads() if inner.op.custom else inner.writes))
    return frozenset(buffer for value in targets for buffer in reach_of(value, lent))
