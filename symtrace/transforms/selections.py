"""Finds arrays that a mask picks and that need never be made.

`a[m] = f(b[m])` is a masked store of `f(b)`, and `f(b[m]).sum()` is a masked sum of it.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from symtrace.core.table import OPS
from symtrace.ir.details import NO_DETAILS, Details
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Buffer, Node, Program, Value, symbols_in, walk
from symtrace.ir.trees import leaves, map_leaves
from symtrace.numpy_ops.indexing import GETITEM, SETITEM, mask_of
from symtrace.transforms.simplify import SAME

_BY_ELEMENT = frozenset(["where", "astype", "clip", "copy"])
_REDUCTIONS = frozenset(["sum", "mean", "var", "std", "any", "all"])


def symbols_read(program: Program) -> set[Any]:
    """Those that something computes with, rather than only having them in its shape."""
    nodes = list(walk(program.nodes))
    results = [program.result, [region.results for node in nodes for region in node.regions]]
    return set(symbols_in(leaves([results, [(node.args, node.kwargs) for node in nodes]])))


class Selection:
    """The `steps` pick by one mask, and compute on what they picked. None of them has to run.

    Each of the `ends` stores or reduces such an array. It comes with nodes that do so from whole arrays.
    """

    def __init__(self, mask: Value) -> None:
        self.mask = mask
        self.steps: list[Node] = []
        self.ends: dict[Node, list[Node]] = {}
        self.last: Node | None = None
        self._whole: dict[Value, Value] = {}
        self._nodes: list[Node] = []

    def take(self, node: Node, mask: Value | None) -> bool:
        """`mask` is the one that the node indexes with, if any."""
        if node.guard is not None or node.errstate != (self.last or node).errstate:
            return False
        if self.last and self.last.writes and node.op is not SETITEM:
            return False
        if node.op is SAME:
            self._whole[node.results], is_taken = self._whole[node.args[0]], True
            self.steps.append(node)
        elif node.op in (GETITEM, SETITEM):
            is_taken = mask is self.mask and (self._pick(node) if node.op is GETITEM else self._store(node))
        elif node.op.name in _REDUCTIONS:
            is_taken = self._reduce(node)
        else:
            is_taken = (node.op.ufunc is not None or node.op.name in _BY_ELEMENT) and self._compute(node)
        self.last = node
        return is_taken

    def _new(self, like: Value, shape: Sequence[Any], buffers: tuple[Buffer, ...]) -> Value:
        return Value(f"all of {like.name}", tuple(shape), like.dtype, False, buffers)

    def _pick(self, node: Node) -> bool:
        source, picked = node.args[0], node.results
        self._whole[picked] = whole = self._new(picked, self.mask.shape + picked.shape[1:], (Buffer(),))
        self._nodes.append(Node(OPS["astype"], (source, source.dtype), {}, whole, node.line))
        self.steps.append(node)
        return source not in self._whole

    def _compute(self, node: Node) -> bool:
        result, kwargs = node.results, {name: v for name, v in node.kwargs.items() if name != "out"}
        if (
            type(result) is not Value
            or node.aliasing is not Aliasing.FRESH
            or not {*node.writes} <= {*self._whole}
        ):
            return False
        ranks = {(value in self._whole, value.ndim - result.ndim) for value in node.reads()}
        if not all(extra == 0 if is_picked else extra < 0 for is_picked, extra in ranks):
            return False
        args = map_leaves(
            lambda leaf: self._whole.get(leaf, leaf) if type(leaf) is Value else leaf, node.args
        )
        self._whole[result] = whole = self._new(result, self.mask.shape + result.shape[1:], (Buffer(),))
        self._nodes.append(
            replace(node, args=args, kwargs=kwargs, results=whole, writes=(), details=NO_DETAILS)
        )
        self.steps.append(node)
        return not any(type(leaf) is Value for leaf in leaves(kwargs))

    def _end(self, node: Node, whole: Value, form: Node) -> bool:
        """`form` is the node on whole arrays, yet without its mask."""
        mask, added = self.mask, range(self.mask.ndim, whole.ndim)
        placed = self._new(mask, mask.shape + (1,) * len(added), mask.buffers)
        axes = Details(source_axes=(*range(mask.ndim), *(None for _ in added)))
        placing = Node(
            OPS["expand_dims"], (mask, tuple(added)), {}, placed, node.line, Aliasing.VIEW, details=axes
        )
        self.ends[node] = [*self._nodes, placing, replace(form, kwargs=form.kwargs | {"where": placed})]
        return True

    def _store(self, node: Node) -> bool:
        target, _, value = node.args
        whole = self._whole.get(value) if type(value) is Value else None
        if whole is None or target in self._whole or whole.ndim != target.ndim:
            return False
        return self._end(
            node, whole, replace(node, op=OPS["copyto"], args=(target, whole), details=Details((None,)))
        )

    def _reduce(self, node: Node) -> bool:
        axes, source = node.details.reduced_axes, node.args[0]
        if (
            axes is None
            or 0 not in axes
            or node.details.keepdims
            or node.results.ndim > 1
            or len(node.args) > 2
        ):
            return False
        if node.reads() != [source] or not set(node.kwargs) <= {"axis", "ddof"}:
            return False
        whole = self._whole[source]
        axes = (*range(self.mask.ndim), *(axis + self.mask.ndim - 1 for axis in axes if axis))
        form = replace(node, args=(whole,), kwargs=node.kwargs | {"axis": axes}, details=NO_DETAILS)
        return self._end(node, whole, form)


def find_selections(
    nodes: Sequence[Node], needed: Collection[Value], counted: Collection[Any]
) -> list[Selection]:
    """Those that no write divides, whose arrays are not `needed` and whose lengths are not `counted`."""
    by_count: dict[Any, Selection] = {}
    originals: dict[Value, Value] = {}
    going: set[Selection] = set()
    spoiled: set[Selection] = set()

    def selection_of(value: Any) -> Selection | None:
        return by_count.get(value.shape[0]) if type(value) is Value and value.ndim else None

    for position, node in enumerate(nodes):
        if node.op is SAME:
            originals[node.results] = node.args[0]
        if (mask := mask_of(node)) is not None:
            mask = originals.get(mask, mask)
        if mask is not None and node.sizes and (count := node.results.shape[0]) not in counted:
            going.add(by_count.setdefault(count, Selection(mask)))
        touched = (
            set(filter(None, map(selection_of, (*node.reads(), *node.defines())))) if by_count else set()
        )
        # A side exit makes the steps again, but would miss one that worked in place.
        dividing = {one for one in going if one.last and one.last.writes and one.last is nodes[position - 1]}
        spoiled |= dividing - touched
        if touched - spoiled:
            selection = next(iter(touched))
            if len(touched) > 1 or selection not in going or not selection.take(node, mask):
                spoiled |= touched
            elif node in selection.steps:
                continue
        if not node.only_computes():
            going.clear()
    spoiled.update(filter(None, map(selection_of, needed)))
    return [one for one in by_count.values() if one not in spoiled and one.last in one.ends]
