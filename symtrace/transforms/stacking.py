"""Makes a loop write into an array what it would append to a list of which only an array is made."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from symtrace.core import effects, lists
from symtrace.core.table import OPS
from symtrace.ir.op import Raises
from symtrace.ir.program import Buffer, Node, Program, Value, symbols_in, walk
from symtrace.ir.rewriting import rewrite
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.indexing import SETITEM
from symtrace.symbolic.expressions import as_expr, is_expr, type_of
from symtrace.symbolic.polynomials import subtract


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
    changes: dict[Node, list[Node]] = {}
    for block in (program.nodes, *(region.nodes for region in regions)):
        for node in block:
            if node.op is effects.MAKE_OBJECT and node.args[0] == [] and node.results not in leaving:
                changes |= _stacked(node, users[node.results], block, program.written_buffers())
    if not changes:
        return program
    program = replace(program, nodes=rewrite(program.nodes, changes.get))
    for node in (node for node in walk(program.nodes) if node.regions):
        node.writes = node.written_by_regions()
    return program


def _stacked(
    making: Node, users: list[Node], block: list[Node], written: set[Buffer]
) -> dict[Node, list[Node]]:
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
    if loop.raises is not Raises.NEVER and not all(n.is_nonnegative for n in symbols_in(loop.args[:2])):
        return {}  # A count that is no size may be vast, in a loop that an error is meant to end.
    result, known = whole.results, {made for node in block[block.index(making) :] for made in node.defines()}
    if type(item) is Value:
        is_kept = item.dtype == result.dtype and (item.scalar or written.isdisjoint(item.buffers))
    else:
        is_kept = is_expr(item) and type_of(item) is float and result.dtype == np.float64
    if not is_kept or not known.isdisjoint(symbols_in(result.shape)):
        return {}
    stack = Value(f"{result.name}_stack", result.shape, result.dtype, False, (Buffer(),))
    position = subtract(loop.regions[0].parameters[0], as_expr(loop.args[0]))
    return {
        making: [Node(OPS["empty"], (result.shape, result.dtype), {}, stack, making.line, call=making.call)],
        append: [
            replace(append, op=SETITEM, args=(stack, position, item), writes=(stack,), raises=Raises.BY_DATA)
        ],
        whole: [Node(OPS["copy"], (stack,), {}, result, whole.line, call=whole.call)],
    }
