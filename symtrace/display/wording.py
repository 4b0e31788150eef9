"""Small phrases that the text and HTML views share."""

import re
from decimal import Decimal

from symtrace.ir.program import OBJECT, Node, Value
from symtrace.ir.spec import size_text
from symtrace.recorder import Line
from symtrace.symbolic.guards import Guard

LIST_POSITION = re.compile(r"(?<!\.shape)\[(\d+)\]")  # in a path, such as that of one of a model's layers


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    amount = seconds * scale
    return f"{amount:,.{0 if amount >= 99.95 else 1}f} {unit}"


def quantity(amount: int, unit: str) -> str:
    """To three digits, as in `1.25 MB`."""
    power = min((len(str(round(Decimal(f"{Decimal(int(amount)):.3g}")))) - 1) // 3, 6)
    return f"{Decimal(int(amount)) / 1000**power:.3g} {' kMGTPE'[power].strip()}{unit}".rstrip()


def percentage(share: float) -> str:
    return f"{share:.0%}" if share >= 0.005 else "<1%"


def signed(operand: str, node: Node) -> str:
    """A number as an operand of the node's operator. `-2 ** x` would negate the power."""
    return f"({operand})" if operand.startswith("-") and "**" in (node.op.template or "") else operand


def type_text(value: Value) -> str:
    if value.dtype == OBJECT:
        return "object"
    return str(value.dtype) if value.scalar else f"{value.dtype}[{', '.join(map(size_text, value.shape))}]"


def place_text(line: Line, home: str | None = None) -> str:
    """In the file `home`, a line needs only its number."""
    return f"line {line.number}" if line.filename == home else str(line)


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


def brief_reason(guard: Guard) -> str:
    """Without the cause of an unrolled loop, which its remedy gives."""
    return guard.reason.partition(", unrolled")[0]


def routine_text(count: int) -> str:
    return f"{counted(count, 'routine guard')} on types, ranks and captured names"
