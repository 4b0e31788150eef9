"""The user's source, with the guards and shapes that each line made."""

import ast
import itertools
import linecache
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from symtrace.core.operands import untraced
from symtrace.display.inspector.highlighting import highlighted_lines
from symtrace.display.inspector.inputs import array_type
from symtrace.display.inspector.links import Links
from symtrace.display.inspector.markup import Html, note, section, tag, unstyled
from symtrace.display.widening import Widening
from symtrace.display.wording import clipped, counted, is_routine
from symtrace.ir.program import Program, UserCall, Value, walk
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.recorder import Line, file_text
from symtrace.symbolic.guards import Guard

_MAX_WHOLE_FUNCTION = 60  # lines; of a longer one, only those that did something
_MAX_LINES = 400
_MAX_COLUMNS = 400
_MAX_GUARDS_BESIDE = 2


@dataclass
class _Made:
    guards: list[Guard] = field(default_factory=list)
    value: Value | None = None  # the last array, which is usually the one that the line names


def source_section(
    program: Program, links: Links, pins: Collection[Guard | None], widening: Widening | None
) -> Html:
    made: defaultdict[Line, _Made] = defaultdict(_Made)
    made[program.line] = _Made()
    first_calls: dict[Line, UserCall | None] = {}
    for node in walk(program.nodes):
        on_line = made[node.line]
        if first_calls.setdefault(node.line, node.call) is not node.call:
            continue  # a function shows the shapes of its first call, as its drawing does
        for value in () if node.op is CONSTANT else (*node.writes, *node.defines()):
            if type(value) is Value and (value.ndim or on_line.value is None or not on_line.value.ndim):
                on_line.value = value
    for guard in program.guards:
        if not is_routine(guard):
            made[guard.line].guards.append(guard)

    def row(line: Line, code: Html | None) -> Html:
        here = made.get(line, _Made())
        widens = widening.text if widening and widening.line == line else None
        notes = _notes(here, pins, widens)
        return tag(
            "div.line.widens" if widens else "div.line",
            tag("code.text", tag("span.lineno", f"{line.lineno:>3} "), code),
            [unstyled("  # "), tag("span.notes", notes)] if notes else None,
            **(links.to(here.guards, [line]) if line in made else {}),
        )

    blocks = list(itertools.islice(_blocks(made, program.line), _MAX_LINES))
    parts, room, latest = [], _MAX_LINES, None
    for block in blocks:
        filename = block[0].filename
        if room <= 0:
            parts.append(note("The rest of the source is left out."))
            break
        texts = [line.source()[:_MAX_COLUMNS] for line in block[:room]]
        if filename != latest and (filename != links.home or latest is not None or not any(texts)):
            parts.append(tag("div.file", file_text(filename), "" if any(texts) else " has no source here"))
        code = textwrap.dedent("\n".join(texts))
        # The notes start in one column, after the longest line that has any.
        width = max(len(text) * (line in made) for line, text in zip(block, code.split("\n"), strict=False))
        rows = map(row, block, highlighted_lines(code))
        parts.append(tag("div.block", rows, style=f"--st-code:{width}ch"))
        room, latest = room - len(block), filename
    return section("Source", file_text(program.line.filename), tag("div.source", parts))


def _notes(made: _Made, pins: Collection[Guard | None], widens: str | None) -> list[Html]:
    # A guard on data names values that the source does not, so its reason says more.
    texts = {
        f"{guard.reason} on data" if guard.kind == "data" else clipped(str(guard), 80): guard in pins
        for guard in sorted(made.guards, key=lambda guard: guard not in pins)
    }
    shown = list(texts.items())
    if len(texts) > _MAX_GUARDS_BESIDE:
        shown = [(text, is_pin) for text, is_pin in shown[:1] if is_pin]
    notes = [tag("mark.chip.warn", widens)] if widens else []
    notes += [tag("code.chip.warn" if is_pin else "code.chip", text) for text, is_pin in shown]
    if len(shown) < len(texts):
        notes.append(tag("span.chip", "+" * bool(shown), counted(len(made.guards) - len(shown), "guard")))
    if made.value is not None:
        notes.insert(0, tag("code.shape", array_type(made.value)))
    return [part for item in notes for part in (item, Html(" "))]


def _blocks(lines: Collection[Line], first: Line) -> Iterator[list[Line]]:
    """Runs of lines: each function that did something, the traced one first."""
    files: defaultdict[str, dict[int, Line]] = defaultdict(dict)
    for line in lines:
        files[line.filename][line.lineno] = line
    for filename, numbers in files.items():
        # A loaded graph brings its lines along. The file that it names is none of our business.
        is_here = all(type(line) is Line for line in numbers.values())
        wanted, homeless = set(numbers), set(numbers)
        for span in sorted(_functions(filename) if is_here else [], key=len):  # innermost first
            if not homeless.isdisjoint(span):
                homeless.difference_update(span)
                wanted.update(span if len(span) <= _MAX_WHOLE_FUNCTION else span[:1])
        runs = itertools.groupby(enumerate(sorted(wanted)), lambda pair: pair[1] - pair[0])
        blocks = [[numbers.get(number) or Line(filename, number) for _, number in run] for _, run in runs]
        yield from sorted(blocks, key=lambda block: first not in block)


def _functions(filename: str) -> list[range]:
    """The lines of each function in a file."""
    try:
        with untraced():
            tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError, RecursionError):
        return []
    return [
        range(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))), node.end_lineno + 1)
        for node in ast.walk(tree)
        if isinstance(node, (ast.FunctionDef, ast.Lambda)) and node.end_lineno
    ]
