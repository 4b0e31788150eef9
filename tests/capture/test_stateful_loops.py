"""Loops that change Python objects stay loops under `jit`, and leave all as Python would."""

import collections
import copy
import itertools
import logging
import math
import pickle
import types
import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import BACKENDS, assert_same, r, scenario, v

COUNTS = (3, 40, 70)
TOTAL = 0.0


@dataclass
class Body:
    x: object
    speed: object


class Model:
    def fit(self, x, steps):
        self.w, self.errors = np.zeros(x.shape[1]), []
        for step in range(steps):
            residual = x @ self.w - x[:, 0]
            self.w -= 0.01 * x.T @ residual / len(x)
            self.errors.append(residual @ residual)
            self.last_step = step
        return self.last_step + 1

    def advance(self, z):
        self.w = self.w * 0.5 + z
        return self.w


def peaks(x):
    found = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1]:
            found.append(i)
    return found


def stacked(x):
    h, states = x[0] * 0, []
    for row in x:
        h = h / 2 + row
        states.append(h)
    return np.stack(states, 1), np.array(states), np.concatenate(states), np.vstack(states), states[-1] is h


def until_it_settles(x):
    losses = []
    for i in range(len(x)):
        loss = float(1 / (i + 1) + x[0, 0])
        if losses and losses[-1] - loss < 2e-3:
            break
        losses.append(loss)
    return losses, min(losses), max(losses[-2:]), len(losses)


def one_array_appended_again_and_again(x):
    w, seen = x[0] * 1, []
    for row in x:
        w += row
        seen += [w, row]
    return seen, np.array(seen), w


def ragged_and_tuples(x):
    rows, pairs = [], []
    for i, row in enumerate(x):
        rows.append(row[row > 0])
        pairs.append((i, row[0]))
    return rows, pairs, np.concatenate(rows), pairs[-1][1], np.array(pairs)


def lists_in_a_dict(x):
    history = {"low": [], "high": [], "count": 0}
    for row in x:
        history["low"].append(row.min())
        history["high"].append(row.max())
        history["count"] += 1
    return history


def lists_in_a_defaultdict(x):
    history = collections.defaultdict(list)
    for row in x:
        history["low"].append(row.min())
    return dict(history)


def groups(x):
    found = [[] for _ in x[0]]
    for i, row in enumerate(x):
        found[row.argmax()].append(i)
    return found


def two_groups(x):
    found = [[], []]
    for row in x:
        found[int(row[0] > 0)].append(row)
    return found


def a_table(x):
    best = [[0.0] * len(x[0]) for _ in x]
    for i in range(1, len(x)):
        for j in range(len(x[0])):
            best[i][j] = best[i - 1][j] + float(x[i, j])
    return best


def records(x):
    log = []
    for i, row in enumerate(x):
        entry = {"step": i}
        log.append(entry)
        entry["text"], entry["body"] = f"{row[0]:.2f}", Body(row, [i])
    return log


def a_body_made_anew(x):
    body = Body(x[0], x[0] * 0)
    for row in x:
        body = Body(body.x + body.speed / 8, body.speed - row / 8)
        if row[0] > 0:
            body.speed = -body.speed
    return body


def a_trajectory(x):
    body, path = Body(x[0, 0], x[0, 1]), []
    for row in x:
        body = Body(body.x + body.speed, row[0])
        path.append(body)
    body.speed = None
    return path, body


def a_body_until_it_stops(x):
    body = Body(abs(x).sum(0), 0)
    while body.x.max() > 1e-3:
        body = Body(body.x / 2, body.speed + 1)
    return body


def a_nonlocal(x):
    total = 0

    def add(number):
        nonlocal total
        if number > 0:
            total += 1

    for row in x:
        add(row[0])
    return total


def an_object_of_this_call(x):
    model = Model()
    model.w, model.best = x[0], None
    for row in x:
        model.advance(row)
        if row[0] > 1:
            model.best = row
    return model.w, model.best is None


def comprehensions(x):
    table = np.array([[(p - q).max() for p in x] for q in x])
    return (
        table,
        [row[0] if row[1] > 0 else -1 for row in x if row[2] < 1],
        [p + q for row in x for p in row for q in row],
    )


def generator_expressions(x):
    column = x[:, 0]
    return (
        sum(p * p for p in column),
        sum(float(p) / 10 for p in column),
        max(abs(p) for p in column),
        min(range(len(x)), key=lambda i: x[i, 1]),
        any(p > 2 for p in column),
        all(p > -2 for p in column),
        list(p + 1 for p in column),  # noqa: C400
    )


def a_sum_that_may_have_no_item(x):
    return sum(p for p in x[:, 0] if p > 2)


def numpys_iterators(x):
    out = np.empty_like(x)
    for (i, j), cell in np.ndenumerate(x):
        out[i, j] = cell * (i - j)
    for place in np.ndindex(x.shape):
        out[place] += 1
    return [p * q for p, q in zip(x.flat, out.flat, strict=True)], np.apply_along_axis(positive_part, 1, x)


def positive_part(row):
    return row if row[0] > 0 else row * 0


def a_repeated_list(x):
    steps, h = [x[0]] * len(x), x[0] * 0
    for i, row in enumerate(x):
        h = steps[i] * h / 4 + row
    return h, steps


def roots(x):
    out, failures = [], 0
    for row in x:
        try:
            root = math.sqrt(row[0])
            out.append(math.log(row[1]) + root)
        except ValueError:
            failures += 1
            continue
        out.append(root)
    return out, failures


def inverse_or_zeros(m):
    try:
        return np.linalg.inv(m)
    except np.linalg.LinAlgError as _:
        return m * 0


def a_try_in_a_helper(x):
    return np.array([inverse_or_zeros(np.eye(2) * (row[0] > 0)) for row in x])


def a_try_that_ends_the_loop(x):
    out = []
    for i in range(len(x)):
        try:
            out.append(x[2 * i, 0])
        except IndexError:
            break
    return out


def an_inner_loop_with_many_ways(x):
    out = []
    for row in x:
        count = 0
        for k in range(30):
            if row[k % 3] * k > 20:
                break
            if row[0] * k < -1:
                continue
            count += k
        out.append(count)
    return out


PROGRAMS = [
    lambda x: peaks(x[:, 0]),
    *(stacked, until_it_settles, one_array_appended_again_and_again, ragged_and_tuples, lists_in_a_dict),
    *(lists_in_a_defaultdict, groups, two_groups, a_table, records, a_body_made_anew, a_trajectory),
    *(a_body_until_it_stops, a_nonlocal, an_object_of_this_call, comprehensions, generator_expressions),
    *(a_sum_that_may_have_no_item, numpys_iterators, a_repeated_list, roots, a_try_in_a_helper),
    *(a_try_that_ends_the_loop, an_inner_loop_with_many_ways),
]
FOR_FILES = [function for function in PROGRAMS if function not in (records, a_trajectory)]


def identities(tree, seen):
    """The tree with a number for each array, list and object, which is the same for one object."""
    if isinstance(tree, np.ndarray | list | dict | Body):
        number = seen.setdefault(id(tree), len(seen))
        parts = (
            vars(tree).values() if isinstance(tree, Body) else tree.values() if type(tree) is dict else tree
        )
        return number if isinstance(tree, np.ndarray) else (number, [identities(p, seen) for p in parts])
    return [identities(part, seen) for part in tree] if type(tree) is tuple else type(tree)


@pytest.mark.filterwarnings("error::symtrace.FallbackWarning")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", PROGRAMS)
def test_one_graph_serves_every_count(function, backend):
    fast = st.jit(function, backend=backend)
    for count in COUNTS:
        got, want = fast(r(count, 3)), function(r(count, 3))
        assert_same(got, want, exact=backend == "numpy")
        assert identities(got, {}) == identities(want, {})
    assert len(fast.graphs) == 1, fast.explain()
    assert "stays in Python" not in fast.explain()


@pytest.mark.parametrize("function", FOR_FILES)
def test_the_graph_saves_loads_and_pickles(function, tmp_path):
    fast = st.jit(function, backend="numpy")
    fast(r(5, 3))
    (graph,) = fast.graphs
    graph.save(tmp_path / "loop.symtrace")
    loaded = st.load(tmp_path / "loop.symtrace")
    for twin in (loaded, pickle.loads(pickle.dumps(graph))):
        assert_same(twin.compile("native")(r(50, 3)), function(r(50, 3)), exact=False)
    assert graph._repr_html_() and str(graph.cost()) and graph.dataflow


@pytest.mark.parametrize("function", [stacked, roots, groups])
def test_onnx_refuses_python_objects_and_array_api_holds_them(function, tmp_path):
    pytest.importorskip("onnx")
    fast = st.jit(function, backend="numpy")
    fast(r(5, 3))
    with pytest.raises(st.SymtraceError, match=r"at test_stateful_loops\.py"):
        fast.graphs[0].to_onnx(tmp_path / "loop.onnx")
    assert_same(fast.graphs[0].compile("array_api")(r(9, 3)), function(r(9, 3)), exact=False)


@pytest.mark.parametrize("function", [stacked, roots, a_nonlocal])
def test_a_jitted_function_may_call_such_a_graph(function):
    fast = st.jit(function, backend="numpy")
    fast(r(5, 3))
    (graph,) = fast.graphs
    with warnings.catch_warnings(action="ignore", category=st.FallbackWarning):
        assert_same(st.jit(lambda x: graph(x))(r(9, 3)), function(r(9, 3)), exact=False)


@scenario(graphs=1)
def test_attributes_that_the_call_makes_or_replaces():
    first, second = Model(), Model()
    calls = [(model, r(n, 2), n) for model, n in zip((first, second, first), COUNTS, strict=True)]
    return Model.fit, [*calls, lambda: (vars(first), vars(second))]


@scenario(graphs=1)
def test_a_method_in_a_comprehension():
    model = Model()
    model.w = v(3)
    return lambda zs: np.array([model.advance(z) for z in zs]), [
        *((r(n, 3),) for n in COUNTS),
        lambda: model.w,
    ]


@scenario(graphs=2)
def test_a_global():
    def f(x):
        global TOTAL
        for item in x:
            TOTAL = TOTAL / 2 + item

    def reset():
        global TOTAL
        before, TOTAL = TOTAL, 0.0
        return before

    reset()
    return f, [*((r(n),) for n in COUNTS), reset]


@scenario(graphs=1)
def test_what_came_before_an_error_stays():
    box = types.SimpleNamespace(seen=[], total=np.float64(0), turns=0)

    def f(x, ids):
        for i in ids:
            box.turns += 1
            box.total = box.total + x[i]
            box.seen.append(x[i])

    return f, [(v(4), np.array([0, 1])), (v(5), np.array([2, 3, 1, 9, 1])), lambda: vars(box)]


@scenario(graphs=1)
def test_python_sees_each_store_from_inside_the_loop():
    box, seen = types.SimpleNamespace(turns=0), []

    @st.custom_op("test_stateful_loops.look", infer=lambda x: x)
    def look(x):
        seen.append(copy.copy(box).turns)
        return x + 1

    def f(x):
        for i in range(len(x)):
            box.turns += 1
            if i % 3 == 2:
                x[i] = look(x[i])

    return f, [(v(9),), (v(12),), lambda: (seen, vars(box))]


@scenario(graphs=2)  # The list is empty at first.
def test_a_counter_outgrows_64_bits():
    box = types.SimpleNamespace(product=1, seen=[])

    def f(count):
        for _ in range(count):
            box.product *= 3
            box.seen.append(box.product)
        return box.seen[-1] + 1

    return f, [(3,), (60,), (4,), lambda: vars(box)]


@scenario(graphs=1)
def test_many_like_arrays_or_rows_as_an_argument():
    def f(arrays, rows):
        total = arrays[0] * 0
        for array, (weight, bias) in zip(arrays, rows, strict=True):
            total = total + array * weight + bias
        return total, np.stack(arrays), np.array(rows)

    return f, [(list(r(n, m)), r(n, 2).tolist()) for n, m in ((20, 3), (50, 4), (4, 3))]


@scenario()
def test_items_of_an_argument_that_are_written_or_alias_another():
    def f(arrays, w):
        total = 0.0
        for array in arrays:
            before = array * 2
            w += 1
            total += (before + array).sum()
        return total

    def halve(arrays):
        for array in arrays:
            array /= 2

    w = v(3)
    return lambda arrays, w: (f(arrays, w), halve(arrays)), [([w] * 20, w), (list(r(20, 3)), v(3))]


def double_each(arrays):
    for array in arrays:
        array *= 2


def count_in_each(rows):
    for i in range(len(rows)):
        rows[i][0][0] += 1.0
        rows[i][0].append(0.0)


@pytest.mark.parametrize("fallback", [True, False])
@pytest.mark.parametrize(
    ("change", "item"), [(double_each, np.ones(3)), (count_in_each, [[1.0]]), (count_in_each, ([1.0], 2))]
)
def test_a_value_needed_while_tracing_does_not_change_the_callers_items(change, item, fallback):
    def f(items, x):
        change(items)
        return np.unique(x).reshape(-1, 1).squeeze()

    mine, theirs = ([copy.deepcopy(item) for _ in range(40)] for _ in range(2))
    assert_same((st.jit(f, fallback=fallback)(mine, v(3)), mine), (f(theirs, v(3)), theirs))


@scenario()
def test_a_list_that_grows_while_it_is_iterated():
    def f(x):
        todo = []
        for item in x:
            todo.append(item)
        for item in todo:
            if item > 1:
                todo.append(item / 2)
        return todo

    return f, [(v(n),) for n in (3, 9)]


@scenario()
def test_two_names_for_one_object():
    def f(x):
        best = body = Body(0.0, 0)
        for item in x:
            body = Body(item, body.speed + 1)
            if item > best.x:
                best = body
            body.speed += 1
        return best, body, best is body

    return f, [(r(n),) for n in (2, 3, 9)] + [(v(4),)]


@scenario()
def test_an_argument_that_the_first_iteration_changes():
    def f(body, count):
        for i in range(count):
            body.speed += 1
            body = Body(body.x + i, body.speed)
        return body

    bodies = [Body(v(2), 0) for _ in range(3)]
    return f, [*zip(bodies, (0, 1, 40), strict=True), lambda: bodies]


@scenario()
def test_the_dtype_of_an_array_of_a_list_follows_its_items():
    def f(x, big):
        items = []
        for item in x:
            if item > 0:
                items.append(big if item > 2 else 0.5 if item > 1 else 1)
        return np.array(items)

    return f, [(np.array(x), big) for x in ([1.0, 1], [-1.0, 0], [1, 2.0], [3.0, 3]) for big in (1, 2**63)]


@scenario(exact=True)
def test_what_is_rounded_after_a_list_has_numpys_bits():
    def f(x):
        logs = []
        for row in x:
            logs.append(np.log(row) / np.log(10))
        return np.floor(np.array(logs)), np.array(logs, int)

    return f, [(10.0 ** np.arange(40).reshape(-1, 8),)]


@scenario()
def test_a_handler_sees_the_error_that_numpy_raises_for_a_huge_index():
    def f(x, index):
        try:
            return x[index]
        except IndexError:
            return None

    return f, [(v(3), index) for index in (5, 2**63, 2**64, -(2**63) - 1, 1)]


@scenario(graphs=1)
def test_a_store_of_what_cannot_pass_through_a_loop_and_is_not_read():
    box = types.SimpleNamespace()

    def f(x):
        for i, item in enumerate(x):
            if item > 0:
                box.best = {"place": i, "text": f"{item}"}
        return x * 2

    return f, [*((r(n),) for n in COUNTS), lambda: vars(box)]


@scenario()
def test_an_array_of_items_that_only_together_make_a_float64():
    def f(x):
        items = []
        for item in x:
            items.append(item if item > 0 else 0)
        return np.array(items)

    return f, [(np.array(x, np.float32),) for x in ([1, -1], [-1, -1], [1, 1])]


@scenario()
def test_an_element_has_the_machines_byte_order():
    return lambda x: (np.apply_along_axis(lambda p: p[0], 0, x), np.asarray(x[0, 0])), [
        (r(2, 3).astype(">f8"),)
    ]


@scenario()
def test_joined_items_have_numpys_byte_order():
    def f(x, count):
        items = [x for _ in range(count)]
        return np.vstack(items), np.stack(items), np.array(items)

    return f, [(r(2, 3).astype(">f8"), count) for count in (3, 1, 2)]


@scenario(graphs=1)
def test_the_sum_of_a_list_of_floats():
    return lambda x: max([float(item) for item in x]) + sum([float(item) for item in x]), [
        (r(n),) for n in COUNTS
    ]


@scenario()
def test_a_slice_of_a_row_has_its_own_length():
    def f(table):
        return len(table[0][1:]), [[2 * item for item in row[1:]] for row in table]

    return f, [(r(n, 3).tolist(),) for n in (20, 30)]


def reject():
    raise ValueError


@scenario()
def test_a_call_that_always_raises_in_a_branch_of_a_try():
    def f(x):
        failures = 0
        for item in x:
            try:
                if item > 1:
                    reject()
            except ValueError:
                failures += 1
        return failures

    return f, [(r(n),) for n in COUNTS]


@scenario()
def test_any_leaves_the_rest_of_a_generator():
    def f(x):
        tests = (item > 1 for row in x for item in row)
        return any(tests), len(list(tests))

    return f, [(r(n, 3),) for n in COUNTS]


@scenario()
def test_a_list_that_an_iterator_holds_too():
    def f(x):
        mine = [0.0, 0.0]
        buffers = itertools.cycle([mine])
        if x[0] > 9:
            mine = [1.0, 1.0]
        next(buffers)[1] = 5.0
        return mine

    return f, [(v(3),), (v(3) + 10,)]


@scenario()
def test_an_argument_that_is_a_row_of_another():
    def f(table, row, is_appended):
        if is_appended:
            row.append(2.0)
            return len(table[0])
        row[0] = 1j
        return np.array(table) * 2

    tables = [[[1.0] for _ in range(20)] for _ in range(4)]
    return f, [(table, table[0] if n % 2 else [1.0], n < 2) for n, table in enumerate(tables)]


@scenario()
def test_items_that_a_generator_gave_before_its_error_stay():
    def f(x, out, way):
        roots = (math.sqrt(x[i]) for i in range(3))
        if way == "+=":
            out += roots
        else:
            out.extend(roots)

    return f, [
        (np.array([1.0, 4, -1]), kind(), way) for kind in (list, collections.deque) for way in ("+=", "")
    ]


@scenario()
def test_a_vast_loop_that_an_error_ends():
    def f(count):
        return np.array([1.0 / (100 - i) for i in range(count)])

    return f, [(50,), (10**15,)]


def family():
    class Base:
        count = 0

        @property
        def level(self):
            return 2.0

    return Base, type("Sub", (Base,), {})


@scenario()
def test_a_loop_reads_through_an_instance_what_it_stores_on_the_class():
    base, sub = family()
    instance = sub()

    def f(x):
        total = 0
        for item in x:
            total += instance.count + sub.count
            base.count = int(item)
        return total

    return f, [(v(n),) for n in COUNTS]


@scenario()
def test_a_region_starts_from_what_the_call_has_stored_on_the_class():
    base, sub = family()

    def f(x, first, second):
        base.count = 100
        if x[0] > 5:
            first.count = 1
        for _ in x:
            second.count += 1
        return first.count, second.count

    return f, [(v(n) + n, sub(), base()) for n in (2, 9, 3)]


@scenario()
def test_a_store_that_is_not_reached_leaves_a_property():
    base, _ = family()
    instance = base()

    def f(x):
        if x[0] > 5:
            base.level = 4.0
        return instance.level

    return f, [(v(3),), (v(3) + 9,)]


@scenario()
def test_a_store_on_a_metaclass_shows_through_its_classes():
    meta = type("Meta", (type,), {"count": 0})
    cls = meta("Class", (), {})

    def f(x):
        meta.count += 1
        return x * cls.count

    return f, [(v(3),), (v(3),)]


@scenario()
def test_one_list_at_two_places_of_a_row():
    def f(rows):
        total = 0
        for i in range(len(rows)):
            rows[i][0].append(2.0)
            total += len(rows[i][1])
        return total

    return f, [([(inner, inner) for inner in ([1.0] for _ in range(20))],)]


@scenario()
def test_an_appended_array_gets_another_shape():
    def f(x):
        out, array = [], np.zeros(4)
        for _ in x:
            out.append(array)
        array.shape = 2, 2
        return out[0].shape

    return f, [(v(3),), (v(5),)]


@scenario()
def test_a_finaliser_sees_the_stores_before_it():
    seen, box = [], types.SimpleNamespace(step=0)

    class Resource:
        def __del__(self):
            seen.append(box.step)

    def f(x):
        for i in range(len(x)):
            box.step = i
            if x[i] > 3:
                box.held = None

    box.held = Resource()
    return f, [(v(9),), lambda: seen]


@scenario(graphs=1)
def test_data_picks_from_a_list_outside_a_loop():
    def f(x, xs, place):
        return xs[x.argmin()] + xs[place] + [x[0], x[1]][int(x[0] > 0)]

    return f, [(r(n), list(r(n)), n // 2) for n in (40, 50, 60)]


@scenario(graphs=1)
def test_lists_that_a_loop_has_filled_as_indices_and_rows():
    def f(x):
        places, place, halves = [], 0, []
        for item in list(x[x > -9]):
            place += item > 0
            places.append(int(place) - 1)
            halves.append(item / 2)
        x += 1
        return x[places], np.vstack((halves, x))

    return f, [(r(n),) for n in COUNTS]


@scenario(graphs=1)
def test_draws_around_an_array_in_a_loop():
    def f(x, rng, count):
        chain = []
        for _ in range(count):
            x = rng.normal(x, np.arange(2.0)[:, None, None]).mean(0)
            chain.append(x)
        return chain

    return f, [(r(n, 2), np.random.RandomState(n), n) for n in COUNTS]


def test_a_handler_that_logs_its_error_sees_it(caplog):
    def f(x):
        for item in x:
            try:
                math.sqrt(item)
            except ValueError:
                logging.getLogger("test").exception("negative")

    with pytest.warns(st.FallbackWarning):
        st.jit(f)(np.array([1.0, -1.0]))
    assert [record.exc_info[0] for record in caplog.records] == [ValueError]


@scenario(graphs=2)
def test_a_list_that_a_loop_has_filled_is_printed():
    def f(n):
        history = []
        for i in range(n):
            history.append(i / 2)
        print(history)
        return f"{history}"

    return f, [(3,), (5,), (3,)]


def test_explain_says_why_a_printed_history_stays_in_python():
    def f(x):
        history = []
        for value in x:
            history.append(value * 2)
        print(history)

    fast = st.jit(f, backend="numpy")
    fast(v(40))
    assert "a list that a loop has filled is needed whole" in fast.explain()
