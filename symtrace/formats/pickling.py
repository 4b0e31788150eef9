"""Pickles a graph as its frozen copy, which a process compiles once however often it unpickles it.

With no state, every copy is the same graph. With state, each has its own, and they share compiled code.
"""

import collections
import dataclasses
import functools
import hashlib
import json
import sys
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from symtrace.backends.executable import Executable
from symtrace.backends.python.replay import Replay
from symtrace.capture import kinds
from symtrace.core import custom, operands, shapes
from symtrace.formats.carrying import Carried, digest_of
from symtrace.formats.decoding import decode
from symtrace.formats.encoding import Encoded, encode
from symtrace.formats.frozen import Frozen, frozen_behind
from symtrace.ir.paths import Path
from symtrace.ir.program import Program
from symtrace.ir.trees import leaves
from symtrace.threads.locks import new_lock
from symtrace.transforms.freezing.layouts import Array
from symtrace.transforms.freezing.program import held_objects
from symtrace.transforms.freezing.rewriting import rerooted

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps what was asked for last, up to a count and a total size. The very last is always kept."""

    def __init__(self, count: int, size: int = 0) -> None:
        self._count, self._size = count, size
        self._items: collections.OrderedDict[Any, tuple[T, int]] = collections.OrderedDict()
        self._lock = new_lock()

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
    has_state: bool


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
    result = Pickled(digest.hexdigest(), text, encoded.blocks, encoded.objects, _has_state(frozen))
    if not result.has_state:
        _pickled[frozen] = result
    return result


def _has_state(frozen: Frozen) -> bool:
    defaults = [parameter.default for parameter in frozen.parameters]
    return bool(held_objects(frozen.program)) or not all(map(_cannot_change, defaults))


def _cannot_change(value: Any) -> bool:
    return kinds.is_constant(value) or isinstance(value, type | np.generic | np.ufunc)


def reduce_graph(graph: Any) -> tuple[Any, ...]:
    found = pickled(graph)
    objects = Carried(found.objects, f"this graph of {graph.__name__}()")
    return load_graph, (type(graph), found.token, found.has_state, found.text, found.blocks, objects)


def load_graph(
    cls: type, token: str, has_state: bool, text: str, blocks: list[Array], objects: list[Any]
) -> Any:
    def frozen() -> Frozen:
        return decode(Encoded(json.loads(text), blocks, objects))

    # A class of the same name may be another one by now. The graph keeps it, and so its id, alive.
    key = token, *(id(item) for item in objects if isinstance(item, type))
    size = sum(block.nbytes for block in blocks)
    if not has_state:
        return _loaded.get(key, lambda: cls(*frozen().graph_parts()), size)
    program = (own := frozen()).program
    state, checks = tuple(held_objects(program)), [g.condition for g in program.guards if g.expr is None]
    guarded = {id(leaf) for check in checks for leaf in leaves(list(check.operands))}
    key += tuple(id(item) for item in objects if id(item) in guarded)
    lender = _loaded.get(key, lambda: _with_state_as_argument(program, state), size)

    def borrow(*where: Any) -> Replay:
        replay: Replay = lender.replay(*where)
        return dataclasses.replace(replay, function=functools.partial(replay.function, state))

    return cls(*own.graph_parts(borrow))


def _with_state_as_argument(program: Program, state: tuple[Any, ...]) -> Executable:
    """Each copy calls its replays with its own state."""
    argument = Path.argument("<state>")
    roots = {id(item): argument.item(place) for place, item in enumerate(state)}
    return Executable(rerooted(program, roots, [argument, *program.parameters]))


# Pickles of format 1 may hold a custom op's rule by value, and that names these. Unpickling gets here first.
sys.modules |= {
    "symtrace.primitives.custom": custom,
    "symtrace.primitives.shapes": shapes,
    "symtrace.primitives.operands": (_operands := types.ModuleType("operands")),
}
vars(_operands).update(StandIn=operands.ArrayProxy, RunTimeSize=operands.RunTimeSize)
