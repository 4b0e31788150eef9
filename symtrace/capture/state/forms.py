"""The values of variables where ways meet, and the arrays and numbers that a region passes for them.

A region's results have one type each, but a variable may be a Python float on one way and a NumPy scalar,
None or unbound on another. It is then passed as one value of each form, with a number that says which counts.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.bytecode.flow import NoRegion
from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.recording.plan import Goal
from symtrace.core import effects
from symtrace.core.operands import ArrayProxy, is_array
from symtrace.core.shapes import larger, product
from symtrace.core.table import apply
from symtrace.ir.program import OBJECT
from symtrace.ir.spec import dtype_key
from symtrace.ir.trees import is_named_tuple
from symtrace.numpy_ops.creation import FILLER
from symtrace.recorder import user_line
from symtrace.symbolic.arithmetic import is_total
from symtrace.symbolic.checking import known, negated, require
from symtrace.symbolic.expressions import NO_VALUE, TRUE, evaluate, symbols_of
from symtrace.symbolic.scalars import Sym, expr_of, is_number, number_type, select
from symtrace.symbolic.symbols import MAX_SIZE, Role

if TYPE_CHECKING:
    from symtrace.capture.state.loading import State

_MAX_FORMS = 6
_VAST_COUNT = 2**29  # stands for a count from the data, which no guard can bound ahead

Frame = dict[Any, Any]  # variables by name, and the stack by depth


@dataclass(eq=False)
class Choice:
    """One of several values of different forms. Exactly one of the conditions holds."""

    options: list[tuple[Any, Any]]


@dataclass(eq=False)
class Dead:
    """A value that nothing will read, so that any other may take its place."""

    value: Any


def options_of(value: Any) -> list[tuple[Any, Any]]:
    return value.options if type(value) is Choice else [(True, value)]


def either(condition: Any, first: Any, second: Any) -> Any:
    """For values that have no form in common."""
    if type(second) is Dead or known(condition):
        return first
    ways = (condition, first), (negated(condition), second)
    return Choice([(way & holds, option) for way, value in ways for holds, option in options_of(value)])


def decided(value: Any, name: str | None = None) -> Any:
    """A plain value, under a guard on which it is."""
    if type(value) is not Choice:
        return UNBOUND if type(value) is Dead else value
    *others, (_, last) = value.options
    reason = f"the type of {f'`{name}`' if name else 'a result'} depends on the iterations and branches taken"
    ways = (option for holds, option in others if (holds.pin(reason) if isinstance(holds, Sym) else holds))
    return next(ways, last)


def settled(value: Choice) -> Any:
    """What leaves the trace for it: a plain value if the inputs say which, or else a Choice of bound ones."""
    conditions = (holds for holds, _ in value.options if isinstance(holds, Sym))
    if not any(holds.env and holds.env.is_run_time(holds.expr) for holds in conditions):
        return decided(value)
    if any(option is UNBOUND and not require(negated(holds)) for holds, option in value.options):
        return UNBOUND
    return Choice([(holds, option) for holds, option in value.options if option is not UNBOUND])


def form_of(value: Any) -> Hashable:
    """Values of one form differ only in their arrays' sizes and contents, and their numbers."""
    if isinstance(value, ArrayProxy):
        return dtype_key(value.dtype), value.ndim, value._value.scalar, value._value.read_only
    if isinstance(value, (np.number, np.bool_)):
        return dtype_key(value.dtype), 0, True, False
    if is_number(value):
        return number_type(value), getattr(value, "boxed", False)
    if type(value) is tuple or is_named_tuple(value):
        return type(value), *map(form_of, tuple.__iter__(value))
    return value if type(value) is str else id(value)


def forms_of(value: Any) -> dict[Hashable, Any]:
    return {} if type(value) is Dead else {form_of(option): option for _, option in options_of(value)}


def is_item(value: Any) -> bool:
    return isinstance(value, (ArrayProxy, np.number, np.bool_)) or is_number(value)


def _parts(value: Any) -> Iterator[Any]:
    if type(value) is tuple or is_named_tuple(value):
        for part in tuple.__iter__(value):
            yield from _parts(part)
    else:
        yield value


def shared_parts(a: Any, b: Any) -> set[int]:
    """The ids of the objects that both hold, which neither side of a branch can have made."""
    first, second = (set(map(id, _parts(tuple(forms_of(value).values())))) for value in (a, b))
    return first & second


def _rebuilt(like: Any, items: Iterator[Any]) -> Any:
    if type(like) is tuple or is_named_tuple(like):
        return tuple.__new__(type(like), [_rebuilt(part, items) for part in tuple.__iter__(like)])
    return next(items) if is_item(like) else like


class Layout:
    """How one variable passes through a region, given the values that it can have."""

    def __init__(self, state: State, name: Any, values: Sequence[Any], older: Collection[int] = ()) -> None:
        """`older` are the ids of objects that are known to exist outside the region."""
        self._tracer = state.tracer
        self.forms = {form: option for value in values for form, option in forms_of(value).items()}
        subject = f"`{name}`" if isinstance(name, str) and name.isidentifier() else "a value"
        if len(self.forms) > _MAX_FORMS:
            raise NoRegion(f"{subject} keeps changing its type", user_line())
        for part in _parts(tuple(self.forms.values())):
            if isinstance(part, ArrayProxy) and part._value.read_only:
                raise NoRegion(f"{subject} is a read-only array that varies", user_line())
            is_lasting = any(id(part) in ids for ids in (older, state.unique, state.outside))
            if not (is_item(part) or part is UNBOUND or is_lasting or kinds.is_constant(part)):
                raise NoRegion(f"{subject} is a {apparent_type(part).__name__} that varies", user_line())
        self.is_tagged = len(self.forms) > 1

    def examples(self) -> list[Any]:
        """An array or number like each of those that `packed` gives."""
        return [0] * self.is_tagged + [part for part in _parts(tuple(self.forms.values())) if is_item(part)]

    def plain_examples(self) -> list[Any]:
        """A constant of each form that has no arrays."""
        found = []
        for like in self.forms.values():
            items = [part for part in _parts(like) if is_item(part)]
            if not any(map(is_array, items)):
                zeros = (number_type(item)() if is_number(item) else item.dtype.type(0) for item in items)
                found.append(_rebuilt(like, zeros))
        return [example for example in found if form_of(example) in self.forms]

    def packed(self, value: Any) -> list[Any]:
        """With None for each item of a form that the value cannot have."""
        options = options_of(value.value if type(value) is Dead else value)
        present = {form_of(option): (holds, option) for holds, option in options}
        tag, items = None, []
        for number, (form, like) in enumerate(self.forms.items()):
            holds, option = present.get(form, (False, like))
            if form in present and self.is_tagged:
                tag = number if tag is None else select(holds, number, tag)
            items += [
                self._held(part) if form in present else None for part in _parts(option) if is_item(part)
            ]
        return [tag] * self.is_tagged + items

    def _held(self, item: Any) -> Any:
        return self._tracer.new_constant(item) if isinstance(item, np.generic) else item

    def unpacked(self, items: Iterator[Any], conditions: Sequence[Any] = ()) -> Any:
        """`conditions` say which form it has, for a layout that passes no tag."""
        if self.is_tagged:
            tag = next(items)
            conditions = [tag == number for number in range(len(self.forms))]
        values = [_rebuilt(like, items) for like in self.forms.values()]
        if len(values) > 1:
            return Choice(list(zip(conditions, values, strict=True)))
        return values[0] if values else Dead(UNBOUND)


def filler(state: State, like: Any, first_symbol: int) -> Any:
    """A value to pass where none counts. It has those sizes of `like` that are older than `first_symbol`."""
    if is_number(like):
        return number_type(like)()
    if like.dtype == OBJECT:
        return apply(effects.MAKE_OBJECT, [])
    if isinstance(like, np.generic) or like._value.scalar:
        return state.tracer.new_constant(like.dtype.type(0))
    shape = [n if is_formula(state, n, first_symbol) and _is_size(state, n) else 0 for n in like.shape]
    if not _can_exist(state, shape, like.dtype):
        shape = [0] * like.ndim
    return apply(FILLER, tuple(shape), like.dtype)


def _can_exist(state: State, shape: Sequence[Any], dtype: Any) -> bool:
    """NumPy refuses a shape of too many bytes, even with no memory or beside a 0. `jit` guards that."""
    env = state.env
    sizes = [n for n in shape if not (isinstance(n, Sym) and env.is_run_time(n.expr))]
    counted = [expr_of(n) for n in shape if isinstance(n, Sym) and env.is_run_time(n.expr)]
    worst = {s: _VAST_COUNT if env.is_run_time(s) else 1 for n in counted for s in symbols_of(n)}
    try:
        if dtype.itemsize * product([max(evaluate(n, worst, bounded=True), 1) for n in counted]) > MAX_SIZE:
            return False
    except NO_VALUE:
        return False
    varying = [env.roles.get(n.expr) for n in sizes if isinstance(n, Sym)]
    if varying == [Role.SIZE] or (varying and state.tracer.plan.goal is Goal.GUARDS):
        return True  # An input is as long, or the graph is to serve all sizes.
    fits = product([dtype.itemsize, *(larger(n, 1) for n in sizes)]) <= MAX_SIZE
    return fits.pin("size of an array that may not be made") if isinstance(fits, Sym) else bool(fits)


def _is_size(state: State, number: Any) -> bool:
    """Whether it is one outside its region too. A number from the data may be vast there."""
    env = state.env
    computed = (n for n in symbols_of(expr_of(number)) if env.is_run_time(n) and n not in env.ends)
    return all(n.is_nonnegative for n in computed) and known(number >= 0)


def exists_before(state: State, size: Any, first_symbol: int) -> bool:
    return not isinstance(size, Sym) or not state.env.is_bound_since(size.expr, first_symbol)


def is_formula(state: State, number: Any, first_symbol: int) -> bool:
    """Whether a number from a region can be worked out here too, even if the region does not run."""
    return exists_before(state, number, first_symbol) and is_total(
        state.env, expr_of(number), state.tracer.checked_scalars
    )


def same_size(state: State, a: Any, b: Any) -> bool:
    """Sizes of inputs that are equal now are guarded to stay so, which spares checks at every iteration."""
    equal = a == b
    if known(equal):
        return True
    if not isinstance(equal, Sym) or state.env.is_run_time(equal.expr) or not equal.hint:
        return False
    with state.env.region(TRUE):  # The formulas are those of a region, which a call may skip.
        return bool(equal.pin("a variable keeps its size"))
