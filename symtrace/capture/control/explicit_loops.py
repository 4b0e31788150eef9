"""Traces `st.while_loop` and `st.fori_loop` into regions. Python's own loops are in `iterations.py`."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from symtrace.capture.control.carries import (
    Double,
    Fate,
    Flat,
    Variables,
    agree,
    describe,
    fates_of_carry,
    flatten,
    operand_of,
    reachable,
    require_agreement,
    same_frame,
    tokens_of,
)
from symtrace.capture.control.regions import (
    MAX_PEELED,
    Carry,
    Function,
    older_than,
    record_region,
    run_body,
    settle_places,
    truth_of,
)
from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.state.contents import parts_of
from symtrace.capture.state.loading import State
from symtrace.capture.state.region_copies import Origin
from symtrace.core import effects
from symtrace.core.operands import ArrayProxy
from symtrace.ir.op import Op
from symtrace.ir.program import Region, symbols_in
from symtrace.recorder import refuse
from symtrace.symbolic.checking import known
from symtrace.symbolic.scalars import as_index


class _Loop:
    def __init__(self, state: State, name: str, carry: Any, functions: Sequence[Function]) -> None:
        self.state, self.name, self.functions = state, name, functions
        self.start = flatten(state, carry)
        self.first_load = len(state.history)
        self.carry = Carry(self.start.items)
        self.fates: list[Fate | Double] = []
        self.first_tokens: list[Any] = []  # of the carry's holders, where `region_copies.py` needs them
        self.first_value = len(state.tracer.values)

    def variables(self) -> Variables:
        variables = Variables(self.state, "carry")
        self.carry.bind(variables)
        variables.add_tokens(len(self.first_tokens))
        return variables

    def trace_body(self, iteration: Callable[[Any], tuple[list[Any], Any]]) -> Region | None:
        """Traces until the sizes taken as constant are. None if a Python number turns into something else."""
        state = self.state
        while True:
            with state.tracer.region() as nodes:
                self.first_tokens = list(map(state.origins.token, self.start.holders))
                given, count = self.variables(), len(self.start.items)
                self.carry.given = given.held[:count]
                carry = self.start.rebuilt(state, given.held)
                given_then = [(own, parts_of(state, own) or []) for own in flatten(state, carry).holders]
                for (own, _), token in zip(given_then, given.held[count:], strict=True):
                    state.origins.note(Origin(own, token, None))
                indices, returned = iteration(carry)
                results = flatten(state, returned)
                if self._needs_peeling(results):
                    return None
                require_agreement(
                    f"the body of st.{self.name} changes its carry",
                    ("given", "returned"),
                    self.start,
                    results,
                )
                firsts = self.start.holders
                earlier = older_than(state, *self.functions, *firsts) if firsts else set()
                self.fates = fates_of_carry(state, self.name, firsts, given_then, results, earlier)
                is_settled = self.carry.take(results.items, lambda m, n: known(m == n))
                tokens = tokens_of(state, results.holders, earlier)
                operands = [operand_of(state, item) for item in results.items] + tokens
            if is_settled:
                body = Region([*indices, *given.operands], nodes, operands, given.sizes)
                self._drop_unused_tokens(body, given.operands[count:])
                return body

    def _drop_unused_tokens(self, body: Region, symbols: list[Any]) -> None:
        if not symbols or any(isinstance(fate, Double) for fate in self.fates):
            return
        if set(symbols).isdisjoint(symbols_in(item for node in body.nodes for item in node.operands())):
            del body.parameters[-len(symbols) :], body.results[-len(symbols) :]
            self.first_tokens = []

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

    def finish(self, op: Op, bounds: list[Any], regions: list[Region]) -> Any:
        state, outcome = self.state, self.variables()
        self._check_changes_are_unseen()
        settle_places(state, self.first_value, [self.carry])
        args = [*bounds, *(operand_of(state, item) for item in self.start.items), *self.first_tokens]
        record_region(state, op, args, regions, outcome.operands, outcome.sizes)
        items, tokens = outcome.held[: len(self.start.items)], outcome.held[len(self.start.items) :]
        items += [token for token, fate in zip(tokens, self.fates, strict=False) if isinstance(fate, Double)]
        return self.start.rebuilt(state, items, self.fates)


def _refuse_unsettled(name: str) -> NoReturn:
    refuse(
        f"the types in the carry of st.{name} change at every iteration",
        "Start with the types that the body returns.",
    )


def trace_while(state: State, test: Function, body: Function, carry: Any) -> Any:
    for _ in range(MAX_PEELED + 1):
        loop = _Loop(state, "while_loop", carry, [test, body])
        traced = loop.trace_body(lambda given: ([], run_body(state, body, given, may_change=[given])))
        if traced is not None:
            with state.tracer.region() as nodes:
                given = loop.variables()
                goes_on = truth_of(state, run_body(state, test, loop.start.rebuilt(state, given.held)))
                test_region = Region(given.operands, nodes, [operand_of(state, goes_on)], given.sizes)
            return loop.finish(effects.WHILE_LOOP, [], [test_region, traced])
        # The result's type depends on whether there is a first iteration, so that takes a guard.
        if not truth_of(state, state.tracer.call(test, carry)):
            return carry
        carry = state.tracer.call(body, carry)
    _refuse_unsettled("while_loop")


def trace_fori(state: State, start: Any, stop: Any, body: Function, carry: Any) -> Any:
    start, stop = as_index(start), as_index(stop)

    def iteration(given: Any) -> tuple[list[Any], Any]:
        index, symbol = state.tracer.new_number("i", int)
        state.env.assume((index >= start).expr)
        state.env.assume((index < stop).expr)
        return [symbol], run_body(state, body, index, given, may_change=[given])

    for _ in range(MAX_PEELED + 1):
        if known(start >= stop):
            return carry
        loop = _Loop(state, "fori_loop", carry, [body])
        if (traced := loop.trace_body(iteration)) is not None:
            bounds = [operand_of(state, start), operand_of(state, stop), 1]
            return loop.finish(effects.FORI_LOOP, bounds, [traced])
        if not start < stop:
            return carry
        carry, start = state.tracer.call(body, start, carry), start + 1
    _refuse_unsettled("fori_loop")
