"""A large dict from outside is guarded at the keys that are read, and is still the dict in every way."""

import copy
import json
import sys
import types

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import BACKENDS, module, scenario, v


def table(size=2000):
    return {f"w{n}": n for n in range(size)}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("is_passed", [False, True])
def test_only_the_keys_read_are_guarded(backend, is_passed):
    words = table(100_000)

    def read(x, given):
        d = given if is_passed else words
        return x * d["w7"] + d.get("w8") + d.get("absent", 3) + ("w9" in d) + ("no" in d) + len(d) + bool(d)

    args = v(3), words if is_passed else None
    graph, jitted = st.trace(read, *args), st.jit(read, backend=backend, fallback=False)
    assert len(graph.guards) < 20
    for change in ({}, {"w1": -1, "w9": "any value"}, {"new": object()}):
        words.update(change)
        assert graph(*args).tolist() == jitted(*args).tolist() == read(*args).tolist()
    assert len(jitted.graphs) == 1
    for change in ("absent", "no", "w9", "w8"):
        graph = st.trace(read, *args)
        words.update({change: 0.5}) if change != "w9" else words.pop(change)
        with pytest.raises(st.GuardError):
            graph(*args)
        assert jitted(*args).tolist() == read(*args).tolist()


def test_one_of_the_loaded_modules(monkeypatch):
    graph = st.trace(lambda x: sys.modules.get("numpy").sin(x), v(2))
    monkeypatch.setitem(sys.modules, "imported_later", types.ModuleType("imported_later"))
    assert graph(v(2)).tolist() == np.sin(v(2)).tolist()


USES = [
    "try: return d['gone']\n    except KeyError as error: return error.args",
    "return d[1, 'a'], d[True], d[np.int64(1)], d[1.0], d[len(x) - 2], d[x.argmin() + 1], d[f'w{len(x)}']",
    "try: return d[[1]]\n    except TypeError: return 0",
    "d['w1'] += 1; return d['w1'], len(d)",
    "n = len(d); d['new'] = x * d['w2']; return n, len(d), 'new' in d, d.get('new')",
    "d['w1']; del d['w1']; return 'w1' in d",
    "get = d.get; d.pop('w1', 0); return get('w1', -1)",
    "d['w1']; alias['w1'] = 5; return d['w1'], d is alias",
    "return d.setdefault('w1', 4), d.setdefault('new', 4)",
    "d |= {'w3': 0}; return d is alias, (d | {})['w3'], ({} | d)['w3']",
    "return len(list(d)), next(reversed(d)), len({**d}), len(dict(d)), d == alias, [d] == [dict(d)]",
    "return type(d) is dict, isinstance(d, dict), dict.get(d, 'w4'), list(map(d.get, ['w5']))",
    "return '%(w4)s' % d, '{w4}'.format_map(d), str(d), 'a'.translate(d)",
    "print(d); return d",
    "c = copy.deepcopy([d, alias]); return c[0] is c[1], c[0] is d, copy.copy(d)['w1']",
    "match d:\n        case {'w1': one, **rest}: return one, len(rest)",
    "return types.MappingProxyType(d)['w2'], sum(d[f'w{n}'] for n in range(2, 90))",
    "for n in range(len(x)): x = x + d['w5']\n    return x",
    "return st.cond(x.sum() > 0, lambda t: t['w5'] * x, lambda t: t['w6'] * x, d)",
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("use", USES)
def test_each_use(use, backend):
    def build():
        names = module(f"def f(x):\n    d = D\n    {use}")
        d = table(100) | {1: 2, (1, "a"): 3}
        names.update(D=d, alias=d, copy=copy, types=types, st=st)
        calls = [(v(3),), lambda: d, lambda: d.update(w1=7, w5=1, w4=0), (v(3),), lambda: d]
        return names["f"], [*calls, lambda: names.update(alias=dict(d)), (v(3),), lambda: d]

    scenario(graphs=3)(build)(backend)


@scenario(graphs=2)
def test_two_dicts_that_become_one():
    def f(x, read, written):
        written["w1"] = 50
        return x * read["w1"]

    same = table()
    return f, [(v(2), table(), table()), (v(2), same, same)]


@scenario(graphs=4)
def test_a_dict_that_is_or_becomes_the_attributes_of_an_object():
    def f(x, d, owner):
        before = d["w2"]
        owner.w1 = 50
        return x * d["w1"] + before, vars(owner) is d

    def g(x, d, owner):
        owner.w1 = 60
        return x * d["w1"]

    owners = [types.SimpleNamespace(**table()) for _ in range(3)]
    steps = [(g, v(2), table(), owners[0]), (g, v(2), vars(owners[1]), owners[1])]
    return lambda h, *args: h(*args), [*steps, (f, v(2), vars(owners[2]), owners[2])]


@scenario(graphs=1)
def test_arrays_in_it_are_live_and_can_be_written():
    rows = {n: v(2) for n in range(100)}

    def f(x):
        rows[3][:] += x
        return rows[4] * 2

    return f, [(v(2),), lambda: rows.update({4: v(5), 9: None}), (v(2),), lambda: rows]


def test_reading_many_keys_ends_in_one_guard():
    words = table(5000)
    graph = st.trace(lambda x: x * sum(map(words.get, [f"w{n}" for n in range(5000)])), v(2))
    assert len(graph.guards) < 1100


def test_library_functions_and_custom_ops_get_the_dict():
    words = table(100)
    scaled = st.custom_op("scaled_by_large_dict")(lambda x, d: x * d["w3"] * (type(d) is dict))
    total, text = st.trace(lambda x: (scaled(x, words), json.dumps(words)), v(2))(v(2))
    assert (total.tolist(), text) == ([3, 6], json.dumps(words))


def test_frozen_saved_and_inlined(tmp_path):
    words = table()

    def f(x, d):
        return x * d["w2"] + words["w3"] + ("w4" in d) + ("no" in d) + ("w5" in words) + len(d)

    graph = st.trace(f, v(2), table())
    graph.freeze().save(tmp_path / "graph")
    outer = st.trace(lambda x, d: graph(x, d), v(2), table())
    for other in (st.load(tmp_path / "graph"), outer):
        assert other(v(2), table(1500)).tolist() == f(v(2), table(1500)).tolist()
        with pytest.raises(st.GuardError):
            other(v(2), table(4))
