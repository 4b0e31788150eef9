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

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

from symtrace.backends.native.llvm.host import Host, host
from symtrace.backends.native.llvm.types import F16, F32, F64, I1, I8, I16, I32, I64, PTR, VOID, Type
from symtrace.backends.native.llvm.values import Operand, Value

__all__ = [
    "F16",
    "F32",
    "F64",
    "I1",
    "I8",
    "I16",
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

Results = Sequence[Value] | None
"""What the body of a branch or loop returns; None stands for no values."""

_TIGHT_LOOP = 40
"""Instructions in a loop whose address arithmetic is worth optimising."""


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


class Builder:
    """One function under construction. Instructions go to the end of its current block."""

    def __init__(
        self, module: Module, name: str, result: Type, parameters: Sequence[Type], internal: bool
    ) -> None:
        self.module = module
        self.name = name
        self.result = result
        self.arguments = tuple(Value(self, type, f"%a{index}") for index, type in enumerate(parameters))
        self._internal = internal
        self.optimised = True  # without, it compiles sooner: right for code that runs once a call
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._block = "entry"
        self._name_count = 0
        self._shared: dict[Hashable, Sequence[Value]] = {}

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

    def _fresh(self, prefix: str) -> str:
        self._name_count += 1
        return f"{prefix}{self._name_count}"

    def shared(self, key: Hashable, compute: Callable[[], Sequence[Value]]) -> Sequence[Value]:
        """The values of a pure computation, reused if this body or one around it has made them already.

        Code generation merges repeated work only within a block; this reaches across branches.
        """
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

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

    # Memory. Alignments are in bytes; the default, 1, is always safe and costs nothing on x86 and ARM.

    def alloca(self, type: Type, count: int = 1, align: int = 64) -> Value:
        """Stack space, reserved once on entry wherever this is called."""
        name = self._fresh("%v")
        self._allocas.append(f"  {name} = alloca {type}, i32 {count}, align {align}")
        return Value(self, PTR, name)

    def load(self, type: Type, pointer: Value, align: int = 1) -> Value:
        return self.emit(type, f"load {type}, {pointer}, align {align}")

    def store(self, value: Value, pointer: Value, align: int = 1) -> None:
        self.emit(VOID, f"store {value}, {pointer}, align {align}")

    def masked_load(
        self, type: Type, pointer: Value, mask: Value, otherwise: Operand = 0, align: int = 1
    ) -> Value:
        """Consecutive elements. Lanes that are off touch no memory and hold `otherwise`."""
        return self._masked_read("load", type, pointer, mask, otherwise, align)

    def gather(
        self, type: Type, pointers: Value, mask: Operand = True, otherwise: Operand = 0, align: int = 1
    ) -> Value:
        """One element from each of a vector of pointers."""
        return self._masked_read(
            "gather", type.with_lanes(pointers.type.lanes), pointers, mask, otherwise, align
        )

    def masked_store(self, value: Value, pointer: Value, mask: Value, align: int = 1) -> None:
        self._masked_write("store", value, pointer, mask, align)

    def scatter(self, value: Value, pointers: Value, mask: Operand = True, align: int = 1) -> None:
        """Where pointers repeat, the highest lane wins."""
        self._masked_write("scatter", value, pointers, mask, align)

    # These pass the alignment as an operand, as LLVM 20 wants; later parsers upgrade that form.

    def _masked_read(
        self, kind: str, type: Type, pointer: Value, mask: Operand, otherwise: Operand, align: int
    ) -> Value:
        mask, fill = self.coerce(mask, type.mask), self.coerce(otherwise, type)
        if type.lanes == 1:
            return self.if_else(mask, lambda: [self.load(type, pointer, align)], lambda: [fill])[0]
        name = f"llvm.masked.{kind}.{type.suffix}.{pointer.type.suffix}"
        return self.call(name, type, [pointer, self.constant(I32, align), mask, fill])

    def _masked_write(self, kind: str, value: Value, pointer: Value, mask: Operand, align: int) -> None:
        mask = self.coerce(mask, value.type.mask)
        if value.type.lanes == 1:
            with self.when(mask):
                self.store(value, pointer, align)
        else:
            name = f"llvm.masked.{kind}.{value.type.suffix}.{pointer.type.suffix}"
            self.call(name, VOID, [value, pointer, self.constant(I32, align), mask])

    # Atomics, on naturally aligned scalars

    def atomic_load(self, type: Type, pointer: Value, order: str = "seq_cst") -> Value:
        return self.emit(type, f"load atomic {type}, {pointer} {order}, align {type.itemsize}")

    def atomic_store(self, value: Value, pointer: Value, order: str = "seq_cst") -> None:
        self.emit(VOID, f"store atomic {value}, {pointer} {order}, align {value.type.itemsize}")

    def atomic_update(self, operation: str, pointer: Value, value: Value, order: str = "seq_cst") -> Value:
        """`atomicrmw` (`add`, `xchg`, `or`, `min`...). Returns what was there before."""
        return self.emit(value.type, f"atomicrmw {operation} {pointer}, {value} {order}")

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

        def one_lane(lane: Value, results: Value) -> list[Value]:
            scalars = [argument.extract(lane) for argument in arguments]
            return [results.insert(lane, self.call(callee, type.scalar, scalars))]

        return self.for_range(0, type.lanes, 1, one_lane, [arguments[0]])[0]

    # Control flow. A value made inside a body may be used outside only by returning it.

    def ret(self, value: Operand | None = None) -> None:
        """Return, from any depth. Whatever follows in the same body is unreachable."""
        self.emit(VOID, "ret void" if value is None else f"ret {self.coerce(value, self.result)}")
        self._start(self._fresh("dead"))

    @contextmanager
    def when(self, condition: Value, *, likely: bool | None = None) -> Iterator[None]:
        """`with b.when(condition):` is an `if` with no else and no results."""
        then, end = self._fresh("then"), self._fresh("end")
        self._branch(condition, then, end, likely)
        with self._body(then):
            yield
        self._jump(end)
        self._start(end)

    def side_exit(self, leave: Callable[[], None]) -> Callable[[Value], None]:
        """A function that emits "if this unlikely condition holds, `leave()`", which must return.

        All its uses share one copy of that code, which may use only values that exist by now.
        """
        label, emitted = self._fresh("exit"), False

        def leave_if(condition: Value) -> None:
            nonlocal emitted
            onwards = self._fresh("on")
            self._branch(condition, label, onwards, likely=False)
            if not emitted:
                emitted = True
                with self._body(label):
                    leave()
                self.emit(VOID, "unreachable")
            self._start(onwards)

        return leave_if

    def if_else(
        self,
        condition: Value,
        if_true: Callable[[], Results],
        if_false: Callable[[], Results],
        *,
        likely: bool | None = None,
    ) -> list[Value]:
        """The results of whichever body ran. `likely=False` moves `if_true` off the hot path."""
        then, otherwise, end = self._fresh("then"), self._fresh("else"), self._fresh("end")
        self._branch(condition, then, otherwise, likely)
        arms = []
        for label, body in ((then, if_true), (otherwise, if_false)):
            with self._body(label):
                arms.append((body() or (), self._block))
            self._jump(end)
        self._start(end)
        (true_values, true_block), (false_values, false_block) = arms
        return [
            self.emit(first.type, _phi(first, true_block, second, false_block))
            for first, second in zip(true_values, false_values, strict=True)
        ]

    def while_loop(
        self, condition: Callable[..., Value], body: Callable[..., Results], carried: Sequence[Value] = ()
    ) -> list[Value]:
        """`while condition(*carried): carried = body(*carried)`. Returns the final `carried`."""
        head, inside, end = self._fresh("while"), self._fresh("do"), self._fresh("end")
        before = self._block
        self._jump(head)
        self._start(head)
        first_phi = len(self._lines)
        current = [self.emit(value.type, "phi") for value in carried]
        self._branch(condition(*current), inside, end)
        with self._body(inside):
            updated = body(*current) or ()
        for line, (phi, initial, following) in enumerate(zip(current, carried, updated, strict=True)):
            self._lines[first_phi + line] = f"  {phi.text} = {_phi(initial, before, following, self._block)}"
        self._jump(head)
        self._start(end)
        return current

    def for_range(
        self,
        start: Value | int,
        stop: Value | int,
        step: Value | int,
        body: Callable[..., Results],
        carried: Sequence[Value] = (),
        *,
        hot: bool = True,
    ) -> list[Value]:
        """`for i in range(start, stop, step): carried = body(i, *carried)`, with an `i64` index.

        The step must be positive. Returns the final `carried`.
        """

        def turn(index: Value, *values: Value) -> list[Value]:
            first_line = len(self._lines)
            updated = body(index, *values) or ()
            if hot and len(self._lines) - first_line <= _TIGHT_LOOP:
                return [index + step, *updated]
            # The bound hides the index from LLVM's strength reduction, a quarter of its time on a kernel.
            return [(index + step).intrinsic("smin", stop), *updated]

        return self.while_loop(lambda index, *_: index < stop, turn, [self.coerce(start, I64), *carried])[1:]

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """`with b.loop(0, n) as i:` is `for_range` with nothing carried."""
        head, inside, end = self._fresh("for"), self._fresh("do"), self._fresh("end")
        first, before = self.coerce(start, I64), self._block
        self._jump(head)
        self._start(head)
        phi_line = len(self._lines)
        index = self.emit(I64, "phi")
        self._branch(index < stop, inside, end)
        with self._body(inside):
            yield index
        self._lines[phi_line] = f"  {index.text} = {_phi(first, before, index + step, self._block)}"
        self._jump(head)
        self._start(end)

    @contextmanager
    def _body(self, label: str) -> Iterator[None]:
        """Start code that may be skipped, so that nothing after it can share its values."""
        outer = self._shared.copy()
        self._start(label)
        yield
        self._shared = outer

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    def _jump(self, label: str) -> None:
        self.emit(VOID, f"br label %{label}")

    def _branch(self, condition: Value, if_true: str, if_false: str, likely: bool | None = None) -> None:
        weights = ""
        if likely is not None:
            taken, skipped = (2000, 1) if likely else (1, 2000)
            weights = f', !prof !{{!"branch_weights", i32 {taken}, i32 {skipped}}}'
        self.emit(VOID, f"br {self.coerce(condition, I1)}, label %{if_true}, label %{if_false}{weights}")


def _phi(first: Value, first_block: str, second: Value, second_block: str) -> str:
    if first.type != second.type:
        raise TypeError(f"{first} and {second} meet after a branch or loop, but differ in type")
    return f"phi {first.type} [{first.text}, %{first_block}], [{second.text}, %{second_block}]"
