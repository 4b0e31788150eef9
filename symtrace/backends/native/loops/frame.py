"""The memory that one run of a whole loop shares with Python, and the functions that look after it.

A frame is 64-bit slots: the fixed ones named here, the inputs, then two for each buffer and one for each
object. The operands of a message lie just before it, in the outbox.
"""

import sys

from symtrace.backends.native.codegen.task import FIRST_INPUT as _TASK_SLOTS
from symtrace.backends.native.llvm.builder import I1, I32, I64, PTR, VOID, Builder, Module, Type, Value
from symtrace.ir.program import Node, walk

ENTRY, BODY = "loop", "body"

BUDGET, THREAD, LAST_LOOK, VIEWS, TABLE, RESULT, FIRST_INPUT = range(_TASK_SLOTS, _TASK_SLOTS + 7)
CALLBACK, OTHERWISE, RESUME = range(3)
"""The first items of the `TABLE`, a list of the Python objects that the code refers to."""

FAILED, OUT_OF_MEMORY, DONE = -1, -2, -3
"""What the body returns if it has no message: with an exception set, with none yet, or with its `RESULT`."""

POLL = -1
"""The message that only lets the callback raise."""

_ITERATIONS_BETWEEN_CHARGES = 256
_WORK_OF_A_NODE = 4
_WORK_BETWEEN_POLLS = 1 << 21
"""Roughly instructions, so about a millisecond."""

# Taking the GIL from a busy thread costs 5 ms, so signals are looked for only every 40.
_TICKS_BETWEEN_LOOKS = 40 if sys.platform == "win32" else 40_000


def slot(builder: Builder, position: int | Value) -> Value:
    """The frame is the first argument of every function."""
    return builder.arguments[0].offset(position, I64)


def charge(builder: Builder, work: Value) -> None:
    """Count `work`, and after enough of it let other threads and signal handlers run."""
    left = builder.load(I64, slot(builder, BUDGET)) + work
    builder.store(left, slot(builder, BUDGET))
    with builder.when(left > _WORK_BETWEEN_POLLS, likely=False):
        fail_unless(builder, builder.call("poll", I1, builder.arguments[:1]))


def charge_iteration(builder: Builder, count: Value, loop: Node, step: int = 1) -> None:
    """Charges for many iterations at once, now and then. `count` goes up by `step`, a power of two."""
    with builder.when((count & (_ITERATIONS_BETWEEN_CHARGES - step)).eq(0), likely=False):
        nodes = sum(1 for _ in walk([loop]))
        charge(builder, count.like(_ITERATIONS_BETWEEN_CHARGES * _WORK_OF_A_NODE * nodes))


def fail_unless(builder: Builder, succeeded: Value, code: int = FAILED) -> None:
    with builder.when(~succeeded, likely=False):
        builder.ret(0 if builder.result == PTR else code)


def ask_python(builder: Builder, message: int) -> None:
    """Have the callback act on a message, and go on."""
    fail_unless(builder, builder.call("ask", I1, [builder.arguments[0], builder.constant(I64, message)]))


def reserve(builder: Builder, buffer: Value, size: Value) -> Value:
    """The address of at least `size` bytes. Slot `buffer` holds it, and the next slot the capacity."""
    record = slot(builder, buffer)
    with builder.when(size >= builder.load(I64, record.offset(1, I64)), likely=False):
        fail_unless(builder, builder.call("grow", I1, [record, size]), OUT_OF_MEMORY)
    return builder.load(PTR, record)


def constant(builder: Builder, place: int) -> Value:
    """Borrowed from the table."""
    return builder.call(
        "PyList_GetItem", PTR, [builder.load(PTR, slot(builder, TABLE)), builder.constant(I64, place)]
    )


def hold_gil(builder: Builder) -> None:
    with builder.when(builder.load(PTR, slot(builder, THREAD)).ne(0), likely=False):
        builder.call("take_gil", VOID, builder.arguments[:1])


def release_gil(builder: Builder) -> None:
    """It must be held."""
    builder.store(builder.call("clock", I32), slot(builder, LAST_LOOK))
    builder.store(builder.call("PyEval_SaveThread", PTR), slot(builder, THREAD))


def flush(builder: Builder) -> None:
    """Makes the stores that have been put off, before Python runs."""
    builder.call("flush", VOID, builder.arguments[:1])


def define_support(module: Module) -> None:
    for define in (_define_take_gil, _define_call_back, _define_ask, _define_poll, _define_grow):
        define(module)


def support_function(module: Module, name: str, result: Type, *parameters: Type) -> Builder:
    builder = module.function(name, result, parameters, internal=True)
    builder.optimised = False
    return builder


def _define_take_gil(module: Module) -> None:
    b = support_function(module, "take_gil", VOID, PTR)
    b.call("PyEval_RestoreThread", VOID, [b.load(PTR, slot(b, THREAD))])
    b.store(b.constant(PTR, 0), slot(b, THREAD))


def _define_call_back(module: Module) -> None:
    b = support_function(module, "call_back", PTR, PTR, I64)
    numbers = [
        b.call("PyLong_FromLongLong", PTR, b.arguments[1:]),
        b.call("PyLong_FromVoidPtr", PTR, b.arguments[:1]),
    ]
    with b.when(numbers[0].eq(0) | numbers[1].eq(0)):
        b.ret(0)
    vector = b.alloca(PTR, 2, align=8)
    for position, number in enumerate(numbers):
        b.store(number, vector.offset(position, PTR))
    arguments = [constant(b, CALLBACK), vector, b.constant(I64, 2), b.constant(PTR, 0)]
    result = b.call("PyObject_Vectorcall", PTR, arguments)
    for number in numbers:
        b.call("Py_DecRef", VOID, [number])
    b.ret(result)


def _define_ask(module: Module) -> None:
    b = support_function(module, "ask", I1, PTR, I64)
    hold_gil(b)
    flush(b)
    result = b.call("call_back", PTR, b.arguments)
    b.call("Py_DecRef", VOID, [result])
    b.ret(result.ne(0))


def _define_poll(module: Module) -> None:
    """A short loop keeps the GIL. A longer one gives it up here, and takes it back only to see to signals."""
    b = support_function(module, "poll", I1, PTR)
    b.store(b.constant(I64, 0), slot(b, BUDGET))
    now = b.call("clock", I32)
    with b.when(b.load(PTR, slot(b, THREAD)).ne(0)):
        with b.when((now - b.load(I32, slot(b, LAST_LOOK))).compare("ult", _TICKS_BETWEEN_LOOKS)):
            b.ret(True)
        hold_gil(b)
    flush(b)
    with b.when(b.call("PyErr_CheckSignals", I32).ne(0)):
        b.ret(False)
    with b.when(~b.call("ask", I1, [b.arguments[0], b.constant(I64, POLL)])):
        b.ret(False)
    release_gil(b)
    b.ret(True)


def _define_grow(module: Module) -> None:
    b = support_function(module, "grow", I1, PTR, I64)
    record, size = b.arguments
    before = b.load(I64, record.offset(1, I64))
    capacity = (size + 1).intrinsic("umax", before + before.lshr(1))
    b.call("free", VOID, [b.load(PTR, record)])
    memory = b.call("malloc", PTR, [capacity])
    b.store(memory, record)
    b.store(capacity, record.offset(1, I64))
    b.ret(memory.ne(0))
