"""A program's dataflow as inline SVG, styled by drawing.css. Start at `figures.py`."""

from symtrace.display.drawing.diagram import line_key
from symtrace.ir.program import Program

__all__ = ["draw", "line_key"]


def draw(program: Program) -> str | None:
    """An HTML snippet, or None without pygraphviz."""
    try:
        import pygraphviz  # noqa: F401
    except ImportError:
        return None
    from symtrace.display.drawing.figures import figures

    return f'<div class="st-drawing">{"".join(figures(program))}</div>'
