"""Pickles a graph as its frozen copy, and gives back one graph for each content that has no state."""

import collections
import hashlib
import json
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from symtrace.capture import kinds
from symtrace.formats.carrying import Carried, digest_of
from symtrace.formats.decoding import decode
from symtrace.formats.encoding import Encoded, encode
from symtrace.formats.frozen import Frozen, frozen_behind
from symtrace.passes.freezing.layouts import Array
from symtrace.passes.freezing.program import has_state

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps what was asked for last, up to a count and a total size. The very last is always kept."""

    def __init__(self, count: int, size: int = 0) -> None:
        self._count, self._size = count, size
        self._items: collections.OrderedDict[Any, tuple[T, int]] = collections.OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Any, make: Callable[[], T], size: int = 0) -> T:
        with self._lock:
            items = self._items
            if key not in items:
                items[key] = make(), size
            items.move_to_end(key)
            while len(items) > 1 and (
                len(items) > self._count or sum(n for _, n in items.values()) > self._size
            ):
                items.popitem(last=False)
            return items[key][0]


@dataclass(frozen=True)
class Pickled:
    token: str  # the same for the same content
    text: str  # the document, which costs nothing to unpickle if the graph is here already
    blocks: list[Array]
    objects: list[Any]
    is_shareable: bool


_loaded: Recent[Any] = Recent(count=64, size=2 << 30)
_pickled: weakref.WeakKeyDictionary[Frozen, Pickled] = weakref.WeakKeyDictionary()


def pickled(graph: Any) -> Pickled:
    frozen = frozen_behind(graph.__wrapped__) or frozen_behind(graph.freeze().__wrapped__)
    assert frozen is not None
    if frozen in _pickled:
        return _pickled[frozen]
    encoded = encode(frozen)
    text = json.dumps(encoded.document, separators=(",", ":"))
    digest = hashlib.sha256((text + digest_of(encoded.objects)).encode())
    for block in encoded.blocks:
        digest.update(repr((block.dtype.str, block.shape, block.strides)).encode())
        digest.update(block.ravel("K").view(np.uint8).data)
    defaults = [parameter.default for parameter in frozen.parameters]
    is_shareable = not has_state(frozen.program) and all(map(_cannot_change, defaults))
    result = Pickled(digest.hexdigest(), text, encoded.blocks, encoded.objects, is_shareable)
    if is_shareable:
        _pickled[frozen] = result
    return result


def _cannot_change(value: Any) -> bool:
    return kinds.is_constant(value) or isinstance(value, type | np.generic | np.ufunc)


def reduce_graph(graph: Any) -> tuple[Any, ...]:
    found = pickled(graph)
    objects = Carried(found.objects, f"this graph of {graph._program.name}()")
    return load_graph, (type(graph), found.is_shareable and found.token, found.text, found.blocks, objects)


def load_graph(cls: type, token: str | bool, text: str, blocks: list[Array], objects: list[Any]) -> Any:
    def make() -> Any:
        return cls(*decode(Encoded(json.loads(text), blocks, objects)).graph_parts())

    if not token:
        return make()
    # A class of the same name may be another one by now. The graph keeps it, and so its id, alive.
    classes = tuple(id(item) for item in objects if isinstance(item, type))
    return _loaded.get((token, classes), make, sum(block.nbytes for block in blocks))
