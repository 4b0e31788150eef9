"""A cost's formulas, in total and by source line."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from symtrace.display.inspector.highlighting import highlighted
from symtrace.display.inspector.links import Links
from symtrace.display.inspector.markup import Content, Html, cell, fold, join, note, section, table, tag
from symtrace.display.inspector.page import fragment
from symtrace.display.wording import clipped, counted, source_text
from symtrace.recorder import Line

if TYPE_CHECKING:
    from symtrace.display.cost import Cost, Figure

_MAX_ROWS = 100
_MAX_NAMES_OPEN = 8
_MAX_FORMULA = 1200  # characters
_MAX_IN_HEADING = 60


def cost_view(cost: Cost) -> str:
    files = {line.filename for line in cost.by_line}
    links = Links(home=files.pop() if len(files) == 1 else None)
    return fragment(
        tag("div.header", tag("pre.signature", tag("span.muted", "cost of "), tag("b", cost._name))),
        tag("div.section", _totals(cost)),
        section("By line", cost._order, _by_line(cost, links)) if cost.by_line else None,
        section("FLOPs not counted", "", _not_counted(cost, links)) if cost.not_counted else None,
    )


def cost_section(cost: Cost, links: Links) -> Html:
    (_, (flops, amount)), *_ = cost._table.totals
    abbreviations = {name for name, _ in cost._table.legend}
    stands_alone = abbreviations.isdisjoint(re.findall(r"\w+", flops)) and not cost.not_counted
    return section(
        "Cost",
        f"{amount} FLOPs at the traced sizes"
        if amount and not cost.not_counted
        else [_formula(flops), " FLOPs"]
        if stands_alone and len(flops) <= _MAX_IN_HEADING
        else "FLOPs, bytes moved and peak memory",
        _totals(cost),
        _by_line(cost, links) if cost.by_line else None,
        [note("The FLOPs of these are not counted:"), _not_counted(cost, links)]
        if cost.not_counted
        else None,
        is_open=False,
    )


def _formula(text: str) -> Html:
    """Factors close together, terms further apart, and powers raised."""
    terms = []
    # No line breaks inside the innermost brackets, as in `max(n - 2, 0)`.
    text = re.sub(r"\([^()]{1,24}\)", lambda found: found[0].replace(" ", "\N{NO-BREAK SPACE}"), text)
    for place, term in enumerate(re.split(r"( [+-] )", clipped(text, _MAX_FORMULA))):
        pieces = enumerate(re.split(r"\^(\d+)", term))
        parts = [tag("sup", piece) if index % 2 else piece for index, piece in pieces]
        terms.append(tag("span.sign", term) if place % 2 else tag("span.factors", parts))
    return tag("span.formula", terms)


def _figure(figure: Figure) -> Html:
    return join([tag("b.amount", figure.amount), " "] if figure.amount else None, _formula(figure.formula))


def _totals(cost: Cost) -> Html:
    totals, _, legend = cost._table
    rows = [tag("tr", cell("td.label", label), cell("td", _figure(figure))) for label, figure in totals]
    names = [
        tag("div", [_formula(name), " = "] if name else Html("&emsp;"), _formula(meaning))
        for name, meaning in legend
    ]
    rest = names[_MAX_NAMES_OPEN:]
    if names:
        more = fold(f"{len(rest):,} more", rest[: 4 * _MAX_ROWS]) if rest else None
        rows.append(tag("tr", cell("td.label", "where"), cell("td.muted", names[:_MAX_NAMES_OPEN], more)))
    return table("table.totals", (), rows)


def _line_row(line: Line, links: Links, *cells: Content) -> Html:
    return tag(
        "tr",
        cell("td.quoted", links.place(line), " ", tag("code", highlighted(source_text(line)))),
        [cell("td", content) for content in cells],
        **links.to((), [line]),
    )


def _capped(headings: tuple[str, ...], rows: list[Html], total: int) -> Html:
    more = note(f"And {counted(total - len(rows), 'row')} more.") if total > len(rows) else None
    return join(table("table.costs", ("Line", *headings), rows), more)


def _by_line(cost: Cost, links: Links) -> Html:
    lines = cost._table.lines
    rows = [
        _line_row(line, links, _figure(flops), _figure(moved)) for line, flops, moved in lines[:_MAX_ROWS]
    ]
    return _capped(("FLOPs", "Bytes moved"), rows, len(lines))


def _not_counted(cost: Cost, links: Links) -> Html:
    missing = cost.not_counted
    rows = [_line_row(line, links, tag("code", op), f"{count:,}") for op, line, count in missing[:_MAX_ROWS]]
    return _capped(("Operation", "Nodes"), rows, len(missing))
