"""Library decorators whose wrappers cannot be followed, and what stands for each."""

import dataclasses
import functools
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.semantics.contexts import ERRORS, Errstate
from symtrace.capture.state.loading import State

_ERRSTATE = np.errstate()(len).__code__
_SINGLE_DISPATCH: Any = functools.singledispatch(len)
_RECURSIVE_REPRS = (
    reprlib.recursive_repr()(repr).__code__,
    dataclasses.make_dataclass("Sample", []).__repr__.__code__,
)


def undecorated(state: State, function: Any, args: tuple[Any, ...]) -> Callable[..., Any] | None:
    """What to call in place of `function(*args)`, if it is one of these wrappers."""
    code, path = function.__code__, state.outside[id(function)].path

    def load(finder: Callable[[Any], Any]) -> Any:
        return state.load(finder(function), path.call(finder, path.label))

    if code is _ERRSTATE:
        return Errstate(state, **dict(load(_modes_of)))(load(_variable("func")))
    if code is _SINGLE_DISPATCH.__code__ and args:
        cls = apparent_type(args[0])
        return functools.partial(state.tracer.call, load(lambda generic: generic.dispatch(cls)))
    if any(code is wrapper for wrapper in _RECURSIVE_REPRS):
        return functools.partial(state.tracer.call, load(_variable("user_function")))
    return None


@functools.cache
def _variable(name: str) -> Callable[[Any], Any]:
    """Reads one variable of a closure."""
    return lambda function: function.__closure__[function.__code__.co_freevars.index(name)].cell_contents


def _modes_of(function: Any) -> tuple[tuple[str, Any], ...]:
    return tuple((name, getattr(_variable("self")(function), f"_{name}")) for name in ("all", *ERRORS))
