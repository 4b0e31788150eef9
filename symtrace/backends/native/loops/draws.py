"""Shortcuts for random draws: NumPy's own C functions on the generator's own state, under its lock."""

import ctypes
import math
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from symtrace.backends.native.codegen.entry import DATA
from symtrace.backends.native.llvm.builder import F64, I1, I32, I64, PTR, VOID, Builder, Value
from symtrace.backends.native.llvm.capsules import capsule_pointer
from symtrace.backends.native.llvm.engine import provide
from symtrace.backends.native.loops import frame
from symtrace.backends.native.loops.objects import release
from symtrace.backends.native.loops.state import State, form_of, registers_of
from symtrace.ir import program
from symtrace.ir.program import Node
from symtrace.loops.ir.storage import is_fusable
from symtrace.symbolic.expressions import is_expr, type_of

# The parameters of each draw, with their defaults.
_PARAMETERS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("random", "random_sample", "rand", "standard_normal", "randn")},
    "uniform": {"low": 0.0, "high": 1.0},
    "normal": {"loc": 0.0, "scale": 1.0},
    "exponential": {"scale": 1.0},
    "integers": {"low": None, "high": None},
    "randint": {"low": None, "high": None},
}
_FUNCTIONS = "standard_uniform uniform standard_normal normal exponential bounded_uint64_fill"
_OF_INTEGERS, _OF_NORMALS = ("integers", "randint"), ("standard_normal", "randn", "normal")


@cache
def _has_functions() -> bool:
    """NumPy documents that this module exports them."""
    library = ctypes.CDLL(sys.modules[np.random.Generator.__module__].__file__)
    names = [f"random_{name}" for name in _FUNCTIONS.split()]
    for name in filter(partial(hasattr, library), names):
        provide(name, partial(int, ctypes.cast(library[name], ctypes.c_void_p).value or 0))
    return all(hasattr(library, name) for name in names)


@cache
def _spare_normal() -> int | None:
    """Where in a RandomState the second normal of a pair waits, if `_legacy_normal` gives NumPy's bits."""
    sample, twin, mark = np.random.RandomState(0), np.random.RandomState(0), math.pi
    expected: list[float] = []
    while len(expected) < 400:
        x, y = (2.0 * twin.random_sample() - 1.0 for _ in range(2))
        if 0 < (square := x * x + y * y) < 1:
            factor = math.sqrt(-2.0 * math.log(square) / square)
            expected += [0.1 + 0.3 * (factor * y), 0.1 + 0.3 * (factor * x)]
    if sample.normal(0.1, 0.3, len(expected)).tolist() != expected:
        return None
    sample.set_state((*sample.get_state()[:3], 1, mark))  # type: ignore[arg-type,index]
    memory = ctypes.string_at(id(sample), np.random.RandomState.__basicsize__)
    place = memory.find(struct.pack("d", mark))
    return place if place >= 8 and struct.unpack_from("i", memory, place - 8) == (1,) else None


def _handles(generator: Any) -> tuple[Any, ...]:
    bits = generator._bit_generator
    return (
        generator,
        capsule_pointer(bits.capsule, b"BitGenerator"),
        bits.lock.acquire,
        bits.lock.release,
        bits,
    )


def shortcut(state: State, node: Node) -> Value | None:
    owner, _, name = node.op.name.rpartition(".")
    if not node.op.draws or name not in _PARAMETERS or not _has_functions():
        return None
    is_legacy, result = owner.endswith("RandomState"), node.results
    given = dict(zip(node.op.parameters[1:], node.args[1:], strict=False)) | node.kwargs
    given = {} if name in ("rand", "randn") else {key: value for key, value in given.items() if key != "size"}
    operands = list((_PARAMETERS[name] | given).values())
    if name in _OF_INTEGERS and operands[1] is None:
        operands = [0, operands[0]]
    is_array = type(result) is program.Value and not result.scalar
    if (
        not given.keys() <= _PARAMETERS[name].keys()
        or (is_legacy and (name == "exponential" or (name in _OF_NORMALS and _spare_normal() is None)))
        or (type(result) is program.Value and result.dtype.itemsize != 8)
        or (name == "randint" and np.dtype("l").itemsize != 8)
        or not all(_is_a_number(operand, "i" if name in _OF_INTEGERS else "if") for operand in operands)
        or not all(map(state.can_box, [*operands, *getattr(result, "shape", ())]))
    ):
        return None
    state.compute(operands)
    register = I64 if name in _OF_INTEGERS else F64
    numbers = [registers_of([state.get(operand)])[0].convert(register) for operand in operands]
    shape = [registers_of([state.get(size)])[0] for size in result.shape] if is_array else []
    count = reduce(Value.__mul__, shape, state.builder.constant(I64, 1))
    is_small = reduce(
        Value.__and__, [n.compare("ule", _MOST) for n in (*shape, count)], _suit(state.builder, name, numbers)
    )

    def draw() -> Value:
        builder, objects = state.builder, state.objects
        made = objects.array(result.dtype, shape) if is_array else None
        out = builder.alloca(I64, align=8) if made is None else builder.load(PTR, made.offset(DATA))
        with _locked(state, node.args[0], made) as (generator, bits):
            _fill(builder, name, generator if is_legacy else None, bits, numbers, count, out)
        return (
            objects.checked(objects.number(form_of(result), builder.load(register, out)))
            if made is None
            else made
        )

    return state.if_so(is_small, draw)


_MOST = 4096  # NumPy fills a longer array without the GIL.


def _is_a_number(operand: Any, kinds: str) -> bool:
    if type(operand) is program.Value:
        return operand.scalar and operand.dtype.kind in kinds and is_fusable(operand.dtype)
    kind = type_of(operand) if is_expr(operand) else type(operand)
    return kind is int or (kind is float and "f" in kinds)


def _suit(builder: Builder, name: str, numbers: list[Value]) -> Value:
    """Whether NumPy takes these parameters without a word."""
    if name in _OF_INTEGERS:
        return numbers[0] < numbers[1]
    if not numbers:
        return builder.constant(I1, True)
    width = numbers[1] - numbers[0] if name == "uniform" else numbers[-1]
    return (width > 0.0) & (width < math.inf)


@contextmanager
def _locked(state: State, operand: Any, made: Value | None) -> Iterator[tuple[Value, Value]]:
    """Gives the generator and its `bitgen_t`. A slot remembers how to reach those."""
    builder, objects, generator = state.builder, state.objects, state.object_of(operand)
    slot = builder.constant(I64, state.new_object_slot())

    def part(position: int) -> Value:
        handles = builder.load(PTR, frame.slot(builder, slot))
        return builder.call("PyTuple_GetItem", PTR, [handles, builder.constant(I64, position)])

    def call(function: Value, *arguments: Value) -> Value:
        result = objects.call(function, arguments)
        if made is not None:
            with builder.when(result.eq(0), likely=False):
                release(made)
        return objects.checked(result)

    is_first = builder.load(PTR, frame.slot(builder, slot)).eq(0)
    (is_new,) = builder.if_else(is_first, lambda: [is_first], lambda: [part(0).ne(generator)], likely=False)
    with builder.when(is_new, likely=False):
        objects.keep(call(objects.constant(_handles), generator), slot)
    bits = builder.call("PyLong_AsVoidPtr", PTR, [part(1)])
    release(call(part(2)))
    yield generator, bits
    release(call(part(3)))


def _fill(
    b: Builder, name: str, legacy: Value | None, bits: Value, numbers: list[Value], count: Value, out: Value
) -> None:
    if name in _OF_INTEGERS:
        low, high = numbers
        is_masked = b.constant(I32, legacy is not None)
        b.call("random_bounded_uint64_fill", VOID, [bits, low, high - low - 1, count, is_masked, out])
        return
    with b.loop(0, count) as position:
        if legacy is not None and name in _OF_NORMALS:
            drawn = _legacy_normal(b, legacy, bits)
            drawn = numbers[0] + numbers[1] * drawn if numbers else drawn
        elif name == "uniform":
            drawn = b.call("random_uniform", F64, [bits, numbers[0], numbers[1] - numbers[0]])
        else:
            is_uniform = not numbers and name != "standard_normal"
            drawn = b.call(
                "random_standard_uniform" if is_uniform else f"random_{name}", F64, [bits, *numbers]
            )
        b.store(drawn, out.offset(position, F64))


def _legacy_normal(b: Builder, generator: Value, bits: Value) -> Value:
    """Marsaglia's polar method, whose stream NumPy has frozen but does not export."""
    spare = generator.offset(_spare_normal() or 0)
    has_spare = spare.offset(-8)

    def take_spare() -> list[Value]:
        found = b.load(F64, spare)
        b.store(b.constant(F64, 0.0), spare)
        b.store(b.constant(I32, 0), has_spare)
        return [found]

    def point(*_: Value) -> list[Value]:
        x, y = (2.0 * b.call("random_standard_uniform", F64, [bits]) - 1.0 for _ in range(2))
        return [x, y, x * x + y * y]

    def make_pair() -> list[Value]:
        x, y, square = b.while_loop(
            lambda _x, _y, r: (r >= 1.0) | r.eq(0.0), point, [b.constant(F64, 0.0)] * 3
        )
        factor = (-2.0 * b.call("log", F64, [square]) / square).intrinsic("sqrt")
        b.store(factor * x, spare)
        b.store(b.constant(I32, 1), has_spare)
        return [factor * y]

    return b.if_else(b.load(I32, has_spare).ne(0), take_spare, make_pair)[0]
