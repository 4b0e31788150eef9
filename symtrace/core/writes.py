"""Which arguments a call may write to, going by NumPy's and SciPy's habits in naming parameters."""

from collections.abc import Callable
from typing import Any

from symtrace import recorder
from symtrace.core.operands import ArrayProxy
from symtrace.ir.trees import leaves


def first_argument(*args: Any, **kwargs: Any) -> list[Any]:
    return [*args[:1]] or [*kwargs.values()]


def _is_read_only(value: Any) -> bool:
    return isinstance(value, ArrayProxy) and value._value.read_only


def unless_read_only(array: Any) -> list[Any]:
    """For a NumPy function that only may write. Given a read-only array, it copies or raises by itself."""
    return [] if _is_read_only(array) else [array]


def written_regardless(arguments: list[Any]) -> list[Any]:
    """For LAPACK's wrappers, which may write even to a read-only array."""
    if any(map(_is_read_only, leaves(arguments))):
        recorder.refuse(
            "a read-only array is given to a function that may overwrite its arguments", "Pass a copy."
        )
    return arguments


def overwrites_input(place: int) -> Callable[..., list[Any]]:
    """For a NumPy function that takes `overwrite_input` at this position."""

    def writes(*args: Any, **kwargs: Any) -> list[Any]:
        allowed = args[place] if len(args) > place else kwargs.get("overwrite_input")
        return unless_read_only(args[0] if args else kwargs.get("a")) if allowed else []

    return writes


def overwritten(names: tuple[str, ...], outputs: tuple[str, ...] = ()) -> Callable[..., list[Any]]:
    """For a function with these positional parameters, which stores results in its `outputs`."""

    def writes(*args: Any, **kwargs: Any) -> list[Any]:
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        allowed = any(key.startswith(("overwrite", "inplace")) and value for key, value in given.items())
        # With no signature to name it, a positional True could be such a flag.
        if allowed or (not names and any(arg is True for arg in args)):
            return written_regardless([*args, *kwargs.values()])
        return [given.get(key) for key in outputs]

    return writes
