"""Asks Graphviz where things go. It is given only numbered rectangles, never any of the user's text."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from symtrace.display.drawing.diagram import (
    LINE_HEIGHT,
    NAME_SIZE,
    NOTE_SIZE,
    Box,
    Diagram,
    Frame,
    Link,
    text_width,
)
from symtrace.threads.locks import new_lock

Point = tuple[float, float]

_POINTS_PER_INCH = 72
_TAB_ROOM = 7  # above a frame, for the upper half of its label
_EMPTY_ROW = "<tr><td></td></tr>"
_graphviz = new_lock()  # it keeps its state in globals


class Rectangle(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height


class Route(NamedTuple):
    spline: list[Point]  # a start, then three points for each cubic curve
    tip: Point | None
    label: Point | None  # its centre

    def crossings(self, level: float) -> Iterator[float]:
        """Roughly where it passes the height `level`, going by its control points."""
        for (x, y), (next_x, next_y) in pairwise(self.spline):
            if min(y, next_y) <= level < max(y, next_y):
                yield x + (next_x - x) * (level - y) / (next_y - y)


@dataclass
class Layout:
    """In pixels from the top left."""

    width: float
    height: float
    places: dict[Box | Frame, Rectangle] = field(default_factory=dict)
    routes: dict[Link, Route] = field(default_factory=dict)


def lay_out(diagram: Diagram) -> Layout:
    import pygraphviz

    names: dict[Box | Frame, str] = {box: f"box{n}" for n, box in enumerate(diagram.boxes())}
    names |= {frame: f"cluster{n}" for n, frame in enumerate(diagram.whole.nested())}
    with _graphviz:
        graph = pygraphviz.AGraph(string="\n".join(_dot(diagram, names)))
        placed = json.loads(graph.draw(format="json0", prog="dot"))

    _, _, width, height = map(float, placed["bb"].split(","))
    layout = Layout(width, height)

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return float(x), height - float(y)

    objects = {item["name"]: item for item in placed["objects"]}
    for part, name in names.items():
        if isinstance(part, Box):
            (x, y), (across, down) = point(objects[name]["pos"]), _size(part)
            layout.places[part] = Rectangle(x - across / 2, y - down / 2, across, down)
        elif "bb" in objects.get(name, ()):
            left, bottom, right, top = map(float, objects[name]["bb"].split(","))
            top -= _TAB_ROOM
            layout.places[part] = Rectangle(left, height - top, right - left, top - bottom)
    for edge in placed.get("edges", ()):
        points = edge.get("pos", "").partition(";")[0].split()
        tip = point(points.pop(0)) if points and points[0].startswith("e,") else None
        route = Route(list(map(point, points)), tip, point(edge["lp"]) if "lp" in edge else None)
        if points:
            layout.routes[diagram.links[int(edge["id"])]] = route
    for frame in reversed(list(diagram.whole.nested())):
        if frame in layout.places:
            _widen(frame, layout)
    return layout


def _widen(frame: Frame, layout: Layout) -> None:
    """Graphviz lets the labels of links stick out of their frame. Take them in, where there is room."""
    place = layout.places[frame]
    inside = {part for inner in frame.nested() for part in (inner, *inner.boxes)}
    ends = [layout.places[inner].right + 10 for inner in frame.frames if inner in layout.places]
    for link, route in layout.routes.items():
        if route.label and link.tail in inside and link.head in inside:
            ends.append(route.label[0] + text_width(link.label, NOTE_SIZE) / 2 + 8)
    right = max([place.right, *ends])
    in_the_way = (
        place.right <= other.left < right + 4 and other.top < place.bottom and place.top < other.bottom
        for other in layout.places.values()
    )
    if not any(in_the_way):
        layout.places[frame] = place._replace(width=right - place.left)
        layout.width = max(layout.width, right)


def _size(box: Box) -> Point:
    names = box.name.split("\n")
    widths = [text_width(name, NAME_SIZE) for name in names] + [text_width(n, NOTE_SIZE) for n in box.notes]
    padding = 22 if box.kind == "op" else 30
    return round(max(max(widths) + padding, 44)), 12 + LINE_HEIGHT * len(widths)


def _room_for(text: str, height: int = LINE_HEIGHT) -> str:
    """A label that is an empty rectangle, so that Graphviz needs no fonts."""
    size = f'width="{round(text_width(text, NOTE_SIZE)) + 12}" height="{height}"'
    return f'<<table border="0" cellspacing="0" cellpadding="0" fixedsize="true" {size}>{_EMPTY_ROW}</table>>'


def _dot(diagram: Diagram, names: dict[Box | Frame, str]) -> Iterator[str]:
    def contents(frame: Frame) -> Iterator[str]:
        for box in frame.boxes:
            width, height = (length / _POINTS_PER_INCH for length in _size(box))
            yield f"{names[box]} [width={width:.3f}, height={height:.3f}]"
        for inner in frame.frames:
            yield f"subgraph {names[inner]} {{ margin=14; label={_room_for(inner.label, _TAB_ROOM)}"
            yield from contents(inner)
            yield "}"

    yield "digraph { nodesep=0.18; ranksep=0.26; nslimit=8"
    yield 'node [shape=box, fixedsize=true, label=""]; edge [arrowsize=0.55]'
    yield from contents(diagram.whole)
    for number, link in enumerate(diagram.links):
        label = f", label={_room_for(link.label)}" if link.label else ""
        weight = 4 if link.kind == "data" else 1
        yield f"{names[link.tail]} -> {names[link.head]} [id={number}, weight={weight}{label}]"
    yield "}"
