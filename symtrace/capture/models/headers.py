"""Assignments to an array's shape and flags. Every proxy for that very object takes on the new Value."""

from typing import Any

from symtrace.capture.models.table import models
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.array_parts import change_header
from symtrace.capture.proxies.proxies import without_proxies
from symtrace.capture.semantics import identity
from symtrace.capture.state import device_queries
from symtrace.capture.state.loading import State
from symtrace.core.operands import is_array
from symtrace.core.table import apply
from symtrace.ir.op import Op
from symtrace.numpy_ops.headers import SET_SHAPE, SET_WRITEABLE
from symtrace.recorder import refuse

_REMEDY = "Work on a copy, or on a view such as reshape gives."


@models(change_header)
def _change_header(state: State, op: Op, array: SymArray, setting: Any) -> None:
    tracer, what = state.tracer, "shape" if op is SET_SHAPE else "writeable flag"
    buffers = set(array._value.buffers)
    if not is_array(array):
        refuse(f"traced code sets the {what} of a NumPy scalar", "Make an array of it first.")
    if state.env.region_depth:
        refuse(f"a branch or loop body sets the {what} of an array", _REMEDY)
    if op is SET_WRITEABLE and setting and not buffers.isdisjoint(tracer.read_only_inputs):
        refuse("a read-only array from outside is made writable", "Do that outside the traced function.")
    sharing = [other for other in _proxies(state) if not buffers.isdisjoint(other._value.buffers)]
    aliases = [
        other for other in sharing if other._value is array._value or identity.identical(state, array, other)
    ]
    for alias in aliases:
        if device_queries.foreign_array(state, alias) is not None:
            refuse(f"traced code sets the {what} of an array that is not NumPy's", _REMEDY)
    result = apply(op, array, without_proxies(setting))
    for alias in [array, *aliases]:
        state.changed_headers.append((alias, alias._value))
        alias.become(result)
    tracer.evaluator.watch(array)


def _proxies(state: State) -> list[Any]:
    """Those for arrays that the traced code may still hold."""
    found = [*state.tracer.evaluator.proxies(), *(array for array, _ in state.changed_headers)]
    found += [array._converted for array in found if hasattr(array, "_converted")]
    return list({id(array): array for array in found if is_array(array)}.values())
