"""Puts off fusing a very long program until a call has arrays large enough to repay it.

Fusion takes hundreds of times longer for a node than NumPy takes to run it on a few elements.
"""

import contextlib
import random
from collections.abc import Iterator
from functools import partial

from symtrace.backends.native.target import native_replay
from symtrace.backends.python.entry import Entry
from symtrace.backends.python.regimes import foreseen
from symtrace.backends.python.target import Target
from symtrace.backends.python.writer import Writer
from symtrace.backends.sites import Reason
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Value, symbols_in, walk
from symtrace.symbolic.expressions import Expr

LONG = 5000
"""Nodes. Programs this long come from unrolled loops."""

_SAMPLES = 32
_WORTHWHILE_ELEMENTS = 2048


class DeferringTarget(Target):
    """The NumPy replay, with a prologue that hands large problems to the native one."""

    reason = Reason(
        "The graph is too long to be worth fusing for arrays this small.",
        "Such a graph comes from an unrolled loop, whose guard says why it unrolled.",
    )

    @contextlib.contextmanager
    def around_body(self, w: Writer, entry: Entry) -> Iterator[None]:
        program = entry.program
        shapes = [shape for node in walk(program.nodes) if (shape := _shape_made(node)) is not None]
        sample = random.Random(0).sample(shapes, min(len(shapes), _SAMPLES))
        sample = [shape for shape in sample if all(size in program.symbols for size in symbols_in(shape))]

        def test() -> str:
            sizes = [" * ".join(map(w.scalar, shape or (1,))) for shape in sample]
            return f"{' + '.join(sizes) or 0} > {_WORTHWHILE_ELEMENTS * len(sample)}"

        is_large = foreseen(w, "is_large", test)
        entry.hand_over_if(w, is_large, partial(native_replay, program, entry.border), "native_backend")
        yield


def _shape_made(node: Node) -> tuple[int | Expr, ...] | None:
    if node.details.stored_shape is not None:
        return node.details.stored_shape
    is_work = type(node.results) is Value and node.aliasing is Aliasing.FRESH
    return node.results.shape if is_work else None
