"""Chooses, by the sizes of a call, which matrix products go to kernels. Each such *regime* has a replay."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

from symtrace.backends.python.replay import Replay
from symtrace.backends.python.writer import Writer
from symtrace.ir.program import Node, Program
from symtrace.loops.fusion.rules.products import ProductSizes, sizes_of_product
from symtrace.loops.fusion.speculation import is_known_early
from symtrace.runtime.stopwatch import one_off
from symtrace.symbolic.expressions import NO_VALUE, as_expr, evaluate, may_be_huge

_MAX_REGIMES = 6

Test = Callable[[int, int, int, int], bool]
"""Of a product, by its `ProductSizes`."""


class Regimes:
    """If any product `is_small`, `compile` is given all those that `may_join` it."""

    def __init__(
        self, program: Program, compile: Callable[[set[ProductSizes]], Replay], is_small: Test, may_join: Test
    ) -> None:
        self._is_small, self._may_join = is_small, may_join
        self._hints, self._compile = program.facts.example, one_off(compile)
        self._replays: dict[tuple[bool, ...], Replay] = {}
        self._products = [
            sizes
            for sizes in dict.fromkeys(map(sizes_of_product, _outside_loops(program.nodes)))
            if sizes and can_foresee(sizes, program)
        ]

    def write_choice(self, w: Writer, arguments: str) -> None:
        """Hands a call that has a small product to the replay of its regime."""

        def asked(test: Test, sizes: ProductSizes) -> str:
            return f"{w.refer(test)}({', '.join(w.scalar(as_expr(n)) for n in sizes)}), "

        def regime(test: Test) -> str:
            return foreseen(w, "regime", lambda: f"({''.join(asked(test, s) for s in self._products)})")

        if self._products:
            with w.block(f"if True in {regime(self._is_small)}:", scoped=True):
                w.line(f"return {w.refer(self.replay_for)}({regime(self._may_join)}).function({arguments})")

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
        if not any(self._is_small(*sizes) for sizes in products):
            return None
        return self.replay_for(tuple(self._may_join(*sizes) for sizes in products))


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
