"""Puts together a program's drawing, those of the functions folded in it, and the key to their sizes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from symtrace.backends.sites import Site
from symtrace.display.drawing.building import MAX_FIGURES, ROOM, Builder, Subject
from symtrace.display.drawing.diagram import Diagram, line_key
from symtrace.display.drawing.folding import count
from symtrace.display.drawing.layout import lay_out
from symtrace.display.drawing.origins import Origins
from symtrace.display.drawing.runners import compiled_sites
from symtrace.display.drawing.svg import escaped, svg
from symtrace.display.drawing.wiring import variables_in
from symtrace.display.drawing.wording import Wording, elided, function_name, quoted
from symtrace.display.wording import counted, place_text
from symtrace.ir.program import Node, Program, walk
from symtrace.ir.trees import leaves
from symtrace.recorder import Line

_MAX_NODES = 20_000
_MAX_LINKS = 300  # in one drawing; Graphviz's time grows faster than their square
_MAX_LINES, _MAX_OPS = 10, 4  # in a summary
_TOOLS = (
    '<div class="st-tools" hidden=""><button data-back="" hidden="">\N{LEFTWARDS ARROW} Back</button>'
    '<button data-zoom="0.7" aria-label="Zoom out">\N{MINUS SIGN}</button><button data-zoom="0">Fit</button>'
    '<button data-zoom="1.4" aria-label="Zoom in">+</button></div>'
)


def draw(program: Program, sites: Sequence[Site] = ()) -> str | None:
    """An HTML snippet, or None without pygraphviz. `sites` are those of the generated code."""
    try:
        import pygraphviz  # noqa: F401
    except ImportError:
        return None
    return f'<div class="st-drawing">{"".join(_figures(program, sites))}</div>'


def _figures(program: Program, sites: Sequence[Site]) -> Iterator[str]:
    size = count(program.nodes)
    if size > _MAX_NODES:
        yield summary(program.nodes)
        return
    wording = Wording(program, longest_size=16 if size <= ROOM else 10)  # a large drawing is short of width
    subject = Subject(program, Origins(program), wording, compiled_sites(program, sites), bool(sites))
    whole = _figure(subject, Builder(subject).of_program(), program.nodes, program.name)
    yield f'{_TOOLS}<div class="st-whole">{whole}</div>'
    yield from _insides(subject)


def _figure(subject: Subject, diagram: Diagram, nodes: Sequence[Node], name: str) -> str:
    key = subject.wording.take_key()
    if len(diagram.links) > _MAX_LINKS:
        return summary(nodes)
    entries = "".join(f"<li><b>{name}</b> = {escaped(elided(size, 120))}</li>" for name, size in key.items())
    drawing = svg(diagram, lay_out(diagram), description=f"The dataflow of {name}")
    return drawing + f'<ul class="st-sizes">{entries}</ul>' * bool(key)


def _insides(subject: Subject) -> Iterator[str]:
    """Each may add more. Without a script, only the functions can be opened, from a list."""
    uses = _uses(subject.program.nodes) if subject.insides else Counter()
    uses.update(variables_in(leaves(subject.program.result)))
    drawn = 0
    while drawn < len(subject.insides):
        inside, drawn = list(subject.insides.values())[drawn], drawn + 1
        number, nodes, _, call = inside
        own = _uses(nodes)
        results = [made for node in nodes for made in node.defines() if uses[made] > own[made]]
        name = function_name(call) if call else place_text(nodes[0].line)
        about = counted(count(nodes), "node") + (f", as called at {place_text(call.line)}" if call else "")
        yield (
            f'<details class="{"st-function" if call else "st-function st-stretch"}" data-figure="{number}">'
            f"<summary><code>{escaped(name)}</code> <span>{escaped(about)}</span></summary>"
            f"{_figure(subject, Builder(subject).of_inside(inside, results), nodes, name)}</details>"
        )
    if drawn == MAX_FIGURES:
        yield f'<p class="st-drawing-note">Only the first {MAX_FIGURES} folded boxes can be opened.</p>'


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
