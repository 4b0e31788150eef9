"""The memory that one run of a whole loop shares with Python, and the functions that look after it.

A frame is 64-bit slots: the fixed ones named here, the inputs, then two for each buffer. The operands of a
message lie just before it, in the outbox.
"""

import sys
from collections.abc import Sequence

from symtrace.backends.native.codegen.task import FIRST_INPUT as _TASK_SLOTS
from symtrace.backends.native.llvm.builder import I1, I32, I64, PTR, VOID, Builder, Module, Type, Value

ENTRY, BODY = "loop", "body"

BUDGET, THREAD, LAST_LOOK, VIEWS, CALLBACK, FIRST_INPUT = range(_TASK_SLOTS, _TASK_SLOTS + 6)

FAILED, OUT_OF_MEMORY = -1, -2
"""What the body returns if it has no message for Python. After `FAILED`, an exception is set."""

POLL = -1
"""The message that only lets the callback raise."""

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


def fail_unless(builder: Builder, succeeded: Value, code: int = FAILED) -> None:
    with builder.when(~succeeded, likely=False):
        builder.ret(code)


def ask_python(builder: Builder, message: int) -> None:
    """Have the callback act on a message, and go on."""
    fail_unless(builder, builder.call("ask", I1, [builder.arguments[0], builder.constant(I64, message)]))


def reserve(builder: Builder, buffer: Value, size: Value) -> Value:
    """The address of at least `size` bytes. Slot `buffer` holds it, and the next slot the capacity."""
    record = slot(builder, buffer)
    with builder.when(size >= builder.load(I64, record.offset(1, I64)), likely=False):
        fail_unless(builder, builder.call("grow", I1, [record, size]), OUT_OF_MEMORY)
    return builder.load(PTR, record)


def define_support(module: Module, buffers: Sequence[int], outbox_slots: int) -> None:
    """`ENTRY` takes the frame as a bytearray, runs `BODY`, and returns what the callback makes of its end."""
    _define_call_back(module)
    _define_ask(module)
    _define_poll(module)
    _define_grow(module)
    b = module.function(ENTRY, PTR, [PTR, PTR, I64])
    b.optimised = False
    frame = b.call("PyByteArray_AsString", PTR, [b.load(PTR, b.arguments[1])]).offset(outbox_slots, I64)
    message = b.call(BODY, I64, [frame])
    _take_gil(b, frame)
    with b.when(message.eq(OUT_OF_MEMORY)):
        b.call("PyErr_NoMemory", PTR)
    (result,) = b.if_else(
        message < 0, lambda: [b.constant(PTR, 0)], lambda: [b.call("call_back", PTR, [frame, message])]
    )
    for buffer in buffers:
        b.call("free", VOID, [b.load(PTR, frame.offset(buffer, I64))])
    b.ret(result)


def _function(module: Module, name: str, result: Type, *parameters: Type) -> Builder:
    builder = module.function(name, result, parameters, internal=True)
    builder.optimised = False
    return builder


def _take_gil(b: Builder, frame: Value) -> None:
    thread = b.load(PTR, frame.offset(THREAD, I64))
    with b.when(thread.ne(0)):
        b.call("PyEval_RestoreThread", VOID, [thread])
        b.store(b.constant(PTR, 0), frame.offset(THREAD, I64))


def _define_call_back(module: Module) -> None:
    b = _function(module, "call_back", PTR, PTR, I64)
    number = b.call("PyLong_FromLongLong", PTR, [b.arguments[1]])
    with b.when(number.eq(0)):
        b.ret(0)
    result = b.call("PyObject_CallOneArg", PTR, [b.load(PTR, slot(b, CALLBACK)), number])
    b.call("Py_DecRef", VOID, [number])
    b.ret(result)


def _define_ask(module: Module) -> None:
    b = _function(module, "ask", I1, PTR, I64)
    _take_gil(b, b.arguments[0])
    result = b.call("call_back", PTR, b.arguments)
    b.call("Py_DecRef", VOID, [result])
    b.ret(result.ne(0))


def _define_poll(module: Module) -> None:
    """A short loop keeps the GIL. A longer one gives it up here, and takes it back only to see to signals."""
    b = _function(module, "poll", I1, PTR)
    b.store(b.constant(I64, 0), slot(b, BUDGET))
    now = b.call("clock", I32)
    with b.when(b.load(PTR, slot(b, THREAD)).ne(0)):
        with b.when((now - b.load(I32, slot(b, LAST_LOOK))).compare("ult", _TICKS_BETWEEN_LOOKS)):
            b.ret(True)
        _take_gil(b, b.arguments[0])
    with b.when(b.call("PyErr_CheckSignals", I32).ne(0)):
        b.ret(False)
    with b.when(~b.call("ask", I1, [b.arguments[0], b.constant(I64, POLL)])):
        b.ret(False)
    b.store(b.call("clock", I32), slot(b, LAST_LOOK))
    b.store(b.call("PyEval_SaveThread", PTR), slot(b, THREAD))
    b.ret(True)


def _define_grow(module: Module) -> None:
    b = _function(module, "grow", I1, PTR, I64)
    record, size = b.arguments
    before = b.load(I64, record.offset(1, I64))
    capacity = (size + 1).intrinsic("umax", before + before.lshr(1))
    b.call("free", VOID, [b.load(PTR, record)])
    memory = b.call("malloc", PTR, [capacity])
    b.store(memory, record)
    b.store(capacity, record.offset(1, I64))
    b.ret(memory.ne(0))
