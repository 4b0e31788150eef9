"""Traces `st.fork` into a region, and `st.wait` into the node that gives its results."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

from symtrace.capture.control.carries import (
    Double,
    Fate,
    Flat,
    Variables,
    doubles_among,
    fates_of_either,
    flatten,
    operand_of,
    tokens_of,
)
from symtrace.capture.control.regions import Function, bound_in, mentions, older_than, record_region, run_body
from symtrace.capture.proxies.proxies import Proxy
from symtrace.capture.state.loading import State
from symtrace.core import effects
from symtrace.ir.op import Aliasing, Raises
from symtrace.ir.program import OBJECT, Buffer, Node, Region, Value, walk
from symtrace.ir.spec import Spec
from symtrace.recorder import Line, refuse, user_line


class SymFuture(Proxy):
    python_type = Future

    def __init__(
        self, state: State, handle: Value, region: Region, results: Flat, fates: list[Fate | Double]
    ) -> None:
        self._state, self._handle, self._region = state, handle, region
        self._results, self._fates = results, fates
        self._depth = state.env.region_depth
        self._waited: list[Any] = []
        self.handler: Line | None = None  # a line in the forked function whose error it would handle itself

    def as_python(self) -> NoReturn:
        refuse("a future is used other than by st.wait", "Call st.wait on it inside the traced function.")

    as_operand = as_python

    def result(self) -> Any:
        state = self._state
        if state.env.region_depth != self._depth:
            refuse(
                "st.wait is inside a branch or loop body, and its st.fork outside", "Wait before or after it."
            )
        if not self._waited:
            results, bound_inside = Variables(state, "wait"), bound_in([self._region])
            for item in self._results.items:
                results.add_either(item, item, lambda size, _: mentions(size, bound_inside))
            results.add_tokens(len(self._region.results) - len(results.held))
            fork = next(node for node in reversed(state.tracer.open_nodes) if node.results is self._handle)
            # Naming what the fork uses keeps later writes, and reads of what it writes, behind the wait.
            node = Node(
                effects.WAIT,
                (self._handle, *fork.reads()),
                {},
                results.operands,
                user_line(),
                Aliasing.UNKNOWN,
                Raises.BY_DATA,
                fork.writes,
                results.sizes,
            )
            if self.handler is not None:  # a replay meets that error only here
                state.tracer.protect(self.handler)
            state.tracer.append(node)
            self._waited = [self._results.rebuilt(state, results.held, self._fates)]
        return self._waited[0]


def trace_fork(state: State, function: Function, args: Sequence[Any]) -> SymFuture:
    tracer, protected = state.tracer, state.tracer.last_protected
    with tracer.region() as nodes:
        results = flatten(state, run_body(state, function, *args))
        region = Region([], nodes, [operand_of(state, item) for item in results.items])
    for node in walk(nodes):
        if node.op.effect and node.op not in (effects.FORK, effects.WAIT):
            refuse(
                f"a forked function has an effect ({node.op.name}) whose order would be lost",
                "Do that after st.wait.",
            )
    handle = tracer.new_array(Spec.of((), OBJECT, scalar=True), (Buffer(),))._value
    earlier = older_than(state, function, *args)
    fates = fates_of_either(state, results, results, earlier)
    tokens = tokens_of(state, doubles_among(results.holders, fates), earlier)
    region.results += [operand_of(state, token) for token in tokens]
    record_region(state, effects.FORK, [], [region], handle, {})
    future = SymFuture(state, handle, region, results, fates)
    if tracer.last_protected is not None and tracer.last_protected is not protected:
        future.handler = tracer.last_protected[1]
    return future
