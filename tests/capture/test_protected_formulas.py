"""A formula that only a branch or a loop keeps from raising is never worked out ahead of it."""

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import BACKENDS, module

BODIES = [
    "return d * (10 // v if v else -1)",
    "return d * (v and 10 % v)",
    "return d * (1 / v > 0.2 if v else False)",
    "return d * (3**v if 0 <= v < 9 else 0)",
    "return d * sum(60 // j if j else 0 for j in range(len(d) + v % 3))",
    "for j in range(len(d)):\n  w = int(d[j])\n  d[j] = j // w if w else -1",
    "while v and 100 // v > 1:\n  v *= 2\n return d + v % 7",
    "if v:\n  y = np.ones(abs(12 // v))\n d += 1\n if v:\n  d += y.sum()",
    "x = float(d[1])\n if x == x:\n  y = np.ones(abs(int(x)))\n d += 1\n if x == x:\n  d += len(y)",
    "out = []\n for i in range(m):\n  for j in range(len(d) // m):\n   out.append(d[j])\n return len(out)",
    "out = []\n for i in range(m):\n  out.append(d[: len(d) // m] * i)\n return np.array(out).sum()",
    "out = []\n for i in range(m):\n  for j in range(len(d) // m):\n   out += [d[j]]\n return np.array(out)",
    "for i in range(m):\n  y = d[: len(d) // m] + i\n if m:\n  d += y.sum()",
    "for i in range(m):\n  d[: len(d) // m] += i",
    "if v < 99:\n  y = np.ones(abs(v) ** 2)\n d += 1\n if v < 99:\n  d += y.sum()",
    "y = None\n if v < 99:\n  y = np.ones(abs(v) ** 2)\n d += 1\n return y",
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("body", BODIES)
def test_the_call_that_skips_it_does_not_raise(body, backend):
    plain = module(f"def f(d, m):\n v = int(d[0])\n {body}")["f"]
    fast = st.jit(plain, backend=backend)
    for first, second, m in [(3, 2, 20), (0, 2, 0), (4, 0, 21), (10**9, 1, 0), (0, np.nan, 0), (3, 2, 20)]:
        got, want = (outcome(f, np.array([first, second, *range(40)], float), m) for f in (fast, plain))
        np.testing.assert_equal(got, want)


def outcome(function, d, m):
    try:
        return function(d, m), d
    except ValueError:  # for the int of a NaN
        return "raises", d
