"""How a value from outside is treated, and the record of each object that was met there."""

import enum
from dataclasses import dataclass
from typing import Any

from symtrace.ir.paths import Path

ABSENT: Any = object()  # no such attribute; as a value to store, a deletion
HANDLED_ERROR = "an error would be handled"
CAPTURED_NUMBER = "captured number"  # the reason of a guard whose failure makes its subject symbolic
MANY = 64  # a longer container of plain data gets one guard, not one for each item


class Mode(enum.Enum):
    ARGUMENT = "numbers are symbolic"
    PINNED = "an argument whose numbers and sizes are pinned"
    STATE = "numbers are pinned until they are seen to change"
    LIBRARY = "a constant such as math.pi"


@dataclass
class Outside:
    """An object that has an identity outside the trace."""

    path: Path
    original: Any
    held: Any  # what traced code has in its place; often the object itself
    mode: Mode
    group: Any = None  # objects of one group have guards that cannot tell them apart
