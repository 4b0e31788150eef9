"""Writes inside regions. The roots outside that one writes become more results of it, or more carries."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

from symtrace.core import effects
from symtrace.ir.program import Node, Program, Region, Value, walk
from symtrace.recorder import Line
from symtrace.transforms.functionalize.memory import flag_of, is_array, refuse
from symtrace.transforms.functionalize.rewriting import Rewriter

# Two arrays that may overlap: the place of one of a node's results, and another place or a root around it.
Pair: TypeAlias = tuple[int, int | Value]


def _ends(pair: Pair, values: Sequence[Any]) -> tuple[Value, Value]:
    return values[pair[0]], values[pair[1]] if isinstance(pair[1], int) else pair[1]


class RegionRewriter(Rewriter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        # What each writes, runs and reads.
        self.forks: dict[Value, tuple[list[Value], Region, list[Value]]] = {}

    def rewrite(self, node: Node) -> None:
        self.line = node.line
        forms = dict.fromkeys(effects.BRANCHES, self.branch)
        forms |= {effects.FORK: self.fork, effects.WAIT: self.wait}
        forms.get(node.op, self.loop if node.regions else self.call)(node)

    def written_roots(self, node: Node) -> list[Value]:
        """The roots around a node that its regions write. Only following the views inside can tell."""
        outer, nodes = self.now, self.nodes
        changed: dict[Value, None] = {}
        for region in node.regions:
            self.now, self.nodes = outer.copy(), []
            for parameter in filter(self.can_change, region.parameters):
                if self.aliases.name(parameter) is parameter:
                    self.define(parameter)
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

    def pairs(self, node: Node, *outcomes: Sequence[Any]) -> list[Pair]:
        """Where the node's results may overlap, if it can give any of these lists of values."""
        arrays = [k for k in self.own_places(node.results) if self.can_change(node.results[k])]
        roots = [root for root in self.now.latest if root not in self.aliases.views]
        found: list[Pair] = [
            (k, root) for k in arrays for root in roots if set(root.buffers) & set(node.results[k].buffers)
        ]
        among: list[Pair] = list(itertools.combinations(arrays, 2))
        return found + [p for p in among if any(self.aliases.may_overlap(*_ends(p, v)) for v in outcomes)]

    def flags(self, pairs: list[Pair], values: Sequence[Any]) -> list[Any]:
        return [self.aliases.sameness(*_ends(pair, values)) for pair in pairs]

    def with_flags(self, pairs: list[Pair], *outcomes: Sequence[Any]) -> list[Pair]:
        """The pairs that are one array or apart in every outcome."""
        return [p for p in pairs if all(self.flags([p], values)[0] is not None for values in outcomes)]

    def join(
        self, node: Node, roots: list[Value], pairs: list[Pair], flagged: list[Pair], **changes: Any
    ) -> None:
        """Add the node that binds its own results, then the contents of `roots`, then the flags."""
        own = [node.results[k] for k in self.own_places(node.results)]
        contents = list(map(self.like, roots))
        flags = [flag_of(*_ends(pair, node.results)) for pair in flagged]
        self.nodes.append(dataclasses.replace(node, results=own + contents + flags, writes=(), **changes))
        self.now.latest |= dict(zip(roots, contents, strict=True))
        for result in filter(self.can_change, own):
            self.define(result)
        for pair in pairs:
            self.aliases.relate(*_ends(pair, node.results), by_flag=pair in flagged)

    def branch(self, node: Node) -> None:
        roots, places = self.written_roots(node), self.own_places(node.results)
        if roots and node.op is effects.TRY:  # an error would lose the writes before it
            refuse("it is in a `try`", node.line, "Test for the problem beforehand.")
        outcomes = [region.results for region in node.regions]
        pairs = self.pairs(node, *outcomes)
        flagged = self.with_flags(pairs, *outcomes)
        made = [
            self.region(r, [], [*(r.results[k] for k in places), *roots, *self.flags(flagged, r.results)], {})
            for r in node.regions
        ]
        for _, unknown in made:
            self.now.unknown |= unknown
        self.join(node, roots, pairs, flagged, regions=tuple(region for region, _ in made))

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
        self.join(node, roots, self.pairs(node, body.results), [], args=(node.args[0], *used))

    def settle_carries(self, loop: Node) -> tuple[list[Value], list[Pair], list[Pair]]:
        """The roots that it writes, the pairs that may overlap, and those of them that a flag can follow.

        Two carries may overlap if they start so, or if an iteration leaves them so.
        """
        body, pairs = loop.regions[-1], self.pairs(loop, loop.args)
        flagged = self.with_flags(pairs, loop.args)
        while True:
            for region, pair in itertools.product(loop.regions, pairs):
                self.aliases.relate(*_ends(pair, region.parameters), by_flag=pair in flagged)
            roots = self.written_roots(loop)
            more = [pair for pair in self.pairs(loop, body.results) if pair not in pairs]
            still = self.with_flags(flagged + more, loop.args, body.results)
            if not more and still == flagged:
                return roots, pairs, flagged
            pairs, flagged = pairs + more, still

    def loop(self, node: Node) -> None:
        body, places = node.regions[-1], self.own_places(node.results)
        roots, pairs, flagged = self.settle_carries(node)
        bounds = len(node.args) - len(node.results)
        first = self.read([node.args[k] for k in places] + roots) + self.flags(flagged, node.args)
        after_an_iteration = [body.results[k] for k in places] + roots + self.flags(flagged, body.results)
        for _ in range(2):  # the second time, with what a first iteration leaves unknown
            regions = []
            for region in node.regions:
                given = {root: self.like(root) for root in roots}
                counter = region.parameters[: len(region.parameters) - len(node.results)]
                carried = [region.parameters[k] for k in places]
                flags = [flag_of(*_ends(pair, region.parameters)) for pair in flagged]
                own = {value: value for value in carried if self.can_change(value)}
                made, unknown = self.region(
                    region,
                    [*counter, *carried, *given.values(), *flags],
                    after_an_iteration if region is body else region.results,
                    given | own,
                )
                regions.append(made)
                is_settled, self.now.unknown = unknown == self.now.unknown, unknown
            if is_settled:
                break
        if len(regions) > 1 and any(inner.writes for inner in walk(node.regions[0].nodes)):
            self.check_test_writes_only_its_own(node)
        self.join(node, roots, pairs, flagged, args=(*node.args[:bounds], *first), regions=tuple(regions))

    def check_test_writes_only_its_own(self, loop: Node) -> None:
        test = loop.regions[0]
        outer = {b for value in (*test.captured, *test.parameters) if is_array(value) for b in value.buffers}
        for node in walk(test.nodes):
            if any(not outer.isdisjoint(value.buffers) for value in node.writes):
                refuse("it is in the condition of st.while_loop", node.line, "Move it into the body.")
