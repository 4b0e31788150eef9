"""Writes the Python that finishes a loop which machine code has left. It raises what NumPy raises."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import Any

from symtrace.backends.native.loops.messages import Exit, Level
from symtrace.backends.python.source_map import home_of
from symtrace.backends.python.writer import Writer
from symtrace.core import effects
from symtrace.ir.program import Node, Value, symbols_in, walk
from symtrace.loops.ir.statements import Print, WholeLoop
from symtrace.symbolic.expressions import symbol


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
        if node.op is not effects.COND:
            need([item for region in node.regions for item in region.captured])
        need([*body.region.results, *(item for later in body.nodes[position:] for item in later.operands())])
        again.insert(0, [])
        for earlier in reversed(body.nodes[:position]):
            made = earlier.results
            if type(made) is Value and made in needed and made not in held and made not in earlier.writes:
                again[0].insert(0, earlier)
                need(earlier.operands())
    return Exit(tuple(levels), tuple(again), tuple(v for v in needed if v in held and v not in inputs))


def resumer(loop: WholeLoop, exit: Exit) -> Callable[..., tuple[Any, ...]]:
    """It takes the loop's values and symbols, then the exit's variables, and returns the loop's results."""
    node = loop.control.node
    w = Writer(home=home_of(walk([node]), node.line))
    with w.block(f"def resume({', '.join(map(w.local, [*loop.values, *loop.symbols, *exit.variables]))}):"):
        _write_level(w, exit, 0) if exit.levels else w.write_node(node)
        w.line(f"return {w.operand(tuple(node.results))}")
    return w.function("resume", "<rest of a loop>")


def printer(step: Print) -> Callable[..., None]:
    """It takes the step's operands."""
    w = Writer(home=home_of(step.nodes, step.nodes[-1].line))
    with w.block(f"def show({', '.join(map(w.local, step.operands))}):"):
        w.write_block(step.nodes, set())
    return w.function("show", "<replay of a print>")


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
