"""A list, dict or dataclass that comes out of a region is a copy, though some inputs would give an older one.

The trace cannot tell which, so it watches for what would show the difference: a change to either, and `is`.
The region also gives a number: the token of the older object that the result is, or 0 for a new one. Where
the copy leaves the trace, that number picks the object that the caller gets.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from symtrace.symbolic.scalars import select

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


@dataclass
class Origin:
    copy: Any
    token: Any
    options: Sequence[Any] | None  # None for a body's carry, whose token may name any older object
    twins: object = None  # what it has in common with other results that may be the same new object


class Origins:
    def __init__(self) -> None:
        self._origins: dict[int, Origin] = {}
        self._tokens: dict[int, tuple[int, Any]] = {}  # with the object, so that it keeps its id
        self.passed_over: set[int] = set()  # options that nothing else had kept when a copy left
        self.twins_gone: dict[object, Any] = {}  # the copy that has left, of each set of twins

    def note(self, origin: Origin) -> None:
        self._origins[id(origin.copy)] = origin

    def of(self, copy: Any) -> Origin | None:
        return self._origins.get(id(copy))

    def token(self, holder: Any) -> int:
        return self._tokens.setdefault(id(holder), (len(self._tokens) + 1, holder))[0]

    def options(self, copy: Any) -> Iterator[Any]:
        """Each object that it may be, and those that they may be in turn."""
        origin = self.of(copy)
        pending = list(origin.options or ()) if origin else []
        seen = set(map(id, pending))
        for option in pending:
            yield option
            for other in (further.options or ()) if (further := self.of(option)) else ():
                if id(other) not in seen:
                    seen.add(id(other))
                    pending.append(other)

    def resolved(self, holder: Any, counts: Callable[[Any], bool]) -> Any:
        """The token of the object that `holder` is, if that one `counts`; otherwise 0."""
        return self.token(holder) if counts(holder) else self.behind(holder, counts)

    def behind(self, copy: Any, counts: Callable[[Any], bool]) -> Any:
        """Likewise, for an object other than the copy itself."""
        if (origin := self.of(copy)) is None or origin.options is None:
            return 0 if origin is None else origin.token
        token = 0
        for option in origin.options:
            token = select(origin.token == self.token(option), self.resolved(option, counts), token)
        return token

    def identity(self, holder: Any) -> Any:
        """The token of the oldest object that `holder` is."""
        token = self.token(holder)
        if (origin := self.of(holder)) is not None:
            for option in origin.options or ():
                token = select(origin.token == self.token(option), self.identity(option), token)
        return token
