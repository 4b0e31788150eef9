"""Classes and modules that compute their answers, or that are edited after a trace."""

import abc
import cProfile
import dataclasses
import importlib
import logging
import pstats
import sys
import types

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import module, scenario, v

X = (v(2),)


def lookup_in(settings, asked):
    def lookup(name):
        asked.append(name)
        if name not in settings:
            raise AttributeError(name)
        return settings[name]

    return lookup


@scenario(graphs=3)
def test_a_modules_getattr_is_followed():
    config, settings, asked = types.ModuleType("config"), {}, []
    config.__getattr__ = lookup_in(settings, asked)
    steps = [
        X,
        lambda: settings.update(offset=3),
        X,
        X,
        lambda: setattr(config, "offset", 5),
        X,
        lambda: asked,
    ]
    return lambda x: x + getattr(config, "offset", 0), steps


@scenario(graphs=2)
def test_a_module_gains_a_getattr():
    config = types.ModuleType("config")
    return lambda x: hasattr(config, "offset"), [X, lambda: setattr(config, "__getattr__", len), X]


@scenario(graphs=3)
def test_a_module_with_a_class_of_its_own():
    settings, asked = {"scale": 2}, []

    class Config(types.ModuleType):
        def __getattr__(self, name):
            return lookup_in(settings, asked)(name)

        @property
        def scale(self):
            asked.append("property")
            return settings["scale"]

    config = Config("config")
    steps = [X, X, lambda: settings.update(offset=3), X, lambda: asked]
    return lambda x: x * config.scale + getattr(config, "offset", 0), steps


@scenario(graphs=1)
def test_a_module_that_imports_on_demand():
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = lambda name: importlib.import_module(name)
    return lambda x: x * lazy.math.pi, [X, X]


def test_logging_that_nobody_configured(monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])

    def f(x):
        logging.info("hidden")
        logging.warning("total %s", x.sum())
        return x + 1

    graph = st.trace(f, v(2))
    assert not logging.root.handlers
    assert [graph(v(n)).sum() for n in (2, 3)] == [5, 9]
    assert len(logging.root.handlers) == 1
    assert capsys.readouterr().err == "WARNING:root:total 3.0\nWARNING:root:total 6.0\n"


@scenario(graphs=3)
def test_a_metaclass_decides_what_is_an_instance():
    limit, asked = [2], []

    class Meta(type):
        def __instancecheck__(cls, value):
            asked.append(1)
            return super().__instancecheck__(value) or len(value) > limit[0]

    class Long(metaclass=Meta):
        pass

    steps = [X, (v(3),), lambda: limit.__setitem__(0, 1), X, lambda: asked]
    return lambda x: (isinstance(x, (str, Long)), isinstance(Long(), Long | None)), steps


@pytest.mark.parametrize("base", [type, abc.ABCMeta])
def test_a_metaclass_decides_what_is_a_subclass(base):
    accepted = []

    class Meta(base):
        def __subclasscheck__(cls, other):
            return other in accepted or super().__subclasscheck__(other)

    class Wanted(metaclass=Meta):
        pass

    fast = st.jit(lambda x: issubclass(type(x), Wanted), fallback=False)
    assert not fast(v(2))
    accepted.append(np.ndarray)
    assert fast(v(2))


@scenario(graphs=2)
def test_a_metaclass_gains_a_check():
    class Meta(type):
        pass

    class Any(metaclass=Meta):
        pass

    return lambda x: isinstance(x, Any), [X, lambda: setattr(Meta, "__instancecheck__", lambda *_: True), X]


@scenario(graphs=2)
def test_arrays_are_registered_with_an_abstract_class():
    class Vector(abc.ABC):  # noqa: B024
        pass

    return lambda x: isinstance(x, Vector), [X, lambda: Vector.register(np.ndarray) and None, X]


@pytest.mark.parametrize(
    "question", ["isinstance(leaf, Loud)", "issubclass(Leaf, Loud)", "bool(leaf)", "Loud in Leaf.__mro__"]
)
def test_a_class_gets_other_bases(question):
    names = module(
        "class Quiet: pass\nclass Loud:\n    def __bool__(self): return False\n"
        f"class Middle(Quiet): pass\nclass Leaf(Middle): pass\nleaf = Leaf()\ndef f(): return {question}"
    )
    f, fast = names["f"], st.jit(names["f"], fallback=False)
    before = fast()
    names["Middle"].__bases__ = (names["Loud"],)
    assert fast() == f() != before


@pytest.mark.parametrize("member", ["", "w = None", "w = 1.0", "other = 1"])
@pytest.mark.parametrize("use", ["return x * layer.w", "layer.w = x", "return x * argument.w"])
def test_a_property_that_is_added_later_runs_once_a_call(member, use):
    names = module(
        f"class Base:\n    pass\n    {member}\nclass Layer(Base): pass\nlayer = Layer()\n"
        f"layer.w = np.ones(2)\ndef f(x, argument):\n    {use}"
    )
    fast, runs = st.jit(names["f"]), []
    fast(v(2), names["layer"])
    if member == "other = 1":
        del names["Base"].other
    names["Base"].w = property(lambda _: runs.append("get") or 5.0, lambda *_: runs.append("set"))
    for _ in range(2):
        result = fast(v(2), names["layer"])
        assert result is None if "return" not in use else result.tolist() == [5, 10]
    assert runs == ["get" if "return" in use else "set"] * 2


@scenario(graphs=2)
def test_a_field_becomes_a_property():
    record, runs = dataclasses.make_dataclass("Record", [("w", float, 1.0)]), []
    given, computed = (record(2.0),), property(lambda _: runs.append(1) or 5.0)
    return lambda r: r.w * 2, [given, lambda: setattr(record, "w", computed), given, lambda: runs]


@scenario(graphs=2)
def test_a_class_attribute_becomes_a_descriptor():
    runs = []

    class Computed:
        def __get__(self, instance, owner):
            runs.append(1)
            return 5.0

    class Base:
        scale = 2.0

    class Config(Base):
        pass

    return lambda x: x * Config.scale, [X, lambda: setattr(Config, "scale", Computed()), X, lambda: runs]


class Thing:
    pass


@pytest.mark.parametrize(
    "body",
    [
        "table['n'] = x\n    return thing.n",
        "thing.n = x\n    return table['n']",
        "thing.new = x\n    return table.get('new')",
        "table['new'] = x\n    return getattr(thing, 'new', None)",
        "thing.n = x\n    return other.n",
    ],
)
def test_a_dict_becomes_an_objects_dict(body):
    names = module(f"table = {{'n': None}}\ndef f(x):\n    {body}")
    thing, other = names["thing"], names["other"] = Thing(), Thing()
    thing.n = other.n = None
    fast = st.jit(names["f"], fallback=False)
    assert fast(1.0) is None
    names["table"] = thing.__dict__ = other.__dict__ = {"n": None}
    assert fast(2.0) == 2.0


def test_a_dict_becomes_a_modules_dict():
    config = types.ModuleType("config")
    config.n = None

    def f(table, x):
        table["n"] = x
        return config.n

    fast = st.jit(f, fallback=False)
    assert fast(dict(vars(config)), 1.0) is None
    assert fast(vars(config), 2.0) == 2.0


@scenario(graphs=1)
def test_enumerate_with_a_symbolic_start_keeps_its_class():
    def f(x, start):
        items = enumerate(x, start)
        return type(items), items.__class__, isinstance(items, enumerate), isinstance(items, zip)

    return f, [(v(2), 1), (v(3), 5)]


@scenario(falls_back="type of an iterator")
def test_the_class_of_reversed_rows():
    return lambda x: isinstance(reversed(x), reversed), [X]


@pytest.mark.parametrize("is_compiled", [True, False])
def test_a_trace_leaves_a_tracer_and_a_profiler_on(is_compiled):
    class Key:
        def __eq__(self, other):
            return True

    def afterwards():
        pass

    def tracer(*_):
        return None

    key, called, profile = Key(), [], cProfile.Profile()
    before = sys.gettrace(), sys.getprofile()
    sys.settrace(tracer)
    try:
        profile.enable() if is_compiled else sys.setprofile(lambda f, *_: called.append(f.f_code.co_name))
        st.trace(lambda x: x + (key == 1), v(2))
        with pytest.raises(st.TraceError, match="from compiled code"):
            st.trace(lambda x: [key] == [1], v(2))
        afterwards()
        assert sys.gettrace() is tracer
    finally:
        profile.disable()
        sys.settrace(before[0])
        sys.setprofile(before[1])
    assert "afterwards" in ([name for _, _, name in pstats.Stats(profile).stats] if is_compiled else called)
