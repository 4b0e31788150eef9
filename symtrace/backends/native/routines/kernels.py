"""What routines write their kernels with."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from symtrace.backends.native.dispatch import compiled
from symtrace.loops.ir.expressions import Argument, Array, DType
from symtrace.loops.ir.kernel import Kernel

NDArray: TypeAlias = np.ndarray[Any, Any]

LARGE = 1 << 15
"""Elements from which a routine repays its own work in Python."""


def is_large(array: Any) -> bool:
    return type(array) is np.ndarray and array.size >= LARGE and array.flags.c_contiguous


def is_plain(array: Any, codes: str) -> bool:
    return array.dtype.char in codes and array.dtype.isnative and array.dtype.metadata is None


def vectors(dtypes: Sequence[DType], lengths: str) -> tuple[Array, ...]:
    """A kernel's arrays. Those with the same letter in `lengths` are equally long."""
    pairs = enumerate(zip(dtypes, lengths, strict=True))
    return tuple(Array(place, dtype, [Argument(length)]) for place, (dtype, length) in pairs)


def launcher(kernel: Kernel) -> Callable[..., None]:
    variants = compiled(kernel)
    return lambda *arguments: variants.entry(arguments)(*arguments)
