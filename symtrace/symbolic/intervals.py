"""Ranges of integers, and the arithmetic on them. A bound is an exact int, or None for no bound."""

from typing import NamedTuple


class Interval(NamedTuple):
    low: int | None = None
    high: int | None = None

    def at_least(self, bound: int) -> bool:
        return self.low is not None and self.low >= bound

    def at_most(self, bound: int) -> bool:
        return self.high is not None and self.high <= bound

    def within(self, low: int, high: int) -> bool:
        return self.at_least(low) and self.at_most(high)

    def meet(self, other: "Interval") -> "Interval":
        """The values in both."""
        lows = [low for low in (self.low, other.low) if low is not None]
        highs = [high for high in (self.high, other.high) if high is not None]
        return Interval(max(lows, default=None), min(highs, default=None))

    def hull(self, other: "Interval") -> "Interval":
        """A range that holds both."""
        return Interval(
            None if self.low is None or other.low is None else min(self.low, other.low),
            None if self.high is None or other.high is None else max(self.high, other.high),
        )

    def widened(self, bits: int) -> "Interval":
        """Without any bound longer than `bits`, which repeated squaring would make costly."""
        return Interval(*(None if bound is None or bound.bit_length() > bits else bound for bound in self))

    def plus(self, other: "Interval") -> "Interval":
        return Interval(
            None if self.low is None or other.low is None else self.low + other.low,
            None if self.high is None or other.high is None else self.high + other.high,
        )

    def scaled(self, factor: int) -> "Interval":
        if factor == 0:
            return Interval(0, 0)
        low, high = (None if bound is None else bound * factor for bound in self)
        return Interval(low, high) if factor > 0 else Interval(high, low)

    def times(self, other: "Interval") -> "Interval":
        if other.low is not None and other.high is not None:
            return self.scaled(other.low).hull(self.scaled(other.high))
        if self.low is not None and self.high is not None:
            return other.times(self)
        if self.at_most(0):
            return self.scaled(-1).times(other).scaled(-1)
        if other.at_most(0):
            return other.times(self)
        if self.low is not None and other.low is not None and min(self.low, other.low) >= 0:
            return Interval(self.low * other.low, None)
        return Interval()

    def minimum(self, other: "Interval") -> "Interval":
        return Interval(self.hull(other).low, self.meet(other).high)

    def maximum(self, other: "Interval") -> "Interval":
        return Interval(self.meet(other).low, self.hull(other).high)

    def magnitude(self) -> "Interval":
        return self.maximum(self.scaled(-1)).meet(Interval(0, None))

    def floor_divided(self, divisor: "Interval") -> "Interval":
        """The range of `a // b` wherever it is defined, so a divisor of zero does not count."""
        if divisor.low is not None and divisor.low >= 0:
            least = max(divisor.low, 1)
            most = None if divisor.high is None else max(divisor.high, 1)
            low, high = self
            if low is not None:
                low = low // least if low < 0 else 0 if most is None else low // most
            if high is not None:
                high = high // least if high >= 0 else -1 if most is None else high // most
            return Interval(low, high)
        return self.scaled(-1).floor_divided(divisor.scaled(-1)) if divisor.at_most(0) else Interval()

    def remainder(self, divisor: "Interval") -> "Interval":
        """The range of `a % b` wherever it is defined: it has the divisor's sign, and is smaller."""
        bounds = Interval(
            None if divisor.low is None else min(divisor.low + 1, 0),
            None if divisor.high is None else max(divisor.high - 1, 0),
        )
        return bounds.meet(Interval(None, self.high)) if self.at_least(0) else bounds
