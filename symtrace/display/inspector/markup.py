"""Builds HTML. Every string is escaped on its way in, unless it is `Html` already."""

import html
import re
from collections.abc import Iterable
from typing import TypeAlias

# Neither UTF-8 nor HTML can hold these, and the last few would reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


class Html(str):
    """Markup that is safe as it stands."""


Content: TypeAlias = "str | Iterable[Content] | None"


def _escaped(text: str) -> str:
    return html.escape(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text))


def join(*parts: Content) -> Html:
    return Html(
        "".join(
            part if isinstance(part, Html) else _escaped(part) if isinstance(part, str) else join(*part)
            for part in parts
            if part
        )
    )


def tag(selector: str, *children: Content, **attributes: str | bool | None) -> Html:
    """`tag("p.note", "text", data_lines="3")` gives `<p class="st-note" data-lines="3">text</p>`."""
    name, *classes = selector.split(".")
    opening = name + (f' class="{" ".join(f"st-{word}" for word in classes)}"' if classes else "")
    for key, value in attributes.items():
        if value:
            opening += f" {key.replace('_', '-')}" + (f'="{_escaped(value)}"' if value is not True else "")
    return Html(f"<{opening}>{join(*children)}</{name}>")


def cell(selector: str, *children: Content) -> Html:
    """Jupyter aligns cells to the right, and keeps only inline styles in a notebook that is not trusted."""
    return tag(selector, *children, style="text-align:left")


def table(selector: str, headings: Iterable[str], rows: Content) -> Html:
    head = [cell("th", heading) for heading in headings]
    return tag(selector, tag("thead", tag("tr", head)) if head else None, tag("tbody", rows))


def section(title: str, note: Content, *children: Content, is_open: bool = True) -> Html:
    summary = tag("summary", tag("b", title), " ", tag("span.muted", note) if note else None)
    return tag("details.section", summary, *children, open=is_open)


def fold(summary: Content, *children: Content) -> Html:
    return tag("details.fold", tag("summary", summary), *children)


def prose(text: str) -> Html:
    """Text in which backticks mark code."""
    return join(tag("code", part) if place % 2 else part for place, part in enumerate(text.split("`")))


def unstyled(text: str) -> Html:
    """Shows only where a host has removed the style sheet."""
    return tag("span.unstyled", text)


def note(text: str) -> Html:
    return tag("p.note", prose(text))
