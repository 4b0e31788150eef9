"""The guards that slices, splits and reshapes leave are few, and right wherever they pass."""

import itertools

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import assert_same, v


def thirds(x, y):
    _, _, last = np.split(x, 3)
    return last.reshape(2, -1), len(last), len(last) // 2


def sixths(x, y):
    return x[: len(x) // 3].reshape(2, len(x) // 3 // 2)


def windows(x, y):
    return [x[at + 1 : at + 3] + x[at : at + 2] for at in range(4)]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (thirds, ["x.shape[0] % 3 == 0", "x.shape[0] // 3 % 2 == 0"]),
        (sixths, ["x.shape[0] // 3 % 2 == 0"]),
        (windows, ["x.shape[0] >= 6"]),
        (lambda x, y: x[2 : len(y)] + y[2:], ["y.shape[0] <= x.shape[0]"]),
        (lambda x, y: x[:5] + y[:5], ["min(x.shape[0], 5) == min(y.shape[0], 5)"]),
        (lambda x, y: (x + y, y + x, len(x) - len(y)), ["x.shape[0] == y.shape[0]"]),
    ],
)
def test_guards_are_plain_and_sufficient(function, expected):
    graph = st.trace(function, v(12), v(12))
    assert [str(guard) for guard in graph.guards if guard.expr is not None] == expected
    served = [args for args in itertools.product(map(v, range(20)), repeat=2) if not graph.failures(*args)]
    assert len(served) > 10
    for args in served:
        assert_same(graph.compile("numpy")(*args), function(*args))
