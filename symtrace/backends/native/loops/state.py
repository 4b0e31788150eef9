"""What the code of a whole loop holds at the point being written, and how it hands that to Python."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from symtrace.backends.native.codegen import operators
from symtrace.backends.native.codegen.alarms import Alarm
from symtrace.backends.native.codegen.task import ALARM
from symtrace.backends.native.llvm.builder import I8, I64, Builder, Value
from symtrace.backends.native.loops import frame
from symtrace.backends.native.loops.arithmetic import OPERATIONS
from symtrace.backends.native.loops.arrays import Strided
from symtrace.backends.native.loops.messages import AT_START, ArrayForm, Exit, Form, Message
from symtrace.backends.native.loops.numbers import Number, Numbers
from symtrace.ir import program
from symtrace.loops.ir.expressions import (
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
from symtrace.loops.ir.statements import Print
from symtrace.symbolic.expressions import as_expr, type_of

Held: TypeAlias = Strided | Value
"""An array, or the register of a NumPy scalar or a Python number."""


def registers_of(items: Sequence[Held]) -> list[Value]:
    return [r for item in items for r in (item.registers() if isinstance(item, Strided) else [item])]


def key_of(array: Array) -> Any:
    return array.label.value or array.label


def form_of(operand: Any) -> Form:
    if type(operand) is not program.Value:
        return type_of(as_expr(operand))
    return operand.dtype if operand.scalar else ArrayForm(operand.dtype, operand.ndim)


def load(builder: Builder, dtype: DType, pointer: Value) -> Value:
    value = builder.load(operators.memory_type(dtype), pointer)
    return value.ne(0) if dtype.kind == "b" else value


def store(value: Value, pointer: Value) -> None:
    value.builder.store(value.convert(I8) if value.type.element == "i1" else value, pointer)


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

    def __init__(self, builder: Builder, inputs: int, watched: frozenset[str]) -> None:
        self.builder = builder
        self._watched = watched
        self.messages = [Message(AT_START, ())]
        self.numbers = Numbers(builder, builder.side_exit(lambda: builder.ret(0)), OPERATIONS)
        self.values: ChainMap[Any, Held] = ChainMap()  # by `key_of`
        self.last_store: LastStore | None = None
        self.buffers: list[int] = []
        self.slots = frame.FIRST_INPUT + inputs
        self.outbox_slots = 0

    def __contains__(self, variable: Any) -> bool:
        return variable in (self.values if type(variable) is program.Value else self.numbers.known)

    @contextmanager
    def scoped(self) -> Iterator[None]:
        numbers = self.numbers
        before = self.values, numbers.known, numbers.leave_if
        self.values, numbers.known = self.values.new_child(), numbers.known.new_child()
        yield
        self.values, numbers.known, numbers.leave_if = before

    def new_buffer(self) -> int:
        self.buffers.append(self.slots)
        self.slots += 2
        return self.buffers[-1]

    def get(self, operand: Any) -> Held:
        if type(operand) is program.Value:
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
        done: dict[Expr, Value] = {}
        arrays = {expr for expr in walk([root]) if isinstance(expr, Array)}
        alarm = (
            Alarm(self._watched, [root], frame.slot(self.builder, ALARM))
            if is_data and self._watched
            else None
        )
        for expr in walk([root], arrays):
            done[expr] = self._compute(expr, done)
            if alarm:
                alarm.watch(expr, done.__getitem__)
        return done[root]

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
            if isinstance(held, Value):
                return held
            address, last = held.address([done[index] for index in expr.index]), self.last_store
            if last is None or last.array is not expr.array:
                return load(builder, expr.dtype, address)
            return builder.if_else(
                address.eq(last.address), lambda: [last.value], lambda: [load(builder, expr.dtype, address)]
            )[0]
        assert isinstance(expr, Apply), expr
        return operators.apply_any(expr, [done[operand] for operand in expr.operands])

    def post(
        self, subject: Exit | Kernel | program.Node | Print | None, operands: Sequence[tuple[Form, Held]]
    ) -> int:
        """Write a message's operands, and return its number."""
        registers = registers_of([held for _, held in operands])
        for position, register in enumerate(registers, -len(registers)):
            store(register, frame.slot(self.builder, position))
        self.outbox_slots = max(self.outbox_slots, len(registers))
        self.messages.append(Message(subject, tuple(form for form, _ in operands)))
        return len(self.messages) - 1

    def post_operands(self, subject: Exit | program.Node | Print | None, operands: Sequence[Any]) -> int:
        return self.post(subject, [(form_of(operand), self.get(operand)) for operand in operands])
