"""Copies a function's nodes without their effects, so that a derivative may run any of them again.

The function's own nodes record what they draw, read from a list or get from a custom op, for the copy.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from symtrace.core import effects
from symtrace.core.builder import Builder
from symtrace.core.table import OPS
from symtrace.ir.buffers import assign_buffers
from symtrace.ir.liveness import pruned, uses
from symtrace.ir.op import Op, Raises
from symtrace.ir.program import OBJECT, Node, Region, Value, symbols_in, walk
from symtrace.ir.rewriting import with_bodies
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.general import library_op
from symtrace.numpy_ops.indexing import SETITEM
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import is_constant
from symtrace.symbolic.operations import FLOAT_COMPARISONS, SameBits
from symtrace.transforms.fragments import assign, emitting, let, may_raise
from symtrace.transforms.grad.histories import Histories
from symtrace.transforms.grad.tapes import Scope, Tape, counter
from symtrace.transforms.simplify import with_direct_indexing
from symtrace.transforms.ssa import Renamer

RECALLED = Op("recalled", lambda recorded, args, kwargs: recorded, raises=Raises.NEVER)
"""Stands for its `origin`, whose arguments it has. Its first results are the recorded ones."""
_SHARED = "{} gave a view of its argument, and a write to either has no derivative. Use a .copy() of it."


def _is_object(item: Any) -> bool:
    return type(item) is Value and item.dtype == OBJECT


def _cannot_repeat(node: Node) -> bool:
    if node.op in (effects.FORK, effects.WAIT):
        return False
    looks_into_object = any(map(_is_object, node.reads())) and not all(map(_is_object, node.defines()))
    is_opaque = node.op.effect or node.op.custom or node.op.sees_layout or node.op is effects.TRY
    return is_opaque or (looks_into_object and not node.regions)


def may_escape(node: Node) -> bool:
    """Whether Python may go on with a float that the node reads, as a constant or as text."""
    return pins_a_float(node) or pins_text(node)


def pins_text(node: Node) -> bool:
    made = node.origin if node.op is RECALLED and node.origin else node
    return made.op is effects.TEXT_EQUALS or type(made.results) is str


def pins_a_float(node: Node) -> bool:
    if node.guard is None or node.guard.reason == "branch":
        return False
    expr: Any = node.guard.expr
    return isinstance(expr, (FLOAT_COMPARISONS["=="], SameBits)) and is_constant(expr.args[1])


class Replica:
    """`own` are the nodes to run in place of the function's, and `nodes` the copy, which gives `results`.

    The copy starts from the `snapshots` of the arrays that the function changes. If it `is_whole`, the
    function has no effects, and its own nodes need not run.
    """

    def __init__(
        self, b: Builder, env: ShapeEnv, nodes: list[Node], results: Sequence[Any], is_protected: bool
    ) -> None:
        self._b, self._histories, self._scope = b, Histories(b, nodes), Scope(b, nodes)
        self._counters: list[Any] = []
        self._forked: dict[Value, list[Any]] = {}
        inside, home = list(walk(nodes)), b.call
        self._order = inside
        opaque = {node for node in inside if _cannot_repeat(node) and node not in self._histories}
        operands = [leaves((n.args, n.kwargs)) for n in inside if n not in opaque or n.op.vjp]
        self._used = uses(leaves([results, operands, [r.results for n in inside for r in n.regions]]))
        self._reads_lists = any(node.op.observes for node in opaque)
        written = {buffer for node in inside for value in node.writes for buffer in value.buffers}
        changed = [v for v in Region([], nodes, []).captured if type(v) is Value and written & set(v.buffers)]
        # Tapes are sized as if the guards had passed.
        tapes_early = any(node.guard for node in inside) and any(node.regions for node in inside)
        self.is_whole = not (opaque or changed or is_protected or tapes_early)
        with self._scope.declaring():
            self.snapshots = {value: b.apply(OPS["copy"], b.held(value))._value for value in changed}
        own, copy = self._split(nodes, is_nested=False)
        b.call = home
        with emitting(b, []) as restarted:
            let(b, self._counters, [0] * len(self._counters))
        renamer, settled = Renamer(env, keeps_names=True), {*self._scope.inner}
        is_changed = self._scope.declarations or len(list(walk(own))) > len(inside)
        self.own = renamer.block([*self._scope.declarations, *own]) if is_changed else nodes
        assign_buffers(self.own, settled)
        copy, self.results = renamer.block([*restarted, *copy]), renamer.read(list(results))
        assign_buffers(copy, settled)
        for node in walk(copy):
            node.is_optional |= not self.is_whole
        self.nodes = pruned(with_direct_indexing(copy), uses(self.results), self._stays)

    def _stays(self, node: Node) -> bool:
        origin = node.origin if node.op is RECALLED else None
        may_be_read = origin is not None and (self._reads_lists or origin.op.on_text)
        return may_raise(node) or may_be_read or may_escape(node)

    def _split(self, nodes: Sequence[Node], is_nested: bool) -> tuple[list[Node], list[Node]]:
        own: list[Node] = []
        with emitting(self._b, []) as copy:
            for node in nodes:
                self._b.call = node
                if node in self._histories:
                    own.append(node)
                    self._histories.emit(node)
                elif node.op is effects.FORK:  # The copy does the work at once.
                    body, inlined = self._split(node.regions[0].nodes, is_nested=True)
                    own.append(with_bodies(node, [body]))
                    copy += inlined
                    self._forked[node.results] = node.regions[0].results
                elif node.op is effects.WAIT:
                    own.append(node)
                    let(self._b, node.results, self._forked[node.args[0]], node.sizes)
                elif _cannot_repeat(node):
                    own += [node, *self._recall(node, is_nested)]
                else:
                    bodies = [self._split(region.nodes, is_nested=True) for region in node.regions]
                    own.append(with_bodies(node, (body for body, _ in bodies)))
                    copy.append(with_bodies(node, (body for _, body in bodies)))
        return own, copy

    def _check_apart(self, node: Node, results: Sequence[Any]) -> None:
        """The copy gives each result memory of its own, which would show if what they share is written."""
        b, later = self._b, self._order[self._order.index(node) + 1 :]
        loops = (loop for loop in self._order if loop.op.repeats and node in walk([loop]))
        written = {buffer for n in (*later, *loops) for value in n.writes for buffer in value.buffers}
        arrays = [value for value in results if type(value) is Value and not value.scalar]
        for result, operand in itertools.product(arrays, node.reads()):
            may_share = not operand.scalar and not set(result.buffers).isdisjoint(operand.buffers)
            if may_share and not written.isdisjoint((*result.buffers, *operand.buffers)):
                b.append(library_op(np.may_share_memory), (result, operand), shares := b.symbol(int, True))
                b.check(b.held(result), shares == 0, ValueError, _SHARED.format(node.op.name))

    def _recall(self, node: Node, is_nested: bool) -> list[Node]:
        """Emits the copy's part, and returns the nodes that record what it needs."""
        b, made = self._b, [name for name in node.defines() if name not in node.sizes]
        wanted = [name for name in made if not _is_object(name) and (name in self._used or node.op.vjp)]
        written = [value for value in node.writes if not _is_object(value)]
        recording: list[Node] = []
        with emitting(b, recording):
            self._check_apart(node, wanted)
        with self._scope.declaring():
            position = counter(b) if is_nested and (wanted or written or node.sizes) else 0
        tape, recorded = Tape(b, self._scope, position, None if is_nested else ()), []
        for name in (*node.sizes, *wanted, *written):
            # The copy's own array keeps its name, for the store below.
            alias = b.new(b.held(name), name.scalar)._value if type(name) is Value else name
            saving, restoring = tape.keep(alias)
            with emitting(b, recording):
                let(b, [alias], [name])
            recording += saving
            b.nodes += restoring
            recorded += [alias] * (name not in node.sizes)
        contents = [b.new(b.held(value)) for value in written]
        b.append(RECALLED, (recorded, node.args, [node.kwargs, *(r.captured for r in node.regions)]), None)
        b.nodes[-1].results = [*wanted, *b.operands(contents), *(n for n in made if n not in wanted)]
        for value, new in zip(written, contents, strict=True):
            b.write(SETITEM, b.held(value), ..., new)
        if symbols_in([b.operand(position)]):
            self._counters.append(position)
            assign(b, [position], [position + 1])
            recording.append(dataclasses.replace(b.nodes[-1]))
        return recording
