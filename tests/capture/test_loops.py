"""Which Python loops become regions, and that the others leave nothing of the attempt behind."""

import functools
import sys

import numpy as np
import pytest

import symtrace as st
from symtrace.capture.control.statements import Statements
from symtrace.capture.trace import Capture
from symtrace.ir.program import walk
from tests.capture import exit_programs
from tests.capture.loop_programs import difference
from tests.scenarios import r, scenario, v


def loops_in(graph):
    return [node.op.name for node in walk(graph._program.nodes) if node.op.name.endswith("_loop")]


def reasons(graph):
    return [guard.reason for guard in graph.guards if guard.kind in ("shape", "scalar", "data")]


def counting(monkeypatch, cls, name):
    calls, original = [], getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *args: calls.append(None) or original(*args))
    return calls


def function_of(lines):
    namespace = {"np": np}
    exec("\n".join(lines), namespace)
    return namespace["f"]


@pytest.mark.parametrize("seed", [*range(30), 209, 20131])
def test_a_random_program_does_what_python_does(seed):
    assert difference(seed) is None


@pytest.mark.parametrize("seed", range(40))
def test_every_way_out_does_what_python_does(seed):
    assert exit_programs.difference(seed) is None


def first_that_is_there(x, places):
    for place in places:
        try:
            return x[place]
        except IndexError:
            pass


def retried(x, places):
    found = x[0]
    for place in places:
        try:
            found = x[place] * 2
            break
        except IndexError:
            continue
    return found


@pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")
@pytest.mark.parametrize("f", [first_that_is_there, retried])
def test_a_loop_that_only_its_handler_repeats(f):
    fast, x = st.jit(f), np.arange(3.0) + 1
    for places in [1, 2], [7, 2, 1], [7, 8, 9], [5, 6, 7, 0]:
        assert fast(x, np.array(places)) == f(x, np.array(places))


@scenario(graphs=1)
def test_any_step():
    def f(x, start, stop, step):
        for i in range(start, stop, step):
            x[i] += i

    return f, [(v(9), *bounds) for bounds in [(0, 9, 1), (8, 0, -3), (1, 8, 4), (5, 2, 1), (2, 5, -1)]]


@scenario(graphs=1)
def test_rows_through_enumerate_zip_and_reversed():
    def f(a, b):
        for k, (row, weight, j) in enumerate(zip(a, reversed(b), range(100), strict=False), 1):
            row *= weight + k - j

    return f, [(r(n, 2), r(m)) for n, m in [(3, 3), (50, 7), (2, 9), (0, 1)]]


@scenario(graphs=1)
def test_gauss_seidel_as_it_is_usually_written():
    def sweep(a, b, x):
        change = 0.0
        for i in range(len(b)):
            total = 0
            for j in range(len(b)):
                if i == j:
                    continue
                total += a[i, j] * x[j]
            new = (b[i] - total) / a[i, i]
            change = max(change, abs(new - x[i]))
            x[i] = new
        return change

    def f(a, b, limit, tolerance):
        x, sweeps, error = np.zeros(len(b)), 0, 1.0
        while sweeps < limit and error > tolerance:
            error = sweep(a, b, x)
            sweeps += 1
        return x, sweeps

    return f, [
        (r(n, n) + 3 * n * np.eye(n), r(n), limit, 1e-7) for n, limit in [(4, 50), (9, 2), (1, 9), (3, 0)]
    ]


@scenario(graphs=1)
def test_break_and_else():
    def f(x, count):
        found = -1
        for i in range(count):
            if x[i] > 2.5:
                found = i
                break
            x[i] = 0
        else:
            x += 1
        return found

    return f, [(v(5), 5), (v(5), 2), (v(2), 0), (v(3), 9), (v(2), 9)]


@scenario(graphs=1)
def test_a_return_from_inside():
    def f(a, tolerance):
        x = a
        while True:
            better = (x + a / x) / 2
            if abs(better - x) < tolerance:
                return better
            x = better

    return f, [(2.0, 1e-9), (1e9, 1e-3), (1.0, 1.0)]


@scenario(graphs=2)
def test_the_best_so_far_keeps_the_type_that_python_gives_it():
    def f(a):
        best, where = 0.0, None
        for i in range(len(a)):
            if a[i] > best:
                best, where = a[i], i
        return best, where

    return f, [(r(9),), (v(40),), (-v(3),), (v(0),)]


@scenario(graphs=1)
def test_the_index_and_a_new_variable_after_the_loop():
    def f(x, count):
        for i in range(count):
            last = x * i
        return i, last

    return f, [(v(3), 2), (v(3), 0), (v(5), 70)]


@scenario(graphs=1)
def test_what_a_body_requires_is_not_asked_of_zero_turns():
    def f(x, y, steps):
        for _ in range(steps):
            x[1:] += y[:-1]

    return f, [(r(4), r(4), 2), (r(4), r(7), 0), (r(4), r(7), 1), (r(6), r(6), 90)]


@scenario(graphs=1)
def test_a_method_that_updates_its_arrays_in_place():
    class Rod:
        def __init__(self):
            self.heat = v(5)

        def step(self):
            self.heat[1:] += self.heat[:-1]
            self.heat *= 0.5

        def run(self, steps):
            for _ in range(steps):
                self.step()

    rod = Rod()
    return rod.run, [(2,), (40,), (0,), lambda: rod.heat]


@scenario(graphs=2)
def test_a_first_turn_that_broadcasts_is_peeled():
    def f(x, count):
        total = np.zeros(1)
        for i in range(count):
            total = total + x * i
        return total

    return f, [(v(3), 2), (v(5), 70), (v(3), 0), (v(4), 1)]


@scenario(graphs=1)
def test_draws_and_an_array_that_grows():
    generator = np.random.default_rng(0)

    def f(count):
        kept = np.zeros(0)
        for _ in range(count):
            if (draw := generator.random()) > 0.5:
                kept = np.append(kept, draw)
        return kept

    return f, [(3,), (60,), (0,), generator.random]


@scenario(graphs=2)
def test_a_requirement_that_a_later_turn_fails():
    def f(x, y, count):
        for i in range(1, count):
            x[:i] += y[:i]  # broadcasts if `y` has one element

    return f, [(v(5), v(5), 4), (v(5), v(1), 4), (v(5), v(1), 4), (v(5), v(2), 5), (v(9), v(9), 9)]


@scenario(graphs=1)
def test_a_raise_that_the_first_call_reaches():
    def f(x, count):
        for i in range(count):
            x[0] += 1
            if i >= 3:
                raise ValueError(i)

    return f, [(v(2), 5), (v(2), 3), (v(2), 9), (v(2), 1)]


@scenario(graphs=3)
def test_an_iterator_that_is_used_again():
    def f(x):
        rows = enumerate(x)
        for _, value in rows:
            if value > 1:
                break
        return [value for _, value in rows]

    return f, [(v(4),), (v(3),), (v(1),)]


@scenario(graphs=2)
def test_an_error_that_a_helper_handles():
    def at(x, i):
        try:
            return x[i]
        except IndexError:
            return -1.0

    def f(x, count):
        total = 0.0
        for i in range(count):
            total += at(x, i)
        return total

    return f, [(v(3), 2), (v(3), 5)]


@scenario(graphs=1)
def test_an_exit_that_no_turn_reaches():
    def stop():
        raise SystemExit

    def f(x):
        for i in range(len(x)):
            if x[i] < 0:
                stop()
        return x + 1

    return f, [(v(3),)]


@scenario(graphs=1)
def test_a_body_whose_inner_functions_use_the_parameters():
    def f(x, scale, count):
        for i in range(count):
            x = st.cond(i % 2 == 0, lambda: x + 1, lambda: x * scale)  # noqa: B023
            x = x + sum([x[k] * scale for k in range(2)])
        return x

    return f, [(v(3), 0.5, 3), (v(4), 0.25, 40), (v(2), 2.0, 0)]


def test_a_graph_fits_the_arguments_that_it_was_traced_on():
    def f(x, y):
        for i in range(1, len(x)):
            x[:i] += y[:i]
        return x

    graph = st.trace(f, v(4), v(1))
    np.testing.assert_array_equal(graph(v(4), v(1)), f(v(4), v(1)))


def test_jit_does_not_trace_again_and_again_for_a_failed_requirement(monkeypatch):
    @st.jit(fallback=False)
    def f(x, y):
        for i in range(1, len(x)):
            x[:i] += y[:i]

    f(v(4), v(1))
    traces = counting(monkeypatch, Capture, "run")
    f(v(4), v(1))
    assert (len(traces), len(f.graphs)) == (0, 1)


def test_prints_come_at_their_turns(capsys):
    def f(x, steps):
        for step in range(steps):
            x = x * 0.5
            if step % 10 == 0:
                print(f"{step}: {x.sum():.3g}")

    graph = st.trace(f, v(3), 2)
    f(v(4), 25)
    expected = capsys.readouterr().out
    graph(v(4), 25)
    assert capsys.readouterr().out == expected


def test_short_loops_and_containers_unroll_even_inside_a_region():
    def f(x, steps):
        for _ in range(steps):
            for k in range(3):
                x = x + (1, 2, 4)[k]
            for scale in [0.5, 0.25]:
                x = x * scale
            k = 0
            while k < 2:
                x, k = x - 1, k + 1
        for _ in range(1000):
            x = x * 0.5
        return x

    graph = st.trace(f, v(2), 5)
    assert (loops_in(graph), reasons(graph)) == (["fori_loop", "fori_loop"], [])


def appends(x, count):
    kept = []
    for _ in range(count):
        x = x + 1
        kept.append(x)
    return kept


def needs_the_index(x, count):
    names = "abc"
    for i in range(count):
        x = x + 1
        x = x * ord(names[i])
    return x


def appends_while(x, count):
    kept, i = [], 0
    while i < count:
        i += 1
        kept += [x * i]
    return kept


def rebinds_a_cell(x, count):
    def outer():
        for _ in range(count):
            nonlocal x
            x = x + 1

    outer()
    return x


@pytest.mark.parametrize("function", [appends, needs_the_index, rebinds_a_cell])
def test_the_guard_of_an_unrolled_loop_names_the_line_to_blame(function):
    graph = st.trace(function, v(2), 2)
    (reason,) = reasons(graph)
    assert reason.startswith("loop count")
    assert f"test_loops.py:{function.__code__.co_firstlineno + 4}" in reason
    np.testing.assert_array_equal(graph(v(3), 2), function(v(3), 2))


def test_the_guards_of_an_unrolled_while_give_the_reason_too():
    found = reasons(st.trace(appends_while, v(2), 2))
    assert found
    assert all(reason.startswith("loop count, unrolled because of") for reason in found)


def test_an_abandoned_attempt_leaves_no_guard_and_tells_no_callback():
    def f(x, y, count):
        kept = []
        for _ in range(count):
            kept.append(x @ y)
        return kept

    heard = []
    with st.on_guard(heard.append):
        graph = st.trace(f, v(2), v(2), 0)
    assert list(map(str, heard)) == list(map(str, graph.guards))
    assert graph(v(2), v(3), 0) == []


def test_a_callback_may_forbid_a_guard_after_a_loop():
    def f(x, count):
        for _ in range(count):
            x = x + 1
        return x if count > 2 else -x

    def forbid(guard):
        if guard.kind == "scalar":
            raise LookupError(guard)

    with st.on_guard(forbid), pytest.raises(LookupError):
        st.trace(f, v(2), 3)


def test_many_loops_that_unroll_take_few_passes(monkeypatch):
    names = [f"n{k}" for k in range(25)]
    loops = [f"    for _ in range({name}): kept.append(x + len(kept))" for name in names]
    f = function_of([f"def f(x, {', '.join(names)}):", "    kept = []", *loops, "    return kept"])
    passes = counting(monkeypatch, Capture, "_run_pass")
    np.testing.assert_array_equal(st.trace(f, v(2), *[2] * 25)(v(2), *[2] * 25), f(v(2), *[2] * 25))
    assert len(passes) <= 4


@pytest.mark.parametrize("body", ["kept.append(x)", "total += x[0]", "x = np.append(x, 1)"])
def test_a_deep_nest_is_not_traced_exponentially_often(monkeypatch, body):
    heads = [f"{'    ' * depth}for _ in range(n):" for depth in range(1, 11)]
    f = function_of(
        ["def f(x, n):", "    kept, total = [], 0", *heads, " " * 44 + body, "    return x, total"]
    )
    statements = counting(monkeypatch, Statements, "execute")
    np.testing.assert_equal(st.trace(f, v(2), 1).compile("numpy")(v(2), 1), f(v(2), 1))
    assert len(statements) < 2**10


def test_a_loop_traces_without_data():
    def f(x, tolerance):
        while x.max() > tolerance:
            x = x / 2
        return x

    graph = st.trace(f, st.Spec(("n",)), 0.5)
    np.testing.assert_array_equal(graph(v(9), 0.1), f(v(9), 0.1))


def test_a_count_that_python_needs_later_is_traced_without_data():
    def f(x):
        count = 0
        for _ in range(40):
            x, count = x + 1, count + 1
        return x if count == 40 else -x

    np.testing.assert_array_equal(st.trace(f, st.Spec(("n",)))(v(2)), v(2) + 40)


def test_a_read_only_input_is_not_written():
    def f(x, y, count):
        for _ in range(count):
            x, y = y, x
            x[0] = 7

    x = v(2)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        st.jit(f)(x, v(2), 2)
    assert x[0] == 1


def test_super_in_a_body_finds_its_receiver():
    class Base:
        def step(self, x):
            return x + 1

    class Derived(Base):
        def run(self, x, count):
            for _ in range(count):
                x = super().step(x)
            return x

    graph = st.trace(Derived().run, v(2), 3)
    np.testing.assert_array_equal(graph(v(2), 3), v(2) + 3)
    assert loops_in(graph) == ["fori_loop"] * (sys.version_info >= (3, 12))


@scenario(graphs=1)
def test_containers_that_a_body_prints_are_returned_after_no_turn():
    def f(x, turns):
        numbers, pair, seen = x.tolist(), [x, 1], {1}
        for _ in range(turns):
            print(numbers, [pair, pair], seen)
        st.cond(turns > 1, lambda: print(numbers), lambda: None)
        return numbers, pair, seen

    return f, [(v(2), 2), (v(2), 0)]


@scenario(falls_back="takes apart a list")
def test_a_branch_spells_out_a_list_from_around_it():
    def f(x, sign):
        numbers = x.tolist()
        return st.cond(sign > 0, lambda: max(numbers), lambda: 0.0), numbers

    return f, [(v(2), 1), (v(2), -1)]


@scenario(graphs=2)
def test_a_body_that_changes_an_attribute_of_a_partial():
    def f(turns):
        counted = functools.partial(abs)
        counted.calls = 0
        for _ in range(turns):
            counted.calls += 1
        return counted.calls

    return f, [(2,), (3,)]
