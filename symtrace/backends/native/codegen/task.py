"""The function that runs a share of one phase's outer loops. The thread pool calls it once a task."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce
from typing import cast

from symtrace.backends.native.codegen import memory
from symtrace.backends.native.codegen.alarms import Alarm
from symtrace.backends.native.codegen.operators import register_type
from symtrace.backends.native.codegen.scope import Scope
from symtrace.backends.native.llvm.builder import F64, I8, I64, PTR, VOID, Builder, Module, Value
from symtrace.backends.native.schedule import Schedule
from symtrace.loops.ir.expressions import (
    Array,
    Const,
    Expr,
    Load,
    Reduce,
    Var,
    affine,
    find,
    product,
    substitute,
    walk,
)
from symtrace.loops.ir.kernel import Kernel, Stage, cost

TASK_COUNT, OUT_OF_MEMORY, ALARM, FIRST_INPUT = range(4)
"""Positions in the array of 64-bit slots that a task receives."""

_TILE = 1024
_STREAMING_COST = 20
_MAX_STACK_BYTES = 4096
_MAX_LOCAL_ELEMENTS = 2.0**48


class Task:
    """The outer loops are cut into units: one value of each variable, or a tile of the vectorised one."""

    def __init__(self, name: str, schedule: Schedule, phase: Kernel) -> None:
        self.name = name
        self._schedule = schedule
        self._phase = phase
        self._roots = [root for stage in phase.stages for root in stage.roots]
        inner = [var for stage in phase.stages for var in stage.vars]
        self._vector_var = var = schedule.vector_var(phase.outer, self._roots, inner)
        self._scalar_vars = [other for other in phase.outer if other is not var and not other.extent.free]
        self._widths = schedule.widths(var, self._roots) if var else (1, 1)
        reductions = find(Reduce, self._roots)
        if var and reductions:
            # Each iteration is a pass over the reduced axis, so strips are wide, and the tail is too.
            wide = self._widths[0]
            streams = not phase.locals and sum(map(cost, walk(self._roots))) <= _STREAMING_COST
            self._widths = wide * (1 + streams), wide
        self._tile = self._widths[0] if inner or reductions else _TILE

    def unit_counts(self, scope: Scope) -> list[Value]:
        counts = [scope.get(var.extent) for var in self._scalar_vars]
        if self._vector_var:
            counts.append((scope.get(self._vector_var.extent) + (self._tile - 1)).binary("udiv", self._tile))
        return counts

    def emit(self, module: Module, inputs: Sequence[Expr]) -> None:
        """Define the function. It needs at least one unit. `inputs` are what the slots hold."""
        builder = module.function(self.name, VOID, [PTR, I64], internal=True)
        slots, task = builder.arguments
        values = {
            expr: builder.load(
                PTR if isinstance(expr, Array) else register_type(expr.dtype), slots.offset(position, I64)
            )
            for position, expr in enumerate(inputs, FIRST_INPUT)
        }
        with self._prepared(builder, values, slots) as scope:
            task_count = builder.load(I64, slots.offset(TASK_COUNT, I64))
            _each_unit(builder, self.unit_counts(scope), task, task_count, lambda at: self._unit(scope, at))

    def emit_serial(self, builder: Builder, values: dict[Expr, Value], slots: Value) -> None:
        """Run every unit in the function under construction. There must be at least one."""
        with (
            self._prepared(builder, values, slots) as outside,
            self._within(self._scalar_vars, outside) as scope,
        ):
            if self._vector_var:
                extent = scope.get(self._vector_var.extent)
                scope.prepare(self._roots)
                scope.vector_loop(self._vector_var, (extent.like(0), extent), self._widths, self._stages)
            else:
                self._stages(scope)

    @contextmanager
    def _within(self, vars: Sequence[Var], scope: Scope) -> Iterator[Scope]:
        with ExitStack() as loops:
            for var in vars:
                scope = scope.nested({var: loops.enter_context(scope.builder.loop(0, scope.get(var.extent)))})
                scope.evaluate(self._roots, changing=self._phase.written)
            yield scope

    @contextmanager
    def _prepared(self, builder: Builder, values: dict[Expr, Value], slots: Value) -> Iterator[Scope]:
        scope = Scope(builder, self._schedule, values, lanes_are_outer=self._vector_var is not None)
        if watched := self._schedule.watched:
            scope.alarm = Alarm(watched, self._roots, slots.offset(ALARM, I64))
        heap = self._allocate_locals(scope, slots)
        strides = [
            self._schedule.stride(array, axis)
            for array in find(Array, self._roots)
            for axis in range(len(array.shape))
        ]
        scope.evaluate([*strides, *self._phase.roots], changing=self._phase.written)
        yield scope
        if heap is not None:
            builder.call("free", VOID, [heap])

    def _allocate_locals(self, scope: Scope, slots: Value) -> Value | None:
        builder = scope.builder
        sizes: dict[Array, Expr] = {}
        for local in self._phase.locals:
            size = product([Const(local.dtype.itemsize * self._widths[0]), *local.shape])
            if isinstance(size, Const) and size.value <= _MAX_STACK_BYTES:
                scope.values[local] = builder.alloca(I8, max(size.value, 1))
            else:
                sizes[local] = size
        if not sizes:
            return None
        total = affine([(size, 1) for size in sizes.values()], memory.CACHE_LINE * len(sizes))
        # A broadcast operand can be long enough for that sum to wrap around. Floats cannot.
        counts = (
            reduce(Value.__mul__, [scope.get(n).convert(F64) for n in local.shape], builder.constant(F64, 1))
            for local in sizes
        )
        fits = reduce(Value.__add__, counts) < _MAX_LOCAL_ELEMENTS
        heap = builder.call("malloc", PTR, [fits.select(scope.get(total), -1)])
        with builder.when(heap.eq(0), likely=False):
            builder.atomic_store(builder.constant(I64, 1), slots.offset(OUT_OF_MEMORY, I64))
            builder.ret()
        pointer = heap
        for local, size in sizes.items():
            scope.values[local] = pointer = pointer.offset(
                -pointer.cast("ptrtoint", I64) & (memory.CACHE_LINE - 1)
            )
            pointer = pointer.offset(scope.get(size))
        return heap

    def _unit(self, scope: Scope, position: Sequence[Value]) -> None:
        scope = scope.nested(dict(zip(self._scalar_vars, position, strict=False)))
        scope.evaluate(self._roots, changing=self._phase.written)
        if var := self._vector_var:
            start = position[-1] * self._tile
            stop = (start + self._tile).intrinsic("smin", scope.get(var.extent))
            scope.prepare(self._roots)
            scope.vector_loop(var, (start, stop), self._widths, self._stages)
        else:
            with self._within([var for var in self._phase.outer if var.extent.free], scope) as inner:
                self._stages(inner)

    def _stages(self, scope: Scope) -> None:
        busiest = max(
            self._phase.stages, key=lambda stage: len(stage.vars) * sum(map(cost, walk(stage.roots)))
        )
        for stage in self._phase.stages:
            # Each stage has a scope of its own, since what one loaded the next may have overwritten.
            _run_stage(scope.nested(), stage, self._rows_in_step(stage) if stage is busiest else [])

    def _rows_in_step(self, stage: Stage) -> list[tuple[Load, Var]]:
        """The rows that any stage walks, as if `stage` did, each with the loop that leads to the next.

        Memory would stand idle while a row is worked on, unless the next is asked for meanwhile.
        """
        if not stage.vars or not self._phase.outer or self._vector_var:
            return []
        row, along = self._phase.outer[-1], stage.vars[0]
        found: dict[Load, Var] = {}
        for load in find(Load, self._roots):
            inner = [var for var in load.free if var not in self._phase.outer]
            if load.array in self._schedule.arrays and row in load.free and len(inner) == 1:
                unit = self._schedule.step(load, inner[0]) is Const(load.dtype.itemsize)
                if unit and inner[0].extent is along.extent and len(find(Load, [load])) == 1:
                    found[cast(Load, substitute(load, {inner[0]: along}))] = row
        return list(found.items())


def _run_stage(scope: Scope, stage: Stage, upcoming: Sequence[tuple[Load, Var]] = ()) -> None:
    # Evaluating a target would load it.
    needed = [expr for target, value in stage.stores for expr in (*target.index, value)]
    scope.evaluate(needed)
    if not stage.vars:
        for load, row in upcoming:
            memory.prefetch(scope, load, row, 1)
        memory.store_all(scope, stage.stores)
        return
    var, rest = stage.vars[0], replace(stage, vars=stage.vars[1:])
    extent = scope.get(var.extent)
    scope.prepare(stage.roots)
    if scope.lanes is None and not rest.vars and scope.schedule.vector_var([var], stage.roots):
        widths = scope.schedule.widths(var, stage.roots)
        scope.vector_loop(
            var, (extent.like(0), extent), widths, lambda inner: _run_stage(inner, rest, upcoming)
        )
    else:
        with scope.builder.loop(0, extent) as index:
            _run_stage(scope.nested({var: index}), rest)


def _each_unit(
    builder: Builder,
    counts: list[Value],
    task: Value,
    task_count: Value,
    body: Callable[[Sequence[Value]], None],
) -> None:
    """Call `body` with the position of each unit of this task. Positions advance like an odometer."""
    if not counts:
        body([])
        return
    units = reduce(Value.__mul__, counts)
    share, extra = units // task_count, units % task_count
    first = task * share + task.intrinsic("smin", extra)
    position: list[Value] = [first]
    for count in reversed(counts[1:]):
        position[:1] = position[0] // count, position[0] % count

    def iteration(_: Value, *position: Value) -> list[Value]:
        body(position)
        following: list[Value] = []
        carry = builder.constant(I64, 1)
        for digit, count in zip(position[:0:-1], counts[:0:-1], strict=True):
            wraps = (digit + carry).eq(count)
            following.insert(0, wraps.select(0, digit + carry))
            carry = wraps.convert(I64)
        return [position[0] + carry, *following]

    builder.for_range(0, share + (task < extra).convert(I64), 1, iteration, position)
