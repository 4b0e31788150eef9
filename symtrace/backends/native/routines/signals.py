"""Convolution of a long signal with a short one."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from symtrace.backends.native.routines.kernels import NDArray, is_large, is_plain, launcher, vectors
from symtrace.loops.ir.expressions import Apply, DType, Load, Reduce, Var, affine
from symtrace.loops.ir.kernel import Kernel, Stage, Store


@cache
def _sliding(dtype: DType) -> Callable[..., None]:
    arrays = signal, taps, out = vectors([dtype] * 3, "nmk")
    place, tap = Var(0, out.shape[0]), Var("tap", taps.shape[0])
    term = Apply("product", dtype, Load(signal, [affine([(place, 1), (tap, 1)])]), Load(taps, [tap]))
    return launcher(
        Kernel((place,), (Stage((), (Store(Load(out, [place]), Reduce("add", [tap], term)),)),), arrays)
    )


def correlate(a: Any, v: Any, mode: Any = "valid") -> NDArray | None:
    if not is_large(a) or a.ndim != 1 or (v := np.asarray(v)).ndim != 1 or not 1 < len(v) <= len(a) // 8:
        return None
    if not (is_plain(a, "fd") and is_plain(v, "fd")) or mode not in ("full", "same", "valid"):
        return None
    # NumPy makes the two ends, where the signals overlap in part.
    dtype, inside = np.result_type(a, v), len(a) - len(v) + 1
    head, tail = (np.correlate(end, v, mode) for end in (a[: len(v)], a[-len(v) :]))
    before = {"full": len(v) - 1, "same": len(v) // 2, "valid": 0}[mode]
    out = np.empty(inside + len(head) - 1, dtype)
    out[:before], out[before + inside :] = head[:before], tail[before + 1 :]
    _sliding(dtype)(a.astype(dtype, copy=False), np.array(v, dtype), out[before : before + inside])
    return out


def convolve(a: Any, v: Any, mode: Any = "full") -> NDArray | None:
    return correlate(a, np.flip(v), mode) if is_large(a) else None
