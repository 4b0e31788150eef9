"""A violated guard fails the run, at a node that states it."""

import json
import re

import numpy as np
import pytest

import symtrace as st
from tests.formats.onnx.support import RunFailed, check, exported
from tests.scenarios import v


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
        (to_nothing, (v(3),), (-v(3),)),
        (to_a_constant, (v(3),), (v(4),)),
        (stated, (v(4),), (v(3),)),
        (in_a_loop, (v(4),), (2 - v(4),)),
        (in_a_branch, (v(4), 1), (-v(4), 1)),
        (before_a_loop, (7, 2), (7, 0)),
    ],
)
def test_a_violation_fails_the_run(function, fits, misfits):
    assert_rejects(check(function, fits), *misfits)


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
