"""Puts off storing a number in an attribute, a global or an entry until Python could look there.

The first store is made at once, since it may add the name. Later ones only note the number in the frame.
"""

from collections.abc import Callable
from typing import Any

from symtrace.backends.native.llvm.builder import I64, PTR, VOID, Module
from symtrace.backends.native.loops import frame
from symtrace.backends.native.loops.arithmetic import computes
from symtrace.backends.native.loops.objects import Objects, release
from symtrace.backends.native.loops.state import State, form_of, is_opaque, registers_of
from symtrace.core import effects
from symtrace.ir import program
from symtrace.ir.paths import Path
from symtrace.ir.program import Node
from symtrace.loops.ir.statements import CallOut, WholeLoop, segments_in
from symtrace.symbolic.expressions import as_expr, is_expr

_UNSEEN, _UP_TO_DATE, _FIRST_FORM = range(3)  # A higher state says in which form a number is waiting.


def _place_of(node: Node) -> tuple[Any, ...] | None:
    is_named = node.op in (effects.SET_ATTRIBUTE, effects.SET_ITEM) and type(node.args[1]) is str
    return (node.op, *node.args[:2]) if is_named and type(node.args[0]) is Path else None


class DeferredStores:
    def __init__(self, state: State, loop: WholeLoop) -> None:
        self._state = state
        calls = [
            s.node for segment in segments_in(loop.control) for s in segment.steps if isinstance(s, CallOut)
        ]
        others = (
            node for node in program.walk(calls) if node not in calls or not self._stores_a_number(node)
        )
        places = dict.fromkeys(map(_place_of, calls)).keys() - {None, *map(_place_of, others)}
        # By place: the slot of its state, which that of the number follows, and the forms that it has.
        self._places: dict[Any, tuple[int, list[Any]]] = {
            place: (state.new_slots(2), [])
            for place in map(_place_of, calls)
            if place in places and loop.repeats
        }

    def _stores_a_number(self, node: Node) -> bool:
        item = node.args[2] if _place_of(node) and len(node.args) == 3 else None
        if type(item) is program.Value:
            return item.scalar and not is_opaque(item)
        return (is_expr(item) or type(item) in (bool, int, float)) and computes(as_expr(item))

    def defers(self, node: Node) -> bool:
        return _place_of(node) in self._places

    def store(self, node: Node, at_once: Callable[[], Any]) -> None:
        state, builder = self._state, self._state.builder
        slot, forms = self._places[_place_of(node)]
        (number,) = registers_of([state.get(node.args[2])])
        forms.append((form_of(node.args[2]), number.type))

        def first() -> None:
            at_once()
            builder.store(builder.constant(I64, _UP_TO_DATE), frame.slot(builder, slot))

        def later() -> None:
            builder.store(builder.constant(I64, _FIRST_FORM + len(forms) - 1), frame.slot(builder, slot))
            builder.store(number, frame.slot(builder, slot + 1))

        builder.if_else(builder.load(I64, frame.slot(builder, slot)).eq(_UNSEEN), first, later, likely=False)

    def define_flush(self, module: Module) -> None:
        b = frame.support_function(module, "flush", VOID, PTR)
        objects = Objects(b, self._state.table)
        for (op, owner, name), (slot, forms) in self._places.items():
            waiting = b.load(I64, frame.slot(b, slot))
            for number, (form, register) in enumerate(forms, _FIRST_FORM):
                with b.when(waiting.eq(number)):
                    b.store(b.constant(I64, _UP_TO_DATE), frame.slot(b, slot))
                    boxed = objects.number(form, b.load(register, frame.slot(b, slot + 1)))
                    with b.when(boxed.ne(0)):
                        target = b.load(PTR, frame.slot(b, self._state.input_slots[owner]))
                        arguments = [target, objects.constant(name), boxed]
                        release(objects.call(objects.constant(op.reference), arguments), boxed)
