"""Stores to attributes, globals and closure variables, which the sides of a branch on data may make too."""

from collections.abc import Callable
from typing import Any

from symtrace.capture import kinds
from symtrace.capture.outside import ABSENT
from symtrace.capture.state import State
from symtrace.ir.op import Op
from symtrace.ir.paths import Path
from symtrace.primitives.operands import StandIn
from symtrace.primitives.table import apply
from symtrace.symbolic.scalars import is_number


def store(
    state: State, op: Op, owner: Any, path: Path, name: str, value: Any, read: Callable[[], Any]
) -> None:
    """`ABSENT` deletes. `read` gives what traced code would find there."""
    tracer = state.tracer
    given = () if value is ABSENT else (tracer.export(value, keep=True),)
    # What a side makes of a list or an instance would have no name outside it.
    is_plain = isinstance(value, StandIn) or is_number(value) or kinds.is_constant(value)
    tracer.may_store = is_plain and tracer.plan.branch_depth == state.env.region_depth
    try:
        apply(op, path, name, *given)
    finally:
        tracer.may_store = False
    tracer.plan.has_merged |= bool(state.env.region_depth)
    state.stored[id(owner), name] = value
    state.readers[id(owner), name] = read
