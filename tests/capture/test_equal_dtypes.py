"""Dtypes that NumPy calls equal may still differ in their scalar type or metadata."""

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import BACKENDS

DTYPES = ["l", "q", *(np.dtype("l", metadata={"unit": unit}) for unit in "ms"), "l"]


def seen(result):
    if isinstance(result, tuple):
        return tuple(map(seen, result))
    return (type(result), result.dtype.char, result.dtype.metadata) if hasattr(result, "dtype") else result


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x.dtype.char, x.dtype.metadata is None, type(x[0]).__name__),
        lambda x: (x + 1, x.sum(), x.copy(), np.where(x > 1, x, x), np.zeros(3, x.dtype)),
        lambda x: (x + 1, x.astype("q") + 1, type((x.astype("q") + 1)[0]).__name__),
        lambda x: (np.asarray(x, np.longlong) is x, np.asarray(x, np.int64) is x),
        lambda x: x.astype(np.longlong, copy=False),
    ],
)
def test_equal_dtypes_are_told_apart(f, backend):
    fast = st.jit(f, backend=backend, fallback=False)
    for dtype in DTYPES:
        x = np.arange(4).astype(dtype)
        assert seen(fast(x)) == seen(f(x))


def test_a_rejection_names_the_difference():
    graph = st.trace(lambda x: x + 1, np.ones(2))
    with pytest.raises(st.GuardError, match="dtype float64 with metadata"):
        graph(np.ones(2, np.dtype(float, metadata={"unit": "m"})))
