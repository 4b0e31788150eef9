"""Which nodes the native backend fuses. This plans its kernels, and compiles none."""

from collections.abc import Collection, Sequence

from symtrace.backends.native.codegen.operators import supports
from symtrace.backends.replay import ReplayWriter
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Program, Value, walk
from symtrace.ir.trees import leaves
from symtrace.passes.fusion.planning import Planner
from symtrace.passes.fusion.sharing import Launch


def kernel_numbers(program: Program) -> dict[Node, int]:
    """For each fused node, the first launch that does its work, counted from 1."""
    planner = Planner(program, supports)
    numbers: dict[Node, int] = {}
    launches = 0

    def plan(nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        nonlocal launches
        steps = planner.plan(nodes, needed_later)
        for launch in (step for step in steps if isinstance(step, Launch)):
            launches += 1
            numbers.update(dict.fromkeys(launch.nodes() - numbers.keys(), launches))
        _add_views(nodes, {step for step in steps if isinstance(step, Node)}, numbers)
        for region in (region for node in nodes for region in node.regions):
            plan(region.nodes, {value for value in region.results if type(value) is Value})

    tentative = ReplayWriter(program, None).tentative_nodes()  # no kernel reaches past the last guard
    rest = program.nodes[len(tentative) :]
    results = {value for value in leaves(program.result) if type(value) is Value}
    plan(tentative, results.union(*(node.reads() for node in rest)))
    plan(rest, results)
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
