"""Conversions, `min`, `max`, `sum`, `math` and `cmath`, which keep a number symbolic."""

import cmath
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.control.explicit_loops import trace_fori
from symtrace.capture.models.folds import fold, is_loop
from symtrace.capture.models.table import MODELS, models, unboxed
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.iterators import Counted, short_count
from symtrace.capture.proxies.proxies import apparent_type, as_python, is_symbolic
from symtrace.capture.semantics import coercions, protocols
from symtrace.capture.semantics.attributes import converted_by, special_method
from symtrace.capture.state.loading import State
from symtrace.capture.state.outside import ABSENT
from symtrace.capture.state.run_time_lists import RunTimeList
from symtrace.core.table import apply
from symtrace.cpython import SUM_COMPENSATES, module_of
from symtrace.ir.trees import leaves, map_leaves
from symtrace.numpy_ops.conversions import python_call_op
from symtrace.recorder import refuse, user_line
from symtrace.symbolic import scalars
from symtrace.symbolic.checking import require
from symtrace.symbolic.operations import MATH
from symtrace.symbolic.scalars import Sym, is_number, number_type


def _converter(kind: type, convert: Callable[..., Any], *method_names: str) -> None:
    @models(kind)
    def model(state: State, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            if isinstance(args[0], SymArray):
                return args[0].symbolic_number(kind)
            for name in method_names:
                if (number := converted_by(state, args[0], name)) is not ABSENT:
                    return model(state, number)
        if kind is int and len(args) == 2:
            return int(as_python(args[0]), args[1])
        if kind is complex and any(
            isinstance(arg, SymArray) and hasattr(apparent_type(arg), "__complex__") for arg in args
        ):
            refuse("complex() is given an array or a complex NumPy value as one part", "Write `a + 1j * b`.")
        args = tuple(
            arg.symbolic_number(float) if isinstance(arg, SymArray) else as_python(arg) for arg in args
        )
        if args and not kwargs and all(map(is_number, args)):
            return unboxed(convert(*args))
        return kind(*args, **kwargs)


_converter(int, scalars.to_int, "__int__", "__index__")
_converter(float, scalars.to_float, "__float__", "__index__")
_converter(complex, scalars.to_complex, "__complex__", "__float__")


@models(operator.index)
def _index(state: State, value: Any, /) -> Any:
    own = converted_by(state, value, "__index__")
    return unboxed(scalars.as_index(value if own is ABSENT else own))


@models(round)
def _round(state: State, number: Any, ndigits: Any = None) -> Any:
    if method := special_method(state, number, "__round__"):
        return state.tracer.call(method, *[ndigits][: ndigits is not None])
    if is_number(number) and isinstance(ndigits, Sym):
        return scalars.wrap(scalars.expr_of(number), ndigits.env).__round__(ndigits)
    return round(number, ndigits)


@models(divmod)
def _divmod(state: State, a: Any, b: Any, /) -> Any:
    for receiver, name, other in ((a, "__divmod__", b), (b, "__rdivmod__", a)):
        method = None if isinstance(a, (SymArray, np.generic)) else special_method(state, receiver, name)
        if method and (result := state.tracer.call(method, other)) is not NotImplemented:
            return result
    return state.tracer.adopt(divmod(a, b))


@models(pow)
def _pow(state: State, base: Any, exp: Any, mod: Any = None) -> Any:
    return protocols.binary(state, base, exp, "pow") if mod is None else _at_replay(pow, base, exp, mod)


def _at_replay(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if is_symbolic((args, kwargs)):
        return apply(python_call_op(function), *args, **kwargs)
    return function(*args, **kwargs)


def _is_long_array(values: Any, dtypes: str) -> bool:
    """Whether it is an array of these kinds, with rows that had better not be taken one by one."""
    if not isinstance(values, SymArray) or not values.ndim or values.dtype.kind not in dtypes:
        return False
    return short_count(Counted(0, values.shape[0], 1)) is None


def _extremum(pick: Callable[..., Any]) -> None:
    beats = "lt" if pick is min else "gt"

    def step(state: State, key: Any, so_far: Any, item: Any) -> tuple[Any, ...]:
        """The best item so far, followed by its key if that is another thing."""
        new = (item,) if key is None else (item, state.tracer.call(key, item))
        if so_far is UNBOUND:
            return new
        best = so_far[0]
        if key is None and is_number(best) and is_number(item):
            return (scalars.extremum(pick, best, item),)
        better = protocols.binary(state, new[-1], so_far[-1], beats)
        alike = apparent_type(item) is apparent_type(best) and issubclass(apparent_type(item), np.number)
        if key is None and alike and isinstance(better, SymArray):
            return (state.tracer.call(np.where, better, item, best)[()],)
        return new if coercions.truth(state, better) else so_far

    @models(pick)
    def model(state: State, *args: Any, key: Any = None, **default: Any) -> Any:
        is_plain = len(args) == 1 and key is None and not default
        if is_plain and _is_long_array(x := args[0], "biuf") and x.ndim == 1 and require(x.shape[0] > 0):
            # A NaN never beats the first item, and nothing beats a first item that is one.
            rivals = state.tracer.call(np.where, protocols.binary(state, x, x[0], beats), x, x[0])
            return getattr(rivals, pick.__name__)()
        if (
            is_plain
            and isinstance(args[0], RunTimeList)
            and (found := args[0].of_scalars(pick.__name__)) is not None
        ):
            return found
        if len(args) == 1 and default.keys() <= {"default"} and is_loop(state, args[0]):
            pair = fold(state, pick, args[0], UNBOUND, functools.partial(step, state, key))
            return pick((), **default) if pair is UNBOUND else pair[0]
        if not args or (default and len(args) != 1) or default.keys() - {"default"}:
            return pick(*args, **default)
        items = coercions.iterable(state, args[0]) if len(args) == 1 else args
        pair = functools.reduce(functools.partial(step, state, key), items, UNBOUND)
        return pick((), **default) if pair is UNBOUND else pair[0]


_extremum(min)
_extremum(max)


@models(sum)
def _sum(state: State, values: Any, /, start: Any = 0) -> Any:
    if is_number(start) and _is_long_array(values, "biufc"):
        if not (count := values.shape[0]) > 0:
            return start
        return trace_fori(state, 1, count, lambda i, total: total + values[i], start + values[0])
    if not isinstance(start, (str, bytes)) and is_loop(state, values):
        return _long_sum(state, values, start)
    items = iter(coercions.iterable(state, values))
    if isinstance(start, (str, bytes)):
        return sum((), start)
    if is_number(start):  # Only numbers may wait to be added: making an item may change an earlier one.
        numbers = []
        for item in items:
            if not is_number(item):
                items = itertools.chain([item], items)
                break
            numbers.append(item)
        is_inexact = {float, complex} & set(map(number_type, (start, *numbers)))
        if not is_symbolic((start, numbers)) or (SUM_COMPENSATES and len(numbers) > 1 and is_inexact):
            start = _at_replay(sum, numbers, start)
        else:
            items = itertools.chain(numbers, items)
    return functools.reduce(lambda total, item: protocols.binary(state, total, item, "add"), items, start)


def _long_sum(state: State, values: Any, start: Any) -> Any:
    plan, site = state.tracer.plan, ("sum", user_line(), *state.tracer.callers())
    if site in plan.lists:
        values = state.tracer.call(list, values)
        if not isinstance(values, RunTimeList):
            return _sum(state, values, start)
        if type(start) not in (int, float) or (values and (start := values.of_scalars("sum", start)) is None):
            values.give_up("is summed, with floats among other things")
        return start

    def add(total: Any, item: Any) -> Any:
        result = protocols.binary(state, total, item, "add")
        if SUM_COMPENSATES and number_type(result) in (float, complex):
            plan.lists[site] = True
            plan.restart()
        return result

    return fold(state, sum, values, start, add)


@models(math.prod)
def _prod(state: State, values: Any, /, *, start: Any = 1) -> Any:
    items = coercions.iterable(state, values)
    return functools.reduce(lambda total, item: protocols.binary(state, total, item, "mul"), items, start)


# Machine code has no form for these. As a node, such a call leaves the rest of its loop compiled.
_OF_PYTHONS_OWN = ("hypot", "gamma", "lgamma", "asinh", "acosh", "atanh", "degrees", "radians", "remainder")


def _math_function(function: Callable[..., Any]) -> None:
    name, is_real = function.__name__, module_of(function) == "math"
    takes_ints = name in ("gcd", "lcm", "comb", "perm", "factorial", "isqrt")

    @models(function)
    def model(state: State, *args: Any, **kwargs: Any) -> Any:
        def number(value: Any) -> Any:
            if (own := converted_by(state, value, "__index__" if takes_ints else "__float__")) is not ABSENT:
                return own
            if isinstance(value, np.generic) and is_symbolic(args):
                return value.item()
            if not isinstance(value, SymArray):
                return unboxed(value)
            if takes_ints:
                return value.symbolic_index()
            return value.symbolic_number(float if is_real else complex)

        if name in ("floor", "ceil", "trunc") and len(args) == 1:
            method = special_method(state, args[0], f"__{name}__")
            return state.tracer.call(method) if method else unboxed(function(*args))
        if name == "fsum":  # Making an item may change an earlier one.
            args = tuple(list(map(number, coercions.iterable(state, arg))) for arg in args)
        if name in ("dist", "sumprod"):
            args = tuple(list(coercions.iterable(state, arg)) for arg in args)
        if name == "sumprod" and any(
            issubclass(apparent_type(item), (np.generic, np.ndarray)) for item in leaves(args)
        ):
            refuse("math.sumprod is given NumPy values, which keep their types", "Use np.dot.")
        if name == "ldexp" and len(args) == 2 and isinstance(args[1], (SymArray, np.generic)):
            raise TypeError("Expected an int as second argument to ldexp.")
        args, kwargs = map_leaves(number, (args, kwargs))
        if is_real and not kwargs and all(map(is_number, args)):
            if name in ("gcd", "lcm") and len(args) > 2:
                return functools.reduce(lambda a, b: scalars.math_call(name, a, b), args)
            if (name, len(args)) in MATH and not (
                name in _OF_PYTHONS_OWN and state.tracer.plan.nesting and state.tracer.may_change_objects
            ):
                return scalars.math_call(name, *args)
        return _at_replay(function, *args, **kwargs)


for _function in (*vars(math).values(), *vars(cmath).values()):
    if type(_function) is types.BuiltinFunctionType and id(_function) not in MODELS:
        _math_function(_function)
