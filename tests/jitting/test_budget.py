"""What would cost more to trace than it can save stays in Python. That is decided by counts."""

import importlib
import sys
import time
import warnings

import numpy as np
import pytest

import symtrace as st
from symtrace import limits
from symtrace.capture.trace import Capture
from symtrace.jitting import accounts
from tests.scenarios import r, v


@pytest.fixture
def traces(monkeypatch):
    started, run = [], Capture.run
    monkeypatch.setattr(Capture, "run", lambda *args, **kwargs: started.append(1) or run(*args, **kwargs))
    with warnings.catch_warnings(action="ignore", category=st.FallbackWarning):
        yield started


def compiled(jitted):
    return [entry for entry in jitted._entries() if entry.replays]


def suppress_neighbours(points):
    kept, rest = {}, np.argsort(points)
    while rest.size:
        first, rest = rest[0], rest[1:]
        kept[int(first)] = True
        rest = rest[abs(points[rest] - points[first]) > 0.05]
    return list(kept)


def history(x):
    found = {}
    for i in range(len(x)):
        found[i] = x[i] * 2
    return list(found.values())


def by_name(x):
    return x * {str(n): n for n in range(999)}[str(len(x))]


@pytest.mark.parametrize("function", [suppress_neighbours, history, by_name])
def test_tracing_soon_stops(function, traces):
    fast = st.jit(function, backend="numpy")
    counts = []
    for n in range(100, 130):
        assert np.array_equal(fast(r(n)), function(r(n)))
        counts.append(len(traces))
    assert counts[10] == counts[-1] <= 12
    assert "stays in Python" in str(fast.explain())


def test_calls_that_end_in_the_functions_own_error_are_not_traced_again(traces):
    fast = st.jit(lambda x: x @ np.ones(9))
    for _ in range(20):
        with pytest.raises(ValueError, match="mismatch"):
            fast(v(3))
    assert len(traces) <= 2
    assert fast(v(9)) == 45
    assert len(fast.graphs) == 1


def test_calls_past_max_graphs_are_not_traced(traces):
    fast = st.jit(lambda x: x + 1, max_graphs=2, backend="numpy")
    for _ in range(5):
        for dtype in ("f8", "f4", "i8", "i4"):
            assert fast(v(2, dtype)).dtype == dtype
    assert len(traces) == 2


def test_a_class_that_is_defined_again_makes_room():
    fast = st.jit(lambda model, x: model.f(x), fallback=False, max_graphs=2, backend="numpy")
    for i in range(6):
        names = {}
        exec(f"class Model:\n def f(self, x): return x + {i}", names)
        assert fast(names["Model"](), v(1)) == 1 + i


def relax(u, steps):
    for _ in range(steps):
        time.perf_counter()
        u[1:] = np.tanh(u[:-1]) * 0.5 + u[1:]


def test_a_part_is_compiled_once_it_would_have_paid(traces):
    fast = st.jit(relax, backend="numpy")
    fast(r(5), 2000)
    assert not compiled(fast)
    assert "cost more to enter" in str(fast.explain())
    fast(r(500_000), 6)
    assert len(compiled(fast)) == 1


def substitute(lower, b):
    for i in range(len(b)):
        b[i] -= lower[i, :i] @ b[:i]


def slide(x, out):
    for i in range(len(out)):
        out[i] = x[0, i : i + 2] @ x[1, :2]


def descend(x, y):
    for i in range(0, len(x), 2):
        y[i : i + 2] -= x[i : i + 2, 0]


@pytest.mark.parametrize("function", [substitute, slide, descend])
def test_a_loop_that_writes_is_whole_if_the_inputs_settle_its_checks(function, traces):
    def outcome(f, shape, size):
        b = r(size)
        try:
            f(r(*shape), b)
        except (ValueError, IndexError) as error:
            return type(error), b.tolist()
        return None, b.tolist()

    fast, spare = st.jit(function, backend="numpy"), int(function is slide)
    for size in (5, 9):
        assert outcome(fast, (size, size + spare), size) == outcome(function, (size, size + spare), size)
    assert len(traces) == len(compiled(fast)) == 1
    for shape in ((5, 2), (3, 5), (5, 1), (9, 9), (1, 5)):
        assert outcome(fast, shape, 5) == outcome(function, shape, 5)


@pytest.fixture
def efforts(monkeypatch):
    """That of each pass."""
    found, run = [], Capture._run_pass

    def counted(capture, *args):
        try:
            return run(capture, *args)
        finally:
            found.append(capture.budget.effort)

    monkeypatch.setattr(Capture, "_run_pass", counted)
    with warnings.catch_warnings(action="ignore", category=st.FallbackWarning):
        yield found


def line_of(function, offset):
    return f"test_budget.py:{function.__code__.co_firstlineno + offset} stays in Python"


def with_no_line_for_its_jump_back(x, log, extra):
    for i, _ in enumerate(iter(range(200))):
        log.append(x + i)
        if extra is not None:
            extra.append(i)


def test_a_loop_that_ends_in_an_if_is_blamed_at_once(traces):
    fast, log = st.jit(with_no_line_for_its_jump_back, backend="numpy"), []
    fast(v(2), log, [])
    assert np.array_equal(log, v(2) + np.arange(200)[:, None])
    assert line_of(with_no_line_for_its_jump_back, 1) in str(fast.explain())
    assert line_of(with_no_line_for_its_jump_back, 0) not in str(fast.explain())


def churn(x, steps):
    for _ in [None] * steps:
        x = np.sin(x) + 1
    return x


def long_turns(x, kept, turns, steps):
    for _ in turns:
        kept.append(x := churn(x, steps))


@pytest.mark.parametrize(("steps", "cause"), [(30, "more than 16 iterations"), (60, "longer to unroll")])
def test_a_loop_with_long_turns_is_given_up_sooner_and_its_body_is_a_part(steps, cause, traces, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EFFORT", 1000 if steps == 60 else limits.MAX_EFFORT)
    monkeypatch.setattr(limits, "LEAST_ALLOWANCE", 1000)
    fast, got, wanted = st.jit(long_turns, backend="numpy", static="steps"), [], []
    for _ in range(2):
        fast(r(9), got, "a" * 40, steps)
        long_turns(r(9), wanted, "a" * 40, steps)
    assert np.array_equal(got, wanted)
    assert cause in str(fast.explain())
    assert max(len(graph._program.nodes) for graph in fast.graphs) >= 2 * steps


def many_stretches(count):
    names = {"time": time, "churn": churn}
    exec("def f(x):\n" + "    x = churn(x, 50)\n    time.time()\n" * count + "    return x", names)
    return names["f"]


def test_one_call_spends_a_bounded_effort_and_later_calls_go_on(efforts, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EFFORT", 2000)
    function, counts = many_stretches(12), []
    fast = st.jit(function, backend="numpy")
    for _ in range(3):
        efforts.clear()
        assert np.array_equal(fast(r(9)), function(r(9)))
        assert sum(efforts[:-1]) <= 2000
        counts.append(str(fast.explain()).count("time.time is compiled code"))
    assert 0 < counts[0] < counts[-1] == 12


def test_a_call_that_has_used_up_its_effort_takes_up_only_what_it_keeps_reaching(traces, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EFFORT", 0)
    fast = st.jit(relax, backend="numpy")
    fast(r(50_000), 100)
    assert not fast.graphs
    fast(r(50_000), 300)
    assert len(compiled(fast)) == 1


def settle(x, steps):
    for _ in range(steps):
        x = np.cos(x)
    return np.broadcast_to(x[x > 0], x.shape) + 1


@pytest.mark.parametrize(("size", "steps"), [(3, 3000), (200_000, 30)])
def test_a_trace_does_not_run_a_long_loop_for_a_value(size, steps, traces, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPERATIONS_RUN", 1000)
    x, fast = np.ones(size), st.jit(settle, backend="numpy")
    assert np.array_equal(fast(x, steps), settle(x, steps))
    assert line_of(settle, 3) in str(fast.explain())
    assert "would run twice" in str(fast.explain())
    for whole, turns in ((st.jit(settle, backend="numpy"), 2), (st.jit(settle, fallback=False), steps)):
        whole(x, turns)
        assert "stays in Python" not in str(whole.explain())


def test_all_calls_into_a_refused_library_are_cut_out_at_once(traces, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "pens.py").write_text(
        "import time\nclass Pen:\n def draw(self, x): time.time()\ndraw = Pen().draw"
    )
    monkeypatch.syspath_prepend(folder)
    names = {"pens": (pens := importlib.import_module("pens"))}
    monkeypatch.setitem(sys.modules, "pens", sys.modules.pop("pens"))
    exec("def f(x, pen):\n" + "    pens.draw(x)\n    pen.draw(x)\n" * 10 + "    return x * 2 + 1", names)
    fast = st.jit(names["f"], backend="numpy")
    assert np.array_equal(fast(v(3), pens.Pen()), v(3) * 2 + 1)
    assert len(traces) <= 3
    assert "pen.draw belongs to a library" in str(fast.explain())


def stamped(x, rows):
    scaled = [x * row + 0 * time.time() for row in rows]
    return [np.sin(x * row) + 1 for row in scaled for _ in "a" * 70]


def test_a_comprehension_that_reads_its_functions_variables_has_parts(traces):
    got = st.jit(stamped, backend="numpy")(v(2), [1.0, 2.0])
    assert np.array_equal(got, stamped(v(2), [1.0, 2.0]))


def test_a_pass_that_watches_for_special_methods_counts_double(efforts):
    for members in ({}, {"__repr__": lambda self: "model"}):
        model = type("Model", (), {"steps": 60, **members})()
        st.jit(lambda model, x: churn(x, model.steps), backend="numpy")(model, r(3))
    assert len(efforts) == 2
    assert efforts[1] > 1.5 * efforts[0]


@pytest.fixture
def passes(monkeypatch):
    started, run = [], Capture._run_pass
    monkeypatch.setattr(Capture, "_run_pass", lambda *args: started.append(1) or run(*args))
    with warnings.catch_warnings(action="ignore", category=st.FallbackWarning):
        yield started


def column_sums(rows):
    return [sum(column) for column in zip(*rows, strict=True)]


def test_many_lists_do_not_take_a_pass_each(passes):
    rows = r(200, 40).tolist()
    assert st.jit(column_sums)(rows) == column_sums(rows)
    assert len(passes) < 30


def test_a_trace_that_keeps_starting_again_ends(passes, monkeypatch):
    monkeypatch.setattr(Capture, "_unpin_replaced_numbers", lambda _: True)
    fast = st.jit(lambda x: x * 2)
    assert fast(v(3)).tolist() == [2, 4, 6]
    assert len(passes) < 400 and "starts again too often" in str(fast.explain())


class Model:
    def __init__(self, w):
        self.w, self.predict = w, st.jit(self._predict)

    def _predict(self, x):
        return np.tanh(x * self.w)


@pytest.mark.parametrize("make", [lambda w: st.jit(lambda x: np.tanh(x * w)), lambda w: Model(w).predict])
def test_code_that_is_jitted_anew_waits_for_calls_that_repay_a_trace(make, traces):
    x = r(5)
    for w in range(300):
        fast = make(w)
        np.testing.assert_allclose([fast(x), fast(x)], [np.tanh(x * w)] * 2)
    assert len(traces) < 70
    for _ in range(100_000):
        fast(x)
    large = make(2)
    large(r(1_000_000))
    assert len(fast.graphs) == len(large.graphs) == 1
    assert "traced at length already" in str(fast.explain()) and "limit" not in repr(fast)


def test_graphs_that_have_paid_earn_the_next_one(traces, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EFFORT_OF_A_DEFINITION", 0)
    monkeypatch.setattr(accounts, "_EFFORT_OF_ROOM", 0)
    fast = st.jit(lambda x: churn(x, 60))
    for count, dtype in enumerate(["f8", "f4", "i8", "i4"], 1):
        np.testing.assert_allclose(fast(x := v(1000, dtype)), churn(x, 60), rtol=1e-4)
        assert len(traces) == count
        for _ in range(400):
            fast(x)


def test_whoever_looks_at_graphs_gets_them():
    for w in range(100):
        model = Model(w)
        model.predict(r(5))
        assert len(model.predict.graphs) == 1


def test_a_loop_that_may_be_long_never_waits(traces):
    def halving(floor):
        def halve(x):
            while x.max() > floor:
                x = x / 2
            return x

        return st.jit(halve)

    for floor in range(1, 61):
        halving(floor)(v(3))
    assert len(traces) == 60


def test_a_growing_list_of_objects_takes_few_long_traces(traces):
    @st.jit
    def advance(models):
        for model in models:
            model.w += 0.5 * np.sin(model.w)
            if model.w[0] > 1:
                model.w[0] *= -1

    models = [Model(r(2)) for _ in range(40)]
    for _ in range(10):
        models.append(Model(r(2)))
        advance(models)
        advance(models)
    assert len(traces) <= 8


@pytest.mark.parametrize(
    ("table", "key"),
    [
        ([float(i) for i in range(3000)], 7),
        ([[i, i + 1] for i in range(300)], 7),
        ([np.ones(2)] * 300, 7),
        ({f"w{i}": np.ones(2) for i in range(300)}, "w7"),
    ],
    ids=["numbers", "rows", "arrays", "dict"],
)
def test_one_item_of_a_long_container_is_left_to_python(table, key, traces):
    fast = st.jit(lambda table, key: table[key] * 2)
    for _ in range(300):
        np.testing.assert_equal(fast(table, key), table[key] * 2)
    assert not fast.graphs and "checking every item" in str(fast.explain())


def test_a_list_that_grows_long_is_left_to_python(traces):
    fast, items = st.jit(lambda items, place: items[place] + items[place - 1] / 2), [1.0, 2.0]
    for place in range(1, 1500):
        items.append(fast(items, place) % 7)
        assert items[-1] == (items[-2] + items[-3] / 2) % 7
    assert not fast.graphs and "checking every item" in str(fast.explain())


def test_a_small_call_among_large_ones_keeps_the_graph(traces):
    fast, table = st.jit(lambda table, key, x: np.tanh(x * table[key]) + x), r(3000).tolist()
    for x in [r(50_000), r(3), r(3)] * 200 + [r(50_000)]:
        result = fast(table, 7, x)
    np.testing.assert_allclose(result, np.tanh(x * table[7]) + x)
    assert len(traces) == 1 and "checking every item" not in str(fast.explain())


def test_only_the_look_up_in_a_long_list_is_left_to_python(traces):
    def count(table, *, key):
        total, steps, step = np.zeros(2), 0, table[key]
        while total.max() < 25:
            total, steps = churn(total, 5) * 0 + total + step, steps + 1
        return steps

    fast, table = st.jit(count), [0.5] * 30_000
    assert {fast(table, key=7) for _ in range(400)} == {50}
    assert compiled(fast) and "checking every item" in str(fast.explain())


@pytest.mark.parametrize("use", [np.mean, np.stack, lambda items: np.array(items[1:]) * 2])
@pytest.mark.parametrize("item", [1.5, np.ones(2)], ids=["numbers", "arrays"])
def test_a_long_list_that_is_used_whole_keeps_its_graph(use, item, traces):
    fast, items = st.jit(lambda items: use(items)), [item + n for n in range(300)]
    for _ in range(300):
        result = fast(items)
    np.testing.assert_allclose(result, use(items))
    assert "checking every item" not in str(fast.explain())


@pytest.mark.parametrize("wrap", [lambda f: f, st.jit], ids=["plain", "jitted"])
def test_recursion_goes_as_deep_as_in_python_and_no_deeper(wrap, traces):
    @wrap
    def fill(cells, place):
        if place >= len(cells) or cells[place]:
            return 0
        cells[place] = 1
        return 1 + fill(cells, place + 1)

    limit = sys.getrecursionlimit()
    for _ in range(3):
        assert fill(np.zeros(limit - 150), 0) == limit - 150
    with pytest.raises(RecursionError):
        fill(np.zeros(2 * limit), 0)
    assert sys.getrecursionlimit() == limit
