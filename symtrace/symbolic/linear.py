"""Shows that a set of integer inequalities has no solution, by Fourier-Motzkin elimination.

Each inequality is a polynomial `p`, read as `p >= 0`. Its monomials are taken for independent
integer unknowns, which can only add solutions: "no solution" is always right.
"""

import math
from collections.abc import Iterable

from symtrace.symbolic.polynomials import Monomial, Polynomial, combine

_MAX_ROWS = 120

_Rows = dict[frozenset[tuple[Monomial, int]], dict[Monomial, int]]


def is_unsolvable(inequalities: Iterable[Polynomial]) -> bool:
    """True only if no integers satisfy them all. False also means "not found quickly"."""
    rows: _Rows = {}
    if not all(_add_row(rows, inequality) for inequality in inequalities):
        return True
    while rows:
        unknown = _cheapest_unknown(rows)
        lower = [row for row in rows.values() if row.get(unknown, 0) > 0]
        upper = [row for row in rows.values() if row.get(unknown, 0) < 0]
        rows = {key: row for key, row in rows.items() if unknown not in row}
        if len(rows) + len(lower) * len(upper) > _MAX_ROWS:
            return False
        for low in lower:
            for high in upper:
                if not _add_row(rows, combine(combine({}, low, -high[unknown]), high, low[unknown])):
                    return True
    return False


def _add_row(rows: _Rows, inequality: Polynomial) -> bool:
    """Keep the tightest row of each direction. False if the inequality is plainly false."""
    offset = inequality.get((), 0)
    row = {unknown: scale for unknown, scale in inequality.items() if unknown}
    if not row:
        return offset >= 0
    # Over the integers, g * s + c >= 0 is s + c // g >= 0.
    common = math.gcd(*row.values())
    if common > 1:
        row = {unknown: scale // common for unknown, scale in row.items()}
        offset //= common
    key = frozenset(row.items())
    if key not in rows or offset < rows[key][()]:
        rows[key] = {**row, (): offset}
    return True


def _cheapest_unknown(rows: _Rows) -> Monomial:
    """Unit coefficients go first, since eliminating those loses nothing about divisibility."""
    counts: dict[Monomial, list[int]] = {}
    for key in rows:
        for unknown, scale in rows[key].items():
            if unknown:
                count = counts.setdefault(unknown, [0, 0, 0])
                count[scale < 0] += 1
                count[2] |= abs(scale) > 1
    return min(counts, key=lambda u: (counts[u][2] and counts[u][0] * counts[u][1] > 0, counts[u][0] * counts[u][1]))
