"""Lowers the nodes of a block to statements, one node at a time."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from symtrace.core.decompositions import has_exact_pieces
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Value
from symtrace.loops.fusion.block import Block
from symtrace.loops.fusion.inlining import inline
from symtrace.loops.fusion.rules import RULES
from symtrace.loops.fusion.rules.elementwise import lower_ufunc
from symtrace.loops.fusion.speculation import Unfusable, only_if
from symtrace.loops.ir.statements import Assign, Call
from symtrace.transforms.simplify import writes_of

_QUIET_MODES = frozenset(["ignore", "warn"])


def lower(block: Block, node: Node) -> bool:
    """Whether `node` fuses. If so, `block` holds its statements and what they assume."""
    if not try_rule(block, node, RULES):
        return False
    # A store to one element gains nothing from a kernel.
    return not node.writes or any(isinstance(s, Assign) and s.loops for s in block.statements)


def try_rule(block: Block, node: Node, rules: Mapping[str, Callable[..., None]]) -> bool:
    if (rule := rule_for(node, rules)) is None:
        return False
    block.begin(node)
    try:
        rule(block, *node.args, **node.kwargs)
    except Unfusable:
        if type(node.results) is Value and node.results not in node.writes:
            block.views.pop(node.results, None)
        return False
    return True


def rule_for(node: Node, rules: Mapping[str, Callable[..., None]]) -> Callable[..., None] | None:
    if node.guard or node.sizes or node.op.effect or node.aliasing is Aliasing.UNKNOWN or not is_quiet(node):
        return None
    return _own_rule(node, rules) or (partial(_lower_pieces, rules) if has_exact_pieces(node.op) else None)


def _own_rule(node: Node, rules: Mapping[str, Callable[..., None]]) -> Callable[..., None] | None:
    rule = rules.get(node.op.name, lower_ufunc if node.op.ufunc is not None else None)
    return rule if rule is not None and _accepts(rule, len(node.args), tuple(node.kwargs)) else None


def _lower_pieces(rules: Mapping[str, Callable[..., None]], block: Block, /, *_: Any, **__: Any) -> None:
    """What passes between the pieces of a composite call is scratch, so the rest of fusion sees one node."""
    result, pieces = block.result, block.context.decomposer.pieces(block.call)
    if pieces is None:
        raise Unfusable
    for condition in pieces.quiet_if if block.context.checks_errors else ():
        only_if(type(condition) is not Value)
        block.assume(condition)
    for block.node in pieces.nodes:
        if (rule := _own_rule(block.node, rules)) is None:
            raise Unfusable
        rule(block, *block.node.args, **block.node.kwargs)
    block.statements = inline(block.statements, {block.view(result).array}, set(), scalars=True)
    for value in (value for piece in pieces.nodes for value in piece.defines() if value is not result):
        block.views.pop(value, None)


def is_quiet(node: Node) -> bool:
    return _QUIET_MODES.issuperset((node.errstate or {}).values())


@cache
def _accepts(rule: Callable[..., None], count: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(rule).bind(None, *range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def as_call(block: Block, node: Node) -> Call:
    arrays = tuple(block.views[value].array for value in node.reads() if value in block.views)
    return Call(node, arrays, frozenset(buffer for value in writes_of(node) for buffer in value.buffers))
