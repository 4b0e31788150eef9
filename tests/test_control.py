"""Branches, loops and forks that stay in the graph."""

import dataclasses
import threading

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import BACKENDS, r, scenario, v


@scenario(graphs=1)
def test_cond_on_data_and_on_sizes():
    def f(x):
        y, count = st.cond(x.sum() > 9, lambda a: (a[1:] * 2, len(a)), lambda a: (-a, 0), x)
        return st.cond(len(x) > 0, lambda: y + x[0] * count, lambda: y), len(y)

    return f, [(v(n),) for n in (2, 6, 0, 1, 9)]


@scenario(graphs=1)
def test_a_branch_that_would_raise_on_the_example():
    return lambda x, k: st.cond(k != 0, lambda: x * (6 // k), lambda: x + 0), [
        (v(2), 0),
        (v(3), 2),
        (v(3), 0),
    ]


@scenario(graphs=1, exact=True)
def test_branches_write_and_return_views():
    def f(x, y):
        target = st.cond(x[0] > 0, lambda: x[::2], lambda: y)
        before = x * 1
        target += 10
        st.cond(y[0] > 5, lambda: y.fill(0), lambda: None)
        return target, before + x

    return f, [(v(4), v(2)), (-v(4), v(3)), (v(70_001), v(1))]


@scenario(graphs=1)
def test_a_solver_is_one_graph_for_any_size_and_count():
    def f(a, tolerance):
        def step(carry):
            x, turns = carry
            return (x + a / x) / 2, turns + 1

        return st.while_loop(lambda carry: np.abs(carry[0] ** 2 - a).max() > tolerance, step, (a.copy(), 0))

    return f, [(v(n) * 3.0**n, 1e-3) for n in (3, 1, 9)] + [(v(2), 1e9)]


@scenario(graphs=1, exact=True)
def test_a_loop_that_writes_and_swaps_buffers():
    def f(u, steps):
        def sweep(i, buffers):
            old, new = buffers
            new[1:-1] = (old[2:] + old[:-2]) / 2 + i
            return new, old

        return st.fori_loop(0, steps, sweep, (u, u.copy()))[0]

    return f, [(r(9), 3), (r(40), 100), (r(5), 0), (r(2), 1), (r(6), -2)]


@scenario(graphs=1)
def test_nested_loops_with_slices_by_the_index():
    def f(a):
        def row(i, total):
            return st.fori_loop(0, i, lambda j, t: t + a[i, :j].sum() * a[j, i], total)

        return st.fori_loop(0, len(a), row, np.float64(0))

    return f, [(r(4, 4),), (r(0, 0),), (r(7, 7),), (r(3, 2),)]


@scenario(graphs=1)
def test_a_carry_that_grows():
    @dataclasses.dataclass
    class Path:
        points: np.ndarray
        length: float

    def f(x, count):
        return st.fori_loop(
            0, count, lambda i, p: Path(np.concatenate([p.points, x * i]), p.length + 0.5), Path(x, 0.0)
        )

    return f, [(v(2), 3), (v(1), 0), (v(3), 6)]


@scenario(graphs=2)
def test_a_python_number_that_becomes_a_numpy_scalar():
    return lambda x: st.fori_loop(0, len(x), lambda i, total: total + x[i], 0), [
        (v(n, "f4"),) for n in (3, 0, 1, 50)
    ]


@scenario(graphs=1, exact=True)
def test_draws_prints_and_errors_inside_a_loop():
    rng = np.random.default_rng(0)

    def f(x, count):
        def turn(i, _):
            x[i] += rng.normal(size=1)[0]
            print(i, x)

        st.fori_loop(0, count, turn, None)

    return f, [(v(3), 2), (v(2), 5), (v(2), 0), rng.random]


@scenario(graphs=2)
def test_what_a_body_requires_is_checked_only_if_it_runs():
    def f(x, y, count):
        x += 1
        return st.fori_loop(0, count, lambda i, c: c + y, x)

    return f, [(v(3), v(3), 2), (v(3), v(5), 0), (v(3), v(5), 1), (v(3), v(1), 2)]


def test_there_is_no_guard_on_the_predicate_and_bodies_are_nested_graphs():
    graph = st.trace(lambda x: st.cond(x.sum() > 0, np.sin, np.cos, x), st.Spec(("n",)))
    assert all(guard.expr is None for guard in graph.guards)
    (regions,) = [regions for _, regions in graph.dataflow.nodes(data="regions") if regions]
    assert [[op for _, op in body.nodes(data="op")][-2] for body in regions] == ["sin", "cos"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: st.cond(x[0] > 0, lambda: x, lambda: (x, x)), "branches of st.cond differ"),
        (lambda x: st.cond(x[0] > 0, lambda: x, lambda: x.astype("f4")), "float32 array of rank 1"),
        (lambda x: st.cond(x[0] > 0, lambda: x, lambda: x[None]), "rank 2"),
        (lambda x: st.fori_loop(0, len(x), lambda i, c: c > 0, x), "changes its carry"),
        (lambda x: st.while_loop(lambda c: c[0] > 0, lambda c: [c], x), "changes its carry"),
        (lambda x: st.fori_loop(0, len(x), lambda i, c: c + 1 if i % 2 else c, x), "st.cond"),
        (
            lambda x: (lambda found: st.fori_loop(0, len(x), lambda i, c: found.append(i), None))([]),
            "changes a list",
        ),
    ],
)
def test_bodies_that_cannot_be_regions_get_a_clear_error(function, message):
    with pytest.raises(st.TraceError, match=message):
        st.trace(function, v(3))


@scenario(graphs=1)
def test_fork_and_wait():
    def f(x, y, index):
        def work(a):
            a *= 2
            return {"picked": a[index], "kept": a[a > 4], "count": len(a)}

        future = st.fork(work, x)
        y += 1
        return st.wait(future), x + y.sum()

    return f, [(v(3), v(2), np.array([0])), (v(6), v(4), np.array([9])), (v(70_001), v(1), np.array([5]))]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_fork_runs_on_another_thread(backend):
    threads = []

    @st.custom_op("note_thread", infer=lambda x: x)
    def note_thread(x):
        threads.append(threading.get_ident())
        return x + 0

    st.trace(lambda x: st.wait(st.fork(note_thread, x)), v(2)).compile(backend)(v(3))
    assert len(threads) == 1
    assert threads[0] != threading.get_ident()


def test_conflicting_writes_are_refused():
    def f(x, y):
        future = st.fork(np.sum, x)
        y[1:] += 1
        return st.wait(future)

    x = v(3)
    with pytest.raises(st.TraceError, match="forked at"):
        st.trace(f, x, x)
    with pytest.raises(st.GuardError, match="no_overlap"):
        st.trace(f, x, v(3))(x, x)


@scenario(graphs=1)
def test_a_body_that_changes_its_carry_changes_the_original():
    def halve(state):
        state["x"], state["turns"] = state["x"] / 2, state["turns"] + 1
        return state

    def f(state):
        return st.while_loop(lambda state: state["x"].sum() > 1, halve, state) is state, state["turns"]

    return f, [({"x": v(n), "turns": 0},) for n in (2, 5, 1)]


@scenario(falls_back="can also reach")
def test_a_changed_carry_that_the_body_also_reads_by_name():
    state = {"x": v(2)}

    def body(_, carry):
        carry["x"] = carry["x"] + state["x"]
        return carry

    return lambda n: st.fori_loop(0, n, body, state)["x"], [(3,)]


@scenario(graphs=1)
def test_a_container_that_passes_through_is_the_same_one():
    table = {"x": v(2)}

    def f(x, n):
        st.cond(n > 0, lambda: table, lambda: table)["x"] = x * 2
        st.wait(st.fork(lambda: table))["x"] += 1
        return st.fori_loop(0, n, lambda _, carry: (carry[0], carry[1] + 1), (table, x))[0] is table

    return f, [(v(2), 1), (v(2), 0), lambda: table]


@scenario(falls_back="may be an object from before")
def test_changing_a_result_that_may_be_from_outside():
    table = {"x": v(2)}

    def f(x, n):
        st.cond(n > 0, lambda: table, lambda: {"x": x})["x"] = x * 2

    return f, [(v(2), 1), lambda: table]


@scenario(graphs=1)
def test_a_carried_dataclass_keeps_attributes_that_are_not_fields():
    @dataclasses.dataclass
    class Point:
        x: np.ndarray

        def __post_init__(self):
            self.twice = self.x * 2

    return lambda x, n: st.fori_loop(0, n, lambda _, point: Point(point.x + 1), Point(x)).twice, [(v(2), 2)]


@scenario(graphs=4)
def test_a_guard_in_a_fork_counts_whether_or_not_it_is_waited_for():
    def f(a, b, waits):
        future = st.fork(np.add, a, b, a)
        return st.wait(future) if waits else None

    return f, [(v(3), v(n), waits) for waits in (True, False) for n in (3, 1, 2)]


@scenario(falls_back="may be an object from before")
def test_changing_a_result_that_is_one_of_two_older_objects():
    @dataclasses.dataclass
    class Box:
        x: np.ndarray

    def f(x, n):
        a, b = Box(x), Box(-x)
        st.cond(n > 0, lambda: a, lambda: b).x = x * 2
        return a.x

    return f, [(v(2), 1)]


@scenario()
def test_an_error_that_a_forked_function_handles_itself():
    def pick(x, place):
        try:
            return x[place]
        except IndexError:
            return x[0] * 0

    return lambda x, place: st.wait(st.fork(pick, x, place)), [(v(2), 1), (v(2), 5), (v(2), 0)]


@scenario(falls_back="is caught outside it")
def test_catching_the_error_of_a_branch_that_not_every_call_takes():
    def fail():
        raise ValueError

    def f(x, n):
        try:
            return st.cond(n > 0, fail, lambda: x)
        except ValueError:
            return x * 0

    return f, [(v(2), 1), (v(2), 0)]


def _twice(x):
    box = [x + 1]
    return box, box


@pytest.mark.parametrize(
    "pair",
    [
        lambda x, n, old: (old, st.cond(n > 0, lambda: old, lambda: [x + 1])),
        lambda x, n, old: st.cond(n > 0, _twice, lambda x: ([x], [x]), x),
        lambda x, n, old: (old, st.fori_loop(0, n, lambda _, carry: carry[::-1], ([x], old))[0]),
        lambda x, n, old: (st.fori_loop(0, n, lambda _, carry: old, [x]), old),
        lambda x, n, old: st.fori_loop(0, n, lambda _, carry: _twice(x), ([x], [x])),
        lambda x, n, old: st.wait(st.fork(_twice, x)),
    ],
)
@pytest.mark.parametrize("use", [lambda a, b: a.append(0), lambda a, b: a is b])
def test_two_lists_that_some_inputs_make_one_are_not_told_apart(pair, use):
    with pytest.raises(st.TraceError, match="may be an object from before"):
        st.trace(lambda x, n: use(*pair(x, n, [x])), v(2), 1)


@scenario(graphs=1)
def test_storing_a_result_back_into_the_object_that_it_may_be():
    table = {"x": v(2)}

    def f(n):
        table.update(st.cond(n > 0, lambda: table, lambda: {"x": table["x"] + 1}))

    return f, [(1,), (0,), (0,), lambda: table]


@scenario(falls_back="changes a list")
def test_a_body_that_changes_a_slice_of_a_list_argument():
    def f(numbers):
        ordered = numbers[:]
        ordered.sort()
        st.fori_loop(0, 3, lambda _, carry: ordered.reverse(), None)
        return ordered

    return f, [([2, 1],)]


def test_an_error_in_the_untaken_side_is_refused_before_any_write():
    def f(x):
        x += 1
        return st.cond(x.sum() > 0, lambda: x * 2, lambda: x[5, 5])

    with pytest.raises(st.TraceError, match="does not take raises IndexError"):
        st.jit(f, fallback=False)(x := v(2))
    assert x.tolist() == [1, 2]
    with pytest.raises(IndexError):
        st.jit(f, fallback=False)(x := -v(2))
    assert x.tolist() == [0, -1]
    with pytest.raises(IndexError):
        st.check_shapes(f, st.Spec(("n",)))


def test_a_call_that_fails_a_guard_inside_its_own_trace_is_still_made():
    def f(a, b, k):
        for _ in range(k):
            a += 1
        for t in (a, a):
            if (t > 1).any():
                t[:, None] = t[0, k and 7 % k : len(a)]
                continue
            for row, _ in zip(a, b, strict=False):
                t = row
        return t

    assert st.jit(f, fallback=False)(v(4).reshape(2, 2), v(2), 2).tolist() == [[4, 4], [4, 4]]
