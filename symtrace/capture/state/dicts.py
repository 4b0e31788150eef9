"""Large dicts from outside, which are guarded only at the keys that the code reads.

Any other use, a store included, spells the dict out as a mirror, and from then on all reads go there.
"""

import operator
from collections.abc import Callable, MutableMapping
from typing import TYPE_CHECKING, Any

import numpy as np

from symtrace.capture.proxies.proxies import Proxy, apparent_type, as_python
from symtrace.capture.state.outside import ABSENT, MANY, Mode
from symtrace.ir import checks
from symtrace.ir.paths import Path
from symtrace.symbolic.env import Role
from symtrace.symbolic.scalars import plain

if TYPE_CHECKING:
    from symtrace.capture.state.loading import State

_LARGE_ARGUMENT = 1000  # a smaller one is part of the graph's interface, as a model's weights are
_MAX_KEYS_READ = 1000  # past these, one guard for the whole dict costs less
_KEY_TYPES = (str, int, bool, bytes, type(None))


def is_large(entries: dict[Any, Any], path: Path, mode: Mode) -> bool:
    """Keys of the user's classes rule it out, since a guard's look-up could run their `__eq__`."""
    if len(entries) <= (MANY if mode is Mode.STATE else _LARGE_ARGUMENT) or is_needed_whole(path):
        return False
    return _is_plain_key(next(iter(entries)))


def is_needed_whole(path: Path) -> bool:
    """Whether it leads to a dict that symtrace or CPython itself works on, such as `vars(x)`."""
    return path.step in ("object", "call") or path.key == "__kwdefaults__"


def _is_plain_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_plain_key, key))
    return apparent_type(key) in _KEY_TYPES or issubclass(apparent_type(key), (np.integer, np.str_))


def _pinned(key: Any) -> Any:
    """The plain key as a constant that finds the same entry."""
    if type(key) is tuple:
        return tuple(map(_pinned, key))
    return plain(key.item() if issubclass(apparent_type(key), np.generic) else as_python(key))


class OutsideDict(Proxy):
    python_type = dict

    def __init__(self, state: "State", original: dict[Any, Any], path: Path, mode: Mode) -> None:
        self._state, self._original, self._mode, self.path = state, original, mode, path
        self._keys_read: set[Any] = set()
        self._length: Any = None

    def current(self) -> Any:
        """Its mirror if it has been spelled out, or else itself."""
        return self._state.held_for(self._original)

    def as_python(self) -> Any:
        if self.current() is self:
            self._state.load_container(self._original, dict, self.path, self._mode)
        return self.current()

    def as_operand(self) -> Path:
        return self.path

    def attribute(self, name: str) -> Any:
        is_by_key = name in ("get", "__getitem__", "__contains__")
        return getattr(self if is_by_key else self.as_python(), name)

    def _place_of(self, key: Any) -> Any:
        """The key as a guard names it; ABSENT if it has to be looked up in the mirror."""
        if self.current() is not self or not _is_plain_key(key) or len(self._keys_read) >= _MAX_KEYS_READ:
            return ABSENT
        self._keys_read.add(place := _pinned(key))
        return place

    def get(self, key: Any, default: Any = None, /) -> Any:
        if (place := self._place_of(key)) is ABSENT:
            return self.as_python().get(key, default)
        if (item := self._original.get(place, ABSENT)) is not ABSENT:
            return self._state.load(item, self.path.item(place), self._mode)
        self._state.guard(checks.lacks_key(self.path, place), self._mode)
        return default

    def __getitem__(self, key: Any) -> Any:
        if (item := self.get(key, ABSENT)) is ABSENT:
            raise KeyError(key)
        return item

    def __contains__(self, key: Any) -> bool:
        if (place := self._place_of(key)) is ABSENT:
            return key in self.as_python()
        is_there = place in self._original
        self._state.guard((checks.has_key if is_there else checks.lacks_key)(self.path, place), self._mode)
        return is_there

    def length(self) -> Any:
        if self.current() is not self:
            return len(self.current())
        if self._length is None:
            self._length = self._state.inputs.symbol(self.path.call(len), int, Role.SIZE, len(self._original))
        return self._length

    def __bool__(self) -> bool:
        return bool(self.length() > 0)

    __hash__ = None  # type: ignore[assignment]


def current(value: Any) -> Any:
    """One object for each dict, where identity matters: a proxy gives way to its mirror."""
    return value.current() if type(value) is OutsideDict else value


def spelled_out(value: Any) -> Any:
    return value.as_python() if type(value) is OutsideDict else value


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*map(spelled_out, args))


_FORWARDED: Any = (len, iter, reversed, repr, operator.eq, operator.ne)
for _function in _FORWARDED:
    setattr(OutsideDict, f"__{_function.__name__}__", _forward(_function))
for _name in ("keys", "values", "items"):  # compiled code reads a mapping through these
    setattr(OutsideDict, _name, _forward(getattr(dict, _name)))

MutableMapping.register(OutsideDict)  # This is what a `match` statement's mapping patterns look at.
