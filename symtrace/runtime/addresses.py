"""NumPy arrays over memory that is known by its address."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np


def array_at(
    address: int,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    dtype: np.dtype[Any],
    *,
    read_only: bool,
    owner: Any = None,
) -> np.ndarray[Any, Any]:
    """`owner` stays alive as long as the array does, and following `.base` leads to it."""
    interface = {
        "version": 3,
        "data": (address, read_only),
        "shape": tuple(shape),
        "strides": None if strides is None else tuple(strides),
        "typestr": dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=owner))
