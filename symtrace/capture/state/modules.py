"""The attributes of modules: their globals, and what their `__getattr__` computes."""

import sys
import types
from typing import Any

from symtrace.capture.state.loading import State
from symtrace.capture.state.outside import ABSENT, Mode
from symtrace.capture.state.stores import known_global, namespace_path
from symtrace.core.operands import untraced
from symtrace.ir import checks

# Their `__getattr__` depends on the name alone.
_STEADY = {"numpy", "scipy", "symtrace", *sys.stdlib_module_names}
_IMPORTING = {"import_module", "__import__", "globals"}


def get_from_module(state: State, module: types.ModuleType, name: str) -> Any:
    """`types.ModuleType.__getattribute__`, for a name that the module's class does not compute."""
    namespace = vars(module)
    value = known_global(state, namespace, name)
    if value is namespace:
        if name in namespace:
            label = _label(module)
            mode = Mode.LIBRARY if label in ("np", "math", "cmath") else Mode.STATE
            path = namespace_path(state, namespace).item(name, f"{label}.{name}")
            return state.load(namespace[name], path, mode)
        if imports_on_demand(module):
            return _from_library(state, module, name)
        state.guard(checks.lacks_key(namespace_path(state, namespace), name))
    elif value is not ABSENT:
        return value
    if name != "__getattr__" and hasattr(type(module), name):
        return state.load(getattr(module, name), state.root(module, _label(module)).attribute(name))
    if name != "__getattr__" and (fallback := _fallback_of(state, module)) is not None:
        return state.tracer.call(fallback, name)
    raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")


def _fallback_of(state: State, module: types.ModuleType) -> Any:
    try:
        return get_from_module(state, module, "__getattr__")
    except AttributeError:
        return None


def _label(module: types.ModuleType) -> str:
    return "np" + module.__name__[5:] if module.__name__.partition(".")[0] == "numpy" else module.__name__


def imports_on_demand(module: types.ModuleType) -> bool:
    """Whether its `__getattr__` only imports on demand, which happens once in a process, whoever asks."""
    fallback = vars(module).get("__getattr__", getattr(type(module), "__getattr__", None))
    if fallback is None:
        return False
    if type(fallback) is not types.FunctionType or module.__name__.partition(".")[0] in _STEADY:
        return True
    return not _IMPORTING.isdisjoint(fallback.__code__.co_names)


def _from_library(state: State, module: types.ModuleType, name: str) -> Any:
    """The guard asks the module again, unless the value has become one of its globals."""
    root = state.root(module, _label(module))
    try:
        with untraced():
            value = getattr(module, name)
    except AttributeError:
        if module.__name__.partition(".")[0] in _STEADY:
            state.guard(checks.lacks_key(namespace_path(state, vars(module)), name))
        else:
            state.guard(checks.has_attribute(root, name, False))
        raise
    if name in vars(module):
        return get_from_module(state, module, name)
    return state.load(value, root.attribute(name))
