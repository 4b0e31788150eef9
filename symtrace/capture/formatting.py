"""Turns what traced code holds into text, or refuses where that text could differ at a replay."""

import enum
import string
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.attributes import special_method
from symtrace.capture.lookups import find_in_class
from symtrace.capture.messages import note_reading
from symtrace.capture.state import State
from symtrace.frontend.proxies import STAND_INS, as_python
from symtrace.frontend.sequences import LazyList
from symtrace.frontend.text import make_text
from symtrace.ir import checks
from symtrace.ir.trees import leaves
from symtrace.recorder import refuse


def text(state: State, function: Callable[..., str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`str`, `repr`, `format` and the like."""
    if function in (str, repr, ascii, format) and args and state.is_users(type(args[0])):
        subject, *rest = args
        names = {str: ["__str__", "__repr__"], format: ["__format__", "__str__", "__repr__"]}.get(
            function, ["__repr__"]
        )
        for name in names:
            if method := special_method(state, subject, name):
                result = state.tracer.call(method, *((rest or [""]) if name == "__format__" else ()))
                return (
                    as_python(result).encode("ascii", "backslashreplace").decode()
                    if function is ascii
                    else result
                )
            if any(rest) or find_in_class(name, None, type(subject)) is not vars(object)[name]:
                break
    for leaf in leaves((args, kwargs)):
        check_printable(state, leaf)
        if isinstance(leaf, defaultdict):
            refuse("a defaultdict is turned into text", "Format dict(...) of it.")
        if (
            function is str.format
            and isinstance(leaf, (type, enum.Enum))
            and _reads_attributes(as_python(args[0]))
        ):
            refuse(f"a format string reads an attribute of {checks.name_of(leaf)}", "Use an f-string.")
    return make_text(function, args, kwargs)


def _reads_attributes(template: str) -> bool:
    return any("." in (field or "") for _, field, _, _ in string.Formatter().parse(template))


def check_printable(state: State, value: Any) -> None:
    """The text of most objects holds an address, or state that no guard covers."""
    if isinstance(value, LazyList) and (value.items is not None or value.first_array() is None):
        check_printable(state, value.as_python())
    elif isinstance(value, (set, frozenset, *kinds.CONTAINERS)):
        for leaf in leaves([*value, *value.values()] if isinstance(value, dict) else [*value]):
            check_printable(state, leaf)
    elif isinstance(value, BaseException):
        note_reading(state, value)
    elif not (isinstance(value, (*STAND_INS, np.generic, type, enum.Enum)) or kinds.is_constant(value)):
        refuse(
            f"a {type(value).__qualname__} is turned into text",
            "Format its attributes, or its __name__, instead.",
        )
