"""Subclasses of containers, descriptors, and classes that are edited between calls."""

import abc
import collections
import copy
import enum
import functools
import itertools
import typing
from types import SimpleNamespace

import numpy as np

import symtrace as st
from tests.scenarios import scenario, v

X = (v(2),)


@scenario(graphs=4)
def test_a_subclass_has_its_say_in_a_store_once():
    class Doubling(dict):
        def __setitem__(self, key, value):
            super().__setitem__(key, value * 2)

    class Tripling(list):
        def extend(self, items):
            super().extend(item * 3 for item in items)

    table, items = Doubling(a=v(2)), Tripling([1, 2])

    def f(x):
        table["a"] = x
        items.insert(0, items.pop())
        return x if x.sum() > 0 else -x

    return f, [X, (-v(2),), X, lambda: (dict(table), list(items))]


@scenario(graphs=2)
def test_special_methods_borrowed_from_dict():
    class Config(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    config = Config(n=1)

    def f(x):
        config.n += 1
        return x * config.n

    return f, [X, X, X, lambda: dict(config)]


@scenario(graphs=2)
def test_jitted_and_partial_methods_of_a_layer():
    class Layer:
        scale = 2

        @st.jit
        def __call__(self, x):
            return x * self.scale

        shifted = functools.partialmethod(lambda self, by, x: x + by, 3)

    layer = Layer()
    return lambda x: layer.shifted(layer(x)), [X, lambda: setattr(layer, "scale", 3), X]


@scenario(graphs=3)
def test_a_class_gains_members():
    class Base:
        n = 1

    class Derived(Base):
        pass

    return lambda x: (Derived().n, bool(Derived())), [
        X,
        lambda: setattr(Derived, "n", 2),
        X,
        lambda: setattr(Base, "__len__", lambda self: 0),
        X,
    ]


def test_copying_an_instance_does_not_edit_its_class():
    class Layer:
        pass

    graph = st.trace(lambda layer: 1, Layer())
    assert not graph.failures(copy.deepcopy(Layer()))


@scenario(graphs=2)
def test_computed_and_stored_attributes_of_a_class():
    reads = SimpleNamespace(count=0)

    class Counted:
        def __get__(self, instance, owner):
            reads.count += 1
            return reads.count

    class Meta(type):
        @property
        def twice(cls):
            return cls.counted * 2

    class Base(metaclass=Meta):
        counted, total = Counted(), 0

    class Derived(Base):
        def f(self, x):
            Base.total += 1
            return Base.twice, super().total

    return Derived().f, [X, X, X, lambda: reads.count]


@scenario(graphs=3)
def test_protocols_and_registered_classes_are_asked_again():
    @typing.runtime_checkable
    class Biased(typing.Protocol):
        bias: float

    marker, layer = abc.ABCMeta("Marker", (), {}), SimpleNamespace()
    return lambda x: (isinstance(layer, Biased), isinstance(layer, marker)), [
        X,
        lambda: setattr(layer, "bias", 1.0),
        X,
        lambda: marker.register(SimpleNamespace),
        X,
    ]


@scenario(graphs=1)
def test_members_of_an_int_enum_are_numbers():
    level = enum.IntEnum("Level", "LOW HIGH")

    def f(x):
        return x[level.LOW], x * level.HIGH, level.LOW - x, x == level.HIGH, len(x) + level.LOW

    return f, [(v(n, "f4"),) for n in (2, 3)]


@scenario(graphs=2)
def test_compiled_code_iterates_and_calls_only_what_it_would():
    class Table(collections.UserDict):
        pass

    table = Table(a=1)

    def f(x):
        kept = functools.reduce(lambda first, _: first, [1], table) is table
        return kept, dict(table), list(itertools.combinations(table, 1)), SimpleNamespace(key=abs).key is abs

    return f, [X, lambda: table.update(b=2), X]


@scenario(falls_back="format string")
def test_a_format_string_that_reads_a_class_attribute():
    class Config:
        n = 1

    template = "{0.n}"
    return lambda x: template.format(Config), [X, lambda: setattr(Config, "n", 2), X]


@scenario(graphs=2)
def test_numpy_scalars_as_keys():
    weights = dict(zip(np.arange(3), "abc", strict=True))
    return lambda x: weights[x.argmax()], [X, (v(3),)]


@scenario(graphs=2)
def test_the_missing_hook_of_an_enum_is_followed():
    default = [1]

    class Mode(enum.Enum):
        A, B = 1, 2

        @classmethod
        def _missing_(cls, value):
            return cls(default[0])

    return lambda x: Mode(7).name, [X, lambda: default.insert(0, 2), X]
