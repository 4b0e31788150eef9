"""Puts off fusing a very long program until a call has arrays large enough to repay it.

Fusion takes hundreds of times longer for a node than NumPy takes to run it on a few elements.
"""

from __future__ import annotations

import random
from functools import partial

from symtrace.backends.native.writer import NativeWriter
from symtrace.backends.numpy import NumpyWriter
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Value, symbols_in, walk
from symtrace.symbolic.expressions import Expr

LONG = 5000
"""Nodes. Programs this long come from unrolled loops."""

_SAMPLES = 32
_WORTHWHILE_ELEMENTS = 2048


class DeferringWriter(NumpyWriter):
    """Writes the NumPy replay, with a prologue that hands large problems to the native one."""

    def write_start(self) -> None:
        program, border = self.program, self.border
        shapes = [shape for node in walk(program.nodes) if (shape := _shape_made(node)) is not None]
        sample = random.Random(0).sample(shapes, min(len(shapes), _SAMPLES))
        sample = [shape for shape in sample if all(size in program.symbols for size in symbols_in(shape))]
        elements = self.fresh("elements")
        with self.block("try:", scoped=True):
            sizes = [" * ".join(map(self.scalar, shape or (1,))) for shape in sample]
            self.line(f"{elements} = {' + '.join(sizes) or 0}")
        with self.block("except Exception:"):  # The program will raise it in its proper place.
            self.line(f"{elements} = 0")
        is_large = f"{elements} > {_WORTHWHILE_ELEMENTS * len(sample)}"
        self.hand_over_if(is_large, partial(NativeWriter, program, border), "native_backend")
        super().write_start()


def _shape_made(node: Node) -> tuple[int | Expr, ...] | None:
    if node.details.stored_shape is not None:
        return node.details.stored_shape
    is_work = type(node.results) is Value and node.aliasing is Aliasing.FRESH
    return node.results.shape if is_work else None
