"""Adds up the cost of a program's nodes, line by line and through its regions."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from symtrace.analysis.cost.calls import Call, bytes_moved_by
from symtrace.analysis.cost.counts import ONCE, Count, Sizes, add_to, total_of
from symtrace.analysis.cost.flops import flops_of, flops_of_pieces, rule_for
from symtrace.analysis.cost.memory import Peak, Views, made_inside, peaks_of
from symtrace.analysis.cost.sums import Iterations
from symtrace.core import effects
from symtrace.ir.program import Node, Program, Region, Value, walk
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.recorder import Line
from symtrace.symbolic.expressions import Expr, is_expr, symbol
from symtrace.symbolic.intervals import Interval
from symtrace.symbolic.polynomials import Monomial, times
from symtrace.transforms.decomposition import expansions

ByLine: TypeAlias = dict[Line, dict[Monomial, Any]]


class NotCounted(NamedTuple):
    """An op with no rule for its FLOPs, and how many nodes of it a line has."""

    op: str
    line: Line
    count: int  # type: ignore[assignment]


class Accounts(NamedTuple):
    by_line: dict[Line, tuple[Count, Count]]  # FLOPs and bytes moved
    peak_bytes: Count
    not_counted: list[NotCounted]
    unknowns: dict[Expr, Line]  # the symbols that only a run can tell


@dataclass
class _Bill:
    flops: ByLine = field(default_factory=lambda: defaultdict(dict))
    bytes_moved: ByLine = field(default_factory=lambda: defaultdict(dict))
    peaks: list[Count] = field(default_factory=list)  # the largest of these

    def add(self, other: "_Bill", repeated: Callable[[Count], Count] = lambda count: count) -> None:
        for own, added in ((self.flops, other.flops), (self.bytes_moved, other.bytes_moved)):
            for line, count in added.items():
                add_to(own[line], repeated(count))


def accounts_of(program: Program) -> Accounts:
    """The cost of the program as it is written, with nothing fused."""
    accountant = _Accountant(program)
    sizes = Sizes(accountant.facts)
    bill = accountant.bill(program.nodes, (), leaves(program.result), sizes)
    constants = [node.results for node in walk(program.nodes) if node.op is CONSTANT]
    inputs = total_of(map(sizes.bytes, [*program.inputs, *constants]))
    lines = {node.line: (bill.flops[node.line], bill.bytes_moved[node.line]) for node in walk(program.nodes)}
    return Accounts(
        {line: counts for line, counts in lines.items() if any(counts)},
        total_of([inputs, sizes.largest(bill.peaks)]),
        [NotCounted(name, line, count) for (name, line), count in accountant.not_counted.items()],
        accountant.unknowns,
    )


class _Accountant:
    def __init__(self, program: Program) -> None:
        self.views = Views(program)
        self._pieces = expansions(program, lambda node: rule_for(node.op) is not None)
        self.not_counted: Counter[tuple[str, Line]] = Counter()
        self.unknowns: dict[Expr, Line] = {}  # the symbols that only a run can tell
        self.facts = program.facts.copy()
        self._iterations: dict[Node, Expr] = {}
        taken = {known.name for known in program.symbols}
        numbered = (f"turns_{number}" for number in itertools.count(2))
        names = (name for name in itertools.chain(["turns"], numbered) if name not in taken)
        for node in walk(program.nodes):
            counted = [*node.sizes, *(size for region in node.regions for size in region.sizes)]
            if node.op is effects.WHILE_LOOP:
                self._iterations[node] = symbol(next(names), int)
                counted.append(self._iterations[node])
            for size in counted:
                self.facts.ranges.setdefault(size, Interval(0, None))
            bound = [*counted, *node.defines(), *(p for region in node.regions for p in region.parameters)]
            self.unknowns.update(dict.fromkeys(filter(is_expr, bound), node.line))

    def bill(self, nodes: Sequence[Node], given: Iterable[Value], kept: Iterable[Any], sizes: Sizes) -> _Bill:
        bill, scratch = _Bill(), {}
        for node in nodes:
            if node.regions:
                inner = self._of_regions(node, sizes)
                bill.add(inner)
                scratch[node] = inner.peaks
            elif not self.views.gives_view(node):
                call = Call(node, sizes)
                flops = flops_of_pieces(call, self._pieces[node]) if node in self._pieces else flops_of(call)
                if flops is None:
                    self.not_counted[node.op.name, node.line] += 1
                else:
                    add_to(bill.flops[node.line], flops)
                add_to(bill.bytes_moved[node.line], bytes_moved_by(call))
        bill.peaks = peaks_of(nodes, given, kept, scratch, self.views, sizes)
        return bill

    def _of_body(self, region: Region, node: Node, sizes: Sizes) -> _Bill:
        """A carried array that the body replaces is live beside the one that the loop started with."""
        return self.bill(region.nodes, made_inside(region.parameters, node), region.results, sizes)

    def _of_regions(self, node: Node, sizes: Sizes) -> _Bill:
        bill, peak = _Bill(), Peak(sizes)
        if node.op is effects.FORI_LOOP:
            (body,) = node.regions
            iterations = Iterations(body.parameters[0], node.args[0], node.args[1], node.args[2], sizes)
            one_iteration = self._of_body(body, node, iterations.inside)
            bill.add(one_iteration, iterations.total)
            amounts = [extreme for amount in one_iteration.peaks for extreme in iterations.extremes(amount)]
        else:
            parts = [self._of_body(region, node, sizes) for region in node.regions]
            amounts = [amount for part in parts for amount in part.peaks]
            if node.op is effects.WHILE_LOOP:
                count = {(self._iterations[node],): 1}
                bill.add(parts[0], lambda test: times(test, total_of([count, ONCE])))
                bill.add(parts[1], lambda body: times(body, count))
            elif node.op in effects.BRANCHES:
                bill.flops = _larger([part.flops for part in parts], node.line, sizes)
                bill.bytes_moved = _larger([part.bytes_moved for part in parts], node.line, sizes)
            else:
                for part in parts:
                    bill.add(part)
        for amount in amounts:
            peak.consider(amount)
        bill.peaks = peak.candidates()
        return bill


def _larger(branches: Sequence[ByLine], line: Line, sizes: Sizes) -> ByLine:
    """The lines of the larger branch. If the sizes decide which that is, the maximum goes to `line`."""
    totals = [total_of(branch.values()) for branch in branches]
    for branch, total in zip(branches, totals, strict=True):
        if all(sizes.covers(total, other) for other in totals):
            return branch
    return {line: dict(sizes.largest(totals))}
