"""Hands the element that one iteration stores to the next in a register, as in `y[i] = f(y[i - 1])`.

The trip through memory would otherwise be half of such a recurrence's time. The addresses are compared at
run time, by a branch that always goes the same way, so nothing has to be proved of the indices.
"""

from __future__ import annotations

from dataclasses import dataclass

from symtrace.backends.native.llvm.builder import Value
from symtrace.loops.ir.expressions import Array
from symtrace.loops.ir.statements import Assign, Body


@dataclass
class LastStore:
    """The latest store to `array`. Nothing has been written since."""

    array: Array
    address: Value
    value: Value


def sole_target(body: Body) -> Array | None:
    """The array that `body` writes, if it is straight code on single elements with one store."""
    steps = body.segments[0].steps
    targets = [step.target.array for step in steps if isinstance(step, Assign) and not step.defines]
    is_plain = len(body.segments) == 1 and all(isinstance(step, Assign) for step in steps)
    return targets[0] if is_plain and len(targets) == 1 else None
