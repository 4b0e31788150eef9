"""One object may be reached by several paths, and what is done through one shows through the others."""

import collections
import copy
import dataclasses
import enum
import functools
from types import SimpleNamespace

import numpy as np

import symtrace as st
from tests.scenarios import scenario, v

X = (v(2),)


class Thing:
    pass


@scenario(graphs=3)
def test_objects_as_keys():
    a, b = Thing(), Thing()
    table, chosen = {a: 1, (b, 0): 2, b: 3}, {a}
    return lambda key: (table.get(key), key in chosen), [(a,), (b,), (Thing(),), (a,)]


@scenario(graphs=3)
def test_frozen_dataclasses_as_keys():
    @dataclasses.dataclass(frozen=True)
    class Key:
        size: int
        tags: tuple = ("a",)

    table = {Key(1): 2, Key(2): 3}
    return lambda x, key: x * table.get(key, 0), [(v(2), Key(n)) for n in (1, 2, 3, 1)]


@scenario(graphs=3)
def test_sorting_dataclasses_guards_their_fields():
    item = dataclasses.make_dataclass("Item", ["rank"], order=True)
    a, b = item(1), item(2)
    steps = [X, lambda: setattr(a, "rank", 5), X, lambda: setattr(a, "rank", 0), X]
    return lambda x: [other is a for other in sorted([a, b])], steps


@scenario(graphs=3)
def test_ids_of_parameters_as_keys():
    parameters, momenta = [v(2), v(2)], {}

    def step(x):
        for parameter in parameters:
            momenta[id(parameter)] = momenta.get(id(parameter), 0) + x
            parameter -= momenta[id(parameter)]

    return step, [X, X, X, lambda: parameters]


@scenario(graphs=2)
def test_tuples_methods_and_partials_keep_their_identity():
    pair, method, partial = (v(2), 1), Thing().__eq__, functools.partial(np.sum)
    box = SimpleNamespace(pair=pair, method=method, partial=partial)

    def f(x):
        box.kept = partial
        return box.pair is pair, box.method is method, box.partial is partial, partial in [box.partial]

    return f, [X, lambda: box.kept is partial, lambda: setattr(box, "pair", (v(2), 1)), X]


@scenario(graphs=1)
def test_an_array_is_found_in_a_list_by_identity():
    frozen = [v(2)]
    return lambda x: x in frozen, [(frozen[0],)]


@scenario(graphs=2)
def test_a_dict_that_is_its_own_namespace():
    class Bunch(dict):
        def __init__(self, **items):
            super().__init__(**items)
            self.__dict__ = self

    bunch = Bunch(n=1)

    def f(x):
        bunch["n"] += 1
        bunch.n += 1
        return x * bunch.n * bunch["n"]

    return f, [X, X, X, lambda: dict(bunch)]


@scenario(graphs=2)
def test_attributes_and_vars_see_each_others_stores():
    box = SimpleNamespace(a=1, b=v(2))
    entries = vars(box)

    def f(x):
        box.a += 1
        entries["a"] += 1
        for name, value in vars(box).items():
            setattr(box, name, value * 2)
        box.__dict__.update(b=box.b + x)
        return x * box.a, list(entries)

    return f, [X, X, X, lambda: entries]


@scenario(graphs=2)
def test_two_objects_with_one_dict():
    a, b = Thing(), Thing()
    a.__dict__ = b.__dict__ = {"n": 0}

    def f(x):
        a.n += 1
        return b.n

    return f, [X, X, X]


@scenario(falls_back="__dict__")
def test_the_dict_of_a_new_object_is_changed_after_it_is_stored():
    box = SimpleNamespace()

    def f(x):
        thing = Thing()
        entries, box.thing = vars(thing), thing
        entries["x"] = x

    return f, [X, lambda: box.thing.x]


@scenario(graphs=4)
def test_deepcopy_keeps_what_was_shared():
    mode = enum.Enum("Mode", "FAST")
    state = collections.OrderedDict(a=v(2), b=v(2), first=[1], second=[1], mode=mode.FAST)

    def f(x):
        duplicate = copy.deepcopy(state)
        duplicate["a"] += x
        duplicate["first"].append(2)
        return duplicate["b"], duplicate["second"], duplicate["mode"] is mode.FAST

    return f, [
        X,
        lambda: state.update(b=state["a"]),
        X,
        lambda: state.update(second=state["first"]),
        X,
        lambda: state.update(b=v(2)),
        X,
    ]


@scenario(graphs=2)
def test_namespaces_compare_by_their_attributes():
    a, b = SimpleNamespace(n=1), SimpleNamespace(n=1)
    return lambda x: (a == b, a in [b]), [X, lambda: setattr(a, "n", 2), X]


@scenario(falls_back="namespace")
def test_namespaces_compared_by_compiled_code():
    a, b = SimpleNamespace(n=1), SimpleNamespace(n=1)
    return lambda x: [a] == [b], [X, lambda: setattr(a, "n", 2), X]


@scenario(falls_back="compared with itself")
def test_compiled_comparisons_take_an_array_as_equal_to_itself():
    def f(a, b):
        return [a] == [b], [a].count(b)

    x = np.array([np.nan])
    assert st.trace(f, x, x.copy()).failures(x, x)
    return f, [(x, x), (x, x.copy())]


@scenario(graphs=1)
def test_a_list_of_arrays_compared_with_one_that_has_none():
    x = np.ones(2)
    return lambda a, b: [a, b] != [], [(x, x.copy()), (x, x)]


@scenario(falls_back="iterated more than once")
def test_flat_is_used_up():
    def f(x):
        items = x.flat
        return list(items), list(items)

    return f, [(v(2),)]


@scenario(graphs=2)
def test_an_array_is_found_among_a_dicts_values_by_identity():
    x = np.array([np.nan])
    return lambda a, table: a in table.values(), [(x, {"a": x.copy()}), (x, {"a": x})]


@scenario(graphs=1)
def test_deepcopy_of_a_list_that_contains_itself():
    def f():
        items = []
        items.append(items)
        duplicate = copy.deepcopy(items)
        return duplicate[0] is duplicate

    return f, [()]


@scenario(graphs=2)
def test_a_deep_copy_of_two_arrays_that_some_inputs_make_one():
    def f(x):
        first, second, *rows = copy.deepcopy([x, np.ascontiguousarray(x), x[:1], x[:1]])
        first += 1
        return second, rows

    return f, [(v(4),), (v(4)[::2],), (v(3),)]


@scenario()
def test_a_numpy_scalar_that_a_loop_may_leave_as_it_was():
    def f(x):
        best = first = x[0]
        for item in x:
            if item > best:
                best = item
        return best is first

    return f, [(v(3),), (-v(3),)]
