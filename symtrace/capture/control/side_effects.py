"""What the side of a branch may do besides computing, where the goal allows it: store, and raise."""

from collections.abc import Callable
from types import MemberDescriptorType
from typing import Any, NoReturn

from symtrace.capture.bytecode.tracebacks import entries_of, is_at_a_raise, is_users, line_of
from symtrace.capture.control.statements import Undecided
from symtrace.capture.state.forms import Frame, form_of, is_item
from symtrace.capture.state.loading import State
from symtrace.capture.state.outside import ABSENT
from symtrace.capture.state.stale import Stale, hide
from symtrace.core import effects
from symtrace.core.table import apply
from symtrace.errors import SymtraceError
from symtrace.recorder import at

_Stored = dict[tuple[int, str], Any]
_SIGNALS = SymtraceError, StopIteration, AttributeError  # The interpreter catches the last two with no `try`.


def record_error(state: State, error: Exception) -> bool:
    """Makes a node of the user's own `raise`, if nothing in the trace could see the error. Says if it did."""
    last = list(entries_of(error))[-1]
    if not (is_users(last) and is_at_a_raise(last)) or not _can_be_made_again(error):
        return False
    if isinstance(error, _SIGNALS) or state.tracer.handler() or state.cleanups.are_pending():
        return False
    base: Any = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
    _, args, *attributes = base.__reduce__(error)
    with at(line_of(error)):
        apply(effects.RAISE, *state.tracer.export((type(error), args, dict(*attributes) | _slots(error))))
    state.tracer.plan.has_merged = True
    return True


def _can_be_made_again(error: Exception) -> bool:
    """Not if it is tied to other errors."""
    context = error.__context__
    while isinstance(context, Undecided):
        context = context.__context__
    return context is None and not error.__suppress_context__ and not isinstance(error, ExceptionGroup)


def _slots(error: Exception) -> dict[str, Any]:
    """What it holds outside its `__dict__`, as `AxisError` and `NameError` do."""
    classes = (cls for cls in type(error).__mro__ if cls is not BaseException)
    names = (name for cls in classes for name, v in vars(cls).items() if type(v) is MemberDescriptorType)
    return {name: value for name in names if (value := getattr(error, name, ABSENT)) is not ABSENT}


class Stores:
    """Lets each side start from the same stored attributes and globals, and merges those that they leave."""

    def __init__(self, state: State) -> None:
        self._state, self._before = state, dict(state.stored)
        self._sides: list[_Stored] = []

    def end_side(self) -> None:
        self._sides.append(dict(self._state.stored))
        self.restore()

    def restore(self) -> None:
        self._state.stored.clear()
        self._state.stored.update(self._before)

    def add_to(self, frames: list[Frame], have_raised: list[bool], give_up: Callable[[], NoReturn]) -> None:
        """As variables of the frames. A place whose values do not merge calls `give_up` if it is read."""
        sides = [side for side, has_raised in zip(self._sides, have_raised, strict=True) if not has_raised]
        common = (sides[0].keys() & sides[-1].keys()) - self._before.keys()
        new = [[place for place in side if place in common] for side in sides]
        for place in {
            p: None for side in sides for p, v in side.items() if v is not self._before.get(p, self)
        }:
            values = [side[place] if place in side else self._read(place) for side in sides]
            # The order in which attributes are first stored is that of `vars`.
            is_in_order = new[0] == new[-1] or place not in common or self._read(place) is not ABSENT
            if is_in_order and all(map(is_item, values)) and len(set(map(form_of, values))) == 1:
                for frame, value in zip(frames, values * (3 - len(values)), strict=True):
                    frame[place] = value
            else:
                hide(self._state, place, Stale(give_up))

    def take_from(self, merged: Frame) -> None:
        for place in [name for name in merged if type(name) is tuple]:
            self._state.stored[place] = merged.pop(place)

    def _read(self, place: tuple[int, str]) -> Any:
        try:
            return self._state.readers[place]()
        except (AttributeError, NameError, KeyError):
            return ABSENT
