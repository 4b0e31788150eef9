"""Refuses a function in which a float leaves the dataflow and may come back with no derivative."""

from collections.abc import Sequence
from typing import Any, NoReturn

from symtrace.core.derivatives import is_inexact
from symtrace.errors import TraceError
from symtrace.ir.liveness import uses
from symtrace.ir.program import Node, walk
from symtrace.ir.trees import leaves
from symtrace.recorder import Line
from symtrace.symbolic.expressions import symbols_of
from symtrace.transforms.grad.replica import RECALLED, pins_a_float, pins_text


def refuse_escapes(nodes: Sequence[Node], varied: set[Any]) -> None:
    """It may leave as a constant that Python goes on with, as text, or as its bits."""
    bits: set[Any] = set()
    for node in walk(nodes):
        name = node.origin.op.name if node.op is RECALLED and node.origin else ""
        if node.guard and pins_a_float(node) and not varied.isdisjoint(symbols_of(node.guard.expr)):
            _refuse("Python needs the value of a float", f" ({node.guard.reason})", node.guard.line)
        if pins_text(node) and not varied.isdisjoint(uses(leaves((node.args, node.kwargs)))):
            _refuse("Python needs the text of a float", "", node.line)
        is_view, makes_floats = name == "ndarray.view", any(map(is_inexact, node.defines()))
        if not bits.isdisjoint(node.reads()):
            if is_view and makes_floats:
                _refuse("a float is made of the bits of a float", "", node.line)
            bits.update(node.defines())
        elif is_view and not makes_floats and not varied.isdisjoint(node.reads()):
            bits.update(node.defines())


def _refuse(problem: str, reason: str, line: Line) -> NoReturn:
    raise TraceError(
        f"{problem} that has a derivative{reason}.\n"
        f"  at {line.quoted()}\nKeep to arithmetic, `math` and NumPy, or use st.stop_gradient."
    )
