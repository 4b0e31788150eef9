"""Makes a loop write into an array what it would append to a list of which only an array is made."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from symtrace.core import effects, lists
from symtrace.core.proofs import Proofs
from symtrace.core.table import OPS
from symtrace.ir.op import Raises
from symtrace.ir.program import Buffer, Node, Program, Value, symbols_in, walk
from symtrace.ir.rewriting import made_in, rewrite, with_bodies
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.indexing import SETITEM
from symtrace.symbolic.arithmetic import is_total
from symtrace.symbolic.expressions import ZERO, Expr, as_expr, is_expr, type_of
from symtrace.symbolic.operations import Max
from symtrace.symbolic.polynomials import subtract
from symtrace.transforms.simplify import runs_user_code


def with_stacked_lists(program: Program) -> Program:
    nodes = list(walk(program.nodes))
    if not any(node.op is lists.OF_WHOLE for node in nodes):
        return program
    regions = [region for node in nodes for region in node.regions]
    leaving = {leaf for leaf in leaves([program.result, [r.results for r in regions]]) if type(leaf) is Value}
    users: dict[Value, list[Node]] = defaultdict(list)
    for node in nodes:
        for value in () if node.regions else node.reads():
            users[value].append(node)
    changes: dict[Node, list[Node]] = defaultdict(list)  # A loop's are those to put ahead of it.
    for block in (program.nodes, *(region.nodes for region in regions)):
        for node in block:
            if node.op is effects.MAKE_OBJECT and node.args[0] == [] and node.results not in leaving:
                for old, new in _stacked(node, users[node.results], block, program).items():
                    changes[old] += new
    if not changes:
        return program

    def changed(node: Node) -> list[Node] | None:
        if node.regions and node in changes:
            return [*changes[node], with_bodies(node, [rewrite(node.regions[0].nodes, changed)])]
        return changes.get(node)

    program = replace(program, nodes=rewrite(program.nodes, changed))
    for node in (node for node in walk(program.nodes) if node.regions):
        node.writes = node.written_by_regions()
    return program


def _stacked(making: Node, users: list[Node], block: list[Node], program: Program) -> dict[Node, list[Node]]:
    """For a list that each iteration of one counted loop appends to, and that is then made an array."""
    if (
        len(users) != 2
        or (append := users[0]).op is not effects.APPEND
        or append.args[0] is not making.results
    ):
        return {}
    item, whole = append.args[1], users[1]
    loop = next((n for n in block if n.op is effects.FORI_LOOP and append in n.regions[0].nodes), None)
    if loop is None or loop.args[2] != 1 or whole not in block or whole.op is not lists.OF_WHOLE:
        return {}
    if whole.args[1] != "array" or whole.sizes:
        return {}
    result, written = whole.results, program.written_buffers()
    if type(item) is Value:
        may_change = not written.isdisjoint(item.buffers) or any(map(runs_user_code, block))
        is_kept = item.dtype == result.dtype and (item.scalar or not may_change)
    else:
        is_kept = is_expr(item) and type_of(item) is float and result.dtype == np.float64
    if not is_kept or (shape := _shape_ahead(loop, item, result, program)) is None:
        return {}
    stack = Value(f"{result.name}_stack", shape, result.dtype, False, (Buffer(),))
    position = subtract(loop.regions[0].parameters[0], as_expr(loop.args[0]))
    return {
        making: [],
        loop: [Node(OPS["empty"], (shape, result.dtype), {}, stack, making.line, call=making.call)],
        append: [
            replace(append, op=SETITEM, args=(stack, position, item), writes=(stack,), raises=Raises.BY_DATA)
        ],
        whole: [Node(OPS["copy"], (stack,), {}, result, whole.line, call=whole.call)],
    }


def _shape_ahead(loop: Node, item: Any, result: Value, program: Program) -> tuple[Any, ...] | None:
    """The stack's, if it is safe to allocate ahead of the loop. The result's may rest on later checks."""
    env, row = Proofs.given(program.facts), item.shape if type(item) is Value else ()
    if not made_in(loop).isdisjoint(symbols_in(row)) or not all(is_total(env, as_expr(size)) for size in row):
        return None
    counts = [*symbols_in(loop.args[:2]), *(n for n in symbols_in(row) if n not in program.symbols)]
    if loop.raises is not Raises.NEVER and not all(n.is_nonnegative for n in counts):
        return None  # A count that is no size may be vast, in a loop that an error is meant to end.

    def settled(size: Expr, final: Any) -> Any:
        size = env.simplify(Max.node(ZERO, size))
        return final if env.are_equal(size, final) else size

    start, stop = map(as_expr, loop.args[:2])
    return tuple(map(settled, [subtract(stop, start), *map(as_expr, row)], result.shape))
