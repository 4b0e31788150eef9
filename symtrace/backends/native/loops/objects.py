"""Python objects in a whole loop's machine code. All of this needs the GIL.

An object that the code holds has a slot of the frame, which owns it until the same step runs again.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symtrace.backends.native.codegen.entry import FLAGS, TYPE
from symtrace.backends.native.llvm.builder import I32, I64, PTR, VOID, Builder, Type, Value
from symtrace.backends.native.llvm.capsules import capsule_pointer
from symtrace.backends.native.llvm.engine import provide
from symtrace.backends.native.loops import frame
from symtrace.backends.native.loops.arrays import Strided, store
from symtrace.backends.native.loops.messages import Form
from symtrace.loops.ir.expressions import DType
from symtrace.threads.uninterruptible import imported

C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x2, 0x100, 0x400
_SCALAR, _NEW_FROM_DESCR, _SET_BASE = 60, 94, 282  # places in NumPy's table of C functions
_MAKERS = {bool: "PyBool_FromLong", int: "PyLong_FromLongLong", float: "PyFloat_FromDouble"}

provide(
    "numpy_api", lambda: capsule_pointer(vars(imported("numpy._core._multiarray_umath"))["_ARRAY_API"], None)
)


def _numpy(builder: Builder, place: int, result: Type, *arguments: Value) -> Value:
    return builder.call(builder.load(PTR, builder.symbol("numpy_api").offset(place, PTR)), result, arguments)


def flags_of(array: Value) -> Value:
    return array.builder.load(I32, array.offset(FLAGS))


def has_flags(array: Value, flags: int) -> Value:
    return (flags_of(array) & flags).eq(flags)


def owned(borrowed: Value) -> Value:
    borrowed.builder.call("Py_IncRef", VOID, [borrowed])
    return borrowed


def release(*objects: Value) -> None:
    for one in objects:
        one.builder.call("Py_DecRef", VOID, [one])


def in_memory(builder: Builder, items: Sequence[Value]) -> Value:
    memory = builder.alloca(I64, max(len(items), 1), align=8)
    for position, item in enumerate(items):
        store(item, memory.offset(position, I64))
    return memory


class Objects:
    """Each method that gives an object gives a new reference, unless it says otherwise."""

    def __init__(self, builder: Builder, table: list[Any]) -> None:
        self.builder, self._table = builder, table

    def constant(self, constant: Any) -> Value:
        """Borrowed."""
        place = next((n for n, other in enumerate(self._table) if other is constant), len(self._table))
        self._table[place : place + 1] = [constant]
        return frame.constant(self.builder, place)

    def checked(self, made: Value) -> Value:
        frame.fail_unless(self.builder, made.ne(0))
        return made

    def is_exactly(self, held: Value, kind: type) -> Value:
        return self.builder.load(PTR, held.offset(TYPE)).eq(self.constant(kind))

    def call(self, function: Value, arguments: Sequence[Value]) -> Value:
        """Null after an error."""
        b = self.builder
        vector = [function, in_memory(b, arguments), b.constant(I64, len(arguments)), b.constant(PTR, 0)]
        return b.call("PyObject_Vectorcall", PTR, vector)

    def number(self, form: Form, *words: Value) -> Value:
        """A Python number or a NumPy scalar. Null after an error."""
        b = self.builder
        if isinstance(form, type):
            return b.call(_MAKERS[form], PTR, words)
        return _numpy(b, _SCALAR, PTR, in_memory(b, words), self.constant(form), b.constant(PTR, 0))

    def packed(self, items: Sequence[Value]) -> Value:
        """A tuple, which takes over the references."""
        b = self.builder
        made = self.checked(b.call("PyTuple_New", PTR, [b.constant(I64, len(items))]))
        for position, item in enumerate(items):
            b.call("PyTuple_SetItem", I32, [made, b.constant(I64, position), item])
        return made

    def array(self, dtype: DType, shape: Sequence[Value], view: tuple[Strided, Value] | None = None) -> Value:
        """With no contents, in C order. Or a view, given with the array that it lies in."""
        b, null = self.builder, self.builder.constant(PTR, 0)
        rest = [null, null, b.constant(I32, 0)]
        if view is not None:
            rest = [in_memory(b, view[0].strides), view[0].data, flags_of(view[1]) & WRITEABLE]
        form = self.constant(np.ndarray), owned(self.constant(dtype)), b.constant(I32, len(shape))
        made = self.checked(_numpy(b, _NEW_FROM_DESCR, PTR, *form, in_memory(b, shape), *rest, null))
        if view is not None:
            _numpy(b, _SET_BASE, I32, made, owned(view[1]))
        return made

    def held(self, array: Strided) -> Value:
        """Borrowed: the object in its slot."""
        return self.builder.load(PTR, frame.slot(self.builder, array.slot()))

    def keep(self, made: Value, slot: Value) -> None:
        """The slot takes over the reference."""
        place = frame.slot(self.builder, slot)
        before = self.builder.load(PTR, place)
        self.builder.store(made, place)
        release(before)
