"""Chooses, by the sizes of a call, which matrix products go to kernels. Each such *regime* has a replay.

Kernels take a product from BLAS if its right matrix stays in the cache, or its left has few rows. They then
take larger ones too, since BLAS's threads would go on spinning beside theirs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

from symtrace.backends.python.replay import Replay
from symtrace.backends.python.writer import Writer
from symtrace.ir.program import Node, Program
from symtrace.loops.fusion.rules.products import ProductSizes, sizes_of_product
from symtrace.loops.fusion.speculation import is_known_early
from symtrace.loops.ir.transforms import SHORT
from symtrace.runtime.stopwatch import one_off
from symtrace.symbolic.expressions import NO_VALUE, as_expr, evaluate, may_be_huge

_MAX_REGIMES = 6
_MOST_BYTES, _SPARE_BYTES, _FEWEST_ROWS, _LEAST_WORK = 1 << 18, 1 << 21, 32, 1 << 19


class Regimes:
    """`compile` takes the products that are small."""

    def __init__(self, program: Program, compile: Callable[[set[ProductSizes]], Replay]) -> None:
        self._hints, self._compile = program.facts.example, one_off(compile)
        self._replays: dict[tuple[bool, ...], Replay] = {}
        self._products = [
            sizes
            for sizes in dict.fromkeys(map(sizes_of_product, _outside_loops(program.nodes)))
            if sizes and can_foresee(sizes, program)
        ]

    def write_choice(self, w: Writer, arguments: str) -> None:
        """Hands a call that has a small product to the replay of its regime."""

        def test(sizes: ProductSizes, most_bytes: int) -> str:
            return f"{w.refer(_is_small)}({', '.join(w.scalar(as_expr(n)) for n in sizes)}, {most_bytes}), "

        def regime(most_bytes: int) -> str:
            return foreseen(w, "regime", lambda: f"({''.join(test(s, most_bytes) for s in self._products)})")

        if self._products:
            with w.block(f"if True in {regime(_MOST_BYTES)}:", scoped=True):
                w.line(f"return {w.refer(self.replay_for)}({regime(_SPARE_BYTES)}).function({arguments})")

    def replay_for(self, regime: tuple[bool, ...]) -> Replay:
        regime = regime if regime in self._replays or len(self._replays) < _MAX_REGIMES else ()
        if regime not in self._replays:
            self._replays[regime] = self._compile(set(compress(self._products, regime)))
        return self._replays[regime]

    def at_traced_sizes(self) -> Replay | None:
        try:
            products = [
                ProductSizes(*(evaluate(as_expr(n), self._hints) for n in sizes)) for sizes in self._products
            ]
        except NO_VALUE:
            return None
        if not any(_is_small(*sizes, _MOST_BYTES) for sizes in products):
            return None
        return self.replay_for(tuple(_is_small(*sizes, _SPARE_BYTES) for sizes in products))


def _is_small(rows: int, all_rows: int, columns: int, size: int, most_bytes: int) -> bool:
    is_thin = (size <= most_bytes and columns > 1) or rows <= SHORT
    return all_rows >= _FEWEST_ROWS and is_thin and all_rows * size >= _LEAST_WORK


def can_foresee(sizes: Iterable[Any], program: Program) -> bool:
    """Whether they are quick to work out on entry, even for a call that never reaches them."""
    return all(is_known_early(size, program) and not may_be_huge(size) for size in map(as_expr, sizes))


def foreseen(w: Writer, stem: str, test_of_sizes: Callable[[], str]) -> str:
    """A variable with its result, or `()` if a size raises. The program will, if it gets that far."""
    name = w.fresh(stem)
    with w.block("try:", scoped=True):
        w.line(f"{name} = {test_of_sizes()}")
    with w.block("except Exception:"):
        w.line(f"{name} = ()")
    return name


def _outside_loops(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for region in () if node.op.repeats else node.regions:
            yield from _outside_loops(region.nodes)
