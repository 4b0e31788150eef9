"""The valid inputs, in plain terms."""

import pickle

import numpy as np
import pytest

import symtrace as st
from symtrace.display.domain import foremost, valid_inputs
from symtrace.display.widening import first_widening

v = np.ones
SCALE = 2.5


def terms(function, *args):
    return {term.name: term for term in valid_inputs(st.trace(function, *args)._program)}


def allowed(graph):
    return {term.name: term.allowed for term in valid_inputs(graph._program)}


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        (lambda n: True, "any"),
        (lambda n: n <= 128, "0 to 128"),
        (lambda n: n > 2, "3 or more"),
        (lambda n: 2 < n < 9, "3 to 8"),
        (lambda n: n != 1, "not 1"),
        (lambda n: n != 0, "1 or more"),
        (lambda n: n % 3 == 0, "a multiple of 3"),
        (lambda n: n % 4 != 0 and n < 10, "0 to 9, not a multiple of 4"),
        (lambda n: n == 6, "exactly 6"),
        (lambda n: 5 < n < 7, "exactly 6"),
        (lambda n: n % 4 == 2, "with x.shape[0] % 4 == 2"),
    ],
)
def test_a_size(test, expected):
    graph = st.trace(lambda x: x if test(len(x)) else -x, v(6))
    assert allowed(graph) == {"x.shape[0]": expected}


@pytest.mark.parametrize(
    ("test", "value", "expected"),
    [
        (lambda a: True, 3, "any"),
        (lambda a: a < 5, 3, "at most 4"),
        (lambda a: a > -2, 3, "-1 or more"),
        (lambda a: a > 0.5, 0.7, "above 0.5"),
        (lambda a: a > 0.5, 0.2, "not above 0.5"),  # which NaN is too
        (lambda a: a == 0.5, 0.5, "exactly 0.5"),
    ],
)
def test_a_scalar(test, value, expected):
    assert allowed(st.trace(lambda a: 1 if test(a) else 2, value)) == {"a": expected}


def test_sizes_that_depend_on_each_other():
    def f(a, b, c, d):
        return (a + b, np.concatenate([a, a]) + c) if len(d) <= len(a) else None

    graph = st.trace(f, v(3), v(3), v(6), v(2))
    assert allowed(graph) == {
        "a.shape[0]": "at least d.shape[0]",
        "b.shape[0]": "same as a.shape[0]",
        "c.shape[0]": "equal to 2 * a.shape[0]",
        "d.shape[0]": "at most a.shape[0]",
    }
    assert allowed(graph.freeze()) == allowed(pickle.loads(pickle.dumps(graph))) == allowed(graph)


def test_a_limit_survives_a_later_equality():
    found = allowed(st.trace(lambda a, b: a + b if len(b) % 2 == 0 and len(b) < 9 else a, v(4), v(4)))
    assert found["a.shape[0]"] == "0 to 8"
    assert found["b.shape[0]"].startswith("same as a.shape[0]")
    assert "a multiple of 2" in found["b.shape[0]"]


@pytest.mark.parametrize(
    ("function", "name", "advice", "is_surprise"),
    [
        (lambda x, k: {3: x}[k], "k", "dict key", True),
        (lambda x, k: [x, x, x, x][k], "k", "Index an array", True),
        (lambda x, k: [row for row in x][0], "x.shape[0]", "st.fori_loop", True),  # noqa: C416, RUF015
        (lambda x, k: x if k == 3 else -x, "k", "st.cond", True),
        (lambda x, k: x + np.ones(4), "x.shape[0]", "fixed size", True),
        (lambda x, k, eps=0.1: x + eps, "eps", "default", False),
        (lambda x, k: x * SCALE, "SCALE", "as an argument", False),
    ],
)
def test_a_pin_has_its_line_and_a_remedy(function, name, advice, is_surprise):
    term = terms(function, v(4), 3)[name]
    assert term.allowed.startswith("exactly")
    assert (term.pin.filename, term.pin.lineno) == (__file__, function.__code__.co_firstlineno)
    assert advice in term.remedy
    assert term.is_surprise == is_surprise


def test_guards_on_data_and_on_memory_are_not_left_out():
    def f(x, y):
        if y.sum() > 0:
            x += y

    assert {"array contents", "written arrays"} <= set(terms(f, v(2), v(2)))


def test_of_many_terms_a_pin_leads_and_layers_are_not_repeated():
    def f(layers, k):
        return [w.reshape(2, -1) for w in layers], {3: 0}[k]

    shown, rest = foremost(list(terms(f, [v(4) for _ in range(20)], 3).values()), 2)
    assert [term.name for term in shown] == ["k", "layers[0].shape[0]"]
    assert len(rest) == 19


def test_the_first_widening_is_found():
    def f(x, wide):
        x = x * 2.0 + wide.astype("float32").sum()
        x += wide
        y = x / np.float64(3)
        return y + x

    widening = first_widening(st.trace(f, v(3, "f4"), v(3))._program)
    assert widening == ((__file__, f.__code__.co_firstlineno + 3), "float32 widens to float64 in divide")
    assert first_widening(st.trace(f, v(3), v(3, "f8"))._program).line.lineno == f.__code__.co_firstlineno + 1
    assert first_widening(st.trace(lambda x: x * 2.0, v(3, "f4"))._program) is None


def test_an_unrolled_loop_pins_its_bound_and_says_why():
    def f(x, start, stop):
        parts = []
        for i in range(start, stop):
            parts.append(x * i)
        return parts

    for start, allowed in ((st.static(0), "exactly 3"), (0, "start")):
        term = terms(f, v(4), start, 3)["stop"]
        assert allowed in term.allowed
        assert "unrolled because of test_domain.py" in term.remedy and "it changes a list" in term.remedy
