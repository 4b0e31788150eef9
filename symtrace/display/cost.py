"""Cost: what `graph.cost()` returns, and its text."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from symtrace.analysis.cost.accounting import accounts_of
from symtrace.analysis.cost.counts import Count, formula, total_of
from symtrace.display.notation import Notation
from symtrace.display.wording import clipped, quantity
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


class Figure(NamedTuple):
    formula: str
    amount: str = ""  # at the traced sizes, unless the formula says no more

    def __str__(self) -> str:
        """For a table that has no room for both."""
        return (
            self.amount + " + uncounted" * self.formula.endswith("uncounted") if self.amount else self.formula
        )


class Table(NamedTuple):
    """A cost in words and short formulas, for the text and the HTML to lay out."""

    totals: list[tuple[str, Figure]]
    lines: list[tuple[Line, Figure, Figure]]  # FLOPs and bytes moved, the costliest first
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
        uncounted = {line for _, line, _ in self.not_counted}

        def figure(count: Count, unit: str, brief: bool = True, is_partial: bool = False) -> Figure:
            text, amount = notation.text(count, brief), notation.amount(count)
            if is_partial and not count:
                return Figure("not counted")
            more = " + uncounted" * is_partial
            return Figure(text + more, "" if amount is None or text == "0" else quantity(amount, unit))

        def rank(item: tuple[Line, LineCost]) -> tuple[bool, Any]:
            return item[0] in uncounted, notation.weight(item[1]._flops) + notation.weight(
                item[1]._bytes_moved
            )

        return Table(
            [
                (label, figure(count, "B" * (label != "FLOPs"), False, label == "FLOPs" and bool(uncounted)))
                for label, count in totals.items()
            ],
            [
                (line, figure(part._flops, "", is_partial=line in uncounted), figure(part._bytes_moved, "B"))
                for line, part in sorted(self.by_line.items(), key=rank, reverse=True)
            ],
            notation.legend,
        )

    @property
    def _order(self) -> str:
        is_known = all(figure.amount or figure.formula == "0" for _, figure in self._table.totals[1:])
        return "the costliest first" if is_known else "the fastest growing first"

    def __str__(self) -> str:
        totals, lines, legend = self._table
        text = [f"cost of {self._name}()", *_aligned([(label, figure.formula) for label, figure in totals])]
        if amounts := [(label, figure.amount) for label, figure in totals if figure.amount]:
            text += ["at the traced sizes", *_aligned(amounts)]
        if legend:
            text += ["where", *_aligned(legend)]
        if lines:
            rows = [(str(line), str(flops), str(moved), _source(line)) for line, flops, moved in lines]
            text += [f"by line, {self._order}", *_aligned([("", "FLOPs", "bytes moved", ""), *rows])]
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
