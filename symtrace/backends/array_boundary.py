"""Where the caller's arrays enter a replay, and where its results leave."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtrace.core import effects
from symtrace.ir import checks
from symtrace.ir.trees import leaves, map_leaves
from symtrace.libraries import HOST, Place, dtype_of, place_of
from symtrace.runtime import outcomes

_NUMPYS = {np.ndarray, np.memmap}


class Border:
    """One place's way in and out. The defaults suit admitted arrays that behave like NumPy's."""

    place: Place = HOST
    admits_to_numpy = False  # so a journal saves single elements, and does not call `save`
    shares_memory = False  # every released array sees later writes to the computed one

    def is_called_for(self, *arrays: Any) -> bool:
        """Whether these admissible arrays decide for this place. NumPy's never do, beside another's."""
        if self.place.requires_grad:
            return any((place_of(array) or HOST).requires_grad for array in arrays)
        return not _NUMPYS.issuperset(map(type, arrays))

    def admit(self, array: Any) -> Any:
        """The array that the replay computes on. Raising, for one from elsewhere, makes the call a Miss."""
        raise NotImplementedError

    def adopt(self, array: np.ndarray[Any, Any]) -> Any:
        """Like `admit`, for a NumPy array that the replay itself made from the caller's list of numbers."""
        return array

    def release(self, array: Any) -> Any:
        """A computed array or scalar, as an array of the caller's library."""
        raise NotImplementedError

    def is_shared(self, array: Any, released: Any) -> bool:
        """Whether this released array sees later writes to the computed one, where not all do."""
        return self.shares_memory

    def has_form(self, admitted: Any, dtype: np.dtype[Any], rank: int) -> bool:
        return bool(admitted.ndim == rank and dtype_of(admitted) == dtype)

    def is_writable(self, admitted: Any) -> bool:
        return bool(admitted.flags.writeable)

    def no_overlap(self, written: Sequence[Any], others: Sequence[Any]) -> bool:
        return checks.no_overlap(tuple(written), tuple(others))

    def save(self, admitted: Any) -> Callable[[], None]:
        """The result gives the array back the contents that it has now."""
        if not self.is_writable(admitted):
            return lambda: None
        before = admitted.copy()
        return lambda: admitted.__setitem__(..., before)

    def note_writes(self, *arrays: Any) -> None:
        """Is given the caller's own arrays that the replay writes, once no guard can take that back."""

    def fits(self, result: Any, shape: tuple[int, ...], dtype: np.dtype[Any], scalar: bool) -> bool:
        """Whether an op's result is what its rule promised. Only NumPy tells a scalar from a 0-d array."""
        if isinstance(result, np.generic):
            return scalar and result.dtype == dtype
        if not _is_array(result) or (scalar and isinstance(result, np.ndarray)):
            return False
        return self.has_form(result, dtype, len(shape)) and tuple(result.shape) == shape

    def form_of(self, result: Any, expected: Any) -> Any:
        """`runtime.form_of`. A 0-d array of another library counts as a scalar where one is `expected`."""
        forms = iter(leaves(expected))

        def form(leaf: Any) -> Any:
            wanted = next(forms, None)
            if isinstance(leaf, (np.ndarray, np.generic)) or not _is_array(leaf):
                return outcomes.form_of(leaf)
            as_scalar = outcomes.array_form(dtype_of(leaf), None)
            is_scalar = not leaf.ndim and wanted == as_scalar
            return as_scalar if is_scalar else outcomes.array_form(dtype_of(leaf), leaf.ndim)

        return map_leaves(form, result)


def _is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "ndim")


class Crossing:
    """The arrays that have crossed a border in one call, so that each is one object on either side."""

    def __init__(self, border: Border, *admitted_and_own: tuple[Any, Any]) -> None:
        self._border = border
        self._pairs = {id(pair[0]): pair for pair in admitted_and_own}
        self._inputs = len(self._pairs)
        self._holders: list[Any] = []

    def release(self, array: Any) -> Any:
        pair = self._pairs.get(id(array))
        if pair is None:
            pair = self._pairs[id(array)] = array, self._border.release(array)
        return pair[1]

    def note_holder(self, holder: Any) -> None:
        """`holder` is an object or a container that has just been given released arrays."""
        self._holders.append(holder)

    def refresh(self) -> None:
        """Where releasing copies: give the holders the arrays as they are now, after later writes."""
        newer = {}
        stale = list(self._pairs.values())[self._inputs :]
        for array, released in stale:
            if not self._border.is_shared(array, released):
                del self._pairs[id(array)]
                newer[id(released)] = self.release(array)
        if not newer:
            return

        def renewed(item: Any) -> Any:
            if isinstance(item, tuple) and any(id(leaf) in newer for leaf in leaves(item)):
                return tuple.__new__(type(item), map(renewed, tuple.__iter__(item)))
            return newer.get(id(item), item)

        for holder in {id(holder): holder for holder in self._holders}.values():
            effects.replace_parts(holder, renewed)
        self._holders.clear()
