"""The functions that work element by element and are no ufuncs."""

from typing import Any

import numpy as np

from symtrace.backends.array_api.adapters.standard import POSITIVE
from symtrace.backends.array_api.lowerings.table import Call, lowers
from symtrace.libraries import is_foreign


@lowers("where")
def where(c: Call, condition: Any, x: Any, y: Any, /) -> Any:
    # Here NumPy wraps a Python int that does not fit, as a cast does.
    x, y = (np.array(v) if type(v) is int else v for v in (x, y))
    return c.xp.where(c.array(condition, bool), c.operand(x), c.operand(y))


@lowers("real")
def real(c: Call, val: Any) -> Any:
    return c.xp.real(c.array(val)) if c.adapter.dtype(val).kind == "c" else c.array(val)


@lowers("imag")
def imag(c: Call, val: Any) -> Any:
    return (c.xp.imag if c.adapter.dtype(val).kind == "c" else c.xp.zeros_like)(c.array(val))


@lowers("i0", special=True, real=True)
def i0(c: Call, x: Any) -> Any:
    return c.adapter.special["i0"](c.operand(x))


@lowers("check")
def check(c: Call, x: Any, holds: Any, error: type[Exception], message: str) -> Any:
    def test(flags: Any) -> None:
        if not np.all(flags):
            raise error(message)

    if not is_foreign(holds):
        test(holds)
        return x
    passed = c.adapter.require(c.array(c.xp.all(holds), np.int8), test, POSITIVE)
    return c.xp.where(passed > 0, c.array(x), c.like(0, x))  # A lazy check needs a user.


@lowers("item")
def item(c: Call, a: Any) -> Any:
    return c.adapter.read(a).item()


@lowers("tolist")
def tolist(c: Call, a: Any) -> Any:
    return c.adapter.read(a).tolist()
