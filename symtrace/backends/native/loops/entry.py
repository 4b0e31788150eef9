"""The builtin that starts a whole loop. It makes the frame, runs the body, and frees what that has left."""

from functools import reduce

from symtrace.backends.native.llvm.builder import F64, I1, I32, I64, PTR, VOID, Builder, Module, Value
from symtrace.backends.native.loops import frame
from symtrace.backends.native.loops.arrays import Strided
from symtrace.backends.native.loops.objects import (
    C_CONTIGUOUS,
    F_CONTIGUOUS,
    WRITEABLE,
    Objects,
    has_flags,
    owned,
    release,
)
from symtrace.backends.native.loops.state import State
from symtrace.backends.native.loops.variants import Variant, has_narrow_rows, row_axes, sizes_in_kernels
from symtrace.loops.ir.layouts import Layout
from symtrace.loops.ir.statements import WholeLoop
from symtrace.symbolic.expressions import is_expr, type_of


def flag_for(layout: Layout) -> int:
    """The flag of the arrays that have all their axes packed in this order, if NumPy has one."""
    axes = tuple(range(len(layout)))
    return C_CONTIGUOUS if layout == axes[::-1] else F_CONTIGUOUS if layout == axes else 0


def _suits(b: Builder, loop: WholeLoop, variant: Variant, arguments: Value) -> Value:
    suits, lengths = b.constant(I1, True), dict(variant.lengths)
    rows = row_axes(loop, variant.layouts, sizes_in_kernels(loop)) if variant.ambitious else {}
    for place, (value, layout) in enumerate(zip(loop.values, variant.layouts, strict=True)):
        array = b.load(PTR, arguments.offset(place, PTR))
        flags = (flag_for(layout) if len(layout) == value.ndim else 0) | WRITEABLE * (value in loop.stored)
        if flags and not value.scalar:
            suits &= has_flags(array, flags)
        if place in rows:
            shape = Strided.unpacked(array, 0, value.ndim, layout).shape
            length, fixed = shape[rows[place]], lengths.get(value.shape[rows[place]])
            suits &= length.eq(fixed) if fixed else ~has_narrow_rows(length, reduce(Value.__mul__, shape))
    return suits


def define_entry(module: Module, loop: WholeLoop, variant: Variant, state: State) -> None:
    start = frame.support_function(module, "start", PTR, PTR, PTR)
    _start(start, loop, state)
    b = module.function(frame.ENTRY, PTR, [PTR, PTR, I64])
    b.optimised = False
    table, arguments, count = b.arguments
    with b.when(~_suits(b, loop, variant, arguments)):
        otherwise = b.call("PyList_GetItem", PTR, [table, b.constant(I64, frame.OTHERWISE)])
        b.ret(b.call("PyObject_Vectorcall", PTR, [otherwise, arguments, count, b.constant(PTR, 0)]))
    size = state.outbox_slots + state.slots
    memory = b.alloca(I64, size)
    b.call("memset", PTR, [memory, b.constant(I32, 0), b.constant(I64, 8 * size)])
    own = memory.offset(state.outbox_slots, I64)
    b.store(table, own.offset(frame.TABLE, I64))
    b.ret(b.call("start", PTR, [own, arguments]))


def _start(b: Builder, loop: WholeLoop, state: State) -> None:
    (own, arguments), objects, null = b.arguments, Objects(b, state.table), b.constant(PTR, 0)
    given = [b.load(PTR, arguments.offset(place, PTR)) for place in range(len(loop.inputs))]
    fits, overflow = b.constant(I1, True), b.alloca(I32, align=4)
    for variable, held in zip(loop.inputs, given, strict=True):
        if is_expr(variable) and type_of(variable) is float:
            held = b.call("PyFloat_AsDouble", F64, [held])
        elif is_expr(variable):
            held = b.call("PyLong_AsLongLongAndOverflow", I64, [held, overflow])
            fits &= b.load(I32, overflow).eq(0)
        b.store(held, frame.slot(b, state.input_slots[variable]))
    for value, array in loop.constants.items():
        b.store(objects.constant(array), frame.slot(b, state.input_slots[value]))
    (message,) = b.if_else(fits, lambda: [b.call(frame.BODY, I64, [own])], lambda: [b.constant(I64, 0)])
    frame.hold_gil(b)
    with b.when(message.eq(frame.OUT_OF_MEMORY)):
        b.call("PyErr_NoMemory", PTR)
    error = [b.alloca(PTR, align=8) for _ in range(3)]
    b.call("PyErr_Fetch", VOID, error)
    frame.flush(b)
    b.call("PyErr_Restore", VOID, [b.load(PTR, part) for part in error])
    (outcome,) = b.if_else(
        message < 0,
        lambda: [b.load(PTR, frame.slot(b, frame.RESULT))],
        lambda: [b.call("call_back", PTR, [own, message])],
    )
    for buffer in state.buffers:
        b.call("free", VOID, [b.load(PTR, frame.slot(b, buffer))])
    release(*(b.load(PTR, frame.slot(b, slot)) for slot in state.object_slots))
    with b.when((message < 0) | outcome.eq(null)):
        b.ret(outcome)
    inputs = objects.packed(list(map(owned, given)))
    result = objects.call(frame.constant(b, frame.RESUME), [outcome, inputs])
    release(outcome, inputs)
    b.ret(result)
