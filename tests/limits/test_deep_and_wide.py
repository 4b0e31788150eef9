"""Long, deep and wide programs trace. Past a limit they get a LimitError, never a RecursionError."""

import collections
import dataclasses
import math
import sys
import warnings

import numpy as np
import pytest

import symtrace as st
from symtrace import limits
from symtrace.symbolic import facts

X = np.arange(3.0)
Pair = collections.namedtuple("Pair", "inner")


@dataclasses.dataclass
class Box:
    inner: object


WRAPPERS = [lambda item: [item], lambda item: (item,), lambda item: {"key": item}, Pair, Box]


def nested(depth, wrap, leaf):
    for _ in [None] * depth:
        leaf = wrap(leaf)
    return leaf


def assert_works(function, *args, saved_at=None, backends=("numpy", "native")):
    graph, expected = st.trace(function, *args), function(*args)
    replays = list(map(graph.compile, backends))
    if saved_at:
        graph.save(saved_at / "graph")
        replays.append(st.load(saved_at / "graph").compile(backends[0]))
    for replay in replays:
        np.testing.assert_array_equal(replay(*args), expected, strict=True)
    assert "return" in str(graph)
    assert not graph.failures(*args)
    return graph


def assert_refused(function, *args, match):
    with pytest.raises(st.LimitError, match=match) as caught:
        st.trace(function, *args)
    assert "at test_deep_and_wide.py:" in str(caught.value)


# Length.


@pytest.mark.parametrize("size", [3, pytest.param(5000, marks=pytest.mark.slow)])  # only large ones are fused
@pytest.mark.parametrize("nodes", [400, pytest.param(200_000, marks=pytest.mark.slow)])
def test_a_long_chain_of_elementwise_operations(nodes, size, tmp_path):
    def chain(x):
        for _ in [None] * (nodes // 2):
            x = x * 0.5 + 1
        return x

    graph = assert_works(chain, np.ones(size), saved_at=tmp_path if size == 3 else None)
    assert len(graph._program.nodes) == nodes


def test_a_long_chain_of_views():
    assert_works(lambda x: nested(1200, lambda view: view.T, x) + 1, np.ones((3, 4)))


@pytest.mark.parametrize("count", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_long_sum_of_floats(count):
    assert_works(lambda x, dt: x * nested(count, lambda t: t + dt, 0.0), X, 0.1)


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_many_arrays_and_many_keys(count):
    arrays, numbers = [X + place for place in range(count)], {str(key): key / 2 for key in range(count)}
    assert_works(lambda arrays, numbers: np.stack(arrays) * sum(numbers.values()), arrays, numbers)


@pytest.mark.parametrize("container", [list, tuple, lambda items: dict(enumerate(items))])
def test_too_many_arrays_are_refused_but_a_short_container_still_traces(container):
    def first(arrays):
        iter(arrays)  # one key alone would leave the rest of a dict unread
        return arrays[0] + 1

    many, jitted = container([X] * 100_000), st.jit(first, backend="numpy", fallback=False)
    with pytest.warns(st.FallbackWarning, match="longer than it is likely to save"):
        np.testing.assert_array_equal(st.jit(first)(many), X + 1)
    with pytest.raises(st.LimitError, match="more than 100,000 values and sizes"):
        jitted(many)
    jitted(container([X]))
    assert len(jitted.graphs) == 1


@pytest.mark.parametrize("rank", [32, 64])
def test_as_many_axes_as_numpy_allows(rank, tmp_path):
    x = np.arange(32.0).reshape((2,) * 5 + (1,) * (rank - 5))
    assert_works(lambda x: (x * 2 + x.T.T).sum(axis=1).reshape(-1) + x.max(), x, saved_at=tmp_path)


# Expressions that would grow exponentially if they were spelled out.


@pytest.mark.parametrize(
    ("step", "a", "b"),
    [
        (lambda a, b, n: (a * a + a, b), 0, 1),
        (lambda a, b, n: (a * a + a, b), -0.1, 1.0),
        (lambda a, b, n: (b, a + b), 1, 1),
        (lambda a, b, n: (b, a + b), 1.0, 1.0),
        (lambda a, b, n: ((a + n) * (b + n + 1), b), 1, 1),
        (lambda a, b, n: ((a + n) // 2 + b // 3, (a + b) // 3), 100, 100),
        (lambda a, b, n: (max(a - 1, min(b, n)), min(b + 1, max(a, n))), 100, 100),
    ],
)
def test_a_recurrence_on_symbolic_numbers(step, a, b):
    def recur(x, a, b):
        for _ in [None] * 100:
            a, b = step(a, b, len(x))
        return x[:1] if a > b else x[:2]

    assert_works(recur, X, a, b)


@pytest.mark.parametrize(
    "grow",
    [
        lambda n: 10**10**n,
        lambda n: 1 << 10**n,
        lambda n: nested(100, lambda a: a * a + a, n),
        lambda n: math.factorial(10**n),
        lambda n: math.perm(10**n, 10 ** (n - 1)),
        lambda n: math.comb(10**n, 10 ** (n - 1)),
        lambda n: round(n, -(10**n)),
    ],
)
def test_an_integer_that_would_take_hours_is_refused(grow):
    assert_refused(lambda n: 1 if grow(n) % 7 else 0, 12, match="integer of more than 1,048,576 bits")


def test_long_integers_work_below_the_limit_and_at_any_replay():
    graph = st.trace(lambda n: 2**n if 2**n > 5 else 0, 500_000)
    assert graph(2_000_000) == 2**2_000_000


def test_the_prover_does_not_work_out_a_huge_hint():
    env = st.ShapeEnv()
    huge = nested(100, lambda a: a * a + a, env.symint("n", hint=2))
    assert not env.proves(huge < 0)
    with pytest.raises(st.LimitError):
        bool(huge % 7 == 1)


def test_a_trace_that_is_out_of_patience_guards_what_it_would_have_proved(monkeypatch):
    def between(x, n):
        st.check((n >= 0) & (n <= 2))
        st.check(n != 1)
        return x + 1 if (n + 1) // 2 == n // 2 else x

    patient = st.trace(between, X, 2)
    monkeypatch.setattr(facts.Patience.__init__, "__defaults__", (0,))
    hasty = st.trace(between, X, 2)
    assert len(hasty.guards) == len(patient.guards) + 1
    np.testing.assert_array_equal(hasty(X, 0), between(X, 0))


# Depth of calls and regions.


def count_down(x, n):
    return x if n == 0 else sum([count_down(x + 1, n - 1) for _ in "."])


def test_deep_recursion_traces_and_leaves_the_recursion_limit_as_it_was(tmp_path):
    before = sys.getrecursionlimit()
    assert_works(lambda x: count_down(x, 400), X, saved_at=tmp_path)
    assert_refused(lambda x: count_down(x, -1), X, match="calls are nested more than 1,000 deep")
    assert sys.getrecursionlimit() == before


def test_a_handler_in_deep_recursion_sees_no_error_that_the_plain_call_would_not():
    def descend(x, n):
        try:
            return x if n == 0 else descend(x, n - 1)
        except RecursionError:
            return -x

    assert_works(lambda x: descend(x, 500), X)


def test_endless_recursion_under_jit_is_the_programs_own_error():
    with warnings.catch_warnings(), pytest.raises(RecursionError):
        warnings.simplefilter("ignore")
        st.jit(lambda x: count_down(x, -1))(X)


def test_endless_recursion_of_a_generator_is_refused():
    def endless():
        yield from endless()

    assert_refused(lambda: next(endless()), match="recursion limit|nested")


def conds(x, depth):
    return x if depth == 0 else st.cond(x[0] > -depth, lambda: conds(x + 1, depth - 1), lambda: x)


def loops(x, n, depth):
    return x + 1 if depth == 0 else st.fori_loop(0, n, lambda _, x: loops(x, n, depth - 1), x)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
def test_regions_nest_up_to_their_limits(backend, tmp_path):
    def deepest(x, n, depth=limits.MAX_LOOP_DEPTH):
        if depth == 0:
            with np.errstate(all="ignore"):
                st.check(x[0] >= 0)
                return conds(x, limits.MAX_REGION_DEPTH - limits.MAX_LOOP_DEPTH)
        return st.fori_loop(0, n, lambda _, x: deepest(x, n, depth - 1), x)

    assert_works(deepest, X, 1, saved_at=tmp_path, backends=[backend])
    assert_refused(lambda x: conds(x, 120), X, match="nested more than 50 deep")
    assert_refused(lambda x, n: loops(x, n, 25), X, 1, match="loops are nested more than 15 deep")


@pytest.mark.parametrize(
    ("opening", "closing", "depth"),
    [("for _ in range(n):", None, 19), ("if x[0] >= 0:", None, 60), ("try:", "except ValueError: pass", 17)],
)
def test_statements_nest_as_deeply_as_python_allows(opening, closing, depth):
    lines = ["def f(x, n):", " for _ in range(n):", *(" " * (2 + level) + opening for level in range(depth))]
    lines += [" " * (2 + depth) + "x = x + 1"]
    lines += [" " * (2 + level) + closing for level in reversed(range(depth)) if closing]
    namespace = {}
    exec("\n".join([*lines, " return x"]), namespace)
    np.testing.assert_array_equal(st.trace(namespace["f"], X, 1).compile("numpy")(X, 1), X + 1)


# Depth of data.


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_arguments_and_results_nest_up_to_the_limit(wrap):
    def deep(depth):
        return nested(depth, wrap, 1.5)

    graph = st.trace(lambda given, t: nested(99, wrap, t), deep(99), 2.5)
    assert graph.compile("numpy")(deep(99), 1.5) == deep(99)
    assert_refused(lambda given: 0, deep(3000), match="given is nested more than 100 deep")
    assert_refused(lambda t: nested(300, wrap, t), 1.5, match="nested more than 100 deep")


def test_a_list_that_holds_itself_is_an_argument_like_any_other():
    cycle = [X]
    cycle += [cycle, cycle]
    np.testing.assert_array_equal(st.jit(lambda c: c[1][2][0] + 1, fallback=False)(cycle), X + 1)
    with pytest.raises(st.LimitError):
        st.trace(lambda c: np.array(c), cycle)


def test_lists_that_share_their_parts_are_visited_once():
    shared = nested(60, lambda item: [item, item], X)
    np.testing.assert_array_equal(st.jit(lambda s, x: x + len(s), fallback=False)(shared, X), X + 2)
    result = st.trace(lambda x: nested(60, lambda item: [item, item], x), X)(X)
    assert result[0] is result[1]


def test_a_list_in_a_tuple_that_is_returned_twice_stays_one_list():
    first, second = st.trace(lambda x: (([x],),) * 2, X)(X)
    assert first[0] is second[0]


def test_tuples_that_share_their_parts_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_INPUTS", 500)
    monkeypatch.setattr(limits, "MAX_PARTS", 500)
    assert_refused(lambda shared: 0, nested(60, lambda item: (item, item), X), match="values and sizes")
    assert_refused(lambda x: nested(60, lambda item: (item, item), x), X, match="500 parts")


def test_captured_state_is_followed_up_to_the_limit():
    def length_of(chain):
        def walk(x):
            link, seen = chain, []
            while link is not None:
                link = link.inner
                seen.append(link)
            return x + len(seen)

        return walk

    assert_works(length_of(nested(400, Box, None)), X)
    assert_refused(length_of(nested(3000, Box, None)), X, match="chain of more than 500")
    table = {nested(3000, lambda item: (item,), 0): 1}
    assert_refused(lambda x: x + len(table), X, match="recursion limit")
