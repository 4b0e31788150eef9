"""What the items of a run-time list may be.

An item is described as for `checks.is_like`, with symbolic sizes, and with an `ItemTypes` for a list.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symtrace.capture.recording.examples import LIST_DEPTH
from symtrace.capture.state.forms import same_size
from symtrace.capture.state.outside import MANY
from symtrace.ir.spec import is_ordinary
from symtrace.symbolic.checking import known
from symtrace.symbolic.expressions import NUMBER_TYPES

OPAQUE = object  # for an item that the trace could not read back
_MAX_FORMS = 4


def is_array_like(like: Any) -> bool:
    return type(like) is tuple and like[0] is np.ndarray


def is_tuple_like(like: Any) -> bool:
    return type(like) is tuple and like[0] is tuple


def outline(like: Any) -> Any:
    """Without its sizes."""
    if is_array_like(like):
        return np.ndarray, like[1], (None,) * len(like[2])
    if is_tuple_like(like):
        return tuple, *map(outline, like[1:])
    return list if type(like) is ItemTypes else like


def parts_of(like: Any) -> list[Any]:
    return [part for inner in like[1:] for part in parts_of(inner)] if is_tuple_like(like) else [like]


class ItemTypes:
    """It only ever widens. Lists that are items of one list share theirs, so `root` leads to the shared one.

    A loop is traced again if one that is older than the loop has widened since it was read.
    """

    def __init__(self, state: State, number: int) -> None:
        self._state, self.number, self._parent = state, number, self
        self.likes: dict[Any, Any] = {}  # by outline
        self.lengths: list[Any] = []  # once such lists are items: their common length, or None
        self.has_long_ints = False  # perhaps, which NumPy would not make an int64 of
        self.is_read = False
        self.is_outside = False
        self.changes = 0
        self.copies: list[Any] = []  # real lists among them, which a change by another way would outdate

    @property
    def root(self) -> ItemTypes:
        return self if self._parent is self else self._parent.root

    def read(self) -> list[Any]:
        self.is_read = True
        return list(self.likes.values())

    def _note_widening(self) -> None:
        if self.is_read:
            self._state.outdated.append(self.number)

    def add(self, like: Any) -> None:
        key = outline(like)
        if key not in self.likes and len(self.likes) >= _MAX_FORMS:
            key = like = OPAQUE
        if key in self.likes:
            like = self._joined(self.likes[key], like)
        else:
            self._note_widening()
        self.root.likes[key] = like

    def add_length(self, length: Any) -> None:
        self.lengths = [self._common(self.lengths[0], length) if self.lengths else length]

    def forget(self) -> None:
        self.add(OPAQUE)
        self.add_length(None)

    def allow_long_ints(self) -> None:
        if not self.has_long_ints:
            self._note_widening()
        self.has_long_ints = True

    def _joined(self, old: Any, new: Any) -> Any:
        if is_array_like(old):
            return *old[:2], tuple(map(self._common, old[2], new[2]))
        if is_tuple_like(old):
            return tuple, *map(self._joined, old[1:], new[1:])
        if type(old) is ItemTypes:
            old.root._take_in(new.root)
        return old

    def _common(self, old: Any, new: Any) -> Any:
        if old is None or (new is not None and same_size(self._state, old, new)):
            return old
        self._note_widening()
        return None

    def _take_in(self, other: ItemTypes) -> None:
        if other is self:
            return
        other._parent = self
        self.changes += other.changes
        self.copies += other.copies
        self.is_outside |= other.is_outside
        for like in other.likes.values():
            self.add(like)
        for length in other.lengths:
            self.add_length(length)
        if other.has_long_ints:
            self.allow_long_ints()
        if other.is_read and other.number < self.number:
            self._state.outdated.append(other.number)
        self.number = min(self.number, other.number)


def as_array(likes: Sequence[Any]) -> tuple[set[np.dtype[Any]], tuple[Any, ...], list[Any]] | None:
    """How NumPy takes items like these: the dtypes that they may promote to, and their common shape.

    Last come the lengths of the lists in them, which must not be 0 for those dtypes and that rank to hold.
    """
    found = [_as_array(like) for like in likes if like is not None]
    if not found or None in found or len({len(one[1]) for one in found if one}) > 1:
        return None
    dtypes, shapes, lengths = zip(*filter(None, found), strict=True)
    shape = tuple(
        sizes[0] if all(n is not None and known(n == sizes[0]) for n in sizes) else None
        for sizes in zip(*shapes, strict=True)
    )
    unsure = {np.dtype(object)} if None in likes else set()
    return unsure.union(*dtypes), shape, [length for some in lengths for length in some]


def _as_array(like: Any) -> Any:
    if is_array_like(like):
        return {like[1]}, like[2], []
    if is_tuple_like(like):
        if (found := as_array(like[1:])) is None:
            return None
        dtypes, shape, lengths = found
        is_settled = len(dtypes) <= 2 and all(type(part) is not ItemTypes for part in parts_of(like))
        return {np.result_type(*dtypes)} if is_settled else dtypes, (len(like) - 1, *shape), lengths
    if type(like) is ItemTypes:
        if (found := as_array(like.root.read())) is None:
            return None
        dtypes, shape, lengths = found
        return dtypes, (like.root.lengths[0], *shape), [*like.root.lengths, *lengths]
    return None if like is OPAQUE else ({np.dtype(like)}, (), [])


def has_long_ints(types: ItemTypes) -> bool:
    inner = [part for like in types.likes.values() for part in parts_of(like) if type(part) is ItemTypes]
    return types.has_long_ints or any(has_long_ints(part.root) for part in inner)


def describe_data(items: Sequence[Any], depth: int = 0) -> tuple[Any, ...]:
    """What real items are like, for `checks.is_like`. A size is None where they differ in it."""
    groups: dict[Any, list[Any]] = {}
    for item in items:
        kind = type(item)
        key = (kind, item.dtype, item.ndim) if kind is np.ndarray else (kind, kind is tuple and len(item))
        groups.setdefault(key, []).append(item)
    return tuple(_describe_group(group, depth) for group in groups.values())


def _describe_group(group: list[Any], depth: int) -> Any:
    def common(sizes: Iterable[int]) -> int | None:
        return found.pop() if len(found := set(sizes)) == 1 else None

    first, kind = group[0], type(group[0])
    if kind is np.ndarray and first.dtype.kind in "biufc" and is_ordinary(first.dtype):
        return kind, first.dtype, tuple(map(common, zip(*(array.shape for array in group), strict=True)))
    if kind is tuple and depth < LIST_DEPTH and len(first) <= MANY:
        parts = [describe_data(column, depth + 1) for column in zip(*group, strict=True)]
        return (tuple, *(likes[0] for likes in parts)) if all(len(likes) == 1 for likes in parts) else OPAQUE
    if kind is list and depth < LIST_DEPTH:
        inner = describe_data([item for row in group for item in row], depth + 1)
        return list, inner, common(map(len, group))
    is_scalar = issubclass(kind, (np.number, np.bool_)) and kind is first.dtype.type
    return None if first is None else kind if is_scalar or kind in NUMBER_TYPES else OPAQUE


if TYPE_CHECKING:
    from symtrace.capture.state.loading import State
