"""Where an attribute is defined, found without running any of the user's code."""

import enum
import functools
import types
from collections.abc import Callable
from typing import Any

from symtrace.capture import kinds
from symtrace.capture.state.loading import State
from symtrace.capture.state.outside import ABSENT
from symtrace.ir import checks
from symtrace.ir.paths import Path
from symtrace.recorder import refuse


def _bases(cls: type, after: type | None) -> tuple[type, ...]:
    return cls.__mro__[0 if after is None else cls.__mro__.index(after) + 1 :]


def find_in_class(name: str, after: type | None, cls: type) -> Any:
    """The attribute as a class body defines it, before any descriptor has had its say."""
    for base in cls.__mro__ if after is None else _bases(cls, after):
        if name in base.__dict__:
            return base.__dict__[name]
    return ABSENT


@functools.lru_cache(maxsize=1024)
def _finder(name: str) -> Callable[[type], Any]:
    return functools.partial(find_in_class, name, None)


def class_path(state: State, cls: type, name: str, after: type | None = None) -> Path:
    finder = _finder(name) if after is None else functools.partial(find_in_class, name, after)
    return state.root(cls, cls.__name__).call(finder, f"{cls.__name__}.{name}")


def stored_on_class(state: State, cls: type, name: str, after: type | None = None) -> Any:
    """What the trace has stored on the class or a base, under guards on whether a subclass hides it."""
    if not is_stored_on_a_base(state, cls, name):
        return ABSENT
    for base in _bases(cls, after):
        if (id(base), name) in state.stored:
            return state.stored[id(base), name]
        root = state.root(base, base.__name__)
        if name in vars(base):
            state.guard(checks.type_is(root.call(vars).item(name, f"{root}.{name}"), type(vars(base)[name])))
            break
        state.guard(checks.lacks_own_attribute(root, name))
    return ABSENT


def is_stored_on_a_base(state: State, cls: type, name: str) -> bool:
    """A loop must learn that it has looked there, even if nothing is stored yet."""
    may_be = bool(state.stored or state.env.region_depth)
    return may_be and any((id(base), name) in state.stored for base in cls.__mro__)


def refuse_if_customized(found: Any, method: str) -> None:
    """Properties and the like are followed through their parts, which would skip a subclass's own method."""
    is_compiled = isinstance(found, (property, staticmethod, classmethod))
    if is_compiled and type(find_in_class(method, None, type(found))) is types.FunctionType:
        refuse(
            f"{type(found).__qualname__} overrides {method} of a built-in descriptor",
            "Use a plain property, or a descriptor class with no built-in base.",
        )


def runs_python(found: Any) -> bool:
    """Whether a class attribute is a descriptor that computes its value."""
    getter: Any = find_in_class("__get__", None, type(found))
    if type(found) is enum.property:  # With no getter, it stands for a member.
        getter = found.fget
        return getter is not None and not (type(getter) is types.FunctionType and kinds.runs_as_it_is(getter))
    return isinstance(found, property) or (
        type(getter) is types.FunctionType and not kinds.is_own(type(found))
    )


def plain_lookup(original: Any, name: str) -> Any:
    try:
        base: Any = kinds.compiled_base(type(original))
        return base.__getattribute__(original, name)
    except AttributeError:
        return ABSENT


def slots_of(cls: type) -> list[str]:
    members = (item for base in cls.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return [name for name, member in members if type(member) is types.MemberDescriptorType]


def slots_in(error: BaseException) -> dict[str, Any]:
    """What it holds outside its `__dict__`, as `AxisError` and `NameError` do."""
    members = (item for cls in type(error).__mro__ if cls is not BaseException for item in vars(cls).items())
    names = (name for name, member in members if type(member) is types.MemberDescriptorType)
    return {name: value for name in names if (value := getattr(error, name, ABSENT)) is not ABSENT}
