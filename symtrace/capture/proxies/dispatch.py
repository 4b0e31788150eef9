"""Turns a call of a NumPy or SciPy function into nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace import recorder
from symtrace.capture.proxies import (
    callbacks,  # noqa: F401  (they add to EXPANSIONS)
    compositions,  # noqa: F401  (they add to EXPANSIONS)
)
from symtrace.capture.proxies.devices import in_numpy
from symtrace.capture.proxies.expansions import EXPANSIONS, NotExpanded
from symtrace.capture.proxies.proxies import as_array_like, without_proxies
from symtrace.core.table import OPS, apply, name_of
from symtrace.ir.op import Op
from symtrace.numpy_ops.general import REFUSED, is_library_function, library_op
from symtrace.numpy_ops.ufunc_methods import UFUNC_METHODS, ufunc_method_op

_COPY_MODE = vars(np)["_CopyMode"]  # an older spelling of `copy=`, which array_api_compat uses
_INDEX_TRICKS = {id(getattr(np, name)): name for name in ("r_", "c_", "mgrid", "ogrid")}


_ops: dict[int, tuple[Any, Op]] = {}  # the functions called so far and their ops, by id


def is_numpy_callable(function: Any) -> bool:
    if id(function) in _ops:
        return True
    if isinstance(function, type):
        return function in (np.ndarray, np.__array_namespace_info__) or (
            function.__module__ == "numpy" and issubclass(function, (np.number, np.bool_))
        )
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return function.__name__ in UFUNC_METHODS and is_library_function(owner)
    return is_library_function(function)


def call_numpy(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)`, for a function that `is_numpy_callable` accepts."""
    if isinstance(kwargs.get("copy"), _COPY_MODE):
        kwargs = {**kwargs, "copy": {"ALWAYS": True, "NEVER": False}.get(kwargs["copy"]._name_)}
    if "device" in kwargs:
        kwargs = {**kwargs, "device": in_numpy(kwargs["device"])}
    expansion = EXPANSIONS.get(function)
    if expansion is not None:
        try:
            return expansion(*args, **kwargs)
        except NotExpanded:
            pass
        except TypeError as error:
            if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
                raise  # not a mismatch of arguments, which NumPy gets to judge
    owner = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
        args = tuple(arg if isinstance(arg, tuple) else as_array_like(arg) for arg in args)
    args, kwargs = without_proxies((args, kwargs))
    if id(function) in _ops:
        return apply(_ops[id(function)][1], *args, **kwargs)
    if isinstance(owner, np.ufunc):
        return apply(ufunc_method_op(owner, function.__name__), *args, **kwargs)
    if function is np.ndarray:
        recorder.refuse("np.ndarray is given a buffer or strides", "Use np.empty, or a view of an array.")
    if isinstance(function, type):
        return apply(OPS["scalar_of"], *args, function, **kwargs) if args else function(**kwargs)
    if name_of(function) in REFUSED:
        name = name_of(function)
        recorder.refuse(
            f"{name if name.startswith('scipy') else 'np.' + name} cannot be traced, because {REFUSED[name]}",
            "Call it outside the traced function, and pass in what you need.",
        )
    op = library_op(function)
    _ops[id(function)] = function, op
    return apply(op, *args, **kwargs)


def is_index_trick(value: Any) -> bool:
    return id(value) in _INDEX_TRICKS or value is np.s_ or value is np.index_exp


def subscript_index_trick(trick: Any, key: Any) -> Any:
    """`np.r_[key]` and its relatives."""
    if id(trick) not in _INDEX_TRICKS:
        return trick[key]
    return apply(OPS[_INDEX_TRICKS[id(trick)]], without_proxies(key))
