"""Types, constants and operations as CUDA C. `operators.cuh` defines what they name."""

import math

import numpy as np

from symtrace.loops.ir.expressions import Apply, Const, DType, only_marks
from symtrace.loops.ir.splitting import COMPLEX_OPS, HALF, HALF_OPS

_ANY = """add multiply absolute maximum minimum fmax fmin floor ceil trunc isnan isinf isfinite equal
    not_equal less less_equal greater greater_equal logical_and logical_or logical_xor logical_not"""
_BITS = "bitwise_and bitwise_or bitwise_xor invert"
_NUMBER = "subtract negative positive conjugate square sign floor_divide remainder"
_FLOAT = """divide reciprocal sqrt cbrt hypot power scalar_power rint fabs copysign signbit exp exp2 expm1
    log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh erf
    erfc expit"""
_INTEGER = f"{_ANY} {_BITS} {_NUMBER} left_shift right_shift"
_OPERATORS = {
    kind: frozenset(names.split())
    for kind, names in zip(
        "biuf", [f"{_ANY} {_BITS}", _INTEGER, _INTEGER, f"{_ANY} {_NUMBER} {_FLOAT}"], strict=True
    )
}


def supports(op: str, dtype: DType) -> bool:
    """Whether the ufunc `op` can run on operands of `dtype`, or kernels have the feature of that name."""
    if op in ("split", "product"):  # CuPy multiplies matrices of integers by tiles, which kernels do not.
        return op == "split" or dtype.char in "fd"
    return op in (HALF_OPS if dtype == HALF else COMPLEX_OPS if dtype.kind == "c" else _OPERATORS[dtype.kind])


def memory_type(dtype: DType) -> str:
    """Any byte but zero is true in NumPy, which a C++ `bool` does not allow."""
    return "uint8" if dtype.kind == "b" else dtype.name


def literal(constant: Const) -> str:
    dtype = constant.dtype
    if dtype.kind != "f":
        value = constant.value
        return f"{dtype.name}({value if abs(value) < 2**31 else f'{value % 2**64:#x}ull'})"
    with np.errstate(over="ignore"):
        number = dtype.type(constant.value)
    if math.isfinite(number):
        return repr(float(number)) + "f" * (dtype.itemsize == 4)
    return f"from_bits<{dtype.name}>(uint{8 * dtype.itemsize}({number.view(f'u{dtype.itemsize}'):#x}))"


def applied(expr: Apply, operands: list[str]) -> str:
    if only_marks(expr):
        return operands[0]
    if expr.op in ("where", "masked"):
        return "{} ? {} : {}".format(*operands)
    return f"np::{f'cast<{expr.dtype.name}>' if expr.op == 'cast' else expr.op}({', '.join(operands)})"
