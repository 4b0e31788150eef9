"""Builtins that ask about types and attributes, or stand for an operator."""

import functools
import itertools
import operator
import sys
import types
from typing import Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.models.folds import for_each, is_loop
from symtrace.capture.models.table import MODELS, models, unboxed
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.iterators import Counted, Endless, Numbered
from symtrace.capture.proxies.proxies import Proxy, apparent_type, is_symbolic
from symtrace.capture.proxies.sequences import LazyList, SymRange
from symtrace.capture.proxies.text import SymText
from symtrace.capture.semantics import attributes, coercions, identity, protocols
from symtrace.capture.semantics.attributes import special_method
from symtrace.capture.state import device_queries
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import find_in_class
from symtrace.capture.state.opaque import Opaque
from symtrace.capture.state.outside import ABSENT, Mode
from symtrace.capture.state.run_time_lists import RunTimeList, made_list
from symtrace.core.operands import is_array
from symtrace.ir.trees import leaves
from symtrace.recorder import refuse, user_line
from symtrace.symbolic.checking import fits_int64
from symtrace.symbolic.scalars import Sym

_BINARY = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift eq ne lt le gt ge"


@models(type)
def _type(state: State, value: Any, *more: Any, **keywords: Any) -> type:
    if more or keywords:
        refuse("a class is made while tracing", "Make it outside the traced function.")
    if isinstance(value, Counted):
        refuse("the type of an iterator is read", "Test for collections.abc.Iterator instead.")
    if isinstance(value, Numbered):
        return enumerate
    foreign = device_queries.foreign_array(state, value)
    return apparent_type(value) if foreign is None else type(foreign)


@models(callable)
def _callable(state: State, value: Any) -> bool:
    return find_in_class("__call__", None, apparent_type(value)) is not ABSENT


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
    if (present := device_queries.has_attribute(state, owner, name)) is not None:
        return present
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


@models(len)
def _len(state: State, value: Any, /) -> Any:
    if isinstance(value, SymRange) and not fits_int64(value.length()):
        raise OverflowError("Python int too large to convert to C ssize_t")
    if isinstance(value, (SymArray, Proxy)) and hasattr(type(value), "length"):
        return value.length()  # type: ignore[union-attr]
    method = special_method(state, value, "__len__")
    return coercions.length(state, method) if method else len(value)


@models(range)
def _range(state: State, *bounds: Any) -> Any:
    return SymRange(*bounds) if is_symbolic(bounds) else range(*bounds)


@models(itertools.count)
def _count(state: State, start: Any = 0, step: Any = 1) -> Any:
    is_plain = apparent_type(start) is int and type(step) is int and abs(step) == 1
    return Endless(start, step) if is_plain else itertools.count(start, step)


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
    if isinstance(value, RunTimeList):
        return value.length() > 0
    return unboxed(value != 0) if isinstance(value, Sym) else coercions.truth(state, value)


models(operator.not_)(lambda state, value: _bool(state, value) ^ True)
models(operator.getitem)(protocols.get_item)
models(operator.setitem, operator.delitem)(protocols.set_item)
models(operator.is_)(identity.identical)
models(operator.is_not)(lambda state, a, b: not identity.identical(state, a, b))
models(operator.contains)(lambda state, container, item: protocols.contains(state, item, container))
models(abs, operator.abs)(functools.partial(protocols.unary, name="abs"))
for _name in ("neg", "pos", "invert"):
    models(getattr(operator, _name))(functools.partial(protocols.unary, name=_name))
for _name in _BINARY.split():
    models(getattr(operator, f"__{_name}__"))(functools.partial(protocols.binary, name=_name))
    if hasattr(operator, f"__i{_name}__"):
        models(getattr(operator, f"__i{_name}__"))(
            functools.partial(protocols.binary, name=_name, in_place=True)
        )


@models(hash)
def _hash(state: State, value: Any, /) -> Any:
    if method := special_method(state, value, "__hash__"):
        number = state.tracer.call(method)
        if not issubclass(apparent_type(number), int):
            raise TypeError("__hash__ method should return an integer")
        return +number if -sys.maxsize <= number <= sys.maxsize and number != -1 else hash(number)
    if not all(
        kinds.is_constant(leaf) or isinstance(leaf, (Sym, SymArray, SymText, np.generic))
        for leaf in leaves(value)
    ):
        hash(value)
        refuse(
            f"the hash of a {type(value).__qualname__} is its address", "Use a name or a number as the key."
        )
    return hash(value)


@models(id)
def _id(state: State, value: Any, /) -> Any:
    """Optimizers key their state by the ids of parameters. An argument's would change with each call."""
    tracer, outside = state.tracer, state.outside.get(id(value))
    path, original = (outside.path, outside.original) if outside else (None, None)
    if isinstance(value, SymArray) and is_array(value) and value._value in tracer.evaluator.examples:
        path, original = tracer.inputs.get(value._value), tracer.evaluator.examples[value._value]
    if path is None or path.step in ("argument", "call"):
        refuse("the id of an argument or of a new object is read", "Use a name or a number as the key.")
    return state.load(id(original), path.call(id), Mode.LIBRARY)


@models(list)
def _list(state: State, values: Any = (), /) -> Any:
    if isinstance(values, LazyList):
        return values[:]
    if not state.tracer.may_change_objects:
        return list(coercions.iterable(state, values))
    count = values.shape[0] if is_array(values) and values.ndim else None
    cannot_unroll = isinstance(count, Sym) and state.env.is_run_time(count.expr)
    takes_a_loop = (cannot_unroll or type(values) is types.GeneratorType) and is_loop(state, values)
    made = made_list(state, [] if takes_a_loop else list(coercions.iterable(state, values)), user_line())
    if takes_a_loop:
        for_each(state, values, functools.partial(_append, made))
    return made


def _append(items: Any, item: Any) -> None:
    items.append(item)
