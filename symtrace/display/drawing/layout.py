"""Asks Graphviz where things go. It is given only numbered rectangles, never any of the user's text."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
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

Point = tuple[float, float]

_POINTS_PER_INCH = 72
_graphviz = threading.Lock()  # it keeps its state in globals


class Rectangle(NamedTuple):
    left: float
    top: float
    width: float
    height: float


class Route(NamedTuple):
    spline: list[Point]  # a start, then three points for each cubic curve
    tip: Point | None
    label: Point | None  # its centre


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
            layout.places[part] = Rectangle(left, height - top, right - left, top - bottom)
    for edge in placed.get("edges", ()):
        points = edge.get("pos", "").partition(";")[0].split()
        tip = point(points.pop(0)) if points and points[0].startswith("e,") else None
        route = Route(list(map(point, points)), tip, point(edge["lp"]) if "lp" in edge else None)
        if points:
            layout.routes[diagram.links[int(edge["id"])]] = route
    return layout


def _size(box: Box) -> Point:
    widest = max([text_width(box.name, NAME_SIZE), *(text_width(note, NOTE_SIZE) for note in box.notes)])
    padding = 22 if box.kind == "op" else 30
    return round(max(widest + padding, 44)), 12 + LINE_HEIGHT * (1 + len(box.notes))


def _room_for(text: str) -> str:
    """A label that is an empty rectangle, so that Graphviz needs no fonts."""
    size = f'width="{round(text_width(text, NOTE_SIZE)) + 10}" height="{LINE_HEIGHT}"'
    return f'<<table border="0" cellspacing="0" fixedsize="true" {size}><tr><td></td></tr></table>>'


def _dot(diagram: Diagram, names: dict[Box | Frame, str]) -> Iterator[str]:
    def contents(frame: Frame) -> Iterator[str]:
        for box in frame.boxes:
            width, height = (length / _POINTS_PER_INCH for length in _size(box))
            yield f"{names[box]} [width={width:.3f}, height={height:.3f}]"
        for inner in frame.frames:
            yield f"subgraph {names[inner]} {{ margin=10; labeljust=l; label={_room_for(inner.label)}"
            yield from contents(inner)
            yield "}"

    yield "digraph { nodesep=0.25; ranksep=0.26; nslimit=8; mclimit=0.5"
    yield 'node [shape=box, fixedsize=true, label=""]; edge [arrowsize=0.55]'
    yield from contents(diagram.whole)
    for number, link in enumerate(diagram.links):
        label = f", label={_room_for(link.label)}" if link.label else ""
        weight = 4 if link.kind == "data" else 1
        yield f"{names[link.tail]} -> {names[link.head]} [id={number}, weight={weight}{label}]"
    yield "}"
