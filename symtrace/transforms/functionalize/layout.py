"""When NumPy is sure to give a view, where in general that depends on the layout."""

from collections.abc import Sequence
from typing import Any

from symtrace.core import effects
from symtrace.ir.details import Details
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Program, Value
from symtrace.ir.trees import leaves
from symtrace.transforms.functionalize.memory import is_array

Assumed = frozenset[Value] | None  # true if these inputs are C-contiguous; None if it cannot be told
_NOTHING: Assumed = frozenset()

_IN_C_ORDER = "zeros ones empty full eye tri arange flatten take repeat"
_LIKE_OPERANDS = """where clip astype copy array zeros_like ones_like empty_like full_like concatenate stack
matmul dot tile cumsum sum prod mean var std max min any all"""
_REARRANGING_DRAWS = (".permuted", ".permutation", ".choice")
_RESHAPES = ("reshape", "ravel", "ascontiguousarray")


class Layouts:
    def __init__(self, program: Program) -> None:
        self._contiguous: dict[Value, Assumed] = {value: frozenset([value]) for value in program.inputs}
        self._visit(program.nodes)

    def _visit(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.op.repeats:
                self._visit_loop(node)
                continue
            for region in node.regions:
                self._visit(region.nodes)
            if node.op is effects.COND:
                for result, *given in zip(node.results, *(r.results for r in node.regions), strict=True):
                    self._contiguous[result] = self._of_all(given)
            elif type(node.results) is Value and node.results not in node.writes:
                self._contiguous[node.results] = self._of_result(node)

    def _visit_loop(self, loop: Node) -> None:
        """A carry is contiguous if it starts so and each iteration keeps it so."""
        places = [k for k in range(-len(loop.results), 0) if is_array(loop.results[k])]
        body = loop.regions[-1]
        before, now = None, [self._of_all([loop.args[k]]) for k in places]
        while now != before:
            for values in (loop.results, *(region.parameters for region in loop.regions)):
                self._contiguous |= {values[k]: assumed for k, assumed in zip(places, now, strict=True)}
            for region in loop.regions:
                self._visit(region.nodes)
            before, now = now, [self._of_all([body.parameters[k], body.results[k]]) for k in places]

    def _of_all(self, values: Sequence[Any]) -> Assumed:
        parts = [self._contiguous.get(value) for value in values]
        return None if None in parts else frozenset().union(*filter(None, parts))

    def is_contiguous(self, value: Value) -> bool:
        """Whether it is sure to be, in C order, if the inputs are."""
        return self._contiguous.get(value) is not None

    def gives_view(self, node: Node) -> Assumed:
        """For a node that may view its operand or copy it."""
        if node.op.name not in _RESHAPES or not node.args or _names_other_order(node):
            return None
        if node.op.name == "reshape" and node.args[0].ndim <= 1:
            return _NOTHING
        return self._contiguous.get(node.args[0])

    def _of_result(self, node: Node) -> Assumed:
        name, arrays = node.op.name, [value for value in node.reads() if not value.scalar]
        if node.aliasing is Aliasing.FRESH and node.results.ndim <= 1:
            return _NOTHING
        if name == "constant":
            return _NOTHING if node.args[0].flags.c_contiguous else None
        if _names_other_order(node) or node.guard is not None:
            return None
        if name in _IN_C_ORDER.split() or name in ("ravel", "ascontiguousarray"):
            return _NOTHING
        if name.startswith("random."):
            return None if name.endswith(_REARRANGING_DRAWS) and arrays else _NOTHING
        if name == "dot" and all(getattr(operand, "ndim", 0) for operand in node.args):
            return _NOTHING  # with a number, it is a multiplication
        if name == "copy" and node.op.variant == "method" and len(node.args) + len(node.kwargs) == 1:
            return _NOTHING
        keeps_order = node.op.ufunc is not None or name in _LIKE_OPERANDS.split() or name == "reshape"
        if keeps_order or (name == "getitem" and _takes_whole_rows(node.args[1], node.details)):
            if node.aliasing is Aliasing.FRESH:  # a vector has no say in the order of a result's axes
                arrays = [value for value in arrays if value.ndim > 1]
            return self._of_all(arrays)
        return None


def _names_other_order(node: Node) -> bool:
    words = [leaf for leaf in leaves((node.args, node.kwargs)) if type(leaf) in (str, bytes)]
    return any(word.upper() in ("F", "A", "K", b"F", b"A", b"K") for word in words)


def _takes_whole_rows(key: Any, details: Details) -> bool:
    """Integers, then at most one slice with no step."""
    parts = [part for part in (key if type(key) is tuple else (key,)) if part is not None]
    while parts and (parts[-1] is Ellipsis or parts[-1] == slice(None)):
        parts.pop()
    if parts and type(parts[-1]) is slice and parts[-1].step is None:
        parts.pop()
    return details.index is not None and not any(part is Ellipsis or type(part) is slice for part in parts)
