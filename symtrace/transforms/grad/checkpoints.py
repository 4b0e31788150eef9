"""Cuts a loop into segments, so that only their starts are saved, and each is run again for its reverse.

There are about as many segments as one has iterations, so memory grows with the root of the count.
"""

from dataclasses import replace
from typing import Any

from symtrace.core import effects
from symtrace.core.builder import Builder
from symtrace.core.shapes import larger, smaller
from symtrace.ir.program import Node, Region, carries_of
from symtrace.symbolic.scalars import math_call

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


def in_segments(b: Builder, loop: Node) -> tuple[Node, Node, Node]:
    """A loop over the segments, the loop in its body, and a `fori_loop` that does as that one has done."""
    body, (_, _, variables) = loop.regions[-1], carries_of(loop)
    carries = variables[-1]
    if loop.op is effects.FORI_LOOP:
        (start, _, step), count, done = map(b.held, loop.args[:3]), count_of(b, loop), b.symbol(int)
        length = math_call("isqrt", count) + 1
        first = done * length
        bounds = start + first * step, start + smaller(first + length, count) * step, step
        inner = replace(loop, args=(*b.operands(bounds), *carries))
        segment = Region([done.expr, *carries], [inner], list(loop.results), body.sizes)
        args = 0, b.operand((count + length - 1) // length), 1, *loop.args[3:]
        return replace(loop, args=args, regions=(segment,)), inner, replace(inner)
    outer, length, _ = with_counter(b, loop, _FIRST_LENGTH)  # Each segment is one longer than the last.
    inner, index, count = with_counter(b, replace(loop, args=tuple(carries)))
    test = inner.regions[0]
    # The first test has been made, and must not come out otherwise now.
    goes_on = (index == 0) | ((b.held(test.results[0]) != 0) & (index < length))
    inner = replace(inner, regions=(replace(test, results=[b.operand(goes_on)]), inner.regions[1]))
    segment = replace(outer.regions[1], nodes=[inner], results=[*loop.results, (length + 1).expr])
    counted = replace(body, parameters=[b.symbol(int).expr, *carries])
    again = replace(loop, op=effects.FORI_LOOP, args=(0, count.expr, 1, *carries), regions=(counted,))
    return replace(outer, regions=(outer.regions[0], segment)), inner, again
