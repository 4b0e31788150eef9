"""What the code of a whole loop holds at the point being written, and how it hands that to Python."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

from symtrace.backends.native.codegen import operators
from symtrace.backends.native.codegen.alarms import Alarm
from symtrace.backends.native.codegen.task import ALARM
from symtrace.backends.native.llvm.builder import I64, PTR, Builder, Value
from symtrace.backends.native.llvm.values import with_equal_lanes
from symtrace.backends.native.loops import frame
from symtrace.backends.native.loops.arithmetic import OPERATIONS, computes
from symtrace.backends.native.loops.arrays import Strided, load, store
from symtrace.backends.native.loops.messages import AT_START, ArrayForm, Exit, Form, Message
from symtrace.backends.native.loops.numbers import Number, Numbers
from symtrace.backends.native.loops.objects import Objects, owned
from symtrace.ir import program
from symtrace.ir.paths import Path
from symtrace.ir.trees import leaves
from symtrace.loops.ir.expressions import (
    DOUBLE,
    INDEX,
    Affine,
    Apply,
    Argument,
    Array,
    Const,
    DType,
    Expr,
    Load,
    linear_form,
    walk,
)
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.splitting import is_split, split
from symtrace.loops.ir.statements import Bind, WholeLoop
from symtrace.loops.ir.storage import is_fusable, key_of
from symtrace.symbolic.expressions import as_expr, is_expr, type_of

Held: TypeAlias = Strided | Value
"""An array, or the register of a NumPy scalar or a Python number."""


def registers_of(items: Sequence[Held]) -> list[Value]:
    return [r for item in items for r in (item.registers() if isinstance(item, Strided) else [item])]


def is_opaque(value: program.Value) -> bool:
    """Whether machine code holds it as an object, for want of a register that suits it."""
    return value.scalar and not is_fusable(value.dtype)


def form_of(operand: Any) -> Form:
    if type(operand) is not program.Value:
        return type_of(as_expr(operand))
    return operand.dtype if operand.scalar else ArrayForm(operand.dtype, operand.ndim)


@dataclass
class LastStore:
    """The latest store to `array`. Nothing has been written since.

    It hands one iteration's element to the next in a register, as in `y[i] = f(y[i - 1])`, where the trip
    through memory would be half of the time. The addresses are compared at run time, by a branch that always
    goes the same way, so nothing has to be proved of the indices.
    """

    array: Array
    address: Value
    value: Value


class State:
    """Message 0 hands the whole loop to Python, before anything has happened."""

    def __init__(self, builder: Builder, loop: WholeLoop, table: list[Any]) -> None:
        self.builder, self.table, self.objects = builder, table, Objects(builder, table)
        self.watched = loop.watched or frozenset()
        self.messages = [Message(AT_START, ())]
        self.numbers = Numbers(builder, builder.side_exit(lambda: builder.ret(0)), OPERATIONS)
        self.values: ChainMap[Any, Held] = ChainMap()  # by `key_of`
        self.carries: list[
            program.Value
        ] = []  # the arrays and objects that the loops around this point carry
        self.last_store: LastStore | None = None
        self.reader: Callable[[Load, Sequence[Value]], Value] = self._load
        self.input_slots = {
            one: slot for slot, one in enumerate([*loop.inputs, *loop.constants], frame.FIRST_INPUT)
        }
        self.buffers: list[int] = []
        self.object_slots: list[int] = []
        self.slots = frame.FIRST_INPUT + len(self.input_slots)
        self.outbox_slots = 0

    def __contains__(self, variable: Any) -> bool:
        return variable in self.values or (
            type(variable) is not program.Value and variable in self.numbers.known
        )

    @contextmanager
    def scoped(self) -> Iterator[None]:
        numbers = self.numbers
        before = self.values, numbers.known, numbers.leave_if, self.reader
        self.values, numbers.known = self.values.new_child(), numbers.known.new_child()
        yield
        self.values, numbers.known, numbers.leave_if, self.reader = before

    def new_slots(self, count: int) -> int:
        self.slots += count
        return self.slots - count

    def new_buffer(self) -> int:
        self.buffers.append(self.new_slots(2))
        return self.buffers[-1]

    def new_object_slot(self) -> int:
        self.object_slots.append(self.new_slots(1))
        return self.object_slots[-1]

    def free_slot(self, dtype: DType | None, new: Callable[[], int]) -> Value:
        """What a step made earlier lives on only if it is carried, so one slot more than those will do."""
        rivals = [self.array(value) for value in self.carries if dtype is not None and value.dtype == dtype]
        chosen = self.builder.constant(I64, new())
        for slot in [new() for _ in rivals]:
            chosen = reduce(Value.__or__, [other.slot().eq(chosen) for other in rivals]).select(slot, chosen)
        return chosen

    def keep(self, made: Value, dtype: DType | None) -> Value:
        """The slot that now owns this object."""
        self.objects.keep(made, slot := self.free_slot(dtype, self.new_object_slot))
        return slot

    def if_so(self, condition: Value, make: Callable[[], Value]) -> Value:
        """An object, or else null."""
        null = self.builder.constant(PTR, 0)
        return self.builder.if_else(condition, lambda: [make()], lambda: [null], likely=True)[0]

    def can_box(self, operand: Any) -> bool:
        if type(operand) is tuple:
            return all(map(self.can_box, operand))
        if is_expr(operand) or type(operand) in (bool, int, float):
            return computes(as_expr(operand))
        return operand is None or type(operand) in (program.Value, Path, str)

    def compute(self, operands: Sequence[Any]) -> None:
        """Ahead of boxing them, since it may leave."""
        for number in filter(is_expr, leaves(operands)):
            self.numbers.get(number)

    def object_of(self, operand: Any) -> Value:
        """Borrowed, for what machine code holds as an object."""
        return self.objects.held(self.array(operand))

    def boxed(self, operand: Any) -> Value:
        """A new reference to it."""
        if type(operand) is tuple:
            return self.objects.packed(list(map(self.boxed, operand)))
        if not (is_expr(operand) or type(operand) in (program.Value, Path)):
            return owned(self.objects.constant(operand))
        if isinstance(held := self.get(operand), Strided):
            return owned(self.objects.held(held))
        return self.objects.checked(self.objects.number(form_of(operand), held))

    def with_its_shape(self, value: program.Value, array: Strided) -> Strided:
        """Leaves if it has another."""
        shape = tuple(self.numbers.get(as_expr(size)).value for size in value.shape)
        for actual, expected in zip(array.shape, shape, strict=True):
            self.numbers.leave_if(actual.ne(expected))
        return array._replace(shape=shape)

    def get(self, operand: Any) -> Held:
        if type(operand) in (program.Value, Path) or (is_expr(operand) and operand in self.values):
            return self.values[operand]
        # A symbol that stands for a bool is an int.
        return self.numbers.whole(self.numbers.get(as_expr(operand))).value

    def array(self, key: Any) -> Strided:
        array = self.values[key]
        assert isinstance(array, Strided)
        return array

    def bind(self, variable: Any, held: Held) -> None:
        if isinstance(held, Strided):
            self.values[variable] = held.with_known_strides(variable.dtype.itemsize)
        elif type(variable) is program.Value:
            self.values[variable] = held
        else:
            self.numbers.known[variable] = Number(held)

    def element(self, root: Expr, *, is_data: bool = False) -> Value:
        """An expression that has no loop variables. Errors are watched for in data, and not in sizes."""
        return self.elements([root], is_data=is_data)[0]

    def elements(self, roots: Sequence[Expr], *, is_data: bool = False) -> list[Value]:
        """A complex number gives two."""
        if any(is_split(expr.dtype) for expr in walk(roots)):
            parts = split(roots)
            roots = [part for root in roots for part in parts[root]]
        done: dict[Expr, Value] = {}
        arrays = {expr for expr in walk(roots) if isinstance(expr, Array)}
        is_watched = is_data and self.watched
        alarm = Alarm(self.watched, roots, frame.slot(self.builder, ALARM)) if is_watched else None
        for expr in walk(roots, arrays):
            done[expr] = self._compute(expr, done)
            if alarm:
                alarm.watch(expr, done.__getitem__)
        return [done[root] for root in roots]

    def _compute(self, expr: Expr, done: dict[Expr, Value]) -> Value:
        builder = self.builder
        if isinstance(expr, Const):
            return builder.constant(operators.register_type(expr.dtype), expr.value)
        if isinstance(expr, Argument):
            return self.numbers.known[expr.label].value.convert(operators.register_type(expr.dtype))
        if isinstance(expr, Affine):
            terms, constant = linear_form(expr)
            return sum((done[atom] * scale for atom, scale in terms.items()), builder.constant(I64, constant))
        if isinstance(expr, Load):
            held = self.values[key_of(expr.array)]
            return held if isinstance(held, Value) else self.reader(expr, [done[i] for i in expr.index])
        assert isinstance(expr, Apply), expr
        return operators.apply_any(expr, with_equal_lanes([done[operand] for operand in expr.operands]))

    def _load(self, access: Load, index: Sequence[Value]) -> Value:
        builder, array, last = self.builder, self.array(key_of(access.array)), self.last_store
        address = array.address(index[: len(array.shape)])
        for part in index[len(array.shape) :]:  # of a complex number
            address = address.offset(part * access.dtype.itemsize)
        if last is None or last.array is not access.array:
            return load(builder, access.dtype, address)
        return builder.if_else(
            address.eq(last.address), lambda: [last.value], lambda: [load(builder, access.dtype, address)]
        )[0]

    def read_number(self, step: Bind) -> None:
        value, dtype, kind = self.element(step.element), step.element.dtype, type_of(step.symbol)
        number = Number(
            value
            if dtype.kind == "b"
            else operators.convert(value, dtype, DOUBLE if kind is float else INDEX)
        )
        if dtype.kind == "u" and dtype.itemsize == 8:
            self.numbers.leave_if(number.value < 0)
        self.numbers.known[step.symbol] = self.numbers.whole(number)

    def post(
        self, subject: Exit | Kernel | program.Node | None, operands: Sequence[tuple[Form, Held]]
    ) -> int:
        """Write a message's operands, and return its number."""
        registers = registers_of([held for _, held in operands])
        for position, register in enumerate(registers, -len(registers)):
            store(register, frame.slot(self.builder, position))
        self.outbox_slots = max(self.outbox_slots, len(registers))
        self.messages.append(Message(subject, tuple(form for form, _ in operands)))
        return len(self.messages) - 1

    def post_operands(self, subject: Exit | program.Node | None, operands: Sequence[Any]) -> int:
        def form(operand: Any, held: Held) -> Form:
            is_object = isinstance(held, Strided) and getattr(operand, "scalar", True)
            return ArrayForm(program.OBJECT, 0) if is_object else form_of(operand)

        pairs = zip(operands, map(self.get, operands), strict=True)
        return self.post(subject, [(form(operand, held), held) for operand, held in pairs])
