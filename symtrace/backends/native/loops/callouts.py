"""Emits the steps of a whole loop that have no kernel: a call out to Python and back, or a shortcut for one.

A shortcut gives the node's result as an object, or null to leave the case to Python, errors included.
"""

from collections.abc import Callable, Collection
from typing import Any

from symtrace.backends.native.codegen.entry import SCALAR_VALUE
from symtrace.backends.native.llvm.builder import F64, I32, I64, PTR, Value
from symtrace.backends.native.loops import draws, factorisations, frame, lists, selections
from symtrace.backends.native.loops.arrays import Strided, load
from symtrace.backends.native.loops.numbers import Number
from symtrace.backends.native.loops.objects import C_CONTIGUOUS, has_flags, owned, release
from symtrace.backends.native.loops.resuming import caller
from symtrace.backends.native.loops.state import Held, State, is_opaque
from symtrace.backends.native.loops.stores import DeferredStores
from symtrace.ir import program
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node
from symtrace.loops.ir.statements import CallOut, WholeLoop
from symtrace.symbolic.expressions import type_of

_SHORTCUTS: tuple[Callable[[State, Node], Value | None], ...] = (
    lists.shortcut,
    draws.shortcut,
    factorisations.shortcut,
    selections.shortcut,
)


class CallOuts:
    def __init__(self, state: State, loop: WholeLoop, may_give_up: Collection[Node]) -> None:
        self._state, self._builder, self._objects = state, state.builder, state.objects
        self._loop, self._may_give_up, self.stores = loop, may_give_up, DeferredStores(state, loop)

    def run(self, step: CallOut, leave_after: Callable[[], None]) -> None:
        """A check that fails has Python run the node, and from `leave_after` on, go on with its results."""
        state, builder, node = self._state, self._builder, step.node
        if self.stores.defers(node):
            return self.stores.store(node, lambda: self._call(step, []))
        variables = [made for made in node.defines() if made not in node.sizes]
        result = self._call(step, variables)
        if not variables:
            return None
        parts = [result]
        if len(variables) > 1:
            positions = (builder.constant(I64, position) for position in range(len(variables)))
            parts = [owned(builder.call("PyTuple_GetItem", PTR, [result, at])) for at in positions]
            release(result)
        slots = [
            state.keep(part, getattr(v, "dtype", None)) for v, part in zip(variables, parts, strict=True)
        ]
        for variable, part, slot in zip(variables, parts, slots, strict=True):
            is_array = type(variable) is program.Value and not variable.scalar
            state.values[variable] = (
                Strided.unpacked(part, slot, variable.ndim, ()) if is_array else Strided.opaque(slot, part)
            )
        for symbol, (value, axis) in node.sizes.items():
            state.numbers.known[symbol] = Number(state.array(value).shape[axis], 0)
        leave_after()
        held = [self._unpacked(v, part, node) for v, part in zip(variables, parts, strict=True)]
        for variable, item in zip(variables, held, strict=True):
            del state.values[variable]
            state.bind(variable, item)

    def _call(self, step: CallOut, variables: list[Any]) -> Value:
        state, builder, node = self._state, self._builder, step.node
        frame.hold_gil(builder)

        def by_python() -> list[Value]:
            frame.flush(builder)
            function = self._objects.constant(caller(step, variables, self._may_give_up))
            arguments = list(map(state.boxed, step.operands))
            result = self._objects.call(function, arguments)
            release(*arguments)
            self._objects.checked(result)
            return [result]

        tries = (shortcut(state, node) for shortcut in _SHORTCUTS if not (node.guard or node.regions))
        if (quick := next((found for found in tries if found is not None), None)) is None:
            (result,) = by_python()
        else:
            (result,) = builder.if_else(quick.eq(0), by_python, lambda: [quick], likely=False)
        if not variables:
            release(result)
        return result

    def _unpacked(self, variable: Any, part: Value, node: Node) -> Held:
        state, builder = self._state, self._builder
        if type(variable) is not program.Value:
            if type_of(variable) is float:
                return builder.call("PyFloat_AsDouble", F64, [part])
            overflow = builder.alloca(I32, align=4)
            number = builder.call("PyLong_AsLongLongAndOverflow", I64, [part, overflow])
            state.numbers.leave_if(builder.load(I32, overflow).ne(0))
            return number
        if variable.scalar:
            is_object = is_opaque(variable)
            return (
                state.values[variable]
                if is_object
                else load(builder, variable.dtype, part.offset(SCALAR_VALUE))
            )
        array = state.with_its_shape(variable, state.array(variable))
        is_packed = variable in self._loop.packed or (variable.ndim < 2 and is_always_packed(node))
        if not is_packed:
            return array
        state.numbers.leave_if(~has_flags(part, C_CONTIGUOUS))
        return array._replace(layout=tuple(reversed(range(variable.ndim))))


def is_always_packed(node: Node) -> bool:
    return node.aliasing is Aliasing.FRESH and not node.op.custom
