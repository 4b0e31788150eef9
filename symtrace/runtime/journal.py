"""Takes back what a replay did before a guard failed, and nothing that another thread did meanwhile."""

import copy
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symtrace.core import effects
from symtrace.ir.trees import leaves, map_leaves
from symtrace.numpy_ops.footprints import Array, Key, views_at

BAD_INDEX = (ArithmeticError, IndexError, TypeError, ValueError)
"""From a save. Its write raises one too, in its proper place, and changes nothing."""

_ENTRY_BYTES = 1024  # the Python objects of one save
_BYTES_AN_ITERATION = 8192  # copying these takes less time than one iteration of a loop in Python
_SMALL_BYTES = 1 << 18
_REENTRANT = type(threading.RLock())


class Journal:
    """The effects of a replay whose guards have not all passed yet. Each is noted before it happens."""

    def __init__(self) -> None:
        self.undos: list[Callable[[], None]] = []
        self.deferred: list[Callable[[], None]] = []
        self._logs: dict[Hashable, _Log] = {}
        self._draws: dict[int, _Draws] = {}

    def save(
        self,
        array: Array,
        keys: Sequence[Key],
        loops: Sequence[tuple[int, int, int]],
        pick: Callable[..., Any] | None,
        operands: Sequence[Any],
    ) -> None:
        """Note the elements that a write is about to change. The arguments are an `undo_log.Save`."""
        if not array.flags.writeable or (loops and not all(range(*bounds) for bounds in loops)):
            return
        log = self._log_of(array)
        if log.is_whole:
            return
        if log.is_full():
            for marks in views_at(self.mask(array), keys):
                marks[... if pick is None else pick(marks, *operands)] = True
            return
        for view in views_at(array, keys):
            key = ... if pick is None else map_leaves(_copied, pick(view, *operands))
            # Finding a view's own log costs more than a small save, and most arrays are saved just once.
            own = (self._log_of(view) if log.size else _Log(view)) if keys else log
            if own.is_whole:
                continue
            if own.is_full():
                self.mask(view)[key] = True
                continue
            before = _copied(view[key])
            self.undos.append(partial(view[...].__setitem__, key, before))
            own.is_whole = pick is None
            size = _ENTRY_BYTES + before.nbytes
            if pick is not None:
                size += sum(getattr(part, "nbytes", 0) for part in leaves(key))
            for counted in {log, own}:
                counted.size += size

    def mask(self, array: Array) -> Array:
        """Whatever is set in the result, from now on, is an element of `array` to restore."""
        log = self._log_of(array)
        if log.mask is None:
            mask = np.zeros_like(array, bool, subok=False)
            if array.flags.writeable:
                self.undos.append(partial(np.copyto, array[...], array.copy("K"), where=mask))
            log.mask = mask
        return log.mask

    def _log_of(self, array: Array) -> "_Log":
        base = array.base
        # A view that a loop makes anew on each iteration is the same array for this purpose.
        key = id(array) if base is None else array.ctypes.data, array.shape, array.strides, array.dtype
        if key not in self._logs:
            holders = [one for one in (base, array) if isinstance(one, np.ndarray) and one.flags.writeable]
            self.undos.append(partial(_unlock, holders))
            self._logs[key] = _Log(array)
        return self._logs[key]

    def draw(self, function: Callable[..., Any], generator: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call `function`, and note the generator's states around it with no other thread's draw between."""
        with (lock := _lock_of(generator)):
            draws = self._draws.get(id(generator))
            if draws is None or not draws.are_the_latest():
                self._draws[id(generator)] = draws = _Draws(generator)
                self.undos.append(draws.undo)
            draws.after = None
            # Older NumPy's lock cannot be taken again for the draw itself, but a copy has its own.
            drawn_from = generator if type(lock) is _REENTRANT else copy.deepcopy(generator)
            try:
                return function(drawn_from, *args, **kwargs)
            finally:
                if drawn_from is not generator:
                    effects.set_generator_state(generator, effects.generator_state(drawn_from))
                draws.after = _comparable_state(generator)

    def undo(self) -> None:
        """After an interrupt, another call completes it."""
        while self.undos:
            self.undos[-1]()
            del self.undos[-1]

    def commit(self) -> None:
        for notes in (self.undos, self._logs, self._draws):
            notes.clear()
        for effect in self.deferred:
            effect()


def copying_pays(arrays: Sequence[Array], start: int, stop: int, step: int) -> bool:
    """Whether masks for `arrays` cost less than saving on each iteration of a loop over this range."""
    iterations = (int(stop) - int(start)) // (int(step) or 1)
    return sum(array.nbytes for array in arrays) <= max(iterations * _BYTES_AN_ITERATION, _SMALL_BYTES)


class _Log:
    """What has been saved of one array or view."""

    def __init__(self, array: Array) -> None:
        self._array = array  # so that no other comes to have its address
        self.size = 0
        self.is_whole = False
        self.mask: Array | None = None

    def is_full(self) -> bool:
        """Once its entries outgrow the array, one copy and a mask hold any number of further writes."""
        has_outgrown = self.size > self._array.nbytes + 4 * _ENTRY_BYTES and not self._array.dtype.names
        return self.mask is not None or has_outgrown


def _copied(item: Any) -> Any:
    return item.copy("K") if isinstance(item, np.ndarray) else item


def _unlock(arrays: Sequence[Array]) -> None:
    """`scipy.signal.welch` takes away the right to write to its window. Views made earlier keep theirs."""
    for array in arrays:
        if not array.flags.writeable:
            array.flags.writeable = True


class _Draws:
    """Draws from one generator with nobody else's between them."""

    def __init__(self, generator: Any) -> None:
        self._generator, self._restore = generator, effects.save_generator(generator)
        self.after: list[Any] | None = None  # None during a draw, and so if Ctrl-C came in one

    def are_the_latest(self) -> bool:
        return self.after is None or self.after == _comparable_state(self._generator)

    def undo(self) -> None:
        """Going back past another thread's draw would repeat it, so then these stay spent."""
        with _lock_of(self._generator):
            if self.are_the_latest():
                self._restore()


def _lock_of(generator: Any) -> Any:
    return generator._bit_generator.lock


def _comparable_state(generator: Any) -> list[Any]:
    parts = leaves(effects.generator_state(generator))
    return [part.tobytes() if isinstance(part, np.ndarray) else part for part in parts]
