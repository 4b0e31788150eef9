"""Objects that look like constants, or like a library's, and yet hold the user's state or code."""

import abc
import collections
import collections.abc
import contextlib
import copy
import copyreg
import datetime
import decimal
import enum
import fractions
import numbers
import os
import pickle
import time
import types
import typing
from unittest import mock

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


def test_a_property_of_an_enum_is_set_at_each_call():
    seen = []

    class Unit(enum.Enum):
        METRE = 1
        size = enum.property(lambda _: 1, lambda _, value: seen.append(value))

        def __repr__(self):
            raise AssertionError("naming a guard ran this")

    def resize(x):
        Unit.METRE.size = 3
        return x + {Unit.METRE: 1}[Unit.METRE]

    fast = st.jit(resize, fallback=False)
    assert fast(np.ones(1)) == fast(np.ones(1)) == 2 and seen == [3, 3]


@may_fall_back
@pytest.mark.parametrize("hook", ["_missing_", "__call__", "_make"])
def test_library_code_calls_the_users_at_each_call(hook):
    seen = []

    class Counting(enum.EnumType):
        def __call__(cls, value):
            seen.append("__call__")
            return super().__call__(value)

    class Counted(enum.Enum, metaclass=Counting):
        A = 1

    class Bits(enum.Flag):
        A, B = 1, 2

        @classmethod
        def _missing_(cls, _):
            seen.append("_missing_")
            return cls.A

    class Pair(collections.namedtuple("Pair", "a b")):
        @classmethod
        def _make(cls, items):
            seen.append("_make")
            return cls(*items)

    pair = Pair(1, 2)
    uses = {"_missing_": lambda: Bits.A | Bits.B, "__call__": lambda: Counted(1), "_make": pair._replace}
    fast = st.jit(lambda x: (x + 1, uses[hook]()))
    assert [fast(np.ones(1))[0] for _ in range(3)] == [2] * 3 and seen == [hook] * 3


def test_a_method_has_the_attributes_of_its_function():
    class Model:
        def step(self): ...

        step.scale = 2

    model = Model()
    assert_sees(lambda: model.step.scale, lambda: setattr(Model.step, "scale", 3))


@pytest.mark.parametrize(("owner", "name"), [(np.polynomial.Polynomial, "maxpower"), (np.sum, "scale")])
def test_data_on_a_librarys_object(owner, name, monkeypatch):
    monkeypatch.setattr(owner, name, 2, raising=False)
    assert_sees(lambda: getattr(owner, name), lambda: setattr(owner, name, 3))


@may_fall_back
def test_a_store_on_a_constant_is_made_at_each_call():
    dtype = np.dtype([("a", float)])

    def rename(x):
        dtype.names = ("b",)
        return x + 1

    fast = st.jit(rename)
    for _ in range(3):
        dtype.names = ("a",)
        assert fast(np.ones(1)) == 2 and dtype.names == ("b",)


@may_fall_back
@pytest.mark.parametrize("ask", [np.dtype, np.result_type, lambda like: np.sum([1], dtype=like).dtype])
@pytest.mark.parametrize("is_class", [False, True])
def test_an_object_that_stands_for_a_dtype(ask, is_class):
    cls = type("Like", (), {"dtype": np.dtype("f4")})
    like = cls if is_class else cls()
    assert_sees(lambda: ask(like).itemsize, lambda: setattr(cls, "dtype", np.dtype("f8")), not is_class)


@may_fall_back
@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs tzset")
def test_the_local_time_zone():
    def move_to(zone):
        os.environ["TZ"] = zone
        time.tzset()

    moment = datetime.datetime(2020, 1, 1)
    with contextlib.ExitStack() as stack:
        stack.callback(time.tzset)
        stack.enter_context(mock.patch.dict(os.environ))
        move_to("UTC")
        assert_sees(moment.timestamp, lambda: move_to("EST5"), fallback=True)


@may_fall_back
@pytest.mark.parametrize("ask", [np.ndim, np.size, lambda duck: np.shape(duck)[0]])
@pytest.mark.parametrize("cls", [type("Duck", (), {}), types.SimpleNamespace])
def test_an_object_that_has_a_shape(ask, cls):
    vars(duck := cls()).update(shape=(2,), ndim=2, size=2)
    assert_sees(lambda: ask(duck), lambda: vars(duck).update(shape=(3,), ndim=3, size=3), fallback=True)


@may_fall_back
@pytest.mark.parametrize("kind", ["object", "static", "class"])
def test_an_operator_that_is_no_plain_function(kind):
    answer = [True]

    class Equals:
        def __call__(self, _):
            return answer[0]

    members = {
        "object": Equals(),
        "static": staticmethod(lambda _: answer[0]),
        "class": classmethod(lambda *_: answer[0]),
    }
    items = [type("Odd", (), {"__eq__": members[kind]})()]
    assert_sees(lambda: items.count(1), lambda: answer.insert(0, False), fallback=True)


@may_fall_back
@pytest.mark.parametrize("base", [collections.OrderedDict, collections.deque, collections.defaultdict])
def test_a_containers_copy_runs_its_subclass_once(base):
    made = []

    class Counted(base):
        def __init__(self, *args):
            made.append(1)
            super().__init__(*args)

    one = Counted()
    fast = st.jit(lambda x: x + len(one.copy()))
    assert [fast(np.ones(1)) for _ in range(3)] == [1] * 3 and len(made) == 4


@may_fall_back
def test_a_class_that_is_thrown_is_called_each_time():
    made = []

    class Stop(Exception):
        def __init__(self):
            made.append(1)

    def steps():
        try:
            yield 1
        except Stop:
            yield 2

    fast = st.jit(lambda x: x * next(one := steps()) * one.throw(Stop))
    assert [fast(np.ones(1)) for _ in range(3)] == [2] * 3 and len(made) == 3


@may_fall_back
@pytest.mark.parametrize("ask", [lambda one: isinstance(one, int), lambda one: one.__class__ is int])
def test_an_object_that_computes_its_class(ask):
    classes = [str]
    one = type("Disguised", (), {"__class__": property(lambda _: classes[0])})()
    assert_sees(lambda: ask(one), lambda: classes.insert(0, int), fallback=True)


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


@may_fall_back
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("has_one", [True, False])
@pytest.mark.parametrize(
    "compare",
    [
        lambda dtype, holder: dtype == holder,
        lambda dtype, holder: holder != dtype,
        lambda dtype, holder: dtype in (int, holder),
        lambda dtype, holder: holder in [dtype],
        lambda dtype, holder: [1, dtype] == [1, holder],
        lambda dtype, holder: [holder].count(dtype),
    ],
)
def test_an_object_that_is_compared_with_a_dtype(compare, has_one):
    holder, dtype = type("Holder", (), {})(), np.dtype("f8")
    if has_one:
        holder.dtype = np.dtype("f4")
    assert_sees(lambda: 1 + compare(dtype, holder), lambda: setattr(holder, "dtype", dtype), fallback=True)


@may_fall_back
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_reducer_in_copyreg(duplicate):
    class Scale:
        def __init__(self, value):
            self.value = value

    one = Scale(1)
    with mock.patch.dict(copyreg.dispatch_table):
        assert_sees(
            lambda: duplicate(one).value, lambda: copyreg.pickle(Scale, lambda _: (Scale, (5,))), True
        )


def test_a_class_that_is_abstract_again():
    class Base(abc.ABC):
        scale = 2

        @abc.abstractmethod
        def run(self): ...

    fast = st.jit(lambda x: x * Base().scale)
    with mock.patch.object(Base, "__abstractmethods__", frozenset()):
        assert fast(np.ones(1)) == fast(np.ones(1)) == 2
    assert len(fast.graphs) == 1
    with pytest.raises(TypeError, match="abstract"):
        fast(np.ones(1))


class Options(typing.NamedTuple):
    scale: float
    shift: float = 1.0


def configured(x, options):
    return x if isinstance(options, collections.abc.Mapping) else x * options.scale + Options(0.0).shift


def test_such_guards_keep_no_graph_from_being_stored(tmp_path):
    graph = st.trace(configured, np.ones(1), Options(2.0))
    graph.save(tmp_path / "graph")
    for stored in (st.load(tmp_path / "graph"), pickle.loads(pickle.dumps(graph))):
        assert stored(np.ones(1), Options(3.0)) == 4


def test_a_combination_of_flags_holds_state():
    kind = enum.Flag("Kind", "A B C")
    store = st.jit(lambda x, note: setattr(kind.A | kind.B, "note", note) or x, fallback=False)
    for note in (1, 2, 3):
        store(np.ones(1), note)
        assert kind(3).note == note and type(kind(3).note) is int
    assert_sees(lambda: kind(3).note, lambda: setattr(kind(3), "note", 9))
