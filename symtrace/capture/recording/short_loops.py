"""Short loops unroll, which fuses better. This finds the ones that had better be regions all the same."""

from __future__ import annotations

import math
from collections.abc import Collection

from symtrace.capture.bytecode.flow import Loop
from symtrace.recorder import Line

_MAX_ITERATIONS_OF_A_NEST = 256
SEVERAL = 2  # stands for the count of a short `while`, or of a loop over `itertools.count`


class ShortLoops:
    """Each method that notes something says whether the trace has to start again."""

    def __init__(self) -> None:
        self.kept: set[Loop] = set()
        self.begin_pass()

    def begin_pass(self) -> None:
        self._counts: dict[Loop, int] = {}
        self.first_guard = 0  # how many guards came before the first of them

    def note(self, loop: Loop, count: int, guards: int) -> bool:
        """A nest of short loops can be long."""
        self.first_guard = self.first_guard if self._counts else guards
        self._counts[loop] = count
        nest = [outer for outer in self._counts if loop.head in outer.blocks]
        return math.prod(map(self._counts.__getitem__, nest)) > _MAX_ITERATIONS_OF_A_NEST and self._keep(nest)

    def note_branch_on_data(self, lines: Collection[Line]) -> bool:
        """Unrolled, the loops around these lines would need a graph for each way through them."""
        repeated = (loop for loop, count in self._counts.items() if count > 1)
        return self._keep([loop for loop in repeated if any(block.line in lines for block in loop.blocks)])

    def _keep(self, loops: list[Loop]) -> bool:
        count = len(self.kept)
        self.kept.update(loops)
        return len(self.kept) > count
