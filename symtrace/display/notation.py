"""Counts as short formulas: short names, the leading terms first, and the tail of a long one left out."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from symtrace.analysis.cost.counts import Count, denominator_of, scaled, total_of
from symtrace.display.wording import LIST_POSITION
from symtrace.recorder import Line
from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import NO_VALUE, Expr, evaluate, symbols_of
from symtrace.symbolic.polynomials import Monomial, polynomial
from symtrace.symbolic.printing import Precedence, Text, abridged, render_part

_WIDTH, _BRIEF_WIDTH = 84, 26  # no term starts beyond these
_MAX_NAME = 8
_MAX_CHOICES = 3
_MIN_FAMILY = 3
_LETTERS = "nmkpqrstuvwabcdefgh"


class _Term(NamedTuple):
    scale: Any
    atoms: Monomial
    summed: Monomial  # factors that stand for their sum over every position of a list
    value: Any  # at the traced sizes


class Notation:
    """Writes a set of counts with the same names. Symbols get theirs as they are first written."""

    def __init__(
        self, counts: Sequence[Count], unknowns: Mapping[Expr, Line], hints: Mapping[Expr, Any]
    ) -> None:
        self._unknowns, self._hints = unknowns, dict(hints)
        atoms = {atom for count in counts for atoms in count for atom in atoms}
        symbols = {symbol for atom in atoms for symbol in symbols_of(atom)}
        taken = {symbol.name for symbol in symbols}
        numbered = (f"n{number}" for number in itertools.count(1))
        self._unused = (name for name in itertools.chain(_LETTERS, numbered) if name not in taken)
        self._names: dict[Any, str] = {}
        self.legend: list[tuple[str, str]] = []  # what the names written so far stand for
        self._maxima = 0
        self._families: defaultdict[str, set[str]] = defaultdict(set)  # a name with `[i]`, to each i
        for symbol in symbols:
            family, position = _family_of(symbol)
            self._families[family].add(position)

    def text(self, count: Count, brief: bool = False) -> str:
        return self._sum(count, _BRIEF_WIDTH if brief else _WIDTH)

    def amount(self, count: Count) -> Any:
        """At the traced sizes, or None if they do not settle it."""
        try:
            return sum(
                scale * math.prod(evaluate(a, self._hints) for a in atoms) for atoms, scale in count.items()
            )
        except NO_VALUE:
            return None

    def weight(self, count: Count) -> Any:
        """For ranking: the amount, with a guess for each size that is unknown."""
        return sum(scale * self._value(atoms) for atoms, scale in count.items())

    def _sum(self, count: Count, width: int, general: bool = False) -> str:
        """With `general`, each member of a family is written as the i-th."""
        denominator, text = denominator_of(count), ""
        terms = self._collected(scaled(count, denominator))
        terms.sort(key=lambda t: (_degree(*t.atoms, *t.summed), t.scale > 0, t.value))
        for scale, atoms, summed, _ in reversed(terms):
            if len(text) > width:
                text += " + ..."
                break
            factors = [str(abs(scale))] if abs(scale) != 1 or not (atoms or summed) else []
            factors += self._factors(atoms, general)
            if summed:
                inner = " ".join(self._factors(summed, general=True))
                factors.append(f"sum{inner}" if len(summed) == 1 and inner[0] == "(" else f"sum({inner})")
            text += (" - " if text else "-") if scale < 0 else " + " if text else ""
            text += " ".join(factors)
        if denominator > 1:
            return f"({text})/{denominator}" if len(terms) > 1 else f"{text}/{denominator}"
        return text or "0"

    def _collected(self, count: Count) -> list[_Term]:
        """A term that every member of a family has, as the layers of a model do, is written once."""
        alike: defaultdict[Any, list[_Term]] = defaultdict(list)
        for atoms, scale in count.items():
            own = tuple(atom for atom in atoms if self._members(atom))
            shared = tuple(atom for atom in atoms if atom not in own)
            members = [member for atom in own for member in self._members(atom)]
            key: Any = atoms
            if len({position for _, position in members}) == 1:
                patterns = sorted(abridged(atom, _as_pattern, "...")[0] for atom in own)
                key = scale, frozenset(Counter(shared).items()), *patterns
            alike[key].append(_Term(scale, shared, own, abs(scale) * self._value(atoms)))
        terms = []
        for group in alike.values():
            if len(group) > 1 and len(group) == len(self._families[self._members(group[0].summed[0])[0][0]]):
                terms.append(group[0]._replace(value=sum(term.value for term in group)))
            else:
                terms += [term._replace(atoms=term.atoms + term.summed, summed=()) for term in group]
        return terms

    def _members(self, atom: Expr) -> list[tuple[str, str]]:
        """The family and position of each of its symbols that has one."""
        found = () if _is_long(atom) else map(_family_of, symbols_of(atom))
        return sorted(member for member in found if len(self._families[member[0]]) >= _MIN_FAMILY)

    def _value(self, atoms: Monomial) -> Any:
        value = 1
        for atom in atoms:
            try:
                value *= evaluate(atom, self._hints)
            except NO_VALUE:
                value *= self._value_with_guesses(atom)
        return value

    def _value_with_guesses(self, atom: Expr) -> Any:
        """Only the order of the terms depends on it."""
        if not isinstance(atom, op.Max) and not (atom.is_Add or atom.is_Mul or atom.is_Pow):
            return 1000
        parts = atom.args if isinstance(atom, op.Max) else (atom,)
        return max(sum(s * self._value(atoms) for atoms, s in polynomial(part).items()) for part in parts)

    def _factors(self, atoms: Monomial, general: bool) -> list[str]:
        def part(expr: Expr, render: Callable[[Expr], Text]) -> Text:
            if expr.is_Symbol:
                return self._symbol(expr, general), Precedence.ATOM
            if _is_long(expr):
                return self._maximum(expr), Precedence.ATOM
            if isinstance(expr, op.BitLength):
                size = total_of([polynomial(expr.args[0]), {(): 1}])
                return f"log2({self._sum(size, _WIDTH, general)})", Precedence.ATOM
            if expr.is_Add or expr.is_Mul or expr.is_Pow:
                precedence = Precedence.SUM if expr.is_Add else Precedence.PRODUCT
                return self._sum(polynomial(expr), _WIDTH, general), precedence
            return render_part(expr, render)

        factors = []
        for atom, power in sorted(Counter(atoms).items(), key=lambda item: _order(item[0])):
            text, precedence = abridged(atom, part, "...")
            text = text if precedence == Precedence.ATOM or text.startswith("sum(") else f"({text})"
            factors.append(f"{text}^{power}" if power > 1 else text)
        return factors

    def _maximum(self, atom: Expr) -> str:
        """A long maximum gets a name, and rows of its own for the choices largest at the traced sizes."""
        if atom not in self._names:
            self._maxima += 1
            name = self._names[atom] = f"most{self._maxima if self._maxima > 1 else ''}"
            choices = sorted(_choices(atom), key=lambda choice: self._value((choice,)), reverse=True)
            rows = [self._sum(polynomial(choice), _WIDTH - 16) for choice in choices[:_MAX_CHOICES]]
            rows += [f"{len(choices) - len(rows):,} more"] if len(choices) > len(rows) else []
            self.legend.append((name, f"the largest of  {rows[0]}"))
            self.legend += [("", f"           and  {row}") for row in rows[1:]]
        return self._names[atom]

    def _symbol(self, symbol: Expr, general: bool) -> str:
        own = str(symbol.name) if symbol.name.isidentifier() and len(symbol.name) <= _MAX_NAME else None
        if symbol in self._unknowns:
            meaning = f"known at run time, from {self._unknowns[symbol]}"
            return self._named(symbol, meaning if own else f"{symbol.name}, {meaning}", own)
        for family, position in self._members(symbol):
            meaning = f"{family}, for {len(self._families[family])} values of i"
            return f"{self._named(family, meaning, index='[i]')}[{'i' if general else position}]"
        return own or self._named(symbol, symbol.name)

    def _named(self, key: Any, meaning: str, name: str | None = None, index: str = "") -> str:
        if key not in self._names:
            self._names[key] = name or next(self._unused)
            self.legend.append((self._names[key] + index, meaning))
        return self._names[key]


def _family_of(symbol: Expr) -> tuple[str, str]:
    found = LIST_POSITION.search(symbol.name)
    return (LIST_POSITION.sub("[i]", symbol.name, count=1), found[1]) if found else (symbol.name, "")


def _as_pattern(expr: Expr, render: Callable[[Expr], Text]) -> Text:
    return (_family_of(expr)[0], Precedence.ATOM) if expr.is_Symbol else render_part(expr, render)


def _is_long(expr: Expr) -> bool:
    return isinstance(expr, op.Max) and any(
        isinstance(choice, op.Max) or len(polynomial(choice)) > 2 for choice in expr.args
    )


def _order(atom: Expr) -> tuple[bool, str]:
    return (False, atom.name) if atom.is_Symbol else (True, type(atom).__name__)


def _degree(*atoms: Expr) -> int:
    degree = 0
    for atom in atoms:
        if isinstance(atom, (op.Max, op.Min, op.FloorDiv)):
            degree += max((_degree(*term) for part in atom.args for term in polynomial(part)), default=0)
        else:
            degree += 1
    return degree


def _choices(expr: Expr) -> Iterator[Expr]:
    if isinstance(expr, op.Max):
        for operand in expr.args:
            yield from _choices(operand)
    else:
        yield expr
