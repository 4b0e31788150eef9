"""Writes inside regions. The roots outside that one writes become more results of it, or more carries."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from symtrace.ir.program import Node, Program, Region, Value, walk
from symtrace.passes.purity.memory import is_array, refuse
from symtrace.passes.purity.rewriting import Rewriter
from symtrace.primitives import effects
from symtrace.recorder import Line


class RegionRewriter(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.forks: dict[
            Value, tuple[list[Value], Region, list[Value]]
        ] = {}  # what each writes, runs and reads

    def rewrite(self, node: Node) -> None:
        self.line = node.line
        forms = {effects.COND: self.branch, effects.FORK: self.fork, effects.WAIT: self.wait}
        forms.get(node.op, self.loop if node.regions else self.call)(node)

    def written_roots(self, node: Node) -> list[Value]:
        """The roots around a node that its regions write. Only following the views inside can tell."""
        outer, nodes = self.now, self.nodes
        changed: dict[Value, None] = {}
        for region in node.regions if any(inner.writes for inner in walk([node])) else ():
            self.now, self.nodes = outer.copy(), []
            for inner in region.nodes:
                self.rewrite(inner)
            roots = (root for root in outer.latest if root not in self.aliases.views)
            changed |= {root: None for root in roots if self.now.latest[root] is not outer.latest[root]}
        self.now, self.nodes, self.line = outer, nodes, node.line
        return list(changed)

    def region(
        self, region: Region, parameters: list[Any], results: list[Any], given: dict[Value, Value]
    ) -> tuple[Region, dict[Value, Line]]:
        """The region rewritten, and what is unknown after it. `given` are the roots' contents in it."""
        outer = self.now, self.nodes, self.line
        self.now, self.nodes = self.now.copy(), []
        self.now.latest |= given
        for parameter in filter(is_array, parameters):
            self.now.unknown.pop(parameter, None)
        for node in region.nodes:
            self.rewrite(node)
        results = self.read(results)
        made, unknown = Region(parameters, self.nodes, results, region.sizes), self.now.unknown
        self.now, self.nodes, self.line = outer
        return made, {root: line for root, line in unknown.items() if root in self.now.latest}

    def own_places(self, results: Sequence[Any]) -> list[int]:
        """Where a node's results are not just arrays from before under new names."""
        places = range(-len(results), 0)
        return [k for k in places if not is_array(results[k]) or self.aliases.name(results[k]) is results[k]]

    def join(self, node: Node, bodies: Sequence[Region], roots: list[Value], **changes: Any) -> None:
        """Add the node that binds what `bodies` return, followed by the contents of `roots`."""
        places, contents = self.own_places(node.results), list(map(self.like, roots))
        results = [node.results[k] for k in places] + contents
        self.nodes.append(dataclasses.replace(node, results=results, writes=(), **changes))
        self.now.latest |= dict(zip(roots, contents, strict=True))
        arrays = [k for k in places if self.can_change(node.results[k])]
        before = [root for root in self.now.latest if root not in self.aliases.views]
        for k in arrays:
            self.link_to_outer(node.results[k], before)
            self.define(node.results[k])
        for j, k in itertools.combinations(arrays, 2):
            pairs = [(r.results[j], r.results[k]) for r in bodies]
            pairs += [(node.args[j], node.args[k])] if node.op.name.endswith("loop") else []
            if any(self.aliases.may_overlap(*pair) for pair in pairs):
                self.aliases.link(node.results[j], [node.results[k]])

    def link_to_outer(self, value: Value, roots: list[Value]) -> None:
        self.aliases.link(value, [root for root in roots if not set(root.buffers).isdisjoint(value.buffers)])

    def branch(self, node: Node) -> None:
        roots, places = self.written_roots(node), self.own_places(node.results)
        made = [self.region(r, [], [r.results[k] for k in places] + roots, {}) for r in node.regions]
        for _, unknown in made:
            self.now.unknown |= unknown
        self.join(node, node.regions, roots, regions=tuple(region for region, _ in made))

    def fork(self, node: Node) -> None:
        (body,), roots = node.regions, self.written_roots(node)
        waits = (n for n in walk(self.program.nodes) if n.op is effects.WAIT and n.args[0] is node.results)
        wait = next(waits, None)
        if wait is None and roots:
            refuse("nothing waits for the forked function that makes it", node.line, "Call st.wait.")
        places = self.own_places(wait.results) if wait else []
        made, self.now.unknown = self.region(body, [], [body.results[k] for k in places] + roots, {})
        self.nodes.append(dataclasses.replace(node, regions=(made,), writes=()))
        self.forks[node.results] = roots, body, self.nodes[-1].reads()

    def wait(self, node: Node) -> None:
        roots, body, used = self.forks[node.args[0]]
        self.join(node, [body], roots, args=(node.args[0], *used))

    def loop(self, node: Node) -> None:
        body, places = node.regions[-1], self.own_places(node.results)
        arrays = [k for k in places if self.can_change(node.results[k])]
        before = [root for root in self.now.latest if root not in self.aliases.views]
        for region in node.regions:
            for k in arrays:
                self.link_to_outer(region.parameters[k], before)
        # Two carries may overlap if they start so, or if a turn leaves them so.
        linked: list[tuple[int, int]] | None = None
        overlapping = self.overlapping(arrays, node.args)
        while linked != overlapping:
            linked = overlapping
            for region, (j, k) in itertools.product(node.regions, linked):
                self.aliases.link(region.parameters[j], [region.parameters[k]])
            roots = self.written_roots(node)
            overlapping = sorted({*linked, *self.overlapping(arrays, body.results)})
        bounds = len(node.args) - len(node.results)
        args = (*node.args[:bounds], *self.read([node.args[k] for k in places] + roots))
        for _ in range(2):  # the second time, with what a first turn leaves unknown
            regions = []
            for region in node.regions:
                given = {root: self.like(root) for root in roots}
                counter = region.parameters[: len(region.parameters) - len(node.results)]
                carried = [region.parameters[k] for k in places]
                results = [body.results[k] for k in places] + roots if region is body else region.results
                own = {value: value for value in carried if self.can_change(value)}
                made, unknown = self.region(
                    region, [*counter, *carried, *given.values()], results, given | own
                )
                regions.append(made)
                is_settled, self.now.unknown = unknown == self.now.unknown, unknown
            if is_settled:
                break
        if len(regions) > 1 and any(inner.writes for inner in walk(node.regions[0].nodes)):
            self.check_test_writes_only_its_own(node)
        self.join(node, [body], roots, args=args, regions=tuple(regions))

    def overlapping(self, places: list[int], values: Sequence[Any]) -> list[tuple[int, int]]:
        pairs = itertools.combinations(places, 2)
        return [(j, k) for j, k in pairs if self.aliases.may_overlap(values[j], values[k])]

    def check_test_writes_only_its_own(self, loop: Node) -> None:
        test = loop.regions[0]
        outer = {b for value in (*test.captured, *test.parameters) if is_array(value) for b in value.buffers}
        for node in walk(test.nodes):
            if any(not outer.isdisjoint(value.buffers) for value in node.writes):
                refuse("it is in the condition of st.while_loop", node.line, "Move it into the body.")
