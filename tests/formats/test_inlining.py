"""A graph that is called during another trace keeps every guard, frozen or not."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import module, v

OUTER = {"trace": lambda f, *args: st.trace(f, *args)(*args), "jit": lambda f, *args: st.jit(f)(*args)}
SOURCE = """
class Layer:
    scale = 2.0
    def __init__(self): self.w = np.ones(2)
    @property
    def bias(self): return 1.0
    def __call__(self, x, shift=0.0): return x * self.w * self.scale + self.bias + shift
def closure(k):
    return lambda: k
layer, gain, get, table = Layer(), 3, closure(4), {"a": 1}
def f(x):
    return abs(layer(x)) * gain * get() * table["a"] * getattr(layer, "extra", 1)
"""


@pytest.mark.parametrize("outer", OUTER.values(), ids=OUTER)
@pytest.mark.parametrize(
    "change",
    [
        "gain = 4",
        "del gain",
        "abs = np.negative",
        "layer.w = np.ones(2, 'f4')",
        "layer.extra = 2",
        "Layer.scale = 3.0",
        "Layer.bias = property(lambda self: 2.0)",
        "Layer.__call__.__defaults__ = (1.0,)",
        "Layer.__bool__ = bool",
        "get = closure(5)",
        "table['b'] = 2",
    ],
)
def test_state_that_breaks_a_guard_is_rejected(outer, change):
    names = module(SOURCE)
    graph = st.trace(names["f"], v(2))
    earlier = st.jit(lambda x: graph(x) + 1, fallback=False)
    names["layer"].w = v(2)
    np.testing.assert_array_equal(earlier(v(2)), names["f"](v(2)) + 1)
    exec(change, names)
    with pytest.raises(st.GuardError):
        graph(v(2))
    with pytest.raises(st.GuardError):
        outer(lambda x: graph(x) + 1, v(2))
    with pytest.raises(st.GuardError):
        earlier(v(2))


def test_the_guards_see_the_outer_functions_stores():
    box = SimpleNamespace(scale=2, calls=0)

    def inner(x):
        box.calls += 1
        return x * box.scale

    def outer(x, scale):
        box.scale = scale
        return graph(graph(x))

    graph, fast = st.trace(inner, v(2)), st.jit(outer, fallback=False)
    assert (fast(v(2), 2).tolist(), box.calls) == ([4, 8], 2)
    with pytest.raises(st.GuardError, match="scale"):
        fast(v(2), 3)
    assert box.calls == 2


@pytest.mark.parametrize("prepare", [lambda graph: graph, st.Graph.freeze])
def test_arguments_that_overlap_are_rejected(prepare):
    def add(out, x):
        out += x

    graph = prepare(st.trace(add, v(2), v(2)))
    halves = st.jit(lambda x, start: graph(x[:2], x[start : start + 2]), fallback=False)
    both = st.jit(lambda a, b: graph(a, b), fallback=False)
    x = v(4)
    halves(x, 2)
    both(x, v(4))
    for call in (lambda: halves(x, 1), lambda: both(x, x), lambda: both(x[1:], x[:3])):
        with pytest.raises(st.GuardError, match="no_overlap"):
            call()
    assert x.tolist() == [5, 8, 6, 8]


@pytest.mark.parametrize("outer", OUTER.values(), ids=OUTER)
def test_data_that_breaks_a_guard_is_rejected(outer):
    graph = st.trace(lambda x: x if x.sum() > 0 else -x, v(2))
    assert outer(lambda x: graph(x * 2), v(2)).tolist() == [2, 4]
    with pytest.raises(st.GuardError):
        outer(lambda x: graph(x * 2), -v(2))


def test_a_default_that_is_replaced_is_seen():
    def f(x, w=v(2), *, k=2):  # noqa: B008
        return x * w * k

    graph = st.trace(f, v(2))
    fast = st.jit(lambda x: graph(x), fallback=False)
    assert fast(v(2)).tolist() == [2, 8]
    f.__defaults__ = (-v(2),)
    assert fast(v(2)).tolist() == [-2, -8]


def test_a_loggers_level_is_guarded():
    logger = logging.Logger("inlined", logging.ERROR)
    graph = st.trace(lambda x: logger.info("step") or x, v(2))
    fast = st.jit(lambda x: graph(x), fallback=False)
    fast(v(2))
    logger.level, logger._cache = logging.INFO, {}
    with pytest.raises(st.GuardError, match="isEnabledFor"):
        fast(v(2))


def test_a_graph_may_be_called_in_a_loop_and_in_a_try():
    graph = st.trace(lambda x: x * 2, v(2))

    def f(x, count):
        for _ in range(count):
            x = graph(x)
        try:
            return graph(x)
        except st.GuardError:
            return None

    fast = st.jit(f, fallback=False)
    assert [fast(v(1), count)[0] for count in (1, 3)] == [4, 16]
    assert len(fast.graphs) == 1
