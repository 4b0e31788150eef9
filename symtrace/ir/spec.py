"""Spec: an array's shape and dtype, with no data."""

import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from symtrace.symbolic.expressions import is_expr
from symtrace.symbolic.printing import python_text
from symtrace.symbolic.scalars import SymInt


class Spec:
    """Stands for an array with no data.

    A size is an int or a name. A name is a symbol, shared where it repeats, and `hints` may give it
    a value for deciding branches. In a graph's `.inputs` and `.outputs`, sizes are ints and sympy
    expressions; in an `infer` rule, ints and SymInts.

    >>> Spec(("batch", 768), "float32", hints={"batch": 8})
    Spec(('batch', 768), 'float32', hints={'batch': 8})
    """

    __slots__ = ("dtype", "hints", "scalar", "shape")

    def __init__(self, shape: Any, dtype: Any = "float64", hints: Mapping[str, int] | None = None) -> None:
        sizes = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else (shape,)
        self.shape: tuple[Any, ...] = tuple(map(_checked_size, sizes))
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.hints: dict[str, int] = {name: _checked_size(size) for name, size in (hints or {}).items()}
        self.scalar = False  # a NumPy scalar, as opposed to a 0-d array
        for name, size in self.hints.items():
            if name not in [size for size in self.shape if isinstance(size, str)]:
                raise ValueError(f"hints names {name!r}, which is not a size in {self.shape}")
            if not isinstance(size, int):
                raise TypeError(f"the hint for {name!r} must be an int, not {size!r}")

    @classmethod
    def of(cls, shape: Iterable[Any], dtype: np.dtype[Any], scalar: bool = False) -> "Spec":
        """A Spec from parts that are already valid."""
        spec = object.__new__(cls)
        if (
            scalar and not dtype.isnative and dtype.kind != "V"
        ):  # A NumPy scalar has the machine's byte order.
            dtype = dtype.newbyteorder("=")
        spec.shape, spec.dtype, spec.scalar, spec.hints = tuple(shape), dtype, scalar, {}
        return spec

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def _key(self) -> tuple[Any, ...]:
        sizes = (size.expr if isinstance(size, SymInt) else size for size in self.shape)
        return tuple(size.name if is_expr(size) and size.is_Symbol else size for size in sizes), self.dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        hints = f", hints={self.hints}" if self.hints else ""
        return f"Spec({shape_text(self.shape, quote=True)}, {str(self.dtype)!r}{hints})"


def dtype_key(dtype: np.dtype[Any]) -> Any:
    """For a cache. NumPy's `==` overlooks metadata, and that int64 and longlong have different scalars."""
    return dtype, dtype.char, None if dtype.metadata is None else id(dtype)


def is_ordinary(dtype: np.dtype[Any]) -> bool:
    """Whether its name says all about it."""
    return dtype.metadata is None and not dtype.type.__name__.endswith("longlong")


def is_fixed(shape: Iterable[Any]) -> bool:
    """Whether every size is an int."""
    for size in shape:  # noqa: SIM110  (every array asks, and a generator takes three times as long)
        if type(size) is not int:
            return False
    return True


def size_text(size: Any) -> str:
    """A size as a person would write it. Never adds a guard."""
    size = size.expr if isinstance(size, SymInt) else size
    return python_text(size) if is_expr(size) else str(size)


def shape_text(shape: Iterable[Any], quote: bool = False) -> str:
    sizes = [repr(size) if quote and isinstance(size, str) else size_text(size) for size in shape]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def _checked_size(size: Any) -> Any:
    if isinstance(size, SymInt) or is_expr(size) or (isinstance(size, str) and size):
        return size
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"a size is an int or a name, not {size!r}")
    if size < 0:
        raise ValueError(f"a size cannot be negative: {size}. Use a name for a size that varies.")
    return operator.index(size)
