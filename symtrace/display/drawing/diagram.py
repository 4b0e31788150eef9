"""What a drawing shows, before it has coordinates: boxes, the links between them, and frames around them."""

import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from symtrace.recorder import Line

NAME_SIZE, NOTE_SIZE = 12, 10.5  # of the fonts, in pixels
LINE_HEIGHT = 14
_ADVANCE = 0.605  # of a monospace character, in ems


def line_key(line: Line) -> str:
    """A short name for a source line, fit for an attribute. It does not reveal the file's path."""
    return f"{zlib.crc32(line.filename.encode(errors='backslashreplace')):x}-{line.lineno}"


def line_keys(lines: Iterable[Line]) -> str:
    return " ".join(map(line_key, dict.fromkeys(lines)))


@dataclass(eq=False)
class Box:
    kind: Literal["input", "op", "fold", "guard", "result"]
    name: str  # may have several lines
    notes: list[str]
    tooltip: str
    lines: list[Line] = field(default_factory=list)
    guards: list[int] = field(default_factory=list)  # indices into the program's
    callers: list[Line] = field(default_factory=list)  # the lines whose calls led to its nodes
    opens: int | None = None  # the number of the figure that shows what a fold holds


@dataclass(eq=False)
class Link:
    kind: Literal["data", "order", "check"]
    tail: Box
    head: Box
    label: str = ""


@dataclass(eq=False)
class Frame:
    kind: Literal["whole", "region", "fused", "compiled"]
    label: str
    boxes: list[Box] = field(default_factory=list)
    frames: list["Frame"] = field(default_factory=list)

    def nested(self) -> Iterator["Frame"]:
        """This frame, then all those inside it."""
        yield self
        for frame in self.frames:
            yield from frame.nested()


@dataclass(eq=False)
class Diagram:
    whole: Frame
    links: list[Link]

    def boxes(self) -> list[Box]:
        return [box for frame in self.whole.nested() for box in frame.boxes]


def text_width(text: str, size: float) -> float:
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return (len(text) + wide) * size * _ADVANCE
