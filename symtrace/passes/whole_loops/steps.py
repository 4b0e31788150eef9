"""The plan of a whole loop.

A body is cut into stretches wherever a Python number comes into being or control flow begins. A stretch
first computes all its Python scalars and checks all its conditions, so its steps cannot fail. If one cannot
be settled, machine code leaves at the start of the stretch, and Python runs the nodes from there on.

Where floating-point errors count, each write is a stretch of its own. So any other stretch in which one
occurs can be left in the same way, for NumPy to repeat.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from symtrace.ir.program import Node, Region, Value
from symtrace.passes.fusion.block import View
from symtrace.passes.fusion.sharing import Launch
from symtrace.passes.fusion.statements import Assign, CheckIndices
from symtrace.passes.fusion.steps import Allocate
from symtrace.passes.whole_loops.block import Bind, CheckOverlap
from symtrace.symbolic.expressions import Expr


@dataclass(eq=False)
class MakeView:
    value: Value
    view: View


@dataclass(eq=False)
class Multiply:
    """The matrix product `node`, which `launch` computes unless it is large."""

    node: Node
    launch: Launch


@dataclass(eq=False)
class Print:
    """Python runs `nodes`, which make text of the scalars `operands`, and print it."""

    nodes: list[Node]
    operands: list[Any]


@dataclass(eq=False)
class Control:
    """A loop or a `cond`, with a body for each of its regions."""

    node: Node
    bodies: list[Body]


Step: TypeAlias = (
    Allocate | MakeView | Assign | Launch | Multiply | Print | Bind | CheckIndices | CheckOverlap | Control
)
"""An `Assign` here is of one element."""


@dataclass(eq=False)
class Stretch:
    """The body's nodes before `start` have run, or were inlined and can be computed again."""

    start: int
    conditions: dict[Expr, None] = field(default_factory=dict)
    numbers: dict[Expr, None] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)


@dataclass(eq=False)
class Body:
    region: Region
    nodes: list[Node]  # the region's, without the dead and the repeated
    stretches: list[Stretch]


@dataclass(eq=False)
class WholeLoop:
    """It takes `values` and `symbols` from the program around it."""

    control: Control
    values: list[Value]
    symbols: list[Expr]
    constants: dict[Value, np.ndarray[Any, Any]]
    stored: list[Value]  # those of `values` that must be writable, and hold no element twice
    c_ordered: list[Value]  # those that must be in C order, for the results to be laid out as in NumPy
    watched: frozenset[str] | None  # the errors at which it leaves. None where errors do not count


def stretches_in(control: Control) -> Iterator[Stretch]:
    for body in control.bodies:
        for stretch in body.stretches:
            yield stretch
            for step in stretch.steps:
                if isinstance(step, Control):
                    yield from stretches_in(step)
