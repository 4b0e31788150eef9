"""A graph's source, with the shapes and guards that each line made, and what runs it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from symtrace.display.drawing.diagram import line_keys
from symtrace.display.inspector.inputs import array_type
from symtrace.display.inspector.links import Links
from symtrace.display.inspector.markup import Html, section, tag
from symtrace.display.inspector.source import Remarks, chip, notes, source_view
from symtrace.display.marks import Mark
from symtrace.display.widening import Widening
from symtrace.display.wording import clipped, counted, is_routine
from symtrace.ir.program import Program, UserCall, Value, walk
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.recorder import Line, file_text
from symtrace.symbolic.guards import Guard

_MAX_GUARDS_BESIDE = 2


@dataclass
class _Made:
    guards: list[Guard] = field(default_factory=list)
    value: Value | None = None  # the last array, which is usually the one that the line names
    callers: dict[Line, None] = field(default_factory=dict)


def source_section(
    program: Program,
    marks: Mapping[Line, Sequence[Mark]],
    links: Links,
    pins: Collection[Guard | None],
    widening: Widening | None,
) -> Html:
    made = _made_by_line(program)
    remarks = Remarks()

    def row(line: Line, code: Html) -> Html:
        here, own = made.get(line, _Made()), marks.get(line, ())
        widens = widening.text if widening and widening.line == line else None
        return tag(
            "div.line.widens" if widens else "div.line",
            code,
            notes([*map(chip, own), *_notes(here, pins, widens)]),
            remarks(mark.reason for mark in own if mark.reason.remedy),
            **(links.to(here.guards, [line]) if line in made else {}),
            data_callers=line_keys(here.callers),
        )

    return section("Source", file_text(program.line.filename), source_view(made, program.line, row))


def _made_by_line(program: Program) -> dict[Line, _Made]:
    made: defaultdict[Line, _Made] = defaultdict(_Made)
    first_calls: dict[Line, UserCall | None] = {}
    seen: set[tuple[Line, UserCall | None]] = set()
    for node in walk(program.nodes):
        on_line = made[node.line]
        if (node.line, node.call) not in seen:
            seen.add((node.line, node.call))
            on_line.callers |= dict.fromkeys(node.callers())
        if first_calls.setdefault(node.line, node.call) is not node.call:
            continue  # a function shows the shapes of its first call, as its drawing does
        for value in () if node.op is CONSTANT else (*node.writes, *node.defines()):
            if type(value) is Value and (value.ndim or on_line.value is None or not on_line.value.ndim):
                on_line.value = value
    for guard in program.guards:
        if not is_routine(guard):
            made[guard.line].guards.append(guard)
    callers = [line for here in made.values() for line in here.callers]
    return {line: made[line] for line in (*made, *callers)}


def _notes(made: _Made, pins: Collection[Guard | None], widens: str | None) -> list[Html]:
    # A guard on data repeats what the line says, so its reason says more.
    texts = {
        f"{guard.reason} on data" if guard.kind == "data" else clipped(str(guard), 80): guard in pins
        for guard in sorted(made.guards, key=lambda guard: guard not in pins)
    }
    shown = list(texts.items())
    if len(texts) > _MAX_GUARDS_BESIDE:
        shown = [(text, is_pin) for text, is_pin in shown[:1] if is_pin]
    found = [tag("code.shape", array_type(made.value))] if made.value is not None else []
    found += [tag("mark.chip.warn", widens)] if widens else []
    found += [tag("code.chip.warn" if is_pin else "code.chip", text) for text, is_pin in shown]
    if len(shown) < len(texts):
        found.append(tag("span.chip", "+" * bool(shown), counted(len(made.guards) - len(shown), "guard")))
    return found
