"""Ufuncs, Python's operators on arrays, and the other functions that work element by element."""

import operator
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from symtrace.core.operands import ArrayProxy, Miniature, NoRule, probe, shrunk, spec_of, with_shapes
from symtrace.core.shapes import broadcast, broadcast_into
from symtrace.core.table import core, define, method, op_for, takes_out
from symtrace.ir.details import Details
from symtrace.ir.op import Aliasing, Op, Prediction, Raises
from symtrace.ir.trees import leaves
from symtrace.symbolic.checking import known, within
from symtrace.symbolic.scalars import Sym, SymFloat, SymInt, is_number

_NO_BROADCAST_TO_OUT = "non-broadcastable output operand does not match the broadcast shape"


def elementwise(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Prediction:
    """The prediction for `function`, which broadcasts `args`, `where=` and `out=` together."""
    if not any(isinstance(arg, (ArrayProxy, np.generic)) for arg in args):
        for arg in args:
            spec_of(arg)  # with no array to take a dtype from, an int's dtype depends on its size
    masks = {"where": shrunk(kwargs["where"])} if "where" in kwargs else {}
    example = probe(function, *map(shrunk, args), **kwargs | masks)
    operands = [*args, kwargs.get("where", True)]
    shapes = [() if is_number(operand) or operand is None else spec_of(operand).shape for operand in operands]
    outs = [out for out in leaves(kwargs.get("out")) if isinstance(out, ArrayProxy)]
    if outs:
        if len(outs) != len(leaves(example)):
            raise NoRule
        stretched = [
            broadcast_into(shape, out.shape, _NO_BROADCAST_TO_OUT) for out in outs for shape in shapes
        ]
        results = tuple(outs) if isinstance(example, tuple) else outs[0]
    else:
        shape, stretched = broadcast(*shapes)
        results = with_shapes(example, [shape] * len(leaves(example)))
    details = Details(
        tuple(None if is_number(arg) else axes for arg, axes in zip(args, stretched, strict=False))
    )
    raises = Raises.BY_DATA if len(outs) > 1 else conversion_errors(args, example)
    return Prediction(results, raises=raises, details=details)


def conversion_errors(values: Sequence[Any], example: Any) -> Raises:
    """Whether a symbolic int among `values` could be too large for the dtypes around it."""
    ints = [value for value in values if isinstance(value, SymInt)]
    if ints:
        dtypes = [item.dtype for item in (*values, *leaves(example)) if hasattr(item, "dtype")]
        ranges = [np.iinfo(dtype) for dtype in (*dtypes, np.dtype(np.int64)) if dtype.kind in "iu"]
        if not all(within(value, limits.min, limits.max) for value in ints for limits in ranges):
            return Raises.BY_SCALARS
    return Raises.NEVER


def storing_errors(value: Any, dtype: np.dtype[Any]) -> Raises:
    """Whether putting `value` into an array of this dtype can raise, as NaN into integers does."""
    if isinstance(value, (list, tuple)):
        return Raises.BY_DATA
    if isinstance(value, ArrayProxy):
        checked = value._value.scalar and dtype.kind in "iu" and not np.can_cast(value.dtype, dtype)
        return Raises.BY_DATA if checked or (value.dtype.kind == "c" and dtype.kind != "c") else Raises.NEVER
    if isinstance(value, SymFloat) and dtype.kind in "iu":
        return Raises.BY_SCALARS
    return conversion_errors([value], np.empty(0, dtype))


def _unless_exponent_decides(power: Callable[..., Any], base: Any, exponent: Any, **options: Any) -> None:
    """`**` has shortcuts with dtypes of their own, and a negative power fails only if there is an integer."""
    if isinstance(exponent, Sym) or (isinstance(exponent, ArrayProxy) and not exponent.ndim):
        trials = [_like(exponent, value) for value in (1, 2, 3)]
    else:
        trials = [shrunk(exponent)]
    try:
        dtypes = {probe(power, shrunk(base), trial, **options).dtype for trial in trials}
    except ValueError:
        raise NoRule from None
    if len(dtypes) > 1:
        raise NoRule


def _like(number: Any, value: int) -> Any:
    return number.python_type(value) if isinstance(number, Sym) else Miniature.of(number, fill=value)


def _ufunc_rule(function: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    @takes_out
    def rule(*args: Any, **kwargs: Any) -> Prediction:
        if len(args) != ufunc.nin:
            raise NoRule
        if ufunc is np.power:
            _unless_exponent_decides(function, *args, **kwargs)
        prediction = elementwise(function, args, kwargs)
        if ufunc is np.power and prediction.results.dtype.kind == "i":
            exponent = args[1]
            if not (known(exponent >= 0) if is_number(exponent) else spec_of(exponent).dtype.kind in "bu"):
                return Prediction(prediction.results, raises=Raises.BY_DATA, details=prediction.details)
        return prediction

    return rule


def ufunc_name(ufunc: np.ufunc) -> str | None:
    """Its public name, or None for a ufunc from elsewhere, which may do anything."""
    if getattr(np, ufunc.__name__, None) is ufunc:
        return str(ufunc.__name__)
    special = vars(sys.modules["scipy.special"]) if "scipy.special" in sys.modules else {}
    names = [name for name, value in special.items() if value is ufunc and not name.startswith("_")]
    return f"scipy.special.{ufunc.__name__ if ufunc.__name__ in names else names[0]}" if names else None


def ufunc_op(ufunc: np.ufunc) -> Op | None:
    op = op_for(ufunc)
    if op is None and (name := ufunc_name(ufunc)) is not None:
        parameters = (*"xyzuvwabcd"[: ufunc.nin], "out") if ufunc.nout == 1 else ()
        rule = _ufunc_rule(ufunc, ufunc) if ufunc.signature is None else None
        op = define(name, ufunc, rule, ufunc=ufunc, parameters=parameters)
    return op


for _ufunc in vars(np).values():
    if isinstance(_ufunc, np.ufunc) and _ufunc.signature is None:
        ufunc_op(_ufunc)


def _operator(name: str, template: str, ufunc: np.ufunc) -> Op:
    """An operator is kept as one: on NumPy scalars, and for `**`, it is not quite its ufunc."""
    function = getattr(operator, f"__{name}__")
    rule = _ufunc_rule(function, ufunc)
    return define(
        ufunc.__name__, function, rule, ufunc=ufunc, template=template, variant="operator", parameters=()
    )


OPERATORS = {
    name: _operator(name, template, ufunc)
    for name, template, ufunc in (
        ("add", "{} + {}", np.add),
        ("sub", "{} - {}", np.subtract),
        ("mul", "{} * {}", np.multiply),
        ("truediv", "{} / {}", np.divide),
        ("floordiv", "{} // {}", np.floor_divide),
        ("mod", "{} % {}", np.remainder),
        ("pow", "{} ** {}", np.power),
        ("and", "{} & {}", np.bitwise_and),
        ("or", "{} | {}", np.bitwise_or),
        ("xor", "{} ^ {}", np.bitwise_xor),
        ("lshift", "{} << {}", np.left_shift),
        ("rshift", "{} >> {}", np.right_shift),
        ("eq", "{} == {}", np.equal),
        ("ne", "{} != {}", np.not_equal),
        ("lt", "{} < {}", np.less),
        ("le", "{} <= {}", np.less_equal),
        ("gt", "{} > {}", np.greater),
        ("ge", "{} >= {}", np.greater_equal),
        ("neg", "-{}", np.negative),
        ("pos", "+{}", np.positive),
        ("abs", "abs({})", np.absolute),
        ("invert", "~{}", np.invert),
    )
}


def _power_in_place(base: Any, exponent: Any, out: Any) -> Any:
    """`out **= exponent`, where `base` is `out`."""
    out **= exponent
    return out


POWER_IN_PLACE = define(
    "power", _power_in_place, _ufunc_rule(_power_in_place, np.power), ufunc=np.power, variant="in place"
)


@core(np.where)
def where(condition: Any, x: Any, y: Any, /) -> Prediction:
    return elementwise(np.where, (condition, x, y), {})


def _conversion(function: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Prediction:
    if len(args) > 2 or kwargs.get("casting") == "same_value":
        raise NoRule
    found = spec_of(x)
    result = with_shapes(probe(function, x, *args, **kwargs), [found.shape])
    may_be_itself = not kwargs.get("copy", True) and result.dtype == found.dtype and not result.scalar
    return Prediction(result, Aliasing.MAYBE if may_be_itself else Aliasing.FRESH)


for _name, _function, _variant in (
    ("astype", method("astype"), ""),
    ("astype", np.astype, "function"),
    ("copy", np.copy, ""),
    ("copy", method("copy"), "method"),
):
    define(_name, _function, partial(_conversion, _function), raises=Raises.NEVER, variant=_variant)


@cache
def loop_of(ufunc: np.ufunc, given: tuple[Any, ...], dtype: Any = None) -> tuple[np.dtype[Any], ...]:
    """Those of the operands, then of the results. A Python number is `given` as its type."""
    options: Any = (
        {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout}
    )
    return tuple(ufunc.resolve_dtypes(given + (None,) * ufunc.nout, casting="unsafe", **options))
