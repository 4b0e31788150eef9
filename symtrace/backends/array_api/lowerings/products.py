"""Products of vectors, matrices and tensors."""

from typing import Any

import numpy as np

from symtrace.backends.array_api.lowerings.table import Call, lowers
from symtrace.primitives.einsum import subscripts_and_operands


@lowers("matmul")
def matmul(c: Call, x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    dtype = c.promoted(x1, x2) if dtype is None else np.dtype(dtype)
    working = np.int64 if dtype.kind == "b" else dtype
    a, b = c.array(x1, working), c.array(x2, working)
    if 0 in (*a.shape, *b.shape) and c.adapter.is_lazy:  # Dask has no chunks to add up
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return c.full((*batch, *a.shape[-2:-1], *b.shape[1:][-1:]), 0, dtype)
    return c.array(c.xp.matmul(a, b), dtype)


@lowers("einsum", special=True, accepts=lambda arguments, **_: len(arguments) > 1)
def einsum(c: Call, *arguments: Any, optimize: Any = False, dtype: Any = None, casting: Any = None) -> Any:
    subscripts, operands = subscripts_and_operands(arguments)
    working = np.int64 if c.dtype.kind == "b" else c.dtype
    return c.adapter.special("einsum")(subscripts.replace(" ", ""), *(c.array(x, working) for x in operands))
