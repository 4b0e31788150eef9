"""A NaN equals nothing, so `is` and every container know it by its identity."""

import collections
import dataclasses
import itertools
import math
import operator
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import BACKENDS, scenario, v

OWN = float("nan")
FLOATS = (1.0, np.nan, math.nan, OWN, float("nan"), 2.0, np.nan)
TABLE, LONG = {np.nan: "missing", 1.0: "one"}, (*range(100), OWN)


@dataclasses.dataclass
class Point:
    x: float


def outcome(function, *args):
    try:
        return function(*args)
    except (ValueError, KeyError, TypeError) as error:
        return type(error)


def removed(a, b):
    items = [3.0, a]
    items.remove(b)
    return len(items)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a is np.nan,
        lambda a: a is not math.nan,
        lambda a: a is OWN,
        lambda a, missing=OWN: a is missing,
        lambda a: float(a) is np.nan,
        lambda a: a + 0 is np.nan,
        lambda a: a in (None, np.nan),
        lambda a: a in {np.nan, 2.0},
        lambda a: TABLE.get(a),
        lambda a: a in LONG,
        lambda a: np.nan in (item for item in [a]),
    ],
)
@pytest.mark.parametrize("wrap", [lambda a: a, st.static])
def test_an_argument_is_a_certain_nan(f, wrap):
    for order in (FLOATS, FLOATS[::-1]):
        fast = st.jit(f, fallback=False)
        assert [fast(wrap(a)) for a in order] == [f(a) for a in order]


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: a is b,
        lambda a, b: a == b,
        lambda a, b: a in [b],
        lambda a, b: [a] == [b],
        lambda a, b: (1, (a,)) != (1, (b,)),
        lambda a, b: {"k": a} == {"k": b},
        lambda a, b: [Point(a)] == [Point(b)],
        lambda a, b: [a, 3.0].index(b),
        lambda a, b: collections.deque([a, b]).count(b),
        lambda a, b: operator.countOf([a], b),
        lambda a, b: len(list(itertools.groupby([a, b]))),
        lambda a, b: sorted([(a, 1), (b, 0)])[0][1],
        lambda a, b: len({a, b}),
        lambda a, b: {a: 1}[b],
        removed,
    ],
)
@pytest.mark.parametrize("kind", [float, complex, np.float64, np.float32])
def test_two_arguments_may_be_one_nan(f, kind):
    one, other = kind("nan"), kind("nan")
    calls = [(kind(1), kind(2)), (one, other), (one, one), (one, kind(2)), (other, other), (other, one)]
    for order in (calls, calls[::-1]):
        fast = st.jit(f, fallback=False)
        assert [outcome(fast, *call) for call in order] == [outcome(f, *call) for call in order]


@scenario(graphs=3)
def test_np_nan_in_a_list():
    lists = [1.0, np.nan], [1.0, float("nan")], [1.0, 2.0], [3.0, np.nan], [3.0, float("nan")]
    return lambda values: (np.nan in values, values.count(np.nan)), [(values,) for values in lists]


@scenario(graphs=4)
def test_a_captured_nan_is_replaced_by_another():
    box = SimpleNamespace(fill=np.nan)
    steps = [step for fill in FLOATS for step in (lambda fill=fill: setattr(box, "fill", fill), ())]
    return lambda: box.fill is np.nan, steps


@scenario()
def test_a_key_is_replaced_by_another_nan():
    box = SimpleNamespace(keys={np.nan})
    return lambda: np.nan in box.keys, [(), lambda: setattr(box, "keys", {float("nan")}), ()]


@scenario(graphs=3)
def test_an_argument_is_np_inf():
    return lambda limit=np.inf: limit is np.inf, [(), (float("inf"),), (1.0,), (np.inf,), (2.0,)]


@scenario(graphs=2)
def test_a_numpy_scalar_is_the_default_nan():
    missing = np.float64("nan")
    calls = [(missing,), (np.float64("nan"),), (missing,)]
    return lambda a, default=missing: (a is default, [default] == [a]), calls


@scenario(falls_back="NaN is compared by identity")
def test_a_nan_that_a_loop_may_have_carried():
    def f(x, best):
        for item in x:
            if item > 0:
                best = float(item)
        return best is np.nan

    return f, [(v(3), np.nan), (-v(3), np.nan), (-v(3), float("nan"))]


@scenario(falls_back="NaN is compared by identity")
def test_a_nan_that_is_picked_from_a_list():
    return lambda values, i: values[i] is np.nan, [([1.0, np.nan], 0), ([1.0, np.nan], 1)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("static", [(), "a"])
def test_a_nan_that_is_passed_on_is_the_same_object(backend, static):
    box = SimpleNamespace(captured=None, stored=None)

    def f(a, values):
        box.stored = [a]
        return (a, a in {1.0}), box.captured, values[1:], np.nan

    fast = st.jit(f, backend=backend, static=static, fallback=False)
    for _ in range(3):
        a, box.captured, item = float("nan"), float("nan"), float("nan")
        assert fast(a, [1.0, item]) == ((a, False), box.captured, [item], np.nan)
        assert box.stored == [a]


def test_arithmetic_and_equality_serve_a_nan_and_a_number_alike():
    graph = st.trace(lambda x, a, b: (x + a, a == b, a in (1.0, 2.0)), v(2), np.nan, np.nan)
    assert graph(v(2), 3.0, 3.0)[1:] == (True, False)


@pytest.mark.parametrize("missing", [np.nan, math.nan, OWN])
@pytest.mark.parametrize("form", ["frozen", "pickled", "saved"])
def test_the_guards_on_a_nan_last(form, missing, tmp_path):
    def lasting(graph):
        graph.save(tmp_path / "graph")
        return {
            "frozen": graph.freeze(),
            "pickled": pickle.loads(pickle.dumps(graph)),
            "saved": st.load(tmp_path / "graph"),
        }[form]

    def f(x, fill=missing):
        return x * 0 if fill is missing else x + 1

    default, other = lasting(st.trace(f, v(2))), lasting(st.trace(f, v(2), float("nan")))
    assert default(v(2)).tolist() == [0, 0]
    assert other(v(2), float("nan")).tolist() == [2, 3]
    with pytest.raises(st.GuardError):
        default(v(2), float("nan"))
    with pytest.raises(st.GuardError):
        other(v(2))
