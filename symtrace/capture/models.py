"""Builtins and library functions that would see through a stand-in, written so that they cannot."""

import cmath
import copy
import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from symtrace.capture import attributes, kinds, protocols
from symtrace.capture.attributes import ABSENT, special_method
from symtrace.capture.contexts import Errstate
from symtrace.capture.state import Opaque, State
from symtrace.frontend.array import SymArray
from symtrace.frontend.generators import SymGenerator
from symtrace.frontend.proxies import Proxy, apparent_type, as_python, is_symbolic, without_proxies
from symtrace.frontend.sequences import LazyList, SymRange
from symtrace.ir.trees import leaves, map_leaves
from symtrace.primitives import effects
from symtrace.primitives.conversions import python_call_op
from symtrace.primitives.operands import miniature, probe
from symtrace.primitives.table import apply
from symtrace.recorder import refuse
from symtrace.symbolic import scalars
from symtrace.symbolic.operations import MATH
from symtrace.symbolic.scalars import Sym, is_number, number_type, plain

Model = TypeVar("Model", bound=Callable[..., Any])

# By the id of what they stand for. Each takes the State, then that function's arguments.
MODELS: dict[int, Callable[..., Any]] = {}
TEXT_MAKERS = {id(function): function for function in (str, repr, ascii, format, str.format)}


def models(*functions: Any) -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        MODELS.update(dict.fromkeys(map(id, functions), model))
        return model

    return register


def _users_method(state: State, value: Any, *names: str) -> Any:
    return next(filter(None, (special_method(state, value, name) for name in names)), None)


# Types and attributes.


@models(type)
def _type(state: State, value: Any, *more: Any, **keywords: Any) -> type:
    if more or keywords:
        refuse("a class is made while tracing", "Make it outside the traced function.")
    return apparent_type(value)


@models(isinstance)
def _isinstance(state: State, value: Any, classes: Any) -> bool:
    if isinstance(value, Proxy):
        return (
            isinstance(value.original, classes)
            if isinstance(value, Opaque)
            else issubclass(value.python_type, classes)
        )
    if isinstance(value, Sym) and not value.boxed:
        return isinstance(value.python_type(), classes)
    return isinstance(miniature(value) if isinstance(value, SymArray) else value, classes)


@models(callable)
def _callable(state: State, value: Any) -> bool:
    return attributes.find_in_class("__call__", None, apparent_type(value)) is not ABSENT


@models(getattr)
def _getattr(state: State, owner: Any, name: str, default: Any = ABSENT, /) -> Any:
    try:
        if isinstance(owner, Sym) and not hasattr(apparent_type(owner), name):
            raise AttributeError(f"{apparent_type(owner).__name__!r} object has no attribute {name!r}")
        return attributes.get_attribute(state, owner, name)
    except AttributeError:
        if default is ABSENT:
            raise
    return default


@models(hasattr)
def _hasattr(state: State, owner: Any, name: str, /) -> bool:
    if isinstance(owner, (SymArray, Sym, Proxy)) and not isinstance(owner, Opaque):
        return hasattr(apparent_type(owner), name)
    return _getattr(state, owner, name, MODELS) is not MODELS


@models(vars)
def _vars(state: State, *owner: Any) -> Any:
    if not owner:
        refuse("vars() reads the local variables as a whole", "Name the variables you need.")
    return attributes.get_attribute(state, *owner, "__dict__")  # type: ignore[call-arg]


models(setattr, delattr)(attributes.set_attribute)
models(object.__setattr__, object.__delattr__)(attributes.default_set)
models(object.__getattribute__)(attributes.default_get)
models(super)(lambda state, *args: super(*args))


# Protocols.


@models(len)
def _len(state: State, value: Any, /) -> Any:
    if isinstance(value, (SymArray, Proxy)) and hasattr(type(value), "length"):
        return value.length()  # type: ignore[union-attr]
    method = special_method(state, value, "__len__")
    return state.tracer.call(method) if method else len(value)


@models(range)
def _range(state: State, *bounds: Any) -> Any:
    return SymRange(*bounds) if is_symbolic(bounds) else range(*bounds)


@models(next)
def _next(state: State, iterator: Any, default: Any = ABSENT, /) -> Any:
    try:
        method = special_method(state, iterator, "__next__")
        return state.tracer.call(method) if method else next(iterator)
    except StopIteration:
        if default is ABSENT:
            raise
    return default


@models(bool, operator.truth)
def _bool(state: State, value: Any = False, /) -> Any:
    if isinstance(value, SymArray):
        return value.symbolic_truth()
    return _unboxed(value != 0) if isinstance(value, Sym) else protocols.truth(state, value)


models(operator.not_)(lambda state, value: _bool(state, value) ^ True)
models(operator.getitem)(protocols.get_item)
models(operator.setitem, operator.delitem)(protocols.set_item)
models(operator.is_)(protocols.identical)
models(operator.is_not)(lambda state, a, b: not protocols.identical(state, a, b))
models(operator.contains)(lambda state, container, item: protocols.contains(state, item, container))
models(abs, operator.abs)(functools.partial(protocols.unary, name="abs"))
for _name in ("neg", "pos", "invert"):
    models(getattr(operator, _name))(functools.partial(protocols.unary, name=_name))
for _name in [
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
]:
    models(getattr(operator, f"__{_name}__"))(functools.partial(protocols.binary, name=_name))
    if hasattr(operator, f"__i{_name}__"):
        models(getattr(operator, f"__i{_name}__"))(
            functools.partial(protocols.binary, name=_name, in_place=True)
        )


@models(hash)
def _hash(state: State, value: Any, /) -> Any:
    if method := special_method(state, value, "__hash__"):
        return state.tracer.call(method)
    if not all(
        kinds.is_constant(leaf) or isinstance(leaf, (Sym, SymArray, np.generic)) for leaf in leaves(value)
    ):
        hash(value)
        refuse(
            f"the hash of a {type(value).__qualname__} is its address", "Use a name or a number as the key."
        )
    return hash(value)


# Numbers.


def _unboxed(number: Any) -> Any:
    if not isinstance(number, Sym) or not number.boxed:
        return number
    return scalars.wrap(number.expr, number.env) if number.is_symbolic() else number.hint


def _converter(kind: type, convert: Callable[..., Any], *method_names: str) -> None:
    @models(kind)
    def model(state: State, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            if isinstance(args[0], SymArray):
                return args[0].symbolic_number(kind)
            if method := _users_method(state, args[0], *method_names):
                return model(state, state.tracer.call(method))
        args = tuple(
            arg.symbolic_number(float) if isinstance(arg, SymArray) else as_python(arg) for arg in args
        )
        return (
            _unboxed(convert(*args))
            if all(map(is_number, args)) and args and not kwargs
            else kind(*args, **kwargs)
        )


_converter(int, scalars.to_int, "__int__", "__index__")
_converter(float, scalars.to_float, "__float__", "__index__")
_converter(complex, scalars.to_complex, "__complex__", "__float__")


@models(operator.index)
def _index(state: State, value: Any, /) -> Any:
    method = special_method(state, value, "__index__")
    return _unboxed(scalars.as_index(state.tracer.call(method) if method else value))


@models(round)
def _round(state: State, number: Any, ndigits: Any = None) -> Any:
    if method := special_method(state, number, "__round__"):
        return state.tracer.call(method, *[ndigits][: ndigits is not None])
    if is_number(number) and isinstance(ndigits, Sym):
        return scalars.wrap(scalars.expr_of(number), ndigits.env).__round__(ndigits)
    return round(number, ndigits)


@models(divmod)
def _divmod(state: State, a: Any, b: Any, /) -> Any:
    method = special_method(state, a, "__divmod__")
    return state.tracer.call(method, b) if method else state.tracer.adopt(divmod(a, b))


@models(pow)
def _pow(state: State, base: Any, exp: Any, mod: Any = None) -> Any:
    return protocols.binary(state, base, exp, "pow") if mod is None else _at_replay(pow, base, exp, mod)


def _at_replay(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return (
        apply(python_call_op(function), *args, **kwargs)
        if is_symbolic((args, kwargs))
        else function(*args, **kwargs)
    )


def _extremum(pick: Callable[..., Any]) -> None:
    beats = "lt" if pick is min else "gt"

    @models(pick)
    def model(state: State, *args: Any, key: Any = None, **default: Any) -> Any:
        items = list(protocols.iterable(state, args[0]) if len(args) == 1 else args)
        if not items or (default and len(args) != 1) or default.keys() - {"default"}:
            return pick(*([items] if len(args) == 1 else args), **default)
        best, best_key = items[0], items[0] if key is None else state.tracer.call(key, items[0])
        for item in items[1:]:
            item_key = item if key is None else state.tracer.call(key, item)
            if key is None and is_number(best) and is_number(item):
                best = best_key = scalars.extremum(pick, best, item)
                continue
            better = protocols.binary(state, item_key, best_key, beats)
            alike = apparent_type(item) is apparent_type(best) and issubclass(apparent_type(item), np.number)
            if key is None and alike and isinstance(better, SymArray):
                best = best_key = state.tracer.call(np.where, better, item, best)[()]
            elif protocols.truth(state, better):
                best, best_key = item, item_key
        return best


_extremum(min)
_extremum(max)


@models(sum)
def _sum(state: State, values: Any, /, start: Any = 0) -> Any:
    items = list(protocols.iterable(state, values))
    numbers = [item for item in (start, *items) if is_number(item)]
    if isinstance(start, (str, bytes)) or (len(numbers) > len(items) and not is_symbolic(numbers)):
        return sum(items, start)
    # From 3.12, `sum` compensates the rounding of Python floats, so a chain of `+` would differ.
    if sys.version_info >= (3, 12) and len(numbers) > 2 and {float, complex} & set(map(number_type, numbers)):
        count = next((place for place, item in enumerate(items) if not is_number(item)), len(items))
        if is_number(start):
            start, items = _at_replay(sum, items[:count], start), items[count:]
    return functools.reduce(lambda total, item: protocols.binary(state, total, item, "add"), items, start)


@models(math.prod)
def _prod(state: State, values: Any, /, *, start: Any = 1) -> Any:
    items = protocols.iterable(state, values)
    return functools.reduce(lambda total, item: protocols.binary(state, total, item, "mul"), items, start)


def _math_function(function: Callable[..., Any]) -> None:
    name, is_real = function.__name__, function.__module__ == "math"
    takes_ints = name in ("gcd", "lcm", "comb", "perm", "factorial", "isqrt")

    @models(function)
    def model(state: State, *args: Any, **kwargs: Any) -> Any:
        def number(value: Any) -> Any:
            if method := _users_method(state, value, "__index__" if takes_ints else "__float__"):
                return state.tracer.call(method)
            if isinstance(value, np.generic) and is_symbolic(args):
                return value.item()
            if not isinstance(value, SymArray):
                return _unboxed(value)
            if takes_ints or (name == "ldexp" and value is args[-1]):
                return value.symbolic_index()
            return value.symbolic_number(float if is_real else complex)

        if name in ("floor", "ceil", "trunc") and len(args) == 1:
            method = special_method(state, args[0], f"__{name}__")
            return state.tracer.call(method) if method else _unboxed(function(*args))
        if name in ("fsum", "dist", "sumprod"):
            args = tuple(list(protocols.iterable(state, arg)) for arg in args)
        args, kwargs = map_leaves(number, (args, kwargs))
        if is_real and not kwargs and all(map(is_number, args)):
            if name in ("gcd", "lcm") and len(args) > 2:
                return functools.reduce(lambda a, b: scalars.math_call(name, a, b), args)
            if (name, len(args)) in MATH:
                return scalars.math_call(name, *args)
        return _at_replay(function, *args, **kwargs)


for _function in (*vars(math).values(), *vars(cmath).values()):
    if (
        callable(_function)
        and getattr(_function, "__module__", None) in ("math", "cmath")
        and id(_function) not in MODELS
    ):
        _math_function(_function)


# Copies.


@models(copy.copy)
def _copy(state: State, x: Any) -> Any:
    return _copied(state, x, lambda part: part, "__copy__")


@models(copy.deepcopy)
def _deepcopy(state: State, x: Any, memo: Any = None) -> Any:
    memo = {} if memo is None else memo
    if id(x) not in memo:
        memo[id(x)] = _copied(state, x, lambda part: _deepcopy(state, part, memo), "__deepcopy__", memo)
    return memo[id(x)]


def _copied(state: State, value: Any, copy_part: Callable[[Any], Any], method_name: str, *memo: Any) -> Any:
    if isinstance(value, SymArray):
        return value.copy("K")
    if method := special_method(state, value, method_name):
        return state.tracer.call(method, *memo)
    value = as_python(value)
    kind = type(value)
    if kind is dict:
        return {key: copy_part(item) for key, item in value.items()}
    if kind in (list, set) or isinstance(value, tuple):
        items = [copy_part(item) for item in value]
        return tuple.__new__(kind, items) if isinstance(value, tuple) else kind(items)
    if kinds.is_constant(value) or isinstance(value, (Sym, np.generic)) or not state.is_users(kind):
        if isinstance(value, kinds.CONTAINERS):
            refuse(f"a {kind.__name__} is copied with the copy module", "Use its own constructor.")
        return value
    customized = _users_method(state, value, "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
    if customized or kinds.compiled_base(kind) is not object or hasattr(kind, "__slots__"):
        refuse(
            f"a {kind.__qualname__} is copied, and has its own way of being copied",
            "Build the copy yourself.",
        )
    duplicate = state.made_instance(kind() if kind.__module__ == "types" else object.__new__(kind))
    vars(duplicate).update(
        {name: copy_part(part) for name, part in attributes.attributes_of(state, value).items()}
    )
    return duplicate


# Effects.


@models(print)
def _print(state: State, *values: Any, file: Any = None, **options: Any) -> None:
    def printable(value: Any) -> Any:
        if state.is_users(type(value)) and not isinstance(value, (tuple, *kinds.CONTAINERS)):
            return protocols.text(state, str, (value,), {}, lazy=True)
        for leaf in leaves(value):
            protocols.check_printable(state, leaf)
        return str(value) if isinstance(value, BaseException) else value

    if file is not None:
        original = state.outside[id(file)].original if id(file) in state.outside else None
        if not isinstance(file, Opaque) and original is not sys.stdout and original is not sys.stderr:
            refuse(
                f"print writes to a {apparent_type(file).__qualname__}",
                "Print to a real file, or to sys.stdout.",
            )
        options["file"] = file
    export = state.tracer.export
    apply(effects.PRINT, *export(tuple(map(printable, values))), **export(options))


models(np.errstate)(Errstate)


def _new_generator(kind: type) -> Callable[..., Any]:
    def model(state: State, seed: Any = None) -> Any:
        if isinstance(seed, SymGenerator) and seed.python_type is kind is np.random.Generator:
            return seed
        return SymGenerator(
            kind, apply(effects.NEW_GENERATOR, kind is np.random.RandomState, without_proxies(seed))
        )

    return model


def _global_draw(name: str) -> Callable[..., Any]:
    generator = np.random.rand.__self__  # type: ignore[attr-defined]
    return lambda state, *args, **kwargs: state.adopt(generator).draw(name, *args, **kwargs)


models(np.random.default_rng)(_new_generator(np.random.Generator))
models(np.random.RandomState)(_new_generator(np.random.RandomState))
models(np.random.seed)(_global_draw("seed"))
models(np.random.sample, np.random.ranf)(_global_draw("random_sample"))


# NumPy classes that only describe.


def _describing(cls: type) -> None:
    @models(cls)
    def model(state: State, *args: Any, **kwargs: Any) -> Any:
        return probe(cls, *without_proxies(args), **kwargs)


for _class in (np.dtype, np.finfo, np.iinfo):
    _describing(_class)
models(np.ndindex)(lambda state, *shape: iter(list(np.ndindex(*map_leaves(plain, without_proxies(shape))))))


@models(np.ndenumerate)
def _ndenumerate(state: State, arr: Any) -> Any:
    array = state.tracer.call(np.asarray, arr)
    return ((place, array[place]) for place in np.ndindex(*map(plain, array.shape)))


@models(list)
def _list(state: State, values: Any = (), /) -> Any:
    return values[:] if isinstance(values, LazyList) else list(protocols.iterable(state, values))
