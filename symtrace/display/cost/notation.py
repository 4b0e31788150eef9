"""Counts as short formulas: short names, the leading terms first, and the tail of a long one left out."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from symtrace.display.cost.counts import Count, denominator_of, scaled
from symtrace.recorder import Line
from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import NO_VALUE, Expr, evaluate, symbols_of
from symtrace.symbolic.polynomials import Monomial, polynomial
from symtrace.symbolic.printing import Precedence, Text, abridged, render_part

_WIDTH, _BRIEF_WIDTH = 88, 36
_MAX_NAME = 8
_MAX_CHOICES = 3
_LETTERS = "nmkpqrstuvwabcdefgh"


class Notation:
    """Writes a set of counts with the same names. Symbols get theirs as they are first written."""

    def __init__(
        self, counts: Sequence[Count], unknowns: Mapping[Expr, Line], hints: Mapping[Expr, Any]
    ) -> None:
        self._unknowns, self._hints = unknowns, dict(hints)
        atoms = {atom for count in counts for atoms in count for atom in atoms}
        taken = {symbol.name for atom in atoms for symbol in symbols_of(atom)}
        numbered = (f"n{number}" for number in itertools.count(1))
        self._unused = (name for name in itertools.chain(_LETTERS, numbered) if name not in taken)
        self._names: dict[Any, str] = {}
        self._legend: list[tuple[str, str]] = []

    def legend(self) -> list[tuple[str, str]]:
        """What the names written so far stand for."""
        return list(self._legend)

    def text(self, count: Count, brief: bool = False) -> str:
        return self._sum(count, _BRIEF_WIDTH if brief else _WIDTH)

    def _sum(self, count: Count, width: int) -> str:
        if (denominator := denominator_of(count)) > 1:
            inner = self._sum(scaled(count, denominator), width)
            return f"({inner})/{denominator}" if len(count) > 1 else f"{inner}/{denominator}"
        text = ""
        for atoms, scale in sorted(_collected(count).items(), key=self._weight, reverse=True):
            if len(text) > width - 12:
                return f"{text} + ..."
            factors = [
                self._factor(atom, len(atoms) == 1 == abs(scale)) + (f"^{power}" if power > 1 else "")
                for atom, power in sorted(Counter(atoms).items(), key=lambda item: _order(item[0]))
            ]
            text += (" - " if text else "-") if scale < 0 else " + " if text else ""
            text += " ".join(([str(abs(scale))] if abs(scale) != 1 or not atoms else []) + factors)
        return text or "0"

    def _weight(self, term: tuple[Monomial, Any]) -> tuple[Any, ...]:
        """By degree, then by value at the traced sizes."""
        atoms, value = term[0], abs(Fraction(term[1]))
        for atom in atoms:
            try:
                value *= sum(evaluate(part, self._hints) for part in _parts(atom))
            except NO_VALUE:
                continue
        return sum(map(_degree, atoms)), value, sorted(map(_order, atoms))

    def _factor(self, atom: Any, is_alone: bool) -> str:
        if isinstance(atom, tuple):
            return self._named(atom, f"{atom[0].name} + ... + {atom[-1].name}   ({len(atom)} sizes)")
        if isinstance(atom, op.Max) and len(choices := list(_choices(atom))) > 1:
            if max(len(polynomial(choice)) for choice in choices) > 2 or len(choices) > 2:
                return self._maximum(atom, choices)
        text, precedence = abridged(atom, self._part, "...")
        return text if precedence == Precedence.ATOM or text.startswith("sum(") else f"({text})"

    def _part(self, expr: Expr, render: Any) -> Text:
        if expr.is_Symbol:
            return self._symbol(expr), Precedence.ATOM
        if isinstance(expr, op.BitLength):
            below = polynomial(expr.args[0])
            size = {atoms: scale for atoms, scale in {**below, (): below.get((), 0) + 1}.items() if scale}
            return f"log2({self._sum(size, _WIDTH)})", Precedence.ATOM
        if expr.is_Add or expr.is_Mul or expr.is_Pow:
            return self._sum(polynomial(expr), _WIDTH), Precedence.SUM if expr.is_Add else Precedence.PRODUCT
        return render_part(expr, render)

    def _maximum(self, atom: Expr, choices: list[Expr]) -> str:
        """A long maximum gets a name, and rows of its own for the choices largest at the traced sizes."""
        if atom not in self._names:
            number = sum(isinstance(named, op.Max) for named in self._names)
            name = self._names[atom] = f"most{number + 1 if number else ''}"
            choices.sort(key=lambda choice: self._weight(((choice,), 1))[1::-1], reverse=True)
            rows = [self._sum(polynomial(choice), _WIDTH - 16) for choice in choices[:_MAX_CHOICES]]
            rows += [f"{len(choices) - len(rows):,} more"] if len(choices) > len(rows) else []
            self._legend.append((name, f"the largest of  {rows[0]}"))
            self._legend += [("", f"           and  {row}") for row in rows[1:]]
        return self._names[atom]

    def _symbol(self, symbol: Expr) -> str:
        is_short = symbol.name.isidentifier() and len(symbol.name) <= _MAX_NAME
        if symbol in self._unknowns:
            meaning = f"{symbol.name}, known at run time ({self._unknowns[symbol]})"
            return self._named(symbol, meaning, symbol.name if is_short else None)
        return symbol.name if is_short else self._named(symbol, symbol.name)

    def _named(self, key: Any, meaning: str, name: str | None = None) -> str:
        if key not in self._names:
            self._names[key] = name or next(self._unused)
            self._legend.append((self._names[key], meaning))
        return self._names[key]


def _collected(count: Count) -> Count:
    """Three or more symbols that occur alike, as the widths of layers do, become one factor: their sum."""
    uses: defaultdict[Expr, set[Any]] = defaultdict(set)
    for atoms, scale in count.items():
        for place, atom in enumerate(atoms):
            if atom.is_Symbol:
                uses[atom].add((atoms[:place] + atoms[place + 1 :], scale))
    alike: defaultdict[frozenset[Any], list[Expr]] = defaultdict(list)
    for symbol, terms in uses.items():
        alike[frozenset(terms)].append(symbol)
    collected = dict(count)
    for contexts, symbols in alike.items():
        terms_of = [atoms for atoms in collected if not set(symbols).isdisjoint(atoms)] if symbols[2:] else []
        if terms_of and len(terms_of) == len(symbols) * len(contexts):
            group = tuple(sorted(symbols, key=lambda symbol: (len(symbol.name), symbol.name)))
            for atoms in terms_of:
                scale = collected.pop(atoms)
                collected[tuple(group if atom in group else atom for atom in atoms)] = scale
    return collected


def _parts(atom: Any) -> tuple[Expr, ...]:
    return atom if isinstance(atom, tuple) else (atom,)


def _order(atom: Any) -> tuple[bool, str]:
    first = _parts(atom)[0]
    return (False, first.name) if first.is_Symbol else (True, type(first).__name__)


def _degree(atom: Any) -> int:
    if isinstance(atom, tuple) or atom.is_Symbol:
        return 1
    if isinstance(atom, (op.Max, op.Min, op.FloorDiv)):
        return max(map(_degree, atom.args))
    if atom.is_Add or atom.is_Mul or atom.is_Pow:
        return max(sum(map(_degree, atoms)) for atoms in polynomial(atom))
    return int(not atom.is_Integer)


def _choices(expr: Expr) -> Iterator[Expr]:
    if isinstance(expr, op.Max):
        for operand in expr.args:
            yield from _choices(operand)
    else:
        yield expr
