"""Wraps a view with its style and script, for a notebook or for a file."""

import os
from functools import cache
from importlib import resources

from symtrace.atomic import replacing
from symtrace.display.inspector.markup import Content, Html, join, tag


@cache
def _asset(*path: str) -> Html:
    text = resources.files("symtrace.display").joinpath(*path).read_text("utf-8")
    return Html("\n".join(line.strip() for line in text.splitlines() if line.strip()))


def fragment(*children: Content, interactive: bool = False) -> str:
    """Needs nothing from its page. The last two classes keep MathJax from typesetting between dollars."""
    for_drawing = _asset("drawing", "drawing.css") if interactive else ""
    for_drawing = Html(for_drawing.replace(".symtrace", ".symtrace" * 4))  # to outrank inspector.css's reset
    style = tag("style", _asset("inspector", "inspector.css"), for_drawing)
    script = (
        tag("script", _asset("inspector", "inspector.js"), Html("\n"), _asset("drawing", "drawing.js"))
        if interactive
        else None
    )
    return f'<div class="symtrace tex2jax_ignore mathjax_ignore">{join(style, children, script)}</div>'


def write_page(path: str | os.PathLike[str], title: str, view: str) -> None:
    """Write a view as a page of its own. The file is replaced whole or not at all."""
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark">{tag("title", title)}</head>\n'
        f'<body style="max-width:1400px;margin:auto;padding:16px">{view}</body></html>\n'
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))
