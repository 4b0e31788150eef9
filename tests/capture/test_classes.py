"""Subclasses of containers, descriptors, and classes that are edited between calls."""

import abc
import collections
import copy
import dataclasses
import enum
import functools
import itertools
import logging
import typing
from types import MappingProxyType, SimpleNamespace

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


@scenario(graphs=6)
def test_a_subclass_comes_to_hide_a_stored_class_attribute():
    class Base:
        count = 0

        def __init__(self):
            type(self).count += 1
            Base.count += 1

    class Derived(Base):
        pass

    def f(cls):
        cls()
        return Base.count, Derived.count

    return f, [(Base,), (Base,), (Derived,), (Base,), lambda: delattr(Derived, "count"), (Base,)]


@scenario(graphs=2)
def test_an_instance_stops_hiding_a_stored_class_attribute():
    class Layer:
        rate = 0

    def f(layer, rate):
        Layer.rate = rate
        return layer.rate

    tuned = Layer()
    tuned.rate = 0
    return f, [(tuned, 0), (Layer(), 5)]


@scenario(falls_back="uncovers a base's")
def test_deleting_a_class_attribute_that_hides_another():
    base = type("Base", (), {"rate": 1})
    derived = type("Derived", (base,), {"rate": 2})

    def f():
        del derived.rate
        return derived.rate

    return f, [()]


@scenario(graphs=2)
def test_a_descriptor_that_only_sets():
    class Doubled:
        def __set__(self, instance, value):
            vars(instance)["size"] = value * 2

    box = type("Box", (), {"size": Doubled()})()
    box.size = 1

    def f(step):
        box.size += step
        return box.size

    return f, [(1,), (2,), (3,)]


@scenario(falls_back="overrides __get__")
def test_a_subclass_of_property_with_its_own_getter():
    class Shifted(property):
        def __get__(self, instance, owner=None):
            return self.fget(instance) + 1

    box = type("Box", (), {"size": Shifted(lambda _: 1)})()
    return lambda: box.size, [()]


@scenario(graphs=2)
def test_a_class_is_registered_after_the_trace():
    interface, plain = abc.ABCMeta("Interface", (), {}), type("Plain", (), {})

    def register():
        interface.register(plain)

    return lambda: (issubclass(plain, interface), isinstance(plain(), interface)), [(), register, ()]


@scenario(graphs=1)
def test_attributes_of_an_ordered_dict():
    weights = collections.OrderedDict()
    weights.version = 1

    def f(x):
        weights.last = x
        return getattr(weights, "version", 0), weights.last, copy.copy(weights).version

    return f, [X, lambda: vars(weights)]


@scenario(falls_back="Counter made while tracing")
def test_a_new_container_with_attributes_is_stored():
    holder = SimpleNamespace()

    def f(n):
        counts = collections.Counter(a=n)
        counts.name = "counts"
        holder.counts = counts

    return f, [(1,), lambda: vars(holder.counts)]


class Point(collections.namedtuple("Point", "x")):
    pass


@scenario(falls_back="sets .tag of a Point")
def test_a_named_tuple_from_outside_gets_an_attribute():
    point = Point(1)
    return lambda p: setattr(p, "tag", 2), [(point,), lambda: vars(point)]


@scenario(falls_back="Point")
def test_a_later_named_tuple_has_an_attribute():
    tagged = Point(1)
    tagged.tag = 2
    return lambda p: getattr(p, "tag", None), [(Point(1),), (tagged,)]


@scenario(falls_back="keywords of a partial")
def test_the_keywords_of_a_partial_are_changed():
    rounded = functools.partial(round, ndigits=1)
    return lambda: rounded.keywords.update(ndigits=2), [(), lambda: rounded.keywords]


@scenario(falls_back="sets .default_factory")
def test_the_factory_of_a_defaultdict_is_read_and_changed():
    groups = collections.defaultdict(list)

    def f(changes):
        if changes:
            groups.default_factory = int
        return groups.default_factory is list

    return f, [(False,), (True,), (False,)]


@scenario(falls_back="defaultdict is turned into text")
def test_a_defaultdict_as_text():
    return lambda n: str(collections.defaultdict(int, a=n)), [(1,)]


@scenario()
def test_an_index_error_from_data_ends_an_iteration():
    class Window:
        def __init__(self, x, starts):
            self.x, self.starts = x, starts

        def __getitem__(self, place):
            return self.x[self.starts + place]

    return lambda x, starts: list(Window(x, starts)), [(v(3), np.array([1])), (v(3), np.array([2]))]


@scenario(falls_back="a descriptor")
def test_a_descriptor_is_stored_on_a_class():
    three, box = type("Three", (), {"__get__": lambda *_: 3})(), type("Box", (), {})

    def f():
        box.size = three
        return box().size

    return f, [()]


@dataclasses.dataclass(slots=True)
class Slotted:
    x: np.ndarray
    count: int = 0


@scenario(graphs=1)
def test_copies_of_an_object_with_slots():
    def f(record):
        return copy.copy(record), copy.deepcopy(record)

    return f, [(Slotted(v(n), n),) for n in (2, 3)]


@scenario(graphs=1)
def test_objects_inside_containers_and_templates_give_their_own_text():
    log = logging.Logger("objects")
    log.addHandler(handler := logging.Handler())
    handler.emit = lambda record: print(record.getMessage())

    def f(record, width):
        print([record, "a"], {1: (record,)})
        print("%*s|%r %d%%" % (width, record, [record], width))  # noqa: UP031
        print("{1!r:>60}{0}{x:.1f}".format(width, record, x=record.x[0]))  # noqa: UP032
        log.warning("%s at %d", record, width)

    return f, [(Slotted(v(n), n), 30 * n) for n in (2, 3)]


@scenario()
def test_yield_from_gives_an_iterators_result():
    class Empty:
        def __iter__(self):
            return self

        def __next__(self):
            raise StopIteration(42)

    def outer(inner):
        yield (yield from inner)

    def f(x):
        return next(outer(Empty())) * x

    return f, [X]


@scenario()
def test_an_error_from_outside_is_raised_as_itself():
    error = ValueError()

    def catching():
        try:
            yield
        except ValueError:
            yield "thrown"

    def f(how):
        try:
            if how == "raise":
                raise error
            if how == "from":
                raise KeyError from error
            next(generator := catching())
            return generator.throw(error)
        except Exception as caught:
            return type(caught).__name__

    return f, [("raise",), ("from",), ("throw",)]


class Doubled:
    """Keeps its value in the instance's dict, under its own name."""

    def __set_name__(self, owner, name):
        self.name = name

    def __get__(self, instance, owner):
        return 0.0 if instance is None else instance.__dict__[self.name]

    def __set__(self, instance, value):
        instance.__dict__[self.name] = value * 2


@scenario(graphs=1)
def test_a_descriptor_has_its_say_in_a_new_object_once():
    class Rod:
        length = Doubled()

        def __init__(self, length):
            self.length = length

    kept = SimpleNamespace()

    def f(x):
        kept.rod = Rod(x)
        return x + 1

    return f, [X, lambda: kept.rod.length]


@scenario(falls_back="a descriptor guards .length")
def test_a_carried_dataclass_with_a_descriptor_in_front_of_its_dict():
    @dataclasses.dataclass
    class Rod:
        length: float = Doubled()

    def f(x):
        return st.cond(x[0] > 0, lambda: Rod(x), lambda: Rod(-x)).length

    return f, [X]


@scenario(graphs=1)
def test_a_carried_dataclass_keeps_what_it_stores():
    @dataclasses.dataclass
    class Base:
        size: float

    class Rod(Base):
        __slots__ = ("_size", "mass")
        size = property(lambda self: self._size)

        def __init__(self, size):
            self._size, self.mass = size, size * 3

    def f(x):
        rod = st.cond(x[0] > 0, lambda: Rod(x), lambda: Rod(-x))
        return rod.size, rod.mass, list(vars(rod))

    return f, [X, (-v(2),)]


@scenario(graphs=3)
def test_members_that_an_enum_hands_out_hold_state():
    class Species(enum.Enum):
        H = 1.0
        HE = 4.0

        def __init__(self, mass):
            self.density, self.history, self.charge = np.ones(2), [], 1

    def f(x):
        for species in Species:
            species.history.append(x.sum())
            x = x + species.density
        return x * Species["H"].charge * Species(4.0).charge

    def change():
        Species.H.density[0] = 5
        Species.HE.charge += 1
        return Species.H.history

    return f, [X, change, X, change, X, change]


@scenario(falls_back="has its own way of being copied")
def test_a_copy_is_made_by_the_classs_own_new():
    class Unit:
        only = None

        def __new__(cls):
            cls.only = cls.only or super().__new__(cls)
            return cls.only

    class Scaled(collections.namedtuple("Scaled", "size")):
        def __new__(cls, size):
            return super().__new__(cls, size * 2)

    unit = Unit()

    def f(x):
        is_same = copy.deepcopy(unit) is unit
        return is_same, copy.copy(Scaled(x)).size

    return f, [X]


@scenario(graphs=1)
def test_a_named_tuple_that_iterates_in_its_own_way_is_stored():
    class Path(collections.namedtuple("Path", "points name")):
        def __iter__(self):
            return iter(self.points)

    kept = SimpleNamespace()

    def f(x):
        kept.path = Path((x, x + 1), "line")
        return x + 1

    return f, [X, lambda: kept.path[:]]


@scenario()
def test_a_view_of_a_defaultdict_fills_it_in_a_loop():
    rows = collections.defaultdict(list)

    def f(x, n):
        row = None
        for _ in range(n):
            row = MappingProxyType(rows)["new"]
        return x + 1, row

    return f, [step for n in (4, 3, 2, 0, 3, 1) for step in (rows.clear, (v(2), n), rows.copy)]


@scenario(falls_back="a format string reads an attribute")
def test_a_format_string_reads_a_class_attribute_in_a_spec_or_through_a_mapping():
    class Style:
        width = 4

    def f(x):
        cell = "{0:{1.width}}".format(1.5, Style)
        return x + 1, cell, "{style.width}".format_map({"style": Style})

    return f, [X, lambda: setattr(Style, "width", 9), X]
