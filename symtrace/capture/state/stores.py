"""Globals and closure cells, guarded when read; and the stores to those and to attributes."""

import functools
import logging
import types
from collections.abc import Callable
from typing import Any

from symtrace.capture.bytecode.blocks import cell_contents
from symtrace.capture.state.loading import State
from symtrace.capture.state.outside import ABSENT, Mode
from symtrace.core.effects import SET_ATTRIBUTE, SET_ITEM
from symtrace.core.operands import untraced
from symtrace.core.table import apply
from symtrace.cpython import LAZY_IMPORT
from symtrace.ir import checks
from symtrace.ir.op import Op
from symtrace.ir.paths import Path
from symtrace.recorder import refuse


def store(
    state: State, op: Op, owner: Any, path: Path, name: str, value: Any, read: Callable[[], Any]
) -> None:
    """`ABSENT` deletes. `read` gives what traced code would find there."""
    given = () if value is ABSENT else (state.tracer.export(value, keep=True),)
    apply(op, path, name, *given)
    state.stored[id(owner), name] = value
    state.stored.readers[id(owner), name] = read


def namespace_path(state: State, namespace: dict[str, Any]) -> Path:
    return state.root(namespace, f"vars({namespace.get('__name__', 'module')})")


def known_global(state: State, namespace: dict[str, Any], name: str) -> Any:
    """The value that the trace has for a global already, or else the namespace."""
    if type(namespace.get(name)) is LAZY_IMPORT:
        with untraced():  # An import happens once in a process, whoever asks for it.
            namespace[name] = namespace[name].resolve()
    if state.has_loaded(namespace):
        return _mirror(state, namespace).get(name, ABSENT)
    state.namespaces.note(namespace_path(state, namespace), namespace, name)
    return state.stored.get((id(namespace), name), namespace)


def _mirror(state: State, namespace: dict[str, Any]) -> Any:
    """A namespace that has been met as a dict has its globals in what stands for that."""
    return state.load(namespace, namespace_path(state, namespace))


def get_global(state: State, namespace: dict[str, Any], builtins: dict[str, Any], name: str) -> Any:
    value = known_global(state, namespace, name)
    if value is namespace:
        path = namespace_path(state, namespace)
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
    path = namespace_path(state, namespace)
    state.namespaces.note(path, namespace, name, is_store=True)
    if state.is_there_already(value, (id(namespace), name), path.item(name, name)):
        return
    if value is ABSENT:
        get_global(state, namespace, {}, name)
    store(state, SET_ITEM, namespace, path, name, value, lambda: get_global(state, namespace, {}, name))


def get_cell(state: State, cell: types.CellType, name: str) -> Any:
    outside = state.outside.get(id(cell))
    value = state.stored.get((id(cell), "cell_contents"), cell) if outside else cell
    if value is cell:
        value = cell_contents(cell, ABSENT)
        if outside and value is ABSENT:
            refuse(f"the variable {name!r} is read before it has a value", "Assign it first.")
        if outside:
            return state.load(value, outside.path.attribute("cell_contents", name))
    if value is ABSENT:
        raise NameError(
            f"cannot access free variable {name!r} where it is not associated with a value", name=name
        )
    return value


def set_cell(state: State, cell: types.CellType, value: Any = ABSENT) -> None:
    outside = state.outside.get(id(cell))
    given = () if value is ABSENT else (value,)
    if outside is None:
        (setattr if given else delattr)(cell, "cell_contents", *given)
        return
    if state.is_there_already(value, (id(cell), "cell_contents"), outside.path.attribute("cell_contents")):
        return
    read = functools.partial(get_cell, state, cell, "a closure variable")
    store(state, SET_ATTRIBUTE, cell, outside.path, "cell_contents", value, read)
    state.identity_matters = True
