"""Builds LLVM IR as text. Import the types and `Value` from here too.

    module = Module()
    b = module.function("total", F64, [PTR, I64])
    data, count = b.arguments
    (total,) = b.for_range(
        0, count, 1, lambda i, total: [total + b.load(F64, data.offset(i, F64))], [b.constant(F64, 0)]
    )
    b.ret(total)
    text = str(module)

No optimiser runs on the result: nothing is hoisted out of loops, inlined or promoted from memory.
Code generation still folds constants, merges repeated work within a block and drops unused values.
No instruction carries a fast-math flag.
"""

from __future__ import annotations

from collections.abc import Sequence

from symtrace.backends.native.llvm.control_flow import ControlFlow
from symtrace.backends.native.llvm.host import Host, host
from symtrace.backends.native.llvm.types import F16, F32, F64, I1, I8, I32, I64, PTR, VOID, Type
from symtrace.backends.native.llvm.values import Operand, Value

__all__ = [
    "F16",
    "F32",
    "F64",
    "I1",
    "I8",
    "I32",
    "I64",
    "PTR",
    "VOID",
    "Builder",
    "Module",
    "Operand",
    "Type",
    "Value",
]


class Module:
    """Functions and globals that compile together. `str(module)` is the IR."""

    def __init__(self, target: Host | None = None) -> None:
        self.target = target or host()
        self.functions: dict[str, Builder] = {}
        self._declarations: dict[str, str] = {}
        self._globals: dict[str, str] = {}
        self._tables: dict[str, str] = {}

    def function(
        self, name: str, result: Type, parameters: Sequence[Type], *, internal: bool = False
    ) -> Builder:
        """Start a function. Several may be under construction at once."""
        if name in self.functions:
            raise ValueError(f"this module already defines {name}")
        self.functions[name] = Builder(self, name, result, parameters, internal)
        return self.functions[name]

    def variable(self, name: str, size: int, align: int = 64) -> None:
        """Define `size` zeroed, writable bytes. `Builder.symbol(name)` is their address."""
        self._globals[name] = f"@{name} = global [{size} x i8] zeroinitializer, align {align}"

    def table(self, element: Type, numbers: Sequence[float]) -> str:
        """The name of a read-only array. Equal tables are stored once."""
        items = ", ".join(f"{element} {element.literal(number)}" for number in numbers)
        contents = f"[{len(numbers)} x {element}] [{items}]"
        name = self._tables.setdefault(contents, f"table.{len(self._tables)}")
        self._globals[name] = f"@{name} = private constant {contents}, align 64"
        return name

    def declare(self, name: str, declaration: str) -> None:
        """Note a symbol that comes from outside, unless this module turns out to define it."""
        self._declarations[name] = declaration

    def __str__(self) -> str:
        defined = self.functions.keys() | self._globals.keys()
        declarations = [text for name, text in self._declarations.items() if name not in defined]
        return "\n".join([*self._globals.values(), *declarations, *map(str, self.functions.values()), ""])


class Builder(ControlFlow):
    """One function under construction. Instructions go to the end of its current block."""

    def __init__(
        self, module: Module, name: str, result: Type, parameters: Sequence[Type], internal: bool
    ) -> None:
        super().__init__()
        self.module = module
        self.name = name
        self.result = result
        self.arguments = tuple(Value(self, type, f"%a{index}") for index, type in enumerate(parameters))
        self._internal = internal
        self.optimised = True  # without, it compiles sooner: right for code that runs once a call
        self._allocas: list[str] = []

    def __str__(self) -> str:
        """The definition. A void function returns at its end; others must have called `ret`."""
        linkage = "internal " if self._internal else ""
        parameters = ", ".join(map(str, self.arguments))
        # Without the width attribute, x86 splits 512-bit vectors on CPUs tuned to prefer 256.
        header = (
            f"define {linkage}{self.result} @{self.name}({parameters}) "
            f'{"" if self.optimised else "optnone noinline "}nounwind "min-legal-vector-width"="512" {{'
        )
        end = "  ret void" if self.result == VOID else "  unreachable"
        return "\n".join([header, "entry:", *self._allocas, *self._lines, end, "}"])

    def emit(self, type: Type, instruction: str) -> Value:
        """Append any instruction, and name its result. `f"{value}"` is `type name`; `.text` the name."""
        if type.element == "void":
            self._lines.append("  " + instruction)
            return Value(self, VOID, "")
        name = self._fresh("%v")
        self._lines.append(f"  {name} = {instruction}")
        return Value(self, type, name)

    # Constants

    def constant(self, type: Type, number: float) -> Value:
        """`number` in every lane. For `PTR`, 0 is the null pointer."""
        return Value(self, type, type.literal(number))

    def vector(self, element: Type, numbers: Sequence[float]) -> Value:
        """A constant with one number a lane."""
        element = element.scalar
        if len(numbers) == 1:
            return self.constant(element, numbers[0])
        items = ", ".join(f"{element} {element.literal(number)}" for number in numbers)
        return Value(self, element.with_lanes(len(numbers)), f"<{items}>")

    def poison(self, type: Type) -> Value:
        return Value(self, type, "poison")

    def pack(self, scalars: Sequence[Value]) -> Value:
        """A vector with one scalar a lane."""
        vector = self.poison(scalars[0].type.with_lanes(len(scalars)))
        for lane, scalar in enumerate(scalars):
            vector = vector.insert(lane, scalar)
        return vector

    def coerce(self, operand: Operand, type: Type) -> Value:
        """A number, a scalar to splat, or a value of `type` already, as a value of `type`."""
        if not isinstance(operand, Value):
            return self.constant(type, operand)
        if operand.type.element != type.element or operand.type.lanes not in (1, type.lanes):
            raise TypeError(f"expected {type}, got {operand}")
        return operand.splat(type.lanes)

    def symbol(self, name: str) -> Value:
        """The address of a function or variable of this module, or of the process (`_Py_NoneStruct`)."""
        if name not in self.module._declarations:
            self.module.declare(name, f"@{name} = external global i8")
        return Value(self, PTR, f"@{name}")

    # Memory. Alignments are in bytes; 1 is always safe, and costs nothing on x86 and ARM.

    def alloca(self, type: Type, count: int = 1, align: int = 64) -> Value:
        """Stack space, reserved once on entry wherever this is called."""
        name = self._fresh("%v")
        self._allocas.append(f"  {name} = alloca {type}, i32 {count}, align {align}")
        return Value(self, PTR, name)

    def load(self, type: Type, pointer: Value) -> Value:
        return self.emit(type, f"load {type}, {pointer}, align 1")

    def store(self, value: Value, pointer: Value) -> None:
        self.emit(VOID, f"store {value}, {pointer}, align 1")

    # These two pass the alignment as an operand, as LLVM 20 wants; later parsers upgrade that form.

    def masked_load(self, type: Type, pointer: Value, mask: Value) -> Value:
        """Consecutive elements. Lanes that are off touch no memory and hold 0."""
        mask, zero = self.coerce(mask, type.mask), self.constant(type, 0)
        if type.lanes == 1:
            return self.if_else(mask, lambda: [self.load(type, pointer)], lambda: [zero])[0]
        name = f"llvm.masked.load.{type.suffix}.{pointer.type.suffix}"
        return self.call(name, type, [pointer, self.constant(I32, 1), mask, zero])

    def masked_store(self, value: Value, pointer: Value, mask: Value) -> None:
        mask = self.coerce(mask, value.type.mask)
        if value.type.lanes == 1:
            with self.when(mask):
                self.store(value, pointer)
        else:
            name = f"llvm.masked.store.{value.type.suffix}.{pointer.type.suffix}"
            self.call(name, VOID, [value, pointer, self.constant(I32, 1), mask])

    # Atomics, on naturally aligned scalars

    def atomic_load(self, type: Type, pointer: Value) -> Value:
        return self.emit(type, f"load atomic {type}, {pointer} seq_cst, align {type.itemsize}")

    def atomic_store(self, value: Value, pointer: Value, order: str = "seq_cst") -> None:
        self.emit(VOID, f"store atomic {value}, {pointer} {order}, align {value.type.itemsize}")

    def atomic_update(self, operation: str, pointer: Value, value: Value) -> Value:
        """`atomicrmw` (`add`, `xchg`, `or`, `min`...). Returns what was there before."""
        return self.emit(value.type, f"atomicrmw {operation} {pointer}, {value} seq_cst")

    def compare_exchange(self, pointer: Value, expected: Value, new: Operand) -> Value:
        """Store `new` if `expected` is there. Returns whether it was."""
        pair = Type(f"{{{expected.type}, i1}}")
        outcome = self.emit(pair, f"cmpxchg {pointer}, {expected}, {expected.like(new)} seq_cst seq_cst")
        return self.emit(I1, f"extractvalue {outcome}, 1")

    # Calls

    def call(self, callee: str | Value, result: Type, arguments: Sequence[Value] = ()) -> Value:
        """Call a function pointer, or by name: an intrinsic, this module, libm, CPython or the pool."""
        if isinstance(callee, str):
            parameters = ", ".join(argument.type.text for argument in arguments)
            self.module.declare(callee, f"declare {result} @{callee}({parameters})")
        target = f"@{callee}" if isinstance(callee, str) else callee.text
        return self.emit(result, f"call {result} {target}({', '.join(map(str, arguments))})")

    def call_per_lane(self, callee: str, *arguments: Value) -> Value:
        """Apply a scalar function such as libm's `fmod` to each lane. The result has the first's type."""
        type = arguments[0].type
        if type.lanes == 1:
            return self.call(callee, type, arguments)

        def one_lane(lane: Value, results: Value) -> list[Value]:
            scalars = [argument.extract(lane) for argument in arguments]
            return [results.insert(lane, self.call(callee, type.scalar, scalars))]

        return self.for_range(0, type.lanes, 1, one_lane, [arguments[0]])[0]

    def ret(self, value: Operand | None = None) -> None:
        """Return, from any depth. Whatever follows in the same body is unreachable."""
        self.emit(VOID, "ret void" if value is None else f"ret {self.coerce(value, self.result)}")
        self._start(self._fresh("dead"))
