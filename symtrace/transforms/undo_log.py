"""Puts a `save` node ahead of each write to an input that a later guard may have to take back.

A save names the elements that its write touches and no others, since other threads may own the rest. It
moves out of a loop if those elements are known there, so that the loop can still compile whole.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symtrace.core import effects
from symtrace.core.table import OPS
from symtrace.ir.op import Aliasing, Op, Raises
from symtrace.ir.program import Buffer, Node, Program, Value, symbols_in, walk
from symtrace.ir.rewriting import PassedThrough, made_in, rewrite, with_bodies
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.footprints import Key, Span, by_key, footprint_of
from symtrace.numpy_ops.headers import SETTERS, changed_buffers
from symtrace.numpy_ops.indexing import GETITEM, SETITEM, is_basic
from symtrace.symbolic.expressions import Expr, constant
from symtrace.symbolic.polynomials import multiply, polynomial, subtract

SAVE = Op("save", lambda *_: None, raises=Raises.NEVER)
"""Its arguments are a `Save`'s fields. The replay hands them to its journal."""


class Save(NamedTuple):
    """The view `array[keys[0]][keys[1]]...`, or what `pick(view, *operands)` indexes in it."""

    array: Value
    keys: tuple[Key, ...] = ()
    loops: tuple[tuple[Any, Any, Any], ...] = ()  # ranges; nothing is written if one is empty
    pick: Callable[..., Any] | None = None
    operands: tuple[Any, ...] = ()


def tentative_nodes(program: Program) -> list[Node]:
    """The nodes up to the last guard. Their effects stand only once it has passed."""
    nodes = program.nodes
    # A forked guard has passed only once its thread is waited for.
    futures = {node.results for node in nodes if node.op is effects.FORK and node.may_reject()}
    ends = (
        place + 1
        for place, node in enumerate(nodes)
        if node.may_reject() or (node.op is effects.WAIT and node.args[0] in futures)
    )
    return nodes[: max(ends, default=0)]


class TopLevelBlock(NamedTuple):
    nodes: list[Node]
    needed_later: set[Value]


def top_level_blocks(program: Program) -> tuple[TopLevelBlock, TopLevelBlock]:
    """The tentative nodes, and the rest. No kernel reaches from one to the other."""
    tentative = tentative_nodes(program)
    rest, results = program.nodes[len(tentative) :], {v for v in leaves(program.result) if type(v) is Value}
    needed_by_rest = results.union(*(node.reads() for node in rest))
    return TopLevelBlock(tentative, needed_by_rest), TopLevelBlock(rest, results)


def with_saves(program: Program) -> Program:
    """The program itself if it needs no saves, or has them."""
    nodes = tentative_nodes(program)
    inputs = {buffer for value in program.inputs for buffer in value.buffers}
    if not any(_targets(node, inputs) for node in walk(nodes)) or any(n.op is SAVE for n in walk(nodes)):
        return program
    saving = _Saver(nodes, inputs).block(nodes, set())
    return replace(program, nodes=[*saving, *program.nodes[len(nodes) :]])


def _targets(node: Node, buffers: set[Buffer]) -> list[Value]:
    # Regions and waits repeat the writes of other nodes, and setters change no element.
    if node.regions or node.op is effects.WAIT or node.op in SETTERS:
        return []
    return [value for value in node.writes if not buffers.isdisjoint(value.buffers)]


class _Views:
    """Follows each Value that `nodes` make back to the array that it is a basic index of."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._first = PassedThrough(nodes).name
        reshaped = changed_buffers(list(walk(nodes)))  # the same key may give another view later
        views = (node for node in walk(nodes) if node.op is GETITEM and node.aliasing is Aliasing.VIEW)
        self._makers = {
            node.results: node
            for node in views
            if _is_basic(node.args[1]) and reshaped.isdisjoint(node.results.buffers)
        }

    def path_to(self, value: Value) -> tuple[Value, list[Node]]:
        """An array, and the `getitem` nodes that lead from it to `value`."""
        steps: list[Node] = []
        while (value := self._first(value)) in self._makers:
            steps.append(self._makers[value])
            value = steps[-1].args[0]
        return value, steps[::-1]


def _as_key(key: Any) -> Key:
    return key if type(key) is tuple else (key,)


def _is_basic(key: Any) -> bool:
    """Whether it gives a view or one element, and holds no array, whose contents could change."""
    return is_basic(key, scalars=True) and all(type(leaf) is not Value or leaf.scalar for leaf in leaves(key))


class _Saver:
    def __init__(self, nodes: Sequence[Node], inputs: set[Buffer]) -> None:
        self._views, self._inputs = _Views(nodes), inputs

    def block(self, nodes: Sequence[Node], saved: set[Hashable]) -> list[Node]:
        """`saved` has the views that are certain to be saved by then."""
        result = []
        for node in nodes:
            saves = [self._save_for(node, target) for target in _targets(node, self._inputs)]
            if any(_targets(inner, self._inputs) for r in node.regions for inner in walk(r.nodes)):
                bodies = [self.block(region.nodes, set(saved)) for region in node.regions]
                if node.op.repeats:
                    saves = _take_out(node, bodies)
                node = with_bodies(node, bodies)
            for save in saves:
                if saved.isdisjoint([_identity(Save(save.array)), _identity(save)]):
                    result.append(Node(SAVE, tuple(save), {}, None, node.line, call=node.call))
                    saved.add(_identity(save))
            result.append(node)
        return result

    def _save_for(self, node: Node, target: Value) -> Save:
        array, steps = self._views.path_to(target)
        keys = [_as_key(step.args[1]) for step in steps]
        pick, operands = footprint_of(node)
        if pick is by_key and _is_basic(operands[0]):
            keys.append(_as_key(operands[0]))
            pick, operands = None, ()
        return Save(array, tuple(keys), (), pick, operands)


def _identity(save: Save) -> Hashable:
    def hashable(tree: Any) -> Any:
        if type(tree) is slice:
            return slice, tree.start, tree.stop, tree.step
        return (type(tree), *map(hashable, tree)) if isinstance(tree, tuple) else tree

    return object() if save.pick else hashable(save)


def _take_out(loop: Node, bodies: Sequence[list[Node]]) -> list[Save]:
    """Removes from a loop's `bodies` the saves that can stand ahead of it, and returns them."""
    varying, ahead = made_in(loop), {}
    for body in bodies:
        for node in body:
            if node.op is SAVE and (save := _for_all_iterations(Save(*node.args), loop, varying)):
                ahead[node] = save
        body[:] = [node for node in body if node not in ahead]
    return list(ahead.values())


def _for_all_iterations(save: Save, loop: Node, varying: set[Any]) -> Save | None:
    if save.pick is not None:
        return None
    if loop.op is effects.FORI_LOOP:
        index, bounds = loop.regions[0].parameters[0], loop.args[:3]
        save = save._replace(loops=(*save.loops, bounds))
        uses = [item for item in leaves(save.keys) if index in symbols_in([item])]
        # Two uses pick a diagonal, and a guard inside may end the loop at any iteration.
        if len(uses) == 1 and not loop.may_reject() and (span := _span(uses[0], index, bounds)):
            keys = (tuple(span if item is uses[0] else item for item in key) for key in save.keys)
            save = save._replace(keys=tuple(keys))
    operands = leaves(save)
    used = [*(item for item in operands if type(item) is Value), *symbols_in(operands)]
    return save if varying.isdisjoint(used) else None


def _span(position: Expr, index: Expr, bounds: tuple[Any, ...]) -> Span | None:
    scale = polynomial(position).get((index,))
    if scale is None:
        return None
    return Span(scale, subtract(position, multiply(constant(scale), index)), *bounds)


def with_marks(loop: Node, new_name: Callable[[], str]) -> tuple[Node, dict[Value, Value]] | None:
    """A loop that holds saves, as one that kernels can run: it marks in a mask each element that it writes.

    Also gives each written array's mask. None if the loop holds no save, or a write that it cannot mark.
    """
    saved = {buffer for node in walk([loop]) if node.op is SAVE for buffer in node.args[0].buffers}
    if not saved or not loop.op.repeats:
        return None
    views, varying = _Views([loop]), made_in(loop)
    masks: dict[Value, Value] = {}
    marking: dict[Node, list[Node]] = {}

    def mask_like(value: Value, buffers: tuple[Buffer, ...]) -> Value:
        return Value(new_name(), value.shape, np.dtype(bool), False, buffers)

    for node in walk([loop]):
        for target in _targets(node, saved):
            array, steps = views.path_to(target)
            is_store = node.op is SETITEM
            if array in varying or not (is_store or footprint_of(node)[0] is None):
                return None
            if array not in masks:
                masks[array] = mask_like(array, (Buffer(),))
            mask, marks = masks[array], marking.setdefault(node, [])
            for step in steps:
                view = mask_like(step.results, mask.buffers)
                marks.append(replace(step, args=(mask, step.args[1]), results=view, sizes={}))
                mask = view
            if is_store:
                details = replace(node.details, stretched=(None,))
                marks.append(replace(node, args=(mask, node.args[1], True), writes=(mask,), details=details))
            else:
                marks.append(Node(OPS["fill"], (mask, True), {}, None, node.line, writes=(mask,)))
    marking = {node: [*marks, node] for node, marks in marking.items()}
    return rewrite([loop], lambda node: [] if node.op is SAVE else marking.get(node))[0], masks
