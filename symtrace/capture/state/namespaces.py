"""The dicts behind attributes and globals, which a trace uses by name and never as a whole.

After the trace, one of them may come to be the same object as another, or as a dict that the function
holds. A store to one would then show in the other, so those pairs are guarded to stay apart.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from symtrace.capture.state.mirrors import Mirror
from symtrace.ir.paths import Path


@dataclass
class _Namespace:
    path: Path
    entries: dict[str, Any]
    used: set[str] = field(default_factory=set)
    found: set[str] = field(default_factory=set)  # read before any store, so that guards need them there
    stored: set[str] = field(default_factory=set)

    def meets(self, mirror: Mirror) -> bool:
        """Guards fix a mirror's keys, so it can be this dict only if it has each name that was found."""
        shows = self.stored or (mirror.has_changed and not self.used.isdisjoint(mirror.keys_ever))
        return bool(shows) and self.found <= mirror.keys_ever


class Namespaces:
    def __init__(self) -> None:
        self._by_id: dict[int, _Namespace] = {}

    def note(self, path: Path, entries: dict[str, Any], name: str, is_store: bool = False) -> None:
        if (namespace := self._by_id.get(id(entries))) is None:
            namespace = self._by_id[id(entries)] = _Namespace(path, entries)
        if is_store:
            namespace.stored.add(name)
        elif name in entries and name not in namespace.stored:
            namespace.found.add(name)
        namespace.used.add(name)

    def to_keep_apart(
        self, mirrors: Collection[Mirror], read_by_key: list[Path], is_mirrored: Callable[[Any], bool]
    ) -> list[Path]:
        closed = [namespace for namespace in self._by_id.values() if not is_mirrored(namespace.entries)]
        written = [namespace for namespace in closed if namespace.stored]
        paths: dict[Path, None] = {}
        if written and read_by_key:  # no guard fixes their keys, so they could be any namespace
            paths = dict.fromkeys([*read_by_key, *(namespace.path for namespace in written)])
        for mirror in mirrors:
            if type(mirror.operand) is Path and type(mirror.held) is dict:
                for namespace in closed if mirror.has_changed else written:
                    if namespace.meets(mirror):
                        paths |= {namespace.path: None, mirror.operand: None}
        for one in written:
            for other in closed:
                are_modules = one.path.base is None and other.path.base is None
                if other is not one and not are_modules and not one.stored.isdisjoint(other.used):
                    paths[one.path] = paths[other.path] = None
        return list(paths)
