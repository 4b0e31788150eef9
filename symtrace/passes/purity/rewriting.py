"""Gives each write a new Value. A write to a view goes up to its root; views come down again when read."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from symtrace.ir.op import Aliasing, Op, Raises
from symtrace.ir.program import Buffer, Node, Program, Region, Value, walk
from symtrace.ir.trees import leaves, map_leaves
from symtrace.passes.purity.layout import Layouts
from symtrace.passes.purity.memory import Aliases, Contents, is_array, refuse, refuse_overlap
from symtrace.passes.purity.twins import changed_parent, is_invertible, targets_of, twin_of
from symtrace.primitives import effects
from symtrace.primitives.table import OPS
from symtrace.recorder import Line

_KEEPERS = (*effects.STORES, effects.MAKE_OBJECT)  # they hold on to the arrays that they are given


@dataclass(frozen=True)
class Purified:
    program: Program
    finals: dict[Value, Value]  # each written input, and what it holds at the end
    written_at: dict[Value, Line]  # and its first write
    contiguous: dict[Value, Line]  # inputs that must be C-contiguous, for the reshape there to be a view


def purify(program: Program, write_back: bool = False) -> Purified:
    """The same program with no write; each becomes its op's pure twin. Raises TraceError if it cannot.

    With `write_back`, nodes `input[...] = contents` do remain, after the last guard: at the end, and
    before whatever may raise. The program then computes from copies of those inputs.
    """
    if not program.written_buffers():
        return Purified(program, {}, {}, {})
    return _Rewriter(program, write_back).finish()


class _Rewriter:
    def __init__(self, program: Program, write_back: bool) -> None:
        self.program, self.write_back = program, write_back
        self.written = program.written_buffers()
        self.aliases, self.layouts, self.now = Aliases(program), Layouts(program), Contents()
        self.nodes: list[Node] = []
        self.line = program.line
        self.written_at: dict[Value, Line] = {}
        self.assumed: dict[Value, tuple[frozenset[Value], Line]] = {}  # by the view that needs it
        self.forks: dict[Value, tuple[list[Value], Region, list[Value]]] = {}
        self.stored: dict[Value, Value] = {}  # the contents that each written input itself has
        self.numbers = itertools.count()

    def finish(self) -> Purified:
        program = self.program
        inputs = [value for value in program.inputs if self.can_change(value)]
        for value in inputs:
            self.aliases.link(value, [other for other in inputs if other.buffers == value.buffers])
            copy = self.write_back and self.emit(OPS["copy"], (value,), {}, value.shape)
            self.stored[value] = self.now.latest[value] = copy or value
        late = self.late_stores()
        last_guard = max((place for place, n in enumerate(program.nodes) if n.may_reject()), default=-1)
        for place, node in enumerate(program.nodes):
            if node.raises is Raises.BY_DATA and place > last_guard:
                self.store_inputs()
            if node not in late:
                self.rewrite(node)
        self.store_inputs()
        finals = {value: self.now.latest[value] for value in inputs if value in self.written_at}
        if self.write_back:  # what leaves the program is the caller's own array, or a view of it
            self.now.latest |= {value: value for value in inputs}
        for node in late:
            self.rewrite(node)
        self.line = program.line
        result = self.read(program.result)
        contiguous = {
            value: line
            for view, (values, line) in self.assumed.items()
            if self.aliases.root(view) in self.written_at
            for value in values
        }
        pure = dataclasses.replace(program, nodes=self.nodes, result=result)
        return Purified(pure, finals, {value: self.written_at[value] for value in finals}, contiguous)

    def can_change(self, item: Any) -> bool:
        return is_array(item) and not self.written.isdisjoint(item.buffers)

    def late_stores(self) -> dict[Node, None]:
        """A store of an array that changes waits for its last contents, and the stores after it too."""
        late: dict[Node, None] = {}
        objects: set[Any] = set()
        nodes = self.program.nodes
        last_write = {b: place for place, node in enumerate(nodes) for v in node.writes for b in v.buffers}
        last_write |= {b: len(nodes) for value in self.stored for b in value.buffers}  # by the write back
        for place, node in enumerate(nodes):
            changes = (last_write.get(b, -1) > place for value in node.reads() for b in value.buffers)
            if node.op in _KEEPERS and (late or any(changes)):
                late[node] = None
                objects.update(node.defines())
            elif not objects.isdisjoint(node.reads()):
                what = f"{node.op.name} looks at an object that was made after a written array was stored"
                refuse(what, node.line, "Store the array once the writes to it are done.")
        return late

    def store_inputs(self) -> None:
        for value, stored in self.stored.items() if self.write_back else ():
            if (latest := self.now.latest[value]) is not stored:
                line = self.written_at[value]
                self.nodes.append(Node(OPS["setitem"], (value, ..., latest), {}, None, line, writes=(value,)))
                self.stored[value] = latest

    # Reading and writing.

    def like(self, value: Value, buffers: tuple[Buffer, ...] = ()) -> Value:
        return Value(f"p{next(self.numbers)}", value.shape, value.dtype, False, (*buffers, Buffer()))

    def emit(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], shape: tuple[Any, ...]) -> Value:
        is_view = op.name in ("transpose", "flip", "reshape")
        result = self.like(args[0], args[0].buffers if is_view else ())
        result.shape = shape
        self.nodes.append(Node(op, args, kwargs, result, self.line, Aliasing.MAYBE if is_view else op.aliasing))
        return result

    def read(self, tree: Any) -> Any:
        return map_leaves(lambda leaf: self.latest(leaf) if is_array(leaf) else leaf, tree)

    def latest(self, value: Value) -> Value:
        value, now = self.aliases.name(value), self.now
        view = self.aliases.views.get(value)
        if view is None and value in now.unknown:
            refuse_overlap(now.unknown[value], f"an array that is used at {self.line}")
        if view is not None and (parent := self.latest(view.args[0])) is not now.made_from.get(value):
            now.latest[value], now.made_from[value] = self.like(value, parent.buffers), parent
            args = (parent, *view.args[1:])
            self.nodes.append(dataclasses.replace(view, args=args, results=now.latest[value]))
        return now.latest.get(value, value)

    def write(self, value: Value, contents: Value) -> None:
        value, now = self.aliases.name(value), self.now
        if (view := self.aliases.views.get(value)) is not None:
            parent = changed_parent(view, lambda: self.latest(view.args[0]), contents, self.emit)
            self.write(view.args[0], parent)
            now.made_from[value] = parent
        else:
            self.written_at.setdefault(value, self.line)
            for other in self.aliases.overlaps[value]:
                if other in self.program.inputs and value not in self.program.inputs:
                    refuse_overlap(self.line, self.program.inputs[other].label)
                now.unknown.setdefault(other, self.line)
        now.latest[value] = contents

    def rewrite(self, node: Node) -> None:
        self.line = node.line
        forms = {effects.COND: self.branch, effects.FORK: self.fork, effects.WAIT: self.wait}
        forms.get(node.op, self.loop if node.regions else self.call)(node)

    def call(self, node: Node) -> None:
        made = dataclasses.replace(node, args=self.read(node.args), kwargs=self.read(node.kwargs))
        self.nodes.append(made)
        if node.writes:
            targets = targets_of(node)
            if targets is None:
                remedy = "Use a form that returns a new array, and assign that."
                refuse(f"{node.op.name} changes an argument in its own way", node.line, remedy)
            made.op, made.aliasing, made.writes = twin_of(node.op), Aliasing.FRESH, ()
            made.results = map_leaves(self.like, targets)
            for target, contents in zip(node.writes, leaves(made.results), strict=True):
                self.write(target, contents)
            return
        results = list(filter(self.can_change, node.defines()))
        if results and self.is_view(node):
            self.aliases.views[node.results] = node
            self.now.latest[node.results], self.now.made_from[node.results] = node.results, made.args[0]
            return
        sources = list(filter(is_array, node.reads()))
        for result in results:
            self.define(result)
            if node.aliasing is not Aliasing.FRESH:
                self.aliases.may_lie_in(result, sources if node.aliasing is Aliasing.UNKNOWN else sources[:1])
                self.aliases.link(result, results)

    def define(self, root: Value) -> None:
        self.now.latest[root] = root
        self.now.unknown.pop(root, None)

    def is_view(self, node: Node) -> bool:
        if node.aliasing is Aliasing.MAYBE and (inputs := self.layouts.gives_view(node)) is not None:
            self.assumed[node.results] = inputs, node.line
            return True
        # A key that holds an array could pick other elements by the time it is used again.
        return is_invertible(node) and not any(map(self.can_change, leaves((node.args[1:], node.kwargs))))

    # Regions. The roots outside that a region writes become more results of it, and in a loop more carries.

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

    def join(self, node: Node, regions: Sequence[Region], roots: list[Value], **changes: Any) -> None:
        """Add the node that binds what `regions` return, followed by the contents of `roots`."""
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
            pairs = [(r.results[j], r.results[k]) for r in regions]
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
                made, unknown = self.region(region, [*counter, *carried, *given.values()], results, given | own)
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
