"""A border that copies, as one to a GPU or to an immutable library does, keeps identities and late writes."""

import dataclasses
import types

import numpy as np

import symtrace as st
from symtrace.backends.array_boundary import Border
from symtrace.backends.numpy import numpy_replay
from symtrace.libraries import Place
from symtrace.runtime.outcomes import Miss
from tests.scenarios import v


@dataclasses.dataclass(eq=False)
class Boxed:
    items: list


class Boxing(Border):
    place = Place("boxes", "cpu")

    def admit(self, array):
        return array if type(array) is np.ndarray else np.array(array.items)

    def release(self, array):
        return Boxed(array.tolist())


def through_boxes(function, *examples):
    return numpy_replay(st.trace(function, *examples)._program, Boxing()).function


def test_a_stored_array_shows_what_was_written_to_it_later():
    state = types.SimpleNamespace(log=[])

    def f(x):
        state.total = np.zeros(2)
        state.log.append({"pair": (state.total, x)})
        state.total += x
        return state.total

    x = Boxed([1.0, 2.0])
    total = through_boxes(f, v(2))(x)
    assert total.items == [1, 2] and state.total is total and state.log == [{"pair": (total, x)}]


def test_a_call_with_nothing_from_the_place_misses():
    replay = through_boxes(lambda a, b: a + b, v(1), v(1))
    assert replay(v(1), Boxed([2.0])).items == [3]
    assert type(replay(v(1), v(1))) is Miss
    assert type(replay(v(1), Boxed([2]))) is Miss
    assert type(replay(v(1), "text")) is Miss
