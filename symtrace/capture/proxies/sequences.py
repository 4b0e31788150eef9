"""Lists and ranges whose length stays symbolic until Python walks through them."""

import operator
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from typing import Any

import numpy as np

from symtrace import recorder
from symtrace.capture.proxies.iterators import LONG, Counted, pinned_count
from symtrace.capture.proxies.proxies import Proxy, as_python, forwarded
from symtrace.core.effects import APPEND
from symtrace.core.shapes import range_length
from symtrace.core.table import OPS, apply
from symtrace.numpy_ops.conversions import CONSTRUCT, FROM_LIST, TO_LIST
from symtrace.symbolic.checking import fits_int64, known, require
from symtrace.symbolic.scalars import as_index, number_type, plain

LIST_DTYPES: dict[type, np.dtype[Any]] = {int: np.dtype(np.int64), float: np.dtype(np.float64)}


class SymRange(Proxy):
    python_type, has_count = range, True

    def __init__(self, *bounds: Any) -> None:
        range(*[1] * len(bounds))  # Python's own error for a wrong number of arguments
        numbers = [as_index(bound) for bound in bounds]
        self.start, self.stop, self.step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
        if not require(self.step != 0, "range"):
            raise ValueError("range() arg 3 must not be zero")

    def length(self) -> Any:
        return range_length(self.start, self.stop, self.step)

    def as_python(self) -> range:
        return range(*map(plain, (self.start, self.stop, self.step)))

    def as_array(self, dtype: Any = None, index: bool = False) -> Any:
        # An empty range makes a float64 array, which still works as an index.
        if dtype is None and not (index or require(self.length() > 0, "dtype of an array")):
            return None
        array = apply(OPS["arange"], self.start, self.stop, self.step)
        return array if dtype is None or np.dtype(dtype) == array.dtype else apply(FROM_LIST, array, dtype)

    def as_operand(self) -> Any:
        return apply(CONSTRUCT, range, self.start, self.stop, self.step)._value

    def attribute(self, name: str) -> Any:
        return getattr(self if name in ("start", "stop", "step") else self.as_python(), name)

    def __len__(self) -> int:
        return pinned_count(self.length(), "loop count")

    def __iter__(self) -> Iterator[Any]:
        return Counted(self.start, self.stop, self.step)

    def __reversed__(self) -> Iterator[Any]:
        last = self.stop - 1 if known(self.step == 1) else self.start + (self.length() - 1) * self.step
        return Counted(last, self.start - self.step, -self.step)

    def __bool__(self) -> bool:
        return bool(self.length() > 0)

    def __contains__(self, value: Any) -> bool:
        if number_type(value) is int and plain(self.step) == 1:
            return bool((self.start <= value) & (value < self.stop))
        return plain(value) in self.as_python()

    def __getitem__(self, key: Any) -> Any:
        if not (type(key) is slice and key.start is None and key.stop is None and plain(key.step) == -1):
            return self.as_python()[key]
        return SymRange(self.start + (self.length() - 1) * self.step, self.start - self.step, -self.step)

    def __eq__(self, other: object) -> bool:
        return bool(self.as_python() == as_python(other))

    def __hash__(self) -> int:
        return hash(self.as_python())

    def __repr__(self) -> str:
        return repr(self.as_python())


def countable(value: Any) -> Any:
    """A long range as a proxy, so that its `zip`, `enumerate` or `reversed` can make a region."""
    if isinstance(value, Proxy):
        value.before_loop()
    return SymRange(value.start, value.stop, value.step) if type(value) is range and value[LONG:] else value


class LazyList(Proxy):
    """A list that is not spelled out until something needs all its items. Then it forwards to `items`.

    Until then it answers `len`, subscripts, `append`, `+` and conversion to an array.
    """

    python_type = list

    def __init__(self) -> None:
        self.items: list[Any] | None = None
        self.appended: list[Any] = []
        self.operand: Any = None  # how nodes name it, once it exists outside the trace
        self.on_spelled_out: Callable[[list[Any]], None] | None = None

    def first_length(self) -> Any:
        """The length, the items and the array before anything was appended."""
        raise NotImplementedError

    def first_items(self) -> list[Any]:
        raise NotImplementedError

    def first_item(self, place: int) -> Any:
        raise NotImplementedError

    def first_array(self) -> Any:
        """None unless it holds only ints that fit int64, or only floats."""
        raise NotImplementedError

    def length(self) -> Any:
        return self.first_length() + len(self.appended) if self.items is None else len(self.items)

    def as_python(self) -> list[Any]:
        if self.items is None:
            self.items = []  # an item may lead back to this list
            self.items += self.first_items() + self.appended
            if self.on_spelled_out is not None:
                self.on_spelled_out(self.items)
        return self.items

    def _numbers(self, extra: Sequence[Any] = ()) -> Any:
        """The items followed by `extra`, as an array that nothing may write; or None."""
        array = self.first_array() if self.items is None else None
        extra = [*self.appended, *extra]
        if array is None or not extra:
            return array
        if set(map(number_type, extra)) != {int if array.dtype.kind == "i" else float}:
            return None
        if array.dtype.kind == "i" and not all(map(fits_int64, extra)):
            return None
        return apply(OPS["concatenate"], (array, extra))

    def as_array(self, dtype: Any = None, index: bool = False) -> Any:
        array = self._numbers()
        if array is None or (index and array.dtype.kind == "i"):
            return array
        if index:  # `.flat` takes a list of floats, and no array of them
            return None
        if dtype is not None and np.dtype(dtype) != array.dtype:
            return apply(FROM_LIST, array, dtype)
        if dtype is None and array.dtype.kind == "i" and not require(array.shape[0] > 0, "dtype of an array"):
            return None
        return apply(OPS["copy"], array)

    def as_operand(self) -> Any:
        if self.operand is not None:
            return self.operand
        made = apply(TO_LIST, self._numbers())._value
        if not recorder.active().env.region_depth:  # what a body makes has no name outside it
            self.operand = made
        return made

    def attribute(self, name: str) -> Any:
        return getattr(self if name in ("append", "extend", "copy") else self.as_python(), name)

    def append(self, item: Any) -> None:
        tracer = recorder.active()
        if self.items is not None or (self.operand is None and self._numbers([item]) is None):
            tracer.call(self.as_python().append, item)
            return
        if self.operand is not None:
            apply(APPEND, self.operand, tracer.export(item, keep=True))
        self.appended.append(item)

    def extend(self, items: Any) -> None:
        if type(items) not in (list, tuple) or items is self.items:
            recorder.active().call(self.as_python().extend, items)
            return
        for item in items:
            self.append(item)

    def copy(self) -> Any:
        return self[:]

    def __getitem__(self, key: Any) -> Any:
        if self.items is None and type(key) is int:
            if -len(self.appended) <= key < 0:
                return self.appended[key]
            if key < 0 or not self.appended:
                return self.first_item(key + len(self.appended) if key < 0 else key)
        if (isinstance(key, slice) or number_type(key) is int) and (array := self._numbers()) is not None:
            if not isinstance(key, slice):
                return array[key].item()
            appended = list(self.appended)
            return ArrayList(array[key], lambda: (self.first_items() + appended)[key])
        return self.as_python()[key]

    def __add__(self, other: Any) -> Any:
        if type(other) is list and (array := self._numbers(other)) is not None:
            extra = self.appended + other
            return ArrayList(array, lambda: self.first_items() + extra)
        return self.as_python() + as_python(other)

    def __bool__(self) -> bool:
        return bool(self.length() > 0)

    def __len__(self) -> int:
        return len(self.as_python())

    __hash__ = None  # type: ignore[assignment]


class ArrayList(LazyList):
    """A list of ints or of floats that was made during the trace, held as an array.

    `spell_out` gives its items without reading the array, so that guards on them can come first.
    """

    def __init__(self, array: Any, spell_out: Callable[[], list[Any]] | None = None) -> None:
        super().__init__()
        self._array, self._spell_out = array, spell_out
        self._depth = recorder.active().env.region_depth

    def as_python(self) -> list[Any]:
        if self.items is None and recorder.active().env.region_depth > self._depth:
            recorder.refuse(
                "a branch or loop body takes apart a list that is held as an array",
                "Use an array there, or make a tuple of the list beforehand.",
            )
        return super().as_python()

    def has_listed_nans(self) -> bool:
        """Whether it took a NaN from another list. The array would lose which object that is."""
        if self._spell_out is None or self.operand is not None or self._array.dtype.kind != "f":
            return False
        has_nans = recorder.active().call(np.isnan, self._numbers()).any().item()
        return not require(has_nans == 0, "a NaN in a list keeps its identity")

    def first_length(self) -> Any:
        return self._array.shape[0]

    def first_items(self) -> list[Any]:
        if self._spell_out is not None:
            return self._spell_out()
        return [
            self.first_item(place) for place in range(pinned_count(self.first_length(), "items of a list"))
        ]

    def first_item(self, place: int) -> Any:
        return self._array[place].item()

    def first_array(self) -> Any:
        return self._array


for _name in ("eq", "ne", "lt", "le", "gt", "ge", "mul", "contains", "setitem", "delitem"):
    setattr(LazyList, f"__{_name}__", forwarded(getattr(operator, _name)))
for _name, _function in (("iter", iter), ("reversed", reversed), ("repr", repr)):
    setattr(LazyList, f"__{_name}__", forwarded(_function))
for _name, _reflected in (("radd", lambda items, other: other + items), ("rmul", lambda items, n: n * items)):
    setattr(LazyList, f"__{_name}__", forwarded(_reflected))

# This is what a `match` statement's sequence patterns look at.
Sequence.register(SymRange)
MutableSequence.register(LazyList)
