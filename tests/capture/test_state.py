"""Whatever a function reads from outside is guarded, and whatever it changes there is replayed."""

import collections
import copy
import dataclasses
import enum
import functools
import operator
import os
import types
import typing

import numpy as np

import symtrace as st
from tests.scenarios import module, r, scenario, v


@scenario(graphs=3)
def test_a_global_can_come_to_hide_a_builtin():
    g = module("def f(x): return x * len(x)")
    return g["f"], [
        (v(3),),
        lambda: g.update(len=lambda _: 7),
        (v(3),),
        lambda: g.pop("len") and None,
        (v(4),),
    ]


@scenario(graphs=4)
def test_editing_a_helper_between_calls():
    g = module("def helper(x, k=1, *, j=0): return x + k + j\ndef f(x): return helper(x)")
    return g["f"], [
        (v(3),),
        lambda: setattr(g["helper"], "__defaults__", (5,)), (v(3),),
        lambda: g["helper"].__kwdefaults__.update(j=9), (v(3),),
        lambda: exec("def helper(x): return -x", g), (v(3),),
    ]  # fmt: skip


@scenario(graphs=2)
def test_the_traced_functions_own_defaults_are_live():
    def f(x, scale=2.0):
        return x * scale

    return f, [(v(2),), lambda: setattr(f, "__defaults__", (3.0,)), (v(2),), (v(2), 3.0)]


@scenario(graphs=2)
def test_a_nonlocal_counter():
    count = 0

    def bump():
        nonlocal count
        count += 1

    def f(x):
        bump()
        return x * count

    return f, [(v(2),), (v(3),), (v(2),), (v(2),), lambda: count]


@scenario(graphs=2)
def test_a_global_is_stored_and_deleted():
    g = module(
        "n = 0\ndef f(x):\n global n, tmp\n tmp = x * 2\n n += len(x)\n y = tmp\n del tmp\n return y + n"
    )
    return g["f"], [(v(2),), (v(3),), (v(4),), lambda: (g["n"], "tmp" in g)]


@scenario(graphs=3)
def test_properties_class_methods_and_super():
    class Base:
        gain = 2.0

        def __init__(self):
            self._offset = 1.0

        @property
        def offset(self):
            return self._offset * self.gain

        @offset.setter
        def offset(self, value):
            self._offset = value

        @classmethod
        def scaled(cls, x):
            return x * cls.gain

        @staticmethod
        def flipped(x):
            return x[::-1]

        def __call__(self, x):
            return self.flipped(self.scaled(x)) + self.offset

    class Child(Base):
        def __call__(self, x):
            self.offset = self.offset + 1
            return super().__call__(x) * 2

    model = Child()
    return model, [
        (v(2),),
        (v(3),),
        lambda: setattr(Child, "gain", 5.0),
        (v(2),),
        (v(5),),
        lambda: model._offset,
    ]


@scenario(graphs=2)
def test_a_cached_property_is_computed_once():
    class Model:
        def __init__(self):
            self.w = v(3)

        @functools.cached_property
        def norm(self):
            return np.sqrt((self.w**2).sum())

    model = Model()
    return lambda x: x / model.norm, [(v(2),), lambda: model.w.fill(9), (v(2),), lambda: vars(model)["norm"]]


@scenario(graphs=3)
def test_an_attribute_that_appears_later():
    box = types.SimpleNamespace()

    def f(x):
        return x + getattr(box, "shift", 0) + hasattr(box, "other")

    return f, [
        (v(2),),
        lambda: setattr(box, "shift", 4),
        (v(2),),
        lambda: setattr(box, "other", None),
        (v(2),),
    ]


@scenario(graphs=2)
def test_getattr_and_slots():
    class Proxy:
        __slots__ = ("inner",)

        def __getattr__(self, name):
            return self.inner[name]

    proxy = Proxy()
    proxy.inner = {"k": 2}
    return lambda x: x * proxy.k, [(v(2),), lambda: proxy.inner.update(k=3), (v(2),)]


@scenario(graphs=2)
def test_a_dict_subclass_read_by_attribute():
    class Config(dict):
        __getattr__ = dict.__getitem__

    config = Config(rate=0.5, table=v(3))
    return lambda x: x * config.rate + config["table"].sum(), [
        (v(2),),
        lambda: config.update(rate=2.0),
        (v(2),),
    ]


@scenario(graphs=1)
def test_operators_of_the_users_classes():
    class Dual:
        def __init__(self, value, slope):
            self.value, self.slope = value, slope

        def __mul__(self, other):
            return Dual(self.value * other.value, self.value * other.slope + self.slope * other.value)

        def __radd__(self, number):
            return Dual(self.value + number, self.slope)

        def __neg__(self):
            return Dual(-self.value, -self.slope)

        def __len__(self):
            return 2

        def __getitem__(self, place):
            return (self.value, self.slope)[place]

    def f(x):
        d = Dual(x, np.ones_like(x))
        value, slope = 1 + -(d * d)
        return value, slope, len(d), bool(d), [part.sum() for part in d]

    return f, [(v(3),), (v(5),)]


@scenario(graphs=2)
def test_two_arguments_that_are_one_object():
    class Box:
        pass

    def f(x, a, b):
        a.value = x * 2
        return b.value + 0

    def boxes(same):
        a, b = Box(), Box()
        a.value = b.value = v(2)
        return a, a if same else b

    return f, [(v(2), *boxes(False)), (v(2), *boxes(True)), (v(2), *boxes(False))]


@scenario(graphs=2)
def test_two_lists_that_are_one_list():
    def f(a, b):
        a.append(1)
        return len(b)

    shared = [5]
    return f, [([5], [5]), (shared, shared), (shared, shared), lambda: shared]


@scenario(graphs=1)
def test_a_history_that_only_grows():
    history = []

    def f(x):
        history.append({"loss": x.sum(), "count": len(x)})
        return len(history)

    return f, [*[(v(n),) for n in range(1, 25)], lambda: history]


@scenario(graphs=1)
def test_parameters_in_a_dict_are_updated():
    def f(params, lr):
        for name in params:
            params[name] = params[name] - lr * np.sign(params[name])

    params = {"w": r(3, 2), "b": r(2)}
    return f, [(params, 0.1), (params, 0.2), lambda: params]


def test_a_dict_that_loses_a_key_keeps_its_iterators_in_place():
    def rest_after(drop):
        entries = dict.fromkeys("abcd", 1)
        keys = iter(entries)
        next(keys), next(keys)
        drop(entries)
        entries["e"] = 1
        return next(keys)

    def drop(entries):
        del entries["a"]

    assert rest_after(st.jit(drop, fallback=False)) == rest_after(drop) == "c"


@scenario(graphs=6)
def test_containers_of_each_kind_are_changed_in_place():
    seen, recent, counts, stack = {1}, collections.deque([0], 2), collections.defaultdict(int), [3, 1, 2]

    def f(x, name):
        seen.add(name)
        recent.append(name)
        counts[name] += 1
        stack.sort(reverse=name == "a")
        return x * counts[name] + len(seen) + stack[0]

    state = lambda: (sorted(map(str, seen)), list(recent), dict(counts), stack)  # noqa: E731
    return f, [(v(2), "a"), (v(2), "a"), state, (v(2), "b"), (v(2), "a"), state]


@scenario(graphs=1)
def test_a_new_list_is_changed_after_it_is_stored():
    box = types.SimpleNamespace()

    def f(x):
        box.parts = parts = []
        parts.append(x + 1)
        box.again = parts
        return parts

    return f, [(v(2),), lambda: (box.parts, box.parts is box.again), (v(3),), lambda: box.parts]


@scenario(graphs=1)
def test_results_of_every_structure():
    Pair = collections.namedtuple("Pair", "low high")

    @dataclasses.dataclass(frozen=True)
    class Fit:
        pair: Pair
        count: int = 0

    def f(x):
        fit = dataclasses.replace(Fit(Pair(x.min(), high=x.max())), count=len(x))
        return (
            fit,
            fit.pair._replace(low=0),
            {"all": [x * 2, None, "text"], 3: {1, 2}},
            range(len(x)),
            slice(len(x)),
        )

    return f, [(v(3),), (v(6),)]


@scenario(graphs=3)
def test_enums_and_strings_select_graphs():
    class Norm(enum.Enum):
        L1, L2 = 1, 2

    def f(x, norm, how):
        total = (np.abs(x) ** norm.value).sum()
        return total / len(x) if how.lower() == "mean" and norm is not Norm.L1 else total

    return f, [
        (v(3), Norm.L1, "MEAN"),
        (v(4), Norm.L2, "MEAN"),
        (v(4), Norm.L2, "sum"),
        (v(9), Norm.L1, "MEAN"),
    ]


@scenario(graphs=2)
def test_functions_handed_to_compiled_code():
    g = module(
        "import functools, operator\nK = 1\n"
        "def weigh(a): return a * K\n"
        "def f(xs):\n"
        " ordered = sorted(range(3), key=lambda n: -n * K)\n"
        " total = functools.reduce(operator.add, map(weigh, filter(np.ndim, xs)))\n"
        " return total * ordered[0], list(map(len, xs))"
    )
    return g["f"], [([v(3), v(3)],), ([v(5), v(5)],), lambda: g.update(K=-2), ([v(3), v(3)],)]


@scenario(graphs=2)
def test_attrgetter_is_guarded():
    box = types.SimpleNamespace(k=2)
    get = operator.attrgetter
    return lambda x: x * get("k")(box), [(v(2),), lambda: setattr(box, "k", 3), (v(2),)]


@scenario(graphs=2)
def test_the_environment_is_guarded():
    def f(x):
        return x * int(os.environ.get("SYMTRACE_TEST_GAIN", "1"))

    return f, [
        (v(2),),
        lambda: os.environ.update(SYMTRACE_TEST_GAIN="3"), (v(2),),
        lambda: os.environ.pop("SYMTRACE_TEST_GAIN"), (v(2),),
    ]  # fmt: skip


@scenario(graphs=1)
def test_local_imports_generators_and_annotations():
    def f(x):
        import math as m

        from numpy.linalg import norm

        def pieces(a: np.ndarray | None, n: typing.Optional[int] = 2) -> typing.Iterator[tuple[int, ...]]:  # noqa: UP045
            yield from (a[k::n] for k in range(n))

        return {k: norm(piece) * m.pi for k, piece in enumerate(pieces(x))}

    return f, [(v(4),), (v(9),)]


@scenario(graphs=1)
def test_copies():
    @dataclasses.dataclass
    class Particle:
        position: np.ndarray
        tags: list

    def f(p):
        deep, shallow = copy.deepcopy(p), copy.copy(p)
        deep.position += 1
        deep.tags.append("moved")
        return deep, shallow

    return f, [(Particle(v(2), ["a"]),), (Particle(v(4), ["a"]),)]


@scenario(graphs=4)
def test_match_statements():
    def f(x, option):
        match option:
            case int(n) if n > 0:
                return x * n
            case [first, *rest]:
                return x * first + len(rest)
            case {"shift": float(shift)}:
                return x + shift
            case np.ndarray(ndim=1):
                return x + option
        return None

    return f, [(v(2), 3), (v(2), 4), (v(2), [2, 5]), (v(2), {"shift": 1.5}), (v(2), v(2))]


@scenario(graphs=3)
def test_identity_of_arguments():
    def f(a, b):
        return a is b, np.asarray(a) is a, a[:] is a, (len(a) > 2) is True

    same = v(3)
    return f, [(v(3), v(3)), (same, same), (v(2), v(2))]


@scenario(graphs=1)
def test_tokens_in_a_list_on_self():
    class Decoder:
        def __init__(self):
            self.tokens, self.table = [1, 2], r(9, 9)

        def step(self):
            recent = self.tokens[-3:]
            self.tokens.append(int(self.table[recent].sum(axis=0).argmax()))
            return self.tokens[-1], np.array(self.tokens + [0]), recent  # noqa: RUF005

    decoder = Decoder()
    return decoder.step, [*[()] * 20, lambda: decoder.tokens]


@scenario(graphs=3)
def test_lists_keep_their_own_conversion_rules():
    return lambda ids: np.array(ids, np.uint8), [([1, 2],), ([1, 300],), ([1.5],), ([],), ([2**70],)]


@scenario(graphs=1)
def test_jitted_functions_and_graphs_are_inlined():
    double = st.jit(lambda x: x * 2)
    graph = st.trace(lambda x, y: x + y, v(2), v(2))

    class Layer:
        @st.jit
        def apply(self, x):
            return x - 1

    layer = Layer()
    return lambda x: st.jit(np.tanh)(graph(double(x), layer.apply(x))), [(v(3),), (v(7),)]


@scenario(graphs=1)
def test_decorated_functions():
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) + 1

        return wrapper

    @logged
    def f(x, k):
        return x * k

    return f, [(v(2), 3), (v(5), 4)]


@scenario(graphs=2)
def test_a_large_table_of_constants():
    vocabulary = {f"word{n}": n for n in range(5000)}
    return lambda x: x + vocabulary["word7"], [(v(2),), lambda: vocabulary.update(word7=7.0), (v(2, "f8"),)]


@scenario(graphs=1)
def test_a_result_of_a_class_from_make_dataclass():
    box = dataclasses.make_dataclass("Box", ["x"])
    return lambda x: box(x * 2), [(v(2),), (v(3),)]


@scenario(graphs=2)
def test_globals_that_are_also_reached_through_the_dict_that_holds_them():
    names = {"a": 1, "b": 1, "c": 1}
    source = (
        "def f(box, x):\n global a, c\n a = x\n box.table['b'] = -x\n c = 2 * x\n return b, box.table['a']"
    )
    exec(source, names)
    del names["__builtins__"]
    box = types.SimpleNamespace(table=names)
    return names["f"], [(box, 2), (box, 2), lambda: names["c"]]


@scenario()
def test_deleting_a_cached_property_that_has_no_value_computes_nothing():
    class Model:
        computed = 0

        @functools.cached_property
        def norm(self):
            self.computed += 1
            return 2.0

    model = Model()

    def f(x):
        del model.norm
        return x * 2

    return f, [(v(2),), lambda: model.norm, (v(2),), (v(2),), lambda: vars(model)]
