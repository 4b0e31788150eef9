"""Iterators over ranges and rows, whose count stays symbolic until Python takes an item from them."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from symtrace.capture.proxies.proxies import Proxy
from symtrace.core.operands import ArrayProxy, is_array
from symtrace.core.shapes import range_length, smaller
from symtrace.symbolic.checking import known
from symtrace.symbolic.scalars import Sym, as_index, expr_of

LONG = 32  # a loop with a constant count of up to this many iterations unrolls
_ENDLESS = 2**62
_CONTAINERS: tuple[Any, ...] = ([], (), "", "é", range(0), {}, {}.values(), {}.items())
_OF_CONTAINERS = {type(way(container)) for container in _CONTAINERS for way in (iter, reversed)}


def pinned_count(count: Any, reason: str) -> int:
    return int(count.pin(reason) if isinstance(count, Sym) else count)


def _itself(index: Any) -> Any:
    return index


class Counted:
    """Gives `item(i)` for each `i` in `range(start, stop, step)`."""

    def __init__(
        self,
        start: Any,
        stop: Any,
        step: Any,
        item: Callable[[Any], Any] = _itself,
        sources: Sequence["Counted"] = (),
    ) -> None:
        self.start, self.stop, self.step, self.item, self._sources = start, stop, step, item, sources
        self.gives_index = item is _itself
        self.reason = "loop count"
        self._iterations: Iterator[int] | None = None
        self._on_use: Callable[[], None] | None = None

    def __iter__(self) -> "Counted":
        return self

    def __next__(self) -> Any:
        if self._on_use is not None:
            self._on_use()
        if self._iterations is None:
            self._iterations = iter(range(pinned_count(self.count(), self.reason)))
        return self.at_iteration(next(self._iterations))

    def __length_hint__(self) -> int:
        if self._on_use is not None:
            self._on_use()
        return (
            operator.length_hint(self._iterations)
            if self._iterations
            else pinned_count(self.count(), self.reason)
        )

    @property
    def is_unrolled(self) -> bool:
        return self._iterations is not None

    def count(self) -> Any:
        return range_length(self.start, self.stop, self.step)

    def at_iteration(self, iteration: Any) -> Any:
        return self.item(self.start + iteration * self.step)

    def rest(self) -> "Counted":
        """Without the first item."""
        return Counted(self.start + self.step, self.stop, self.step, self.item)

    def has(self, index: Any) -> Any:
        """Whether an index that steps have led to is short of the end."""
        if known(self.step > 0) or known(self.step < 0):
            return index < self.stop if known(self.step > 0) else index > self.stop
        return ((self.step > 0) & (index < self.stop)) | ((self.step < 0) & (index > self.stop))

    def facts_of(self, index: Any) -> list[Any]:
        """What holds of every index."""
        start, stop, step = self.start, self.stop, self.step
        if known(step > 0) or (known(start <= stop) and not known(step < 0)):
            return [step > 0, index >= start, index < stop]
        return [step < 0, index <= start, index > stop] if known(step < 0) or known(start >= stop) else []

    def spend(self, on_use: Callable[[], None]) -> None:
        """A region has taken the items, so how many are left is not known."""
        self._on_use = on_use
        for source in self._sources:
            source.spend(on_use)

    def explain(self, reason: str) -> None:
        self.reason = reason
        for source in self._sources:
            source.explain(reason)


class Endless(Counted):
    """`itertools.count`, as a range that no loop lives to see the end of."""

    def __init__(self, start: Any, step: int) -> None:
        super().__init__(start, start + step * _ENDLESS, step)

    def count(self) -> int:
        return _ENDLESS

    def __length_hint__(self) -> Any:
        return NotImplemented


class Numbered(zip):  # type: ignore[type-arg]
    """Stands for an `enumerate` with a symbolic start."""


def _recipe(iterator: Any) -> Any:
    """The one way to see what is inside a `zip` or an `enumerate`."""
    return iterator.__reduce__()


def _as_counted(iterator: Any) -> Counted | None:
    if isinstance(iterator, Counted):
        return iterator if iterator._iterations is None and iterator._on_use is None else None
    if type(iterator) is enumerate:
        inner, first = _recipe(iterator)[1]
        if (source := _as_counted(inner)) is None:
            return None
        return Counted(
            0,
            source.count(),
            1,
            lambda iteration: (first + iteration, source.at_iteration(iteration)),
            [source],
        )
    if type(iterator) not in (zip, Numbered):
        return None
    _, inners, *strict = _recipe(iterator)
    sources = [found for inner in inners if (found := _as_counted(inner)) is not None]
    if not sources or len(sources) < len(inners) or _shares_a_source(sources):
        return None
    counts = [source.count() for source in sources]
    if any(strict) and not all(count == counts[0] for count in counts):
        return None
    return Counted(
        0, functools.reduce(smaller, counts), 1, lambda t: tuple(s.at_iteration(t) for s in sources), sources
    )


def _shares_a_source(sources: Sequence[Counted]) -> bool:
    found = list(sources)
    for source in found:
        found += source._sources
    return len(set(found)) < len(found)


def _of(iterable: Any) -> Counted | None:
    has_count = iterable.has_count if isinstance(iterable, Proxy) else is_array(iterable) and iterable.ndim
    return _as_counted(iter(iterable) if has_count else iterable)


def over_indices(shape: Sequence[Any], item: Callable[[tuple[Any, ...]], Any]) -> Counted:
    """Gives `item(index)` for each index of an array of this shape, in C order."""

    def at(position: Any) -> Any:
        index, sizes = [], shape
        if indices.is_unrolled:  # Or each element would take a guard of its own.
            sizes = [pinned_count(size, indices.reason) for size in shape]
        for size in sizes[:0:-1]:
            if isinstance(position, Sym) and position.env and position.env.region_depth:
                position.env.assume(expr_of(size > 0))
            index.append(position % size)
            position //= size
        index += [position] * bool(shape)
        for place, size in zip(index, shape[::-1], strict=True):
            if isinstance(place, Sym) and place.env and place.env.is_run_time(place.expr):
                place.env.assume((place >= 0).expr)
                place.env.assume((place < size).expr)
        return item(tuple(index[::-1]))

    indices = Counted(0, math.prod(shape), 1, at)
    return indices


def numbered(iterable: Any, start: Any = 0) -> Iterator[Any]:
    """`enumerate`, where a symbolic `start` stays so if the count does."""
    if not isinstance(start, (Sym, ArrayProxy)) or (source := _of(iterable)) is None:
        return enumerate(iterable, start)
    first = as_index(start)
    return Numbered(Counted(first, first + source.count(), 1), iterable)


def counted(iterable: Any) -> Counted | None:
    """The items of a loop that could be a region, since it is not over Python objects."""
    if isinstance(iterable, Proxy):
        iterable.before_loop()
    return Counted(iterable.start, iterable.stop, iterable.step) if type(iterable) is range else _of(iterable)


def short_count(items: Counted) -> int | None:
    """Their number, if it is a constant of up to LONG."""
    if not (known(items.step > 0) or known(items.step < 0)):
        return None
    count = items.count()
    bounds = (
        count.env.interval(count.env.simplify(count.expr)) if isinstance(count, Sym) and count.env else None
    )
    low, high = (count, count) if bounds is None else (bounds.low, bounds.high)
    return operator.index(low) if low is not None and low == high and operator.index(low) <= LONG else None


def unrolled(iterable: Any, reason: str) -> Any:
    """The same items, with this reason for the guard on their count."""
    if (found := _of(iterable)) is None:
        return iterable
    found.explain(reason)
    return iterable if type(iterable) in (zip, enumerate, Numbered) else found


def is_plain_iterator(iterator: Any) -> bool:
    """Whether taking an item runs none of the user's code."""
    if type(iterator) in (zip, enumerate, Numbered):
        inners = _recipe(iterator)[1]
        return all(map(is_plain_iterator, inners[:1] if type(iterator) is enumerate else inners))
    return isinstance(iterator, Counted) or type(iterator) in _OF_CONTAINERS
