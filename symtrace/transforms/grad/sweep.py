"""The reverse sweep over nodes in pure form.

A region's reverse is written in the region's own names, as if all were at hand. `residuals.py` then says
which of them the region saves on its tape, and which the reverse computes again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from symtrace.core import effects
from symtrace.core.arrays import Array
from symtrace.core.builder import CHECK
from symtrace.core.derivatives import Adjoint, Cotangent
from symtrace.core.operands import spec_of
from symtrace.core.proofs import index_facts
from symtrace.ir.liveness import pruned, variables_among
from symtrace.ir.program import Node, Region, Value, carries_of, symbols_in
from symtrace.ir.rewriting import made_in, rewrite, with_bodies
from symtrace.symbolic.expressions import as_expr, is_expr
from symtrace.symbolic.operations import negate
from symtrace.transforms.decomposition import Decomposer
from symtrace.transforms.fragments import assign, branch, emitting, let, variable
from symtrace.transforms.grad import calls, checkpoints
from symtrace.transforms.grad.activity import varied_and_active
from symtrace.transforms.grad.residuals import LONG, Residuals, costly_among, weight
from symtrace.transforms.grad.rewrites import as_update, makers_in, on_whole_arrays, passes_square
from symtrace.transforms.grad.scalars import pass_to_symbols
from symtrace.transforms.grad.tapes import Scope, Tape, counter
from symtrace.transforms.ssa import ASSIGN, LET

_ITERATIONS = 64  # what the count of an inner loop is taken to be
_SHARE_OF_STATE = 8  # A loop is cut into segments if an iteration saves more than this share of its carries.


@dataclass
class _Level:
    """Where the nodes being reversed stand. The reverse cannot have the `costly` names for nothing."""

    tape: Tape
    costly: set[Any]
    saved: int = 0  # the weight of what one run of them saves


@dataclass
class _Swept:
    """A region whose reverse lacks its last assignments, and all that comes from the tape."""

    region: Region
    level: _Level
    backward: list[Node]
    taped: dict[Node, list[Node]]
    totals: dict[Any, Array] = field(default_factory=dict)


def _is_a_change(node: Node) -> bool:
    return bool(node.writes) or node.op is ASSIGN


def _copied(nodes: Sequence[Node]) -> list[Node]:
    """Passes tell nodes apart by identity, so none may stand in two places."""
    return rewrite(nodes, lambda node: None if node.regions else [replace(node)])


class Sweep:
    """Adds the reverse of nodes to the builder's, taking their results' cotangents from it."""

    def __init__(self, b: Adjoint, decomposer: Decomposer) -> None:
        self._b, self._decomposer = b, decomposer
        self._is_cut: dict[Node, bool] = {}
        self._again: dict[Node, Node] = {}  # each segment, to the loop that runs it again

    def forward_of(self, nodes: Sequence[Node]) -> list[Node]:
        """Reverses the nodes, and returns them with what they must save."""
        taped = self._reverse(nodes, None)
        return [made for node in nodes for made in taped.get(node, [node])]

    def _reverse(self, nodes: Sequence[Node], level: _Level | None) -> dict[Node, list[Node]]:
        b, taped, stand_ins, makers = self._b, {}, on_whole_arrays(nodes), makers_in(nodes)
        for node in nodes:
            b.learn(node)
        for node in reversed(nodes):
            b.call, made = node, node.defines()
            if symbols := set(filter(is_expr, made)) & b.active:
                pass_to_symbols(b, symbols)
            if b.cotangents.keys().isdisjoint(made):
                continue
            if node in self._again:
                self._afresh([self._again[node]], ())
            elif node.regions:
                own = level or _Level(Tape(b, Scope(b, [node]), 0, (), node.op.repeats), set())
                forward = (self._loop if node.op.repeats else self._branch)(node, own)
                taped[node] = forward if level else [*own.tape.scope.declarations, *forward]
            elif node in stand_ins:
                self._in_pieces(node, stand_ins[node])
            elif not (passes_square(b, node, makers) or calls.by_rule(b, as_update(node, makers))):
                self._in_pieces(node, (self._decomposer.pieces(node) or calls.refuse(node)).nodes)
            for name in made:
                b.cotangents.pop(name, None)
        return taped

    def _in_pieces(self, node: Node, pieces: list[Node]) -> None:
        b = self._b
        operands = [item for piece in pieces for item in piece.operands() if b.wants(b.held(item))]
        own = {made for piece in pieces for made in piece.defines()}
        b.active |= varied_and_active(pieces, [item for item in operands if item not in own], node.results)[1]
        self._afresh(pieces, node.defines())

    def _afresh(self, nodes: Sequence[Node], known: Iterable[Any]) -> None:
        """Runs the nodes just before their reverse, apart from those that make what is `known`."""
        b, skipped = self._b, set(known)

        def unchecked(node: Node) -> list[Node] | None:
            return [Node(LET, node.args[:1], {}, [node.results], node.line)] if node.op is CHECK else None

        with emitting(b, []) as backward:
            forward = self.forward_of(nodes)
        b.nodes += rewrite([n for n in forward if n.regions or skipped.isdisjoint(n.defines())], unchecked)
        b.nodes += backward

    # Regions.

    def _sweep(
        self,
        region: Region,
        level: _Level,
        facts: Sequence[Any],
        given: Iterable[tuple[Any, Array]],
        shared: dict[Any, Array],
        wanted: Sequence[Any],
    ) -> _Swept:
        """`given` are its results' cotangents. It adds to the `shared` ones, and totals those `wanted`."""
        b, outer = self._b, (self._b.cotangents, self._b.call)
        b.cotangents = {name: Cotangent(total, True, True) for name, total in shared.items() if total.ndim}
        costly_among(region.nodes, level.costly)
        with b.env.entered(facts), emitting(b, []) as backward:
            for result, g in given:
                b.incoming = Cotangent(g, is_masked=True)
                b.add(b.held(result), g, is_owned=True)
            swept = _Swept(region, level, backward, self._reverse(region.nodes, level))
            b.call = outer[1]
            pass_to_symbols(b)
            for name, total in shared.items():
                if not total.ndim and name in b.cotangents:
                    assign(b, [total], [total + b.cotangents[name].array])
            swept.totals = {name: b.total(b.held(name)) for name in wanted}
        b.cotangents = outer[0]
        return swept

    def _close(self, swept: _Swept, index: Any = None) -> tuple[list[Node], list[Node]]:
        """The region's nodes with what they save, and their reverse with what it restores."""
        region, level, needed = swept.region, swept.level, set[Any]()
        backward = pruned(swept.backward, needed, _is_a_change)
        given = [*region.sizes, *(name for name in region.parameters if name is not index)]
        steps: list[tuple[list[Node], list[Any], Any]] = [([], given, None)]
        for node in region.nodes:
            made = swept.taped.get(node, [node])
            steps.append((made, [name for one in made for name in one.defines()], node))
        own = {name for _, names, _ in steps for name in names}
        residuals = Residuals(region.nodes, own, level.costly, variables_among(needed))
        forward: list[Node] = []
        restoring: list[Node] = []
        for made, names, node in steps:
            forward += made
            restoring += _copied([node] * (node in residuals.recomputed))
            for name in sorted(filter(residuals.saved.__contains__, names), key=lambda n: type(n) is Value):
                saving, loading = level.tape.keep(name)
                forward += saving
                restoring += loading
                level.saved += weight(name)
        return forward, restoring + backward

    def _variable(self, like: Any, first: Array | None, bound: Sequence[Any] = ()) -> Array:
        """For a cotangent that a region assigns. A size of `like` that has a `bound` symbol varies."""
        varies = [not set(symbols_in([size])).isdisjoint(bound) for size in getattr(like, "shape", ())]
        return variable(self._b, spec_of(self._b.held(like)), varies, first)

    def _shared(self, names: Iterable[Any]) -> dict[Any, Array]:
        """Cotangents that a region adds to: arrays in place, and scalars as variables."""
        b, shared = self._b, {}
        for name in names:
            total = b.total(b.held(name))
            shared[name] = total if total.ndim else self._variable(name, total)
            b.cotangents[name] = replace(b.cotangents[name], array=shared[name])
        return shared

    def _captured(self, regions: Sequence[Region]) -> list[Any]:
        return [
            name for name in dict.fromkeys(n for r in regions for n in r.captured) if name in self._b.active
        ]

    def _branch(self, node: Node, level: _Level) -> list[Node]:
        """An array with no cotangent yet gets it from the side that ran, which may hand on a result's."""
        b, captured, condition = self._b, self._captured(node.regions), as_expr(node.args[0])
        places = [k for k, result in enumerate(node.results) if result in b.cotangents]
        given = [b.total(b.held(node.results[k])) for k in places]
        new = [name for name in captured if getattr(name, "ndim", 0) and name not in b.cotangents]
        shared = self._shared(name for name in captured if name not in new)
        sides = []
        for region, holds in zip(node.regions, (condition, negate(condition)), strict=True):
            results = zip((region.results[k] for k in places), given, strict=True)
            sides.append(self._sweep(region, replace(level, saved=0), [holds], results, shared, new))
        for name in new:
            total, other = (side.totals[name] for side in sides)
            if total._value is not other._value:
                total = self._variable(name, None)
                for side in sides:
                    with emitting(b, side.backward):
                        assign(b, [total], [side.totals[name]])
            b.cotangents[name] = Cotangent(total, True, True)
        forward, backward = zip(*map(self._close, sides), strict=True)
        level.saved += max(side.level.saved for side in sides)
        branch(b, condition, *backward)
        return [with_bodies(node, forward)]

    def _loop(self, node: Node, level: _Level) -> list[Node]:
        b, declarations = self._b, level.tape.scope.declarations
        before = dict(b.cotangents), len(b.nodes), len(declarations)
        if not self._is_cut.get(node):
            forward, saved = self._taped_loop(node, level)
            state = sum(map(weight, node.results))
            if not self._is_cut.setdefault(node, saved >= LONG and saved * _SHARE_OF_STATE >= state):
                level.saved += saved * _ITERATIONS
                return forward
            b.cotangents = before[0]
            del b.nodes[before[1] :], declarations[before[2] :]
        outer, segment, self._again[segment] = checkpoints.in_segments(b, node)
        for pair in zip(node.results, carries_of(node)[2][-1], strict=True):  # Both loops use these names.
            b.active.update(() if b.active.isdisjoint(pair) else pair)
        self._is_cut[self._again[segment]] = False
        level.tape.scope.inner |= made_in(outer)
        forward, saved = self._taped_loop(outer, level)
        level.saved += saved * _SHARE_OF_STATE
        return forward

    def _taped_loop(self, node: Node, level: _Level) -> tuple[list[Node], int]:
        """The loop as it saves what its reverse needs, and the weight of that for one iteration."""
        b, outer = self._b, level.tape
        if node.op is effects.WHILE_LOOP:
            node, index, count = checkpoints.with_counter(b, node)
            outer.scope.inner |= {index.expr, count.expr}
            level.costly.add(count.expr)
            start, step, facts = 0, 1, []
        else:
            (start, _, step), count = map(b.held, node.args[:3]), checkpoints.count_of(b, node)
            index = b.held(node.regions[0].parameters[0])
            facts = index_facts(b.env, index.expr, *map(as_expr, node.args[:3]))
        before, after, tape = self._rows(outer, (index - start) // step, count)
        body, (starts, returned, variables) = node.regions[-1], carries_of(node)
        carries = variables[-1]
        level.costly.update(body.sizes, (name for name in carries if name is not index.expr))
        level.costly.update(name for made in before for name in made.defines())
        places = [k for k, result in enumerate(node.results) if not b.active.isdisjoint([result, carries[k]])]
        cotangents = [
            self._variable(node.results[k], b.total(b.held(node.results[k])), node.defines()) for k in places
        ]
        shared, given = (
            self._shared(self._captured([body])),
            zip((returned[k] for k in places), cotangents, strict=True),
        )
        swept = self._sweep(
            body, _Level(tape, level.costly), facts, given, shared, [carries[k] for k in places]
        )
        pairs = zip(cotangents, swept.totals.values(), strict=True)
        changed = [(old, total) for old, total in pairs if total._value is not old._value]
        with emitting(b, swept.backward):
            assign(b, [old for old, _ in changed], [total for _, total in changed])
        forward, backward = self._close(swept, index.expr)
        with b.repeating(start + (count - 1) * step, start - step, -step) as reversed_index:
            let(b, [index], [reversed_index])
            b.nodes += backward
        for name in node.defines():
            b.cotangents.pop(name, None)
        for k, g in zip(places, cotangents, strict=True):
            b.incoming = Cotangent(g, is_masked=True)
            b.add(b.held(starts[k]), g, is_owned=True)
        regions = *node.regions[:-1], replace(body, nodes=forward)
        return [*before, replace(node, regions=regions), *after], swept.level.saved

    def _rows(self, outer: Tape, ordinal: Any, count: Any) -> tuple[list[Node], list[Node], Tape]:
        """A loop's tape, with the nodes to run before and after the loop."""
        b, scope, size = self._b, outer.scope, self._b.operand(count)
        if scope.knows(size) or (outer.is_at_scope and scope.inner.isdisjoint(symbols_in([size]))):
            counts = None if outer.counts is None else (*outer.counts, size)
            return [], [], Tape(b, scope, outer.position * count + ordinal, counts)
        if outer.counts == ():  # It runs once.
            return [], [], Tape(b, scope, ordinal, None)
        with scope.declaring():
            top, first = counter(b), b.symbol(int)
        with emitting(b, []) as before:
            let(b, [first], [top])
        with emitting(b, []) as after:
            assign(b, [top], [first + count])
        return before, after, Tape(b, scope, first + ordinal, None)
