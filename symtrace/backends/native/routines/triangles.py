"""Solves with a triangular matrix by halves. LAPACK would factorise it first, as if it were full."""

from typing import Any

import numpy as np

from symtrace.backends.native.routines.kernels import NDArray

_BLOCK = 48  # rows that LAPACK takes at once


def _is_lower(a: Any) -> bool | None:
    """None unless it is one large triangle."""
    if type(a) is not np.ndarray or a.ndim != 2 or a.dtype.char not in "dD" or len(a) <= 2 * _BLOCK:
        return None
    if a.shape[0] != a.shape[1] or (a[0, 1] and a[1, 0]):
        return None
    return True if _is_clear_above(a) else False if _is_clear_above(a.T) else None


def _is_clear_above(a: NDArray) -> bool:
    strips = (a[first : first + _BLOCK, first:] for first in range(0, len(a), _BLOCK))
    return not any(strip[:, _BLOCK:].any() or np.triu(strip[:, :_BLOCK], 1).any() for strip in strips)


def _halves(size: int, is_lower: bool) -> tuple[slice, slice]:
    """The rows that can be solved first, and the others."""
    top, bottom = slice(size // 2), slice(size // 2, None)
    return (top, bottom) if is_lower else (bottom, top)


def _solve_in_place(a: NDArray, x: NDArray, is_lower: bool) -> None:
    if len(a) <= _BLOCK:
        x[...] = np.linalg.solve(a, x)
        return
    first, rest = _halves(len(a), is_lower)
    _solve_in_place(a[first, first], x[first], is_lower)
    x[rest] -= a[rest, first] @ x[first]
    _solve_in_place(a[rest, rest], x[rest], is_lower)


def _invert(a: NDArray, out: NDArray, is_lower: bool) -> None:
    if len(a) <= _BLOCK:
        out[...] = np.linalg.inv(a)
        return
    first, rest = _halves(len(a), is_lower)
    _invert(a[first, first], out[first, first], is_lower)
    _invert(a[rest, rest], out[rest, rest], is_lower)
    out[rest, first] = -(out[rest, rest] @ (a[rest, first] @ out[first, first]))


def solve(a: Any, b: Any) -> NDArray | None:
    if type(b) is not np.ndarray or b.ndim not in (1, 2) or (is_lower := _is_lower(a)) is None:
        return None
    if len(b) != len(a) or b.dtype != a.dtype:
        return None
    _solve_in_place(a, x := b.copy(), is_lower)
    return x


def inv(a: Any) -> NDArray | None:
    if (is_lower := _is_lower(a)) is None:
        return None
    _invert(a, out := np.zeros(a.shape, a.dtype), is_lower)
    return out
