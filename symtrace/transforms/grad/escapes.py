"""Refuses a function in which a float leaves the dataflow and may come back with no derivative."""

from collections.abc import Sequence
from typing import Any, NoReturn

from symtrace.core.derivatives import is_inexact
from symtrace.errors import TraceError
from symtrace.ir.program import Node, walk
from symtrace.recorder import Line
from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import is_constant, symbols_of
from symtrace.symbolic.guards import Guard
from symtrace.transforms.grad.replica import RECALLED


def refuse_escapes(nodes: Sequence[Node], varied: set[Any]) -> None:
    """It may leave as a constant that Python goes on with, as text, or as its bits."""
    bits: set[Any] = set()
    for node in walk(nodes):
        name = node.origin.op.name if node.op is RECALLED and node.origin else ""
        if node.guard and _pins(node.guard) and not varied.isdisjoint(symbols_of(node.guard.expr)):
            _refuse("Python needs the value of a float", f" ({node.guard.reason})", node.guard.line)
        if name == "text.equals" and not varied.isdisjoint(node.reads()):
            _refuse("Python needs the text of a float", "", node.line)
        is_view, makes_floats = name == "ndarray.view", any(map(is_inexact, node.defines()))
        if not bits.isdisjoint(node.reads()):
            if is_view and makes_floats:
                _refuse("a float is made of the bits of a float", "", node.line)
            bits.update(node.defines())
        elif is_view and not makes_floats and not varied.isdisjoint(node.reads()):
            bits.update(node.defines())


def _pins(guard: Guard) -> bool:
    expr: Any = guard.expr
    is_equality = isinstance(expr, (op.FLOAT_COMPARISONS["=="], op.SameBits))
    return guard.reason != "branch" and is_equality and is_constant(expr.args[1])


def _refuse(problem: str, reason: str, line: Line) -> NoReturn:
    raise TraceError(
        f"{problem} that has a derivative{reason}.\n"
        f"  at {line.quoted()}\nKeep to arithmetic, `math` and NumPy, or use st.stop_gradient."
    )
