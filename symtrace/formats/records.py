"""Users' classes where their source may be absent: known by a name and fields, and never imported."""

import builtins
import dataclasses
import enum
import functools
import operator
import sys
import types
from typing import Any

from symtrace.capture import kinds
from symtrace.classes import is_builtin

TUPLE, DATACLASS, ENUM, WARNING = "named tuple", "dataclass", "enum", "warning"
_ENUMS: dict[str, Any] = {"Enum": enum.Enum, "IntEnum": enum.IntEnum, "StrEnum": enum.StrEnum}
_WARNINGS = {n: c for n, c in vars(builtins).items() if isinstance(c, type) and issubclass(c, Warning)}
_MARK = "__is_substitute__"


def fields_of(cls: type) -> tuple[str, ...] | None:
    """None unless it is a named tuple or a dataclass."""
    if issubclass(cls, tuple):
        return getattr(cls, "_fields", None)
    return tuple(field.name for field in dataclasses.fields(cls)) if dataclasses.is_dataclass(cls) else None


def description(cls: type) -> list[Any]:
    """The arguments for `class_for`. Empty if no substitute can stand for the class."""
    name = cls.__module__, cls.__qualname__
    if issubclass(cls, enum.Enum):
        base = "IntEnum" if issubclass(cls, int) else "StrEnum" if issubclass(cls, str) else "Enum"
        parts = [part for key, member in cls._member_map_.items() for part in (key, member._value_)]
        is_plain = all(type(p) is str or (type(p) is int and abs(p) < 2**53) for p in parts)
        fits = (
            is_plain and not issubclass(cls, enum.Flag) and vars(cls)["_member_type_"] in (object, int, str)
        )
        return [ENUM, *name, base, *parts] if fits else []
    if issubclass(cls, Warning):
        own = [base for base in cls.__mro__ if not is_builtin(base)]
        if any({"__new__", "__init__", "__str__", "__del__"} & vars(base).keys() for base in own):
            return []
        return [WARNING, *name, next(c.__name__ for c in cls.__mro__ if c in _WARNINGS.values())]
    fields = fields_of(cls)
    return [] if fields is None else [TUPLE if issubclass(cls, tuple) else DATACLASS, *name, *fields]


@functools.lru_cache(maxsize=256)
def mark_of(cls: type) -> str | None:
    """What an argument's class is known by. None for Python's and compiled ones, which no file looks into."""
    if not issubclass(cls, enum.Enum) and (
        kinds.compiled_base(cls) not in (object, tuple) or not (fields_of(cls) or kinds.is_users_class(cls))
    ):
        return None
    opening, closing = ("(", ")") if issubclass(cls, tuple) else ("{", "}")
    return f"{cls.__name__}{opening}{', '.join(fields_of(cls) or ())}{closing}"


def class_mark(value: Any) -> str | None:
    cls: Any = type(value)
    if issubclass(cls, enum.Enum):
        return f"{cls.__name__}.{value._name_} = {value._value_!r}"
    return mark_of(cls)


def class_for(kind: str, module: str, name: str, *fields: Any) -> type:
    """The class itself, if it is imported already and making one runs none of its code. Else a substitute."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = vars(found).get(part) if issubclass(type(found), (type, types.ModuleType)) else None
    if issubclass(type(found), type) and description(found) == [kind, module, name, *fields]:  # noqa: SIM102
        if kind in (ENUM, WARNING) or _is_passive(found, fields):
            return found  # type: ignore[no-any-return]
    return _substitute(kind, module, name, fields)


def _is_passive(cls: type, fields: tuple[str, ...]) -> bool:
    if hasattr(cls, "__del__") or issubclass(cls, tuple):
        return not hasattr(cls, "__del__")
    members = [type(vars(base).get(name)) for base in cls.__mro__ for name in fields]
    return kinds.compiled_base(cls) is object and all(
        member is types.MemberDescriptorType or not hasattr(member, "__set__") for member in members
    )


def is_substitute(cls: Any) -> bool:
    return isinstance(cls, type) and _MARK in vars(cls)


class _Substitute:
    """`namedtuple` and `dataclass` would write the names into source code, so these are made by hand."""

    __slots__ = ()

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in fields_of(type(self)) or ()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self._asdict().items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _remade, (description(type(self)), self._asdict())


def _bound(cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = fields_of(cls) or ()
    given = dict(zip(names, args, strict=False)) | kwargs
    if len(args) + len(kwargs) != len(names) or given.keys() != set(names):
        raise TypeError(f"{cls.__name__} takes one value for each of {', '.join(names)}")
    return {name: given[name] for name in names}


class _Tuple(_Substitute, tuple[Any, ...]):
    __slots__ = ()

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return tuple.__new__(cls, _bound(cls, args, kwargs).values())

    def _replace(self, /, **changes: Any) -> Any:
        return type(self)(**self._asdict() | changes)


class _Record(_Substitute):
    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        vars(self).update(_bound(type(self), args, kwargs))

    def __eq__(self, other: object) -> bool:
        return class_mark(self) == class_mark(other) and all(
            value is getattr(other, name) or value == getattr(other, name)
            for name, value in self._asdict().items()
        )


def _remade(described: list[str], values: dict[str, Any]) -> Any:
    return class_for(*described)(**values)


@functools.lru_cache(maxsize=1024)
def _substitute(kind: str, module: str, name: str, parts: tuple[Any, ...]) -> type:
    short = name.rpartition(".")[2]
    if kind == ENUM:
        cls = _enum(short, *parts)
    else:
        cls = type(short, (_WARNINGS[parts[0]],), {}) if kind == WARNING else _with_fields(kind, short, parts)
    cls.__module__, cls.__qualname__ = module, name
    setattr(cls, _MARK, True)
    return cls


def _enum(name: str, base: str, *parts: Any) -> type:
    members = list(zip(parts[::2], parts[1::2], strict=True))
    if not all(not key.startswith("_") and type(value) in (int, str) for key, value in members):
        raise ValueError(f"the enum {name!r} has members that a file cannot hold")
    cls = _ENUMS[base](name, members)
    cls.__reduce_ex__ = lambda member, _: (_member, (description(cls), member._name_))
    return cls  # type: ignore[no-any-return]


def _member(described: list[Any], name: str) -> Any:
    return vars(class_for(*described))["_member_map_"][name]


def _with_fields(kind: str, name: str, fields: tuple[str, ...]) -> type:
    is_plain = all(field.isidentifier() and not field.startswith("__") for field in fields)
    if kind not in (TUPLE, DATACLASS) or not is_plain or len(set(fields)) < len(fields):
        raise ValueError(f"the class {name!r} has fields that no class can have")
    members: dict[str, Any] = {"__match_args__": fields}
    if kind == TUPLE:
        getters = {field: property(operator.itemgetter(place)) for place, field in enumerate(fields)}
        return type(name, (_Tuple,), getters | members | {"_fields": fields, "__slots__": ()})
    members |= {"__annotations__": dict.fromkeys(fields, object), "__doc__": name}
    cls = type(name, (_Record,), members)
    return dataclasses.dataclass(init=False, repr=False, eq=False, match_args=False)(cls)
