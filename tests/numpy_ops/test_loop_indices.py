"""What a loop's body knows from its index: subscripts that are surely in range get no check and no clamp."""

import numpy as np
import pytest

import symtrace as st
from symtrace.ir.op import Raises
from symtrace.ir.program import walk
from symtrace.ir.trees import leaves
from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import is_expr
from tests.scenarios import assert_same, module, r

# The ranges of i, j and l, and then the body.
IN_RANGE = [
    ["range(1, n)", "x[i] = x[i - 1] + x[-i] + x[n - 1 - i] + x[i // 2]"],
    ["range(n)", "x[i + 1 :] -= x[i] * x[i + 1 :]; x[:i] += 1; x[i:] += x[: n - i]"],
    ["range(1, n)", "x[:-i] += x[i:]; x[-i:] += x[:i]; x[i - 1 :: -1] += x[:i]"],
    ["range(n)", "x[i] = x[(i + 1) % n]"],
    ["range(n - k)", "x[i] = x[i : i + k].sum()"],
    ["range(k, n)", "x[i] = x[i - k : i].sum()"],
    ["range(n // k)", "x[i * k : (i + 1) * k] *= x[i * k]"],
    ["range(n - 1, -1, -1)", "x[i] -= x[i + 1 :] @ x[i + 1 :]"],
    ["reversed(range(n))", "x[i] -= x[:i].sum()"],
    ["range(0, n - 1, 2)", "x[i] = x[i + 1] + x[i : i + 2].sum()"],
    ["range(0, n, k)", "x[i] += 1"],
    ["range(n)", "range(i)", "a[i, j] += a[i, :j] @ a[j, :j] + a[j, j]"],
    ["range(n)", "range(i + 1, n)", "a[j, i:] -= a[j, i] * a[i, i:]"],
    ["range(1, n - 1)", "range(1, n - 1)", "a[i, j] = a[i + 1, j] + a[i, j - 1]; x[1:-1] += x[2:]"],
    ["range(n)", "range(n)", "flat[i * n + j] = a[j, i] + 1"],
    ["range(n)", "range(i)", "range(j)", "a[l, j] += x[l:j].sum() + x[j:i].sum() + x[l + 1 : i].sum()"],
]


def function_of(*ranges_and_body):
    *ranges, body = ranges_and_body
    loops = [f"for {index} in {turns}:" for index, turns in zip("ijl", ranges, strict=False)]
    lines = [" " * (depth + 1) + line for depth, line in enumerate([*loops, body])]
    start = "def f(x, k):\n n = len(x); a, flat = np.outer(x, x), np.zeros(n * n)"
    return module("\n".join([start, *lines, " return a, flat"]))["f"]


def assert_replays(graph, function, *calls):
    for n, k in calls:
        mine, theirs = r(n), r(n)
        assert_same((graph.compile("numpy")(mine, k), mine), (function(theirs, k), theirs))


@pytest.mark.parametrize("lines", IN_RANGE, ids=lambda lines: "; ".join(lines))
def test_what_is_in_range_is_neither_checked_nor_clamped(lines):
    function = function_of(*lines)
    graph = st.trace(function, r(7), 2)
    (loop,) = (node for node in graph._program.nodes if node.regions)
    for node in walk([loop]):
        assert node.guard is None
        if node.op.name in ("getitem", "setitem"):
            assert node.raises is Raises.NEVER
            numbers = filter(is_expr, leaves(node.details.index))
            assert not any(number.has(op.Min, op.Max, op.Select) for number in numbers), node.details
    assert_replays(graph, function, (7, 2), (0, 1), (1, 3), (2, 1), (9, 4))


@pytest.mark.parametrize(("turns", "subscript"), [("range(n + 1)", "x[i]"), ("range(n)", "x[i + k]")])
def test_what_may_be_out_of_range_is_checked(turns, subscript):
    graph = st.trace(function_of(turns, f"a += {subscript}"), r(7), 0)
    with pytest.raises(IndexError):
        graph(r(4), 1)


def test_what_a_body_requires_of_shapes_is_not_required_of_zero_turns():
    def function(x, y, steps):
        for _ in range(steps):
            x[1:] += y[:-1] * y.max()

    fast = st.jit(function, fallback=False)
    for n, m, steps in ((4, 4, 2), (4, 7, 0), (3, 0, 0), (9, 9, 3)):
        x, expected = r(n), r(n)
        fast(x, r(m), steps), function(expected, r(m), steps)
        np.testing.assert_allclose(x, expected)
    assert len(fast.graphs) == 1


@pytest.mark.parametrize("body", ["x += x[::k]", "x += x.reshape(k)", "x[0] += len(range(n, 0, k))"])
def test_a_negative_argument_is_followed_inside_a_body(body):
    function = function_of("range(n)", body)
    assert_replays(st.trace(function, r(4), -1), function, (4, -1), (6, -1))
