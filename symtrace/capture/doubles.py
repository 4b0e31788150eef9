"""A list, dict or dataclass that comes out of a region is a copy, though some inputs would give an older one.

The trace cannot tell which, so it watches for what would show the difference: a change to either, and `is`.
`origins.py` gives the caller the right one.
"""

from collections.abc import Callable, Sequence
from typing import Any

Contents = dict[Any, Any]  # by index, key or attribute name


class Doubles:
    def __init__(self) -> None:
        self._originals: dict[int, tuple[Any, Sequence[Any]]] = {}  # with the copy, by its id
        self._checks: dict[int, list[Callable[[], None]]] = {}

    def note(self, copy: Any, originals: Sequence[Any] = ()) -> None:
        self._originals[id(copy)] = copy, originals

    def is_copy(self, value: Any) -> bool:
        return id(value) in self._originals

    def originals_of(self, value: Any) -> Sequence[Any]:
        return self._originals[id(value)][1] if self.is_copy(value) else ()

    def hold(
        self,
        storages: Sequence[Any],
        read: Callable[[], Contents],
        copied: Contents,
        on_change: Callable[[], None],
    ) -> None:
        """An object may still be given what the copy holds, which changes nothing if the two are one."""
        before = read()

        def check() -> None:
            now = read()
            if list(now) != list(before) or any(
                item is not before[place] and item is not copied.get(place, check)
                for place, item in now.items()
            ):
                on_change()

        for storage in storages:
            self._checks.setdefault(id(storage), []).append(check)

    def check(self, changed: Any) -> None:
        for check in self._checks.get(id(changed), ()):
            check()
