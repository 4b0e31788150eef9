"""Which Python objects are constants, which classes are the user's, and which compiled callables are pure."""

import bisect
import builtins
import cmath
import collections
import datetime
import decimal
import enum
import fractions
import functools
import heapq
import math
import operator
import os
import re
import sys
import types
import typing
from typing import Any

import numpy as np

from symtrace.classes import has_compiled_flags, is_standard, is_within
from symtrace.cpython import module_of
from symtrace.recorder import OWN_FOLDER
from symtrace.transforms.freezing.objects import CONTAINERS as CONTAINERS

SINGLETON_TYPES = (type(None), bool, type(Ellipsis), type(NotImplemented))
# Immutable, and with pure methods. Python-level ones run as they are, on pinned arguments.
VALUE_CLASSES = (
    fractions.Fraction,
    decimal.Decimal,
    datetime.timedelta,
    datetime.date,
    re.Pattern,
    np.dtype,
    np.finfo,
    np.iinfo,
)
_PLAIN_TYPES = frozenset((*SINGLETON_TYPES, int, float, complex, str, bytes, range))
_ANNOTATIONS = ("typing", "typing_extensions", "numpy._typing")
COMPILED_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_ARITHMETIC = "add sub mul truediv floordiv mod divmod pow and or xor lshift rshift"
BINARY_METHODS = frozenset(
    [f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r")]
    + ["__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"]
)


def is_annotation(value: Any) -> bool:
    return isinstance(value, (types.GenericAlias, types.UnionType)) or is_within(
        type(value).__module__, *_ANNOTATIONS
    )


def is_constant(value: Any) -> bool:
    """Whether comparing it with a kept copy says all that there is to know."""
    kind = type(value)
    if kind in _PLAIN_TYPES:
        return True
    if kind is tuple or kind is frozenset:
        return all(map(is_constant, value))
    if value is sys.float_info or value is sys.version_info:
        return True
    if kind is slice:
        return is_constant((value.start, value.stop, value.step))
    if kind is datetime.datetime and not is_standard(type(value.tzinfo)):
        return False
    return kind is np.str_ or is_value_class(kind) or is_annotation(value)


def is_value_class(cls: type) -> bool:
    """A subclass that is written in Python may have state and code of its own, and so is not one."""
    return issubclass(cls, VALUE_CLASSES) and (
        has_compiled_flags(cls) or is_standard(cls) or module_of(cls) == "numpy"
    )


def is_plain_data(value: Any) -> bool:
    return type(value) in _PLAIN_TYPES or (type(value) is tuple and all(map(is_plain_data, value)))


def is_compiled_class(cls: type) -> bool:
    if has_compiled_flags(cls):
        return True
    members = vars(cls)
    return isinstance(members.get("__new__"), types.BuiltinFunctionType) or any(
        isinstance(member, COMPILED_METHODS) and member.__objclass__ is cls for member in members.values()
    )


def compiled_base(cls: type) -> type:
    """The class that holds an instance's state where attributes do not."""
    if cls is dict or cls is list:
        return cls
    stateless = (typing.Generic, types.SimpleNamespace)
    return next(base for base in cls.__mro__ if base not in stateless and is_compiled_class(base))


def is_own(value: Any) -> bool:
    """A function or class of symtrace itself."""
    if isinstance(value, types.FunctionType):
        return value.__code__.co_filename.startswith(OWN_FOLDER)
    return isinstance(value, type) and module_of(value) == "symtrace"


def is_users_class(cls: type) -> bool:
    """A class whose Python code has to be followed."""
    if cls is types.SimpleNamespace:
        return True
    if is_compiled_class(cls) or is_own(cls) or issubclass(cls, VALUE_CLASSES):
        return False
    return not (is_within(cls.__module__, *_ANNOTATIONS) or cls.__module__.startswith("numpy."))


def runs_as_it_is(function: types.FunctionType) -> bool:
    """Library code that reads nothing that can change, and treats proxies like any object."""
    code = function.__code__
    if code.co_filename == collections.__file__:
        return code.co_qualname.startswith("namedtuple.<locals>")
    if str(function.__globals__.get("__name__")).startswith("namedtuple_"):
        return "_tuple_new" in function.__globals__ and not function.__defaults__
    return code.co_filename == enum.__file__


def is_method_of_a_value(function: types.FunctionType) -> bool:
    return function.__globals__.get("__name__") in (
        "fractions",
        "numpy._core.getlimits",
        "numpy._core._dtype",
    )


def is_foreign_array(cls: type) -> bool:
    return any(
        hasattr(cls, name)
        for name in ("__array__", "__array_ufunc__", "__dlpack__", "__cuda_array_interface__")
    )


def _named(module: Any, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split() if hasattr(module, name)]


_PURE_CALLABLES = {
    id(function)
    for function in (
        *_named(
            builtins, "abs all any bin bool bytes bytearray chr complex dict divmod enumerate filter float"
        ),
        *_named(
            builtins,
            "frozenset hash hex int issubclass iter len list map max min next object oct ord pow range",
        ),
        *_named(builtins, "reversed round set slice sorted str sum tuple zip"),
        *_named(collections, "OrderedDict defaultdict deque _count_elements"),
        *_named(functools, "partial reduce cmp_to_key"),
        *_named(operator, "attrgetter itemgetter methodcaller length_hint countOf indexOf concat"),
        *_named(heapq, "heapify heappop heappush heappushpop heapreplace"),
        *_named(bisect, "bisect_left bisect_right insort_left insort_right"),
        os.fspath,
        sys.intern,
        types.SimpleNamespace,
        types.MappingProxyType,
    )
}
_READ_THE_TIME_ZONE = ("datetime.timestamp", "datetime.astimezone")
_PURE_MODULES = ("itertools", math.__name__, cmath.__name__, "_struct", "unicodedata")
_PURE_CLASSES = (
    *CONTAINERS,
    tuple,
    frozenset,
    int,
    float,
    complex,
    str,
    bytes,
    fractions.Fraction,
    decimal.Decimal,
)


def is_pure_compiled(function: Any) -> bool:
    """Whether it reads and changes nothing but its arguments.

    A method qualifies because traced code holds no compiled object from outside: only mirrors,
    constants and what it made itself.
    """
    if id(function) in _PURE_CALLABLES:
        return True
    if isinstance(function, type):
        return issubclass(function, BaseException) or function.__module__ == "itertools"
    if getattr(function, "__qualname__", None) in _READ_THE_TIME_ZONE:
        return False
    if isinstance(function, COMPILED_METHODS):
        return function.__objclass__ is not type
    owner = getattr(function, "__self__", None)
    if isinstance(owner, types.ModuleType):
        return owner.__name__ in _PURE_MODULES
    if isinstance(owner, type):
        new = function.__name__ == "__new__" and (owner is object or is_pure_compiled(owner))
        return (
            new
            or issubclass(owner, _PURE_CLASSES)
            or owner.__module__ == "itertools"
            or function.__name__ == "mro"
        )
    return function is str.maketrans or (
        owner is not None and isinstance(function, (types.BuiltinFunctionType, types.MethodWrapperType))
    )
