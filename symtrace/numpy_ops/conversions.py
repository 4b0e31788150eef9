"""Between arrays and Python's own values, and questions about an array's memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.core.effects import AN_OBJECT
from symtrace.core.elementwise import storing_errors
from symtrace.core.operands import ArrayProxy, NoRule, is_array, probe, spec_of, with_shapes
from symtrace.core.table import core, define, defined_once, method, verified
from symtrace.cpython import module_of
from symtrace.ir.op import Aliasing, Op, Prediction, Raises
from symtrace.ir.spec import Spec
from symtrace.symbolic.scalars import is_number


def _scalar_of(value: Any, kind: type[np.generic]) -> Any:
    return kind(value)


@core(_scalar_of, name="scalar_of")
def scalar_of(value: Any, kind: type[np.generic]) -> Prediction:
    """`np.float32(value)` and the like, which make an array of an array."""
    dtype, shape = np.dtype(kind), () if is_number(value) else spec_of(value).shape
    if not shape:
        probe(kind, value)
    result = Spec.of(shape, dtype, scalar=not shape)
    may_be_itself = shape and is_array(value) and value.dtype == dtype
    return Prediction(result, Aliasing.MAYBE if may_be_itself else None, storing_errors(value, dtype))


def _from_list(items: Any, dtype: Any) -> Any:
    """`np.array(a_list, dtype)`, which checks its numbers where a cast would wrap them."""
    return np.array(items.tolist(), dtype)


def _strides(a: Any) -> Any:
    return a.strides


def _flag(a: Any, name: str) -> Any:
    return getattr(a.flags, name)


def _set_flat(a: Any, key: Any, value: Any) -> None:
    a.flat[key] = value


def _get_flat(a: Any, key: Any) -> Any:
    return a.flat[key]


def _construct(kind: type, *args: Any) -> Any:
    return kind(*args)


FROM_LIST = define("from_list", _from_list, lambda items, dtype: Spec.of(items.shape, np.dtype(dtype)))
TO_LIST = define("tolist", method("tolist"), lambda a: AN_OBJECT, raises=Raises.NEVER)
STRIDES = define("strides", _strides, lambda a: (int,) * a.ndim, raises=Raises.NEVER, sees_layout=True)
FLAG = define("flag", _flag, lambda a, name: bool, raises=Raises.NEVER, sees_layout=True)
GET_FLAT = define("get_flat", _get_flat)
SET_FLAT = define("set_flat", _set_flat, lambda *_: None, writes=lambda a, *_: [a])
CONSTRUCT = define("construct", _construct, lambda *_: AN_OBJECT, raises=Raises.NEVER, effect=True)


def _part(function: Callable[..., Any]) -> Callable[..., Prediction]:
    def rule(val: Any) -> Prediction:
        if not isinstance(val, ArrayProxy):
            raise NoRule
        result = with_shapes(probe(function, val), [val.shape])
        if result.scalar:
            return verified(result)
        if function is np.imag and val.dtype.kind != "c":
            return verified(result, read_only=True)
        return verified(result, Aliasing.UNKNOWN)  # a view, but of another dtype

    return rule


REAL, IMAG = (define(f.__name__, f, _part(f), raises=Raises.NEVER) for f in (np.real, np.imag))


@defined_once
def python_call_op(function: Callable[..., Any]) -> Op:
    """A pure function of Python numbers that has no symbolic form, run at each replay."""

    def rule(*args: Any, **kwargs: Any) -> Any:
        try:
            return with_shapes(probe(function, *args, **kwargs), [])
        except (ArithmeticError, ValueError):
            raise NoRule from None

    return define(f"{module_of(function)}.{function.__name__}", function, rule, parameters=())
