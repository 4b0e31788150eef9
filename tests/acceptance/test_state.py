"""Nothing that a function read can change without the tracer noticing."""

import functools
import random
import time
from dataclasses import dataclass

import numpy as np

from tests.scenarios import module, r, scenario, v


@scenario(graphs=3)
def test_globals_and_helpers():
    g = module(
        "GAIN, TABLE = 2.0, np.arange(3.0)\n"
        "def helper(x): return x + np.ones(len(x))\n"
        "def f(x): return helper(x) * GAIN + TABLE.sum()"
    )
    return g["f"], [
        (v(3),), (v(8),),
        lambda: g.update(GAIN=5.0), (v(3),),
        lambda: g.update(GAIN=6.0), (v(3),),
        lambda: g["TABLE"].fill(7.0), (v(3),),
        lambda: g.update(helper=np.square), (v(3),),
    ]  # fmt: skip


@scenario(graphs=3)
def test_closure_cells():
    op, k = np.add, 2

    def change(new_op, new_k):
        nonlocal op, k
        op, k = new_op, new_k

    return lambda x: op(x, k), [
        (v(3),),
        lambda: change(np.add, 9),
        (v(3),),
        lambda: change(np.subtract, 9),
        (v(3),),
    ]


@scenario(graphs=4)
def test_attributes_of_class_and_instance():
    class Settings:
        shift = 1.0

        def apply(self, x):
            return x + self.shift

    s = Settings()
    return lambda x, settings: settings.apply(x), [
        (v(2), s),
        lambda: setattr(Settings, "shift", 4.0), (v(2), s),
        lambda: setattr(s, "shift", -3.0), (v(2), s),
        lambda: setattr(Settings.apply, "__code__", (lambda self, x: x * 50).__code__), (v(2), s),
    ]  # fmt: skip


@scenario(graphs=1)
def test_weights_on_self_are_inputs():
    class Embedding:
        def __init__(self):
            self.table, self.positions = r(50, 4), r(20, 4)

        def __call__(self, ids):
            return self.table[ids] + self.positions[: len(ids)]

    model = Embedding()
    return model, [
        (np.array([3, 1, 4]),),
        lambda: model.table.fill(2.0), (np.array([1, 5, 9, 2, 6]),),
        lambda: setattr(model, "table", r(60, 4)), (np.array([55]),),
    ]  # fmt: skip


@scenario(graphs=2)
def test_stores_on_self_are_replayed():
    class RunningMean:
        def __init__(self):
            self.count, self.mean = 0, np.zeros(3)

        def update(self, x):
            self.count += 1
            self.mean = self.mean + (x.mean(axis=0) - self.mean) / self.count
            return self.mean * 1

    stats = RunningMean()
    return stats.update, [*[(r(n, 3),) for n in range(2, 9)], lambda: (stats.count, stats.mean)]


@scenario(graphs=2)
def test_a_list_of_layers_grows():
    layers = [functools.partial(np.multiply, 2), np.tanh]

    def f(x):
        for layer in layers:
            x = layer(x)
        return x

    return f, [(v(3),), (v(5),), lambda: layers.append(np.negative), (v(3),)]


@scenario(graphs=3)
def test_dict_order_is_kept():
    def f(d):
        return np.hstack(list(d.values())), {key: a * 2 for key, a in d.items()}

    return f, [({"z": v(2), "m": -v(3)},), ({"m": -v(3), "z": v(2)},), ({"m": v(3), "z": v(2), 0: v(1)},)]


@scenario(graphs=1)
def test_dataclass_arguments():
    @dataclass
    class Step:
        field: np.ndarray
        dt: float

    return lambda step: step.field * step.dt, [(Step(v(n), 0.1 * n),) for n in (2, 5, 9)]


@scenario(graphs=1, exact=True)
def test_random_numbers_are_drawn_on_every_call():
    rng = np.random.default_rng(3)
    np.random.seed(3)

    def f(x):
        return x + rng.normal(size=x.shape), x + np.random.rand(len(x))

    return f, [(v(3),), (v(5),), lambda: np.random.seed(3), (v(3),), rng.random, np.random.rand]


@scenario()
def test_the_random_module_is_not_frozen():
    random.seed(3)
    return lambda x: x + random.random(), [(v(3),), (v(3),), random.random]


@scenario()
def test_the_clock_is_not_frozen():
    ticks = []

    def f(x):
        ticks.append(time.perf_counter_ns())
        return x + 1

    return f, [(v(2),), (v(2),), (v(2),), lambda: (len(ticks), len(set(ticks)))]


@scenario()
def test_python_side_effects_happen_once_per_call():
    g = module(
        "calls, log = 0, []\ndef f(x):\n global calls\n calls += 1\n log.append(x.sum())\n return x * calls"
    )
    return g["f"], [(v(2),), (v(3),), (v(2),), lambda: (g["calls"], g["log"])]


@scenario()
def test_a_cache_does_not_keep_stand_ins():
    @functools.cache
    def window(n):
        return np.hanning(n)

    return lambda x: x * window(len(x)), [(v(4),), (v(6),), (v(4),), lambda: window(4)]


@scenario()
def test_subclasses_keep_their_meaning():
    masked = np.ma.array([1.0, 2.0, 30.0], mask=[0, 0, 1])
    return lambda x: float((x * 2).sum()), [(v(3),), (masked,)]


@scenario(graphs=2)
def test_errstate_raise_is_honoured():
    def f(x, d, mode):
        with np.errstate(all=mode):
            return x / d + 1

    return f, [(v(2), v(2), "raise"), (v(2), v(2) - 1, "raise"), (v(2), v(2) - 1, "ignore")]


@scenario(graphs=2, exact=True)
def test_the_callers_errstate_is_honoured():
    """The error mode is state that the function never names."""
    n, before = 70_001, np.geterr()
    return lambda x, d: x / d + 1, [
        (v(n), v(n) - 1),
        lambda: np.seterr(divide="raise"), (v(n), v(n)), (v(n), v(n) - 1),
        lambda: np.seterr(**before), (v(n), v(n) - 1),
    ]  # fmt: skip


@scenario(graphs=1)
def test_a_growing_list_of_tokens():
    table, positions = r(50, 4), r(40, 4)
    return lambda ids: table[ids] + positions[range(len(ids))], [
        (list(range(3, 3 + n)),) for n in range(1, 30)
    ]
