"""Writes the Python that finishes a loop which machine code has left. It raises what NumPy raises."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import Any

from symtrace.backends.native.loops.messages import Exit, Level
from symtrace.backends.source_map import home_of
from symtrace.backends.statements import StatementWriter
from symtrace.ir.program import Node, Value, symbols_in, walk
from symtrace.passes.whole_loops.steps import Print, WholeLoop
from symtrace.primitives import effects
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
    return _ResumeWriter(exit).finish(loop)


def printer(step: Print) -> Callable[..., None]:
    """It takes the step's operands."""
    writer = StatementWriter()
    writer.home = home_of(step.nodes, step.nodes[-1].line)
    with writer.block(f"def show({', '.join(map(writer._local, step.operands))}):"):
        writer.write_nodes(step.nodes, set())
    return writer.function("show", "<replay of a print>")


class _ResumeWriter(StatementWriter):
    def __init__(self, exit: Exit) -> None:
        super().__init__()
        self._exit = exit

    def finish(self, loop: WholeLoop) -> Callable[..., tuple[Any, ...]]:
        node = loop.control.node
        self.home = home_of(walk([node]), node.line)
        parameters = map(self._local, [*loop.values, *loop.symbols, *self._exit.variables])
        with self.block(f"def resume({', '.join(parameters)}):"):
            self._write_level(0) if self._exit.levels else self.write_node(node)
            self.line(f"return {self.operand(tuple(node.results))}")
        return self.function("resume", "<rest of a loop>")

    def _write_level(self, depth: int) -> None:
        node, body, position = self._exit.levels[depth]
        region, going = body.region, self.fresh("going")
        in_test = node.op is effects.WHILE_LOOP and region is node.regions[0]
        for result in node.results:
            self._local(result)
        # The block keeps this turn's scalars from being taken for those of the next.
        with self.block("if True:", scoped=True):
            for earlier in self._exit.again[depth]:
                self.write_node(earlier)
            if depth + 1 < len(self._exit.levels):
                self._write_level(depth + 1)
            self.write_nodes(body.nodes[position:], {v for v in region.results if type(v) is Value})
            if in_test:
                self.line(f"{going} = {self.operand(region.results[0])}")
            self._assign_all(node.results, region.parameters if in_test else region.results)
        if in_test:
            with self.block(f"if {going}:", scoped=True):
                self._write_turn(node.regions[1], node.regions[1].parameters, node.results)
            with self.block(f"if {going}:", scoped=True):
                self.write_node(replace(node, args=tuple(node.results)))
        elif node.op is effects.WHILE_LOOP:
            self.write_node(replace(node, args=tuple(node.results)))
        elif node.op is effects.FORI_LOOP:
            start, (stop, step) = symbol("next index", int), node.args[1:3]
            self.line(f"{self._local(start)} = {self.operand(region.parameters[0])} + {self.operand(step)}")
            self.write_node(replace(node, args=(start, stop, step, *node.results)))
        self._bind_sizes(node.sizes)
