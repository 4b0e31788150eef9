"""Peak memory: the most that is live at once, where an array lives from its node to its last use."""

from collections.abc import Iterable, Sequence
from typing import Any

from symtrace.analysis.cost.counts import Count, Sizes, add_to
from symtrace.core import effects
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Program, Value
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.symbolic.polynomials import Monomial
from symtrace.transforms.functionalize.layout import Layouts

# These keep the time linear in the number of nodes.
_MAX_COMPARED = 24
_MAX_TERMS = 400

_HOLDERS = ("set_attribute", "set_item", "set_contents", "append", "make_object", "construct")


class Views:
    """Which nodes give views. Where that depends on layout, the inputs are taken to be in C order."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._layouts: Layouts | None = None

    def gives_view(self, node: Node) -> bool:
        if node.aliasing is not Aliasing.MAYBE:
            return node.aliasing is Aliasing.VIEW or node.op.name in ("broadcast_arrays", "from_dlpack")
        if node.op.name not in ("reshape", "ravel", "ascontiguousarray"):
            return True
        if node.op.name == "reshape" and node.results.ndim > node.reads()[0].ndim:
            return True  # splitting an axis never copies
        self._layouts = self._layouts or Layouts(self._program)
        return self._layouts.gives_view(node) is not None


class Peak:
    """The amounts that may be the largest, depending on the sizes."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._candidates: list[Count] = []
        self._seen: set[frozenset[Any]] = set()

    def consider(self, amount: Count) -> None:
        key = frozenset(amount.items())
        if key in self._seen:
            return
        self._seen.add(key)
        covers, recent = self._sizes.covers, self._candidates[-_MAX_COMPARED:]
        if not any(covers(other, amount) for other in reversed(recent)):
            kept = [other for other in recent if not covers(amount, other)]
            self._candidates[-_MAX_COMPARED:] = [*kept, dict(amount)]

    def candidates(self) -> list[Count]:
        return self._candidates or [{}]


def peaks_of(
    nodes: Sequence[Node],
    given: Iterable[Value],
    kept: Iterable[Any],
    scratch: dict[Node, list[Count]],
    views: Views,
    sizes: Sizes,
) -> list[Count]:
    """The candidates for the peak of what the nodes allocate.

    `given` are live at the start and freed after their last use. `kept` are live at the end. A node in
    `scratch` needs one of those amounts while it runs, its results included.
    """
    owners: dict[Value, Sequence[Value]] = {value: (value,) for value in given}
    made: list[list[Value]] = []
    last_use = dict.fromkeys(owners, 0)
    live: dict[Monomial, Any] = {}
    for value in owners:
        add_to(live, sizes.bytes(value))
    for place, node in enumerate(nodes):
        made.append(_allocations(node, views, owners))
        end = len(nodes) if node.op.effect and node.op.name in _HOLDERS else place
        for owner in (*made[-1], *(owner for value in node.reads() for owner in owners.get(value, ()))):
            last_use[owner] = max(end, last_use.get(owner, 0))
    for item in kept:
        last_use.update(dict.fromkeys(owners.get(item, ()) if type(item) is Value else (), len(nodes)))
    freed: dict[int, list[Value]] = {}
    for value, place in last_use.items():
        freed.setdefault(place, []).append(value)

    peak, has_grown = Peak(sizes), True
    ceiling: dict[Monomial, Any] = {}  # each term at its largest, once there are too many to compare
    for place, node in enumerate(nodes):
        for extra in scratch.get(node, ()):
            add_to(live, extra)
            _note(live, extra, peak, ceiling)
            add_to(live, extra, -1)
        for value in made[place]:
            add_to(live, amount := sizes.bytes(value))
            has_grown = True
            if ceiling:
                _note(live, amount, peak, ceiling)
        if has_grown and (place in freed or place == len(nodes) - 1):
            _note(live, {}, peak, ceiling)
            has_grown = False
        for value in freed.get(place, ()):
            add_to(live, sizes.bytes(value), -1)
    peak.consider(ceiling or live)
    return peak.candidates()


def _note(live: Count, grown: Count, peak: Peak, ceiling: dict[Monomial, Any]) -> None:
    if ceiling:
        for atoms in grown:
            if atoms in live:
                ceiling[atoms] = max(ceiling.get(atoms, 0), live[atoms]) or live[atoms]
    elif len(live) > _MAX_TERMS:
        ceiling.update(live)
    else:
        peak.consider(live)


def _allocations(node: Node, views: Views, owners: dict[Value, Sequence[Value]]) -> list[Value]:
    """The results that take new memory. Notes, for every result, whose memory it keeps alive."""
    results = [value for value in node.defines() if type(value) is Value]
    if node.op is CONSTANT:
        return []  # the graph holds it all the while, like an input
    if node.aliasing is Aliasing.FRESH:
        fresh = results
    elif node.regions or node.op is effects.WAIT:
        fresh = made_inside(results, node)
    else:
        fresh = [] if views.gives_view(node) else results
    for value in results:
        if value in fresh:
            owners[value] = (value,)
        else:
            sources = [other for other in node.reads() if not set(value.buffers).isdisjoint(other.buffers)]
            owners[value] = list(dict.fromkeys(owner for other in sources for owner in owners.get(other, ())))
    return fresh


def made_inside(values: Iterable[Any], node: Node) -> list[Value]:
    """Those of a region's values that may live in memory which the node was not given."""
    given = {buffer for value in node.reads() for buffer in value.buffers}
    return [value for value in values if type(value) is Value and not given.issuperset(value.buffers)]
