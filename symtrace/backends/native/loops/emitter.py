"""Emits a whole loop's control flow, its checks, and the exits that they lead to."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from symtrace.backends.native.codegen import operators
from symtrace.backends.native.codegen.alarms import SOUNDED
from symtrace.backends.native.codegen.entry import SCALAR_VALUE
from symtrace.backends.native.codegen.task import ALARM
from symtrace.backends.native.llvm.builder import I64, PTR, Module, Value
from symtrace.backends.native.loops import frame
from symtrace.backends.native.loops.arrays import Strided, common_layout, load
from symtrace.backends.native.loops.callouts import CallOuts
from symtrace.backends.native.loops.entry import define_entry
from symtrace.backends.native.loops.lanes import CheckAfterStore, LaneEmitter, gain_of, width
from symtrace.backends.native.loops.messages import Level, Message
from symtrace.backends.native.loops.numbers import REGISTERS, Number, span_of_range
from symtrace.backends.native.loops.resuming import exit_at
from symtrace.backends.native.loops.state import Held, LastStore, State, is_opaque, registers_of
from symtrace.backends.native.loops.timing import Timing
from symtrace.backends.native.loops.variants import Variant
from symtrace.backends.native.loops.work import Work
from symtrace.ir import program
from symtrace.ir.program import Node, Region
from symtrace.loops.ir.expressions import Array
from symtrace.loops.ir.layouts import Layout, layout_of
from symtrace.loops.ir.statements import (
    Allocate,
    Assign,
    Bind,
    Body,
    CallOut,
    CheckIndices,
    CheckOverlap,
    Control,
    For,
    If,
    Launch,
    MachineStep,
    MakeView,
    Multiply,
    Once,
    WholeLoop,
    loops_in,
    segments_in,
)
from symtrace.loops.ir.storage import is_fusable
from symtrace.loops.whole.lanes import ITERATIONS
from symtrace.symbolic.expressions import Expr, postorder, symbols_of, type_of

_MAX_SIZE = 2**48


class Rendered(NamedTuple):
    text: str
    messages: list[Message]
    object_slots: set[int]  # those of the frame that hold a Python object, the inputs' included


class _LayoutNarrowed(Exception):
    """A body returns an array that is less packed than the one it was written for."""


def render(
    loop: WholeLoop,
    variant: Variant,
    table: list[Any],
    may_give_up: Collection[Node],
    timed: Sequence[MachineStep] = (),
) -> Rendered:
    """The loop as LLVM's IR. `table` gains the objects that the code refers to."""
    carried: dict[tuple[Node, int], Layout] = {}
    declined: set[For] = set()
    while True:
        del table[frame.RESUME + 1 :]
        try:
            return _Emitter(loop, variant, carried, declined, table, may_give_up, timed).emit()
        except _LayoutNarrowed:
            continue
        except CheckAfterStore as refusal:
            declined.update(refusal.args)


def _regrouped(registers: Sequence[Value], like: Sequence[Held]) -> list[Held]:
    rest = iter(registers)
    return [
        item.from_registers(rest, item.layout) if isinstance(item, Strided) else next(rest) for item in like
    ]


def _sole_target(body: Body) -> Array | None:
    """The array that `body` writes, if it is straight code on single elements with one store."""
    steps = body.segments[0].steps
    targets = [step.target.array for step in steps if isinstance(step, Assign) and not step.defines]
    is_plain = len(body.segments) == 1 and all(isinstance(step, Assign) for step in steps)
    return targets[0] if is_plain and len(targets) == 1 and is_fusable(targets[0].dtype) else None


def _cannot_leave(_: Value) -> None:
    raise AssertionError("a step needs a number that its segment has not computed")


class _Emitter:
    def __init__(
        self,
        loop: WholeLoop,
        variant: Variant,
        carried_layouts: dict[tuple[Node, int], Layout],
        declined: Collection[For],
        table: list[Any],
        may_give_up: Collection[Node],
        timed: Sequence[MachineStep],
    ) -> None:
        self._loop, self._variant, self._carried_layouts = loop, variant, carried_layouts
        self._without_lanes = set(declined)
        self._module = Module()
        self._builder = self._module.function(frame.BODY, I64, [PTR], internal=True)
        self._state = State(self._builder, loop, table)
        self._numbers = self._state.numbers
        self._work = Work(self._state, loop.boxed, dict(variant.lengths))
        self._call_outs = CallOuts(self._state, loop, may_give_up)
        self._levels: list[Level] = []
        self._timing = Timing(self._module, timed)

    def emit(self) -> Rendered:
        state, loop = self._state, self._loop
        self._read_inputs(iter([*self._variant.layouts, *map(layout_of, loop.constants.values())]))
        self._hoist_invariants()
        if loop.sharing is not None:
            with self._builder.when(self._numbers.get(loop.sharing).value.ne(0)):
                frame.release_gil(self._builder)
        self._control(loop.control)
        self._return(loop.control.node.results)
        self._call_outs.stores.define_flush(self._module)
        frame.define_support(self._module)
        define_entry(self._module, loop, self._variant, state)
        return Rendered(str(self._module), state.messages, {*state.input_slots.values(), *state.object_slots})

    def _return(self, results: Sequence[Any]) -> None:
        """Python makes objects of the arrays that lie in buffers."""
        state, builder = self._state, self._builder
        if any(type(v) is program.Value and not v.scalar and v not in self._loop.boxed for v in results):
            return builder.ret(state.post_operands(None, results))
        frame.hold_gil(builder)
        builder.store(state.boxed(tuple(results)), frame.slot(builder, frame.RESULT))
        builder.ret(frame.DONE)

    def _read_inputs(self, layouts: Iterator[Layout]) -> None:
        state, builder, numbers = self._state, self._builder, self._numbers
        for symbol in self._loop.symbols:
            kind, pointer = type_of(symbol), frame.slot(builder, state.input_slots[symbol])
            number = Number(builder.load(REGISTERS[kind], pointer))
            is_size = kind is int and symbol.is_nonnegative
            numbers.known[symbol] = numbers.within(number, 0, _MAX_SIZE) if is_size else number
        for path in self._loop.paths:
            state.values[path] = Strided.opaque(builder.constant(I64, state.input_slots[path]))
        for value in (*self._loop.values, *self._loop.constants):
            slot = state.input_slots[value]
            given, layout = builder.load(PTR, frame.slot(builder, slot)), next(layouts)
            if is_opaque(value):
                state.bind(value, Strided.opaque(builder.constant(I64, slot), given))
            elif value.scalar:
                state.bind(value, load(builder, value.dtype, given.offset(SCALAR_VALUE)))
            else:
                state.bind(
                    value, state.with_its_shape(value, Strided.unpacked(given, slot, value.ndim, layout))
                )

    def _hoist_invariants(self) -> None:
        inputs, seen = frozenset(self._loop.symbols), set[Expr]()
        for segment in segments_in(self._loop.control):
            for number in (*segment.numbers, *segment.conditions):
                for part in postorder(number, seen):
                    seen.add(part)
                    if symbols_of(part) <= inputs:
                        self._numbers.get(part)

    def _leave_at(self, node: Node, body: Body, position: int) -> None:
        """From here on, a check that fails has Python go on from `position`. No step may come between."""
        state, levels = self._state, [*self._levels, Level(node, body, position)]

        def leave() -> None:
            exit = exit_at(levels, state, state.input_slots)
            self._builder.ret(state.post_operands(exit, exit.variables))

        self._numbers.leave_if = self._builder.side_exit(leave)

    def _leave_on_alarm(self, node: Node, body: Body, position: int) -> None:
        if self._loop.watched:
            self._leave_at(node, body, position)
            self._numbers.leave_if(self._builder.load(I64, frame.slot(self._builder, ALARM)).eq(SOUNDED))
            self._numbers.leave_if = _cannot_leave

    def _body(self, node: Node, body: Body, given: Sequence[Held] = ()) -> list[Held]:
        """`given` are the carries, which are the region's last parameters."""
        state, numbers, region = self._state, self._numbers, body.region
        carries = region.parameters[len(region.parameters) - len(given) :]
        outer = state.carries
        state.carries = outer + [
            v for v, held in zip(carries, given, strict=True) if isinstance(held, Strided)
        ]
        with state.scoped():
            self._bind(carries, given, region)
            for segment in body.segments:
                self._leave_at(node, body, segment.start)
                for condition in segment.conditions:
                    numbers.require(condition)
                for number in segment.numbers:
                    numbers.get(number)
                sizes = {s: self._work.bytes_of(s.array) for s in segment.steps if isinstance(s, Allocate)}
                for step in segment.steps[-1:]:
                    self._check_step_of_range(step)
                numbers.leave_if = _cannot_leave
                is_unchecked = False  # whether something has been computed since the last look at the alarm
                for step in segment.steps:
                    if is_unchecked and isinstance(
                        step, Control | CallOut | Bind | CheckIndices | CheckOverlap
                    ):
                        self._leave_on_alarm(node, body, segment.start)
                        is_unchecked = False
                    is_unchecked |= isinstance(step, Assign | Launch | Multiply)
                    if isinstance(step, Allocate):
                        self._work.allocate(step.array, sizes[step])
                    else:
                        with self._timing.of(self._builder, step):
                            self._step(step, node, body)
                if is_unchecked:
                    self._leave_on_alarm(node, body, segment.start)
            results = list(map(state.get, region.results))
        state.carries = outer
        return results

    def _bind(self, variables: Sequence[Any], held: Sequence[Held], owner: Node | Region) -> None:
        for variable, item in zip(variables, held, strict=True):
            self._state.bind(variable, item)
        for symbol, (value, axis) in owner.sizes.items():
            self._numbers.known[symbol] = Number(self._state.array(value).shape[axis], 0)

    def _step(self, step: MachineStep, node: Node, body: Body) -> None:
        if isinstance(step, Assign):
            self._work.assign(step)
        elif isinstance(step, Launch):
            self._work.launch(step)
        elif isinstance(step, Multiply):
            self._work.multiply(step)
        elif isinstance(step, CallOut):
            position = body.nodes.index(step.node)
            self._leave_at(node, body, position)
            self._call_outs.run(step, lambda: self._leave_at(node, body, position + 1))
        elif isinstance(step, MakeView):
            self._work.make_view(step)
        elif isinstance(step, Control):
            self._levels.append(Level(node, body, body.nodes.index(step.node) + 1))
            self._control(step)
            self._levels.pop()
        elif isinstance(step, Bind):
            self._leave_at(node, body, body.nodes.index(step.node))
            self._state.read_number(step)
        elif isinstance(step, CheckIndices | CheckOverlap):
            self._leave_at(node, body, body.nodes.index(step.node))
            self._numbers.leave_if(self._work.fails(step))

    def _check_step_of_range(self, step: MachineStep) -> None:
        if isinstance(step, For):
            stride = self._numbers.get(step.bounds[2])
            if stride.low <= 0 <= stride.high:
                self._numbers.nonzero(stride.value)

    def _control(self, control: Control) -> None:
        if not self._levels:
            self._check_step_of_range(control)
        if isinstance(control, For):
            results = self._for(control)
        elif isinstance(control, Once):
            results = self._body(control.node, control.bodies[0])
        else:
            results = self._if(control) if isinstance(control, If) else self._while(control)
        self._bind(control.node.results, results, control.node)

    def _if(self, branch: If) -> list[Held]:
        arms: list[list[Held]] = []

        def arm() -> list[Value]:
            arms.append(self._body(branch.node, branch.bodies[len(arms)]))
            return registers_of(arms[-1])

        merged = self._builder.if_else(self._numbers.truth(self._numbers.get(branch.condition)), arm, arm)
        like = [
            a._replace(layout=common_layout(a.layout, b.layout))
            if isinstance(a, Strided) and isinstance(b, Strided)
            else a
            for a, b in zip(*arms, strict=True)
        ]
        return _regrouped(merged, like)

    def _starts(self, node: Node, operands: Sequence[Any]) -> list[Held]:
        starts = list(map(self._state.get, operands))
        for place, start in enumerate(starts):
            if isinstance(start, Strided):
                layout = common_layout(self._carried_layouts.get((node, place), start.layout), start.layout)
                starts[place] = start._replace(layout=layout)
        return starts

    def _iteration(self, node: Node, body: Body, count: Value, given: Sequence[Held]) -> list[Value]:
        frame.charge_iteration(self._builder, count, node)
        results = self._body(node, body, given)
        for place, (before, after) in enumerate(zip(given, results, strict=True)):
            if isinstance(before, Strided) and isinstance(after, Strided):
                self._carried_layouts[node, place] = layout = common_layout(before.layout, after.layout)
                if layout != before.layout:
                    raise _LayoutNarrowed
        return registers_of(results)

    def _for(self, loop: For) -> list[Held]:
        node, (body,), state, builder = loop.node, loop.bodies, self._state, self._builder
        start, stop, step = (self._numbers.whole(self._numbers.get(bound)) for bound in loop.bounds)
        iterations, lowest, highest = span_of_range(start, stop, step)
        starts, target = self._starts(node, node.args[3:]), _sole_target(body)

        def iteration(
            count: Value, index: Value, address: Value, stored: Value, *carried: Value
        ) -> list[Value]:
            state.last_store = last = LastStore(target, address, stored) if target else None
            with state.scoped():
                self._numbers.known[loop.index] = Number(index, lowest, highest)
                results = self._iteration(node, body, count, _regrouped(carried, starts))
            state.last_store = None
            address, stored = (last.address, last.value) if last else (address, stored)
            return [count + 1, index + step.value, address, stored, *results]

        nothing = (
            builder.constant(PTR, 0),
            builder.constant(operators.register_type(target.dtype) if target else I64, 0),
        )

        def plainly(end: Value, count: Value, *carried: Value) -> list[Value]:
            first = [count, start.value + count * step.value, *nothing, *carried]
            return [end, *builder.while_loop(lambda count, *_: count.ne(end), iteration, first)[4:]]

        def in_lanes(*progress: Value) -> list[Value]:
            """Plain code takes the last few iterations, and each vector that the lanes give back."""
            count, *carried = LaneEmitter(state, self._timing, loop).emit(start, stop, iterations, progress)
            return plainly(count + (iterations - count).intrinsic("umin", width()), count, *carried)

        progress = [iterations.like(0), *registers_of(starts)]
        if not self._has_lanes(loop):
            return _regrouped(plainly(iterations, *progress)[1:], starts)
        self._without_lanes.update(inner for inner, _ in loops_in(loop))
        return [*builder.while_loop(lambda count, *_: count.ne(iterations), in_lanes, progress)[1:]]

    def _has_lanes(self, loop: For) -> bool:
        """Of the loops in a nest, the one that gains most has them."""

        def gain(loop: For) -> int:
            return 0 if loop in self._without_lanes else gain_of(loop)

        return gain(loop) > max((ITERATIONS**depth * gain(one) for one, depth in loops_in(loop)), default=0)

    def _while(self, loop: Control) -> list[Held]:
        node, (test, body) = loop.node, loop.bodies
        starts = self._starts(node, node.args)

        def goes_on(_: Value, *carried: Value) -> Value:
            (result,) = registers_of(self._body(node, test, _regrouped(carried, starts)))
            return self._numbers.truth(Number(result))

        def iteration(count: Value, *carried: Value) -> list[Value]:
            return [count + 1, *self._iteration(node, body, count, _regrouped(carried, starts))]

        first = [self._builder.constant(I64, 0), *registers_of(starts)]
        return _regrouped(self._builder.while_loop(goes_on, iteration, first)[1:], starts)
