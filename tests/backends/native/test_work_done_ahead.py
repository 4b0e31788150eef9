"""What a replay allocates or works out ahead of its place never fails where the call would not."""

import numpy as np
import pytest

import symtrace as st
from tests.backends.native.support import assert_identical, outcome
from tests.scenarios import module

EACH = "for i in range(len(d)):\n  d[i] += 1\n  "
FILLING = [
    f"if v < 0 or v > 99:\n  raise KeyError\n {EACH}out.append(np.ones(v))",
    f"{EACH}if v < 0 or v > 99:\n   raise KeyError\n  out.append(np.ones(abs(v)))",
    f"d += 1\n k = 60 // v\n {EACH}out.append(d[:k] * i)",
    f"{EACH}out.append(d[: 60 // v] * i)\n k = 60 // v",
    f"{EACH}out.append(d[:v] * i)\n if v != 30:\n  raise KeyError",
    f"{EACH}out.append(d[: len(e)] * i)\n if len(e) != 9:\n  raise KeyError",
    "for i in range(len(e)):\n  out.append(d[: 60 // len(e)] * i)\n if not len(e):\n  raise KeyError",
    "for i in range(len(e)):\n  out.append(d * i)\n if len(e) != 9:\n  raise KeyError",
    "for i in range(len(e)):\n  out.append(e[1:] * i)",
]


def filling(body):
    return module(
        f"def f(d):\n v = int(d[0])\n e = d[d > v]\n out = []\n {body}\n return np.array(out)",
    )["f"]


@pytest.mark.parametrize("body", FILLING)
def test_the_array_for_a_list_waits_for_the_checks_on_its_shape(body):
    plain = filling(body)
    fast = st.jit(plain, backend="native")
    for v in (30, 35, 20, -1, 0, 10**15, 30):
        assert_identical(*(outcome(f, [np.array([v, *range(40)], float)]) for f in (fast, plain)))


def test_two_lists_of_one_loop_both_become_arrays():
    def rows(d):
        firsts, seconds = [], []
        for i in range(len(d)):
            firsts.append(d * i)
            seconds.append(d[1:] + i)
        return np.array(firsts), np.array(seconds)

    fast, d = st.jit(rows, backend="native"), np.arange(40.0)
    assert_identical(fast(d), rows(d))
    assert "append" not in fast.graphs[0].compile("native").source


@pytest.mark.parametrize("line", ["d[: 3**m] * 2 + 1", "np.ones((2, 3**m)) @ np.ones((3**m, 2)) + 1"])
def test_a_power_in_a_size_is_not_worked_out_ahead_of_its_branch(line):
    plain = module(f"def f(d, m):\n if d[0]:\n  d += ({line}).sum()\n return d * 2")["f"]
    fast = st.jit(plain, backend="native")
    for first in (1.0, 0.0):
        assert_identical(fast(np.full(9, first), 2), plain(np.full(9, first), 2))
    source = fast.graphs[-1].compile("native").source
    assert "**" not in source.partition(".item")[0].partition("item_")[0]
