"""Refusals of arrays that no graph can hold, and the remedy for a function that no trace can follow."""

import sys
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from symtrace.core.custom import registered
from symtrace.recorder import is_users_file, refuse


def refuse_dtype(dtype: np.dtype[Any], what: str) -> NoReturn:
    kinds = {
        "O": "object",
        "U": "string",
        "S": "string",
        "T": "string",
        "V": "structured",
        "M": "datetime",
        "m": "timedelta",
    }
    refuse(
        f"{what} has the {kinds.get(dtype.kind, 'unknown')} dtype {str(dtype)!r}, which cannot be traced",
        "Only bool, integer, float and complex arrays can. Convert it, or keep it out of the trace.",
    )


def refuse_subclass(kind: type, what: str) -> NoReturn:
    refuse(
        f"{what} is a {kind.__module__}.{kind.__qualname__}, an ndarray subclass with behaviour of its own",
        "Pass np.asarray(...) of it if plain array behaviour is what you mean.",
    )


def custom_op_remedy(function: Any, label: str) -> str:
    """Advice that ends in a line which works when pasted into the module that makes the call."""
    name = str(getattr(function, "__name__", label))
    module, spelling = _spelling(function, name, label)
    while registered(name) is not None:
        name = f"{name}_"
    advice = "If its result depends only on its arguments, make it an op, once, before tracing:"
    needs = f"import {module}; " if module else ""
    return f'{advice}\n  {needs}st.custom_op("{name}")({spelling})'


def _spelling(function: Any, name: str, label: str) -> tuple[str, str]:
    """A module to import, if one is needed, and an expression for the function.

    Its `__module__` is no guide: compiled functions often have none, or a private one.
    """
    frame = sys._getframe()
    while not is_users_file(frame.f_code.co_filename) and frame.f_back is not None:
        frame = frame.f_back
    names = frame.f_globals
    homes = [
        (path, module)
        for path, module in sys.modules.copy().items()
        if issubclass(type(module), ModuleType) and vars(module).get(name) is function
    ]
    homes.sort(key=lambda home: (home[0] == "__main__" or "._" in f".{home[0]}", len(home[0])))
    for alias, value in names.items():
        if value is function:
            return "", alias
        if any(value is module for _, module in homes):
            return "", f"{alias}.{name}"
    for path, _ in homes:
        package = path.partition(".")[0]
        if names.get(package) is sys.modules.get(package):
            return "", f"{path}.{name}"
    return (homes[0][0], f"{homes[0][0]}.{name}") if homes else ("", label)
