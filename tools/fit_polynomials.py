"""Fit the polynomials of the vector math functions, and write their coefficient file.

    python tools/fit_polynomials.py

Each is the polynomial of lowest degree whose minimax error, as a share of the final result, is within
its tolerance. The Remez exchange algorithm finds it, on a grid and in high precision.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[1] / "symtrace/backends/native/vectormath/coefficients.py"
GRID_POINTS = 600
mp.mp.dps = 80


@dataclass(frozen=True)
class Fit:
    """P is near `target` on `interval`. An error in P, times `weight`, is the result's relative error."""

    name: str
    identity: str
    target: Callable[[mp.mpf], mp.mpf]
    weight: Callable[[mp.mpf], mp.mpf]
    interval: tuple[float, float]
    tolerance: float


def odd_series(name: str, function: Callable[[mp.mpf], mp.mpf], limit: float, tolerance: float) -> Fit:
    return Fit(
        name,
        f"{name.lower()}(r) = r + r^3 P(r^2)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        (0, limit**2),
        tolerance,
    )


def fits(bits: int) -> Iterator[Fit]:
    unit = 2.0 ** -{32: 24, 64: 53}[bits]  # A relative error of this size is at most 1 ULP.
    # Reduced arguments overshoot a little, because the multiple to take away is found with rounding.
    half_ln2, quarter_pi, log_limit = 0.3467, 0.795, 0.1716**2

    def log_series(z: mp.mpf) -> mp.mpf:
        return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z

    def erfc_series(t: mp.mpf) -> mp.mpf:
        u = t + 0.5
        a = 3 * u / (1 - u)
        return (mp.erfc(a) * mp.exp(a * a) * (1 + 2 * a) - 1) / u

    yield Fit(
        "EXPM1",
        "expm1(r) = r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r**2 / mp.expm1(r)),
        (-half_ln2, half_ln2),
        unit / 4,
    )
    yield Fit("LOG", "2 arctanh(s) = 2 s + s^3 P(s^2)", log_series, lambda z: z / 2, (0, log_limit), unit / 4)
    # power multiplies the logarithm's error by up to 104 in float32, and 745 in float64.
    yield Fit(
        "POWER_LOG",
        "2 arctanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2), evaluated in float64",
        lambda z: (log_series(z) - mp.mpf(2) / 3) / z,
        lambda z: z * z / 2,
        (0, log_limit),
        unit / {32: 400, 64: 3000}[bits],
    )
    yield odd_series("SIN", mp.sin, quarter_pi, unit / 4)
    yield Fit(
        "COS",
        "cos(r) = 1 + r^2 P(r^2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        (0, quarter_pi**2),
        unit / 4,
    )
    yield odd_series("ARCTAN", mp.atan, 1, unit / 3)
    yield odd_series("ARCSIN", mp.asin, 0.5, unit / 4)
    yield Fit("CBRT", "cbrt(m) = P(m), a first guess", mp.cbrt, lambda m: 1 / mp.cbrt(m), (0.7, 1.42), 2**-15)
    yield Fit(
        "ERF",
        "erfc(a) = exp(-a - a P(a))",
        lambda a: -mp.log(mp.erfc(a)) / a - 1,
        lambda a: a * (mp.erfc(a) + 16 * unit) / mp.erf(a),  # Close enough at the far end to round to 1
        (0, {32: 4, 64: 6}[bits]),
        unit / 2,
    )
    yield Fit(
        "ERFC",
        "erfc(a) exp(a^2) (1 + 2 a) = 1 + u P(u - 1/2), where u = a / (a + 3)",
        erfc_series,
        lambda t: t + 0.5,
        (-0.5, {32: 11 / 14, 64: 28 / 31}[bits] - 0.5),
        unit / 3,
    )


def chebyshev_points(low: float, high: float, size: int) -> list[mp.mpf]:
    middle, radius = (mp.mpf(high) + low) / 2, (mp.mpf(high) - low) / 2
    return [middle - radius * mp.cos(mp.pi * (index + 0.5) / size) for index in range(size)]


def remez(samples: list[tuple[mp.mpf, mp.mpf, mp.mpf]], terms: int) -> tuple[list[mp.mpf], mp.mpf]:
    """The best coefficients, lowest power first, for samples of (x, target, weight); and their error."""
    reference = [int((index + 0.6) * len(samples) / (terms + 1.3)) for index in range(terms + 1)]
    while True:
        chosen = [samples[index] for index in reference]
        rows = [[x**k for k in range(terms)] + [(-1) ** row / w] for row, (x, _, w) in enumerate(chosen)]
        *coefficients, level = mp.lu_solve(mp.matrix(rows), mp.matrix([y for _, y, _ in chosen]))
        errors = [w * (mp.polyval(coefficients[::-1], x) - y) for x, y, w in samples]
        worst = max(map(abs, errors))
        if worst <= 1.001 * abs(level):
            return coefficients, worst
        reference = alternating_peaks(errors, terms + 1)


def alternating_peaks(errors: list[mp.mpf], size: int) -> list[int]:
    runs = groupby(range(len(errors)), key=lambda index: errors[index] > 0)
    peaks = [max(run, key=lambda index: abs(errors[index])) for _, run in runs]
    while len(peaks) > size:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def shortest_polynomial(fit: Fit) -> tuple[list[mp.mpf], mp.mpf]:
    samples = [(x, fit.target(x), fit.weight(x)) for x in chebyshev_points(*fit.interval, GRID_POINTS)]
    attempts = (remez(samples, terms) for terms in count(2))
    return next(attempt for attempt in attempts if attempt[1] <= fit.tolerance)


def bits_of_two_over_pi() -> list[str]:
    with mp.workprec(1300):
        scaled = int(mp.ldexp(2 / mp.pi, 190 + 8 * 122))
    words = [f"    0x{(scaled >> 64 * index) % 2**64:016X}," for index in range(19)]
    return ["", "# 2 / pi * 2^190 * 256^122, lowest word first", "TWO_OVER_PI = (", *words, ")"]


def main() -> None:
    lines = [
        '"""Minimax polynomials by float width, lowest power first. Written by tools/fit_polynomials.py."""'
    ]
    for single, double in zip(fits(32), fits(64), strict=True):
        lines += ["", f"# {single.identity}", f"{single.name} = {{"]
        for bits, fit in (32, single), (64, double):
            coefficients, error = shortest_polynomial(fit)
            rounded = np.float32 if bits == 32 and fit.name != "POWER_LOG" else np.float64
            lines.append(f"    {bits}: (  # relative error {float(error):.1e}")
            lines += [f"        {rounded(float(coefficient))!s}," for coefficient in coefficients]
            lines.append("    ),")
        lines.append("}")
    OUTPUT.write_text("\n".join(lines + bits_of_two_over_pi()) + "\n")


if __name__ == "__main__":
    main()
