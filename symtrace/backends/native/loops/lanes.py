"""Emits the iterations of a loop side by side, one to a vector lane.

Where lanes part ways, each side runs under a mask, and only if some lane takes it. This code never hands over
to Python. If a check fails, it gives the whole vector of iterations back to the plain loop, whose errors are
exact. So no check may follow a store that cannot simply be made again.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from symtrace.backends.native.codegen.operators import memory_type, register_type
from symtrace.backends.native.codegen.places import Place
from symtrace.backends.native.llvm.builder import F64, I1, I8, I64, Type, Value
from symtrace.backends.native.llvm.host import host
from symtrace.backends.native.loops import frame
from symtrace.backends.native.loops.numbers import Number, span_of_range
from symtrace.backends.native.loops.state import State
from symtrace.backends.native.loops.timing import Timing
from symtrace.ir import program
from symtrace.loops.ir.expressions import Load
from symtrace.loops.ir.statements import (
    Assign,
    Bind,
    Body,
    Control,
    For,
    If,
    Lanes,
    MachineStep,
    MakeView,
    loops_in,
    segments_in,
)
from symtrace.loops.ir.storage import is_in_a_register, key_of
from symtrace.symbolic.expressions import as_expr, symbols_of, type_of

_SMALL = 2**31 - 1
"""Indices, and the terms of their sums, are within this. So their arithmetic needs no checks."""

_SMALL_TERM = 2**59

_MOST_MASKED_ITERATIONS = 2**24
"""Of all the loops in a vector. A lane may never finish, though an earlier one is about to raise."""


class CheckAfterStore(Exception):
    """The loop that it carries cannot have lanes after all."""


def width() -> int:
    return 8 if host().vector_bytes >= 32 else 4


def gain_of(loop: For) -> int:
    """Masks pay only where loads can take them."""
    return loop.lanes.gain if loop.lanes and (width() == 8 or not loop.lanes.has_masks) else 0


def _types_of(variable: Any) -> list[Type]:
    """An int goes with its truth, so that a condition stays a mask. LLVM drops what is not used."""
    if type(variable) is program.Value:
        return [register_type(variable.dtype)]
    return [F64] if type_of(variable) is float else [I64, I1]


def _by_variable(variables: Sequence[Any], values: Sequence[Value]) -> list[list[Value]]:
    rest = iter(values)
    return [[next(rest) for _ in _types_of(variable)] for variable in variables]


class LaneEmitter:
    def __init__(self, state: State, timing: Timing, loop: For) -> None:
        self._state, self._builder, self._numbers, self._timing = state, state.builder, state.numbers, timing
        self._loop, self._plan, self._width = loop, cast(Lanes, loop.lanes), width()
        self._mask: Value | None = None  # The lanes that are running, of which there is always one.
        self._has_stored = False
        self._indices = {loop.index, *(inner.index for inner, _ in loops_in(loop))}

    def emit(self, start: Number, stop: Number, total: Value, progress: Sequence[Value]) -> list[Value]:
        """Runs whole vectors while it can. `progress` is the count of iterations so far, then the carries."""
        builder = self._builder
        cells = [builder.alloca(value.type, align=8) for value in progress]

        def keep(values: Sequence[Value]) -> Sequence[Value]:
            for value, cell in zip(values, cells, strict=True):
                builder.store(value, cell)
            return values

        def vector(count: Value, *carried: Value) -> Sequence[Value]:
            frame.charge_iteration(builder, count, self._loop.node, self._width)
            first = Number(start.value + count, start.low, max(stop.high - 1, start.low))
            return keep([count + self._width, *self._vector(first, carried)])

        keep(progress)
        with builder.breakable() as self._break_if, self._state.scoped():
            self._break_if((total - progress[0]).compare("ult", self._width))
            self._numbers.leave_if, self._state.reader = self._give_back_if, self._load
            start, stop = (self._numbers.within(bound, -_SMALL, _SMALL) for bound in (start, stop))
            self._check_invariants()
            builder.while_loop(lambda count, *_: total - count >= self._width, vector, progress)
        return [builder.load(value.type, cell) for value, cell in zip(progress, cells, strict=True)]

    def _check_invariants(self) -> None:
        numbers, hoisted = self._numbers, self._plan.hoisted
        for arrays in self._plan.apart:
            one, other = (self._state.array(key_of(a)).span(a.dtype.itemsize) for a in arrays)
            self._break_if((one[0] < other[1]) & (other[0] < one[1]))
        for term in hoisted.terms:
            numbers.known[term] = numbers.within(numbers.get(term), -_SMALL, _SMALL)
        for check in hoisted.checks:
            if self._loop.index not in symbols_of(check):
                numbers.require(check)

    def _vector(self, first: Number, carried: Sequence[Value]) -> list[Value]:
        builder, numbers, self._first = self._builder, self._numbers, first.value
        (body,) = self._loop.bodies
        carries = body.region.parameters[1:]
        self._masked_iterations = builder.alloca(I64)
        builder.store(first.value.like(0), self._masked_iterations)
        with self._state.scoped():
            indices = builder.vector(I64, range(self._width)) + first.value
            numbers.known[self._loop.index] = first._replace(value=indices)
            for check in self._plan.hoisted.checks:
                numbers.require(check)
            numbers.known.update(dict.fromkeys(self._plan.hoisted.implied, numbers.constant(True)))
            terms = [value for value, *_ in _by_variable(carries, self._body(body, self._zeros(carries)))]
            return list(map(self._folded, carries, self._plan.sums, carried, terms))

    def _folded(self, carry: Any, is_sum: bool, total: Value, terms: Value) -> Value:
        if not is_sum:
            return terms.extract(self._width - 1)
        if type(carry) is not program.Value and type_of(carry) is int:
            # Small terms cannot overflow together, so only their sum is checked.
            terms = self._numbers.within(Number(terms), -_SMALL_TERM, _SMALL_TERM).value
            whole = self._builder.call(f"llvm.vector.reduce.add.{terms.type.suffix}", I64, [terms])
            return self._numbers.add(Number(total), Number(whole)).value
        return sum(map(terms.extract, range(self._width)), total)

    def _zeros(self, variables: Sequence[Any]) -> list[Value]:
        """A float's is negative, since adding that changes nothing."""
        types = [type.with_lanes(self._width) for variable in variables for type in _types_of(variable)]
        return [self._builder.constant(type, -0.0) for type in types]

    def _give_back_if(self, fails: Value) -> None:
        if self._has_stored:
            raise CheckAfterStore(self._loop)
        self._break_if((self._among_running(fails) if fails.type.lanes > 1 else fails).any())

    def _among_running(self, holds: Value) -> Value:
        holds = holds.splat(self._width)
        return holds if self._mask is None else self._mask.select(holds, False)

    @contextmanager
    def _under(self, mask: Value | None) -> Iterator[None]:
        outer, self._mask = self._mask, mask
        yield
        self._mask = outer

    def _vectors(self, operands: Sequence[Any]) -> list[Value]:
        numbers, values = self._numbers, list[Value]()
        for operand in operands:
            if type(operand) is program.Value:
                values.append(cast(Value, self._state.get(operand)))
            else:
                number = numbers.whole(numbers.get(as_expr(operand)))
                values += (
                    [number.value] if number.value.type.is_float else [number.value, numbers.truth(number)]
                )
        return [value.splat(self._width) for value in values]

    def _bind(self, variables: Sequence[Any], values: Sequence[Value]) -> None:
        for variable, (value, *truth) in zip(variables, _by_variable(variables, values), strict=True):
            if truth:
                self._numbers.known[variable] = Number(value, truth=truth[0])
            else:
                self._state.bind(variable, value)

    def _body(self, body: Body, carried: Sequence[Value] = ()) -> list[Value]:
        with self._state.scoped():
            self._bind([one for one in body.region.parameters if one not in self._indices], carried)
            for segment in body.segments:
                for condition in segment.conditions:
                    self._numbers.require(condition)
                for number in segment.numbers:
                    self._numbers.get(number)
                for step in segment.steps:
                    with self._timing.of(self._builder, step):
                        self._step(step)
            return self._vectors(body.region.results)

    def _step(self, step: MachineStep) -> None:
        state = self._state
        if isinstance(step, Control):
            self._has_stored |= step.node.op.repeats and any(
                self._is_final(inner) for segment in segments_in(step) for inner in segment.steps
            )
            run = self._if if isinstance(step, If) else self._for if isinstance(step, For) else self._while
            self._bind(step.node.results, run(cast(Any, step)))
        elif isinstance(step, Bind):
            state.read_number(step)
        elif isinstance(step, MakeView):
            state.bind(step.value, state.values[key_of(step.view.array)])
        elif isinstance(step, Assign) and is_in_a_register(step.target.array.label.value):
            state.values[key_of(step.target.array)] = state.element(step.value)
        else:
            assert isinstance(step, Assign), step
            value, *index = state.elements([step.value, *step.target.index])
            value = value.convert(I8) if value.type.scalar == I1 else value
            self._place(step.target, index).store(value.splat(self._width), self._mask)
            self._has_stored |= self._is_final(step)

    def _is_final(self, step: MachineStep) -> bool:
        """Whether it is a store that cannot be made again."""
        if not isinstance(step, Assign) or is_in_a_register(step.target.array.label.value):
            return False
        return step.target.array not in self._plan.repeatable

    def _place(self, access: Load, index: Sequence[Value]) -> Place:
        array, zero = self._state.array(key_of(access.array)), self._first.like(0)
        origin, step, offsets, moves = list(index), zero, None, {}
        for axis, (position, stride) in enumerate(zip(index, array.strides, strict=True)):
            if position.type.lanes == 1:
                continue
            if ramp := self._plan.ramps.get(access.index[axis]):
                origin[axis] = self._numbers.get(ramp.origin).value + self._first * ramp.step
                step, moves[axis] = step + stride * ramp.step, ramp.step
            else:
                origin[axis], offsets = zero, position * stride + (0 if offsets is None else offsets)
        is_along_row = offsets is None and bool(moves) and tuple(moves) == array.layout[:1]
        return Place(array.address(origin), step, offsets, moves[array.layout[0]] if is_along_row else None)

    def _load(self, access: Load, index: Sequence[Value]) -> Value:
        place, element = self._place(access, index), memory_type(access.dtype)
        if all(position.type.lanes == 1 for position in index):
            value = self._builder.load(element, place.pointer)
        else:
            mask = None if access in self._plan.in_bounds else self._mask
            value = place.load(element.with_lanes(self._width), mask)
        return value.ne(0) if access.dtype.kind == "b" else value

    def _if(self, branch: If) -> list[Value]:
        builder, (first, second) = self._builder, branch.bodies
        holds = self._numbers.truth(self._numbers.get(branch.condition))
        if holds.type.lanes == 1:
            return builder.if_else(holds, lambda: self._body(first), lambda: self._body(second))
        unused = self._zeros(branch.node.results)

        def side(body: Body, taken: Value) -> list[Value]:
            with self._under(mask := self._among_running(taken)):
                if not any(segment.steps for segment in body.segments) and _only_computes(body):
                    return self._body(body)
                return builder.if_else(mask.any(), lambda: self._body(body), lambda: unused)

        return list(map(holds.select, side(first, holds), side(second, ~holds)))

    def _for(self, loop: For) -> list[Value]:
        numbers, starts = self._numbers, self._vectors(loop.node.args[3:])
        start, stop, step = (numbers.whole(numbers.get(bound)) for bound in loop.bounds)
        if stop.value.type.lanes > 1 or start.value.type.lanes > 1:
            start, stop = (bound._replace(value=bound.value.splat(self._width)) for bound in (start, stop))
        iterations, lowest, highest = span_of_range(start, stop, step)

        def iteration(count: Value, carried: Sequence[Value]) -> list[Value]:
            if iterations.type.lanes > 1:  # A lane that has finished may still load, so it stays in range.
                count = count.compare("ult", iterations).select(count.splat(self._width), 0)
            with self._state.scoped():
                numbers.known[loop.index] = Number(start.value + count * step.value, lowest, highest)
                return self._body(loop.bodies[0], carried)

        return self._repeat(loop, lambda count, _: count.compare("ult", iterations), iteration, starts)

    def _while(self, loop: Control) -> list[Value]:
        test, body = loop.bodies
        return self._repeat(
            loop,
            lambda _, carried: self._numbers.truth(Number(self._body(test, carried)[-1])),
            lambda _, carried: self._body(body, carried),
            self._vectors(loop.node.args),
        )

    def _repeat(
        self,
        loop: Control,
        goes_on: Callable[[Value, Sequence[Value]], Value],
        iteration: Callable[[Value, Sequence[Value]], list[Value]],
        starts: Sequence[Value],
    ) -> list[Value]:
        """A lane that has finished keeps its carries, until all have."""
        builder, outer = self._builder, self._mask
        running: Value | None = None  # None where the lanes finish together

        def test(count: Value, before: Value, *carried: Value) -> Value:
            nonlocal running
            with self._under(before):
                if (holds := goes_on(count, carried)).type.lanes == 1:
                    return holds
                running = self._among_running(holds)
                return running.any()

        def body(count: Value, before: Value, *carried: Value) -> list[Value]:
            frame.charge_iteration(builder, count, loop.node)
            with self._under(outer if running is None else running):
                if self._mask is not None and not self._has_stored:  # No check follows a final store.
                    so_far = builder.load(I64, self._masked_iterations)
                    self._give_back_if(so_far.eq(_MOST_MASKED_ITERATIONS))
                    builder.store(so_far + 1, self._masked_iterations)
                results = iteration(count, carried)
            if running is None:
                return [count + 1, before, *results]
            return [count + 1, running, *map(running.select, results, carried)]

        zero, everyone = builder.constant(I64, 0), self._among_running(builder.constant(I1, True))
        if loop in self._plan.entered:
            self._give_back_if(~goes_on(zero, starts))
        return builder.while_loop(test, body, [zero, everyone, *starts])[2:]


def _only_computes(body: Body) -> bool:
    """Whether its numbers are all at hand, so that there is nothing to skip."""
    return not any(s.conditions or any(number.args for number in s.numbers) for s in body.segments)
