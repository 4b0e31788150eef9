"""Writes, views and aliases behave as they do in NumPy."""

import numpy as np

from tests.scenarios import r, scenario, v


@scenario(graphs=1, exact=True)
def test_in_place_and_out():
    def f(w, grad, lr):
        w -= lr * grad
        np.clip(w, -1, 1, out=w)
        grad.fill(0)

    return f, [(r(n), v(n), 0.1 / n) for n in (3, 70_001, 1)]


@scenario(graphs=1, exact=True)
def test_the_right_side_is_read_first():
    def f(x):
        x[1:] += x[:-1]
        x += x[::-1]
        x[1:-1] = (x[:-2] + x[2:]) / 2

    return f, [(v(n),) for n in (6, 300_001, 3)]


@scenario(graphs=4, exact=True)
def test_arguments_that_overlap():
    def f(a, b):
        a -= 10
        return a * b

    p, q, s = v(3), v(90_001), v(3)
    return f, [(v(3), v(3)), (p, p), (q[:-1], q[1:]), (s, s[::-1]), (v(3), v(3))]


@scenario(graphs=1, exact=True)
def test_results_are_fresh_or_views_as_in_numpy():
    return lambda x, s: (x * s, x + 0, np.zeros(2), x[::-1], x), [
        (v(3), 1.0),
        (v(3) + 5, 1.0),
        (v(3) + 9, 2.0),
    ]


@scenario(graphs=1, exact=True)
def test_a_view_sees_a_later_write():
    def f(x, keep):
        before, head = x.copy(), x[:2]
        x *= -2
        keep[...] = before
        return head + 1, before + x

    return f, [(v(4), np.zeros(4)), (v(7), np.zeros(7)), (v(4), np.zeros(3))]


@scenario(graphs=4, exact=True)
def test_ravel_is_a_view_only_sometimes():
    def f(x):
        flat = x.ravel()
        flat[0] = -1
        return flat

    return f, [(r(3, 4),), (np.asfortranarray(r(3, 4)),), (r(3, 5)[:, ::2],), (r(5, 2),)]


@scenario(graphs=1, exact=True)
def test_masks_and_repeated_indices():
    def f(x, index):
        x[x > 3] = 0
        x[index] += 1
        np.add.at(x, index, 10)
        x.sort()

    return f, [(v(5), np.array([0, 0, 2])), (v(9), np.array([-1, 3])), (v(5), np.array([7]))]


@scenario(graphs=1)
def test_read_only_and_lossy_writes_are_refused():
    def f(x):
        x += 0.5

    frozen = v(3)
    frozen.flags.writeable = False
    return f, [(v(3),), (frozen,), (v(3, "i8"),)]


@scenario(graphs=1)
def test_a_time_loop_over_any_grid():
    def f(u, steps):
        for _ in range(steps):
            old = u.copy()
            u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
            u[0, :] = 0
            u[:, -1] = u[:, -2]

    return f, [(r(8, 9), 200), (r(40, 17), 200), (r(3, 3), 200)]


@scenario(graphs=2, exact=True)
def test_a_temporary_keeps_numpys_layout():
    """`x * 2` is in Fortran order when x is, so the reshape copies and the write is lost."""

    def f(x):
        y = x * 2
        y.reshape(-1)[0] = -1
        return y, y.ravel(order="K") + 0

    return f, [(r(3, 4),), (np.asfortranarray(r(3, 4)),), (r(300, 200).T,), (r(5, 2),)]
