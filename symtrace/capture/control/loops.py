"""Traces any loop into a region. `iterations.py` and `explicit_loops.py` find what it carries."""

from collections.abc import Callable
from typing import Any

from symtrace.capture.control.carries import Variables, buffers_of, operand_of, size_pairs
from symtrace.capture.control.regions import record_region
from symtrace.capture.proxies.iterators import Counted
from symtrace.capture.state.loading import State
from symtrace.core import effects
from symtrace.ir.program import Buffer, Node, Region, buffers_at, replace_buffers
from symtrace.symbolic.checking import known
from symtrace.symbolic.expressions import Expr
from symtrace.symbolic.scalars import Sym, expr_of

MAX_PEELED = 3  # bool, int, float, complex


class Carry:
    """A loop's items: `first` at its start, `given` to an iteration, and `last` at the end of one."""

    def __init__(self, first: list[Any]) -> None:
        self.first = first
        self.given: list[Any] = []
        self.last: list[Any] = []
        self.varying = [[False] * getattr(item, "ndim", 0) for item in first]
        # Where a carried array lives depends on the body, so a placeholder stands for that meanwhile.
        self.places = [Buffer() for _ in first]

    def bind(self, variables: Variables) -> list[Any]:
        count = len(variables.held)
        for item, varying, place in zip(self.first, self.varying, self.places, strict=True):
            variables.add(item, varying, (place,))
        return variables.held[count:]

    def take(self, last: list[Any], is_same_size: Callable[[Any, Any], bool]) -> bool:
        """Notes what an iteration leaves. Says whether the sizes taken as constant are."""
        self.last, before = last, self.varying
        self.varying = [
            [varies or not is_same_size(*pair) for varies, pair in zip(axes, size_pairs(a, b), strict=True)]
            for axes, a, b in zip(before, self.given, last, strict=True)
        ]
        return self.varying == before


class LoopTracer:
    """A `fori_loop` over the indices of `counted`, or with none a `while_loop`. Its user fills `carries`."""

    def __init__(self, state: State, counted: Counted | None) -> None:
        self._state, self._counted, self._first_value = state, counted, len(state.tracer.values)
        self.carries: dict[Any, Any] = {}
        self.given = Variables(state, "carry")  # what the latest body was given
        self.nodes: list[Node] = []
        self._indices: list[Any] = []

    def trace_body(self, iterate: Callable[[], bool], entered: Expr | None = None) -> bool:
        """Runs `iterate` in a new region, on new items. It says whether the carries have settled."""
        with self._state.tracer.region(entered) as self.nodes:
            self.given, self._indices = Variables(self._state, "carry"), []
            for carry in self.carries.values():
                carry.given = carry.bind(self.given)
            return iterate()

    def new_index(self, name: str) -> Any:
        assert self._counted is not None
        index, symbol = self._state.tracer.new_number(name, int)
        self._indices = [symbol]
        self.assume_within(self._counted, index)
        return index

    def assume_within(self, items: Counted, index: Any) -> None:
        for fact in items.facts_of(index):
            self._state.env.assume(expr_of(fact))
        if isinstance(index, Sym):
            last = items.stop + 1 if known(items.step < 0) else items.stop - 1
            self._state.env.ends[index.expr] = expr_of(items.start), expr_of(last)

    def _bound(self) -> tuple[Variables, dict[Any, list[Any]]]:
        variables = Variables(self._state, "carry")
        return variables, {name: carry.bind(variables) for name, carry in self.carries.items()}

    def _operands(self, items: list[Any]) -> list[Any]:
        return [operand_of(self._state, item) for item in items]

    def record(self, test: Callable[[dict[Any, list[Any]]], Any]) -> dict[Any, list[Any]]:
        """Makes the node, and returns the items after it. A `while` goes on if `test` of them holds."""
        state, counted, carries = self._state, self._counted, self.carries.values()
        last = self._operands([item for carry in carries for item in carry.last])
        regions = [Region([*self._indices, *self.given.operands], self.nodes, last, self.given.sizes)]
        if counted is None:
            with state.tracer.region() as nodes:
                tested, items = self._bound()
                regions.insert(0, Region(tested.operands, nodes, self._operands([test(items)]), tested.sizes))
        outcome, results = self._bound()
        self._settle_places()
        bounds = [] if counted is None else [counted.start, counted.stop, counted.step]
        args = self._operands(bounds + [item for carry in carries for item in carry.first])
        op = effects.WHILE_LOOP if counted is None else effects.FORI_LOOP
        record_region(state, op, args, regions, outcome.operands, outcome.sizes)
        return results

    def _settle_places(self) -> None:
        """Replaces the placeholder for each carried array by all the buffers that may come to be there."""
        sources = {
            place: buffers_of(first, last)
            for carry in self.carries.values()
            for place, first, last in zip(carry.places, carry.first, carry.last, strict=True)
        }
        replacements = {place: buffers_at(place, sources) for place in sources}
        replace_buffers(self._state.tracer.values[self._first_value :], replacements)
