"""Sizes and branches that depend on the contents of arrays."""

import numpy as np

from tests.scenarios import r, scenario, v

A = np.array


@scenario(graphs=1)
def test_a_mask_gives_a_run_time_size():
    def f(x):
        kept = x[x > 0]
        return kept * 2, np.zeros(len(kept)), np.nonzero(x < 0)[0], np.unique(np.round(x))

    return f, [(r(9),), (r(40),), (-v(3),), (v(0),)]


@scenario(graphs=1)
def test_array_values_become_scalars():
    def f(x):
        top = int(np.argmax(x))
        return x[: top + 1] * x.max().item(), float(x.sum()), np.ones(top)

    return f, [(r(9),), (r(12),), (v(1),)]


@scenario(graphs=2)
def test_a_branch_on_data():
    def f(x):
        norm = np.sqrt((x * x).sum())
        return x / norm if norm > 5 else x + 0

    return f, [(v(2),), (v(9),), (v(3),), (v(30),)]


@scenario(graphs=2, exact=True)
def test_a_failed_check_does_not_repeat_a_write():
    def f(x):
        x += 1
        return x * 2 if x.max() > 5 else -x

    return f, [(A([0.0, 1.0]),), (A([1.0, 9.0]),), (A([0.0, 2.0]),), (A([8.0, 2.0]),)]


@scenario(graphs=1)
def test_validation_raises_the_callers_error():
    def f(p):
        if (p < 0).any():
            raise KeyError("negative weight")
        return p / p.sum()

    return f, [(v(3),), (-v(3),), (v(8),)]


@scenario(graphs=1)
def test_an_unused_index_still_fails():
    def f(x, index, j):
        x[j]
        return x[index] + 1

    return f, [(v(4), A([0, 3]), 1), (v(6), A([1, -4]), 2), (v(4), A([0, 4]), 1), (v(4), A([0, 1]), 4)]


@scenario(graphs=1)
def test_the_truth_of_many_elements_is_an_error():
    return lambda x: x + 1 if x else x, [(v(1),), (v(2),)]


@scenario()
def test_a_loop_until_convergence():
    def f(a):
        x = a.copy()
        while np.abs(x * x - a).max() > 1e-9:
            x = (x + a / x) / 2
        return x

    return f, [(v(3) * 2.0**k,) for k in range(0, 20)]


@scenario(graphs=1, exact=True)
def test_the_first_error_wins_and_earlier_writes_stay():
    """Scalar arithmetic hoisted above array work raises the wrong error, or loses a write."""

    def f(x, index, k):
        x += 1
        picked = x[index]
        x *= 2
        return picked * (6 // k)

    return f, [(v(3), A([0]), 2), (v(3), A([9]), 0), (v(3), A([1]), 0), (v(5), A([4, 0]), 3)]
