"""One graph serves every size that the code itself does not tell apart."""

import math

import numpy as np

from tests.scenarios import r, scenario, v


@scenario(graphs=1)
def test_sizes_zero_and_one_are_ordinary():
    return lambda x, w: np.tanh(x) @ w, [(r(a, b), r(b, 5)) for a in (5, 1, 0, 7) for b in (5, 1, 3)]


@scenario(graphs=1)
def test_traced_on_an_empty_array():
    return lambda x: x * 2 + 1, [(v(0),), (v(6),), (v(1),)]


@scenario(graphs=1)
def test_equal_sizes_are_not_merged():
    def f(x, k):
        return x.sum(axis=0) / x.shape[0] + k * x.shape[1]

    return f, [(r(3, 3), 3), (r(3, 5), 3), (r(4, 2), 7)]


@scenario(graphs=3)
def test_broadcasting_is_guarded():
    pairs = [(4, 4), (1, 4), (4, 1), (1, 1), (0, 1), (9, 9), (2, 3)]
    return lambda x, y: x + y, [(v(a), v(b)) for a, b in pairs]


@scenario(graphs=1)
def test_arrays_made_from_sizes():
    def f(x):
        n, m = x.shape
        return np.zeros((n, 2 * m)), np.arange(n + m), np.eye(n) @ x, np.full(len(x), 1 / math.sqrt(m + 1))

    return f, [(r(3, 4),), (r(6, 2),), (r(1, 1),), (r(0, 3),)]


@scenario(graphs=1)
def test_slices_clamp_without_guards():
    return lambda x: (x[1:] - x[:-1], x[:6] * 2, x[::2], x[-3:], x[::-3]), [
        (v(n),) for n in (9, 4, 2, 1, 0, 30)
    ]


@scenario(graphs=4)
def test_slices_with_symbolic_bounds():
    def f(x, k):
        parts = x[-k:], x[:-k], x[k::-2], x[2:k]
        return parts, [p.shape[0] for p in parts]

    return f, [(v(9), 3), (v(4), 3), (v(4), 0), (v(4), 11), (v(4), -11), (v(0), 1), (v(20), 5)]


@scenario(graphs=1)
def test_reshape_guards_divisibility():
    return lambda x: x.reshape(-1, 49).sum(axis=1), [(v(n),) for n in (245, 49, 98, 50, 0)]


@scenario(graphs=1)
def test_heads_split_and_merge():
    def f(x, heads):
        batch, length, width = x.shape
        split = x.reshape(batch, length, heads, width // heads).transpose(0, 2, 1, 3)
        return (split * 2).transpose(0, 2, 1, 3).reshape(batch, length, width) + x

    return f, [(r(2, 5, 12), 3), (r(1, 9, 16), 4), (r(3, 1, 8), 8), (r(2, 5, 12), 5)]


@scenario(graphs=2)
def test_a_branch_on_a_size():
    def f(x):
        gap = -x.shape[0] % 8
        return np.concatenate([x, np.zeros(gap)]) if gap > 0 else x + 1

    return f, [(v(n),) for n in (8, 5, 16, 9, 0, 1)]


@scenario(graphs=1)
def test_min_and_max_stay_symbolic():
    def f(x, y):
        n = min(len(x), len(y))
        return x[:n] * y[:n], max(len(x), len(y))

    return f, [(v(5), v(3)), (v(2), v(6)), (v(4), v(4)), (v(0), v(1))]


@scenario(graphs=1)
def test_a_size_through_floats():
    return lambda x, share: x[: int(abs(share) * len(x))].sum(), [(v(10), 0.5), (v(49), 1 / 49), (v(7), 0.99)]


@scenario(graphs=1)
def test_empty_reductions():
    return lambda x: (x.sum(axis=1), x.max(axis=1)), [(r(*s),) for s in [(2, 3), (0, 3), (3, 1), (3, 0)]]


@scenario(graphs=2)
def test_squeeze_depends_on_one():
    return lambda x: np.squeeze(x[:, None]) + 1, [(v(4),), (v(1),), (v(7),)]


@scenario(graphs=4)
def test_a_size_used_as_a_key():
    return lambda x: x * {2: 10, 3: 20}.get(x.shape[0], 1), [(v(2),), (v(3),), (v(4),), (v(2),), (v(5),)]


@scenario(graphs=3)
def test_rank_and_dtype_select_the_graph():
    return lambda x: x.sum(axis=-1) * 2, [(v(3),), (r(2, 3),), (v(3, "i4"),), (v(8),)]


@scenario(graphs=1)
def test_any_memory_layout():
    base = r(6, 8)
    views = [base, np.asfortranarray(base), base[::2, ::-1], base.T, np.broadcast_to(base[0], (4, 8))]
    return lambda x: (np.exp(x) + 1).sum(axis=0), [(x,) for x in views]


@scenario(graphs=3)
def test_an_int_argument_used_as_an_axis():
    """On a square array every axis gives the same shape, so only a guard on the int tells them apart."""

    def f(x, axis):
        return x - x.max(axis=axis, keepdims=True), np.cumsum(x, axis)

    return f, [(r(4, 4), 0), (r(4, 4), 1), (r(2, 5), -1), (r(6, 3), 0), (r(4, 4), 2)]
