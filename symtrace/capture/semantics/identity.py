"""What `is` answers in traced code, and the guards that keep the answer true."""

from typing import Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.proxies.sequences import LazyList
from symtrace.capture.proxies.text import SymText
from symtrace.capture.state import device_queries, nans
from symtrace.capture.state.dicts import OutsideDict, current
from symtrace.capture.state.loading import State
from symtrace.core.effects import IS
from symtrace.core.table import apply
from symtrace.errors import UndecidableError
from symtrace.ir import checks
from symtrace.ir.paths import Path
from symtrace.recorder import refuse
from symtrace.symbolic.scalars import Sym, SymBool, plain

_SMALL_INTS = range(-5, 257)  # CPython keeps one object for each


def identical(state: State, a: Any, b: Any) -> bool:
    """`a is b`."""
    a, b = current(a), current(b)
    if id(a) in state.mirrors or isinstance(a, (LazyList, OutsideDict)):
        state.identity_matters = state.identity_matters or apparent_type(a) is apparent_type(b)
    if a in state.sentinels and b in state.sentinels:
        state.sentinels.compares_infinities |= not checks.is_nan(a)
        return a is b
    if a is b or apparent_type(a) is not apparent_type(b):
        return a is b
    if any(map(state.doubles.is_copy, (a, b, *state.origins.options(a), *state.origins.options(b)))):
        refuse("`is` compares what a branch or loop gives, which may be an object from before", "Use ==.")
    if state.origins.of(a) or state.origins.of(b):
        return bool(state.origins.identity(a) == state.origins.identity(b))
    if id(a) in state.rebuilt and id(b) in state.rebuilt:
        first, second = state.rebuilt[id(a)], state.rebuilt[id(b)]
        return _guard_identity(state, first.path, second.path, first.original is second.original)
    if not (isinstance(a, SymArray) and isinstance(b, SymArray)):
        nans.rule_out_one_nan(state, a, b)
    if checks.is_nan(a) or checks.is_nan(b):
        return False
    if isinstance(a, Sym) or isinstance(b, Sym):
        if isinstance(a, (bool, SymBool)) or a != b:
            return isinstance(a, (bool, SymBool)) and bool(a == b)
        if apparent_type(a) is int and plain(a) in _SMALL_INTS:
            return True
        for number in (a, b):
            nans.pin_if_input(state, number)
        refuse("`is` compares two equal numbers, which Python leaves unspecified", "Use ==.")
    if state.may_have_carried() and (
        (isinstance(a, tuple) and len(a) == len(b)) or issubclass(apparent_type(a), np.number)
    ):
        what = "tuples" if isinstance(a, tuple) else "NumPy scalars"
        refuse(
            f"`is` compares two {what} that a branch or loop may have carried", "Use ==.", UndecidableError
        )
    if isinstance(a, SymArray) and isinstance(b, SymArray):
        return _same_array(state, a, b)
    if isinstance(a, (SymArray, SymText)) or isinstance(b, (SymArray, SymText)):
        return bool(apply(IS, a, b)) if apparent_type(a) is np.bool_ else False
    if (
        type(a) in (int, float, complex, str, bytes, tuple)
        and kinds.is_constant((a, b))
        and checks.same_constant(a, b)
    ):
        refuse(
            f"`is` compares two equal values of type {type(a).__name__}, which Python leaves unspecified",
            "Use ==.",
        )
    return any(isinstance(lazy, LazyList) and lazy.items is other for lazy, other in ((a, b), (b, a)))


def _guard_identity(state: State, first: Path, second: Path, same: bool) -> bool:
    state.guard(
        (checks.is_object if same else checks.is_not_object)(first, second), kind="alias", reason="is"
    )
    return same


def _same_array(state: State, a: SymArray, b: SymArray) -> bool:
    tracer, first, second = state.tracer, a._value, b._value
    if (a.dtype, a.ndim) != (b.dtype, b.ndim):
        return False
    if first in tracer.inputs and first is second:  # one of them is `np.asarray` of the other
        return not any(device_queries.foreign_array(state, array) is not None for array in (a, b))
    if first in tracer.inputs and second in tracer.inputs:
        examples = tracer.evaluator.examples
        same = first in examples and examples[first] is examples.get(second)
        return _guard_identity(state, tracer.inputs[first], tracer.inputs[second], same)
    from_outside = all(any(buffer.outside for buffer in value.buffers) for value in (first, second))
    may_be = from_outside or not set(first.buffers).isdisjoint(second.buffers) or apparent_type(a) is np.bool_
    # Until its loop has been traced, a carried array's buffers are not known.
    return (may_be or state.env.region_depth > 0) and bool(apply(IS, a, b))
