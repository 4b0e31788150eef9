"""Python loops become loops in the graph where they can, and stay right where they cannot."""

import numpy as np

from benchmarks.loop_programs import moving_average, rnn
from tests.acceptance.looping import heat, newton, peeled_sum
from tests.scenarios import r, scenario, v


@scenario(graphs=1)
def test_any_number_of_time_steps():
    return heat, [(r(n), steps, 0.1) for n, steps in [(9, 3), (50, 100_000), (4, 1), (9, 0)]]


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
    return moving_average, [(r(n), 0.3) for n in (5, 200_000, 1, 0)]


@scenario(graphs=1)
def test_rows_by_iteration():
    return rnn, [(r(t, d), r(d, d)) for t, d in [(4, 3), (90, 8), (1, 2)]]


@scenario(graphs=1)
def test_while_on_data():
    return newton, [(v(3 + k) * 2.0**k,) for k in range(20)]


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
    return peeled_sum, [(v(4, "f4"),), (v(90, "f4"),), (v(0, "f4"),), (v(1, "f4"),)]
