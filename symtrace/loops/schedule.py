"""A whole program in the Loop IR: the steps of each of its blocks, and the loops that compile whole."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from symtrace.ir.program import Node, Program, Value
from symtrace.loops.fusion.planning import Planner
from symtrace.loops.fusion.speculation import Unfusable
from symtrace.loops.ir.statements import CallOut, Step, WholeLoop, segments_in
from symtrace.loops.whole.independence import is_independent
from symtrace.loops.whole.planning import plan_whole
from symtrace.symbolic.expressions import Expr, as_expr, symbol
from symtrace.symbolic.prover import holds
from symtrace.transforms.undo_log import top_level_blocks, with_marks


class Schedule:
    """Loops compile whole only for a backend that says which Python scalars it `computes`."""

    def __init__(self, planner: Planner, computes: Callable[[Expr], bool] | None = None) -> None:
        self.program: Program = planner.program
        self.speculation, self.exact = planner.speculation, planner.context.exact
        self.blocks: dict[tuple[Node | None, int], tuple[Sequence[Node], list[Step]]] = {}
        self.whole_loops: dict[Node, WholeLoop] = {}
        self.hindrances: dict[Node, str] = {}  # why each other loop does not compile whole, if that is plain
        self._planner, self._computes, self._masks = planner, computes, itertools.count()
        for block in top_level_blocks(self.program):
            self._plan(*block)

    def steps_of(self, nodes: Sequence[Node]) -> Sequence[Step]:
        """The nodes themselves, for a block that a later pass has made."""
        return self.blocks.get(_key(nodes), (nodes, nodes))[1]

    def _plan(self, nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        self.blocks[_key(nodes)] = nodes, self._planner.plan(nodes, needed_later)
        for node in nodes:
            loop = self._plan_whole(node) if node.op.repeats else None
            for region in node.regions if loop is None or loop.may_run_in_python else ():
                self._plan(region.nodes, {value for value in region.results if type(value) is Value})

    def plan_block(self, block: Node) -> WholeLoop | None:
        return self._attempt(block, block, {})

    def _attempt(self, node: Node, variant: Node, masks: dict[Value, Value]) -> WholeLoop | None:
        try:
            return self._computes and plan_whole(variant, masks, self._planner, self._computes)
        except Unfusable as hindrance:
            self.hindrances[node] = str(hindrance)
            return None

    def _plan_whole(self, node: Node) -> WholeLoop | None:
        if self._computes is None:
            return None
        marking, masks = with_marks(node, lambda: f"mask{next(self._masks)}") or (node, {})
        loop = None if masks else self._plan_shared(node)
        if loop := loop or self._attempt(node, marking, masks):
            self.whole_loops[node] = loop
        return loop

    def _plan_shared(self, node: Node) -> WholeLoop | None:
        """The loop over any part of its range, if it may run so and never needs the GIL."""
        context = self._planner.context
        if self._computes is None or context.checks_errors or not is_independent(node, context.shared):
            return None
        if not holds(as_expr(node.args[0]), ">=", as_expr(0), self.program.facts):
            return None  # An index that counts from the end could meet one that does not.
        number = len(self.whole_loops)
        ends = symbol(f"first turn {number}", int, nonnegative=True), symbol(f"last turn {number}", int)
        loop = self._attempt(node, replace(node, args=(*ends, 1)), {})
        steps = (step for segment in segments_in(loop.control) for step in segment.steps) if loop else ()
        if loop is None or any(isinstance(step, CallOut) for step in steps):
            return None
        sharing = symbol(f"is shared {number}", int)
        return replace(loop, symbols=[*loop.symbols, sharing], sharing=sharing)


def _key(nodes: Sequence[Node]) -> tuple[Node | None, int]:
    return nodes[0] if nodes else None, len(nodes)
