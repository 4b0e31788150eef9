"""Runs a block of small arrays as one piece of machine code, once it has been called often.

There each NumPy call or kernel costs far more to start than to run.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from symtrace.backends.native.loops.messages import Exit
from symtrace.backends.native.loops.running import CompiledLoop
from symtrace.backends.python.regimes import can_foresee
from symtrace.backends.sites import Runner
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Program, Region, Value, symbols_in, walk
from symtrace.ir.spec import is_fixed
from symtrace.ir.trees import leaves
from symtrace.loops.schedule import Schedule
from symtrace.loops.whole.planning import BLOCK, inputs_of
from symtrace.numpy_ops.indexing import GETITEM, SETITEM
from symtrace.runtime.stopwatch import one_off, uncharged

CALLS_TO_WAIT = 32
MAX_ELEMENTS = 2048  # of the block's distinct shapes together
_MIN_NODES, _MAX_NODES = 3, 300


class SmallBlock:
    """It takes the `inputs`, and returns the `results`, or None to have the block run the usual way."""

    def __init__(self, schedule: Schedule, nodes: Sequence[Node], may_give_up: Collection[Node]) -> None:
        self._schedule, self._may_give_up, self._calls = schedule, may_give_up, 0
        used = [*(leaf for leaf in leaves(schedule.program.result) if type(leaf) is Value)]
        used += symbols_in(leaves(schedule.program.result))
        self.results = [made for node in nodes for made in node.defines() if made in set(used)]
        self._node = Node(
            BLOCK, (), {}, self.results, nodes[0].line, regions=(Region([], [*nodes], self.results),)
        )
        self.inputs = inputs_of(self._node)
        self.publish: Callable[[Any], None] = _decline  # is given what to call in its place
        self._compiled: _Compiled | None = None

    def __call__(self, *inputs: Any) -> Any:
        self._calls += 1
        return None if self._calls < CALLS_TO_WAIT else self._compile()(*inputs)

    @one_off
    def _compile(self) -> Callable[..., Any]:
        loop, function = self._schedule.plan_block(self._node), _decline
        if loop is not None and loop.inputs == self.inputs:
            self._compiled = _Compiled(loop, "block", self._may_give_up, self.publish)
            function = self._compiled.dispatch
        self.publish(function)
        return function

    def withdraw(self) -> None:
        if self._compiled is not None:
            self._compiled.withdraw()


class _Compiled(CompiledLoop):
    runner = Runner.KERNEL

    @uncharged
    def dispatch(self, *inputs: Any) -> Any:
        ordered = (inputs[self.loop.values.index(value)] for value in self.loop.c_ordered)
        return super().dispatch(*inputs) if all(array.flags.c_contiguous for array in ordered) else None

    def resume(self, exit: Exit, arguments: Sequence[Any]) -> Any:
        return super().resume(exit, arguments) if exit.levels else None


def _decline(*_: Any) -> Any:
    return None


def shapes_if_worthwhile(nodes: Sequence[Node], program: Program) -> list[tuple[Any, ...]] | None:
    """Those of its arrays that the inputs determine, for a block that may gain. A loop has its own code."""
    inside = list(walk(nodes))
    arrays = [value for node in inside for value in (*node.reads(), *node.defines()) if type(value) is Value]
    work = [
        node for node in inside if node.aliasing is Aliasing.FRESH and not node.op.effect and node.reads()
    ]
    if len(work) < _MIN_NODES or len(inside) > _MAX_NODES or any(node.op.repeats for node in inside):
        return None
    # An array that is only picked from may be of any size.
    picked = {node.args[0] for node in inside if node.op in (GETITEM, SETITEM)}
    shapes = dict.fromkeys(value.shape for value in arrays if value not in picked and value.ndim)
    known = [shape for shape in shapes if can_foresee(shape, program)]
    fixed = sum(math.prod(shape) for shape in known if is_fixed(shape))
    return None if fixed > MAX_ELEMENTS else [shape for shape in known if not is_fixed(shape)]
