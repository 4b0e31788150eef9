"""Cuts a loop into segments, so that only their starts are saved, and each is run again for its reverse.

There are about as many segments as one has iterations, so memory grows with the root of the count.
"""

from dataclasses import replace
from typing import Any

from symtrace.core import effects
from symtrace.core.builder import Builder
from symtrace.core.shapes import larger, smaller
from symtrace.ir.program import Node, Region, carries_of
from symtrace.symbolic.expressions import ZERO, is_expr, relation
from symtrace.symbolic.scalars import math_call
from symtrace.transforms.fragments import emitting, let

_FIRST_LENGTH = 8


def count_of(b: Builder, loop: Node) -> Any:
    """How often a `fori_loop` runs."""
    start, stop, step = map(b.held, loop.args[:3])
    return larger(-((start - stop) // step), 0)


def with_counter(b: Builder, loop: Node, first: int = 0) -> tuple[Node, Any, Any]:
    """A `while_loop` with one more carry, which counts up. Also its name in the regions, and after them."""
    (test, body), index, last = loop.regions, b.symbol(int), b.symbol(int)
    regions = (
        replace(test, parameters=[*test.parameters, index.expr]),
        replace(body, parameters=[*body.parameters, index.expr], results=[*body.results, (index + 1).expr]),
    )
    return (
        replace(loop, args=(*loop.args, first), results=[*loop.results, last.expr], regions=regions),
        index,
        last,
    )


def _as_operands(names: list[Any]) -> list[Any]:
    """A bool is bound as a symbol that is never negative."""
    return [relation(name, "!=", ZERO) if is_expr(name) and name.is_nonnegative else name for name in names]


def in_segments(b: Builder, loop: Node) -> tuple[Node, Node, Node]:
    """A loop over the segments, the loop in its body, and a `fori_loop` that does as that one has done."""
    body, (_, _, variables) = loop.regions[-1], carries_of(loop)
    carries = variables[-1]
    starts, ends = _as_operands(carries), _as_operands(loop.results)
    if loop.op is effects.FORI_LOOP:
        (start, _, step), count = map(b.held, loop.args[:3]), count_of(b, loop)
        done = b.symbol(int, stem="segment")
        length = larger(math_call("trunc", math_call("sqrt", count)), 0) + 1
        first, own = b.symbol(int), b.symbol(int, is_size=True)
        with emitting(b, []) as bounds:  # By name, or the prover would labour over them.
            let(b, [first, own], [start + done * length * step, smaller(length, count - done * length)])
        inner = replace(loop, args=(*b.operands((first, first + own * step, step)), *starts))
        segment = Region([done.expr, *carries], [*bounds, inner], ends, body.sizes)
        args = 0, b.operand((count + length - 1) // length), 1, *loop.args[3:]
        return replace(loop, args=args, regions=(segment,)), inner, replace(inner)
    outer, length, _ = with_counter(b, loop, _FIRST_LENGTH)  # Each segment is one longer than the last.
    inner, index, count = with_counter(b, replace(loop, args=tuple(starts)))
    test = inner.regions[0]
    # The first test has been made, and must not come out otherwise now.
    goes_on = (index == 0) | (b.held(test.results[0]) & (index < length))
    inner = replace(inner, regions=(replace(test, results=[b.operand(goes_on)]), inner.regions[1]))
    segment = replace(outer.regions[1], nodes=[inner], results=[*ends, (length + 1).expr])
    counted = replace(body, parameters=[b.symbol(int).expr, *carries])
    again = replace(loop, op=effects.FORI_LOOP, args=(0, count.expr, 1, *starts), regions=(counted,))
    return replace(outer, regions=(outer.regions[0], segment)), inner, again
