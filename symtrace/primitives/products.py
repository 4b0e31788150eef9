"""Matrix products."""

import operator
from typing import Any

import numpy as np

from symtrace.primitives.operands import NoRule, probe, spec_of, with_shapes
from symtrace.primitives.shapes import broadcast, equal, impossible
from symtrace.primitives.table import core


@core(operator.matmul, name="matmul", template="{} @ {}", variant="operator")
@core(np.matmul, name="matmul", parameters=("x1", "x2", "out"))
def matmul(x1: Any, x2: Any, /) -> Any:
    a, b = spec_of(x1), spec_of(x2)
    if not a.ndim or not b.ndim:
        raise impossible("matmul: an operand has no dimensions", a.shape, b.shape)
    if not equal(a.shape[-1], b.shape[-min(b.ndim, 2)]):
        raise impossible("matmul: the inner sizes differ", a.shape, b.shape)
    batch, _ = broadcast(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    return with_shapes(probe(_on_ones, np.matmul, a.dtype, a.ndim, b.dtype, b.ndim), [shape])


@core(np.dot, parameters=("a", "b", "out"))
def dot(a: Any, b: Any) -> Any:
    a, b = spec_of(a), spec_of(b)
    if not a.ndim or not b.ndim:
        raise NoRule
    if not equal(a.shape[-1], b.shape[-min(b.ndim, 2)]):
        raise impossible("dot: shapes not aligned", a.shape, b.shape)
    shape = (*a.shape[:-1], *b.shape[:-2], *b.shape[1:][-1:])
    return with_shapes(probe(_on_ones, np.dot, a.dtype, a.ndim, b.dtype, b.ndim), [shape])


def _on_ones(function: Any, a_dtype: Any, a_rank: int, b_dtype: Any, b_rank: int) -> Any:
    return function(np.ones((1,) * a_rank, a_dtype), np.ones((1,) * b_rank, b_dtype))
