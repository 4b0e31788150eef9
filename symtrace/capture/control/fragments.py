"""Hands the nodes of a call to a transformation, and puts the nodes that it makes into the trace."""

import contextlib
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symtrace import recorder
from symtrace.capture import kinds
from symtrace.capture.control.carries import Flat, flatten
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.state.loading import State
from symtrace.core.operands import untraced
from symtrace.errors import TraceError, TypeRefusal
from symtrace.ir.buffers import assign_buffers
from symtrace.ir.program import Node, Value, walk
from symtrace.symbolic.expressions import is_expr
from symtrace.symbolic.scalars import wrap


@contextlib.contextmanager
def transforming(state: State) -> Iterator[None]:
    """Nothing in it is recorded, and its refusal stands even if the user's code catches it."""
    state.unrepeatable_steps += 1
    state.tracer.is_transformed = True
    try:
        with untraced():
            yield
    except TraceError as error:
        error.spots = recorder.spots()
        state.tracer.refusal = state.tracer.refusal or error
        raise


def numbers_in(state: State, tree: Any, label: str) -> Flat:
    """Refuses an object that may hold more of them, which would pass for a constant."""
    flat = flatten(state, tree)
    for other in flat.others:
        if not (kinds.is_constant(other) or isinstance(other, (types.FunctionType, np.ufunc, type))):
            problem = f"{label} {'is' if other is tree else 'holds'} a {apparent_type(other).__qualname__}"
            remedy = "Pass floats and arrays in tuples, lists, plain dicts, named tuples or dataclasses."
            recorder.refuse(f"{problem}, whose parts cannot be told", remedy, TypeRefusal)
    return flat


def enrol(state: State, nodes: Sequence[Node]) -> None:
    """Makes the new Values and guards among these nodes the trace's own."""
    tracer, known = state.tracer, set(state.tracer.values)
    assign_buffers(nodes, known)
    for node in walk(nodes):
        for value in (*(p for region in node.regions for p in region.parameters), *node.defines()):
            if type(value) is Value and value not in known:
                value.name = f"v{len(tracer.values)}"
                tracer.values.append(value)
        if node.guard is not None and node.guard not in tracer.placed_guards:
            tracer.placed_guards.add(node.guard)
            tracer.env.add_copy_of_guard(node.guard)


def splice(state: State, nodes: Sequence[Node]) -> None:
    enrol(state, nodes)
    for node in nodes:
        call = node.call
        state.tracer.append(node)
        node.call = call or node.call


def proxy_of(state: State, operand: Any) -> Any:
    if type(operand) is Value:
        return SymArray(operand, tuple(proxy_of(state, size) for size in operand.shape), state.tracer)
    return wrap(operand, state.env) if is_expr(operand) else operand
