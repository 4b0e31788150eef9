"""Checks the invariants that passes and backends rely on."""

from collections.abc import Sequence
from typing import Any

from symtrace.errors import SymtraceError
from symtrace.ir.program import Node, Program, Value, symbols_in
from symtrace.ir.trees import leaves


class InvalidProgram(SymtraceError):
    """A program breaks an invariant of the IR."""


def verify(program: Program) -> None:
    """Everything is defined once, before its use and in scope; writes go to arrays that are operands."""
    scope = set(program.symbols)
    _define(list(program.inputs), scope, "an input")
    _use([guard.expr for guard in program.entry_guards()], scope, "a guard")
    _verify_nodes(program.nodes, scope)
    _use(leaves(program.result), scope, "the result")


def _verify_nodes(nodes: Sequence[Node], scope: set[Any]) -> None:
    for node in nodes:
        where = f"{node.op.name} at {node.line}"
        _use(leaves((node.args, node.kwargs)), scope, where)
        for region in node.regions:
            inner = set(scope)
            _define([*region.sizes, *region.parameters], inner, where)
            _verify_nodes(region.nodes, inner)
            _use(region.results, inner, where)
        for value in node.writes:
            if value.scalar or value.read_only or value not in scope:
                raise InvalidProgram(f"{where} writes {value}, which it may not")
        _define(node.defines(), scope, where)


def _use(items: Sequence[Any], scope: set[Any], where: str) -> None:
    for item in [item for item in items if isinstance(item, Value)] + symbols_in(items):
        if item not in scope:
            raise InvalidProgram(f"{where} uses {item}, which is not defined there")


def _define(items: Sequence[Any], scope: set[Any], where: str) -> None:
    for item in items:
        if item in scope:
            raise InvalidProgram(f"{where} defines {item} again")
        scope.add(item)
    for item in items:
        if isinstance(item, Value):
            _use(item.shape, scope, f"the shape of {item} in {where}")
