"""Writes a laid-out diagram as SVG.

Its looks are in drawing.css. The few presentation attributes here, which any rule overrides, keep it
legible where a host strips styles.
"""

import html
import math

from symtrace.display.drawing.diagram import (
    LINE_HEIGHT,
    NAME_SIZE,
    NOTE_SIZE,
    Box,
    Diagram,
    Frame,
    Link,
    line_keys,
    text_width,
)
from symtrace.display.drawing.layout import Layout, Rectangle, Route

_MARGIN = 10
_OUTLINE = 'fill="none" stroke="currentColor"'


def escaped(text: str) -> str:
    """Text for an element or attribute, with what XML or UTF-8 cannot hold spelled out."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
    return html.escape(text)


def svg(diagram: Diagram, layout: Layout, *, description: str) -> str:
    width, height = round(layout.width + 2 * _MARGIN), round(layout.height + 2 * _MARGIN)
    frames = [frame for frame in diagram.whole.nested() if frame in layout.places]
    return "".join(
        [
            '<div class="st-canvas"><svg role="group" ',
            f'aria-label="{escaped(description)}" width="{width}" height="{height}" ',
            f'viewBox="{-_MARGIN} {-_MARGIN} {width} {height}" ',
            f'font-family="monospace" font-size="{NOTE_SIZE}" fill="currentColor" text-anchor="middle">',
            *(_frame(frame, layout.places[frame]) for frame in frames),
            *(_link(link, route) for link, route in layout.routes.items()),
            *(_frame_label(frame, layout) for frame in frames),
            *(_link_label(link, route) for link, route in layout.routes.items()),
            *(_box(box, layout.places[box]) for box in diagram.boxes()),
            "</svg></div>",
        ]
    )


def _rectangle(place: Rectangle, radius: float, attributes: str = "") -> str:
    left, top, width, height = place
    size = f'x="{left:.1f}" y="{top:.1f}" width="{width:.0f}" height="{height:.0f}" rx="{radius:.0f}"'
    return f"<rect {size} {_OUTLINE}{attributes}/>"


def _text(text: str, x: float, y: float, attributes: str) -> str:
    """`y` is the middle of the line."""
    return f'<text x="{x:.1f}" y="{y + 3.8:.1f}" {attributes}>{escaped(text)}</text>'


def _frame(frame: Frame, place: Rectangle) -> str:
    return _rectangle(place, 10, f' stroke-opacity=".4" class="st-frame st-frame-{frame.kind}"')


def _frame_label(frame: Frame, layout: Layout) -> str:
    """A tab on the frame's top edge, as far left as it can be without covering a link."""
    place, width = layout.places[frame], text_width(frame.label, NOTE_SIZE) + 12
    crossings = [x for route in layout.routes.values() for x in route.crossings(place.top)]
    starts = sorted([place.left + 8, *(x + 6 for x in crossings if x > place.left)])
    free = (at for at in starts if not any(at - 4 < x < at + width + 4 for x in crossings))
    left = next((at for at in free if at + width <= place.right - 4), place.left + 8)
    tab = (
        f'<rect x="{left:.1f}" y="{place.top - 7.5:.1f}" width="{width:.0f}" height="15" rx="7" fill="none"/>'
    )
    text = _text(frame.label, left + width / 2, place.top, 'font-weight="600"')
    return f'<g class="st-frame-label st-frame-label-{frame.kind}">{tab}{text}</g>'


def _link(link: Link, route: Route) -> str:
    start, *rest = (f"{x:.1f},{y:.1f}" for x, y in route.spline)
    dashes = "" if link.kind == "data" else ' stroke-dasharray="2 3"'
    line = f'<path d="M{start}C{" ".join(rest)}" {_OUTLINE}{dashes}/>'
    return f'<g class="st-link st-link-{link.kind}">{line}{_arrowhead(route)}</g>'


def _arrowhead(route: Route) -> str:
    if route.tip is None:
        return ""
    (x, y), (tip_x, tip_y) = route.spline[-1], route.tip
    angle = math.atan2(tip_y - y, tip_x - x)
    dx, dy = 2.8 * math.sin(angle), -2.8 * math.cos(angle)
    return f'<polygon points="{tip_x:.1f},{tip_y:.1f} {x + dx:.1f},{y + dy:.1f} {x - dx:.1f},{y - dy:.1f}"/>'


def _link_label(link: Link, route: Route) -> str:
    return _text(link.label, *route.label, 'class="st-link-label"') if route.label else ""


def _outline(box: Box, place: Rectangle) -> str:
    left, top, width, height = place
    if box.kind == "guard":
        right, middle, bottom = left + width, top + height / 2, top + height
        corners = [(left, middle), (left + 9, top), (right - 9, top)]
        corners += [(right, middle), (right - 9, bottom), (left + 9, bottom)]
        return f'<polygon points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in corners)}" {_OUTLINE}/>'
    if box.kind == "fold":  # a stack of cards
        behind = Rectangle(left + 3, top + 3, width - 3, height - 3)
        return _rectangle(behind, 5) + _rectangle(Rectangle(left, top, width - 3, height - 3), 5)
    return _rectangle(place, 5 if box.kind == "op" else 13)


def _box(box: Box, place: Rectangle) -> str:
    shift = 1.5 * (box.kind == "fold")
    x, y = place.left + place.width / 2 - shift, place.top + 6 + LINE_HEIGHT / 2 - shift
    rows = [(name, f'font-size="{NAME_SIZE}" class="st-node-name"') for name in box.name.split("\n")]
    rows += [(note, 'class="st-node-note"') for note in box.notes]
    guards = " ".join(map(str, sorted(set(box.guards))))
    links = (
        f'data-guards="{guards}" data-lines="{line_keys(box.lines)}" data-callers="{line_keys(box.callers)}"'
    )
    opens = f' data-opens="{box.opens}" role="button" tabindex="0"' * (box.opens is not None)
    return "".join(
        [
            f'<g class="st-node" data-kind="{box.kind}" {links}{opens}>',
            f"<title>{escaped(box.tooltip)}</title>",
            _outline(box, place),
            *(_text(text, x, y + row * LINE_HEIGHT, looks) for row, (text, looks) in enumerate(rows)),
            "</g>",
        ]
    )
