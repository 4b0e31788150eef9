"""Finds where single precision becomes double, which is rarely meant and doubles the traffic."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symtrace.ir.program import Node, Program, Value, walk
from symtrace.recorder import Line

_WIDER = {np.dtype("float64"): np.dtype("float32"), np.dtype("complex128"): np.dtype("complex64")}
REMEDY = "If that is not meant, look there for a float64 array or NumPy scalar."


class Widening(NamedTuple):
    line: Line
    text: str


def widened(nodes: Sequence[Node]) -> dict[Value, Widening]:
    """The doubles that come from singles, each with the place where those first became wide."""
    found: dict[Value, Widening] = {}
    for node in walk(nodes):
        reads = node.reads()
        inherited = next((found[value] for value in reads if value in found), None)
        for made in (*node.defines(), *(item for region in node.regions for item in region.parameters)):
            narrow = _WIDER.get(made.dtype) if type(made) is Value else None
            if narrow is not None and inherited:
                found[made] = inherited
            elif narrow is not None and not node.regions and any(value.dtype == narrow for value in reads):
                found[made] = Widening(node.line, f"{narrow} widens to {made.dtype} in {node.op.name}")
    return found


def first_widening(program: Program) -> Widening | None:
    return next(iter(widened(program.nodes).values()), None)
