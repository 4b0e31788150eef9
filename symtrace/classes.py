"""Who made a class. Its `__module__` alone does not say: under a bare `exec` that is "builtins"."""

import sys
from typing import Any

from symtrace.cpython import module_of
from symtrace.recorder import is_users_file

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def has_compiled_flags(cls: type) -> bool:
    return bool(not cls.__flags__ & _HEAP_TYPE or cls.__flags__ & _IMMUTABLE_TYPE)


def is_within(module: str, *packages: str) -> bool:
    """Whether it is one of them or a part of one, and not just named like one."""
    return module.startswith(packages) and any(f"{module}.".startswith(f"{name}.") for name in packages)


def is_standard(cls: type) -> bool:
    """Whether it is the standard library's."""
    if module_of(cls) not in sys.stdlib_module_names:
        return False
    if has_compiled_flags(cls):
        return True
    names = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    return names.get(cls.__qualname__) is cls and not (
        (file := names.get("__file__")) and is_users_file(file)
    )


def is_builtin(cls: type) -> bool:
    return cls.__module__ == "builtins" and is_standard(cls)


def builtin_base(cls: type) -> Any:
    return next(filter(is_builtin, cls.__mro__))
