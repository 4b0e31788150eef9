"""Cost: what `graph.cost()` returns, and its text."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from symtrace.analysis.cost.accounting import accounts_of
from symtrace.analysis.cost.counts import Count, formula, total_of
from symtrace.display.notation import Notation
from symtrace.display.wording import clipped
from symtrace.ir.program import Program
from symtrace.recorder import Line
from symtrace.symbolic.expressions import Expr

_MAX_ROWS = 40


class LineCost:
    """What the nodes of one line cost together."""

    def __init__(self, flops: Count, bytes_moved: Count) -> None:
        self._flops, self._bytes_moved = flops, bytes_moved

    @cached_property
    def flops(self) -> Expr:
        return formula(self._flops)

    @cached_property
    def bytes_moved(self) -> Expr:
        return formula(self._bytes_moved)

    def __repr__(self) -> str:
        return f"LineCost(flops={self.flops}, bytes_moved={self.bytes_moved})"


class Table(NamedTuple):
    """A cost in words and short formulas, for the text and the HTML to lay out."""

    totals: list[tuple[str, str]]  # what is counted, and its formula
    lines: list[tuple[Line, str, str]]  # FLOPs and bytes moved
    legend: list[tuple[str, str]]  # a name in the formulas, and what it stands for


class Cost(LineCost):
    """`flops`, `bytes_moved` and `peak_bytes`, as sympy expressions in the graph's symbols."""

    def __init__(self, program: Program) -> None:
        counts, self._peak_bytes, self.not_counted, self._unknowns = accounts_of(program)
        super().__init__(*(total_of(pair[place] for pair in counts.values()) for place in range(2)))
        self.by_line = {line: LineCost(*pair) for line, pair in counts.items()}
        self._name, self._hints = program.name, program.facts.example

    @cached_property
    def peak_bytes(self) -> Expr:
        """The most memory in use at once, the inputs included."""
        return formula(self._peak_bytes)

    @cached_property
    def _table(self) -> Table:
        totals = {"FLOPs": self._flops, "bytes moved": self._bytes_moved, "peak bytes": self._peak_bytes}
        by_line = [count for part in self.by_line.values() for count in (part._flops, part._bytes_moved)]
        notation = Notation([*totals.values(), *by_line], self._unknowns, self._hints)
        return Table(
            [(label, notation.text(count)) for label, count in totals.items()],
            [
                (line, notation.text(part._flops, brief=True), notation.text(part._bytes_moved, brief=True))
                for line, part in self.by_line.items()
            ],
            notation.legend,
        )

    def __str__(self) -> str:
        totals, lines, legend = self._table
        text = [f"cost of {self._name}()", *_aligned(totals)]
        if legend:
            text += ["where", *_aligned(legend)]
        if lines:
            rows = [(str(line), flops, moved, _source(line)) for line, flops, moved in lines]
            text += ["by line", *_aligned([("", "FLOPs", "bytes moved", ""), *rows])]
        if self.not_counted:
            rows = [(str(line), op, f"x{count}", _source(line)) for op, line, count in self.not_counted]
            text += ["FLOPs not counted", *_aligned(rows)]
        return "\n".join(text)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from symtrace.display.inspector.cost import cost_view

        return cost_view(self)


def _source(line: Line) -> str:
    return clipped(line.source().strip(), 48)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    shown = rows[:_MAX_ROWS]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    text = [("  " + "   ".join(map(str.ljust, row, widths))).rstrip() for row in shown]
    return text + ([f"  and {len(rows) - len(shown):,} more"] if len(rows) > len(shown) else [])
