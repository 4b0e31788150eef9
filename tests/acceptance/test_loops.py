"""Python loops become loops in the graph where they can, and stay right where they cannot."""

import numpy as np

from tests.scenarios import r, scenario, v


@scenario(graphs=1)
def test_any_number_of_time_steps():
    def f(u, steps, dt):
        t = 0.0
        for _ in range(steps):
            old = u.copy()
            u[1:-1] += dt * (old[2:] - 2 * old[1:-1] + old[:-2])
            t += dt
        return t

    return f, [(r(n), steps, 0.1) for n, steps in [(9, 3), (50, 100_000), (4, 1), (9, 0)]]


@scenario(graphs=1)
def test_swapped_buffers_in_a_nested_helper():
    def relax(p, source, sweeps):
        q = np.zeros_like(p)
        for _ in range(sweeps):
            q[1:-1] = (p[2:] + p[:-2] - source[1:-1]) / 2
            p, q = q, p
        return p

    def f(p, steps, sweeps):
        for step in range(steps):
            p = relax(p * 0.5, np.sin(p + step), sweeps)
        return p + 0

    return f, [(r(9), 2, 3), (r(30), 40, 50), (r(5), 1, 2)]


@scenario(graphs=1)
def test_a_triangular_nest():
    def f(a):
        n = len(a)
        for i in range(n):
            for j in range(i):
                a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
            a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])

    return f, [(r(n, n) @ r(n, n).T + n * np.eye(n),) for n in (4, 60, 1)]


@scenario(graphs=1, exact=True)
def test_an_element_recurrence():
    def f(x, alpha):
        y = x.copy()
        for i in range(1, len(x)):
            y[i] = alpha * x[i] + (1 - alpha) * y[i - 1]
        return y

    return f, [(r(n), 0.3) for n in (5, 200_000, 1, 0)]


@scenario(graphs=1)
def test_rows_by_iteration():
    def f(xs, w):
        h, out = np.zeros(len(w)), np.empty_like(xs)
        for t, x in enumerate(xs):
            h = np.tanh(x + w @ h / len(w))
            out[t] = h
        return out

    return f, [(r(t, d), r(d, d)) for t, d in [(4, 3), (90, 8), (1, 2)]]


@scenario(graphs=1)
def test_while_on_data():
    def f(a):
        x, turns = a.copy(), 0
        while np.abs(x * x - a).max() > 1e-6:
            x = (x + a / x) / 2
            turns += 1
        return x, turns

    return f, [(v(3 + k) * 2.0**k,) for k in range(20)]


@scenario(graphs=2)
def test_an_error_in_the_middle_keeps_earlier_turns():
    def f(x, count):
        for i in range(count):
            x[i] += 1

    return f, [(v(5), 3), (v(3), 7), (v(0), 0), (v(9), 9)]


@scenario(graphs=3)
def test_the_index_is_needed_as_a_value():
    def f(x, count):
        parts = {}
        for i in range(count):
            parts[f"power {i}"] = x**i
        return parts

    return f, [(v(3), 2), (v(5), 2), (v(3), 4), (v(3), 0)]


@scenario(graphs=3, exact=True)
def test_a_carried_value_changes_type():
    def f(x):
        total = 0
        for i in range(len(x)):
            total = total + x[i]
        return total

    return f, [(v(4, "f4"),), (v(90, "f4"),), (v(0, "f4"),), (v(1, "f4"),)]
