"""Shows that a set of integer inequalities has no solution, by Fourier-Motzkin elimination.

Each inequality is a polynomial `p`, read as `p >= 0`. Its monomials are taken for independent
integer unknowns, which can only add solutions: "no solution" is always right.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeAlias

from symtrace.symbolic.polynomials import Monomial, Polynomial

_MAX_ROWS = 120
_ROWS_TO_START = 12  # what an elimination costs besides its rows

_Terms: TypeAlias = tuple[tuple[int, int], ...]  # numbered unknowns in order, with their coefficients
_Row: TypeAlias = tuple[_Terms, int]


class Search:
    """One attempt at a proof. Its work is counted in rows, not in time, so that it always ends alike."""

    def __init__(self, allowance: int) -> None:
        self.allowance, self.rows = allowance, 0


def is_unsolvable(inequalities: Iterable[Polynomial], search: Search) -> bool:
    """True only if no integers satisfy them all. False also means "not found quickly"."""
    numbers: dict[Monomial, int] = {}
    rows = []
    for inequality in inequalities:
        terms = [(numbers.setdefault(atoms, len(numbers)), k) for atoms, k in inequality.items() if atoms]
        rows.append((tuple(terms), inequality.get((), 0)))
    answer, work = _eliminate(tuple(rows))
    search.rows += work + _ROWS_TO_START
    return answer


@lru_cache(maxsize=512)  # each pass over a loop asks the same, under other names
def _eliminate(rows: tuple[_Row, ...]) -> tuple[bool, int]:
    system, work = _System(), len(rows)
    if not all(system.add(dict(terms), offset) for terms, offset in rows):
        return True, work
    while system.offsets:
        lower, upper = system.take_rows_of_cheapest_unknown()
        if len(system.offsets) + len(lower) * len(upper) > _MAX_ROWS:
            break
        work += len(lower) * len(upper)
        for low_scale, low, low_offset in lower:
            for high_scale, high, high_offset in upper:
                row = {unknown: scale * high_scale for unknown, scale in low}
                for unknown, scale in high:
                    row[unknown] = row.get(unknown, 0) + scale * low_scale
                if not system.add(row, low_offset * high_scale + high_offset * low_scale):
                    return True, work
    return False, work


class _System:
    """Rows `terms + offset >= 0`: the tightest of each direction, indexed by unknown."""

    def __init__(self) -> None:
        self.offsets: dict[_Terms, int] = {}
        self._lower: dict[int, dict[_Terms, int]] = {}  # the rows that bound an unknown from below
        self._upper: dict[int, dict[_Terms, int]] = {}
        self._costs: dict[int, tuple[bool, int]] = {}
        self._changed: set[int] = set()

    def add(self, row: dict[int, int], offset: int) -> bool:
        """False if the row is plainly false."""
        common = math.gcd(*row.values())
        if not common:
            return offset >= 0
        # Over the integers, g * s + c >= 0 is s + c // g >= 0.
        terms = tuple(sorted([(unknown, scale // common) for unknown, scale in row.items() if scale]))
        offset //= common
        if terms not in self.offsets:
            for unknown, scale in terms:
                (self._lower if scale > 0 else self._upper).setdefault(unknown, {})[terms] = abs(scale)
                self._changed.add(unknown)
        self.offsets[terms] = min(offset, self.offsets.get(terms, offset))
        return True

    def take_rows_of_cheapest_unknown(self) -> list[list[tuple[int, _Terms, int]]]:
        """Remove its lower and its upper bounds, and give each with the size of its coefficient."""
        self._costs.update({unknown: self._cost(unknown) for unknown in self._changed})
        self._changed.clear()
        chosen = min(self._costs, key=self._costs.__getitem__)
        del self._costs[chosen]
        bounds = [
            [(size, terms, self.offsets.pop(terms)) for terms, size in side.pop(chosen, {}).items()]
            for side in (self._lower, self._upper)
        ]
        for _, terms, _ in bounds[0] + bounds[1]:
            for unknown, scale in terms:
                if unknown != chosen:
                    del (self._lower if scale > 0 else self._upper)[unknown][terms]
                    self._changed.add(unknown)
        return bounds

    def _cost(self, unknown: int) -> tuple[bool, int]:
        """Unit coefficients go first, since eliminating those loses nothing about divisibility."""
        lower, upper = self._lower.get(unknown), self._upper.get(unknown)
        if not lower or not upper:
            return False, 0
        return max(*lower.values(), *upper.values()) > 1, len(lower) * len(upper)
