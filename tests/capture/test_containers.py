"""Tuples, lists, dicts and builtins behave as Python's own when they hold symbolic values."""

import cmath
import fractions
import math
import numbers

import numpy as np

import symtrace as st
from tests.scenarios import r, scenario, v

TRIPLES = [(1, 2, 3), (4, 5, 9), (3, 2, 1), (2, 2, 2), (0, 7, 3), (-5, 1, -5)]


@scenario(graphs=6)
def test_list_methods():
    def f(a, b, c):
        items = [a, b]
        items.append(c)
        items.extend((a + b, 0))
        items.insert(1, 2 * c)
        items.remove(b)
        del items[0]
        last, again = items.pop(), items.copy()
        again.reverse()
        items.sort()
        return (
            items,
            again * 2 + [last],
            sorted((a, b, c)),
            items.index(c),
            items.count(a),
            b in items,
            items == again,
        )

    return f, TRIPLES


@scenario(graphs=6)
def test_unpacking_indexing_and_slicing():
    def f(a, b, c):
        items = (a, b, c)
        first, *rest = items
        one, two = items[:a]
        return first, rest, one, two, items[-1], items[c % 4], items[-9:b], {a: b}.get(c)

    return f, [(2, 5, 2), (2, 0, 1), (1, 1, 1), (2, 9, 3), (-1, -1, 0)]


def test_containers_leave_no_nodes_and_extremes_no_guards():
    graph = st.trace(lambda a, b: ([a] + [b] * 2, {"top": max([a, b, 3])}, min(a, b), sum((a, b))), 1, 2)
    assert {op for _, op in graph.dataflow.nodes(data="op")} == {"input", "guard", "output"}
    assert all(guard.expr is None for guard in graph.guards)
    assert graph(7, -1) == ([7, -1, -1], {"top": 7}, -1, 6)


@scenario(graphs=1, exact=True)
def test_sums_of_floats_round_as_this_python_does():
    return lambda a, b: (sum([a, b, -a, 0.1]), math.fsum([a, b, -a]), math.prod([a, b])), [
        (1e16, 1.0),
        (0.1, 0.2),
    ]


@scenario(graphs=1, exact=True)
def test_functions_with_no_symbolic_form_run_at_replay():
    def f(a, n):
        return (
            math.modf(a),
            math.frexp(a),
            cmath.exp(a * 1j),
            math.isclose(a, 2.5),
            pow(n, 5, 7),
            math.gcd(n, 12, 8),
        )

    return f, [(2.5, 4), (-0.3, 6)]


@scenario(graphs=2)
def test_other_numbers_pin():
    return lambda n: fractions.Fraction(n, 3) + fractions.Fraction(1, 2) * n, [(2,), (5,), (2,)]


@scenario(graphs=1)
def test_numpy_scalars_mix_with_python_numbers():
    def f(x, k):
        top = x.max()
        mixed = (
            np.float32(2) * k,
            k * np.int8(3),
            1j * top,
            top**k,
            max(top, x.min()),
            math.sqrt(top),
            round(top, 1),
        )
        return mixed, divmod(top, k), int(top), round(top), math.floor(top), [0] * np.int64(2)

    return f, [(v(3) / 3, 2), (v(5) * 1.3, 3)]


@scenario(graphs=1)
def test_questions_about_types():
    def f(x, n):
        kinds = (
            isinstance(n, numbers.Integral),
            isinstance(x.sum(), float),
            type(x.shape),
            n.__class__,
            callable(x),
        )
        return kinds, hasattr(n, "shape"), hasattr(x, "hint"), np.result_type(x, n), np.finfo(x.dtype).eps

    return f, [(v(2), 1), (v(3), 5)]


@scenario(graphs=1)
def test_sizes_that_pass_through_numpy():
    def f(x):
        shape = np.array(x.shape)
        return (
            x.reshape(np.prod(x.shape)),
            x.reshape(shape[::-1]),
            np.zeros(int(np.ceil(len(x) / 2))),
            x[0].tolist(),
        )

    return f, [(r(2, 3),), (r(5, 4),)]


@scenario(graphs=3)
def test_strides_and_flags():
    def f(x):
        y = x * 2
        return y.strides, "C" if y.flags.c_contiguous else "F", y.flat[1]

    return f, [(r(3, 4),), (r(4, 3).T,), (r(300, 200),), (r(300, 200).T,)]


def test_work_on_constants_happens_once():
    graph = st.trace(lambda x: x * np.sin(np.arange(3) * 0.5).cumsum()[::-1].copy(), v(3))
    assert not {"sin", "cumsum"} & {op for _, op in graph.dataflow.nodes(data="op")}
    np.testing.assert_array_equal(graph(v(3)), v(3) * np.sin(np.arange(3) * 0.5).cumsum()[::-1])


@scenario(graphs=1)
def test_a_constant_that_is_written_starts_afresh():
    def f(x):
        table = np.array([1.0, 2.0])
        before = table * 2
        table[0] += x.sum()
        return table, before, table * 2, np.array([3, 4])

    return f, [(v(2),), (v(3),), (v(2),)]
