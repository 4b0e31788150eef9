"""Which nodes the native backend fuses. This plans its kernels, and compiles none."""

import itertools
from collections.abc import Sequence

from symtrace.backends.native.codegen.operators import supports
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Program, Value, walk
from symtrace.loops.fusion.planning import Planner
from symtrace.loops.ir.statements import Launch
from symtrace.loops.schedule import Schedule


def kernel_numbers(program: Program) -> dict[Node, int]:
    """For each fused node, the first launch that does its work, counted from 1."""
    numbers: dict[Node, int] = {}
    launches = itertools.count(1)
    for nodes, steps in Schedule(Planner(program, supports)).blocks.values():
        for launch in (step for step in steps if isinstance(step, Launch)):
            numbers.update(dict.fromkeys(launch.nodes() - numbers.keys(), next(launches)))
        _add_views(nodes, {step for step in steps if isinstance(step, Node)}, numbers)
    in_order = dict.fromkeys(numbers[node] for node in walk(program.nodes) if node in numbers)
    renumbered = {old: new for new, old in enumerate(in_order, 1)}
    return {node: renumbered[old] for node, old in numbers.items() if old in renumbered}


def _add_views(nodes: Sequence[Node], called: set[Node], numbers: dict[Node, int]) -> None:
    """A view that is never made is index arithmetic in the kernel that reads it."""
    read_in: dict[Value, int] = {}
    for node in reversed(nodes):
        is_view = node.aliasing is Aliasing.VIEW and type(node.results) is Value
        if is_view and node not in called and node.results in read_in:
            numbers.setdefault(node, read_in[node.results])
        if node in numbers:
            read_in.update(dict.fromkeys(node.reads(), numbers[node]))
