"""`graph.freeze`: captured state and chosen arguments become constants, and what is written stays state."""

import collections
import gc
import inspect
import pickle
import tracemalloc
import types
import weakref

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import BACKENDS, assert_same, module, r, v


@pytest.fixture(params=[*BACKENDS, "pickled", "inlined"])
def usable(request):
    """Each way of running a frozen graph."""
    if request.param == "inlined":
        return lambda graph: st.jit(lambda *args, **kwargs: graph(*args, **kwargs), fallback=False)
    if request.param == "pickled":
        return lambda graph: pickle.loads(pickle.dumps(graph))
    return lambda graph: graph.compile(request.param)


class Layer:
    def __init__(self):
        self.w, self.gain = r(4, 3), 2.0

    def __call__(self, x, /, scale=1.0, *, shift=0.0):
        return np.tanh(x @ self.w * self.gain) * scale + shift


class Cache:
    def __init__(self):
        self.w, self.keys, self.total, self.log = r(3), np.zeros((0, 3)), np.zeros(3), []

    def __call__(self, x):
        self.keys = np.concatenate([self.keys, x * self.w])
        self.total[:] += x.sum(0)
        self.log.append(x.sum())
        return self.keys.sum(0) + self.total * len(self.log)


class Decoder:
    def __init__(self):
        self.w, self.keys, self.seen = r(3, 3), np.zeros((20, 3)), 0

    def step(self, x):
        self.keys[self.seen : self.seen + len(x)] = x @ self.w
        self.seen += len(x)
        return self.keys[: self.seen] @ x[-1]


class Doubling(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value * 2)


def test_captured_state_is_a_snapshot_taken_at_the_freeze(usable):
    layer, x = Layer(), r(5, 4)
    graph = st.trace(layer, r(2, 4))
    layer.w += 1
    frozen, want = usable(graph.freeze()), layer(x)
    layer.w += 1
    layer.gain = 3.0
    assert_same(frozen(x), want, exact=False)


def test_frozen_sizes_and_numbers_are_substituted():
    frozen = st.trace(lambda x, w, n: (x @ w)[:n] if n < len(x) else x, r(9, 4), r(4, 3), 2).freeze(
        w=r(6, 5), n=3
    )
    assert [str(guard) for guard in frozen.guards if guard.expr is not None] == [
        "3 < x.shape[0]",
        "x.shape[1] == 6",
    ]
    assert list(frozen.symbols) == ["x.shape[0]", "x.shape[1]"]
    assert frozen.outputs.shape == (3, 5)
    assert list(frozen.inputs) == ["x"]
    assert "constant(" in str(frozen)
    with pytest.raises(st.GuardError, match=r"x.shape\[1\] == 6"):
        frozen(r(9, 4))


def test_it_has_the_remaining_parameters(usable):
    layer = Layer()
    frozen = st.trace(layer, r(2, 4), 3.0, shift=1.0).freeze(scale=2.0)
    assert str(inspect.signature(frozen)) == "(x, /, *, shift=0.0)"
    assert_same(usable(frozen)(r(3, 4), shift=5.0), layer(r(3, 4), 2.0, shift=5.0), exact=False)
    assert_same(usable(frozen)(r(3, 4)), layer(r(3, 4), 2.0), exact=False)
    with pytest.raises(TypeError, match="scale"):
        frozen(r(3, 4), scale=1.0)


def test_guards_on_frozen_values_are_checked_at_once():
    layer = Layer()
    graph = st.trace(layer, r(2, 4), 3.0)
    with pytest.raises(st.GuardError, match=r"type\(scale\) is float"):
        graph.freeze(scale="2")
    with pytest.raises(TypeError, match="'gain', which is not a parameter"):
        graph.freeze(gain=1.0)
    layer.gain = 3.0
    with pytest.raises(st.GuardError, match=r"self.gain == 2.0") as caught:
        graph.freeze()
    assert len(caught.value.failures) == 1


def test_frozen_values_that_no_argument_could_fit_are_refused():
    graph = st.trace(lambda x, a, b: (x @ a, x @ b), r(2, 4), r(4, 3), r(4, 3))
    with pytest.raises(st.GuardError, match="does not fit the values"):
        graph.freeze(a=r(4, 3), b=r(5, 3))


def test_it_lets_go_of_the_function_its_module_and_self():
    names = module(
        "class Model:\n  def __call__(self, x):\n    self.last = x * self.w\n    return -self.last"
    )
    model = names["Model"]()
    model.w = v(3)
    references = [weakref.ref(item) for item in (model, model.w, names["Model"].__call__)]
    frozen = st.trace(model, v(3)).freeze()
    del names["Model"].__call__
    names.clear()
    del model
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
    assert_same(frozen(v(3)), -v(3) * v(3))


def test_written_state_is_the_copys_own(usable):
    cache = Cache()
    graph = st.trace(cache, r(2, 3))
    for frozen in (usable(graph.freeze()), usable(graph.freeze())):
        eager = Cache()
        for rows in (1, 4, 2):
            assert_same(frozen(r(rows, 3)), eager(r(rows, 3)), exact=False)
    assert_same(vars(cache), vars(Cache()))


def test_a_counter_goes_on_counting(usable):
    names = module("count = 0\ndef step(x):\n  global count\n  count += 1\n  return x * count")
    jitted = st.jit(names["step"])
    jitted(v(1)), jitted(v(1))
    frozen = usable(jitted.graphs[-1].freeze())
    assert [frozen(v(1)).item() for _ in range(3)] == [3, 4, 5]
    assert names["count"] == 2


def test_state_that_overlaps_still_does(usable):
    def make():
        flat = v(6)
        head, evens = flat[:3], flat[::2]

        def step(x):
            head[:] += x
            return evens * flat.sum()

        return step

    frozen, eager = usable(st.trace(make(), v(3)).freeze()), make()
    for _ in range(2):
        assert_same(frozen(v(3)), eager(v(3)))


def test_buffers_that_swap_places_and_containers_of_any_kind(usable):
    def make():
        state = {"a": v(2), "b": -v(2), "step": np.tanh, "recent": collections.deque([v(2)], maxlen=1)}

        def step(x):
            state["a"] += state["step"](x) + state["recent"][0]
            state["a"], state["b"] = state["b"], state["a"]
            state["recent"].append(x * 2)
            return state["a"] + 0

        return step

    frozen, eager = usable(st.trace(make(), v(2)).freeze()), make()
    for turn in range(4):
        assert_same(frozen(v(2) * turn), eager(v(2) * turn), exact=False)


def test_a_container_is_copied_without_running_its_code(usable):
    table = Doubling(kept=v(2))

    def f(x):
        table["last"] = x
        return table["kept"] + table["last"]

    f(v(2))
    assert_same(usable(st.trace(f, v(2)).freeze())(v(2)), 3 * v(2))


def test_a_method_with_a_cache_and_a_position(usable):
    decoder, jitted = Decoder(), st.jit(Decoder.step)
    jitted(decoder, r(2, 3)), jitted(decoder, r(3, 3))
    frozen = usable(jitted.graphs[-1].freeze(self=decoder))
    for rows in (1, 4, 2):
        assert_same(frozen(r(rows, 3)), decoder.step(r(rows, 3)), exact=False)


def test_a_frozen_argument_that_is_written_becomes_state(usable):
    total = np.zeros(2)
    frozen = usable(
        st.trace(lambda x, total: np.add(total, x, out=total).copy(), v(2), total).freeze(total=total)
    )
    assert_same([frozen(v(2)), frozen(v(2)), total], [v(2), 2 * v(2), np.zeros(2)])


def test_a_users_generator_is_copied_and_the_global_one_is_not(usable):
    rng = np.random.default_rng(1)
    frozen = usable(st.trace(lambda n: (rng.random(n), np.random.rand(n)), 2).freeze())
    np.random.seed(0)
    got = [frozen(2), frozen(3)]
    np.random.seed(0)
    assert_same(got, [(rng.random(n), np.random.rand(n)) for n in (2, 3)])


def test_a_constant_that_is_returned_cannot_be_changed_from_outside(usable):
    table = v(5)
    frozen = usable(st.trace(lambda n: table[:n], 2).freeze())
    frozen(3)[:] = 0
    assert_same(frozen(3), v(3))


@pytest.mark.parametrize(
    ("function", "x", "n", "error"),
    [
        (lambda x, n: x + n, v(2, "i1"), 300, OverflowError),
        (lambda x, n: x * (1 / n), v(2), 0, ZeroDivisionError),
        (lambda x, n: x**n, v(2, "i8"), -1, ValueError),
    ],
)
def test_a_frozen_number_raises_as_it_would_have(usable, function, x, n, error):
    with pytest.raises((error, st.GuardError)):
        usable(st.trace(function, x, 1).freeze(n=n))(x)


def test_control_flow_in_the_graph(usable):
    w = r(3)

    def f(x, turns, limit):
        x = st.fori_loop(0, turns, lambda i, x: np.concatenate([x, w * i]), x)
        x, count = st.while_loop(lambda c: abs(c[0]).max() > limit, lambda c: (c[0] / 2, c[1] + 1), (x, 0))
        future = st.fork(lambda: x[x > 0] * w[0])
        return st.cond(count > 2, lambda: x[:2], lambda: -x), count, st.wait(future)

    frozen = usable(st.trace(f, v(2), 2, 1.0).freeze(limit=0.5))
    for x, turns in ((v(2), 0), (v(9), 3)):
        assert_same(frozen(x, turns), f(x, turns, 0.5), exact=False)


def test_a_function_that_stays_an_argument_is_still_guarded(usable):
    frozen = usable(st.trace(lambda f, x: f(x), lambda x: x + 1, v(2)).freeze())
    assert_same(frozen(lambda x: x + 1, v(3)), v(3) + 1)
    with pytest.raises(st.GuardError):
        frozen(lambda x: x + 2, v(3))


def test_a_sentinel_default_keeps_its_identity(usable):
    missing = object()
    frozen = usable(st.trace(lambda x, y=missing: x if y is missing else -x, v(2)).freeze())
    assert_same(frozen(v(3)), v(3))
    with pytest.raises(st.GuardError):
        frozen(v(3), object())


def test_a_trace_that_inlines_it_takes_over_its_guards():
    frozen = st.trace(Layer(), r(2, 4)).freeze()
    outer = st.trace(lambda x: frozen(x[1:]) + 1, r(3, 4))
    assert_same(outer(r(7, 4)), Layer()(r(7, 4)[1:]) + 1, exact=False)
    assert [str(failure.guard) for failure in outer.failures(r(7, 5))] == ["x.shape[1] == 4"]
    with pytest.raises(st.GuardError, match=r"x.shape\[1\] == 4"):
        st.trace(frozen, r(3, 5))


def test_each_weight_is_copied_once():
    w = np.ones((1000, 1000))
    weights = {"in": w, "out": w.T, "again": w}
    graph = st.trace(lambda x: x @ weights["in"] @ weights["out"] @ weights["again"], np.ones(1000))
    tracemalloc.start()
    try:
        graph.freeze().freeze().compile("numpy")(np.ones(1000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert w.nbytes <= peak < 1.2 * w.nbytes


@pytest.mark.parametrize("place", ["attribute", "item", "list", "cell", "global", "tuple"])
def test_a_number_that_the_function_replaces_is_symbolic_from_the_first_trace(place):
    target = {"attribute": "box.n", "item": "table['n']", "list": "items[0]", "tuple": "box.pair[0]"}.get(
        place, "n"
    )
    scope = {"cell": "nonlocal n", "global": "global n"}.get(place, "pass")
    update = "box.pair = (box.pair[0] + 1, 0)" if place == "tuple" else f"{target} += 1"
    names = {}
    exec(
        "import types\nbox, table, items, n = types.SimpleNamespace(n=0, pair=(0, 0)), {'n': 0}, [0], 0\n"
        f"def make():\n n = 0\n def count(x):\n  {scope}\n  {update}\n  return x * {target}\n return count",
        names,
    )
    count = names["make"]()
    frozen, fast = st.trace(count, np.ones(1)).freeze(), st.jit(count, fallback=False)
    assert [(frozen(np.ones(1))[0], fast(np.ones(1))[0]) for _ in range(3)] == [(1, 1), (2, 2), (3, 3)]
    assert len(fast.graphs) == 1


def test_views_in_a_returned_object_or_a_default_still_follow_their_base(usable):
    state = np.zeros((3, 2))
    parts = [state[0], state[1]]

    def step(dt, last=state[2]):
        state[...] += dt
        return parts, last.copy()

    frozen = usable(st.trace(step, 1.0).freeze())
    frozen(1.0)
    made, last = frozen(2.0)
    assert np.array([*made, last]).tolist() == [[3, 3]] * 3
    assert not state.any()


def test_a_view_that_pickle_would_part_from_its_written_base_is_refused():
    state = np.zeros((2, 2))
    fields = types.SimpleNamespace(position=state[0], names=np.array(["x", "y"]))

    def step(dt):
        state[...] += dt
        return fields

    with pytest.raises(st.FormatError, match="overlap"):
        pickle.dumps(st.trace(step, 1.0))
