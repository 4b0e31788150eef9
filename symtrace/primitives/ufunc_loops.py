"""Which dtypes NumPy computes a ufunc in, for those who must cast its operands themselves."""

from functools import cache
from typing import Any

import numpy as np


@cache
def loop_of(ufunc: np.ufunc, given: tuple[Any, ...], dtype: Any = None) -> tuple[np.dtype[Any], ...]:
    """Those of the operands, then of the results. A Python number is `given` as its type."""
    options: Any = (
        {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout}
    )
    return tuple(ufunc.resolve_dtypes(given + (None,) * ufunc.nout, casting="unsafe", **options))
