"""Finds what `st.while_loop` and `st.fori_loop` carry: the items of one tree, whose structure stays."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from symtrace.capture.control.carries import (
    Double,
    Fate,
    Flat,
    agree,
    describe,
    fates_of_carry,
    flatten,
    reachable,
    require_agreement,
    same_frame,
    tokens_of,
)
from symtrace.capture.control.loops import MAX_PEELED, Carry, LoopTracer
from symtrace.capture.control.regions import (
    Function,
    older_than,
    run_body,
    truth_of,
)
from symtrace.capture.proxies.iterators import Counted
from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.state.contents import parts_of
from symtrace.capture.state.loading import State
from symtrace.capture.state.region_copies import Origin
from symtrace.core.operands import ArrayProxy
from symtrace.ir.program import symbols_in
from symtrace.recorder import refuse
from symtrace.symbolic.checking import known
from symtrace.symbolic.scalars import as_index


class _Loop:
    def __init__(
        self, state: State, name: str, carry: Any, functions: Sequence[Function], counted: Counted | None
    ) -> None:
        self.state, self.name, self.functions = state, name, functions
        self.start = flatten(state, carry)
        self.first_load = len(state.history)
        self.fates: list[Fate | Double] = []
        self.must_peel = False  # a Python number turns into something else
        self.tracer = LoopTracer(state, counted)
        self.items = Carry(self.start.items)
        self.tokens = Carry(list(map(state.origins.token, self.start.holders)))  # for `region_copies.py`
        self.tracer.carries |= {"items": self.items, "tokens": self.tokens}

    def settles(self, iteration: Callable[[Any], Any]) -> bool:
        """Traces until the sizes taken as constant are. False if the first iteration must be peeled."""
        while not self.tracer.trace_body(lambda: self._iterate(iteration)):
            pass
        return not self.must_peel

    def _iterate(self, iteration: Callable[[Any], Any]) -> bool:
        state, firsts = self.state, self.start.holders
        carry = self.start.rebuilt(state, self.items.given)
        given_then = [(own, parts_of(state, own) or []) for own in flatten(state, carry).holders]
        for (own, _), token in zip(given_then, self.tokens.given, strict=True):
            state.origins.note(Origin(own, token, None))
        results = flatten(state, iteration(carry))
        self.must_peel = self._needs_peeling(results)
        if self.must_peel:
            return True
        problem = f"the body of st.{self.name} changes its carry"
        require_agreement(problem, ("given", "returned"), self.start, results)
        earlier = older_than(state, *self.functions, *firsts) if firsts else set()
        self.fates = fates_of_carry(state, self.name, firsts, given_then, results, earlier)
        self.tokens.last = tokens_of(state, results.holders, earlier)
        return self.items.take(results.items, lambda m, n: known(m == n))

    def _drop_unused_tokens(self) -> None:
        symbols = [token.expr for token in self.tokens.given]
        used = symbols_in(item for node in self.tracer.nodes for item in node.operands())
        if (
            symbols
            and not any(isinstance(fate, Double) for fate in self.fates)
            and set(symbols).isdisjoint(used)
        ):
            del self.tracer.given.operands[-len(symbols) :], self.tracer.carries["tokens"]

    def _needs_peeling(self, results: Flat) -> bool:
        if agree(self.start, results) or not same_frame(self.start.frame, results.frame):
            return False
        differing = [
            a for a, b in zip(self.start.items, results.items, strict=True) if describe(a) != describe(b)
        ]
        return not any(isinstance(item, ArrayProxy) for item in differing)

    def _check_changes_are_unseen(self) -> None:
        """The body changed a copy of the carry, so it must have no other way to the original."""
        state, holders = self.state, self.start.holders
        for holder, fate in zip(holders, self.fates, strict=True):
            if fate is Fate.CHANGED and (
                sum(holder is other for other in holders) > 1
                or id(holder) in reachable(state, [*self.functions, *state.history[self.first_load :]])
            ):
                kind = apparent_type(holder).__name__
                refuse(
                    f"the body of st.{self.name} changes a carried {kind} that it can also reach otherwise",
                    f"Return a new {kind} from the body instead.",
                )

    def finish(self) -> Any:
        state, test = self.state, self.functions[0]
        self._drop_unused_tokens()

        def goes_on(given: dict[Any, list[Any]]) -> Any:
            return truth_of(state, run_body(state, test, self.start.rebuilt(state, given["items"])))

        after = self.tracer.record(goes_on)
        self._check_changes_are_unseen()
        pairs = zip(after.get("tokens", ()), self.fates, strict=False)
        doubles = [token for token, fate in pairs if isinstance(fate, Double)]
        return self.start.rebuilt(state, after["items"] + doubles, self.fates)


def _refuse_unsettled(name: str) -> NoReturn:
    refuse(
        f"the types in the carry of st.{name} change at every iteration",
        "Start with the types that the body returns.",
    )


def trace_while(state: State, test: Function, body: Function, carry: Any) -> Any:
    for _ in range(MAX_PEELED + 1):
        loop = _Loop(state, "while_loop", carry, [test, body], None)
        if loop.settles(lambda given: run_body(state, body, given, may_change=[given])):
            return loop.finish()
        # The result's type depends on whether there is a first iteration, so that takes a guard.
        if not truth_of(state, state.tracer.call(test, carry)):
            return carry
        carry = state.tracer.call(body, carry)
    _refuse_unsettled("while_loop")


def trace_fori(state: State, start: Any, stop: Any, body: Function, carry: Any) -> Any:
    start, stop = as_index(start), as_index(stop)

    def iteration(given: Any) -> Any:
        return run_body(state, body, loop.tracer.new_index("i"), given, may_change=[given])

    for _ in range(MAX_PEELED + 1):
        if known(start >= stop):
            return carry
        loop = _Loop(state, "fori_loop", carry, [body], Counted(start, stop, 1))
        if loop.settles(iteration):
            return loop.finish()
        if not start < stop:
            return carry
        carry, start = state.tracer.call(body, start, carry), start + 1
    _refuse_unsettled("fori_loop")
