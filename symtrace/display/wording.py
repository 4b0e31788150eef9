"""Small phrases that the text and HTML views share."""

import re

from symtrace.ir.program import OBJECT, Value
from symtrace.ir.spec import size_text
from symtrace.recorder import Line, file_text
from symtrace.symbolic.guards import Guard

LIST_POSITION = re.compile(r"(?<!\.shape)\[(\d+)\]")  # in a path, such as that of one of a model's layers


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def type_text(value: Value) -> str:
    if value.dtype == OBJECT:
        return "object"
    return str(value.dtype) if value.scalar else f"{value.dtype}[{', '.join(map(size_text, value.shape))}]"


def place_text(line: Line, home: str | None = None) -> str:
    """In the file `home`, a line needs only its number."""
    return f"line {line.lineno}" if line.filename == home else f"{file_text(line.filename)}:{line.lineno}"


def source_text(line: Line) -> str:
    return clipped(line.source().strip(), 200)


def is_routine(guard: Guard) -> bool:
    """A guard on a type, or on which function a name means. There are many, and they rarely fail."""
    if guard.reason in ("made an int64", "no output rule", "same name"):
        return True
    return guard.expr is None and guard.reason in (
        "argument",
        "captured",
        "distinct objects",
        "one object",
        "one variable",
    )


def routine_text(count: int) -> str:
    return f"{counted(count, 'routine guard')} on types, ranks and captured names"
