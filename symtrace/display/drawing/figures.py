"""Puts together a program's drawing, those of the functions folded in it, and the key to their sizes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from symtrace.display.drawing.building import ROOM, Builder, Subject
from symtrace.display.drawing.diagram import Diagram, line_key
from symtrace.display.drawing.folding import Called, count
from symtrace.display.drawing.layout import lay_out
from symtrace.display.drawing.origins import Origins
from symtrace.display.drawing.svg import escaped, svg
from symtrace.display.drawing.wiring import variables_in
from symtrace.display.drawing.wording import Wording, elided, function_name, quoted
from symtrace.display.wording import counted, place_text
from symtrace.ir.program import Node, Program, walk
from symtrace.ir.trees import leaves
from symtrace.recorder import Line

_MAX_NODES = 20_000
_MAX_PLANNED = 2000  # nodes; planning kernels is most of the time that a drawing takes
_MAX_LINKS = 300  # in one drawing; Graphviz's time grows faster than their square
_MAX_FUNCTIONS = 24
_MAX_LINES, _MAX_OPS = 10, 4  # in a summary


def draw(program: Program) -> str | None:
    """An HTML snippet, or None without pygraphviz."""
    try:
        import pygraphviz  # noqa: F401
    except ImportError:
        return None
    return f'<div class="st-drawing">{"".join(_figures(program))}</div>'


def _figures(program: Program) -> Iterator[str]:
    size = count(program.nodes)
    if size > _MAX_NODES:
        yield summary(program.nodes)
        return
    from symtrace.display.drawing.kernels import kernel_numbers  # fusion is slow to import

    kernels = kernel_numbers(program) if size <= _MAX_PLANNED else {}
    wording = Wording(program, longest_size=16 if size <= ROOM else 10)  # a large drawing is short of width
    subject = Subject(program, Origins(program), wording, kernels)
    builder = Builder(subject)
    yield _figure(subject, builder.of_program(), program.nodes, program.name)
    if size > _MAX_PLANNED:
        yield f'<p class="st-drawing-note">Kernels are not shown above {_MAX_PLANNED:,} nodes.</p>'
    yield from _functions(subject, builder.folded)


def _figure(subject: Subject, diagram: Diagram, nodes: Sequence[Node], name: str) -> str:
    key = subject.wording.take_key()
    if len(diagram.links) > _MAX_LINKS:
        return summary(nodes)
    entries = "".join(f"<li><b>{name}</b> = {escaped(elided(size, 120))}</li>" for name, size in key.items())
    drawing = svg(diagram, lay_out(diagram), description=f"The dataflow of {name}")
    return drawing + f'<ul class="st-sizes">{entries}</ul>' * bool(key)


def _functions(subject: Subject, folded: list[Called]) -> Iterator[str]:
    """Each function is drawn once, as its first folded call ran."""
    drawn: set[Hashable] = set()
    pending = folded[::-1]
    uses = _uses(subject.program.nodes) if folded else Counter()
    uses.update(variables_in(leaves(subject.program.result)))
    while pending:
        called = pending.pop()
        if (function := called.function()) in drawn:
            continue
        if len(drawn) == _MAX_FUNCTIONS:
            yield f'<p class="st-drawing-note">Only the first {_MAX_FUNCTIONS} functions are drawn.</p>'
            return
        drawn.add(function)
        builder, inside, name = Builder(subject), _uses(called.nodes), function_name(called.call)
        results = [made for node in called.nodes for made in node.defines() if uses[made] > inside[made]]
        diagram = builder.of_call(called, results)
        pending += builder.folded[::-1]
        about = f"{counted(count(called.nodes), 'node')}, as called at {place_text(called.call.line)}"
        yield (
            f'<details class="st-function"><summary><code>{escaped(name)}</code> '
            f"<span>{escaped(about)}</span></summary>"
            f"{_figure(subject, diagram, called.nodes, name)}</details>"
        )


def _uses(nodes: Sequence[Node]) -> Counter[Any]:
    uses: Counter[Any] = Counter()
    for node in walk(nodes):
        uses.update(variables_in(node.operands() + [r for region in node.regions for r in region.results]))
    return uses


def summary(nodes: Sequence[Node]) -> str:
    """What stands in for a drawing that nobody could read: where the nodes come from."""
    ops_at: defaultdict[Line, Counter[str]] = defaultdict(Counter)
    for (line, name), number in Counter((node.line, node.op.name) for node in walk(nodes)).items():
        ops_at[line][name] = number
    totals = Counter({line: ops.total() for line, ops in ops_at.items()})
    rows = []
    for line, number in totals.most_common(_MAX_LINES):
        ops = ", ".join(elided(name) for name, _ in ops_at[line].most_common(_MAX_OPS))
        rows.append(
            f'<tr data-lines="{line_key(line)}"><td>{number:,}</td>'
            f"<td><code>{escaped(elided(quoted(line), 90))}</code></td>"
            f"<td>{escaped(ops)}{', …' * (len(ops_at[line]) > _MAX_OPS)}</td></tr>"
        )
    return (
        f'<p class="st-drawing-note">{counted(totals.total(), "node")} from {counted(len(totals), "line")} '
        "are too many to draw. These lines made the most.</p>"
        '<table class="st-busiest"><tr><th>nodes</th><th>line</th><th>ops</th></tr>'
        f"{''.join(rows)}</table>"
    )
