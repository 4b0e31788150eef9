"""Each elementwise op, on scalars or vectors, with NumPy's results. Booleans are `i1`."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, partial
from typing import cast

import numpy as np

from symtrace.backends.native.codegen import numpy_loops
from symtrace.backends.native.llvm.builder import F16, F32, F64, I1, Type, Value
from symtrace.backends.native.llvm.host import host
from symtrace.backends.native.vectormath import FUNCTIONS
from symtrace.backends.native.vectormath.arithmetic import mul_add
from symtrace.loops.ir.expressions import Apply, Const, DType, Expr, only_marks
from symtrace.loops.ir.splitting import COMPLEX_OPS, HALF, HALF_OPS, SINGLE

Operator = Callable[..., Value]


def register_type(dtype: DType) -> Type:
    return I1 if dtype.kind == "b" else memory_type(dtype)


def memory_type(dtype: DType) -> Type:
    """A float16 is held as its bits, which only `convert` looks into."""
    if dtype.char in "fd":
        return F32 if dtype.itemsize == 4 else F64
    return Type(f"i{8 * dtype.itemsize}")


def supports(op: str, dtype: DType) -> bool:
    """Whether the ufunc `op` can run on operands of `dtype`, or kernels have the feature of that name."""
    if op in ("scan", "scatter", "einsum", "split", "interleave"):
        return dtype != HALF or host().has_half_conversions
    if op == "product":
        return dtype.kind in "iuf" and dtype != HALF
    if dtype.kind == "c" and op.startswith("numpy."):
        return _rounds_as_numpy(op.removeprefix("numpy."))
    return op in (HALF_OPS if dtype == HALF else COMPLEX_OPS if dtype.kind == "c" else _OPERATORS[dtype.kind])


@cache
def _rounds_as_numpy(op: str) -> bool:
    """Whether a complex op gives NumPy's bits. Its vector loops fuse products where the CPU can."""
    if op not in ("multiply", "square", "absolute"):
        return op not in ("divide", "exp")
    z = np.full(64, complex(1 + 2**-30, 1))
    return host().has_fma and bool(((z * z).real == 2**-29 + 2**-60).all())


def apply(op: str, dtype: DType, operands: Sequence[Value]) -> Value:
    """`dtype` is that of the operands, which all have the same lanes."""
    return _OPERATORS[dtype.kind][op](*operands)


def apply_any(expr: Apply, operands: Sequence[Value]) -> Value:
    """Like `apply`, for the ops that are not ufuncs too."""
    if only_marks(expr):
        return operands[0]
    if expr.op in ("where", "masked"):
        return operands[0].select(*operands[1:])
    if expr.op == "cast":
        return convert(operands[0], expr.operands[0].dtype, expr.dtype)
    if expr.op == "product":
        return operands[0] * operands[1]
    if expr.op == "fma":
        return mul_add(*operands)
    if expr.op == "libm.pow":  # NumPy's scalars call it, and not the ufunc's loop.
        return operands[0].builder.call_per_lane("powf" if expr.dtype.itemsize == 4 else "pow", *operands)
    if expr.op == "numpy.scalar_power":
        return _scalar_power(operands[0], operands[1], partial(numpy_loops.call, "power"))
    if expr.op.startswith("numpy."):
        return numpy_loops.call(expr.op.removeprefix("numpy."), *operands)
    if expr.op in ("maximum", "minimum") and expr.dtype.kind == "f" and _is_a_number(expr.operands[1]):
        x, bound = operands  # This form passes on a NaN in `x` with no test of its own.
        return (x <= bound if expr.op == "maximum" else x >= bound).select(bound, x)
    if divides_whole_numbers(expr):
        return whole_quotient(operands[0], cast(Const, expr.operands[1]))
    return apply(expr.op, expr.operands[0].dtype, operands)


def _is_a_number(expr: Expr) -> bool:
    return isinstance(expr, Const) and not math.isnan(expr.value)


def convert(value: Value, source: DType, target: DType) -> Value:
    if source == HALF:
        return convert(value.bitcast(F16.with_lanes(value.type.lanes)).convert(F32), SINGLE, target)
    if target == HALF:
        half = (value if source.kind == "f" else convert(value, source, SINGLE)).convert(F16)
        return half.bitcast(half.type.as_integer)
    if target.kind == "b":
        return value.ne(0)
    element = register_type(target)
    if source.kind == "f" and target.kind != "f" and (target.itemsize < 4 or target.kind == "u"):
        # Go through a wider signed integer, as C compilers do, so that -1.0 wraps as it does in NumPy.
        wide = value.convert(Type("i32" if target.itemsize < 4 else "i64"))
        if target.itemsize == 8:
            return (value < 0).select(wide, value.convert(element, signed=False))
        return wide.convert(element)
    return value.convert(element, signed=(target if source.kind == "f" else source).kind != "u")


def divides_whole_numbers(expr: Apply) -> bool:
    """Whether it divides converted integers by a small whole constant, as in `image / 255`."""
    if expr.op != "divide" or not host().has_fma:
        return False
    x, y = expr.operands
    is_whole = isinstance(x, Apply) and x.op == "cast" and x.operands[0].dtype.kind != "f"
    return is_whole and isinstance(y, Const) and 0 < y.value < 2**16 and y.value.is_integer()


def whole_quotient(x: Value, divisor: Const) -> Value:
    """The bits of a division, from two products with the reciprocal in twice the precision.

    With p digits, these are within 2 ** (2 - 2p) of the quotient, relatively. That is never closer than
    2 ** (-1 - p) / divisor to a point halfway between two floats, so both round alike.
    """
    rounded, reciprocal = divisor.dtype.type, 1 / Fraction(divisor.value)
    high = float(rounded(reciprocal))
    low = float(rounded(reciprocal - Fraction(high)))
    return x.intrinsic("fma", x.like(high), x * low)


def _always(truth: bool) -> Operator:
    return lambda x: x.builder.constant(x.type.mask, truth)


def _intrinsic(name: str) -> Operator:
    return lambda x, *others: x.intrinsic(name, *others)


def _comparisons(*predicates: str) -> dict[str, Operator]:
    def comparison(predicate: str) -> Operator:
        return lambda x, y: x.compare(predicate, y)

    names = "less", "less_equal", "greater", "greater_equal"
    return dict(zip(names, map(comparison, predicates), strict=True))


def _same(x: Value) -> Value:
    return x


def _fmod(x: Value, y: Value) -> Value:
    """C's `fmod`, apart from the sign of a zero."""

    def from_libm() -> list[Value]:
        return [x.builder.call_per_lane("fmodf" if x.type.bits == 32 else "fmod", x, y)]

    if not host().has_fma:
        return from_libm()[0]
    # While the quotient's digits fit, it is right or one too large, and the fused product is exact.
    size, divisor = abs(x), abs(y)
    quotient = (size / divisor).intrinsic("trunc")
    rest = (-quotient).intrinsic("fma", divisor, size)
    rest = (rest < 0).select(rest + divisor, rest).intrinsic("copysign", x)
    exact = (quotient < 2.0 ** (23 if x.type.bits == 32 else 52)) & (divisor < math.inf)
    return x.builder.if_else(exact.all(), lambda: [rest], from_libm, likely=True)[0]


def _float_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Python's: the remainder takes the divisor's sign, and the quotient is a whole number."""
    remainder = _fmod(x, y)
    quotient = (x - remainder) / y
    wrong_side = remainder.ne(0) & ((y < 0) ^ (remainder < 0))
    quotient = wrong_side.select(quotient - 1, quotient)
    remainder = wrong_side.select(remainder + y, remainder)
    whole = quotient.intrinsic("floor")
    whole = (quotient - whole > 0.5).select(whole + 1, whole)
    zero, ratio = x.like(0), x / y
    whole = quotient.eq(0).select(zero.intrinsic("copysign", ratio), whole)
    return y.eq(0).select(ratio, whole), remainder.eq(0).select(zero.intrinsic("copysign", y), remainder)


def _scalar_power(x: Value, exponent: Value, power: Operator = FUNCTIONS["power"]) -> Value:
    """NumPy's `power` when the exponent is one number: it squares, inverts or takes the square root."""
    first, choose = exponent.extract(0), x.builder.if_else

    def root_or_power() -> list[Value]:
        return choose(first.eq(0.5), lambda: [x.intrinsic("sqrt")], lambda: [power(x, exponent)])

    def unless_square() -> list[Value]:
        return choose(first.eq(-1), lambda: [1 / x], root_or_power)

    return choose(first.eq(2), lambda: [x * x], unless_square)[0]


def _truncated_quotient(x: Value, y: Value, signed: bool) -> Value:
    """Doubles divide in vectors, and exactly enough for 32 bits. LLVM multiplies for a constant."""
    if x.type.bits <= 32 and y.text.startswith("%"):
        quotient = x.convert(F64, signed=signed) / y.convert(F64, signed=signed)
        return quotient.convert(x.type, signed=signed)
    return x.binary("sdiv" if signed else "udiv", y)


def _safe_divisor(y: Value, unsafe: Value) -> Value:
    if not y.text.startswith("%") and y.text not in (y.like(0).text, y.like(-1).text):
        return y
    return unsafe.select(1, y)


def _signed_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Dividing by 0 gives 0, and the lowest integer by -1 wraps. The processor would trap on both."""
    trivial = y.eq(0) | y.eq(-1)
    divisor = _safe_divisor(y, trivial)
    quotient = _truncated_quotient(x, divisor, signed=True)
    remainder = x - quotient * divisor
    wrong_side = remainder.ne(0) & ((remainder ^ y) < 0)
    quotient = trivial.select(x * y, wrong_side.select(quotient - 1, quotient))
    return quotient, wrong_side.select(remainder + y, remainder)


def _signed_remainder(x: Value, y: Value) -> Value:
    """No vector divides 64-bit integers, and a periodic index is seldom more than a period out."""
    if x.type.bits < 64 or not y.text.startswith("%"):
        return _signed_divmod(x, y)[1]
    near = (x < 0).select(x + y, (x >= y).select(x - y, x))
    is_found = ((near >= 0) & (near < y)).all()
    return x.builder.if_else(is_found, lambda: [near], lambda: [_signed_divmod(x, y)[1]])[0]


def _unsigned_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    divisor = _safe_divisor(y, y.eq(0))
    quotient = _truncated_quotient(x, divisor, signed=False)
    return y.eq(0).select(0, quotient), x - quotient * divisor


def _shift(opcode: str) -> Operator:
    """A shift by the width or more, or by a negative count, moves every bit out."""

    def shift(x: Value, count: Value) -> Value:
        within = count.compare("ult", x.type.bits)
        shifted = x.binary(opcode, within.select(count, x.type.bits - 1))
        return shifted if opcode == "ashr" else within.select(shifted, 0)

    return shift


_ANY: dict[str, Operator] = {
    "equal": Value.eq,
    "not_equal": Value.ne,
    "logical_and": lambda x, y: x.ne(0) & y.ne(0),
    "logical_or": lambda x, y: x.ne(0) | y.ne(0),
    "logical_xor": lambda x, y: x.ne(0) ^ y.ne(0),
    "logical_not": lambda x: x.eq(0),
}

_NUMBER: dict[str, Operator] = {
    **_ANY,
    "add": Value.__add__,
    "subtract": Value.__sub__,
    "multiply": Value.__mul__,
    "negative": Value.__neg__,
    "positive": _same,
    "conjugate": _same,
    "square": lambda x: x * x,
}

_BITS: dict[str, Operator] = {
    "bitwise_and": Value.__and__,
    "bitwise_or": Value.__or__,
    "bitwise_xor": Value.__xor__,
    "invert": Value.__invert__,
    "isnan": _always(False),
    "isinf": _always(False),
    "isfinite": _always(True),
    **dict.fromkeys(["floor", "ceil", "trunc"], _same),
}

_BOOLEAN: dict[str, Operator] = {
    **_ANY,
    **_BITS,
    **_comparisons("ult", "ule", "ugt", "uge"),
    **dict.fromkeys(["add", "maximum", "fmax"], _BITS["bitwise_or"]),
    **dict.fromkeys(["multiply", "minimum", "fmin"], _BITS["bitwise_and"]),
    "absolute": _same,
}

_SIGNED: dict[str, Operator] = {
    **_NUMBER,
    **_BITS,
    **_comparisons("slt", "sle", "sgt", "sge"),
    **dict.fromkeys(["maximum", "fmax"], _intrinsic("smax")),
    **dict.fromkeys(["minimum", "fmin"], _intrinsic("smin")),
    "absolute": abs,
    "sign": lambda x: x.intrinsic("smin", 1).intrinsic("smax", -1),
    "floor_divide": lambda x, y: _signed_divmod(x, y)[0],
    "remainder": _signed_remainder,
    "left_shift": _shift("shl"),
    "right_shift": _shift("ashr"),
}

_UNSIGNED: dict[str, Operator] = {
    **_NUMBER,
    **_BITS,
    **_comparisons("ult", "ule", "ugt", "uge"),
    **dict.fromkeys(["maximum", "fmax"], _intrinsic("umax")),
    **dict.fromkeys(["minimum", "fmin"], _intrinsic("umin")),
    "absolute": _same,
    "sign": lambda x: x.intrinsic("umin", 1),
    "floor_divide": lambda x, y: _unsigned_divmod(x, y)[0],
    "remainder": lambda x, y: _unsigned_divmod(x, y)[1],
    "left_shift": _shift("shl"),
    "right_shift": _shift("lshr"),
}

_FLOAT: dict[str, Operator] = {
    **FUNCTIONS,
    **_NUMBER,
    **_comparisons("olt", "ole", "ogt", "oge"),
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fabs")},
    "divide": Value.__truediv__,
    "reciprocal": lambda x: 1 / x,
    "absolute": abs,
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x.eq(0).select(0, x))),
    # `x > y ? x : y` is one instruction, and gives y if either is NaN.
    "maximum": lambda x, y: x.is_nan().select(x, (x > y).select(x, y)),
    "minimum": lambda x, y: x.is_nan().select(x, (x < y).select(x, y)),
    "fmax": lambda x, y: y.is_nan().select(x, (x > y).select(x, y)),
    "fmin": lambda x, y: y.is_nan().select(x, (x < y).select(x, y)),
    "isnan": Value.is_nan,
    "isinf": lambda x: abs(x).eq(math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
    "signbit": lambda x: x.bitcast(x.type.as_integer) < 0,
    "floor_divide": lambda x, y: _float_divmod(x, y)[0],
    "remainder": lambda x, y: _float_divmod(x, y)[1],
    "scalar_power": _scalar_power,
}

_OPERATORS = {"b": _BOOLEAN, "i": _SIGNED, "u": _UNSIGNED, "f": _FLOAT}
