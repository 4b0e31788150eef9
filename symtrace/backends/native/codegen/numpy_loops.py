"""Calls the inner loops of NumPy's and SciPy's own ufuncs, for their very bits, or for BLAS and LAPACK."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from numpy.linalg import _umath_linalg

from symtrace.backends.native.llvm.builder import I32, I64, PTR, Value
from symtrace.backends.native.llvm.capsules import capsule_pointer
from symtrace.backends.native.vectormath import FUNCTIONS
from symtrace.loops.ir.expressions import DType
from symtrace.threads.uninterruptible import imported

_CAPSULE = b"numpy_1.24_ufunc_call_info"  # It holds the loop, its context and its data.

_FLOATS: tuple[DType, ...] = np.dtype("f4"), np.dtype("f8")
BLAS_DTYPES: tuple[DType, ...] = *_FLOATS, np.dtype("c8"), np.dtype("c16")
_FACTORISATIONS = "inv", "det", "cholesky_lo", "solve", "solve1"


def call(name: str, *operands: Value) -> Value:
    """The ufunc `name`, on operands of one type."""
    builder, type = operands[0].builder, operands[0].type
    arrays = [*(_array_of([operand]) for operand in operands), builder.alloca(type, 2)]
    count, stride = (builder.constant(I64, number) for number in (type.lanes, type.scalar.itemsize))
    run(name, np.dtype(f"f{type.bits // 8}"), arrays, [count], [stride] * len(arrays))
    return builder.load(type, arrays[-1])


def run(
    name: str, dtype: DType, data: Sequence[Value], sizes: Sequence[Value], strides: Sequence[Value]
) -> None:
    """The inner loop itself, with the arguments that NumPy gives it. It does not need the GIL."""
    builder = data[0].builder
    info = builder.symbol(_symbol(name, dtype))
    loop, context, own = (builder.load(PTR, info.offset(field, PTR)) for field in range(3))
    builder.call(loop, I32, [context, *map(_array_of, (data, sizes, strides)), own])


def _array_of(items: Sequence[Value]) -> Value:
    # With room to spare, since NumPy takes arrays that touch to overlap, and then uses other code.
    builder = items[0].builder
    memory = builder.alloca(items[0].type, len(items) + 1)
    for position, item in enumerate(items):
        builder.store(item, memory.offset(position, item.type))
    return memory


def _symbol(name: str, dtype: DType) -> str:
    return f"symtrace_{name}_{dtype.name}"


@cache  # The capsule owns what it points to.
def _capsule(name: str, dtype: DType) -> object:
    ufunc = getattr(_umath_linalg if name in _FACTORISATIONS else np, name, None)
    ufunc = ufunc or getattr(imported("scipy.special"), name)
    _, capsule = ufunc._resolve_dtypes_and_context((dtype,) * ufunc.nargs)
    ufunc._get_strided_loop(capsule)
    return capsule


def _address(name: str, dtype: DType) -> int:
    return int(capsule_pointer(_capsule(name, dtype), _CAPSULE))


SYMBOLS: dict[str, Callable[[], int]] = {
    _symbol(name, dtype): partial(_address, name, dtype)
    for name in (*FUNCTIONS, *_FACTORISATIONS, "matmul")
    for dtype in (BLAS_DTYPES if name == "matmul" else _FLOATS)
}
"""What the loader has to be told of."""
