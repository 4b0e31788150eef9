"""Lowers the nodes of a block to statements, one node at a time."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from typing import Any

from symtrace.core.decompositions import has_exact_pieces
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Value
from symtrace.loops.fusion.block import KNOW_THEIR_ALIASING, Block
from symtrace.loops.fusion.inlining import inline
from symtrace.loops.fusion.rules import RULES
from symtrace.loops.fusion.rules.elementwise import lower_ufunc
from symtrace.loops.fusion.speculation import Unfusable, only_if
from symtrace.loops.ir.statements import Assign, Call
from symtrace.loops.ir.strides import is_always_c
from symtrace.transforms.selections import find_selections
from symtrace.transforms.simplify import changes_of

_Rules = Mapping[str, Callable[..., None]]

_QUIET_MODES = frozenset(["ignore", "warn"])


def lower(block: Block, node: Node) -> bool:
    """Whether `node` fuses. If so, `block` holds its statements and what they assume."""
    if not try_rule(block, node, RULES):
        return False
    # A store to one element gains nothing from a kernel.
    return (
        not node.writes
        or node in block.settled
        or any(isinstance(s, Assign) and s.loops for s in block.statements)
    )


def try_rule(block: Block, node: Node, rules: _Rules) -> bool:
    if (rule := rule_for(node, rules)) is None and node not in block.settled:
        return False
    block.begin(node)
    try:
        if rule is None or node in block.settled:
            _lower_in_place_of_call(rules, block, block.settled[node])
        else:
            rule(block, *node.args, **node.kwargs)
        if rules is RULES and block.statements and type(node.results) is Value and not node.writes:
            # Outside a whole loop, strides come from a call on miniatures, which lack an option's value.
            only_if(block.viewed.issuperset(node.reads()) or is_always_c(node))
    except Unfusable:
        for value in node.defines():
            if type(value) is Value and value not in node.writes:
                block.views.pop(value, None)
        return False
    return True


def settle_selections(
    block: Block, nodes: Sequence[Node], needed: Collection[Value], counted: Collection[Any], rules: _Rules
) -> set[Node]:
    """Has the block do without the arrays that masks pick, where it can. Gives the nodes that end those."""
    ends: set[Node] = set()
    for selection in find_selections(nodes, needed, counted):
        trial = copy.copy(block)
        trial.views, trial.settled = {}, dict(selection.ends)
        is_exact = not block.context.exact.isdisjoint(selection.steps)
        if is_exact and not block.context.exact.issuperset(selection.ends):
            continue
        if all(is_quiet(end) and try_rule(trial, end, rules) for end in selection.ends):
            block.settled |= dict.fromkeys(selection.steps, ()) | selection.ends
            ends.update(selection.ends)
    return ends


def rule_for(node: Node, rules: _Rules) -> Callable[..., None] | None:
    may_alias = node.aliasing is Aliasing.UNKNOWN and node.op.name not in KNOW_THEIR_ALIASING
    if node.guard or node.sizes or node.op.effect or may_alias or not is_quiet(node):
        return None
    return _own_rule(node, rules) or (partial(_lower_pieces, rules) if has_exact_pieces(node.op) else None)


def _own_rule(node: Node, rules: _Rules) -> Callable[..., None] | None:
    rule = rules.get(node.op.name, lower_ufunc if node.op.ufunc is not None else None)
    return rule if rule is not None and _accepts(rule, len(node.args), tuple(node.kwargs)) else None


def _lower_pieces(rules: _Rules, block: Block, /, *_: Any, **__: Any) -> None:
    _lower_in_place_of_call(rules, block, _pieces(block, block.call))


def _pieces(block: Block, node: Node) -> list[Node]:
    if (pieces := block.context.decomposer.pieces(node)) is None:
        raise Unfusable
    for condition in pieces.quiet_if if block.context.checks_errors else ():
        only_if(type(condition) is not Value)
        block.assume(condition)
    return pieces.nodes


def _lower_in_place_of_call(rules: _Rules, block: Block, nodes: Sequence[Node]) -> None:
    """What passes between these nodes is scratch, so the rest of fusion sees one call."""
    pending, result, made = list(reversed(nodes)), block.call.results, []
    while pending:
        block.node = node = pending.pop()
        if rule := _own_rule(node, rules):
            rule(block, *node.args, **node.kwargs)
            made += node.defines()
        else:
            only_if(node.origin is None)
            pending += reversed(_pieces(block, node))
    if nodes:
        kept = set() if result is None else {block.view(result).array}
        block.statements = inline(block.statements, kept, set(), {}, scalars=True)
    for value in (value for value in made if value is not result):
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
    return Call(node, arrays, changes_of(node, block.context.lent))
