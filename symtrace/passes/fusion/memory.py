"""What the whole program says about memory: where kernels may store, and whose layout can be seen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from symtrace.ir.op import Aliasing
from symtrace.ir.program import Buffer, Node, Program, Value, walk
from symtrace.ir.trees import leaves

_FORTRAN = "F", b"F"
_RESHAPES = frozenset(["reshape", "ravel"])
_KEEPS_ORDER = _RESHAPES.union(
    ("where", "clip", "round", "around", "astype", "copy", "array", "asarray", "ascontiguousarray"),
    ("zeros", "ones", "empty", "full", "zeros_like", "ones_like", "empty_like", "full_like", "tri", "eye"),
    ("sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "any", "all"),
    ("concatenate", "stack", "expand_dims", "squeeze"),
)
_WRITE_BY_INDEX = frozenset(
    ("setitem", "fill", "copyto", "clip", "round", "around", "matmul", "sum", "fill_diagonal", "ndarray.sort")
)


def _values(tree: object) -> list[Value]:
    return [leaf for leaf in leaves(tree) if type(leaf) is Value]


Origins: TypeAlias = dict[Value, frozenset[Value] | None]
"""For an array that can be written and holds no element twice, the inputs of which that must be true."""


def store_origins(program: Program) -> Origins:
    origins: Origins = {value: frozenset([value]) for value in program.inputs}
    _note_origins(program.nodes, origins, fused=False)
    # `scipy.signal.welch` and its relatives make the window that they are given read-only.
    lockers = (n for n in walk(program.nodes) if n.guard and n.op.name.startswith("scipy.signal."))
    locked = {b for node in lockers for value in _values((node.args[1:], node.kwargs)) for b in value.buffers}
    return {value: own if locked.isdisjoint(value.buffers) else None for value, own in origins.items()}


def origins_within(loop: Node) -> Origins:
    """The same for a loop that kernels run entirely. Its inputs are the arrays that it takes from outside."""
    origins: Origins = {value: frozenset([value]) for value in loop.reads()}
    _note_origins([loop], origins, fused=True)
    return origins


def _note_origins(nodes: Sequence[Node], origins: Origins, fused: bool) -> None:
    for node in nodes:
        if node.op.name in ("fori_loop", "while_loop"):
            _note_carries(node, origins, fused)
            continue
        for region in node.regions:
            _note_origins(region.nodes, origins, fused)
        if node.op.name == "cond":
            for result, *choices in zip(node.results, *(r.results for r in node.regions), strict=True):
                if type(result) is Value:
                    origins[result] = _either(choices, origins)
        elif type(node.results) is Value and not (node.writes or node.regions or node.results.read_only):
            trusted = fused or not (node.op.effect or node.op.custom or "verify" in node.details)
            if node.aliasing is Aliasing.FRESH and trusted:
                origins[node.results] = frozenset()
            elif node.op.name in _RESHAPES or _is_plain_view(node):
                origins[node.results] = _either(node.args[:1], origins)


def _note_carries(loop: Node, origins: Origins, fused: bool) -> None:
    """A carried array is the one that the loop starts with, or one that its body returns."""
    # Bounds and the index come before the carries.
    starts, returned, *variables = (
        items[len(items) - len(loop.results) :]
        for items in (
            loop.args,
            loop.regions[-1].results,
            loop.results,
            *(r.parameters for r in loop.regions),
        )
    )
    found = [_either([start], origins) for start in starts]
    while True:
        for names in variables:
            origins.update(pair for pair in zip(names, found, strict=True) if type(pair[0]) is Value)
        for region in loop.regions:
            _note_origins(region.nodes, origins, fused)
        widened = [_either(choices, origins) for choices in zip(variables[0], returned, strict=True)]
        if widened == found:
            return
        found = widened


def _either(choices: Iterable[object], origins: Origins) -> frozenset[Value] | None:
    inputs: frozenset[Value] = frozenset()
    for choice in choices:
        if type(choice) is not Value or (own := origins.get(choice)) is None:
            return None
        inputs |= own
    return inputs


def _is_plain_view(node: Node) -> bool:
    is_known = node.op.name == "getitem" or "index" in node.details or "axes" in node.details
    return node.aliasing is Aliasing.VIEW and is_known


class VisibleLayouts:
    """NumPy lays a result out like its operands, and a kernel may not. Few nodes can tell.

    Each value that such a node depends on is `visible`. Either it is C-ordered in both, given that the
    inputs in `must_be_c` are, or the node that makes it is `left_to_numpy`.
    """

    def __init__(self, program: Program) -> None:
        self.left_to_numpy: set[Node] = set()
        self.must_be_c: dict[Value, None] = {}
        self.visible: set[Value] = set()
        nodes = list(walk(program.nodes))
        pending = [(value, False) for node in _observers(program, nodes) for value in node.reads()]
        pending += [(value, False) for node in nodes if _writes_by_layout(node) for value in node.writes]
        if not pending:
            return
        makers = {value: node for node in nodes for value in _made_by(node)}
        ordered = set(program.inputs)
        for node in nodes:
            if _gives_c_order(node, ordered):
                ordered.update(_made_by(node))
        seen = set()
        while pending:
            value, feeds_kernel = item = pending.pop()
            if item in seen:
                continue
            seen.add(item)
            self.visible.add(value)
            maker = makers.get(value)
            if maker is None:
                if feeds_kernel and value.ndim > 1:
                    self.must_be_c[value] = None
            elif not _has_one_layout(maker):
                if maker.aliasing is Aliasing.FRESH and value in ordered:
                    feeds_kernel = True
                elif maker.aliasing is Aliasing.FRESH:
                    self.left_to_numpy.add(maker)
                sources = maker.reads() + _values([region.results for region in maker.regions])
                pending += [(source, feeds_kernel) for source in sources]


def _has_one_layout(node: Node) -> bool:
    """Whether the result is fresh and C-ordered, however the operands are laid out."""
    if type(node.results) is not Value or node.aliasing is not Aliasing.FRESH or node.regions or node.writes:
        return False
    of_matrices = node.op.name in ("matmul", "dot") and all(getattr(x, "ndim", 0) == 2 for x in node.args)
    return node.results.ndim <= 1 or of_matrices


def _made_by(node: Node) -> list[Value]:
    return _values([node.defines(), [region.parameters for region in node.regions]])


def _observers(program: Program, nodes: list[Node]) -> list[Node]:
    """Nodes that may read strides, or that choose between a view and a copy where it matters which."""
    last_write: dict[Buffer, int] = {
        buffer: position for position, node in enumerate(nodes) for v in node.writes for buffer in v.buffers
    }
    escapes = Counter(buffer for value in set(program.escaping_values()) for buffer in value.buffers)
    top_level = set(program.nodes)

    def is_visible(node: Node, position: int) -> bool:
        since = position if node in top_level else 0  # A region may run again.
        shared = [buffer for value in _values(node.results) for buffer in value.buffers]
        return any(last_write.get(buffer, -1) >= since or escapes[buffer] > 1 for buffer in shared)

    return [
        node
        for position, node in enumerate(nodes)
        if node.op.sees_layout
        or node.op.custom
        or (node.guard and _may_forbid_copy(node))
        or (node.guard and node.op.name.startswith("scipy."))  # `symiirorder1` misreads a Fortran array
        or (
            node.aliasing in (Aliasing.MAYBE, Aliasing.UNKNOWN)
            and not node.regions
            and is_visible(node, position)
        )
    ]


def _may_forbid_copy(node: Node) -> bool:
    """Then it raises if it would have to copy."""
    copy = node.kwargs.get("copy")
    return copy is not None and copy is not True


def _writes_by_layout(node: Node) -> bool:
    """A draw fills `out=` in memory order, `dot` takes only C order, `median` sorts a C array in place."""
    by_index = node.op.ufunc is not None or node.op.name in _WRITE_BY_INDEX or node.op.name.endswith(".at")
    return not (by_index or node.regions)


def _gives_c_order(node: Node, ordered: set[Value]) -> bool:
    """Whether strides shrink from the first axis to the last, if those of the `ordered` arrays do."""
    if type(node.results) is not Value or node.regions:
        return False
    if node.results.ndim <= 1 or _has_one_layout(node):
        return True
    if any(type(leaf) in (str, bytes) and leaf.upper() in _FORTRAN for leaf in node.operands()):
        return False
    elementwise = node.op.ufunc is not None and node.op.ufunc.signature is None
    keeps = elementwise or node.op.name in _KEEPS_ORDER or "index" in node.details
    return keeps and ordered.issuperset(node.reads())
