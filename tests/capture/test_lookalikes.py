"""Objects that look like constants, or like a library's, and yet hold the user's state or code."""

import collections
import collections.abc
import datetime
import decimal
import enum
import fractions
import numbers
import pickle
import typing

import numpy as np
import pytest

import symtrace as st

may_fall_back = pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")


def assert_sees(read, change, fallback=False):
    fast = st.jit(lambda x: x * read(), fallback=fallback)
    before = read()
    assert fast(np.ones(1)) == fast(np.ones(1)) == before
    change()
    assert fast(np.ones(1)) == read() != before


@may_fall_back
@pytest.mark.parametrize(
    ("base", "args"), [(datetime.date, (2020, 1, 1)), (fractions.Fraction, (1, 2)), (decimal.Decimal, (1,))]
)
@pytest.mark.parametrize("route", ["instance", "method", "class", "made"])
def test_a_subclass_of_a_value(base, args, route):
    class Scaled(base):
        scale = 2

        def get(self):
            return self.scale

    one = Scaled(*args)
    read = {
        "instance": lambda: one.scale,
        "method": one.get,
        "class": lambda: Scaled.scale,
        "made": lambda: Scaled(*args).get(),
    }[route]
    assert_sees(read, lambda: setattr(one if route == "instance" else Scaled, "scale", 3), route != "class")


@may_fall_back
def test_a_time_zone_of_the_users():
    class Zone(datetime.tzinfo):
        hours = 1

        def utcoffset(self, _):
            return datetime.timedelta(hours=self.hours)

    moment = datetime.datetime(2020, 1, 1, tzinfo=(zone := Zone()))
    assert_sees(lambda: moment.utcoffset().seconds, lambda: setattr(zone, "hours", 2), fallback=True)


@pytest.mark.parametrize("base", [list, typing.Generic[typing.AnyStr]])
def test_an_alias_has_the_attributes_of_its_class(base):
    class Box(base):
        scale = 2

    alias = Box[str]
    assert_sees(lambda: alias.scale, lambda: setattr(Box, "scale", 3))


def test_metadata():
    first, second = [2], [2]
    annotated, dtype = typing.Annotated[int, first], np.dtype(float, metadata={"scale": second})
    assert_sees(lambda: annotated.__metadata__[0][0], lambda: first.insert(0, 3))
    assert_sees(lambda: dtype.metadata["scale"][0], lambda: second.insert(0, 3))


def test_the_names_of_a_dtype():
    dtype = np.dtype([("a", float)])
    assert_sees(lambda: len(dtype.names[0]), lambda: setattr(dtype, "names", ("abc",)))


def test_a_named_tuples_defaults():
    cls = collections.namedtuple("Pair", "a b", defaults=[offsets := np.ones(1)])
    assert_sees(lambda: cls(0).b[0] + 1, lambda: offsets.fill(4))
    assert_sees(lambda: cls(0).b[0] + 1, lambda: setattr(cls.__new__, "__defaults__", ([7],)))


def test_a_property_of_an_enum_runs_once():
    calls = []

    class Unit(enum.Enum):
        METRE = 1

        @enum.property
        def count(self):
            calls.append(self)
            return len(calls)

    fast = st.jit(lambda x: x * Unit.METRE.count * Unit.METRE.value, fallback=False)
    assert [fast(np.ones(1)) for _ in range(3)] == [1, 2, 3]


def matched(subject):
    match subject:
        case {}:
            return 1
    return 0


@pytest.mark.parametrize(
    ("abstract", "ask"),
    [
        (numbers.Number, lambda one: isinstance(one, (str, numbers.Number))),
        (collections.abc.Sequence, lambda one: issubclass(type(one), collections.abc.Sequence)),
        (collections.abc.Mapping, matched),
    ],
)
def test_a_later_registration(abstract, ask):
    one = type("Plain", (), {})()
    assert_sees(lambda: ask(one), lambda: abstract.register(type(one)))


class Options(typing.NamedTuple):
    scale: float
    shift: float = 1.0


def configured(x, options):
    return x if isinstance(options, collections.abc.Mapping) else x * options.scale + Options(0.0).shift


def test_such_guards_keep_no_graph_from_being_stored(tmp_path):
    graph = st.trace(configured, np.ones(1), Options(2.0))
    graph.save(tmp_path / "graph")
    for copy in (st.load(tmp_path / "graph"), pickle.loads(pickle.dumps(graph))):
        assert copy(np.ones(1), Options(3.0)) == 4
