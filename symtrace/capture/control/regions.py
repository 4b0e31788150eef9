"""Traces `st.cond` into regions, with the steps that loops and forks share.

A body is traced once. What it learns holds inside it alone, and what it requires is checked inside it.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from symtrace.capture.bytecode.tracebacks import line_of
from symtrace.capture.control.carries import (
    Variables,
    doubles_among,
    fates_of_either,
    flatten,
    operand_of,
    reachable,
    require_agreement,
    tokens_of,
    watching_for_changes,
)
from symtrace.capture.recording.plan import Goal
from symtrace.capture.state.loading import State
from symtrace.core import effects
from symtrace.errors import SymtraceError, TraceError
from symtrace.ir.op import Aliasing, Op, Raises
from symtrace.ir.program import Node, Region, walk
from symtrace.recorder import at, refuse, user_line
from symtrace.symbolic.checking import known
from symtrace.symbolic.expressions import is_expr, symbols_of
from symtrace.symbolic.scalars import Sym, expr_of

Function = Callable[..., Any]


def run_body(state: State, function: Function, *args: Any, may_change: Sequence[Any] = ()) -> Any:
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


def truth_of(state: State, value: Any) -> Any:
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
    node.writes = node.written_by_regions()
    state.tracer.constants.written.update(b for one in inner for value in one.writes for b in value.buffers)
    state.tracer.append(node)


@contextlib.contextmanager
def _as_refusal_if_untaken(state: State, holds: Sym) -> Iterator[None]:
    """`jit` would make the call, writes and all, only to find that the error is not the call's."""
    try:
        yield
    except Exception as error:
        may_hide = state.tracer.plan.goal is Goal.MERGES and not isinstance(error, SymtraceError)
        if may_hide and state.env.computed_hint(holds.expr) is False:
            with at(line_of(error)):
                refuse(
                    f"the side of st.cond that this call does not take raises {error!r}",
                    "Both sides are traced. Test for the problem beforehand.",
                )
        raise


def trace_cond(
    state: State, pred: Any, if_true: Function, if_false: Function, operands: Sequence[Any]
) -> Any:
    tracer, taken = state.tracer, truth_of(state, pred)
    if not isinstance(taken, Sym) or known(taken) or known(taken.logical_not()):
        return tracer.call(if_true if taken else if_false, *operands)
    branches, regions = [], []
    for function, holds in ((if_true, taken), (if_false, taken.logical_not())):
        with _as_refusal_if_untaken(state, holds), tracer.region() as nodes:
            state.env.assume(holds.expr)
            branches.append(flatten(state, run_body(state, function, *operands)))
            regions.append(Region([], nodes, [operand_of(state, item) for item in branches[-1].items]))
    require_agreement("the branches of st.cond differ", ("if_true", "if_false"), *branches)
    results = Variables(state, "cond")
    bound_inside = bound_in(regions)
    for a, b in zip(branches[0].items, branches[1].items, strict=True):
        results.add_either(
            a, b, lambda m, n: mentions(m, bound_inside) or mentions(n, bound_inside) or not known(m == n)
        )
    earlier = older_than(state, if_true, if_false, *operands) if branches[0].holders else set()
    fates = fates_of_either(state, branches[0], branches[1], earlier)
    for branch, region in zip(branches, regions, strict=True):
        tokens = tokens_of(state, doubles_among(branch.holders, fates), earlier)
        region.results += [operand_of(state, token) for token in tokens]
    results.add_tokens(len(regions[0].results) - len(results.held))
    record_region(state, effects.COND, [operand_of(state, taken)], regions, results.operands, results.sizes)
    return branches[0].rebuilt(state, results.held, fates)


def older_than(state: State, *functions_and_arguments: Any) -> set[int]:
    """The ids of the objects that a body could return without having made them."""
    found = reachable(state, [*functions_and_arguments, *state.stored.values()])
    return {*found, *state.outside, *state.mirrors, *state.exported}


def bound_in(regions: Sequence[Region]) -> set[Any]:
    return {made for region in regions for node in region.nodes for made in node.defines() if is_expr(made)}


def mentions(size: Any, symbols: set[Any]) -> bool:
    return not symbols.isdisjoint(symbols_of(expr_of(size)))
