"""The builtin that Python calls: it unpacks the arguments, checks its variant and starts the tasks.

Its `self` is a list, `[ndarray, otherwise]`. Arguments that do not suit the variant are passed on to
`otherwise`, before anything is written.
"""

import ctypes
from functools import reduce

from symtrace.backends.native.codegen.alarms import SOUNDED
from symtrace.backends.native.codegen.scope import Scope
from symtrace.backends.native.codegen.task import ALARM, FIRST_INPUT, OUT_OF_MEMORY, TASK_COUNT, Task
from symtrace.backends.native.llvm.builder import F64, I1, I32, I64, PTR, VOID, Builder, Module, Value
from symtrace.backends.native.llvm.host import host
from symtrace.backends.native.llvm.pool import parallel_for, thread_count
from symtrace.backends.native.schedule import CHUNKING, Schedule, iterations
from symtrace.backends.native.variants import LARGE, Variant, possible_tactics
from symtrace.loops.ir.expressions import Argument, Array, Const, Expr, affine, product
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.layouts import Stride, short_candidates
from symtrace.loops.ir.transforms import SHORT

ENTRY = "kernel"

# Byte offsets in the objects' structs. NumPy's are part of its ABI.
_WORD = ctypes.sizeof(ctypes.c_void_p)
_HEADER = object.__basicsize__
TYPE = _HEADER - _WORD
DATA, RANK, SHAPE, STRIDES, _, DESCR, FLAGS = range(_HEADER, _HEADER + 7 * _WORD, _WORD)
SCALAR_VALUE = _HEADER
_C_OR_F_CONTIGUOUS = 3

_THREADED_WORK = 400_000
"""Weighted iterations, some ten microseconds' worth, from which waking other threads pays."""

_TASKS_PER_THREAD = 8


def render(kernel: Kernel, variant: Variant) -> str:
    """The IR of a module whose function `ENTRY` runs `kernel`."""
    module = Module()
    builder = module.function(ENTRY, PTR, [PTR, PTR, I64])
    builder.optimised = False
    _Entry(builder, kernel, variant).emit()
    return str(module)


class _Entry:
    def __init__(self, builder: Builder, kernel: Kernel, variant: Variant) -> None:
        self.builder = builder
        self.kernel = kernel
        self.variant = variant
        self.schedule = Schedule(kernel, variant, host().vector_bytes)
        self.inputs: dict[Expr, Value] = {}
        self.required: list[Value] = []
        self.improvable: list[Value] = []

    def emit(self) -> None:
        builder, kernel = self.builder, self.kernel
        _, arguments, _ = builder.arguments
        for position, parameter in enumerate([*kernel.arrays, *kernel.arguments]):
            argument = builder.load(PTR, arguments.offset(position, PTR))
            if isinstance(parameter, Array):
                self._unpack_array(parameter, argument)
            else:
                self.inputs[parameter] = self._unbox(parameter, argument)
        if kernel.arguments:
            with builder.when(builder.call("PyErr_Occurred", PTR).ne(0), likely=False):
                builder.ret(0)
        self._check_variant()
        self._run()

    def _field(self, object: Value, offset: int) -> Value:
        return self.builder.load(PTR, object.offset(offset))

    def _own(self, position: int) -> Value:
        state, _, _ = self.builder.arguments
        return self.builder.call("PyList_GetItem", PTR, [state, self.builder.constant(I64, position)])

    def _unbox(self, argument: Expr, number: Value) -> Value:
        if argument.dtype.kind == "b":
            return self.builder.call("PyObject_IsTrue", I32, [number]) > 0
        if argument.dtype.kind == "f":
            return self.builder.call("PyFloat_AsDouble", F64, [number])
        return self.builder.call("PyLong_AsLongLong", I64, [number])

    def _unpack_array(self, array: Array, argument: Value) -> None:
        builder = self.builder
        if not array.shape:
            types = [self._field(argument, TYPE), self._own(0)]
            (self.inputs[array],) = builder.if_else(
                builder.call("PyType_IsSubtype", I32, types).ne(0),
                lambda: [self._field(argument, DATA)],
                lambda: [argument.offset(SCALAR_VALUE)],
            )
            return
        self.inputs[array] = self._field(argument, DATA)
        axes, layout = range(len(array.shape)), self.variant.layouts[array.label]
        shape, strides = (
            [builder.load(I64, numbers.offset(axis, I64)) for axis in axes]
            for numbers in (self._field(argument, SHAPE), self._field(argument, STRIDES))
        )
        for size, actual in zip(array.shape, shape, strict=True):
            if isinstance(size, Const) or size in self.inputs:
                self.required.append(actual.eq(size.value if isinstance(size, Const) else self.inputs[size]))
            else:
                self.inputs[size] = actual
        # A stride says nothing if its axis has one element, or the array none.
        packed, expected = builder.constant(I1, True), builder.constant(I64, array.dtype.itemsize)
        for axis in layout:
            packed &= strides[axis].eq(expected) | shape[axis].eq(1)
            expected *= shape[axis]
        self.required.append(reduce(Value.__or__, [size.eq(0) for size in shape], packed))
        loose = {Argument(Stride(array.label, axis)): strides[axis] for axis in axes if axis not in layout}
        self.inputs.update(loose.items())
        if loose:
            self.improvable.append((builder.load(I32, argument.offset(FLAGS)) & _C_OR_F_CONTIGUOUS).ne(0))

    def _check_variant(self) -> None:
        builder, variant = self.builder, self.variant
        short = dict(variant.short)
        self.required += [self.inputs[size].eq(value) for size, value in short.items()]
        candidates = [size for size in short_candidates(self.kernel, variant.layouts) if size not in short]
        self.improvable += [(self.inputs[size] - 1).compare("ult", SHORT) for size in candidates]
        scope = self._scope()
        for tactic in possible_tactics(self.kernel, variant.layouts):
            within = [(scope.get(size) - low).compare("ule", high - low) for size, low, high in tactic.bounds]
            self.improvable.append(reduce(Value.__and__, within) ^ (tactic in variant.tactics))
        if variant.ambitious and self.improvable:
            large = scope.get(iterations(self.kernel, weighted=False)) >= LARGE
            self.required.append(~(large & reduce(Value.__or__, self.improvable)))
        with builder.when(~reduce(Value.__and__, self.required, builder.constant(I1, True)), likely=False):
            _, arguments, count = builder.arguments
            call = [self._own(1), arguments, count, builder.constant(PTR, 0)]
            builder.ret(builder.call("PyObject_Vectorcall", PTR, call))

    def _scope(self) -> Scope:
        return Scope(self.builder, self.schedule, self.inputs.copy())

    def _run(self) -> None:
        builder, schedule = self.builder, self.schedule
        # Fixing a short size changes the shape of the arrays that have it, but not their address.
        addresses = {array.label: self.inputs.pop(array) for array in self.kernel.arrays}
        self.inputs.update((array, addresses[array.label]) for array in schedule.arrays)
        heap = self._allocate_partials()
        slots = builder.alloca(I64, FIRST_INPUT + len(self.inputs))
        for flag in (OUT_OF_MEMORY, ALARM):
            builder.store(builder.constant(I64, 0), slots.offset(flag, I64))
        for position, value in enumerate(self.inputs.values(), FIRST_INPUT):
            builder.store(value, slots.offset(position, I64))

        scope = self._scope()
        work = scope.get(affine((iterations(phase, weighted=True), 1) for phase in schedule.phases))
        heavy = work >= _THREADED_WORK
        (thread,) = builder.if_else(
            heavy, lambda: [builder.call("PyEval_SaveThread", PTR)], lambda: [builder.constant(PTR, 0)]
        )
        for number, phase in enumerate(schedule.phases):
            task = Task(f"phase{number}", schedule, phase)
            task.emit(builder.module, list(self.inputs))
            units = reduce(Value.__mul__, task.unit_counts(scope), builder.constant(I64, 1))
            self._start(task, slots, units, heavy)
        with builder.when(heavy):
            builder.call("PyEval_RestoreThread", VOID, [thread])
        if heap is not None:
            builder.call("free", VOID, [heap])

        with builder.when(builder.load(I64, slots.offset(OUT_OF_MEMORY, I64)).ne(0), likely=False):
            builder.ret(builder.call("PyErr_NoMemory", PTR))
        if self.kernel.watched:
            with builder.when(builder.load(I64, slots.offset(ALARM, I64)).eq(SOUNDED), likely=False):
                error = builder.load(PTR, builder.symbol("PyExc_FloatingPointError"))
                builder.call("PyErr_SetNone", VOID, [error])
                builder.ret(0)
        builder.call("Py_IncRef", VOID, [builder.symbol("_Py_NoneStruct")])
        builder.ret(builder.symbol("_Py_NoneStruct"))

    def _allocate_partials(self) -> Value | None:
        builder, partials = self.builder, self.schedule.partials
        if all(len(partial.shape) == 1 for partial in partials):
            self.inputs.update((partial, builder.alloca(I64, CHUNKING.max_chunks)) for partial in partials)
            return None
        sizes = [product([Const(partial.dtype.itemsize), *partial.shape]) for partial in partials]
        scope = self._scope()
        heap = builder.call("malloc", PTR, [scope.get(affine([(size, 1) for size in sizes], 1))])
        with builder.when(heap.eq(0), likely=False):
            builder.ret(builder.call("PyErr_NoMemory", PTR))
        pointer = heap
        for partial, size in zip(partials, sizes, strict=True):
            self.inputs[partial] = pointer
            pointer = pointer.offset(scope.get(size))
        return heap

    def _start(self, task: Task, slots: Value, units: Value, heavy: Value) -> None:
        builder = self.builder
        most = 1 if thread_count() == 1 else thread_count() * _TASKS_PER_THREAD
        count = units.intrinsic("smin", heavy.select(units.like(most), 1))
        builder.store(count, slots.offset(TASK_COUNT, I64))
        with builder.when(count.eq(1)):
            builder.call(task.name, VOID, [slots, builder.constant(I64, 0)])
        if most > 1:
            with builder.when(count > 1):
                parallel_for(builder, builder.symbol(task.name), slots, count)
