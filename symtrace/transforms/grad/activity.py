"""Finds the floats that a derivative flows through: those that depend on an input, and reach an output."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from symtrace.core.derivatives import is_flat, is_inexact
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Node, Value, carries_of, symbols_in, walk
from symtrace.ir.trees import leaves
from symtrace.transforms.grad.replica import RECALLED

Edges = dict[Any, list[Any]]


def carriers(operands: Any) -> list[Any]:
    """What may carry a derivative among them: arrays and symbols of floats, and objects that hold those."""
    items = [item for item in leaves(operands) if is_inexact(item) or _is_object(item)]
    return [item for item in items if type(item) in (Value, Path)] + list(
        filter(is_inexact, symbols_in(items))
    )


def _is_object(item: Any) -> bool:
    return type(item) is Path or (type(item) is Value and item.dtype == OBJECT)


def _flows(nodes: Sequence[Node]) -> Iterable[tuple[Any, Any]]:
    """Pairs of operands, and what they become."""
    for node in walk(nodes):
        if node.op.repeats:
            starts, returned, variables = carries_of(node)
            yield from zip(zip(starts, returned, strict=True), zip(*variables, strict=True), strict=True)
        elif node.regions:
            yield from zip(zip(*(r.results for r in node.regions), strict=True), node.results, strict=True)
        elif node.op is RECALLED:  # What goes into an object may come out of it, by any of its names.
            yield (
                (node.args[1:], node.results),
                list(filter(_is_object, leaves((node.args[1:], node.results)))),
            )
            yield node.args[1:], node.results
        else:
            if "where" in node.kwargs:
                yield node.kwargs.get("out"), node.results
            if not is_flat(node.op):
                yield (node.args, [v for k, v in node.kwargs.items() if k != "out"]), node.results


def _reached(starts: Iterable[Any], edges: Edges) -> set[Any]:
    found = set(pending := list(starts))
    for item in pending:
        pending += (new := [other for other in edges[item] if other not in found])
        found.update(new)
    return found


def varied_and_active(nodes: Sequence[Node], inputs: Any, outputs: Any) -> tuple[set[Any], set[Any]]:
    """For nodes in pure form: all that depends on the inputs, and the part of it that reaches the outputs."""
    onward: Edges = defaultdict(list)
    back: Edges = defaultdict(list)
    for step, (operands, results) in enumerate(_flows(nodes)):
        for source, target in [(s, step) for s in carriers(operands)] + [
            (step, t) for t in carriers(results)
        ]:
            onward[source].append(target)
            back[target].append(source)
    varied = _reached(carriers(inputs), onward)
    return varied, set(filter(is_inexact, varied & _reached(carriers(outputs), back)))
