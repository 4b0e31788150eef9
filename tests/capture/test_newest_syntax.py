"""What Python 3.15 adds to the language."""

import sys

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import assert_same, module, v

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")


@pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")
@pytest.mark.parametrize(
    "expression",
    [
        "[*row for row in x]",
        "[*(row[0], 1.0) for row in x if row[0] > 2]",
        "sum(*row for row in x)",
        "any(*(row > 70) for row in x)",
        "{**{n: x[n]} for n in range(len(x))}",
        "sorted({*(n, n // 2) for n in range(len(x))})",
        "x * frozendict(a=2)['a']",
    ],
)
def test_unpacking_in_comprehensions_and_frozen_dicts(expression):
    function = module(f"def f(x): return {expression}")["f"]
    fast = st.jit(function)
    for rows in (3, 40, 0, 41):
        assert_same(fast(v(2 * rows).reshape(rows, 2)), function(v(2 * rows).reshape(rows, 2)))


def test_a_lazy_import_is_made_by_the_trace():
    names = module(
        "lazy import math\nlazy from numpy import exp\ndef f(x): return exp(x) * math.sqrt(len(x))"
    )
    np.testing.assert_allclose(st.jit(names["f"], fallback=False)(np.zeros(4)), 2)
