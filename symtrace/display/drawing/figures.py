"""Puts together a program's drawing, those of the functions folded in it, and the key to their sizes."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from symtrace.display.drawing.building import Builder, Subject
from symtrace.display.drawing.diagram import Diagram
from symtrace.display.drawing.folding import Called, count
from symtrace.display.drawing.layout import lay_out
from symtrace.display.drawing.origins import Origins
from symtrace.display.drawing.summary import summary
from symtrace.display.drawing.svg import escaped, svg
from symtrace.display.drawing.wiring import variables_in
from symtrace.display.drawing.wording import Wording, clipped, counted
from symtrace.ir.program import Node, Program, walk
from symtrace.ir.trees import leaves

_MOST_NODES = 20_000
_MOST_PLANNED = 2000  # nodes; fusion takes about half a millisecond for each
_MOST_LINKS = 300  # in one drawing; Graphviz's time grows faster than their square
_MOST_FUNCTIONS = 24


def figures(program: Program, id_prefix: str) -> Iterator[str]:
    size = count(program.nodes)
    if size > _MOST_NODES:
        yield summary(program.nodes)
        return
    from symtrace.display.drawing.kernels import kernel_numbers  # fusion is slow to import

    kernels = kernel_numbers(program) if size <= _MOST_PLANNED else {}
    subject = Subject(program, Origins(program), Wording(program), kernels)
    builder = Builder(subject)
    yield _figure(builder.of_program(), program.nodes, f"{id_prefix}-drawing", program.name)
    functions = list(_functions(subject, builder.folded, id_prefix))
    if names := subject.wording.short_names:
        entries = (f"<li><b>{name}</b> = {escaped(clipped(size, 120))}</li>" for size, name in names.items())
        yield f'<ul class="st-sizes">{"".join(entries)}</ul>'
    if size > _MOST_PLANNED:
        yield f'<p class="st-drawing-note">Kernels are not shown above {_MOST_PLANNED:,} nodes.</p>'
    yield from functions


def _figure(diagram: Diagram, nodes: Sequence[Node], identifier: str, name: str) -> str:
    if len(diagram.links) > _MOST_LINKS:
        return summary(nodes)
    return svg(diagram, lay_out(diagram), identifier=identifier, description=f"The dataflow of {name}")


def _functions(subject: Subject, folded: list[Called], id_prefix: str) -> Iterator[str]:
    """Each function is drawn once, as its first folded call ran."""
    drawn: set[Hashable] = set()
    pending = list(folded)
    uses = _uses(subject.program.nodes) if folded else Counter()
    uses.update(variables_in(leaves(subject.program.result)))
    for called in pending:
        if (function := called.function()) in drawn:
            continue
        if len(drawn) == _MOST_FUNCTIONS:
            yield f'<p class="st-drawing-note">Only the first {_MOST_FUNCTIONS} functions are drawn.</p>'
            return
        drawn.add(function)
        builder, inside, name = Builder(subject), _uses(called.nodes), called.call.name
        results = [made for node in called.nodes for made in node.defines() if uses[made] > inside[made]]
        diagram = builder.of_call(called, results)
        pending += builder.folded
        about = f"{counted(count(called.nodes), 'node')}, as called at {called.call.line}"
        yield (
            f'<details class="st-function"><summary><code>{escaped(clipped(name, 80))}</code> '
            f"<span>{escaped(about)}</span></summary>"
            f"{_figure(diagram, called.nodes, f'{id_prefix}-drawing-{len(drawn)}', name)}</details>"
        )


def _uses(nodes: Sequence[Node]) -> Counter[Any]:
    uses: Counter[Any] = Counter()
    for node in walk(nodes):
        uses.update(variables_in(node.operands() + [r for region in node.regions for r in region.results]))
    return uses
