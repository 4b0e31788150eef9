"""A formula that only a branch or a loop keeps from raising is never worked out ahead of it."""

import time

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


VAST = [
    "if v:\n  y = np.outer(w, w)\n d += 1\n if v:\n  d += y.sum()",
    "y = None\n if v:\n  y = np.ones((m, m))\n d += 1\n return y",
    "if v:\n  y = np.ones((m, m, m))\n d += 1\n if v:\n  y[0] += d[1]\n  d += y.sum()",
    "if v:\n  y = np.ones((len(d) - 5, m, m))\n d += 1\n if v:\n  d += y.sum()",
    "for i in range(v):\n  y = np.ones((m, m)) * i\n d += 1\n if v:\n  d += y.sum()",
    "for t in d:\n  if d[0]:\n   y = np.ones((m, m)) * t\n  d[1] += 1\n  if d[0]:\n   d[2] += y[0, 0]",
    "for i in range(len(d)):\n  if d[0] > i:\n   return np.ones((m, m)) * i\n  d[1] += i",
    "if not v:\n  raise ValueError\n else:\n  y = np.ones((m, m))\n return y * 2",
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("body", VAST)
def test_the_call_that_skips_a_vast_array_needs_no_room_for_it(body, backend):
    plain = module(f"def f(d, m):\n v = int(d[0])\n w = np.broadcast_to(d[1], (m,))\n {body}")["f"]
    fast = st.jit(plain, backend=backend)
    for first, m in [(2, 3), (0, 4), (0, 2**25), (0, 2**40), (1, 5)]:
        got, want = (outcome(f, np.array([first, 1, 2, 3, 4.0]), m) for f in (fast, plain))
        np.testing.assert_equal(got, want)
    assert fast.graphs


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", ["k, k, k, k", "k * k * k * k", "2**k"])
def test_nor_for_one_whose_size_comes_from_the_data(shape, backend):
    body = f"k, y = len(d[d > 0]), None\n if k < 10:\n  y = np.ones(({shape}))\n d += 1\n return y"
    plain = module(f"def f(d):\n {body}")["f"]
    fast = st.jit(plain, backend=backend)
    for count in 3, 4, 100_000:
        np.testing.assert_equal(fast(np.ones(count)), plain(np.ones(count)))


POWERS = [
    "if v:\n  d += np.ones(3**m).sum()",
    "if v:\n  d[: 3**m] += d[:9]",
    "if v:\n  if 3**m > len(d):\n   raise ValueError\n  d[: 3**m] += 1",
    "y = d[:9]\n if v:\n  y = d[: 3**m]\n return y * 2",
    "for i in range(v):\n  d[: 3**m] += d[:9]",
    "if v:\n  for i in range(3**m):\n   d[i] += 1",
    "if m < 9 and 3**m > 5:\n  d += 1",
]


@pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("body", POWERS)
def test_the_call_that_skips_a_vast_power_does_not_work_it_out(body, backend):
    plain = module(f"def f(d, m):\n v = int(d[0])\n {body}")["f"]
    fast, spent = st.jit(plain, backend=backend), 0.0
    for first, m in [(2, 2), (0, 2), (0, 2 * 10**7), (1, 2)]:
        start = time.process_time()
        got, want = (outcome(f, np.array([first, *range(40)], float), m) for f in (fast, plain))
        spent = max(spent, time.process_time() - start)
        np.testing.assert_equal(got, want)
    assert spent < 3  # The power takes about six seconds.
