"""A violated guard, or an index out of range, fails the run at a node that states it."""

import json
import re

import numpy as np
import pytest

import symtrace as st
from tests.backends.onnx.support import RUNTIMES, RunFailed, check, exported
from tests.formats.layers import layers, w
from tests.scenarios import v


@pytest.fixture(params=RUNTIMES)
def runtime(request):
    return RUNTIMES[request.param]


def assert_rejects(model, *args):
    (failure, *_) = model.graph.failures(*args)
    with pytest.raises(RunFailed, match=re.escape(f"guard failed: {failure.guard} (test_guards.py:")):
        model(*args)


def by_size(x):
    return x + 1 if len(x) > 3 else x - 1


def by_scalar(x, k):
    return x + 1 if k > 0.5 else x - 1


def by_flag(x, flag):
    return x + 1 if flag else x - 1


def by_data(x):
    return x + 1 if x.sum() > 0 else x - 1


def to_nothing(x):
    return x[:0] if x.sum() > 0 else x


def to_a_constant(x):
    return 1 if len(x) % 2 else 2


def stated(x):
    st.check(len(x) % 2 == 0)


def in_a_loop(x):
    total = 0.0
    for i in range(len(x)):
        assert x[i] > 0
        total += x[i]
    return total


def in_a_branch(x, k):
    def halved(y):
        st.check(y.min() > 0)
        return y / 2

    st.cond(k > 0, halved, lambda y: y, x)
    return x + 1


def before_a_loop(n, k):
    st.check(k > 0)
    return st.while_loop(lambda left: left > 0, lambda left: left - k, n)


@pytest.mark.parametrize(
    ("function", "fits", "misfits"),
    [
        (lambda x, y: x + y, (v(3), v(3)), (v(3), v(1))),
        (lambda x, y: x + y, (v(3), v(3)), (v(3), v(5))),
        (lambda x, y: x + y, (v(3), v(3)), (v(0), v(1))),
        (lambda x: x.reshape(-1, 2), (v(4),), (v(5),)),
        (lambda x: x.max(), (v(4),), (v(0),)),
        (lambda x: x[x > 0].max(), (v(4),), (-v(4),)),
        (by_size, (v(5),), (v(2),)),
        (by_size, (v(5),), (v(0),)),
        (by_scalar, (v(3), 0.7), (v(3), np.nan)),
        (by_flag, (v(3), True), (v(3), False)),
        (by_data, (v(3),), (-v(3),)),
        (by_data, (np.ones((2, 3)),), (-np.ones((2, 3)),)),
        (by_data, (np.ones((1, 1)),), (-np.ones((1, 1)),)),
        (by_data, (np.ones(()),), (np.array(-1.0),)),
        (lambda x, y: x + y, (w(2, 3), w(2, 3)), (w(2, 3), w(1, 3))),
        (lambda x, y: x @ y, (w(2, 3), w(3, 4)), (w(2, 3), w(2, 4))),
        (to_nothing, (v(3),), (-v(3),)),
        (to_a_constant, (v(3),), (v(4),)),
        (stated, (v(4),), (v(3),)),
        (in_a_loop, (v(4),), (2 - v(4),)),
        (in_a_branch, (v(4), 1), (-v(4), 1)),
        (before_a_loop, (7, 2), (7, 0)),
    ],
)
def test_a_violation_fails_the_run(function, fits, misfits, runtime):
    model = runtime(st.trace(function, *fits))
    for _ in range(2):  # a runtime remembers shapes from one run to the next
        model.check(function, *fits)
        assert_rejects(model, *misfits)
        assert_rejects(model, *misfits)


@pytest.mark.parametrize("shape", [(), (1,), (3,), (1, 1), (1, 3), (2, 3), (0, 3)])
def test_a_guard_is_kept_where_every_size_is_fixed(shape, runtime):
    def function(x, k):
        st.check(k > 0)
        return x * 2

    model = runtime(st.trace(function, st.Spec(shape), 1))
    model.check(function, np.ones(shape), 1)
    assert_rejects(model, np.ones(shape), 0)


def on_a_copy(write):
    def function(x, i):
        y = x.copy()
        write(y, i)
        return y

    return function


def one_by_one(x, i):
    total = 0.0
    for k in range(len(i)):
        total += x[i[k]]
    return total


INDEXING = {
    "read": lambda x, i: x[i],
    "read one": lambda x, i: x[i[1]],
    "read rows": lambda x, i: np.stack([x, x], 1)[i],
    "read by two": lambda x, i: np.stack([x, x])[i * 0, i],
    "read in a loop": one_by_one,
    "unused": lambda x, i: (x[i], x * 2)[1],
    "take": np.take,
    "take_along_axis": lambda x, i: np.take_along_axis(x, i, 0),
    "delete": np.delete,
    "store": on_a_copy(lambda y, i: y.__setitem__(i, 9)),
    "put": on_a_copy(lambda y, i: np.put(y, i, 9)),
    "put_along_axis": on_a_copy(lambda y, i: np.put_along_axis(y, i, 9, 0)),
    "add.at": on_a_copy(lambda y, i: np.add.at(y, i, 9)),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_fails_the_run(name, runtime):
    model = runtime(st.trace(INDEXING[name], v(3), np.array([0, 1])))
    model.check(INDEXING[name], v(3), np.array([2, -3]))
    for outside in 3, -4:
        with pytest.raises(RunFailed, match="IndexError"):
            model(v(3), np.array([0, outside]))


def test_a_branch_that_always_fails_does_so_only_if_taken(runtime):
    index = np.array([5])

    def function(x, k):
        return st.cond(k > 0, lambda: x[index], lambda: x[:1])

    model = runtime(st.trace(function, st.Spec((3,)), 0))
    model.check(function, v(3), 0)
    with pytest.raises(RunFailed, match="IndexError"):
        model(v(3), 1)


@pytest.mark.parametrize("name", layers())
def test_a_layer_passes_its_guards_only_at_the_sizes_of_its_weights(name, runtime):
    layer = layers()[name]
    model = runtime(st.trace(layer, w(2, 3, 4)))
    model.check(layer, w(5, 3, 4), self=layer)
    with pytest.raises(RunFailed, match=r"guard failed|invalid dimensions|shape"):
        model(w(5, 5, 5), self=layer)


def test_a_guard_in_a_branch_that_is_not_taken_is_not_checked():
    check(in_a_branch, (v(4), 1), (-v(4), -1))


def test_a_fixed_size_is_in_the_input_shape():
    model = exported(lambda x: x * 2, st.Spec(("n", 3)))
    assert model.session.get_inputs()[0].shape == ["n", 3]
    with pytest.raises(RunFailed, match="invalid dimensions"):
        model(np.ones((2, 4)))


def test_one_name_on_two_inputs_is_checked():
    model = exported(lambda x, y: x + y, st.Spec(("n",)), st.Spec(("n",)))
    with pytest.raises(RunFailed, match="guard failed"):
        model(v(3), v(1))


def test_two_names_for_one_array_must_be_given_equal_ones():
    x = v(3)
    assert_rejects(check(lambda a, b: a + b if a is b else a - b, (x, x)), x, x + 1)


def test_a_static_number_may_be_left_out_but_not_changed():
    model = exported(lambda x, k: x * k, v(3), st.static(2))
    assert model.run({"x": v(2)})["result"].tolist() == [2, 4]
    with pytest.raises(RunFailed, match="guard failed: k == 2"):
        model(v(3), 3)


def test_every_guard_is_in_the_metadata():
    model = exported(by_data, v(3))
    listed = json.loads(model.session.get_modelmeta().custom_metadata_map["symtrace.guards"])
    assert [(g["condition"], g["line"]) for g in listed] == [
        (str(g), str(g.line)) for g in model.graph.guards
    ]


@pytest.mark.parametrize("size", [1, 3, 100])
def test_no_order_holds_for_nan(size, runtime):
    def function(x, y):
        return [np.where(holds, x, 2.0) for holds in (x > y, x >= y, y < x, y <= x, y > x, ~(y >= x))]

    args = np.ones(size), np.full(size, np.nan)
    runtime(st.trace(function, *args)).check(function, *args)
