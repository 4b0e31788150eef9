"""A graph's view: for which inputs it holds, which line decided that, and what it computes."""

from collections.abc import Mapping, Sequence
from typing import Any

from symtrace.backends.executable import Executable
from symtrace.backends.python.replay import Replay
from symtrace.backends.sites import Site
from symtrace.display.cost import Cost
from symtrace.display.domain import valid_inputs
from symtrace.display.drawing.figures import draw, summary
from symtrace.display.inspector.cost import cost_section
from symtrace.display.inspector.guards import guards_section
from symtrace.display.inspector.highlighting import highlighted
from symtrace.display.inspector.inputs import inputs_section, signature
from symtrace.display.inspector.lines import source_section
from symtrace.display.inspector.links import Links
from symtrace.display.inspector.markup import Html, note, section, tag, unstyled
from symtrace.display.inspector.page import fragment
from symtrace.display.marks import marks_of
from symtrace.display.widening import REMEDY, Widening, first_widening
from symtrace.display.wording import clipped, counted, place_text
from symtrace.ir.program import Node, Program, walk

_MAX_IN_DETAIL = 5000  # nodes; a larger graph gets a summary in place of its drawing, cost and code
_MAX_CODE_LINES = 400


def graph_view(executable: Executable, arguments: Mapping[str, Any]) -> str:
    program = executable.program
    nodes, terms, widening = list(walk(program.nodes)), valid_inputs(program), first_widening(program)
    links, in_detail = Links(program.guards, home=program.line.filename), len(nodes) <= _MAX_IN_DETAIL
    counts = f"{counted(len(nodes), 'node')} · {counted(len(program.guards), 'guard')}"
    answers = inputs_section(program, terms, links), guards_section(program.guards, links)
    usual = executable.usual() if in_detail else None
    sites = usual[1].sites if usual else ()
    return fragment(
        tag(
            "div.header",
            signature(program, arguments),
            tag("div.muted", f"{place_text(program.line)} · {counts}"),
        ),
        _widening_notice(widening, links) if widening else None,
        tag("div.columns", answers),
        source_section(program, marks_of({1: sites}), links, {term.pin for term in terms}, widening),
        _drawing_section(program, sites) if in_detail else _summary_section(nodes),
        cost_section(Cost(program), links) if in_detail else None,
        _code_section(*usual) if usual else None,
        interactive=True,
    )


def _widening_notice(widening: Widening, links: Links) -> Html:
    return tag(
        "div.notice",
        tag("b", widening.text),
        ", at ",
        links.place(widening.line),
        f". {REMEDY}",
        tabindex="0",
        **links.to((), [widening.line]),
    )


def _drawing_section(program: Program, sites: Sequence[Site]) -> Html:
    drawing = draw(program, sites)
    if drawing is None:
        advice = 'The drawing needs pygraphviz, from the `notebook` extra: `pip install ".[notebook]"`.'
        return section("Dataflow", "", note(advice))
    # An untrusted notebook loses its style sheets, and the tags of an SVG but not its words.
    return section(
        "Dataflow",
        "",
        tag("div.pane", Html(drawing), style="display:none"),
        unstyled("Trust this notebook, or run the cell, to see the drawing."),
    )


def _summary_section(nodes: Sequence[Node]) -> Html:
    return section(
        "Summary",
        "",
        Html(summary(nodes)),
        note(
            "A graph this large usually comes from an unrolled loop, whose guard may say why. "
            "`.cost()`, `.dataflow` and `.compile().source` still give the details."
        ),
    )


def _code_section(backend: str, replay: Replay) -> Html:
    lines = replay.source.splitlines()
    shown = "\n".join(clipped(line, 300) for line in lines[:_MAX_CODE_LINES])
    rest = f"And {len(lines) - _MAX_CODE_LINES:,} more lines."
    return section(
        "Generated code",
        f"{backend} backend · {counted(len(lines), 'line')}",
        tag("pre.code", highlighted(shown), tabindex="0"),
        note(rest) if len(lines) > _MAX_CODE_LINES else None,
        is_open=False,
    )
