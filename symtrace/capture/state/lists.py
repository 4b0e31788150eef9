"""Lists from outside, which are guarded only as far as the code looks at them."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from symtrace import limits
from symtrace.capture.proxies.iterators import LONG, pinned_count
from symtrace.capture.proxies.sequences import LIST_DTYPES, LazyList
from symtrace.capture.recording.tracer import refuse_change
from symtrace.capture.state.outside import CAPTURED_NUMBER, Mode
from symtrace.capture.state.run_time_lists import can_be_picked_from, learn
from symtrace.ir import checks
from symtrace.ir.paths import Path
from symtrace.ir.spec import Spec
from symtrace.symbolic.checking import require
from symtrace.symbolic.env import Role

if TYPE_CHECKING:
    from symtrace.capture.state.loading import State


def holds_numbers(items: list[Any]) -> bool:
    return any(checks.holds_only(items, kind) for kind in LIST_DTYPES)


class OutsideList(LazyList):
    """A list from outside. Only what the code looks at is guarded, so a growing one needs one graph."""

    def __init__(self, state: "State", original: list[Any], path: Path, mode: Mode) -> None:
        super().__init__()
        self._state, self._original, self._mode = state, original, mode
        self.operand = path
        self.on_spelled_out = lambda items: state.mirror(items, path)  # a method would make a cycle

    def append(self, item: Any) -> None:
        if self._state.env.region_depth and not learn(self._state, self):
            refuse_change()
        super().append(item)

    def before_loop(self) -> None:
        tracer = self._state.tracer
        if tracer.budget.is_tight and tracer.plan.passes >= limits.MANY_PASSES:
            return  # Each list costs a pass, and there may be thousands.
        if (
            len(self._original) > LONG
            and can_be_picked_from(self._original)
            and learn(self._state, self, True)
        ):
            self._state.tracer.plan.restart()

    @functools.cached_property
    def _length(self) -> Any:
        return self._state.inputs.symbol(self.operand.call(len), int, Role.SIZE, len(self._original))

    def first_length(self) -> Any:
        return self._length

    def first_items(self) -> list[Any]:
        state, original = self._state, self._original
        if "_length" in vars(self):
            pinned_count(self._length, "items of a list")
        if state.is_table(original, self.operand, self._mode):
            state.guard_table(original.copy(), self.operand, self._mode, CAPTURED_NUMBER)
            return original.copy()
        state.guard(checks.sequence_is(self.operand, list, len(original)), self._mode)
        return state.load_all(original, map(self.operand.item, range(len(original))), self._mode)

    def first_item(self, place: int) -> Any:
        if not require(self._length > (place if place >= 0 else -place - 1), "list index"):
            raise IndexError("list index out of range")
        return self._state.load(self._original[place], self.operand.item(place), self._mode)

    @functools.cached_property
    def _array(self) -> Any:
        if not holds_numbers(self._original):
            return None
        kind, path = type(self._original[0]), self.operand
        self._state.guard(checks.numbers_are(path, kind), self._mode)
        spec = Spec.of([self._length], LIST_DTYPES[kind])
        return self._state.inputs.array(
            np.array(self._original), spec, path.call(np.array, f"np.array({path})")
        )

    def is_an_array(self) -> bool:
        return self.items is None and holds_numbers(self._original)

    def first_array(self) -> Any:
        return self._array
