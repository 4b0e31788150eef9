"""Kernels as plain functions of a whole loop's module. They run small problems, on the calling thread."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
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
from symtrace.loops.ir.statements import Launch
from symtrace.symbolic import expressions as symbolic

_WORK_OF_A_NARROW_ROW = 400
"""Some 5,000 of them then repay a trip through Python."""


def variant_of(launch: Launch, layouts: tuple[Layout, ...], lengths: Mapping[symbolic.Expr, int]) -> Variant:
    """It fixes the narrow sizes that follow from the `lengths` which the loop has fixed."""
    kernel, short = launch.kernel, []
    sizes = dict[Expr, Expr](zip(kernel.arguments, launch.arguments, strict=True))
    for own, array in zip(kernel.arrays, launch.arrays, strict=True):
        sizes.update(zip(own.shape, array.shape, strict=True))
    for candidate in short_candidates(kernel, layouts) if lengths else ():
        size = symbolic.as_expr(sizes[candidate].label)
        with suppress(ArithmeticError):  # in code that will not run
            if symbolic.symbols_of(size) <= lengths.keys():
                short.append((candidate, symbolic.evaluate(size, dict(lengths))))
    return Variant(layouts, tuple((size, length) for size, length in short if 0 < length <= NARROW))


class SerialKernel:
    def __init__(self, module: Module, kernel: Kernel, variant: Variant) -> None:
        self._module, self._kernel = module, kernel
        self._schedule = Schedule(kernel, variant, host().vector_bytes, serial=True)
        self._name: str | None = None
        self._work, self._count = (iterations(kernel, weighted=weighted) for weighted in (True, False))
        rows = short_candidates(kernel, variant.layouts) if find(Reduce, kernel.roots) else []
        self._rows = [length for length in rows if length not in dict(variant.short)]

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
        """Its weighted iterations. Narrow rows whose length is not fixed are reduced one at a time."""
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
