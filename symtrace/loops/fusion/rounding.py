"""Finds the nodes that must give NumPy's very bits, because something after them magnifies the last one.

Rounding to an integer does, as do a test for equality and a loop that feeds a float back to itself.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from symtrace.core import effects, lists
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Buffer, Node, Program, Value, carries_of, symbols_in
from symtrace.ir.trees import leaves
from symtrace.loops.ir.storage import plain
from symtrace.symbolic import operations as ops
from symtrace.symbolic.expressions import Expr, is_expr, postorder, type_of

_ORDERINGS = frozenset(["less", "less_equal", "greater", "greater_equal"])

# An op that makes integers or booleans of floats rounds or tests them, unless it is one of these.
_TOLERANT = _ORDERINGS.union(
    ("isnan", "isinf", "isfinite", "isposinf", "isneginf", "signbit", "isclose", "allclose"),
    ("argmax", "argmin", "nanargmax", "nanargmin", "argsort", "argpartition", "lexsort"),
    ("is", "flag", "strides", "shares_memory", "may_share_memory"),
)
_TOLERANT_SCALARS = (
    *(ops.FLOAT_COMPARISONS[sign] for sign in ("<", "<=", ">", ">=")),
    *(ops.MATH[name, 1] for name in ("isnan", "isinf", "isfinite")),
    ops.PowerIsComplex,
)

# These round or test floats too, although their results are floats.
_ROUNDING = frozenset[str]().union(
    ("floor", "ceil", "trunc", "rint", "round", "around", "fix", "modf", "sign", "heaviside"),
    ("floor_divide", "remainder", "fmod", "divmod", "trim_zeros", "unique", "unique_values"),
    ("union1d", "intersect1d", "setdiff1d", "setxor1d", "arange", "unwrap", "testing"),
)
_ROUNDING_SCALARS = (
    ops.FloatFloorDiv,
    ops.FloatMod,
    ops.FloatRound,
    ops.MATH["fmod", 2],
    ops.MATH["remainder", 2],
)
_TESTED_OPERANDS = {
    **dict.fromkeys(["where", "compress", "extract", "cond"], slice(1)),
    **dict.fromkeys(["quantile", "percentile", "nanquantile", "nanpercentile"], slice(1, None)),
}

# A function that the graph holds whole may do either, unless a part of its name says that it is continuous.
_CONTINUOUS = frozenset(
    ["linalg", "fft", "integrate", "logsumexp", "softmax", "log_softmax", "broadcast_arrays"]
)

_SPREADS = frozenset(["std", "var", "nanstd", "nanvar", "linalg.norm", "absolute", "fabs", "sqrt"])
"""Never negative, so that `> 0` tests them for equality."""
_KEEP_THE_SIGN = frozenset(["item", "getitem", "astype", "copy", "reshape", "max", "min", "sum", "mean"])

_PRODUCTS = frozenset(["matmul", "dot", "vdot", "inner", "tensordot", "einsum"])
_SUMS = _PRODUCTS.union(["sum", "mean", "var", "std", "linalg.norm"])
_ACCUMULATING = frozenset(["add", "subtract", "maximum", "minimum", "fmax", "fmin"])

_LISTS = "the items of lists"

_Sources = Mapping[Hashable, Sequence[Hashable]]


def exact_nodes(program: Program) -> set[Node]:
    """The walk back from a rounding ends at a product of matrices, and from a feedback at any sum.

    A sum in a loop keeps its own order, so nothing is gained by having NumPy's bits ahead of it.
    """
    flow = _Flow(program)
    found = _ancestors(flow.tested, {k: v for k, v in flow.sources.items() if not _multiplies_matrices(k)})
    if flow.has_loops:
        sums = {node for node in flow.sources if isinstance(node, Node) and node.op.name in _SUMS}
        sources = {vertex: own for vertex, own in flow.sources.items() if vertex not in sums}
        found |= _ancestors(_fed_back(sources), sources) - sums
    return {vertex for vertex in found if isinstance(vertex, Node)}


def _multiplies_matrices(vertex: Hashable) -> bool:
    if not (isinstance(vertex, Node) and vertex.op.name in ("matmul", "dot")):
        return False
    return all(getattr(factor, "ndim", 0) >= 2 for factor in vertex.args[:2])


def _ancestors(starts: Iterable[Hashable], sources: _Sources) -> set[Hashable]:
    found, pending = set(), list(starts)
    while pending:
        if (vertex := pending.pop()) not in found:
            found.add(vertex)
            pending += sources.get(vertex, ())
    return found


def _fed_back(sources: _Sources) -> list[Hashable]:
    """What lies on a cycle that does more than accumulate."""

    def magnifies(vertex: Hashable) -> bool:
        if isinstance(vertex, Node):
            return (
                vertex.op.ufunc is not None and vertex.op.name not in _ACCUMULATING and not vertex.may_drift
            )
        return is_expr(vertex)

    cycles = (cycle for cycle in _components(sources) if len(cycle) > 1)
    return [vertex for cycle in cycles if any(map(magnifies, cycle)) for vertex in cycle]


def _components(sources: _Sources) -> Iterator[set[Hashable]]:
    """The strongly connected ones, by Kosaraju's method. Importing networkx takes longer than a trace."""
    readers: dict[Hashable, list[Hashable]] = {}
    order: list[Hashable] = []
    stack: list[tuple[Hashable, Iterator[Hashable]]] = [(None, iter(sources))]
    while stack:
        if (vertex := next((v for v in stack[-1][1] if v not in readers), None)) is None:
            order.append(stack.pop()[0])
        else:
            readers[vertex] = []
            stack.append((vertex, iter(sources.get(vertex, ()))))
    for vertex, own in sources.items():
        for source in own:
            readers[source].append(vertex)
    for vertex in reversed(order[:-1]):
        if vertex in readers:
            component = _ancestors([vertex], readers) & readers.keys()
            for member in component:
                del readers[member]
            yield component


def _may_round(node: Node) -> bool:
    parts = node.op.name.split(".")  # as in `remainder.outer` and `scipy.special.round`
    is_opaque = node.op.aliasing is Aliasing.UNKNOWN and _CONTINUOUS.isdisjoint(parts)
    return node.op.custom or is_opaque or not _ROUNDING.isdisjoint(parts)


def _is_whole(item: Any) -> bool:
    return item.dtype.kind in "biu" if type(item) is Value else type_of(item) in (bool, int)


class _Flow:
    """Where each float comes from, and which are `tested`: rounded, or compared for equality.

    A vertex is a node, a Value, a symbol, or a buffer with the number of writes that it has had.
    """

    def __init__(self, program: Program) -> None:
        self.sources: dict[Hashable, list[Hashable]] = defaultdict(list)
        self.tested: list[Hashable] = []
        self.has_loops = False
        self._writes: Counter[Buffer] = Counter()
        self._spreads: set[Any] = set()
        self._scanned: set[Expr] = set()
        self._visit(program.nodes)
        self._scan(leaves(program.result))

    def _floats(self, operands: Iterable[Any]) -> list[Hashable]:
        """The vertices that these operands stand for at this point."""
        found: list[Hashable] = []
        for operand in operands:
            if type(operand) is Value and not _is_whole(operand):
                found += [operand, *((buffer, self._writes[buffer]) for buffer in operand.buffers)]
            elif is_expr(operand) and not _is_whole(operand):
                found += [symbol for symbol in symbols_in([operand]) if not _is_whole(symbol)]
        return found

    def _write(self, buffer: Buffer, *sources: Hashable) -> Hashable:
        self._writes[buffer] = count = self._writes[buffer] + 1
        self.sources[buffer, count] += [(buffer, count - 1), *sources]
        return buffer, count

    def _visit(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            operands = node.operands()
            self._scan(operands)
            if node.op.name in _TESTED_OPERANDS:
                self.tested += self._floats(operands[_TESTED_OPERANDS[node.op.name]])
            if node.regions:
                self._visit_regions(node)
            else:
                self._visit_call(node, operands[node.op.name.endswith("_like") :])

    def _visit_call(self, node: Node, operands: list[Any]) -> None:
        name, made = node.op.name, node.defines()
        self.sources[node] = floats = self._floats(operands)
        if node.op.effect:  # What goes into any list may come out of any.
            self.sources[_LISTS] += floats
            floats += [_LISTS] * (node.op in (lists.ITEM, lists.OF_WHOLE))
        results = [item for item in (*made, *node.writes) if item not in node.sizes]
        only_picks = name == "wait" or (node.op.observes and len(node.args) < 4)
        rounds = name not in _TOLERANT and not only_picks and any(map(_is_whole, results))
        if rounds or _may_round(node) or (name in _ORDERINGS and self._is_spread_and_zero(operands)):
            self.tested += floats
        keeps_the_sign = name in _KEEP_THE_SIGN or node.aliasing is Aliasing.VIEW
        if name in _SPREADS or (keeps_the_sign and any(map(self._is_spread, operands[:1]))):
            self._spreads.update(made)
        self.sources.update((item, [node]) for item in made)
        for buffer in (buffer for target in node.writes for buffer in target.buffers):
            self._write(buffer, node)

    def _visit_regions(self, node: Node) -> None:
        is_loop = node.op.repeats
        self.has_loops |= is_loop
        starts, returned, variables = carries_of(node) if is_loop else ([], [], [])
        self._assign(variables, starts)
        outer = {buffer: self._write(buffer) for value in node.reads() for buffer in value.buffers}
        for region in node.regions:
            self._visit(region.nodes)
            self._scan(region.results)
            if node.op is effects.FORK:
                self.sources[node.results] += self._floats(region.results)
            elif not is_loop:
                self._assign([node.results], region.results)
            elif region is not node.regions[-1]:
                self.tested += self._floats(region.results)
        self._assign(variables, returned)
        for buffer, on_entry in outer.items() if is_loop else ():
            self.sources[on_entry].append((buffer, self._writes[buffer]))

    def _assign(self, groups: Sequence[Sequence[Any]], operands: Sequence[Any]) -> None:
        for variables in groups:
            for variable, operand in zip(variables, operands, strict=True):
                self.sources[variable] += self._floats([operand])

    def _is_spread(self, operand: Any) -> bool:
        return (type(operand) is Value or is_expr(operand)) and operand in self._spreads

    def _is_spread_and_zero(self, operands: Sequence[Any]) -> bool:
        is_zero = any(isinstance(number, int | float) and number == 0 for number in map(plain, operands))
        return is_zero and any(map(self._is_spread, operands))

    def _scan(self, operands: Iterable[Any]) -> None:
        """Note what Python's own arithmetic among these rounds or tests."""
        for expr in filter(is_expr, operands):
            for part in postorder(expr, self._scanned):
                self._scanned.add(part)
                rounds = _is_whole(part) and not isinstance(part, _TOLERANT_SCALARS)
                if rounds or isinstance(part, _ROUNDING_SCALARS) or self._is_spread_and_zero(part.args):
                    self.tested += self._floats(part.args)
