"""Each of Python's scalar operations that machine code can do."""

from collections.abc import Callable

from symtrace.backends.native.codegen import operators
from symtrace.backends.native.llvm.builder import I64, Value
from symtrace.backends.native.loops.numbers import HIGHEST, LOWEST, REGISTERS, Number, Numbers, Operation
from symtrace.loops.ir.expressions import DOUBLE, INDEX
from symtrace.symbolic import operations as ops
from symtrace.symbolic.expressions import Expr, is_constant, postorder, type_of, value_of


def computes(expr: Expr) -> bool:
    """Whether `Numbers` can evaluate `expr`."""
    seen: set[Expr] = set()
    for part in postorder(expr, seen):
        if not _is_supported(part):
            return False
        seen.add(part)
    return True


def _is_supported(part: Expr) -> bool:
    if type_of(part) not in REGISTERS:
        return False
    if is_constant(part):
        return type_of(part) is not int or LOWEST <= value_of(part) <= HIGHEST
    if part.is_Pow:
        return bool(part.exp.is_Integer and 0 < part.exp < 64)
    if isinstance(part, ops.FloatMin | ops.FloatMax | ops.SameBits):
        return all(type_of(operand) is float for operand in part.args)
    return part.is_Symbol or part.is_Add or part.is_Mul or part.is_Relational or type(part) in OPERATIONS


def _on_ints(operation: Operation) -> Operation:
    return lambda numbers, *operands: operation(numbers, *map(numbers.whole, operands))


def _on_floats(operation: Callable[..., Value]) -> Operation:
    return lambda numbers, *operands: operation(numbers, *map(numbers.real, operands))


def _divided(numbers: Numbers, x: Number, y: Number, op: str) -> Number:
    if y.low <= 0 <= y.high:
        numbers.nonzero(y.value)
    if y.low < 0:
        x = numbers.within(x, LOWEST + 1, HIGHEST)
    if y.low == y.high > 0 and y.low.bit_count() == 1:
        result = x.value & (y.low - 1) if op == "remainder" else x.value >> (y.low.bit_length() - 1)
    elif x.low >= 0 and y.low >= 0 and y.value.type.lanes == 1:  # An idle lane may hold a zero.
        result = x.value.binary("urem" if op == "remainder" else "udiv", y.value)
    else:
        result = operators.apply(op, INDEX, [x.value, y.value])
    if y.low < 0:
        return Number(result)
    return Number(result, 0, y.high) if op == "remainder" else Number(result, min(x.low, 0), max(x.high, 0))


def _select(numbers: Numbers, x: Number, condition: Number, y: Number) -> Number:
    x, y, holds = numbers.whole(x), numbers.whole(y), numbers.truth(condition)
    if holds.is_true:
        return x
    return Number(holds.select(x.value, y.value), min(x.low, y.low), max(x.high, y.high))


def _extreme(choose: Callable[[int, int], int]) -> Operation:
    return _on_ints(
        lambda _, x, y: Number(
            x.value.intrinsic(f"s{choose.__name__}", y.value), choose(x.low, y.low), choose(x.high, y.high)
        )
    )


def _power(numbers: Numbers, x: Number, y: Number) -> Number:
    exponent = numbers.within(y, 0, 64).value.extract(0)  # All lanes have the same.

    def iteration(_: Value, product: Value) -> list[Value]:
        return [numbers.multiply(Number(product), x).value]

    return Number(numbers.builder.for_range(0, exponent, 1, iteration, [x.value.like(1)])[0])


def _shift_left(numbers: Numbers, x: Number, y: Number) -> Number:
    count = numbers.within(y, 0, 62).value
    return numbers.multiply(x, Number(count.like(1) << count, 1, 2**62))


def _shift_right(numbers: Numbers, x: Number, y: Number) -> Number:
    count = numbers.within(y, 0, HIGHEST).value.intrinsic("smin", 63)
    return Number(x.value >> count, min(x.low, 0), max(x.high, 0))


def _to_int(rounding: str) -> Operation:
    def convert(numbers: Numbers, x: Number) -> Number | Value:
        if not x.value.type.is_float:
            return x
        numbers.leave_if(~(abs(x.value) < 2.0**63))
        return x.value.intrinsic(rounding).convert(I64)

    return convert


def _true_divide(numbers: Numbers, x: Number, y: Number) -> Value:
    """Python divides two ints exactly, and rounds once."""
    real = numbers.real if x.value.type.is_float or y.value.type.is_float else numbers.exactly_real
    return real(x) / numbers.nonzero(real(y))


def _libm(name: str) -> Operation:
    """Python calls the same function. It has cases of its own only for what is not finite."""

    def call(numbers: Numbers, *operands: Value) -> Value:
        if len(operands) > 1:
            return numbers.finite(numbers.builder.call_per_lane(name, *map(numbers.finite, operands)))
        (x,) = operands
        result = x.intrinsic("sqrt") if name == "sqrt" else numbers.builder.call_per_lane(name, x)
        return numbers.finite(result)

    return _on_floats(call)


def _is_complex(numbers: Numbers, x: Number, y: Number) -> Number:
    _libm("pow")(numbers, x, y)
    return numbers.constant(False)


def _float_comparison(sign: str) -> Operation:
    return lambda numbers, x, y: numbers.compare(sign, x, y)


def _ufunc(name: str) -> Operation:
    return _on_floats(lambda _, *operands: operators.apply(name, DOUBLE, operands))


def _float_division(name: str) -> Operation:
    return _on_floats(lambda numbers, x, y: operators.apply(name, DOUBLE, [x, numbers.nonzero(y)]))


_FROM_LIBM = {
    1: "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh erf erfc",
    2: "pow atan2 fmod",
}

OPERATIONS: dict[type, Operation] = {
    ops.FloorDiv: _on_ints(lambda numbers, x, y: _divided(numbers, x, y, "floor_divide")),
    ops.Mod: _on_ints(lambda numbers, x, y: _divided(numbers, x, y, "remainder")),
    ops.Min: _extreme(min),
    ops.Max: _extreme(max),
    ops.Select: _select,
    ops.IntAdd: Numbers.add,
    ops.IntMul: Numbers.multiply,
    ops.IntPow: _on_ints(_power),
    ops.IntAbs: lambda numbers, x: Number(abs(numbers.within(x, LOWEST + 1, HIGHEST).value), 0),
    ops.BitAnd: _on_ints(lambda _, x, y: x.value & y.value),
    ops.BitOr: _on_ints(lambda _, x, y: x.value | y.value),
    ops.BitXor: _on_ints(lambda _, x, y: x.value ^ y.value),
    ops.LeftShift: _on_ints(_shift_left),
    ops.RightShift: _on_ints(_shift_right),
    ops.FloatAdd: _ufunc("add"),
    ops.FloatSub: _ufunc("subtract"),
    ops.FloatMul: _ufunc("multiply"),
    ops.FloatNeg: _ufunc("negative"),
    ops.FloatAbs: _ufunc("absolute"),
    ops.TrueDiv: _true_divide,
    ops.FloatFloorDiv: _float_division("floor_divide"),
    ops.FloatMod: _float_division("remainder"),
    ops.FloatPow: _libm("pow"),
    ops.PowerIsComplex: _is_complex,
    ops.FloatMin: _on_floats(lambda _, x, y: (y < x).select(y, x)),
    ops.FloatMax: _on_floats(lambda _, x, y: (y > x).select(y, x)),
    ops.ToFloat: Numbers.real,
    ops.ToInt: _to_int("trunc"),
    ops.Round: _to_int("rint"),
    ops.Not: lambda numbers, x: ~numbers.truth(x),
    ops.And: lambda numbers, x, y: numbers.truth(x) & numbers.truth(y),
    ops.Or: lambda numbers, x, y: numbers.truth(x) | numbers.truth(y),
    ops.Xor: lambda numbers, x, y: numbers.truth(x) ^ numbers.truth(y),
    ops.SameBits: _on_floats(lambda _, x, y: x.bitcast(x.type.as_integer).eq(y.bitcast(y.type.as_integer))),
    ops.FitsInt64: lambda numbers, _: numbers.constant(True),
    **{operation: _float_comparison(sign) for sign, operation in ops.FLOAT_COMPARISONS.items()},
    **{ops.MATH[name, 1]: _to_int(name) for name in ("floor", "ceil", "trunc")},
    **{ops.MATH[name, 1]: _ufunc(name) for name in ("isnan", "isinf", "isfinite", "fabs")},
    **{ops.MATH[name, count]: _libm(name) for count, names in _FROM_LIBM.items() for name in names.split()},
    ops.MATH["copysign", 2]: _ufunc("copysign"),
}
