import ctypes
import math

import numpy as np
import pytest

from symtrace.backends.native.llvm.builder import F16, F32, F64, I1, I8, I32, I64, PTR, VOID, Module
from symtrace.backends.native.llvm.engine import compile_module
from symtrace.backends.native.llvm.host import host


def run(emit, *arrays):
    """Call `emit(builder, *pointers)`, and run what it built on the arrays."""
    module = Module()
    b = module.function("main", VOID, [PTR] * len(arrays))
    emit(b, *b.arguments)
    main = compile_module(str(module)).function("main", None, *[ctypes.c_void_p] * len(arrays))
    main(*(array.ctypes.data for array in arrays))


def mapped(function, element, values, dtype):
    """`function` of one vector that holds all of `values`."""
    output = np.zeros(len(values), dtype)
    type = element.with_lanes(len(values))
    run(lambda b, source, target: b.store(function(b.load(type, source)), target), values, output)
    return output


def integer_function(emit):
    module = Module()
    b = module.function("main", I64, [I64])
    b.ret(emit(b, b.arguments[0]))
    return compile_module(str(module)).function("main", ctypes.c_int64, ctypes.c_int64)


@pytest.mark.parametrize("element, dtype", [(F32, "f4"), (F64, "f8")])
def test_float_constants_round_as_in_numpy(element, dtype):
    numbers = [0.1, -0.0, math.inf, 1e300, -1e300, 1e-45, 5e-324, 16777217]
    output = np.zeros(len(numbers), dtype)
    run(lambda b, target: b.store(b.vector(element, numbers), target), output)
    with np.errstate(over="ignore"):
        assert output.tobytes() == np.array(numbers).astype(dtype).tobytes()


def test_products_and_sums_are_not_contracted():
    x = np.array([0.1, 0.3, 0.7, 1.1])
    assert mapped(lambda v: 1 - v * v + 2 / v, F64, x, "f8").tolist() == (1 - x * x + 2 / x).tolist()


def test_integer_operators_wrap_and_are_signed():
    x = np.array([-128, -7, 0, 100], "i1")
    got = mapped(lambda v: (v < 0).select(abs(v) >> 1, ~v * 200), I8, x, "i1")
    assert got.tolist() == np.where(x < 0, abs(x) >> 1, ~x * np.int8(-56)).tolist()


def test_nan_compares_as_in_python():
    x = np.array([np.nan, 1, 2, 0])
    assert mapped(lambda v: v.ne(1).convert(I8), F64, x, "i1").tolist() == [1, 0, 1, 1]
    assert mapped(lambda v: (v >= 1).convert(I8), F64, x, "i1").tolist() == [0, 1, 1, 0]


def test_conversions_respect_the_sign():
    x = np.array([-1, 5], "i1")
    assert mapped(lambda v: v.convert(F32), I8, x, "f4").tolist() == [-1, 5]
    assert mapped(lambda v: v.convert(I32, signed=False), I8, x, "i4").tolist() == [255, 5]


@pytest.mark.skipif(not host().has_half_conversions, reason="this CPU cannot convert half floats")
def test_doubles_round_to_half_only_once():
    tie, nudge = 1 + 2.0**-11, 2.0**-40
    x = np.array([tie, tie + nudge, -tie - nudge, tie + 2.0**-10 - nudge, 1e300, -1e-300, np.inf, 65519.9999])
    with np.errstate(over="ignore"):
        assert mapped(lambda v: v.convert(F16), F64, x, "f2").tobytes() == x.astype("f2").tobytes()


def test_lanes_move():
    x = np.array([1.0, 2, 3, 4])
    got = mapped(lambda v: v.shuffle([3, 4, 1, 0], -v).insert(2, 9) + v.extract(1), F64, x, "f8")
    assert got.tolist() == [6, 1, 11, 3]


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("count", [0, 1, 3])
def test_masks_leave_other_lanes_alone(lanes, count):
    def emit(b, source, stored, loaded):
        vector, mask = F64.with_lanes(lanes), b.vector(I64, range(lanes)) < count
        b.masked_store(b.load(vector, source), stored, mask)
        b.store(b.masked_load(vector, source, mask), loaded)

    source, stored, loaded = np.arange(1.0, 5), np.full(4, -1.0), np.full(lanes, -1.0)
    run(emit, source, stored, loaded)
    on = min(lanes, count)
    assert stored.tolist() == [*source[:on], *[-1] * (4 - on)]
    assert loaded.tolist() == [*source[:on], *[0] * (lanes - on)]


def test_loops_carry_values_through_branches():
    def collatz_steps(b, start):
        def step(n, steps):
            return [*b.if_else((n & 1).eq(0), lambda: [n // 2], lambda: [3 * n + 1]), steps + 1]

        return b.while_loop(lambda n, _: n > 1, step, [start, b.constant(I64, 0)])[1]

    assert list(map(integer_function(collatz_steps), [1, 6, 27])) == [0, 8, 111]


def test_carried_values_update_together():
    def fibonacci(b, n):
        return b.for_range(0, n, 1, lambda _, x, y: [y, x + y], [n.like(0), n.like(1)])[0]

    assert list(map(integer_function(fibonacci), [-1, 0, 1, 10])) == [0, 0, 1, 55]


def test_a_loop_may_return_early():
    def position(b, wanted):
        primes = b.symbol(b.module.table(I64, [2, 3, 5, 7]))
        with b.loop(0, 4) as i, b.when(b.load(I64, primes.offset(i, I64)).eq(wanted), likely=False):
            b.ret(i)
        return -1

    assert list(map(integer_function(position), [2, 7, 4])) == [0, 3, -1]


def test_stack_space_in_a_loop_is_reserved_once():
    def total(b, n):
        def turn(i, total):
            slot = b.alloca(I64, 1024)
            b.atomic_store(i, slot)
            return [total + b.atomic_load(I64, slot)]

        return b.for_range(0, n, 1, turn, [n.like(0)])[0]

    assert integer_function(total)(100_000) == sum(range(100_000))


def test_values_are_shared_inward_but_not_outward():
    b = Module().function("main", VOID, [I64])
    (n,) = b.arguments
    outer = b.shared("outer", lambda: [n + 1])
    with b.loop(0, n):
        assert b.shared("outer", lambda: [n + 1]) is outer
        inner = b.shared("inner", lambda: [n + 2])
    assert b.shared("inner", lambda: [n + 2]) is not inner


def test_libm_is_called_for_each_lane():
    x = np.array([5.5, -7, 1e20])
    got = mapped(lambda v: v.builder.call_per_lane("fmod", v, v.like(3)), F64, x, "f8")
    assert got.tolist() == np.fmod(x, 3).tolist()


def test_mistakes_are_reported_while_building():
    b = Module().function("main", VOID, [I64, F64, I1, PTR])
    integer, real, flag, pointer = b.arguments
    with pytest.raises(TypeError, match="expected i64"):
        integer + real
    with pytest.raises(TypeError, match="not a constant"):
        integer * 0.5
    with pytest.raises(TypeError, match="run time"):
        bool(flag)
    with pytest.raises(TypeError, match="differ in type"):
        b.if_else(flag, lambda: [integer], lambda: [real])
    with pytest.raises(ValueError, match="no addresses"):
        pointer.eq(4096)
