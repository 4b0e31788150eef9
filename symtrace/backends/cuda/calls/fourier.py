"""Transforms over several axes. CuPy takes a size of -1 for one less than the axis has."""

from collections.abc import Callable
from typing import Any

import cupy
from numpy.lib.array_utils import normalize_axis_tuple

from symtrace.backends.cuda.calls.table import lowers


def _over_axes(name: str, usual_axes: Any) -> Callable[..., Any]:
    def transform(a: Any, s: Any = None, axes: Any = usual_axes, norm: Any = None) -> Any:
        if axes is None:
            axes = range(a.ndim) if s is None else range(-len(s), 0)
        axes = normalize_axis_tuple(axes, a.ndim)  # It refuses a repeated axis, on which CuPy differs too.
        if s is not None:
            s = tuple(a.shape[axis] if size == -1 else size for size, axis in zip(s, axes, strict=True))
        return getattr(cupy.fft, name)(a, s, axes, norm)

    return transform


for _stem in ("fft", "ifft", "rfft", "irfft"):
    lowers(f"fft.{_stem}2")(_over_axes(f"{_stem}2", (-2, -1)))
    lowers(f"fft.{_stem}n")(_over_axes(f"{_stem}n", None))
