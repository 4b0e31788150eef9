"""The first answers: a graph's signature, and the inputs for which it holds."""

from collections.abc import Mapping, Sequence
from typing import Any

from symtrace.display.domain import Term, foremost
from symtrace.display.inspector.highlighting import highlighted
from symtrace.display.inspector.links import Links
from symtrace.display.inspector.markup import Content, Html, fold, join, note, prose, section, tag, unstyled
from symtrace.display.listing import tree_text
from symtrace.display.wording import clipped, counted, is_routine, source_text, type_text
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Program, Value
from symtrace.ir.spec import size_text
from symtrace.ir.trees import Instance, leaves
from symtrace.symbolic.expressions import is_expr, type_of

_ONE_LINE = 84  # characters
_MAX_TREE_TEXT = 160
_MAX_ARRAYS = 300
_MAX_TERMS_OPEN = 8
_MAX_TERMS = 500
_MAX_PLACES = 2
_MAX_NAME_WIDTH = 24


def array_type(value: Value) -> Html:
    if value.dtype == OBJECT or value.scalar:
        return tag("span.dtype", type_text(value))
    sizes = clipped(", ".join(map(size_text, value.shape)), 300)
    return join(tag("span.dtype", str(value.dtype)), "[", tag("span.dims", sizes), "]")


def _described(tree: Any, is_result: bool = False) -> tuple[Html, int]:
    """With the length of its text."""
    if isinstance(tree, Value):
        return array_type(tree), len(type_text(tree))
    if is_expr(tree) and not is_result:
        text = type_of(tree).__name__
    elif len(found := leaves(tree)) > 16 or len(text := tree_text(tree)) > _MAX_TREE_TEXT:
        arrays = sum(type(leaf) is Value for leaf in found)
        kind = tree.cls if isinstance(tree, Instance) else type_of(tree) if is_expr(tree) else type(tree)
        text = kind.__name__ + f" of {counted(arrays, 'array')}" * bool(arrays)
    return tag("span.dtype" if not is_result else "span.dims", text), len(text)


def signature(program: Program, arguments: Mapping[str, Any]) -> Html:
    described = {name: _described(tree) for name, tree in arguments.items()}
    result, length = _described(program.result, is_result=True)
    length += len(program.name) + sum(len(name) + size + 4 for name, (_, size) in described.items())
    parameters = [join(name, ": ", kind) for name, (kind, _) in described.items()]
    inside: Content
    if length <= _ONE_LINE or not parameters:
        inside = Html(", ".join(parameters))
    else:
        inside = ["\n", [["    ", parameter, ",\n"] for parameter in parameters]]
    return tag("pre.signature", tag("b", program.name), "(", inside, ") → ", result)


def inputs_section(program: Program, terms: Sequence[Term], links: Links) -> Html:
    shown, rest = foremost(terms, _MAX_TERMS_OPEN)
    pins = sum(term.pin is not None for term in terms)
    return section(
        "Valid inputs",
        f"{pins:,} pinned" if pins else "",
        _term_rows(shown, links) if shown else note("There are no sizes or scalars to vary."),
        fold(
            f"{len(rest):,} more",
            _term_rows(rest[:_MAX_TERMS], links),
            note(f"And {len(rest) - _MAX_TERMS:,} more.") if len(rest) > _MAX_TERMS else None,
        )
        if rest
        else None,
        _inner_arrays(program.inputs),
    )


def _inner_arrays(inputs: Mapping[Value, Path]) -> Html | None:
    """Those that the signature does not spell out."""
    inner = [(path, value) for value, path in inputs.items() if path.step != "argument"]
    rows = [tag("div", tag("code", path.label, ": ", array_type(v))) for path, v in inner[:_MAX_ARRAYS]]
    more = note(f"And {len(inner) - _MAX_ARRAYS:,} more.") if len(inner) > _MAX_ARRAYS else None
    title = f"{counted(len(inner), 'array')} inside arguments or captured state"
    return fold(title, rows, more) if inner else None


def _term_rows(terms: Sequence[Term], links: Links) -> Html:
    # Neighbours that one line pinned share one remedy, under the last of them.
    causes = [term.pin and (term.pin.line, term.remedy) for term in terms]
    rows = [
        _row(term, links, explained=cause != following)
        for term, cause, following in zip(terms, causes, [*causes[1:], None], strict=True)
    ]
    width = max((len(term.name) for term in terms if len(term.name) <= _MAX_NAME_WIDTH), default=0)
    return tag("div", rows, style=f"--st-name:{width + 1}ch")


def _row(term: Term, links: Links, explained: bool) -> Html:
    deciding = [term.pin] if term.pin else [guard for guard in term.guards if not is_routine(guard)]
    lines = list(dict.fromkeys(guard.culprit or guard.line for guard in deciding))
    places = Html(", ".join(map(links.place, lines[:_MAX_PLACES])) + ", …" * (len(lines) > _MAX_PLACES))
    answer = tag(
        "span.answer",
        tag("code.name", clipped(term.name, 200), ":"),
        " ",
        tag("span.free", "any") if term.allowed == "any" else tag("b.allowed", term.allowed),
        [" ", tag("mark.badge.warn", "pinned")] if term.pin else None,
    )
    source = source_text(term.pin.culprit or term.pin.line) if term.is_surprise and term.pin else ""
    explanation = [
        tag("div.quote", tag("code", highlighted(source))) if source else None,
        tag("div.remedy", prose(term.remedy)),
    ]
    return tag(
        "div.input.pinned" if term.is_surprise else "div.input",
        tag("div.spread", answer, [unstyled(" · "), tag("span.place", places)] if places else None),
        explanation if term.pin and explained else None,
        tabindex="0" if deciding else None,
        **(links.to(deciding) if deciding else {}),
    )
