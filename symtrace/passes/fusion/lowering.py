"""Lowers the nodes of a block to statements, one node at a time."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cache

from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Value
from symtrace.passes.fusion.block import Block
from symtrace.passes.fusion.rules import RULES
from symtrace.passes.fusion.rules.elementwise import lower_ufunc
from symtrace.passes.fusion.speculation import Unfusable
from symtrace.passes.fusion.statements import Assign, Call
from symtrace.passes.redundancy import writes_of

_QUIET_MODES = frozenset(["ignore", "warn"])


def lower(block: Block, node: Node) -> bool:
    """Whether `node` fuses. If so, `block` holds its statements and what they assume."""
    rule = rule_for(node, RULES)
    if rule is None:
        return False
    block.begin(node)
    try:
        rule(block, *node.args, **node.kwargs)
    except Unfusable:
        pass
    else:
        # A store to one element gains nothing from a kernel.
        if not node.writes or any(isinstance(s, Assign) and s.loops for s in block.statements):
            return True
    if type(node.results) is Value and node.results not in node.writes:
        block.views.pop(node.results, None)
    return False


def rule_for(node: Node, rules: Mapping[str, Callable[..., None]]) -> Callable[..., None] | None:
    rule = rules.get(node.op.name, lower_ufunc if node.op.ufunc is not None else None)
    if rule is None or node.guard or node.sizes or node.op.effect or node.aliasing is Aliasing.UNKNOWN:
        return None
    return rule if is_quiet(node) and _accepts(rule, len(node.args), tuple(node.kwargs)) else None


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
