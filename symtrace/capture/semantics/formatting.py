"""Turns what traced code holds into text, or refuses where that text could differ at a replay."""

import enum
import itertools
import re
import string
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.proxies.proxies import PROXIES, apparent_type, as_python
from symtrace.capture.proxies.sequences import LazyList
from symtrace.capture.proxies.text import joined, make_text
from symtrace.capture.semantics.attributes import converted_by
from symtrace.capture.state.dicts import OutsideDict
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import find_in_class
from symtrace.capture.state.messages import note_reading
from symtrace.capture.state.outside import ABSENT
from symtrace.ir import checks
from symtrace.ir.trees import leaves
from symtrace.recorder import refuse

_BRACKETS: dict[type, tuple[str, str]] = {list: ("[", "]"), tuple: ("(", ")"), dict: ("{", "}")}
_CONVERSIONS: dict[str, Callable[..., str]] = {"s": str, "r": repr, "a": ascii}
_PERCENT_FIELD = re.compile(r"%([-+ #\d.*]*)[hlL]?(.)", re.DOTALL)


def text(state: State, function: Callable[..., str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`str`, `repr`, `format` and the like."""
    if function in (str, repr, ascii, format) and args and state.is_users(type(args[0])):
        subject, *rest = args
        names = {str: ["__str__", "__repr__"], format: ["__format__", "__str__", "__repr__"]}.get(
            function, ["__repr__"]
        )
        for name in names:
            result = converted_by(state, subject, name, *((rest or [""]) if name == "__format__" else ()))
            if result is not ABSENT:
                if function is ascii:
                    return as_python(result).encode("ascii", "backslashreplace").decode()
                return result
            if any(rest) or find_in_class(name, None, type(subject)) is not vars(object)[name]:
                break
    if args and _has_own_text(state, (args, kwargs)):
        if function is str.__mod__:
            args = with_objects_as_text(state, as_python(args[0]), args[1])
        elif function is str.format:
            if (made := _formatted(state, as_python(args[0]), args[1:], kwargs)) is not None:
                return made
        elif function in (str, repr, format) and _is_whole_container(args, kwargs):
            return _container_text(state, as_python(args[0]))
    for leaf in leaves((args, kwargs)):
        check_printable(state, leaf)
        if isinstance(leaf, defaultdict):
            refuse("a defaultdict is turned into text", "Format dict(...) of it.")
        if (
            function is str.format
            and isinstance(leaf, (type, enum.Enum))
            and reads_attributes(as_python(args[0]))
        ):
            refuse(f"a format string reads an attribute of {checks.name_of(leaf)}", "Use an f-string.")
    return make_text(function, args, kwargs)


def _is_object(state: State, value: Any) -> bool:
    """Whether only the user's own methods could give its text."""
    return state.is_users(type(value)) and not isinstance(
        value, (tuple, type, enum.Enum, BaseException, *kinds.CONTAINERS)
    )


def _needs_spelling_out(value: Any) -> bool:
    """Whether it stands for a container that may hold more than numbers."""
    if isinstance(value, LazyList):
        return value.items is not None or value.first_array() is None
    return isinstance(value, OutsideDict)


def _has_own_text(state: State, tree: Any) -> bool:
    def has(leaf: Any) -> bool:
        if _needs_spelling_out(leaf):
            return _has_own_text(state, leaf.as_python())
        return _is_object(state, leaf)

    return any(map(has, leaves(tree)))


def shown(state: State, value: Any) -> Any:
    """What to give compiled code that will take `str` of it."""
    return text(state, str, (value,), {}) if _has_own_text(state, value) else value


def _is_whole_container(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return apparent_type(args[0]) in _BRACKETS and args[1:] in ((), ("",)) and not kwargs


def _container_text(state: State, container: Any) -> Any:
    def part(item: Any) -> Any:
        return text(state, repr, (item,), {})

    if type(container) is dict:
        parts = [joined(": ", [part(key), part(item)]) for key, item in container.items()]
    else:
        parts = [part(item) for item in container]
    opening, closing = _BRACKETS[type(container)]
    comma = "," * (type(container) is tuple and len(parts) == 1)
    return joined("", [opening, joined(", ", parts), comma, closing])


def with_objects_as_text(state: State, template: str, values: Any) -> tuple[str, Any]:
    """The operands of a `%` that gives the same text, with strings in place of the user's objects."""
    items = list(values) if type(values) is tuple else [values]
    places = iter(range(len(items)))

    def convert(field: re.Match[str]) -> str:
        options, kind = field.groups()
        if kind == "%":
            return field[0]
        place = next(itertools.islice(places, options.count("*"), None), None)
        if place is None or kind not in _CONVERSIONS or not _has_own_text(state, items[place]):
            return field[0]
        items[place] = text(state, _CONVERSIONS[kind], (items[place],), {})
        return f"%{options}s"

    if "%(" in template or not _has_own_text(state, values):
        return template, values
    return _PERCENT_FIELD.sub(convert, template), tuple(items)


def _formatted(state: State, template: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`template.format(*args, **kwargs)`, field by field. None if a field is more than a name or a number."""
    pieces = list(string.Formatter().parse(template))
    names = [name for _, name, _, _ in pieces if name is not None]
    is_plain = all(name == "" or (name.isascii() and name.isdigit()) or name.isidentifier() for name in names)
    if not is_plain or ("" in names and any(map(str.isdigit, names))):
        return None
    if any("{" in (spec or "") or (kind and kind not in _CONVERSIONS) for _, _, spec, kind in pieces):
        return None
    places, parts = itertools.count(), []
    for literal, name, spec, kind in pieces:
        parts.append(literal)
        if name is not None:
            value = kwargs[name] if name.isidentifier() else args[int(name) if name else next(places)]
            value = text(state, _CONVERSIONS[kind], (value,), {}) if kind else value
            parts.append(text(state, format, (value, spec), {}))
    return joined("", parts)


def reads_attributes(template: str) -> bool:
    pieces = string.Formatter().parse(template)
    return any("." in (field or "") or reads_attributes(spec or "") for _, field, spec, _ in pieces)


def check_printable(state: State, value: Any) -> None:
    """The text of most objects holds an address, or state that no guard covers."""
    if _needs_spelling_out(value):
        check_printable(state, value.as_python())
    elif isinstance(value, (frozenset, *kinds.CONTAINERS)):
        for leaf in leaves([*value, *value.values()] if isinstance(value, dict) else [*value]):
            check_printable(state, leaf)
    elif isinstance(value, BaseException):
        note_reading(state, value)
    elif not (isinstance(value, (*PROXIES, np.generic, type, enum.Enum)) or kinds.is_constant(value)):
        refuse(
            f"a {type(value).__qualname__} is turned into text",
            "Format its attributes, or its __name__, instead.",
        )
