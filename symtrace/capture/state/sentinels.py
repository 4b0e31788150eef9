"""NaNs and infinities from outside, which programs tell apart by identity.

A NaN equals nothing, so `is` and every container search know it by identity alone. One that is pinned
is therefore held as the real object, under guards on which paths lead to the same one.
"""

import cmath
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from symtrace.ir import checks
from symtrace.ir.checks import Check, is_nan
from symtrace.ir.paths import Path


def is_sentinel(value: Any) -> bool:
    return is_nan(value) or (type(value) is float and cmath.isinf(value))


@dataclass
class _Pinned:
    value: Any
    paths: list[Path] = field(default_factory=list)
    is_constant: bool = False  # the first path leads to this very object at every call


class Sentinels:
    def __init__(self) -> None:
        self.symbolic: dict[Path, int] = {}  # those that are not pinned, and how many guards came before each
        self.compares_infinities = False
        self._pinned: dict[int, _Pinned] = {}

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._pinned

    def note_pinned(self, value: Any, path: Path, is_constant: bool = False) -> None:
        pinned = self._pinned.setdefault(id(value), _Pinned(value))
        if not is_constant:
            pinned.paths.append(path)
        elif not pinned.is_constant:
            pinned.paths.insert(0, path)
            pinned.is_constant = True

    def path_of(self, value: Any) -> Path | None:
        """Where a replay finds this NaN, if it may be another object at each call."""
        pinned = self._pinned.get(id(value))
        return pinned.paths[0] if pinned and not pinned.is_constant and is_nan(value) else None

    def checks(self) -> Iterator[Check]:
        """What was one object stays one, and what were several stay apart."""
        counted = [p for p in self._pinned.values() if self.compares_infinities or is_nan(p.value)]
        for pinned in counted:
            yield from (checks.is_object(path, pinned.paths[0]) for path in pinned.paths[1:])
        if len(counted) > 1 and not all(pinned.is_constant for pinned in counted):
            yield checks.all_distinct([pinned.paths[0] for pinned in counted])
