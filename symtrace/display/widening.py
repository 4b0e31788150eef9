"""Finds where single precision first becomes double, which is rarely meant and doubles the traffic."""

from typing import NamedTuple

import numpy as np

from symtrace.ir.program import Program, Value, walk
from symtrace.recorder import Line

_WIDER = {np.dtype("float64"): np.dtype("float32"), np.dtype("complex128"): np.dtype("complex64")}


class Widening(NamedTuple):
    line: Line
    text: str


def first_widening(program: Program) -> Widening | None:
    for node in walk(program.nodes):
        for made in () if node.regions else node.defines():
            narrow = _WIDER.get(made.dtype) if type(made) is Value else None
            if narrow is not None and any(value.dtype == narrow for value in node.reads()):
                return Widening(node.line, f"{narrow} widens to {made.dtype} in {node.op.name}")
    return None
