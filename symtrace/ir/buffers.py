"""Works out what the Values of new nodes may share, from each node's aliasing."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

from symtrace.ir.op import Aliasing
from symtrace.ir.program import Buffer, Node, Value, buffers_at, buffers_of, carries_of, replace_buffers, walk


def assign_buffers(nodes: Sequence[Node], settled: Container[Value] = ()) -> None:
    """Also says what each node with regions writes. The `settled` Values keep their buffers."""
    carried: dict[Buffer, tuple[Buffer, ...]] = {}
    placed: list[Value] = []

    def place(variables: Iterable[Any], buffers: tuple[Buffer, ...]) -> None:
        for value in variables:
            if type(value) is Value and value not in settled:
                value.buffers = (Buffer(),) if value.scalar else buffers
                placed.append(value)

    def visit(block: Sequence[Node]) -> None:
        for node in block:
            if node.op.repeats:
                starts, returned, variables = carries_of(node)
                places = [Buffer() for _ in starts]
                for placeholder, *names in zip(places, *variables, strict=True):
                    place(names, (placeholder,))
            for region in node.regions:
                visit(region.nodes)
            if node.op.repeats:
                carried.update(zip(places, map(buffers_of, starts, returned), strict=True))
            elif node.regions and type(node.results) is list:
                for result, *given in zip(node.results, *(r.results for r in node.regions), strict=True):
                    place([result], buffers_of(*given))
            elif node.aliasing is Aliasing.FRESH:
                for made in node.defines():
                    place([made], (Buffer(),))
            else:
                place(node.defines(), result_buffers(node))

    visit(nodes)
    replace_buffers(placed, {placeholder: buffers_at(placeholder, carried) for placeholder in carried})
    for node in (node for node in walk(nodes) if node.regions):
        node.writes = node.written_by_regions()


def result_buffers(node: Node) -> tuple[Buffer, ...]:
    """Where an array that this call makes may live. Each result of a FRESH call needs a buffer of its own."""
    if node.aliasing is Aliasing.FRESH:
        return (Buffer(),)
    arrays = _arrays_read(node)
    shared = buffers_of(*(arrays if node.aliasing is Aliasing.UNKNOWN else arrays[:1]))
    return shared if node.aliasing is Aliasing.VIEW else (*shared, Buffer())


def is_read_only_view(node: Node) -> bool:
    return node.aliasing is Aliasing.VIEW and _arrays_read(node)[0].read_only


def _arrays_read(node: Node) -> list[Value]:
    return [value for value in node.reads() if not value.scalar]
