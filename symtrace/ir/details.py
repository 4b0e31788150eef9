"""What an output rule works out about one call, beyond its results. Passes read this, not the arguments."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from symtrace.ir.trees import map_leaves


class Slice(NamedTuple):
    start: Any
    step: Any
    length: Any


class At(NamedTuple):
    position: Any


BasicIndex: TypeAlias = tuple[Slice | At | None, ...]
"""An entry for each axis of the operand, in range and counted from the start, and None for each new axis."""


@dataclass(frozen=True, slots=True)
class Details:
    """A field is None where it does not apply, or where only a replay can tell."""

    stretched: tuple[tuple[bool, ...] | None, ...] = ()  # for each operand, which of its axes broadcast
    source_axes: tuple[int | None, ...] | None = None  # the operand's axis that each axis of a view follows
    index: BasicIndex | None = None
    stored_shape: tuple[Any, ...] | None = None  # that of the elements which a store selects
    reduced_axes: tuple[int, ...] | None = None
    keepdims: bool = False
    joined_axis: int | None = None
    verify: bool = False  # a replay checks the results against the rule
    form: Any = None  # with no rule, the types that a replay expects
    outline: Any = None  # the structure of a custom op's results
    handler: frozenset[Any] = frozenset()  # the lines of a `try`'s `except` clause

    def with_sizes(self, function: Callable[[Any], Any]) -> "Details":
        """With `function` applied to each size and position."""
        if self.index is None and self.stored_shape is None:
            return self
        index, shape = map_leaves(lambda n: n if n is None else function(n), (self.index, self.stored_shape))
        return replace(self, index=index, stored_shape=shape)


NO_DETAILS = Details()


def whole_axes(shape: tuple[Any, ...], flipped: Any = ()) -> BasicIndex:
    """The index that takes every element, backwards along the `flipped` axes."""
    return tuple(Slice(n - 1, -1, n) if axis in flipped else Slice(0, 1, n) for axis, n in enumerate(shape))
