"""CPU torch tensors as NumPy arrays over the same memory, for the backends that compute on those."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from symtrace import libraries
from symtrace.backends.array_boundary import Border
from symtrace.errors import SymtraceError
from symtrace.ir.checks import spans_are_apart
from symtrace.ir.program import Program
from symtrace.libraries import HOST, Place
from symtrace.runtime.addresses import array_at

CPU_TORCH = Place("torch", "cpu")


def is_in_host_memory(place: Place) -> bool:
    """Whether NumPy can compute on such arrays as they are."""
    return place in (HOST, CPU_TORCH)


def host_border(program: Program, place: Place) -> Border | None:
    return None if place == HOST else TensorBorder(program)


class TensorBorder(Border):
    place = CPU_TORCH
    admits_to_numpy = True

    def __init__(self, program: Program) -> None:
        self._torch = torch = sys.modules["torch"]
        self._plain = torch.Tensor, torch.nn.Parameter
        self._forward_mode = torch.autograd.forward_ad
        written = program.written_buffers()
        self._writes_inputs = any(not written.isdisjoint(value.buffers) for value in program.inputs)

    def admit(self, array: Any) -> Any:
        if type(array) not in self._plain:
            if libraries.library_of(array) == "numpy":
                return array
            raise TypeError("neither a plain tensor nor a NumPy array")
        if self._forward_mode._current_level >= 0 and libraries.place_of(array) != CPU_TORCH:
            raise TypeError("its tangent would be lost")
        try:
            return array.numpy()  # refuses other devices and layouts, and what autograd is following
        except RuntimeError:
            if not (array.is_conj() or array.is_neg()):
                raise
        if self._writes_inputs:  # a copy would neither see nor pass on the writes
            raise SymtraceError(
                "it is a lazily conjugated or negated view, and the function writes to its inputs.\n"
                "Pass .resolve_conj().resolve_neg() of it."
            )
        return array.resolve_conj().resolve_neg().numpy()

    def has_form(self, admitted: Any, dtype: np.dtype[Any], rank: int) -> bool:
        return bool(admitted.dtype == dtype and admitted.ndim == rank)

    def is_writable(self, admitted: Any) -> bool:
        tensor = admitted.base
        if type(tensor) not in self._plain:
            return bool(admitted.flags.writeable)
        return not (0 in admitted.strides or tensor.is_inference()) or libraries.is_writable(tensor)

    def no_overlap(self, written: Sequence[Any], others: Sequence[Any]) -> bool:
        spans = []
        for array in (*written, *others):  # The common case, without NumPy's slow way to an address.
            if type(array.base) not in self._plain or not array.flags.forc:
                return spans_are_apart(written, others)
            start = array.base.data_ptr()
            spans.append((start, start + array.nbytes))
        spans.sort()
        return all(a[1] <= b[0] for a, b in itertools.pairwise(spans)) or spans_are_apart(written, others)

    def note_writes(self, *arrays: Any) -> None:
        libraries.bump_versions(*arrays)

    def release(self, array: Any) -> Any:
        if type(array) is not np.ndarray:
            array = np.asarray(array)
        if array.base is not None or not array.flags.writeable:
            return self._release_view(array)
        return self._wrap(array)

    def is_shared(self, array: Any, released: Any) -> bool:
        return bool(np.isscalar(array) or array.base is None or array.ctypes.data == released.data_ptr())

    def _release_view(self, view: np.ndarray[Any, Any]) -> Any:
        size = view.itemsize
        strides = [
            stride if length > 1 else 0 for stride, length in zip(view.strides, view.shape, strict=True)
        ]
        if any(stride < 0 or stride % size for stride in strides) or not view.flags.aligned:
            return self._wrap(view.copy())  # torch cannot express it
        owner: Any = view.base
        while type(owner) not in self._plain and getattr(owner, "base", None) is not None:
            owner = owner.base
        if type(owner) in self._plain and view.size and libraries.dtype_of(owner) == view.dtype:
            offset, misfit = divmod(view.ctypes.data - owner.untyped_storage().data_ptr(), size)
            if not misfit:  # As a view in torch's eyes too, it shares the tensor's version counter.
                return owner.as_strided(view.shape, [stride // size for stride in strides], offset)
        if type(owner) not in self._plain and not getattr(getattr(owner, "flags", None), "writeable", False):
            return self._wrap(view.copy())  # torch has no read-only tensors
        return self._wrap(
            array_at(view.ctypes.data, view.shape, strides, view.dtype, read_only=False, owner=view)
        )

    def _wrap(self, array: np.ndarray[Any, Any]) -> Any:
        try:
            return self._torch.from_numpy(array)
        except (TypeError, ValueError):
            raise SymtraceError(
                f"the function gives an array of dtype {array.dtype}, which torch lacks.\n"
                "Convert it with .astype, or call the function with NumPy arrays."
            ) from None
