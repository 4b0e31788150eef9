"""Finds what a Python loop carries. It is a `fori_loop`, or a `while_loop` if an iteration can end it."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.bytecode.flow import Flow, Loop, NoRegion
from symtrace.capture.control.changes import Heap
from symtrace.capture.control.loops import MAX_PEELED, Carry, LoopTracer
from symtrace.capture.control.records import Records, rebuilt
from symtrace.capture.proxies.iterators import LONG, Counted
from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.recording.plan import SHORT
from symtrace.capture.state.forms import (
    Dead,
    Frame,
    Layout,
    either,
    exists_before,
    filler,
    form_of,
    forms_of,
    same_size,
)
from symtrace.capture.state.loading import State
from symtrace.capture.state.stored import Stale
from symtrace.core.operands import is_array
from symtrace.recorder import at
from symtrace.symbolic.checking import known
from symtrace.symbolic.expressions import NO_VALUE, evaluate, is_constant
from symtrace.symbolic.scalars import Sym, expr_of, is_number

# Variables of a walk's own.
GOES_ON, EXIT, INDEX = ".goes on", ".exit", ".index"
_MAX_NESTING = 14  # Python compiles at most 20 nested blocks

Expected = dict[Any, tuple[list[Any], list[list[bool]]]]  # by variable: its forms, and which sizes vary
Iteration = Callable[[Frame, Any], Frame]  # from the variables and the item


class FirstIterationDiffers(Exception):
    """`names` are of the variables that have types before the first iteration which it does not leave."""

    def __init__(self, names: list[Any]) -> None:
        self.names = names


class _Carried(Carry):
    """The items of one variable."""

    def __init__(self, state: State, layout: Layout, first: Any, first_symbol: int) -> None:
        self.layout = layout
        pairs = zip(layout.packed(first), layout.examples(), strict=True)
        super().__init__(
            [filler(state, like, first_symbol) if item is None else item for item, like in pairs]
        )

    def take_value(self, state: State, value: Any) -> bool:
        pairs = zip(self.given, self.layout.packed(value), strict=True)
        return self.take(
            [old if new is None else new for old, new in pairs], functools.partial(same_size, state)
        )


class LoopRegion:
    """One attempt. The body is traced again for as long as it leaves unexpected forms or sizes."""

    def __init__(
        self, state: State, flow: Flow, loop: Loop, frame: Frame, items: Counted | None, heap: Heap
    ) -> None:
        self._state, self._loop, self._frame, self._items, self._heap = state, loop, frame, items, heap
        self._first_birth, self._stale = len(state.births), dict[Any, Stale]()
        self._first_symbol = len(state.env.roles)
        self._is_counted = items is not None and len(loop.exits) == 1
        self._needed = flow.live[loop.head.successors[0] if loop.is_for else loop.head]
        self._tracer = LoopTracer(state, items if self._is_counted else None)
        self._carried: dict[Any, _Carried] = self._tracer.carries
        self._runs = frame[GOES_ON]
        if items is not None:
            frame[INDEX] = items.start

    def signature(self) -> Hashable:
        values = (self._frame.get(name, UNBOUND) for name in self._changing())
        return tuple((*forms_of(value), _axes_of_one(value)) for value in values)

    def _changing(self) -> list[str]:
        return sorted(self._loop.stores & self._needed)

    def _first(self, name: Any) -> Any:
        """What a variable or place holds ahead of the loop, in the form in which it would be carried."""
        if type(name) is tuple:
            self._frame[name] = self._heap.before(name)
        return Records(self._state, self._heap, self._frame).flattened(self._frame.get(name, UNBOUND))

    def _carry(self, name: Any, *later: Any) -> None:
        first = self._first(name)
        earlier = self._carried[name].layout.forms.values() if name in self._carried else ()
        if (stale := self._heap.stale_for(name, [first, *earlier, *later])) is not None:
            self._stale[name] = stale
            self._carried.pop(name, None)
            return
        layout = Layout(self._state, name, [first, *earlier, *later])
        self._carried[name] = _Carried(self._state, layout, first, self._first_symbol)

    def _sizes_are_settled(self, after: Frame) -> bool:
        steady = [
            c.take_value(self._state, after.get(name, Dead(UNBOUND))) for name, c in self._carried.items()
        ]
        return all(steady)

    def _expect(self, expected: Expected) -> None:
        for name, (examples, varying) in expected.items():
            if type(name) is tuple and not self._heap.has(name):
                continue
            self._carry(name, *examples)
            if name in self._carried and list(map(len, varying)) == list(
                map(len, self._carried[name].varying)
            ):
                self._carried[name].varying = varying

    def trace(self, iteration: Iteration, peels: int, nesting: int, expected: Expected) -> Frame:
        """The variables after the loop, from which so many more first iterations may be taken: `peels`.

        `expected` is what was learned at the last trace of the loop around this one, and is brought up to
        date. Without it, each level of a nest would double the work.
        """
        state, frame, line = self._state, self._frame, self._loop.head.line
        if nesting > _MAX_NESTING:
            raise NoRegion("loops are nested too deeply", line)
        with at(line):
            own = [] if self._is_counted else [GOES_ON, *[INDEX] * self._loop.is_for]
            for name in own + self._changing():
                held = frame.get(name)
                if name in self._loop.updated_in_place and (is_array(held) or apparent_type(held) is list):
                    continue
                if peels == MAX_PEELED and id(held) in state.births and self._first(name) is held:
                    raise FirstIterationDiffers([name])  # The one that it makes may be passed as its fields.
                self._carry(name)
            self._expect(expected)
        after: Frame = {}
        surprises: list[Any] = []

        def iterate() -> bool:
            nonlocal after, surprises
            outdated = len(state.outdated)
            before = self._with({name: carried.given for name, carried in self._carried.items()})
            state.cleanups.hold()
            after = self._iteration(iteration, self._heap.put(before))
            state.cleanups.hold()
            with at(line):
                after = self._flattened(before, after)
                surprises = self._surprises(before, after, peels > 0)
                settled = not surprises and self._sizes_are_settled(after)
            return settled and min(state.outdated[outdated:], default=self._first_birth) >= self._first_birth

        while not self._tracer.trace_body(iterate, expr_of(self._runs)):
            with at(line):
                for name in surprises:
                    self._carry(name, after[name])
        with at(line):
            for name, carried in self._carried.items():
                expected[name] = carried.layout.plain_examples(), carried.varying
            return self._finish(after)

    def _with(self, items: dict[Any, list[Any]]) -> Frame:
        """The variables and places, given the items of those that are carried."""
        values = {name: self._carried[name].layout.unpacked(iter(own)) for name, own in items.items()}
        variables = {name: value for name, value in self._frame.items() if type(name) is not tuple}
        return variables | self._stale | {name: rebuilt(self._state, value) for name, value in values.items()}

    def _flattened(self, before: Frame, after: Frame) -> Frame:
        """What an iteration leaves, in the form in which it would be carried."""
        places = {name: value for name, value in before.items() if type(name) is tuple}
        after = places | {place: self._heap.before(place) for place in places} | after | self._heap.take()
        if self._state.tracer.plan.has_found_lists:
            self._state.tracer.plan.restart()
        records = Records(self._state, self._heap, after)
        return {
            name: records.flattened(value)
            if name in self._carried or value is not before.get(name)
            else value
            for name, value in after.items()
            if name not in self._stale
        }

    def _iteration(self, iteration: Iteration, before: Frame) -> Frame:
        if (items := self._items) is None:
            return iteration(before, None)
        with at(self._loop.head.line):
            if self._is_counted:
                index = self._tracer.new_index(self._index_name())
            else:
                self._tracer.assume_within(items, index := before[INDEX])
            item = items.item(index)
        after = iteration(before, item)
        if not self._is_counted:
            after[INDEX] = index + items.step
            after[GOES_ON] = after[GOES_ON] & items.has(after[INDEX])
        return after

    def _index_name(self) -> str:
        first = self._loop.head.successors[0].instructions[0]
        is_named = first.name == "STORE_FAST" and self._items is not None and self._items.gives_index
        return str(first.arg) if is_named and first.arg != "_" else "i"

    def _surprises(self, before: Frame, after: Frame, may_peel: bool) -> list[Any]:
        """The variables and places that the next iteration would get in an unexpected form."""
        found: list[Any] = []
        passing: list[Any] = []
        for name in [*sorted(self._needed & after.keys()), *(name for name in after if type(name) is tuple)]:
            forms = forms_of(after[name]).keys()
            if name in self._carried:
                expected = forms <= self._carried[name].layout.forms.keys()
            else:
                expected = not forms or after[name] is before.get(name, UNBOUND)
            if type(name) is tuple:
                is_stale = self._heap.stale_for(name, [self._first(name), after[name]]) is not None
                if is_stale or not self._heap.is_read(name):
                    # Unless an iteration may leave it as it was, it is only a result.
                    found += [name] * (is_stale or (not expected and form_of(UNBOUND) in forms))
                    continue
            found += [name] * (not expected)
            first = self._first(name) if name in self._carried or not expected else after[name]
            stretches = is_array(after[name]) and not _axes_of_one(first) <= _axes_of_one(after[name])
            passing += [name] * (stretches or (bool(forms) and not forms_of(first).keys() <= forms))
        if passing and may_peel:
            raise FirstIterationDiffers(passing)
        return found

    def _finish(self, after: Frame) -> Frame:
        state, frame = self._state, self._frame
        if self._items is None and self._loop not in state.tracer.plan.short.kept:
            self._leave_short_loop_unrolled()
        left = [
            name
            for name, value in after.items()
            if type(name) is not int and name not in self._carried and name not in self._needed
            if type(value) is not Dead and value is not frame.get(name)
            if name != GOES_ON and (name != EXIT or len(self._loop.exits) > 1)
        ]
        unlike = [name for name in left if self._add_result(name, after[name])]
        results = self._with(self._tracer.record(lambda items: items[GOES_ON][0]))
        for name in unlike:
            results[name] = either(self._runs, results[name], frame.get(name, UNBOUND))
        return self._heap.put(results)

    def _add_result(self, name: Any, value: Any) -> bool:
        """Carries out what each iteration assigns and none reads. Says whether its form has changed."""
        state, first = self._state, self._first(name)
        unlike = forms_of(first).keys().isdisjoint(forms_of(value))
        layout = Layout(state, name, [value] if unlike else [value, first])
        self._carried[name] = carried = _Carried(
            state, layout, Dead(UNBOUND) if unlike else first, self._first_symbol
        )
        carried.last = layout.packed(value)
        for varying, a, b in zip(carried.varying, carried.first, carried.last, strict=True):
            for axis, (m, n) in enumerate(
                zip(getattr(a, "shape", ()), getattr(b, "shape", ()), strict=False)
            ):
                varying[axis] = not (exists_before(state, n, self._first_symbol) and known(m == n))
        pairs = zip(carried.bind(self._tracer.given), carried.last, strict=True)
        carried.last = [old if new is None else new for old, new in pairs]
        return unlike

    def _leave_short_loop_unrolled(self) -> None:
        """Runs the counters of a `while` that start as constants, to see whether they alone soon end it."""
        counters = [
            (given.expr, expr_of(first), expr_of(last))
            for name, carried in self._carried.items()
            for first, given, last in zip(carried.first, carried.given, carried.last, strict=True)
            if is_number(first) and isinstance(given, Sym) and given.expr.is_Symbol
        ]
        values = {symbol: evaluate(first, {}) for symbol, first, _ in counters if is_constant(first)}
        for _ in range(LONG):
            goes_on = _evaluated(expr_of(self._carried[GOES_ON].last[0]), values)
            if goes_on is None or not known(self._runs):
                return
            if not goes_on:
                raise NoRegion(SHORT, self._loop.head.line)
            following = {symbol: _evaluated(last, values) for symbol, _, last in counters}
            values = {symbol: value for symbol, value in following.items() if value is not None}


def _axes_of_one(value: Any) -> frozenset[int]:
    """Those broadcast, which an axis whose size varies does not."""
    shape = value.shape if is_array(value) else ()
    return frozenset(axis for axis, size in enumerate(shape) if type(size) is int and size == 1)


def _evaluated(expr: Any, values: dict[Any, Any]) -> Any:
    try:
        return evaluate(expr, dict(values))
    except NO_VALUE:
        return None
