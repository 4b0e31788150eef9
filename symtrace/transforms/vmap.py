"""Runs a function's nodes for one item on a whole batch: all at once if it can, or else in a loop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from symtrace.core import effects
from symtrace.core.arrays import Array
from symtrace.core.batching import Batcher, batching_of
from symtrace.core.builder import Builder
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.proofs import index_facts
from symtrace.core.table import OPS, call_rule
from symtrace.errors import TraceError
from symtrace.ir.liveness import pruned, uses
from symtrace.ir.op import Aliasing, Raises, writer_of
from symtrace.ir.program import OBJECT, Node, Region, Value, carries_of, symbols_in, walk
from symtrace.ir.rewriting import made_in
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves, map_leaves
from symtrace.recorder import Line
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import Expr, as_expr
from symtrace.symbolic.operations import negate
from symtrace.transforms.decomposition import Decomposer
from symtrace.transforms.fragments import (
    assign,
    branch,
    emitting,
    in_place,
    in_pure_form,
    let,
    may_raise,
    new_builder,
    variable,
)
from symtrace.transforms.simplify import with_direct_indexing
from symtrace.transforms.ssa import Renamer


def map_over(
    picks: list[Node],
    nodes: list[Node],
    results: Sequence[Any],
    index: Expr,
    count: Any,
    env: ShapeEnv,
    line: Line,
) -> tuple[list[Node], list[Value]]:
    """The `picks` take the item at `index` from each batch. Gives nodes, and each result's stack."""
    b = new_builder(Batcher, env, line, is_pure=True)
    b.count, b.batches = b.held(count), {pick.results: b.held(pick.args[0]) for pick in picks}
    try:
        return _all_at_once(b, nodes, results, env)
    except NoRule:
        b = new_builder(Batcher, env, line)
        return _in_a_loop(b, [*picks, *nodes], results, index, b.held(count), env)


def _in_a_loop(
    b: Builder, nodes: list[Node], results: Sequence[Any], index: Expr, count: Any, env: ShapeEnv
) -> tuple[list[Node], list[Value]]:
    inner, items = made_in(*nodes), list(map(b.held, results))
    stacks = [_stack_for(b, item, count, inner) for item in items]
    with b.region([index]) as body:
        b.nodes += nodes
        for (stack, is_open), item in zip(stacks, items, strict=True):
            if is_open:
                with emitting(b, []) as first:
                    assign(b, [stack], [b.empty((count, *item.shape), stack.dtype)])
                branch(b, b.held(index) == 0, first, [])
                item = b.check_shape(item, stack.shape[1:], "the results of st.vmap differ in shape by item")
            b.store(stack, b.held(index), item)
    traits = {"aliasing": Aliasing.UNKNOWN, "raises": Raises.BY_DATA, "regions": (body,)}
    b.append(effects.FORI_LOOP, (0, count, 1), [], **traits)
    renamer = Renamer(env, keeps_names=True)
    return renamer.block(b.nodes), renamer.read(b.operands([stack for stack, _ in stacks]))


def _stack_for(b: Builder, item: Any, count: Any, inner: set[Any]) -> tuple[Array, bool]:
    """Also whether it is a variable, since only the first item will tell some of its sizes."""
    like = spec_of(item)
    unknown = [not inner.isdisjoint(symbols_in([b.operand(size)])) for size in like.shape]
    dtype, pairs = like.dtype.newbyteorder("="), list(zip(like.shape, unknown, strict=True))
    stack = b.empty((count, *(0 if is_new else size for size, is_new in pairs)), dtype)
    if not any(unknown):
        return stack, False
    return variable(b, stack, [False, *unknown], stack), True


def _all_at_once(
    b: Batcher, nodes: list[Node], results: Sequence[Any], env: ShapeEnv
) -> tuple[list[Node], list[Value]]:
    inside, taken = list(walk(nodes)), uses(Region([], nodes, []).captured)
    for node in inside:
        is_opaque = (
            node.op.effect or node.op.custom or node.op.sees_layout or node.op in (effects.TRY, effects.RAISE)
        )
        if is_opaque or not taken.isdisjoint(uses(node.writes)):
            raise NoRule
    try:
        pure = in_pure_form(with_direct_indexing(nodes), results, b)
    except TraceError:
        raise NoRule from None
    if pure.contiguous:
        raise NoRule
    results = pure.program.result
    _Vectoriser(b, Decomposer(pure.program, is_pure=True, within=b)).run(
        pruned(pure.program.nodes, uses(results), may_raise)
    )
    stacks: list[Array] = []
    fresh = {made for node in b.nodes if node.aliasing is Aliasing.FRESH for made in node.defines()}
    for stack in [b.of(b.held(result)).in_native_order() for result in results]:  # as `np.stack` does
        stacks.append(stack if stack._value in fresh else b.apply(OPS["copy:method"], stack))
        fresh.discard(stack._value)
    renamer = Renamer(env)
    return in_place(renamer.block(b.nodes), renamer.read(b.operands(stacks)), b)


def _differing(nodes: Sequence[Node], found: set[Any]) -> set[Any]:
    """Adds what the nodes make of those that differ from item to item."""
    for node in nodes:
        if node.op.repeats:
            (starts, returned, variables), size = carries_of(node), -1
            while size != len(found):
                size = len(found)
                for start, last, *names in zip(starts, returned, *variables, strict=True):
                    found.update(names if _is_among(start, found) or _is_among(last, found) else ())
                for region in node.regions:
                    _differing(region.nodes, found)
        elif node.regions:
            sides = zip(
                *(region.results for region in node.regions if _differing(region.nodes, found)), strict=True
            )
            found.update(
                r for r, given in zip(node.results, list(sides), strict=True) if _is_among(given, found)
            )
        elif _is_among(node.reads(), found):
            found.update(made for made in node.defines() if type(made) is Value)
    return found


def _is_among(tree: Any, values: set[Any]) -> bool:
    return any(type(leaf) is Value and leaf in values for leaf in leaves(tree))


class _Vectoriser:
    """Raises NoRule where a size, a Python number or the way taken differs from item to item."""

    def __init__(self, b: Batcher, decomposer: Decomposer) -> None:
        self._b, self._decomposer = b, decomposer

    def run(self, nodes: Sequence[Node]) -> None:
        b = self._b
        for node in nodes:
            b.call, b.op = node, writer_of(node.op) or node.op
            b.learn(node)
            if not b.differs(node.reads()):
                b.nodes.append(node)
            elif node.regions:
                self._control(node)
            elif not self._by_rule(node):
                if (
                    any(v.dtype == OBJECT for v in node.reads())
                    or (pieces := self._decomposer.pieces(node)) is None
                ):
                    raise NoRule
                self.run(pieces.nodes)
                for made in (made for made in node.defines() if type(made) is Value):
                    b.batches[made] = b.of(b.held(made))

    def _by_rule(self, node: Node) -> bool:
        b, count = self._b, len(self._b.nodes)
        try:
            if (rule := batching_of(node.op)) is None or node.guard:
                raise NoRule
            args, kwargs = map_leaves(b.held, (node.args, node.kwargs))
            made = leaves(call_rule(rule, (b, *args), kwargs))
        except NoRule:
            del b.nodes[count:]
            return False
        for result, array in zip(leaves(node.results), made, strict=True):
            b.batches[result] = array
        for symbol, (value, axis) in node.sizes.items():
            let(b, [symbol], [b.batches[value].shape[axis + 1]])
        return True

    def _control(self, node: Node) -> None:
        b, is_loop = self._b, node.op.repeats
        differing = _differing([node], set(b.batches))
        places = [k - len(node.results) for k, result in enumerate(node.results) if result in differing]

        def given(operands: Sequence[Any]) -> list[Any]:
            items = list(operands)
            for k in places:
                items[k] = b.of(b.held(items[k]))._value
            return items

        def defined(names: Sequence[Any], sizes: dict[Expr, tuple[Value, int]]) -> tuple[list[Any], Any]:
            items, moved = list(names), {}
            for k in places if names else ():
                b.batches[names[k]] = b.new(Spec.of((b.count, *b.held(names[k]).shape), names[k].dtype))
                items[k] = moved[names[k]] = b.batches[names[k]]._value
            return items, {
                s: (moved[v], axis + 1) if v in moved else (v, axis) for s, (v, axis) in sizes.items()
            }

        args, regions = tuple(given(node.args)) if is_loop else node.args, []
        for region, facts in zip(node.regions, self._facts(node), strict=True):
            parameters, sizes = defined(region.parameters, region.sizes)
            with b.env.entered(facts), emitting(b, []) as nodes:
                self.run(region.nodes)
                b.call = node
                results = (
                    region.results if is_loop and region is not node.regions[-1] else given(region.results)
                )
            regions.append(Region(parameters, nodes, results, sizes))
        results, sizes = defined(node.results, node.sizes)
        b.nodes.append(replace(node, args=args, results=results, sizes=sizes, regions=tuple(regions)))

    def _facts(self, node: Node) -> list[list[Expr]]:
        if node.op is effects.FORI_LOOP:
            return [index_facts(self._b.env, node.regions[0].parameters[0], *map(as_expr, node.args[:3]))]
        return [[], []] if node.op.repeats else [[as_expr(node.args[0])], [negate(as_expr(node.args[0]))]]
