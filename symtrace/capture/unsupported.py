"""Refusals of arrays that no graph can hold."""

from typing import Any, NoReturn

import numpy as np

from symtrace.recorder import refuse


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
