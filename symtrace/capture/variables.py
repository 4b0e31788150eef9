"""Globals, module attributes and closure cells: guarded when read, recorded when written."""

import logging
import types
from typing import Any

from symtrace.capture.outside import ABSENT, Mode
from symtrace.capture.state import State
from symtrace.ir import checks
from symtrace.ir.paths import Path
from symtrace.primitives.effects import SET_ATTRIBUTE, SET_ITEM
from symtrace.primitives.operands import untraced
from symtrace.primitives.table import apply
from symtrace.recorder import refuse


def _namespace_path(state: State, namespace: dict[str, Any]) -> Path:
    return state.root(namespace, f"vars({namespace.get('__name__', 'module')})")


def _known(state: State, namespace: dict[str, Any], name: str) -> Any:
    """The value that the trace has for a global already, or else the namespace."""
    if state.has_loaded(namespace):
        return _mirror(state, namespace).get(name, ABSENT)
    return state.stored.get((id(namespace), name), namespace)


def _mirror(state: State, namespace: dict[str, Any]) -> Any:
    """A namespace that has been met as a dict has its globals in what stands for that."""
    return state.load(namespace, _namespace_path(state, namespace))


def get_global(state: State, namespace: dict[str, Any], builtins: dict[str, Any], name: str) -> Any:
    value = _known(state, namespace, name)
    if value is namespace:
        path = _namespace_path(state, namespace)
        if name in namespace:
            mode = Mode.LIBRARY if namespace is vars(logging) else Mode.STATE
            return state.load(namespace[name], path.item(name, name), mode)
        if name in builtins:
            return state.load(builtins[name], path.builtin(name))
        state.guard(checks.lacks_key(path, name))
    elif value is not ABSENT:
        return value
    elif name in builtins:
        return state.load(builtins[name], state.root(builtins, "builtins").item(name, name))
    raise NameError(f"name {name!r} is not defined", name=name)


def get_from_module(state: State, module: types.ModuleType, name: str) -> Any:
    namespace = vars(module)
    value = _known(state, namespace, name)
    if value is ABSENT:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    if value is not namespace:
        return value
    label = "np" + module.__name__[5:] if module.__name__.partition(".")[0] == "numpy" else module.__name__
    if name not in namespace:
        try:
            with untraced():  # a module's __getattr__ may import
                value = getattr(module, name)
        except AttributeError:
            state.guard(checks.lacks_key(_namespace_path(state, namespace), name))
            raise
        if name not in namespace:
            return state.load(value, state.root(module, label).attribute(name))
    path = _namespace_path(state, namespace).item(name, f"{label}.{name}")
    return state.load(namespace[name], path, Mode.LIBRARY if label in ("np", "math", "cmath") else Mode.STATE)


def set_global(state: State, namespace: dict[str, Any], name: str, value: Any = ABSENT) -> None:
    if state.has_loaded(namespace):
        mirror = _mirror(state, namespace)
        if value is ABSENT:
            get_global(state, namespace, {}, name)
            del mirror[name]
        else:
            mirror[name] = value
        state.synchronize(mirror)
        return
    if state.is_there_already(
        value, (id(namespace), name), _namespace_path(state, namespace).item(name, name)
    ):
        return
    given = () if value is ABSENT else (state.tracer.export(value, keep=True),)
    if not given:
        get_global(state, namespace, {}, name)
    apply(SET_ITEM, _namespace_path(state, namespace), name, *given)
    state.stored[id(namespace), name] = value


def get_cell(state: State, cell: types.CellType, name: str) -> Any:
    outside = state.outside.get(id(cell))
    value = state.stored.get((id(cell), "cell_contents"), cell) if outside else cell
    if value is cell:
        value = cell_contents(cell)
        if outside and value is ABSENT:
            refuse(f"the variable {name!r} is read before it has a value", "Assign it first.")
        if outside:
            return state.load(value, outside.path.attribute("cell_contents", name))
    if value is ABSENT:
        raise NameError(
            f"cannot access free variable {name!r} where it is not associated with a value", name=name
        )
    return value


def cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def set_cell(state: State, cell: types.CellType, value: Any = ABSENT) -> None:
    outside = state.outside.get(id(cell))
    given = () if value is ABSENT else (value,)
    if outside is None:
        (setattr if given else delattr)(cell, "cell_contents", *given)
        return
    if state.is_there_already(value, (id(cell), "cell_contents"), outside.path.attribute("cell_contents")):
        return
    apply(SET_ATTRIBUTE, outside.path, "cell_contents", *state.tracer.export(given, keep=True))
    state.stored[id(cell), "cell_contents"] = value
    state.identity_matters = True
