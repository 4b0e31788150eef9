"""Kernels as plain functions of a whole loop's module. They run small problems, on the calling thread."""

from collections.abc import Sequence
from functools import reduce

from symtrace.backends.native.codegen.operators import register_type
from symtrace.backends.native.codegen.scope import Scope
from symtrace.backends.native.codegen.task import Task
from symtrace.backends.native.llvm.builder import I1, I64, PTR, VOID, Builder, Module, Value
from symtrace.backends.native.llvm.host import host
from symtrace.backends.native.loops.arrays import Strided
from symtrace.backends.native.schedule import Schedule, iterations
from symtrace.backends.native.variants import NARROW, Variant
from symtrace.loops.ir.expressions import Argument, Array, Expr, Reduce, find
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.layouts import Layout, Stride, short_candidates

_WORK_OF_A_NARROW_ROW = 400
"""Some 5,000 of them then repay a trip through Python."""


class SerialKernel:
    def __init__(self, module: Module, kernel: Kernel, layouts: tuple[Layout, ...]) -> None:
        self._module, self._kernel = module, kernel
        self._schedule = Schedule(kernel, Variant(layouts), host().vector_bytes, serial=True)
        self._name: str | None = None
        self._work, self._count = (iterations(kernel, weighted=weighted) for weighted in (True, False))
        self._rows = short_candidates(kernel, layouts) if find(Reduce, kernel.roots) else []

    def inputs(self, arrays: Sequence[Strided], arguments: Sequence[Value]) -> dict[Expr, Value]:
        inputs: dict[Expr, Value] = dict(zip(self._kernel.arguments, arguments, strict=True))
        for array, scheduled, actual in zip(self._kernel.arrays, self._schedule.arrays, arrays, strict=True):
            inputs[scheduled] = actual.data
            for axis, size in enumerate(array.shape):
                if isinstance(size, Argument):
                    inputs.setdefault(size, actual.shape[axis])
                if axis not in actual.layout:
                    inputs[Argument(Stride(array.label, axis))] = actual.strides[axis]
        return inputs

    def work(self, builder: Builder, inputs: dict[Expr, Value], has_variants: bool) -> Value:
        """Its weighted iterations. It reduces narrow rows one at a time, which a variant would not."""
        scope = Scope(builder, self._schedule, inputs.copy())
        work = scope.get(self._work)
        for length in map(scope.get, self._rows if has_variants else ()):
            rows = scope.get(self._count).binary("udiv", length.intrinsic("umax", 1))
            work = (length <= NARROW).select(work + rows * _WORK_OF_A_NARROW_ROW, work)
        return work

    def call(self, builder: Builder, inputs: dict[Expr, Value]) -> None:
        if self._name is None:
            self._name = f"kernel{len(self._module.functions)}"
            self._define(self._name, list(inputs))
        builder.call(self._name, VOID, [builder.arguments[0], *inputs.values()])

    def _define(self, name: str, inputs: list[Expr]) -> None:
        types = [PTR if isinstance(expr, Array) else register_type(expr.dtype) for expr in inputs]
        builder = self._module.function(name, VOID, [PTR, *types], internal=True)
        frame, *registers = builder.arguments
        values = dict(zip(inputs, registers, strict=True))
        scope = Scope(builder, self._schedule, values.copy())
        for phase in self._schedule.phases:
            filled = [scope.get(var.extent, 1) > builder.constant(I64, 0) for var in phase.outer]
            with builder.when(reduce(Value.__and__, filled, builder.constant(I1, True)), likely=True):
                Task("", self._schedule, phase).emit_serial(builder, values.copy(), frame)
