"""Loops as people write them, which must neither unroll nor go wrong."""

import collections
import itertools
import operator
import types

import numpy as np
import pytest

import symtrace as st
from tests.capture.test_loops import loops_in, reasons
from tests.scenarios import assert_same, r, scenario, v


def counts():
    return [(r(4), 3), (r(5), 1), (r(6), 40), (r(4), 0)]


@scenario(graphs=1)
def test_a_carried_array_is_the_one_it_started_as():
    def f(x, count):
        a, b, hits = x, x + 1, 0
        for _ in range(count):
            if a is x:
                hits += 1
            a, b = b, a
        return hits

    return f, counts()


@scenario()
def test_a_carried_tuple_is_the_one_it_started_as():
    def f(x, count):
        pair = first = x, x + 1
        for i in range(count):
            pair = (pair[1], pair[0]) if i > 1 else pair
        return pair is first

    return f, counts()


@scenario(graphs=1)
def test_a_draw_in_one_statement_with_min_or_max():
    def f(x, rng, count):
        for i in range(count):
            if rng.random() < min(1, np.exp(x[0] * i)):
                x[1] = max(0, x[1] + rng.normal())

    return f, [(x, np.random.default_rng(count), count) for x, count in counts()]


@scenario(graphs=1)
def test_enumerate_from_an_index():
    def f(a):
        for i, p in enumerate(a):
            for j, q in enumerate(a[i + 1 :], start=i + 1):
                a[j] += (p - q) / 100

    return f, [(r(n, 2),) for n in (4, 9, 1, 0)]


@scenario()
def test_enumerate_from_a_number_advances_its_iterator():
    def f(x, first):
        items = iter(x)
        return next(enumerate(items, first)), next(items)

    return f, counts()


@scenario(graphs=1)
def test_a_range_reversed_by_a_slice():
    def f(x, count):
        for i in range(1, count, 3)[::-1]:
            x[0] = x[0] / 2 + i

    return f, counts()


@scenario(graphs=1)
def test_a_short_loop_that_data_ends():
    def f(a):
        x = a.copy()
        for turn in range(20):  # noqa: B007
            x = (x + a / x) / 2
            if np.abs(x * x - a).max() < 1e-6:
                break
        return x, turn

    return f, [(v(3) * 10.0**k,) for k in range(6)]


@scenario(graphs=1)
def test_short_loops_that_branch_on_data():
    def clear(x, k):
        if x[k] > 0:
            x[k] = 0

    def f(x):
        for k in range(4):
            clear(x, k)
        k = 4
        while k < 8:
            clear(x, k)
            k += 1

    return f, [(r(n),) for n in range(8, 14)]


def test_callbacks_hear_of_no_branch_that_a_short_loop_keeps():
    def f(x):
        for k in range(4):
            if x[k] > 0:
                x[k] = 0

    heard = []
    with st.on_guard(heard.append):
        graph = st.trace(f, r(5))
    assert set(map(str, heard)) >= set(map(str, graph.guards))
    assert "data" not in {guard.kind for guard in heard}


def test_a_short_loop_branches_on_an_array_with_no_data():
    def f(x):
        for _ in range(10):
            if x[0] > 0:
                x = x - 1
        return x

    assert st.trace(f, st.Spec(("n",)))(v(2) * 3).tolist() == [0, 3]


@scenario(graphs=1, exact=True)
def test_builtins_on_an_array_in_a_body():
    def f(a, b):
        x, old = np.zeros(len(b)), np.ones(len(b))
        while max(abs(x - old)) > 1e-6 and not all(x == old):
            old = x.copy()
            for i in range(len(b)):
                x[i] = (b[i] - sum(a[i, :i] * x[:i]) - sum(a[i, i + 1 :] * x[i + 1 :])) / a[i, i]
        return x

    return f, [(r(n, n) + 3 * n * np.eye(n), r(n)) for n in (4, 12, 1)]


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("builtin", [sum, min, max, any, all])
@pytest.mark.parametrize(
    "x", [r(50, dtype="f4"), np.array([1, np.nan, 3, 0]), np.array([np.nan, 1]), v(9, "i1"), r(7) > 0]
)
def test_a_builtin_on_an_array_of_any_length(builtin, x, backend):
    graph = st.trace(lambda x: builtin(x), np.tile(x, 2)).compile(backend)
    assert_same(graph(x), builtin(x), True)


def test_the_cause_is_named_in_a_closure_too():
    scale = 2

    def f(x, count):
        parts = []
        for i in range(count):
            parts.append(x * i * scale)
        return parts

    (reason,) = reasons(st.trace(f, v(3), 2))
    assert reason.endswith(f"test_loop_idioms.py:{f.__code__.co_firstlineno + 3}: it changes a list")


@pytest.mark.parametrize(("count", "regions"), [(8, 0), (30, 2)])
def test_a_nest_of_short_loops_unrolls_only_if_it_is_short_too(count, regions):
    source = f"def f(a):\n for i in range({count}):\n  for j in range({count}):\n   a[i, j] += i - j"
    exec(source, names := {})
    graph, got, want = st.trace(names["f"], r(30, 30)), r(30, 30), r(30, 30)
    graph(got)
    names["f"](want)
    np.testing.assert_array_equal(got, want)
    assert len(loops_in(graph)) == regions


@scenario(graphs=1, exact=True)
def test_powers_of_carried_floats():
    def f(a, b, count):
        a = st.fori_loop(0, count, lambda _, c: abs(c) ** b / (1 + (c * c + b**2) ** 0.5) - 0.1, a)
        for _ in range(count):
            if b**0.5 < 3:
                b = b**a + 1
        return a, b

    return f, [(2.0, 0.5, 3), (-1.0, 1.5, 40), (1.0, 1.0, 0)]


@scenario()
def test_a_power_that_turns_complex_midway():
    def f(x, a, b, count):
        for i in range(count):
            x += 1
            a, b = (a - i) ** 0.5, (b - i) ** b
        return a, b

    return f, [(v(2), 9.0, 1.5, count) for count in (1, 2, 4)]


@scenario(graphs=3)
def test_an_iterator_that_a_helper_leaves_half_used():
    def skip_header(rows):
        for value in rows:
            if value > 1:
                break

    def f(x):
        rows = iter(x)
        skip_header(rows)
        return list(rows)

    return f, [(v(4),), (v(5) - 1,), (v(4) + 1,)]


@scenario()
def test_an_iterator_that_is_used_again_after_a_break_inside_a_turn():
    def f(x, count):
        total = 0
        for _ in range(count):
            limits = iter([1, 2, 3])
            for limit in limits:
                if x[0] < limit:
                    break
            total += sum(limits)
        return total

    return f, [(v(2), 2), (v(2) - 1, 3), (v(2) + 5, 2)]


@scenario(graphs=3)
def test_an_iteration_that_an_index_error_ends_inside_a_turn():
    class Cells:
        def __init__(self, values):
            self.values = values

        def __getitem__(self, place):
            return self.values[place]

    def f(x, count):
        cells = Cells(x)
        for _ in range(count):
            x = x + sum(cells)
        return x

    return f, [(v(2), 2), (v(3), 2), (v(2), 3)]


@scenario(graphs=1)
def test_a_variable_that_only_functions_made_in_a_comprehension_read():
    def f(count):
        last = -1
        readers = [lambda: last for _ in range(2)]
        for i in range(count):
            last = i
        return readers[0]()

    return f, [(40,), (0,), (3,)]


@scenario()
def test_a_variable_that_an_inner_function_deletes():
    def f(x, count):
        step = 1

        def forget():
            nonlocal step
            del step

        for _ in range(count):
            x = x + step
            forget()
        return x

    return f, [(v(2), 1), (v(2), 2)]


@scenario(graphs=2)
def test_a_turn_that_changes_only_the_name_of_an_attribute():
    def f(count):
        box = types.SimpleNamespace(a=1)
        for _ in range(count):
            vars(box).update({min(vars(box)) + "a": vars(box).popitem()[1]})
        return box

    return f, [(2,), (3,)]


@scenario(graphs=2)
def test_a_turn_that_changes_what_a_default_factory_holds():
    def counter():
        calls = []
        return lambda: calls.append(0) or len(calls)

    def f(x, count):
        table = collections.defaultdict(counter())
        for _ in range(count):
            x = x + (table[0], table.clear())[0]
        return x

    return f, [(v(2), 2), (v(2), 3)]


@scenario(graphs=1)
def test_counting_turns_until_the_data_ends_them():
    def f(x, first):
        for turn in itertools.count(first):
            x = x / 2
            if x.sum() < 1:
                return x, turn

    return f, [(v(2), 0), (v(9), 1), (v(50), -3)]


@scenario(graphs=2)
def test_the_length_that_an_iterator_of_rows_hints_at():
    return lambda x: operator.length_hint(iter(x)), [(v(2),), (v(3),)]


@scenario(graphs=2)
def test_a_turn_that_changes_an_exception():
    def f(count):
        stop = StopIteration(0)
        for _ in range(count):
            stop.value += 1
        return stop.value

    return f, [(2,), (3,)]


@scenario()
def test_one_errstate_cannot_be_entered_at_each_turn():
    def f(x, count):
        quiet = np.errstate(divide="ignore")
        for _ in range(count):
            with quiet:
                x = 1 / x
        return x

    return f, [(v(2), 1), (v(2), 2)]
