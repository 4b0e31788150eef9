"""A whole program in the Loop IR: the steps of each of its blocks, and the loops that compile whole."""

import itertools
from collections.abc import Callable, Collection, Sequence

from symtrace.ir.program import Node, Program, Value
from symtrace.loops.fusion.planning import Planner
from symtrace.loops.ir.statements import Step, WholeLoop
from symtrace.loops.whole.planning import plan_whole
from symtrace.symbolic.expressions import Expr
from symtrace.transforms.undo_log import top_level_blocks, with_marks


class Schedule:
    """Loops compile whole only for a backend that says which Python scalars it `computes`."""

    def __init__(self, planner: Planner, computes: Callable[[Expr], bool] | None = None) -> None:
        self.program: Program = planner.program
        self.speculation = planner.speculation
        self.blocks: dict[tuple[Node | None, int], tuple[Sequence[Node], list[Step]]] = {}
        self.whole_loops: dict[Node, WholeLoop] = {}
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
        return self._computes and plan_whole(block, {}, self._planner, self._computes)

    def _plan_whole(self, node: Node) -> WholeLoop | None:
        if self._computes is None:
            return None
        marking, masks = with_marks(node, lambda: f"mask{next(self._masks)}") or (node, {})
        if loop := plan_whole(marking, masks, self._planner, self._computes):
            self.whole_loops[node] = loop
        return loop


def _key(nodes: Sequence[Node]) -> tuple[Node | None, int]:
    return nodes[0] if nodes else None, len(nodes)
