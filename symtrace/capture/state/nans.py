"""Keeps a symbolic number from hiding that it is the same NaN as another.

Where identity could show, a number is guarded not to be a NaN. If an input is one, the trace starts
again with it pinned, as `sentinels.py` describes.
"""

from typing import Any

import numpy as np

from symtrace.capture.proxies import operators
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.state.loading import State
from symtrace.ir.checks import is_nan
from symtrace.recorder import refuse
from symtrace.symbolic.checking import require
from symtrace.symbolic.expressions import Operation
from symtrace.symbolic.operations import FloatMax, FloatMin
from symtrace.symbolic.scalars import Sym, equal


def rule_out_one_nan(state: State, a: Any, b: Any) -> None:
    """Returns only if `a` and `b` are not one NaN, or if what stands for them shows that they are."""
    kind = apparent_type(a)
    if a is b or kind is not apparent_type(b) or not issubclass(kind, (float, complex, np.inexact)):
        return
    unknown = [number for number in (a, b) if isinstance(number, (Sym, SymArray))]
    if not unknown or len(unknown) + is_nan(a) + is_nan(b) < 2:
        return
    is_one_formula = isinstance(a, Sym) and isinstance(b, Sym) and a.expr == b.expr
    if not is_one_formula and any(_is_new(state, number) for number in unknown):
        return
    if not any(_is_a_number(number) for number in unknown):
        for number in unknown:
            pin_if_input(state, number)
        refuse(
            "a NaN is compared by identity, and the graph does not know which object it is",
            "Test for it with math.isnan or np.isnan.",
        )


def _is_new(state: State, number: Sym | SymArray) -> bool:
    """Whether Python made the object as it computed the value."""
    if isinstance(number, Sym):
        return isinstance(number.expr, Operation) and not isinstance(number.expr, (FloatMin, FloatMax))
    return number._value not in state.tracer.inputs and not state.may_have_carried()


def _is_a_number(number: Sym | SymArray) -> bool:
    holds = (
        equal(number, number) if isinstance(number, Sym) else operators.binary("eq", number, number).item()
    )
    return bool(require(holds, "a NaN is compared by identity"))


def pin_if_input(state: State, number: Any) -> None:
    """Starts the trace again if `number` stands for a NaN or an infinity from outside."""
    tracer, symbolic = state.tracer, state.sentinels.symbolic
    path = tracer.inputs.get(number._value) if isinstance(number, SymArray) else None
    path = tracer.symbols.get(number.expr) if isinstance(number, Sym) else path
    if path is not None and path in symbolic:
        # Its neighbours in a list go along, or each would cost a pass.
        alike = [other for other in symbolic if other is path or (path.base and other.base is path.base)]
        tracer.plan.pin([other.label for other in alike], min(symbolic[other] for other in alike))
