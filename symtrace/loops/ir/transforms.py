"""Changes to a kernel's loops that keep its meaning. A backend applies those that suit its machine."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from itertools import product as combinations
from typing import cast

from symtrace.loops.ir.expressions import (
    BOOL,
    INDEX,
    POSITION_OF,
    ZERO,
    Apply,
    Array,
    Const,
    Expr,
    Load,
    Reduce,
    Scan,
    Var,
    find,
    identity,
    linear_form,
    product,
    rewrite,
    substitute,
    walk,
)
from symtrace.loops.ir.kernel import Kernel, Stage, cost

SHORT = 4
"""Loops of at most this many iterations are worth unrolling."""

_MAX_UNROLLED_COST = 1000


def is_short(extent: Expr) -> bool:
    return isinstance(extent, Const) and 0 < extent.value <= SHORT


def unroll_short_loops(kernel: Kernel) -> Kernel:
    """Write out every loop of a short constant extent, unless the code would be slow to compile."""
    copies = {var: var.extent.label for var in find(Var, kernel.roots) if is_short(var.extent)}
    size = sum(cost(e) * math.prod(copies.get(var, 1) for var in e.free) for e in walk(kernel.roots))
    if size > _MAX_UNROLLED_COST:
        return kernel
    kernel = kernel.rewritten(_unroll_reduction)
    outer, stages = kernel.outer, kernel.stages
    if len(stages) == 1 and not kernel.locals and not stages[0].is_ordered:
        stage = _unroll_stage(Stage(outer + stages[0].vars, stages[0].stores))
        return replace(kernel, outer=stage.vars, stages=(Stage((), stage.stores),))
    return replace(kernel, stages=tuple(map(_unroll_stage, stages)))


def _short(vars: Sequence[Var]) -> tuple[tuple[Var, ...], list[dict[Var, Expr]]]:
    """The variables that stay, and each assignment of the others."""
    ranges = {var: map(Const, range(var.extent.label)) for var in vars if is_short(var.extent)}
    iterations = [dict(zip(ranges, iteration, strict=True)) for iteration in combinations(*ranges.values())]
    return tuple(var for var in vars if var not in ranges), cast("list[dict[Var, Expr]]", iterations)


def _unroll_stage(stage: Stage) -> Stage:
    if stage.is_ordered:
        return stage
    kept, iterations = _short(stage.vars)
    return Stage.of(
        kept, [root for iteration in iterations for root in rewrite(stage.roots, given=iteration)]
    )


def _unroll_reduction(expr: Expr) -> Expr:
    if not isinstance(expr, Reduce):
        return expr
    kept, iterations = _short(expr.vars)
    if kept == expr.vars:
        return expr
    terms = [substitute(expr.body, iteration) for iteration in iterations]
    if expr.op in POSITION_OF:
        return _position_of_best(expr.op, terms)
    if expr.op == "add" and not kept:
        terms.insert(0, identity("add", expr.dtype))  # A sum of negative zeros is +0.0.
    total = reduce(lambda left, right: Apply(expr.op, expr.dtype, left, right), terms)
    return Reduce(expr.op, kept, total) if kept else total


def _position_of_best(op: str, terms: list[Expr]) -> Expr:
    best: Expr = terms[0]
    position: Expr = ZERO
    for iteration, term in enumerate(terms[1:], 1):
        no_better = Apply("less_equal" if op == "argmax" else "greater_equal", BOOL, term, best)
        stays = Apply("logical_or", BOOL, no_better, Apply("isnan", BOOL, best))
        best = Apply("where", best.dtype, stays, best, term)
        position = Apply("where", INDEX, stays, position, Const(iteration))
    return position


FollowsInMemory = Callable[[Array, int, int], bool]
"""Whether one step along the first axis is known to be as far as a whole row along the second."""


def collapse_loops(kernel: Kernel, follows: FollowsInMemory) -> Kernel:
    """Make one loop of two wherever every access runs straight on from one row to the next.

    The inner index then runs past its axis, so addresses must come from the strides that `follows` knows.
    """

    def collapsible(vars: Sequence[Var], roots: list[Expr], unmoved: Sequence[Array] = ()) -> dict[Var, Expr]:
        exprs = walk(roots)
        loads = [e for e in exprs if isinstance(e, Load) and e.array not in unmoved]
        values = {var for var in vars if _is_value(var, roots, exprs)}
        for slow, fast in [*pairwise(vars), *pairwise(reversed(vars))]:
            if not values & {slow, fast} and all(_runs_on(load, slow, fast, follows) for load in loads):
                return {slow: ZERO, fast: Var(fast.label, product([slow.extent, fast.extent]))}
        return {}

    def collapse_reduction(expr: Expr) -> Expr:
        while isinstance(expr, Reduce) and (merged := collapsible(expr.vars, [expr.body])):
            vars = [new for var in expr.vars if isinstance(new := merged.get(var, var), Var)]
            expr = Reduce(expr.op, vars, substitute(expr.body, merged))
        return expr

    kernel = kernel.rewritten(collapse_reduction)
    # A local is at the same address in every iteration of the outer loops.
    while merged := collapsible(
        kernel.outer, [root for stage in kernel.stages for root in stage.roots], unmoved=kernel.locals
    ):
        kernel = kernel.rewritten(given=merged)
    return kernel


def _is_value(var: Var, roots: Iterable[Expr], exprs: list[Expr]) -> bool:
    """Whether `var` is computed with, as `arange` does, besides indexing arrays."""
    values = [*roots, *(e for expr in exprs if isinstance(expr, Apply) for e in expr.operands)]
    values += [expr.body for expr in exprs if isinstance(expr, Reduce | Scan)]
    return any(var in linear_form(value)[0] for value in values if value.dtype == INDEX)


def _runs_on(load: Load, slow: Var, fast: Var, follows: FollowsInMemory) -> bool:
    forms = [linear_form(index)[0] for index in load.index]
    slow_axes = [axis for axis, form in enumerate(forms) if slow in form]
    fast_axes = [axis for axis, form in enumerate(forms) if fast in form]
    if len(slow_axes) != 1 or len(fast_axes) != 1:
        return not slow_axes and not fast_axes
    (slow_axis,), (fast_axis,) = slow_axes, fast_axes
    return (
        forms[slow_axis][slow] == 1
        and load.index[fast_axis] is fast
        and load.array.shape[fast_axis] is fast.extent
        and follows(load.array, slow_axis, fast_axis)
    )
