"""Calls the inner loops of NumPy's and SciPy's own ufuncs, for results that must have their very bits."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from symtrace.backends.native.llvm.builder import I32, I64, PTR, Value
from symtrace.backends.native.llvm.capsules import capsule_pointer
from symtrace.backends.native.vectormath import FUNCTIONS
from symtrace.threads.uninterruptible import imported

_CAPSULE = b"numpy_1.24_ufunc_call_info"  # It holds the loop, its context and its data.


def call(name: str, *operands: Value) -> Value:
    """The ufunc `name`, on operands of one type."""
    builder, type = operands[0].builder, operands[0].type

    def array_of(items: list[Value]) -> Value:
        # With room to spare, since NumPy takes arrays that touch to overlap, and then uses other code.
        memory = builder.alloca(items[0].type, len(items) + 1)
        for position, item in enumerate(items):
            builder.store(item, memory.offset(position, item.type))
        return memory

    arrays = [*(array_of([operand]) for operand in operands), builder.alloca(type, 2)]
    count, stride = (builder.constant(I64, number) for number in (type.lanes, type.scalar.itemsize))
    info = builder.symbol(_symbol(name, type.bits))
    loop, context, data = (builder.load(PTR, info.offset(field, PTR)) for field in range(3))
    builder.call(loop, I32, [context, *map(array_of, (arrays, [count], [stride] * len(arrays))), data])
    return builder.load(type, arrays[-1])


def _symbol(name: str, bits: int) -> str:
    return f"symtrace_{name}_{bits}"


@cache  # The capsule owns what it points to.
def _capsule(name: str, bits: int) -> object:
    ufunc = getattr(np, name, None) or getattr(imported("scipy.special"), name)
    _, capsule = ufunc._resolve_dtypes_and_context((np.dtype(f"f{bits // 8}"),) * ufunc.nargs)
    ufunc._get_strided_loop(capsule)
    return capsule


def _address(name: str, bits: int) -> int:
    return int(capsule_pointer(_capsule(name, bits), _CAPSULE))


SYMBOLS: dict[str, Callable[[], int]] = {
    _symbol(name, bits): partial(_address, name, bits) for name in FUNCTIONS for bits in (32, 64)
}
"""What the loader has to be told of."""
