"""`bincount`, as a scatter that threads share."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from symtrace.backends.native.routines.kernels import NDArray, is_large, is_plain, launcher, vectors
from symtrace.loops.ir.chunks import cut
from symtrace.loops.ir.expressions import (
    DOUBLE,
    INDEX,
    ONE,
    ZERO,
    Apply,
    Argument,
    Array,
    DType,
    Load,
    Var,
    affine,
    converted,
    update,
)
from symtrace.loops.ir.kernel import Kernel, Stage, Store

_MOST_BLOCKS = 16
_KEYS_PER_TOTAL = 64  # that repay a block's own row of totals


@cache
def _counting(dtype: DType, *weight: DType) -> Callable[..., None]:
    keys, *weights = given = vectors([dtype, *weight], "nn"[: 1 + len(weight)])
    totals = Array(len(given), DOUBLE if weights else INDEX, [Argument("blocks"), bins := Argument("bins")])
    block, step, place = cut(Var(0, keys.shape[0]), length := Argument("length"), "block")
    # Another thread may have changed a key since it was checked.
    key = Apply("maximum", INDEX, converted(Load(keys, [place]), INDEX), ZERO)
    target = Load(totals, [block, Apply("minimum", INDEX, key, affine([(bins, 1)], -1))])
    term = converted(Load(weights[0], [place]), DOUBLE) if weights else ONE
    stage = Stage((step,), (Store(target, update("add", target, term)),))
    return launcher(Kernel((block,), (stage,), (*given, totals), (length,)))


def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> NDArray | None:
    given = [] if weights is None else [weights]
    if not (is_large(x) and x.ndim == 1 and is_plain(x, "bhilBH") and type(minlength) is int):
        return None
    if not all(is_large(w) and is_plain(w, "fd") and w.shape == x.shape for w in given):
        return None
    if min(int(x.min()), minlength) < 0 or (bins := max(int(x.max()) + 1, minlength)) > len(x):
        return None
    # Weights are added in their order.
    blocks = 1 if given else min(len(x) // (bins * _KEYS_PER_TOTAL) + 1, _MOST_BLOCKS)
    totals = np.zeros((blocks, bins), DOUBLE if given else INDEX)
    _counting(x.dtype, *(w.dtype for w in given))(x, *given, totals, -(-len(x) // blocks))
    return np.asarray(totals.sum(0))
