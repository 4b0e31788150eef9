"""Python's attribute protocol, step by step, so that every read is guarded and every store recorded."""

import collections
import enum
import functools
import types
from typing import Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.bytecode.instrument import is_instrumented
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.array_parts import Flags
from symtrace.capture.proxies.iterators import Counted, Numbered
from symtrace.capture.proxies.proxies import Proxy, apparent_type
from symtrace.capture.state import device_queries
from symtrace.capture.state.export import callback_in
from symtrace.capture.state.forms import Choice, decided
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import (
    class_path,
    find_in_class,
    is_stored_on_a_base,
    plain_lookup,
    refuse_if_customized,
    runs_python,
    stored_on_class,
)
from symtrace.capture.state.messages import note_reading
from symtrace.capture.state.modules import get_from_module, imports_on_demand
from symtrace.capture.state.opaque import Opaque
from symtrace.capture.state.outside import ABSENT, Mode, Outside
from symtrace.capture.state.stores import set_global, store
from symtrace.classes import has_compiled_flags
from symtrace.core.effects import SET_ATTRIBUTE
from symtrace.core.operands import untraced
from symtrace.core.table import apply
from symtrace.ir import checks
from symtrace.ir.paths import Path
from symtrace.recorder import refuse
from symtrace.symbolic.scalars import Sym

_CONVERSIONS = {"__int__": int, "__index__": int, "__float__": float, "__complex__": complex}  # or else str
# These lead to mutable state by a way that has no path.
_BACK_DOORS = {
    "__globals__",
    "__builtins__",
    "__closure__",
    "__subclasses__",
    "gi_frame",
    "tb_frame",
    "__dict__",
}
_STRUCTURAL = {"__class__", "__dict__", "__code__", "__defaults__", "__kwdefaults__"}


def converted_by(state: State, value: Any, name: str, *args: Any) -> Any:
    """What its own `__int__`, `__str__` or the like returns, or ABSENT."""
    if (method := special_method(state, value, name)) is None:
        return ABSENT
    result = state.tracer.call(method, *args)
    if not issubclass(apparent_type(result), _CONVERSIONS.get(name, str)):
        raise TypeError(f"{name} returned {apparent_type(result).__name__}")
    return result


def special_method(state: State, receiver: Any, name: str) -> Any:
    """`receiver`'s own implementation of an operator, bound; or None."""
    cls = type(receiver)
    if not state.is_users(cls):
        return None
    found = find_in_class(name, None, cls)
    if (
        found is ABSENT
        or found is None
        or (isinstance(found, kinds.COMPILED_METHODS) and found.__name__ == name)
    ):
        return None
    if type(found) is not types.FunctionType:  # as in `__setattr__ = dict.__setitem__`, or a jitted method
        return _bind(state, found, cls, name, receiver)
    if kinds.runs_as_it_is(found):
        return None
    return types.MethodType(state.load(found, class_path(state, cls, name)), receiver)


def get_attribute(state: State, owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind is Opaque and name in ("__name__", "__qualname__", "__doc__", "__module__"):
        return _read(state, owner.original, name, owner.path)
    if kind is SymArray:
        return device_queries.array_attribute(state, owner, name)
    if issubclass(kind, (Proxy, Sym)):
        if name == "__class__":
            return apparent_type(owner)
        if not issubclass(kind, Sym):
            return owner.attribute(name)
        exists = hasattr(kind, name) or not hasattr(owner.python_type, name)
        exists = exists and (owner.boxed or name not in kinds.BINARY_METHODS)  # a Sym's take more types
        return getattr(owner if exists else owner.pin(f".{name}"), name)
    if name == "__class__" and issubclass(kind, (Counted, Numbered)):
        return state.tracer.call(type, owner)
    if issubclass(kind, BaseException) and name in ("args", "__str__", "__repr__"):
        note_reading(state, owner)
    if name == "default_factory" and issubclass(kind, collections.defaultdict):
        return callback_in(owner.default_factory)
    if state.is_users(kind) and not issubclass(kind, (type, types.ModuleType)):
        return _get_from_instance(state, owner, name)
    if kind is collections.OrderedDict and id(owner) in state.outside and not hasattr(kind, name):
        return default_get(state, owner, name)
    if name == "__dict__" and kind is types.FunctionType:
        return attributes_of(state, owner)
    if name in _BACK_DOORS:
        refuse(f"traced code reads .{name} of a {kind.__name__}", "Read the value you need by its own name.")
    if issubclass(kind, types.ModuleType):
        return _get_from_any_module(state, owner, name)
    if kind is super:
        cls = owner.__self_class__
        if (stored := stored_on_class(state, cls, name, owner.__thisclass__)) is not ABSENT:
            return types.MethodType(stored, owner.__self__) if type(stored) is types.FunctionType else stored
        found = find_in_class(name, owner.__thisclass__, cls)
        if found is ABSENT:
            return getattr(owner, name)
        receiver = ABSENT if owner.__self__ is cls else owner.__self__
        return _bind(state, found, cls, name, receiver, after=owner.__thisclass__)
    if issubclass(kind, type) and (state.is_users(owner) or _extends_a_value(owner)):
        return _get_from_class(state, owner, name)
    if kind is types.MethodType and not hasattr(kind, name):
        return get_attribute(state, owner.__func__, name)
    if id(owner) in state.unique and not name.startswith("_") and _could_be_set(owner, name):
        return _read(state, owner, name, state.root(owner, checks.name_of(owner)))
    if id(owner) in state.outside and kind in (types.FunctionType, functools.partial):
        outside, own = state.outside[id(owner)], _opened_dict(state, owner)
        if own is not None and name in own:
            return own[name]
        is_rebuilt = kind is functools.partial and name in ("func", "args", "keywords")
        if name == "__call__":
            return owner
        if is_rebuilt and name == "keywords" and id(owner.keywords) not in state.mirrors:
            state.freeze(owner.keywords, "the keywords of a partial are changed", "Make a new partial.")
        if not is_rebuilt and name != "__get__":
            return _read(state, outside.original, name, outside.path)
    if (value := getattr(owner, name)) is not None and _may_change(owner, name):
        return state.load(value, state.root(owner, checks.name_of(owner)).attribute(name))
    return value


def _could_be_set(unique: Any, name: str) -> bool:
    """Whether the user may give a library's object or class this attribute, as plain data."""
    if isinstance(unique, type):
        found = find_in_class(name, None, unique)
        return found is not ABSENT and not has_compiled_flags(unique) and not checks.is_descriptor(found)
    is_open = kinds.is_own(type(unique)) or type(unique).__dictoffset__
    return bool(is_open) and not hasattr(type(unique), name)


def _extends_a_value(cls: type) -> bool:
    return issubclass(cls, kinds.VALUE_CLASSES) and not kinds.is_value_class(cls)


def _may_change(constant: Any, name: str) -> bool:
    """A dtype and an annotation hold the user's objects, and `Box[int]` has the attributes of `Box`."""
    if isinstance(constant, np.dtype):
        return name in ("metadata", "names")
    return (name == "__metadata__" or not name.startswith("__")) and kinds.is_annotation(constant)


def _read(state: State, original: Any, name: str, path: Path, mode: Mode = Mode.STATE) -> Any:
    """An attribute that no Python code of the user's stands behind."""
    if (id(original), name) in state.stored:
        value = state.stored[id(original), name]
    else:
        with untraced():
            is_class = isinstance(original, type)
            value = getattr(original, name, ABSENT) if is_class else plain_lookup(original, name)
        if value is not ABSENT:
            return state.load(value, path.attribute(name), mode)
        state.guard(checks.has_attribute(path, name, False))
    if value is ABSENT:
        raise AttributeError(f"{type(original).__name__!r} object has no attribute {name!r}")
    return value


def _get_from_any_module(state: State, module: types.ModuleType, name: str) -> Any:
    """A module may have a class of its own, with properties and a `__getattr__`."""
    cls = type(module)
    if cls is types.ModuleType:
        return get_from_module(state, module, name)
    state.guard_class(cls)
    found = find_in_class(name, None, cls)
    if runs_python(found) and (hasattr(type(found), "__set__") or name not in vars(module)):
        return _bind(state, found, cls, name, module)
    try:
        return get_from_module(state, module, name)
    except AttributeError:
        if (fallback := special_method(state, module, "__getattr__")) is None or imports_on_demand(module):
            raise
    return state.tracer.call(fallback, name)


def _get_from_class(state: State, cls: type, name: str) -> Any:
    if (stored := stored_on_class(state, cls, name)) is not ABSENT:
        return stored
    meta, found = type(cls), find_in_class(name, None, cls)
    if meta is not enum.EnumType and isinstance(computed := find_in_class(name, None, meta), property):
        return _bind(state, computed, meta, name, cls)
    refuse_if_customized(found, "__get__")
    if runs_python(found) and not isinstance(found, (property, enum.property, functools.cached_property)):
        return _bind(state, found, cls, name, ABSENT)
    state.guard_member(cls, name, in_subclasses=True)
    state.guard_class(meta)
    return _read(state, cls, name, state.root(cls, cls.__name__))


def _get_from_instance(state: State, instance: Any, name: str) -> Any:
    try:
        custom = special_method(state, instance, "__getattribute__")
        return state.tracer.call(custom, name) if custom else default_get(state, instance, name)
    except AttributeError:
        cls = type(instance)
        fallback = find_in_class("__getattr__", None, cls)
        if fallback is ABSENT:
            raise
    return state.tracer.call(_bind(state, fallback, cls, "__getattr__", instance), name)


def _outside(state: State, owner: Any) -> Outside | None:
    """A `Flag` keeps each combination that it makes, so those are from outside too."""
    if issubclass(type(owner), enum.Flag) and id(owner) not in state.outside and id(owner) not in state.made:
        state.adopt(owner)
    return state.outside.get(id(owner))


def default_get(state: State, instance: Any, name: str) -> Any:
    """`object.__getattribute__`."""
    cls, outside = type(instance), _outside(state, instance)
    if name == "__class__" and not runs_python(find_in_class(name, None, cls)):
        return cls
    if name == "__dict__":
        return attributes_of(state, instance)
    original = outside.original if outside else instance
    found = find_in_class(name, None, cls)
    own = plain_lookup(original, "__dict__")
    opened = _opened_dict(state, instance)
    state.guard_member(cls, name)
    if outside and own is not ABSENT and opened is None:
        state.namespaces.note(outside.path.call(vars), own, name)
    has_own = own is not ABSENT and dict.__contains__(own if opened is None else opened, name)
    if outside and opened is None and (id(original), name) in state.stored:
        has_own = state.stored[id(original), name] is not ABSENT
    if not has_own and (stored := stored_on_class(state, cls, name)) is not ABSENT:
        if outside and own is not ABSENT:
            state.guard(checks.lacks_own_attribute(outside.path, name))
        return types.MethodType(stored, instance) if type(stored) is types.FunctionType else stored
    takes_precedence = hasattr(type(found), "__get__") and (
        hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")
    )
    if runs_python(found) and (takes_precedence or not has_own):
        if outside and not takes_precedence and (id(original), name) not in state.stored:
            state.guard(checks.lacks_own_attribute(outside.path, name))
        return _bind(state, found, cls, name, instance)
    if opened is not None and not takes_precedence:
        if has_own:
            return dict.__getitem__(opened, name)
        if found is ABSENT:
            raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
        return _bind(state, found, cls, name, instance)
    if not outside:
        if has_own or takes_precedence or found is ABSENT:
            return decided(object.__getattribute__(instance, name), name)
        return _bind(state, found, cls, name, instance)
    was_stored = (id(original), name) in state.stored
    if not takes_precedence:
        hides = runs_python(found) or hasattr(cls, "__getattr__") or is_stored_on_a_base(state, cls, name)
        if has_own and not was_stored and hides:
            # Read from the dict, so that a guard can never run that code or read that class's old value.
            path = outside.path.call(vars, outside.path.label).item(name, f"{outside.path}.{name}")
            return state.load(own[name], path, outside.mode)
        if not has_own and found is not ABSENT and (was_stored or isinstance(found, kinds.COMPILED_METHODS)):
            return _bind(state, found, cls, name, instance)
    return _read(
        state, original, name, outside.path, outside.mode if has_own or takes_precedence else Mode.STATE
    )


def _is_property(found: Any) -> bool:
    return isinstance(found, property) or (type(found) is enum.property and runs_python(found))


def _bind(state: State, found: Any, cls: type, name: str, instance: Any, after: type | None = None) -> Any:
    """What the class attribute `found` gives when it is read through `instance`, or through the class."""
    path = class_path(state, cls, name, after)
    refuse_if_customized(found, "__get__")

    def part(role: str) -> Any:
        state.guard(checks.type_is(path, type(found)))
        return state.load(getattr(found, role), path.attribute(role, path.label))

    if isinstance(found, staticmethod):
        return part("__func__")
    if isinstance(found, classmethod):
        return types.MethodType(part("__func__"), cls)
    if _is_property(found) and instance is not ABSENT:
        if found.fget is None:
            raise AttributeError(f"property {path} has no getter")
        return state.tracer.call(part("fget"), instance)
    if type(found) is functools.cached_property and instance is not ABSENT:
        value = state.tracer.call(part("func"), instance)
        _store(state, instance, str(found.attrname), value)
        return value
    held = state.load(found, path)
    if runs_python(found) and (getter := special_method(state, held, "__get__")):
        return state.tracer.call(getter, None if instance is ABSENT else instance, cls)
    binds = callable(found) and hasattr(type(found), "__get__") and not isinstance(found, type)
    return types.MethodType(held, instance) if binds and instance is not ABSENT else held


def _original_and_path(state: State, owner: Any) -> tuple[Any, Path]:
    """For an object from outside, or a class."""
    outside = state.outside.get(id(owner))
    return (outside.original, outside.path) if outside else (owner, state.root(owner, owner.__name__))


def has_own_attribute(state: State, owner: Any, name: str) -> bool:
    """`name in vars(owner)`, without loading the other attributes."""
    if (opened := _opened_dict(state, owner)) is not None:
        return name in opened
    if _outside(state, owner) is None and not isinstance(owner, type):
        return name in vars(owner)
    original, path = _original_and_path(state, owner)
    if (id(original), name) in state.stored:
        return state.stored[id(original), name] is not ABSENT
    if name not in vars(original):
        state.guard(checks.lacks_own_attribute(path, name))
    return name in vars(original)


def attributes_of(state: State, instance: Any) -> dict[str, Any]:
    """`vars(instance)`. For an object from outside it is a mirror, which its attributes then go through."""
    outside = _outside(state, instance)
    own: dict[str, Any] = object.__getattribute__(outside.original if outside else instance, "__dict__")
    if not outside and Choice in map(type, own.values()):
        refuse("a branch or loop stores in an object whose __dict__ is read", "Name the attribute.")
    if not outside:
        state.opened.add(id(instance))
    return state.load(own, outside.path.call(vars), outside.mode) if outside else own


def _opened_dict(state: State, instance: Any) -> dict[str, Any] | None:
    """The mirror of its __dict__, if the trace has met that by another path."""
    outside = state.outside.get(id(instance))
    if outside is None:
        return None
    own = plain_lookup(outside.original, "__dict__")
    is_open = state.has_loaded(own) or state.stored_into.get(id(own), outside) is not outside
    return attributes_of(state, instance) if is_open else None


def set_attribute(state: State, owner: Any, name: str, value: Any = ABSENT) -> None:
    """Store, or with no value delete."""
    given = () if value is ABSENT else (value,)
    custom = special_method(state, owner, "__setattr__" if given else "__delattr__")
    if custom is not None:
        state.tracer.call(custom, name, *given)
    elif isinstance(owner, SymArray) and name in ("real", "imag") and given:
        getattr(owner, name)[...] = value
    elif isinstance(owner, SymArray) and name == "flat" and given:
        owner.flat[:] = value
    elif isinstance(owner, SymArray) and name == "shape" and given:
        owner.set_shape(value)
    elif isinstance(owner, Flags) and name == "writeable" and given:
        owner["W"] = value
    elif isinstance(owner, (SymArray, Proxy, Sym)):
        refuse(
            f"traced code sets .{name} of a {apparent_type(owner).__name__}",
            "Make a new one instead, as reshape does.",
        )
    elif isinstance(owner, types.ModuleType) and not runs_python(find_in_class(name, None, type(owner))):
        set_global(state, vars(owner), name, value)
    else:
        default_set(state, owner, name, value)


def default_set(state: State, owner: Any, name: str, value: Any = ABSENT) -> None:
    """`object.__setattr__` and `object.__delattr__`."""
    cls, given = type(owner), () if value is ABSENT else (value,)
    found = find_in_class(name, None, cls)
    if (
        name in _STRUCTURAL
        or (isinstance(owner, type) and name.startswith("__") and name.endswith("__"))
        or (isinstance(owner, collections.defaultdict) and name == "default_factory")
    ):
        refuse(f"traced code sets .{name} of an object", "Do that outside the traced function.")
    if isinstance(owner, type) and not given and sum(name in vars(base) for base in owner.__mro__) > 1:
        refuse(f"traced code deletes .{name} of a class, and uncovers a base's", "Assign to it instead.")
    is_descriptor = find_in_class("__get__", None, apparent_type(value)) is not ABSENT
    if isinstance(owner, type) and is_descriptor and type(value) is not types.FunctionType:
        refuse(f"traced code makes .{name} of a class a descriptor", "Do that outside the traced function.")
    method_name = "__set__" if given else "__delete__"
    refuse_if_customized(found, method_name)
    state.guard_class(cls)
    state.guard_member(cls, name)
    if _is_property(found):
        role, path = "fset" if given else "fdel", class_path(state, cls, name)
        setter = state.load(getattr(found, role), path.attribute(role, path.label))
        if setter is None:
            raise AttributeError(
                f"property {name!r} of {cls.__name__!r} object has no {'setter' if given else 'deleter'}"
            )
        state.tracer.call(setter, owner, *given)
    elif type(find_in_class(method_name, None, type(found))) is types.FunctionType:
        descriptor = state.load(found, class_path(state, cls, name))
        state.tracer.call(get_attribute(state, descriptor, method_name), owner, *given)
    else:
        _store(state, owner, name, value)
        state.doubles.check(owner)


def _store(state: State, owner: Any, name: str, value: Any) -> None:
    given = () if value is ABSENT else (value,)
    outside = _outside(state, owner)
    if outside is None and not isinstance(owner, type):
        is_copy = type(owner).__dictoffset__ and (id(owner) in state.rebuilt or id(owner) in state.mirrors)
        is_function = type(owner) is types.FunctionType and not is_instrumented(owner.__code__)
        is_shared = (id(owner) in state.unique or kinds.is_constant(owner)) and not kinds.is_plain_data(owner)
        if is_copy or is_function or is_shared or kinds.is_own(type(owner)):
            subject = f"a {type(owner).__name__}" if is_copy else checks.name_of(owner)
            refuse(f"traced code sets .{name} of {subject}", "Do that outside the traced function.")
        state.synchronize(plain_lookup(owner, "__dict__"))
        (object.__setattr__ if given else object.__delattr__)(owner, name, *given)
        if id(owner) in state.exported:
            state.freeze_dict_of(owner)
            apply(SET_ATTRIBUTE, state.exported[id(owner)], name, *state.tracer.export(given, keep=True))
        return
    original, path = _original_and_path(state, owner)
    in_slot = type(find_in_class(name, None, type(original))) is types.MemberDescriptorType
    if not in_slot and (
        plain_lookup(original, "__dict__") is ABSENT
        or (isinstance(owner, type) and not state.is_users(owner))
    ):
        raise AttributeError(f"cannot set attribute {name!r} of {type(original).__name__!r} object")
    if not given:  # Deleting what is not there raises, even if a class would supply it.
        if not in_slot and not has_own_attribute(state, owner, name):
            raise AttributeError(f"{type(original).__name__!r} object has no attribute {name!r}")
        get_attribute(state, owner, name)
    if isinstance(owner, type) and issubclass(owner, type):
        refuse(f"traced code sets .{name} of a metaclass", "Do that outside the traced function.")
    may_have_merged = state.tracer.plan.has_merged or state.env.region_depth
    merged = state.stored.readers if isinstance(owner, type) and may_have_merged else ()
    if any(other == name and key != id(original) for key, other in merged):
        problem = f"it sets .{name} of a class, which a branch on data may have set on an instance"
        refuse(problem, "Set it on the instance ahead of the branch.")
    if not in_slot and (opened := _opened_dict(state, owner)) is not None:
        (dict.__setitem__ if given else dict.__delitem__)(opened, name, *given)
        state.synchronize(opened)
        return
    if outside and not in_slot:
        state.stored_into[id(own := plain_lookup(original, "__dict__"))] = outside
        state.namespaces.note(path.call(vars), own, name, is_store=True)
    is_own = in_slot or name in plain_lookup(original, "__dict__")
    if is_own and state.is_there_already(value, (id(original), name), path.attribute(name)):
        return
    cls = original if isinstance(original, type) else type(original)
    found = find_in_class(name, None, cls)
    is_bound = cls is original and hasattr(type(found), "__get__") and type(found) is not types.FunctionType

    def read() -> Any:
        """UNBOUND unless it is plainly the owner's own value."""
        if is_bound or (not is_own and found is not ABSENT) or is_stored_on_a_base(state, cls, name):
            return UNBOUND
        return _read(state, original, name, path)

    store(state, SET_ATTRIBUTE, original, path, name, value, read)
