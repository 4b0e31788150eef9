"""Which arguments a call may write to, going by NumPy's and SciPy's habits in naming parameters."""

from collections.abc import Callable
from typing import Any


def first_argument(*args: Any, **kwargs: Any) -> list[Any]:
    return [*args[:1]] or [*kwargs.values()]


def overwritten(names: tuple[str, ...], outputs: tuple[str, ...] = ()) -> Callable[..., list[Any]]:
    """For a function with these positional parameters, which stores results in its `outputs`."""

    def writes(*args: Any, **kwargs: Any) -> list[Any]:
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        allowed = any(key.startswith(("overwrite", "inplace")) and value for key, value in given.items())
        # With no signature to name it, a positional True could be such a flag.
        if allowed or (not names and any(arg is True for arg in args)):
            return [*args, *kwargs.values()]
        return [given.get(key) for key in outputs]

    return writes
