"""Complex arrays, as pairs of real tensors. No runtime computes in ONNX's own complex types."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import NoForm, Tensor


@dataclass(frozen=True, eq=False)
class Pair:
    real: Tensor
    imag: Tensor

    @property
    def parts(self) -> tuple[Tensor, Tensor]:
        return self.real, self.imag

    def map(self, function: Callable[[Tensor], Any]) -> "Pair":
        return Pair(function(self.real), function(self.imag))

    def size(self, axis: int) -> Any:
        return self.real.size(axis)

    def conjugate(self) -> "Pair":
        return Pair(self.real, -self.imag)

    def __add__(self, other: "Pair") -> "Pair":
        return Pair(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Pair") -> "Pair":
        return Pair(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> "Pair":
        return self.map(Tensor.__neg__)

    def __mul__(self, other: "Pair") -> "Pair":
        return product(Tensor.__mul__, self, other)

    def __truediv__(self, other: "Pair") -> "Pair":
        """By Smith's method, as NumPy does it, which squares no part of the divisor."""
        (a, b), (c, d) = self.parts, other.parts
        is_wide = abs(c) >= abs(d)
        large, small = t.where(is_wide, c, d), t.where(is_wide, d, c)
        ratio = small / large
        scale = 1 / (large + small * ratio)
        real = t.where(is_wide, a + b * ratio, a * ratio + b) * scale
        imag = t.where(is_wide, b - a * ratio, b * ratio - a) * scale
        by_zero = c.equals(0) & d.equals(0)
        return Pair(t.where(by_zero, a / abs(c), real), t.where(by_zero, b / abs(c), imag))


def product(multiply: Callable[[Tensor, Tensor], Tensor], x: Pair, y: Pair) -> Pair:
    (a, b), (c, d) = x.parts, y.parts
    return Pair(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


def is_complex(operand: Any) -> bool:
    if isinstance(operand, np.ndarray | np.generic):
        return operand.dtype.kind == "c"
    return isinstance(operand, Pair | complex)


def part_dtype(dtype: Any) -> np.dtype[Any]:
    part: np.dtype[Any] = np.finfo(dtype).dtype
    return part


def as_pair(value: Any, dtype: Any) -> Pair:
    """`np.asarray(value, dtype)`, for a complex dtype."""
    part = part_dtype(dtype)
    if isinstance(value, Pair):
        return value.map(lambda x: t.cast(x, part))
    if isinstance(value, Tensor):
        return Pair(real := t.cast(value, part), t.full_like(real, 0, part))
    if isinstance(value, list | tuple) and value:
        rows = [as_pair(item, dtype).map(lambda x: t.unsqueeze(x, [0])) for item in value]
        return Pair(t.concat([row.real for row in rows], 0), t.concat([row.imag for row in rows], 0))
    try:
        array = np.asarray(value, dtype)
    except (TypeError, ValueError):
        raise NoForm("not with these arguments") from None
    return Pair(t.array(array.real.copy()), t.array(array.imag.copy()))


def flattened(items: Iterable[Any]) -> list[Tensor]:
    """For what goes into and out of a subgraph."""
    return [part for item in items for part in (item.parts if isinstance(item, Pair) else [item])]


def regrouped(tensors: Iterable[Tensor], are_complex: Sequence[bool]) -> list[Any]:
    rest = iter(tensors)
    return [Pair(next(rest), next(rest)) if is_pair else next(rest) for is_pair in are_complex]
