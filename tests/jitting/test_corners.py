"""A function that runs in parts keeps its frame and its name, for whatever looks at them."""

import asyncio
import collections
import contextlib
import functools
import gc
import inspect
import io
import logging
import os
import sys
import tempfile
import time
import tracemalloc
import types
import warnings
import weakref

import numpy as np
import pytest

import symtrace as st
from symtrace.backends.native.target import NativeTarget
from symtrace.jitting.parts import payoff
from tests.scenarios import assert_same, module, r, v


@pytest.fixture(autouse=True)
def parts_compile_at_once(monkeypatch):
    monkeypatch.setattr(payoff, "COMPILATION", 0)
    monkeypatch.setattr(payoff.Payoff, "is_possible", True)


def assert_as_eager(f, see=lambda result: result):
    jitted = st.jit(f, backend="numpy")
    for _ in range(3):
        assert_same(see(jitted(v(3))), see(f(v(3))))


def test_a_variable_that_nothing_reads_keeps_its_object_alive():
    closed = []

    class Resource:
        def __del__(self):
            closed.append(1)

    def f(x):
        closed.clear()
        resource = Resource()
        time.perf_counter()
        _kept = [resource]
        resource = x * 2 + 1
        time.perf_counter()
        return resource, len(closed)

    assert_as_eager(f)


def test_a_variable_that_nothing_reads_is_in_the_frame():
    def look_up(name):
        return sys._getframe(1).f_locals["_" + name]

    def f(x):
        time.perf_counter()
        _limit = x * 2 + 1
        time.perf_counter()
        return look_up("limit")

    assert_as_eager(f)


def test_a_generator_has_the_name_of_its_function():
    @functools.wraps(v)
    def f(x):
        yield x * 2 + 1

    assert_as_eager(f, lambda generator: (generator.__name__, generator.__qualname__, list(generator)))


def test_a_variable_that_only_its_part_reads_keeps_its_object_alive():
    def f(x):
        first, second = tempfile.NamedTemporaryFile(), tempfile.NamedTemporaryFile()  # noqa: SIM115
        names = first.name, second.name
        time.perf_counter()
        alias, box = first, [second]
        y = x * len(box) + (alias is not None)
        first = second = None
        return y, [os.path.exists(name) for name in names]

    assert_as_eager(f)


released = []


class Noisy:
    gain = 2.0

    def __init__(self, name):
        self.name = name

    def __del__(self):
        released.append(self.name)


def in_a_branch_on_a_size(x, box):
    time.perf_counter()
    if len(x) > 2:
        item = box[0]
        x = x * item.gain + 1
    time.perf_counter()
    box.clear()
    time.perf_counter()
    return x, list(released)


def in_a_branch_on_data(x, box):
    time.perf_counter()
    item = box[1]
    if x[0] > 0:
        item = box[0]
    x = x * item.gain + 1
    time.perf_counter()
    box.clear()
    time.perf_counter()
    return x, list(released)


def in_a_loop_that_unrolls(x, box):
    time.perf_counter()
    for item in box:
        x = x * item.gain + 1
    time.perf_counter()
    box.clear()
    time.perf_counter()
    return x, list(released)


def in_a_list_that_a_loop_fills(x, box):
    time.perf_counter()
    for _ in range(len(x) * 20):
        items = []
        items.append(box[0])
        x = x / items[0].gain + 1
    time.perf_counter()
    box.clear()
    time.perf_counter()
    return x, list(released)


def until_the_middle_of_a_part(x, box):
    item = box.pop()
    time.perf_counter()
    item = x * item.gain + 1
    return item * len(released) + 1


@pytest.mark.parametrize(
    "f",
    [
        in_a_branch_on_a_size,
        in_a_branch_on_data,
        in_a_loop_that_unrolls,
        in_a_list_that_a_loop_fills,
        until_the_middle_of_a_part,
    ],
)
def test_a_variable_holds_an_object_as_long_as_in_the_plain_call(f):
    def outcome(function):
        gc.collect(1)
        released.clear()
        return function(v(3), [Noisy("first"), Noisy("second")])

    jitted = st.jit(f, backend="numpy")
    for _ in range(3):
        assert_same(outcome(jitted), outcome(f))
    assert jitted.graphs


def test_an_unread_view_or_alias_keeps_its_array_alive():
    def f(x):
        rows, whole = np.ones((50, 3)) * x, x * 2
        watched = [weakref.ref(rows), weakref.ref(whole)]
        for row in rows:
            x = x + row * 2
        tail = whole[1:]
        made = tail * 2 + 1
        alias = made
        watched.append(weakref.ref(alias))
        rows = whole = alias = None
        time.perf_counter()
        return x, [watch() is None for watch in watched]

    assert_as_eager(f)


def test_a_loop_stays_whole_beside_a_finalizer_that_no_variable_of_it_holds():
    model = Noisy("model")
    model.steps, model.weights = 100, v(3)

    def f(x, model):
        time.perf_counter()
        for _ in range(model.steps * len(x)):
            weights = model.weights
            x = x / model.gain + weights
        time.perf_counter()
        return x

    jitted = st.jit(f, backend="numpy")
    assert_same(jitted(v(3), model), f(v(3), model))
    assert any(node.op.repeats for graph in jitted.graphs for node in graph._program.nodes)


@pytest.mark.parametrize("held", [logging.getLogger(__name__), None])
def test_a_loop_stays_whole_beside_a_logger_or_a_plain_weak_reference(held):
    def f(x, layers):
        time.perf_counter()
        for _ in range(len(x) * 20):
            for layer in layers:
                x = x / 2 + layer.bias
        time.perf_counter()
        return x

    x, layers = v(3), [types.SimpleNamespace(bias=v(3), log=held)]
    _watch = None if held else weakref.ref(x)
    jitted = st.jit(f, backend="numpy")
    assert_same(jitted(x, layers), f(x, layers))
    assert any(node.op.repeats for graph in jitted.graphs for node in graph._program.nodes)


RELEASES = [
    ("box.item = make()", "box.item = None"),
    ("box.item = (make(), 1)", "del box.item"),
    ("slotted.item = make()", "slotted.item = x"),
    ("Box.shared = make()", "Box.shared = None"),
    ("box.item = swapper(make())", "box.item = None"),
    ("box.item = lambda held=make(): 0", "box.item = None"),
    ("box.item = {swapper(make()): 1}", "box.item = None"),
    ("box.item = np.array([{'a': make()}])", "box.item = None"),
    ("box.item = np.array([{'a': make()}, 1])[1:].view(np.recarray)", "box.item = None"),
    ("table['a'] = make()", "table['a'] = None"),
    ("table['a'] = make()", "table.clear()"),
    ("table.update(a=make(), b=1)", "del table['a']"),
    ("items[:] = 1, make()", "items[-1] = None"),
    ("items[:] = 1, make()", "items.pop()"),
    ("globals()['held'] = make()", "global held; held = None"),
    ("swap(make())", "swap(None)"),
    ("box.item = make()", "for t in x:\n  if t > 2: box.item = None"),
]
HOLDERS = """
class Box: pass
class Slotted: __slots__ = ["item"]
def swapper(held):
    def swap(new):
        nonlocal held
        held = new
    return swap
box, slotted, table, items, swap = Box(), Slotted(), {}, [], swapper(None)
"""


def watched():
    weakref.finalize(array := np.ones(3), released.append, "array")
    return array


@pytest.mark.parametrize("make", [lambda: Noisy("held"), watched])
@pytest.mark.parametrize(("store", "release"), RELEASES)
def test_the_lines_after_a_store_see_what_a_finalizer_did(store, release, make):
    names = module(f"{HOLDERS}def f(x):\n x = x * 2 + 1\n {release}\n return x * len(released) + 1")
    names.update(make=make, released=released)
    jitted = st.jit(names["f"], backend="numpy")
    for function in names["f"], jitted, jitted:
        exec(store, names)
        released.clear()
        assert_same(function(v(3)), v(3) * 2 + 2)
    assert jitted.graphs


def test_a_weak_reference_dies_with_the_store_that_releases_its_array():
    def f(x, box, watch):
        time.perf_counter()
        box.item = x = x * 2 + 1
        return x * (watch() is None) + 1

    jitted = st.jit(f, backend="numpy")
    for _ in range(3):
        box = types.SimpleNamespace(item=v(3))
        assert_same(jitted(v(3), box, weakref.ref(box.item)), v(3) * 2 + 2)


def test_a_store_beside_a_finalizer_stays_in_the_graph():
    def f(x, model, parts):
        model.weights, model.output = x * 2, None
        parts["weights"] = x * 3
        del parts["spare"]

    model, jitted = Noisy("model"), st.jit(f, backend="numpy")
    model.output = types.SimpleNamespace(file=io.StringIO(), log=logging.getLogger(__name__))
    jitted(v(3), model, {"spare": 1, "model": model, "weights": None})
    assert "stays in Python" not in str(jitted.explain())


def test_an_error_that_leaves_a_region_keeps_no_argument_alive():
    jitted, x = st.jit(lambda x: st.cond(x[0] > 0, lambda: x[1, 2], lambda: x[0])), v(3)
    watch = weakref.ref(x)
    gc.disable()
    try:
        with contextlib.suppress(IndexError):
            jitted(x)
        del x
        assert watch() is None
    finally:
        gc.enable()


def test_a_query_that_is_made_elsewhere_sees_the_variables():
    pandas, text = pytest.importorskip("pandas"), "a > @limit"

    def f(x):
        frame = pandas.DataFrame({"a": x})
        limit = x[0] * 2 - 1
        y = x * limit + 1
        return y, frame.query(text).to_numpy()

    assert_as_eager(f)


def test_a_part_leaves_the_frames_dict_to_whoever_holds_it():
    def variables():
        return sys._getframe(1).f_locals

    def f(x):
        held = variables()
        y = x * 2 + 1
        time.perf_counter()
        return y, "x" in held

    assert_as_eager(f)


def test_a_tuple_that_passes_through_a_part_is_the_same_one():
    def f(x):
        time.perf_counter()
        best = x, 1
        history = [(x * 2 + 1, 2), best]
        time.perf_counter()
        return history[-1] is best

    assert_as_eager(f)


def test_a_comprehension_over_an_iterator_from_python():
    def f(x):
        factors = map(float, "12")
        time.perf_counter()
        return [x * factor + 1 for factor in factors]

    assert_as_eager(f)


def test_a_branch_in_a_loop_in_a_try():
    def f(x):
        try:
            for i in range(3):
                time.perf_counter()
                if x[i] > 2 or not i:
                    x[i] = x[i] * 2 + 1
                elif x[i] > 1:
                    x[i] = 0
                else:
                    x[0] += x[i] * 2
        except IndexError:
            return None
        return x

    assert_as_eager(f)


def test_an_array_is_resized_in_place():
    def f(x):
        y = x * 2 + 1
        time.perf_counter()
        y.resize(6)
        y *= 2
        y += 1
        time.perf_counter()
        y.resize(8)
        return y

    assert_as_eager(f)


def test_a_refused_trace_leaves_no_coroutine_to_warn():
    async def double(x):
        return x * 2

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_as_eager(lambda x: asyncio.run(double(x * 2 + 1)))
        gc.collect()
    assert not [w for w in caught if w.category is RuntimeWarning]


def made_in_a_part(x):
    time.perf_counter()
    left, y = set(range(40)), x * 2 + 1
    left -= set(range(30))
    time.perf_counter()
    return y, list(left)


def changed_in_a_part(x):
    left = set(range(40))
    time.perf_counter()
    left -= set(range(30))
    y = x * 2 + 1
    time.perf_counter()
    return y, list(left)


SPARSE = set(range(100))
collections.deque(map(SPARSE.remove, set(range(100)) - {3, 17, 40, 64}), 0)


@pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")
@pytest.mark.parametrize("f", [made_in_a_part, changed_in_a_part, lambda x: [x * k for k in SPARSE]])
def test_a_set_of_numbers_keeps_its_order(f):
    assert_as_eager(f)


def test_a_custom_op_with_a_rule_is_not_run_for_the_trace():
    calls = []

    @st.custom_op("counted_ahead_of_a_mask", infer=lambda x: x)
    def counted(x):
        calls.append(1)
        return x * 2

    def f(x):
        y = counted(x)
        return y[y > 0] + np.ones(3)

    assert_same(st.jit(f, backend="numpy")(v(3)), v(3) * 2 + 1)
    assert calls == [1]


def test_a_loop_whose_jump_back_has_no_line():
    def f(x):
        found = {}
        for i in range(200):
            y = np.sin(x) * 2 + i
            if i % 2:
                found[i] = y
        return found

    assert_as_eager(f)
    jitted = st.jit(f, backend="numpy")
    jitted(v(3))
    assert "def f(x)" not in str(jitted.explain())
    assert "found = {}" not in str(jitted.explain())


def test_recorded_warnings_are_read_after_the_step_that_warns():
    def f(x):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            return (np.log(x - 2) + 1)[-1] * len(caught)

    assert_as_eager(f)


@pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")
def test_a_caught_error_that_is_returned_has_its_traceback_and_cause():
    def f(x):
        try:
            raise KeyError from ValueError()
        except KeyError as error:
            return error

    assert_as_eager(f, lambda error: (error.__traceback__.tb_lineno, repr(error.__cause__)))


def test_a_numpy_scalar_is_no_other_librarys_array():
    def f(x, scale):
        time.perf_counter()
        return x * scale + 1

    assert_same(st.jit(f, backend="numpy")(v(3), np.int32(2)), v(3) * 2 + 1)


def peak_bytes(function, args):
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "step", [lambda x: x * 2 + 1, lambda x: np.sort(x) * 2 + 1, lambda x: x + 0.1 * np.sort(x)]
)
def test_a_loop_in_python_that_rebinds_an_array_takes_no_more_memory(step, backend):
    def f(x):
        for _ in range(4):
            x = step(x)
            time.perf_counter()
        return x

    fast, x = st.jit(f, backend=backend), v(100_000)
    assert_same(fast(x), f(x))
    assert fast.graphs and peak_bytes(fast, [x]) < peak_bytes(f, [x]) + x.nbytes / 2


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_named_array_is_not_reused_in_its_own_memory_order(backend):
    def f(a, b):
        ordered = np.sort(a)
        return ordered + b

    a = np.ones((300, 300))
    assert st.jit(f, backend=backend)(a.T, a).strides == f(a.T, a).strides


@pytest.mark.parametrize(
    "body",
    [
        "for t in a, b: a = t * a\n return a",
        "return b * (t := a * 2)",
        "return [t * b for t in (a * 2, a * 3)][0]",
        "t = a * 2\n return b * np.exp(t, out=t)",
        "t = a * 2\n return b * np.asarray(t)",
        "return b * (a * 2)",
        "return (b *\n (a * 2))",
        "twice(a, b), twice(a, b), twice(a, b)\n return twice(a, b)",
        "b * double(a), b * double(a), b * double(a)\n t = double(a)\n return operator.mul(b, t)",
    ],
)
def test_the_numpy_backend_reuses_just_the_operands_that_numpy_does(body):
    """Reuse shows in the memory order, and in the bits of a complex product whose operands it swaps."""
    helpers = "import operator\ndouble = lambda a: a * 2\ntwice = lambda a, b: b * (a * 2)\n"
    f = module(f"{helpers}def f(a, b):\n {body}")["f"]
    b = r(150, 150) + 1j * r(150, 150).T
    got, want = st.jit(f, backend="numpy")(b.T, b), f(b.T, b)
    assert_same(got, want)
    assert got.strides == want.strides


def test_a_temporary_passes_no_byte_order_on_to_a_checked_result():
    def f(a, total):
        shifted = a.copy() + 1
        total += 1
        return np.sort(shifted) * 2

    a, total = np.arange(100_000, dtype=">f8"), np.zeros(1)
    assert_same(st.jit(f, backend="numpy")(a, total), np.arange(2.0, 200_001, 2))
    assert total == 1


def test_a_kernel_does_not_overwrite_a_checked_result_that_is_held_elsewhere(monkeypatch):
    held = []
    graph = st.trace(lambda x: np.sort(x) * 2 + 1, v(100_000))
    monkeypatch.setattr(
        NativeTarget, "function_for", lambda *_: lambda x: held.append(np.sort(x)) or held[-1]
    )
    assert_same(graph.compile("native")(v(100_000)), v(100_000) * 2 + 1)
    assert_same(held, [v(100_000)])


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_what_a_branch_made_is_freed_once_it_is_replaced(backend):
    def f(x, flags):
        for k in (0, 1, 2, 3, 4, 5):
            if flags[k] > 0:
                x = np.sort(x)
        return x

    fast, args = st.jit(f, backend=backend), (np.ones(100_000), np.ones(6))
    fast(*args)
    peak = peak_bytes(fast, args)
    assert len(fast.graphs) == 1 and peak < 3 * args[0].nbytes


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_what_a_loop_carried_is_freed_once_it_is_replaced(backend):
    def f(x, n):
        for _ in (0, 1, 2):
            x = st.fori_loop(0, n, lambda i, carry: np.sort(carry), x)
            _, x = st.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, np.sort(c[1])), (0, x))
        return x

    fast, args = st.jit(f, backend=backend), (np.ones(100_000), 3)
    fast(*args)
    peak = peak_bytes(fast, args)
    assert len(fast.graphs) == 1 and peak < 4 * args[0].nbytes


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_list_that_a_loop_filled_is_freed_after_its_last_use(backend):
    def f(x, n):
        for _ in range(10):
            samples = []
            for j in range(n):
                samples.append(x + j)
            x = np.stack(samples).max(axis=0)
        return x

    fast, args = st.jit(f, backend=backend), (np.ones(100_000), 3)
    assert_same(fast(*args), np.full(100_000, 21.0))
    peak = peak_bytes(fast, args)
    assert len(fast.graphs) == 1 and peak < 9 * args[0].nbytes


def test_advice_on_a_changing_string_is_about_its_value():
    fast = st.jit(lambda x, label: x * len(label), backend="numpy")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", st.FallbackWarning)
        for step in range(12):
            fast(v(3), f"step {step}")
    report = fast.explain()
    assert "label keeps changing" in report and "a string's value" in report
    assert "keys and items" not in report


def test_a_handled_error_is_named_as_the_reason_to_run_eagerly():
    def inverse_or_zeros(a):
        try:
            return np.linalg.inv(a)
        except np.linalg.LinAlgError:
            return a * 0

    fast = st.jit(inverse_or_zeros)
    fast(np.eye(2))
    with pytest.warns(st.FallbackWarning, match=r"(?s)an error that the function handles.*move the `try`"):
        assert not fast(np.ones((2, 2))).any()


def test_a_constant_that_an_error_carries_is_the_callers_to_change():
    def f(x):
        if x.sum() < 0:
            raise ValueError(np.array([1.0, 2.0]))
        return x + 1

    fast = st.jit(f)
    fast(np.ones(3))
    for _ in range(3):
        with pytest.raises(ValueError) as caught:
            fast(-np.ones(3))
        assert caught.value.args[0].tolist() == [1, 2]
        caught.value.args[0][:] = 0


def test_explain_says_which_graphs_have_been_dropped():
    @st.jit(backend="numpy")
    def f(x, n):
        try:
            return x[np.arange(n)] * 2
        except IndexError:
            return -1

    assert_same(f(v(3), 2), v(3)[:2] * 2)
    assert "dropped" not in f.explain()
    assert f(v(3), 4) == -1
    assert "Graph 1 was traced at the first call. It has been dropped." in f.explain()
    assert str(f.explain()).count("was traced") - str(f.explain()).count("dropped") == len(f.graphs)


def test_explain_names_the_variable_whose_type_unrolls_a_loop():
    def f(x, n, total):
        for i in range(n):
            try:
                total += x[i]
            except IndexError:
                total -= 1
        return total

    unrolled, whole = st.jit(f, backend="numpy"), st.jit(f, backend="numpy")
    for n in (2, 5):
        assert_same(unrolled(v(3), n, 0.0), f(v(3), n, 0.0))
        assert_same(whole(v(3), n, np.float64(0)), f(v(3), n, np.float64(0)))
    assert "the type of `total` depends" in unrolled.explain()
    assert "np.float64(0)" in unrolled.explain()
    assert len(whole.graphs) == 1


def test_inspect_knows_what_kind_of_function_is_jitted():
    def generator(x):
        yield x

    async def coroutine(x):
        return x

    async def stream(x):
        yield x

    tests = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    for function in generator, coroutine, stream, lambda x: x, collections.Counter().update, np.negative:
        assert [test(st.jit(function)) for test in tests] == [test(function) for test in tests]


def test_defaults_that_are_assigned_to_a_jitted_function_have_their_effect():
    @st.jit
    def f(x, scale=2, *, shift=0):
        return x * scale + shift

    caller = st.jit(lambda x: f(x) + f.__defaults__[0])
    for scale, shift in (2, 0), (3, 0), (3, 1):
        f.__defaults__, f.__kwdefaults__ = (scale,), {"shift": shift}
        assert_same(f(v(3)), v(3) * scale + shift)
        assert_same(caller(v(3)), v(3) * scale + shift + scale)
