"""What the whole program says about memory: where kernels may store."""

from collections.abc import Container, Iterable, Sequence
from typing import TypeAlias

from symtrace.core import effects
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Buffer, Node, Program, Value, carries_of, walk
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.conversions import IMAG, REAL
from symtrace.numpy_ops.indexing import GETITEM

_RESHAPES = frozenset(["reshape", "ravel"])
_BLIND_TO_GAPS = frozenset(["where", "setitem", "sum", "mean", "max", "min"])

Origins: TypeAlias = dict[Value, frozenset[Value] | None]
"""For an array that can be written and holds no element twice, the inputs of which that must be true."""


def store_origins(program: Program) -> Origins:
    origins: Origins = {value: frozenset([value]) for value in program.inputs}
    _note_origins(program.nodes, origins, fused=False)
    # `scipy.signal.welch` and its relatives make the window that they are given read-only.
    lockers = (n for n in walk(program.nodes) if n.guard and n.op.name.startswith("scipy.signal."))
    given = (leaf for node in lockers for leaf in leaves((node.args[1:], node.kwargs)))
    locked = {buffer for value in given if type(value) is Value for buffer in value.buffers}
    return {value: own if locked.isdisjoint(value.buffers) else None for value, own in origins.items()}


def origins_within(loop: Node) -> Origins:
    """The same for a loop that kernels run entirely. Its inputs are the arrays that it takes from outside."""
    origins: Origins = {value: frozenset([value]) for value in loop.reads()}
    _note_origins([loop], origins, fused=True)
    return origins


def _note_origins(nodes: Sequence[Node], origins: Origins, fused: bool) -> None:
    for node in nodes:
        if node.op.repeats:
            _note_carries(node, origins, fused)
            continue
        for region in node.regions:
            _note_origins(region.nodes, origins, fused)
        if node.op in effects.BRANCHES:
            for result, *choices in zip(node.results, *(r.results for r in node.regions), strict=True):
                if type(result) is Value:
                    origins[result] = _either(choices, origins)
        elif type(node.results) is Value and not (node.writes or node.regions or node.results.read_only):
            trusted = not node.op.custom and (fused or not (node.op.effect or node.details.verify))
            if node.aliasing is Aliasing.FRESH and trusted:
                origins[node.results] = frozenset()
            elif node.op.name in _RESHAPES or _is_plain_view(node):
                origins[node.results] = _either(node.args[:1], origins)


def _note_carries(loop: Node, origins: Origins, fused: bool) -> None:
    """A carried array is the one that the loop starts with, or one that its body returns."""
    starts, returned, variables = carries_of(loop)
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
    is_known = node.op is GETITEM or (node.details.index, node.details.source_axes) != (None, None)
    return node.aliasing is Aliasing.VIEW and is_known


def copyable_parts(nodes: Sequence[Node], watched: Container[Buffer]) -> set[Value]:
    """The real and imaginary parts that are only computed with. `watched` memory is written or kept."""
    parts = {node.results for node in nodes if node.op in (REAL, IMAG) and type(node.results) is Value}
    for node in nodes if parts else ():
        # Other functions may choose their result's order by whether their operand has gaps.
        computes = node.op.ufunc is not None or node.op.name in _BLIND_TO_GAPS
        if not computes or "order" in node.kwargs:
            parts.difference_update(
                node.reads(), (v for r in node.regions for v in r.results if type(v) is Value)
            )
    return {part for part in parts if not any(buffer in watched for buffer in part.buffers)}
