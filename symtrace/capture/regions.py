"""Traces branches, loops and forks into regions.

A body is traced once. What it learns holds inside it alone, and what it requires is checked inside it.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

from symtrace.capture.carries import (
    Double,
    Fate,
    Flat,
    Variables,
    agree,
    buffers_of,
    describe,
    fates_of_carry,
    fates_of_either,
    flatten,
    operand_of,
    reachable,
    require_agreement,
    same_frame,
    watching_for_changes,
)
from symtrace.capture.finishing import replace_buffers
from symtrace.capture.parts import parts_of
from symtrace.capture.state import State
from symtrace.capture.tracebacks import line_of
from symtrace.errors import TraceError
from symtrace.frontend.proxies import Proxy, apparent_type
from symtrace.ir.op import Aliasing, Op, Raises
from symtrace.ir.program import OBJECT, Buffer, Node, Region, Value, walk
from symtrace.ir.spec import Spec
from symtrace.primitives import effects
from symtrace.primitives.operands import StandIn
from symtrace.recorder import Line, refuse, user_line
from symtrace.symbolic.checking import known
from symtrace.symbolic.expressions import is_expr, symbols_of
from symtrace.symbolic.scalars import Sym, as_index, expr_of

Function = Callable[..., Any]


def _run_body(state: State, function: Function, *args: Any, may_change: Sequence[Any] = ()) -> Any:
    """`may_change` are arguments made for this call alone."""
    check = watching_for_changes(
        state, function, [arg for arg in args if not any(arg is own for own in may_change)]
    )
    try:
        result = state.tracer.call(function, *args)
    except Exception as error:
        if not isinstance(error, TraceError):
            error.add_note("Each branch and loop body is traced, whether or not this call would run it.")
            # A handler around the body would take the error as the outcome for every input.
            state.env.unanswered = state.env.unanswered or TraceError(
                f"the {type(error).__name__} that a branch, loop body or fork raises is caught outside it.\n"
                f"  at {line_of(error).quoted()}\nTest for the problem beforehand."
            )
        raise
    check()
    return result


def _condition(state: State, value: Any) -> Any:
    return state.tracer.call(bool, value)


def record_region(
    state: State, op: Op, args: Sequence[Any], regions: Sequence[Region], results: Any, sizes: Any
) -> None:
    inner = list(walk(node for region in regions for node in region.nodes))
    raises = Raises.BY_DATA if any(node.raises is not Raises.NEVER for node in inner) else Raises.NEVER
    node = Node(
        op,
        tuple(args),
        {},
        results,
        user_line(),
        Aliasing.UNKNOWN,
        raises,
        sizes=sizes,
        regions=tuple(regions),
    )
    written = {buffer for inner_node in inner for value in inner_node.writes for buffer in value.buffers}
    touched = (value for value in node.reads() if not written.isdisjoint(value.buffers))
    node.writes = tuple(dict.fromkeys(value for value in touched if not value.scalar and not value.read_only))
    state.tracer.constants.written |= written
    state.tracer.append(node)


def trace_cond(
    state: State, pred: Any, if_true: Function, if_false: Function, operands: Sequence[Any]
) -> Any:
    tracer, taken = state.tracer, _condition(state, pred)
    if not isinstance(taken, Sym) or known(taken) or known(taken.logical_not()):
        return tracer.call(if_true if taken else if_false, *operands)
    branches, regions = [], []
    for function, holds in ((if_true, taken), (if_false, taken.logical_not())):
        with tracer.region() as nodes:
            state.env.assume(holds.expr)
            branches.append(flatten(state, _run_body(state, function, *operands)))
            regions.append(Region([], nodes, [operand_of(state, item) for item in branches[-1].items]))
    require_agreement("the branches of st.cond differ", ("if_true", "if_false"), *branches)
    results = Variables(state, "cond")
    bound_inside = _bound_in(regions)
    for a, b in zip(branches[0].items, branches[1].items, strict=True):
        shapes = zip(getattr(a, "shape", ()), getattr(b, "shape", ()), strict=True)
        varying = [
            _mentions(m, bound_inside) or _mentions(n, bound_inside) or not known(m == n) for m, n in shapes
        ]
        results.add(a, varying, buffers_of(a, b))
    record_region(state, effects.COND, [operand_of(state, taken)], regions, results.operands, results.sizes)
    earlier = _older_than(state, if_true, if_false, *operands) if branches[0].holders else set()
    fates = fates_of_either(state, branches[0], branches[1], earlier)
    return branches[0].rebuilt(state, results.held, fates)


def _older_than(state: State, *functions_and_arguments: Any) -> set[int]:
    """The ids of the objects that a body could return without having made them."""
    found = reachable(state, [*functions_and_arguments, *state.stored.values()])
    return {*found, *state.outside, *state.mirrors, *state.exported}


def _bound_in(regions: Sequence[Region]) -> set[Any]:
    return {made for region in regions for node in region.nodes for made in node.defines() if is_expr(made)}


def _mentions(size: Any, symbols: set[Any]) -> bool:
    return not symbols.isdisjoint(symbols_of(expr_of(size)))


class _Loop:
    def __init__(self, state: State, name: str, carry: Any, functions: Sequence[Function]) -> None:
        self.state, self.name, self.functions = state, name, functions
        self.start = flatten(state, carry)
        self.first_load = len(state.history)
        self.varying = [[False] * getattr(item, "ndim", 0) for item in self.start.items]
        # Where a carried array lives depends on the body, so a placeholder stands for that meanwhile.
        self.places = [Buffer() for _ in self.start.items]
        self.fates: list[Fate | Double] = []
        self.first_value = len(state.tracer.values)

    def variables(self) -> Variables:
        variables = Variables(self.state, "carry")
        for item, varying, place in zip(self.start.items, self.varying, self.places, strict=True):
            variables.add(item, varying, (place,))
        return variables

    def trace_body(self, turn: Callable[[Any], tuple[list[Any], Any]]) -> tuple[Region, Flat] | None:
        """Traces until the sizes taken as constant are. None if a Python number turns into something else."""
        state = self.state
        while True:
            with state.tracer.region() as nodes:
                given = self.variables()
                carry = self.start.rebuilt(state, given.held)
                given_then = [(own, parts_of(state, own) or []) for own in flatten(state, carry).holders]
                indices, returned = turn(carry)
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
                earlier = _older_than(state, *self.functions, *firsts) if firsts else set()
                self.fates = fates_of_carry(state, self.name, firsts, given_then, results, earlier)
                changed = [
                    [
                        varies or not known(m == n)
                        for varies, m, n in zip(
                            varying, getattr(a, "shape", ()), getattr(b, "shape", ()), strict=True
                        )
                    ]
                    for varying, a, b in zip(self.varying, given.held, results.items, strict=True)
                ]
                operands = [operand_of(state, item) for item in results.items]
            if changed == self.varying:
                return Region([*indices, *given.operands], nodes, operands, given.sizes), results
            self.varying = changed

    def _needs_peeling(self, results: Flat) -> bool:
        if agree(self.start, results) or not same_frame(self.start.frame, results.frame):
            return False
        differing = [
            a for a, b in zip(self.start.items, results.items, strict=True) if describe(a) != describe(b)
        ]
        return not any(isinstance(item, StandIn) for item in differing)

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

    def finish(self, op: Op, bounds: list[Any], regions: list[Region], results: Flat) -> Any:
        state, outcome = self.state, self.variables()
        self._check_changes_are_unseen()
        sources = {
            place: buffers_of(a, b)
            for place, a, b in zip(self.places, self.start.items, results.items, strict=True)
        }
        settle_places(state, self.first_value, sources)
        args = [*bounds, *(operand_of(state, item) for item in self.start.items)]
        record_region(state, op, args, regions, outcome.operands, outcome.sizes)
        return self.start.rebuilt(state, outcome.held, self.fates)


def settle_places(state: State, first_value: int, sources: dict[Buffer, tuple[Buffer, ...]]) -> None:
    """Replaces the placeholder for each carried array by all the buffers that may come to be there."""
    replacements = {place: buffers_at(place, sources) for place in sources}
    replace_buffers(state.tracer.values[first_value:], replacements)


def buffers_at(place: Buffer, sources: dict[Buffer, tuple[Buffer, ...]]) -> list[Buffer]:
    found = [place]
    for buffer in found:
        found += [source for source in sources.get(buffer, ()) if source not in found]
    return [buffer for buffer in found if buffer not in sources]


_MAX_PEELED = 3  # bool, int, float, complex


def _refuse_unsettled(name: str) -> NoReturn:
    refuse(
        f"the types in the carry of st.{name} change at every turn",
        "Start with the types that the body returns.",
    )


def trace_while(state: State, test: Function, body: Function, carry: Any) -> Any:
    for _ in range(_MAX_PEELED + 1):
        loop = _Loop(state, "while_loop", carry, [test, body])
        traced = loop.trace_body(lambda given: ([], _run_body(state, body, given, may_change=[given])))
        if traced is not None:
            with state.tracer.region() as nodes:
                given = loop.variables()
                goes_on = _condition(state, _run_body(state, test, loop.start.rebuilt(state, given.held)))
                test_region = Region(given.operands, nodes, [operand_of(state, goes_on)], given.sizes)
            return loop.finish(effects.WHILE_LOOP, [], [test_region, traced[0]], traced[1])
        # The result's type depends on whether there is a first turn, so that takes a guard.
        if not _condition(state, state.tracer.call(test, carry)):
            return carry
        carry = state.tracer.call(body, carry)
    _refuse_unsettled("while_loop")


def trace_fori(state: State, start: Any, stop: Any, body: Function, carry: Any) -> Any:
    start, stop = as_index(start), as_index(stop)

    def turn(given: Any) -> tuple[list[Any], Any]:
        index, symbol = state.tracer.new_number("i", int)
        state.env.assume((index >= start).expr)
        state.env.assume((index < stop).expr)
        return [symbol], _run_body(state, body, index, given, may_change=[given])

    for _ in range(_MAX_PEELED + 1):
        if known(start >= stop):
            return carry
        loop = _Loop(state, "fori_loop", carry, [body])
        if (traced := loop.trace_body(turn)) is not None:
            bounds = [operand_of(state, start), operand_of(state, stop), 1]
            return loop.finish(effects.FORI_LOOP, bounds, [traced[0]], traced[1])
        if not start < stop:
            return carry
        carry, start = state.tracer.call(body, start, carry), start + 1
    _refuse_unsettled("fori_loop")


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
            results, bound_inside = Variables(state, "wait"), _bound_in([self._region])
            for item in self._results.items:
                results.add(
                    item, [_mentions(n, bound_inside) for n in getattr(item, "shape", ())], buffers_of(item)
                )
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
                state.tracer.last_protected = len(state.tracer.nodes), self.handler
            state.tracer.append(node)
            self._waited = [self._results.rebuilt(state, results.held, self._fates)]
        return self._waited[0]


def trace_fork(state: State, function: Function, args: Sequence[Any]) -> SymFuture:
    tracer, protected = state.tracer, state.tracer.last_protected
    with tracer.region() as nodes:
        results = flatten(state, _run_body(state, function, *args))
        region = Region([], nodes, [operand_of(state, item) for item in results.items])
    for node in walk(nodes):
        if node.op.effect and node.op not in (effects.FORK, effects.WAIT):
            refuse(
                f"a forked function has an effect ({node.op.name}) whose order would be lost",
                "Do that after st.wait.",
            )
    handle = tracer.new_array(Spec.of((), OBJECT, scalar=True), (Buffer(),))._value
    record_region(state, effects.FORK, [], [region], handle, {})
    fates = fates_of_either(state, results, results, _older_than(state, function, *args))
    future = SymFuture(state, handle, region, results, fates)
    if tracer.last_protected is not None and tracer.last_protected is not protected:
        future.handler = tracer.last_protected[1]
    return future
