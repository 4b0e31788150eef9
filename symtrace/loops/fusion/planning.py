"""Plans a block: lower its nodes, inline, merge, and list the steps that a backend then writes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from symtrace.core import effects
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Buffer, Node, Program, Value, buffers_of, buffers_written
from symtrace.ir.program import walk as walk_nodes
from symtrace.ir.trees import leaves
from symtrace.loops.fusion.block import Block, Context, Supports
from symtrace.loops.fusion.inlining import inline
from symtrace.loops.fusion.lowering import as_call, lower, settle_selections
from symtrace.loops.fusion.memory import copyable_parts, store_origins
from symtrace.loops.fusion.merging import Merged, Nest, merge
from symtrace.loops.fusion.rounding import exact_nodes
from symtrace.loops.fusion.rules import RULES
from symtrace.loops.fusion.rules.products import ProductSizes, paired_products
from symtrace.loops.fusion.speculation import Speculation, is_known_early
from symtrace.loops.fusion.steps import Sequencer
from symtrace.loops.ir.expressions import BOOL, Array, Load, Reduce, walk
from symtrace.loops.ir.kernel import EXPENSIVE, cost
from symtrace.loops.ir.statements import Assign, Call, CheckIndices, Statement, Step
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.numpy_ops.headers import earlier_uses
from symtrace.transforms.decomposition import Decomposer
from symtrace.transforms.selections import symbols_read
from symtrace.transforms.simplify import SAME, lent_buffers, without_dead_nodes, without_repeats


class _Lowered(NamedTuple):
    statements: list[Statement]
    assumptions: dict[Node, Speculation]
    views: dict[Value, Node]  # those that exist only as index arithmetic


class Planner:
    """Plans the blocks of one program. `speculation` gathers what all their plans assume.

    With `lone_kernels`, a node becomes a kernel even if it has nothing to fuse with. With `numpy_bits`, what
    is left unfused runs in NumPy, and so gives its bits where they matter.
    """

    checks_errors = False

    def __init__(
        self,
        program: Program,
        supports: Supports,
        *,
        lone_kernels: bool = False,
        numpy_bits: bool = True,
        small_products: Container[ProductSizes] = (),
    ) -> None:
        nodes = list(walk_nodes(program.nodes))
        loops = [node for node in nodes if node.op.repeats]
        looped = {node for loop in loops for body in loop.regions for node in walk_nodes(body.nodes)}
        shared = buffers_written(node for node in nodes if node.op is effects.TRY)
        shared.update(buffers_of(*program.inputs, *program.handed_out()))
        exact = exact_nodes(program) if numpy_bits else set()
        self.program = program
        self.speculation = Speculation()
        self._lone_kernels = lone_kernels
        self._origins = store_origins(program)
        self._written = program.written_buffers()
        examined = [v for node in nodes if node.op.sees_layout for v in node.reads()]
        self._kept = set(buffers_of(*program.escaping_values(), *examined))
        self._top_level = set(program.nodes)
        self._unfused = earlier_uses(program.nodes)
        self._counted = symbols_read(program) if any(node.sizes for node in nodes) else None
        copyable = copyable_parts(nodes, self._kept | self._written)
        decomposer = Decomposer(program, exact=True)
        self.context = Context(
            program,
            supports,
            shared,
            copyable,
            exact,
            looped,
            self.checks_errors,
            decomposer,
            small_products,
            lent_buffers(program),
        )

    def plan(self, nodes: Sequence[Node], needed_later: Collection[Value]) -> list[Step]:
        certain = not nodes or nodes[0] in self._top_level
        block = Block(self.context, self._origins, certain=certain)
        kept, nodes = self._kept_with(needed_later), self.simplified(nodes, needed_later)
        fused = self.settle(block, nodes, needed_later, RULES)
        block.paired = paired_products(nodes)
        lowered = self._lower(block, nodes, certain)

        results = [value for value in block.views if value in needed_later]
        needed = {block.views[value].array for value in results} | in_memory(lowered.statements, block)
        merged = self.fuse(lowered.statements, needed, fused)
        disposable = self._disposable(nodes, kept)
        if not self._lone_kernels:
            fused |= block.paired | _reusing_a_temporary(nodes, disposable)
            merged = _without_lone_nodes(merged, fused, block)
        needed |= in_memory(merged, block)

        called = {call.node for call in merged if isinstance(call, Call)}
        for node, assumed in lowered.assumptions.items():
            if node not in called:
                self.speculation.update(assumed)
        makers = {value: node for node in lowered.assumptions for value in node.defines()}
        sequencer = Sequencer(block.views, lowered.views, makers)
        return sequencer.steps(merged, needed, results, disposable)

    def fuse(self, statements: Sequence[Statement], needed: set[Array], fused: set[Node]) -> list[Merged]:
        """See `inline` and `merge`."""
        interleaves = self.context.supports("interleave", BOOL) and not self.checks_errors
        return merge(inline(statements, needed, fused, self.program.facts.example), needed, interleaves)

    def settle(
        self, block: Block, nodes: Sequence[Node], needed_later: Collection[Value], rules: Mapping[str, Any]
    ) -> set[Node]:
        """See `settle_selections`. Errors in the elements that a mask leaves out must not count."""
        if self._counted is None or self.checks_errors or self._unfused:
            return set()
        return settle_selections(block, nodes, needed_later, self._counted, rules)

    def simplified(self, nodes: Sequence[Node], needed_later: Collection[Value]) -> list[Node]:
        kept = self._kept_with(needed_later)
        nodes = without_repeats(nodes, self._written, kept, self.context.exact, self.context.lent)
        return without_dead_nodes(nodes, needed_later)

    def _kept_with(self, needed_later: Collection[Value]) -> set[Buffer]:
        """What leaves a region may be written or kept under another name."""
        return self._kept.union(*(value.buffers for value in needed_later))

    def _lower(self, block: Block, nodes: Sequence[Node], certain: bool) -> _Lowered:
        lowered = _Lowered([], {}, {})
        for node in nodes:
            if certain and node.op is effects.SCALAR and is_known_early(node.args[0], self.program):
                self.speculation.scalars[node.args[0]] = None
            elif node not in self._unfused and _can_wait(node, block) and lower(block, node):
                lowered.statements.extend(block.statements)
                lowered.assumptions[node] = block.speculation
                if node.aliasing is not Aliasing.FRESH and not block.statements:
                    lowered.views[node.results] = node
            else:
                lowered.statements.append(as_call(block, node))
        return lowered

    def _disposable(self, nodes: Sequence[Node], kept: set[Buffer]) -> set[Value]:
        """The arrays that this block makes and that nothing holds on to, so a kernel may overwrite them."""
        # A function with no rule may keep its operand, or lock it as `scipy.signal.welch` does its window.
        holders = [n for n in nodes if n.regions or n.op is SAME or n.aliasing is Aliasing.UNKNOWN]
        held = kept.union(*(value.buffers for node in holders for value in node.reads()))
        checked = {v for n in nodes if n.details.verify and not n.op.custom for v in n.defines()}  # at replay
        made = (
            node.results
            for node in nodes
            if node.aliasing is Aliasing.FRESH and not node.writes and node.op is not CONSTANT
        )
        return {
            value
            for value in made
            if type(value) is Value
            and value.ndim
            and (self._origins.get(value) == frozenset() or value in checked)
            and held.isdisjoint(value.buffers)
        }


def _can_wait(node: Node, block: Block) -> bool:
    """A fused view is made late. By then an array among its bounds or axes may have changed, or be gone."""
    if node.aliasing is Aliasing.FRESH:
        return True
    others = [leaf for leaf in leaves((node.args[1:], node.kwargs)) if type(leaf) is Value]
    return all(v.scalar and not (v in block.views and block.views[v].array.label.fresh) for v in others)


def in_memory(items: Iterable[Statement | Merged], block: Block) -> set[Array]:
    """The arrays that something other than a kernel reads or makes."""
    arrays: set[Array] = set()
    for item in items:
        if isinstance(item, Call):
            arrays.update(
                item.arrays, (block.views[v].array for v in item.node.defines() if v in block.views)
            )
        elif isinstance(item, CheckIndices):
            arrays.add(item.extremes)
    return arrays


def _reusing_a_temporary(nodes: Sequence[Node], disposable: set[Value]) -> set[Node]:
    """The operators that NumPy would run in place, as `a @ b + 1`. In a replay, only a kernel does."""
    readers = Counter(value for node in nodes for value in node.reads())
    operators = (
        n for n in nodes if n.op.ufunc and n.op.template and type(n.results) is Value and not n.writes
    )
    return {
        node
        for node in operators
        for value in disposable.intersection(node.reads())
        if readers[value] == 1 and (value.shape, value.dtype) == (node.results.shape, node.results.dtype)
    }


def _without_lone_nodes(merged: list[Merged], fused: set[Node], block: Block) -> list[Merged]:
    """Give a node back to NumPy if it fused with no other, and a kernel would run it no faster."""
    parts: dict[Node, list[Nest | CheckIndices]] = defaultdict(list)
    for item in merged:
        if isinstance(item, CheckIndices):
            parts[item.node].append(item)
        elif isinstance(item, Nest):
            nodes = {statement.node for statement in item.statements}
            parts[item.statements[0].node].append(item)
            fused.update(nodes if len(nodes) > 1 else ())
    replaced: dict[object, Call | None] = {}
    for node, items in parts.items():
        nests = [item for item in items if isinstance(item, Nest)]
        gathers = len(nests) < len(items)
        if node in fused or (not gathers and any(_pays(s) for nest in nests for s in nest.statements)):
            continue
        call, touched = as_call(block, node), {array for nest in nests for array in nest.arrays}
        if all(array in touched or not array.label.fresh for array in call.arrays):
            replaced |= {**dict.fromkeys(items), items[0]: call}
    return [new for item in merged if (new := replaced.get(item, item)) is not None]


def _pays(statement: Assign) -> bool:
    """NumPy is as quick at one simple op on whole arrays, but not at reducing or broadcasting."""
    node = statement.node
    if node.op.name in ("any", "all") and not statement.vars:
        return False  # NumPy stops at the first element that settles it.
    if node.op.name in ("matmul", "dot", "inner", "tensordot") and node.results.dtype.kind == "f":
        return bool(node.results.ndim > 2)  # BLAS takes one matrix at a time.
    if node.op.name in ("roll", "pad", "tile", "repeat"):
        return False
    if node.errstate and node.may_drift and statement.loops:
        return True  # To enter an errstate takes as long as a kernel on some thousand elements.
    exprs = walk([statement.value])
    return statement.loops and any(
        isinstance(expr, Reduce)
        or cost(expr) >= EXPENSIVE
        or expr.dtype.char == "e"
        or (isinstance(expr, Load) and 0 < len(expr.free) < len(statement.vars))
        for expr in exprs
    )
