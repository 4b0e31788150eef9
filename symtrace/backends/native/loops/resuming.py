"""Writes the Python that finishes a loop which machine code has left. It raises what NumPy raises."""

from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import replace
from typing import Any

from symtrace.backends.native.loops.messages import Exit, Level
from symtrace.backends.python.source_map import home_of
from symtrace.backends.python.target import Target
from symtrace.backends.python.writer import Writer
from symtrace.backends.sites import CALLED_OUT, Reason
from symtrace.core import effects
from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Value, symbols_in, walk
from symtrace.loops.ir.statements import CallOut, WholeLoop
from symtrace.runtime.stopwatch import one_off
from symtrace.symbolic.expressions import symbol

_LEFT = Reason(
    "The compiled loop met what only Python can do, and left the rest of its iterations to it.",
    "Look for an integer beyond 64 bits, arrays that overlap, or a floating-point error that is watched.",
)


def exit_at(levels: Sequence[Level], held: Container[Any], inputs: Container[Any]) -> Exit:
    """`held` are the Values and symbols that machine code has at this point. Python has the `inputs`."""
    needed: dict[Any, None] = {}

    def need(operands: Sequence[Any]) -> None:
        needed.update(dict.fromkeys(item for item in operands if type(item) is Value))
        needed.update(dict.fromkeys(sorted(symbols_in(operands), key=str)))

    again: list[list[Node]] = []
    for node, body, position in reversed(levels):
        if node.op is effects.FORI_LOOP:
            need([body.region.parameters[0], *node.args[1:3]])
        elif node.op is effects.WHILE_LOOP and body.region is node.regions[0]:
            need(body.region.parameters)
        if node.op.repeats:
            need([item for region in node.regions for item in region.captured])
        need([*body.region.results, *(item for later in body.nodes[position:] for item in later.operands())])
        need([size for later in body.nodes[position:] for size in _sizes_made_by(later)])
        again.insert(0, [])
        for earlier in reversed(body.nodes[:position]):
            made = earlier.results
            if type(made) is Value and made in needed and made not in held and made not in earlier.writes:
                again[0].insert(0, earlier)
                need([*earlier.operands(), *_sizes_made_by(earlier)])
    return Exit(tuple(levels), tuple(again), tuple(v for v in needed if v in held and v not in inputs))


def _sizes_made_by(node: Node) -> list[Any]:
    """A replay may check its results against them."""
    return [size for made in node.defines() for size in getattr(made, "shape", ())] * node.details.verify


def _function(
    nodes: Sequence[Node], parameters: Sequence[Any], may_give_up: Collection[Node], reason: Reason
) -> tuple[Writer, str]:
    """A writer for code that runs these nodes, and the header of its function."""
    w = Writer(Target.because(reason), home=home_of(walk(nodes), nodes[0].line))
    w.before_effects = may_give_up
    w.paths.update({path: w.fresh(path.label) for path in parameters if type(path) is Path})
    return (
        w,
        f"def run({', '.join(w.paths[one] if type(one) is Path else w.local(one) for one in parameters)}):",
    )


@one_off
def resumer(loop: WholeLoop, exit: Exit, may_give_up: Collection[Node]) -> Callable[..., tuple[Any, ...]]:
    """It takes the loop's inputs, then the exit's variables, and returns the loop's results."""
    node = loop.control.node
    w, header = _function([node], [*loop.inputs, *exit.variables], may_give_up, _LEFT)
    w.thread_depth = int(loop.sharing is not None)
    with w.block(header):
        _write_level(w, exit, 0) if exit.levels else w.write_node(node)
        w.line(f"return {w.operand(tuple(node.results))}")
    return w.function("run", "<rest of a loop>")


def caller(step: CallOut, results: Sequence[Any], may_give_up: Collection[Node]) -> Callable[..., Any]:
    """It takes the step's operands, and returns its one result or a tuple of them."""
    w, header = _function([step.node], step.operands, may_give_up, CALLED_OUT)
    with w.block(header):
        w.write_node(step.node)
        w.line(f"return {w.operand(results[0] if len(results) == 1 else tuple(results))}")
    return w.function("run", "<step of a loop>")


def _write_level(w: Writer, exit: Exit, depth: int) -> None:
    node, body, position = exit.levels[depth]
    region, going = body.region, w.fresh("going")
    in_test = node.op is effects.WHILE_LOOP and region is node.regions[0]
    for result in node.results:
        w.local(result)
    # The block keeps this iteration's scalars from being taken for those of the next.
    with w.block("if True:", scoped=True):
        for earlier in exit.again[depth]:
            w.write_node(earlier)
        if depth + 1 < len(exit.levels):
            _write_level(w, exit, depth + 1)
        w.write_block(body.nodes[position:], {v for v in region.results if type(v) is Value})
        if in_test:
            w.line(f"{going} = {w.operand(region.results[0])}")
        w.assign_all(node.results, region.parameters if in_test else region.results)
    if in_test:
        with w.block(f"if {going}:", scoped=True):
            w.write_iteration(node.regions[1], node.regions[1].parameters, node.results)
        with w.block(f"if {going}:", scoped=True):
            w.write_node(replace(node, args=tuple(node.results)))
    elif node.op is effects.WHILE_LOOP:
        w.write_node(replace(node, args=tuple(node.results)))
    elif node.op is effects.FORI_LOOP:
        start, (stop, step) = symbol("next index", int), node.args[1:3]
        w.line(f"{w.local(start)} = {w.operand(region.parameters[0])} + {w.operand(step)}")
        w.write_node(replace(node, args=(start, stop, step, *node.results)))
    w.bind_sizes(node)
