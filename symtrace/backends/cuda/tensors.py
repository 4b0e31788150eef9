"""CUDA torch tensors as CuPy arrays over the same memory, on torch's current stream."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import cupy

from symtrace import libraries
from symtrace.backends.cuda.borders import CupyBorder
from symtrace.backends.cuda.transfers import upload
from symtrace.libraries import Place


class _TorchMemory(cupy.cuda.UnownedMemory):  # type: ignore[misc]
    """A tensor's storage, as CuPy's memory."""

    def __init__(self, tensor: Any, device: int, is_copy: bool = False) -> None:
        storage = tensor.untyped_storage()
        super().__init__(storage.data_ptr(), storage.nbytes(), storage, device)
        self.tensor, self.is_copy = tensor, is_copy


class _StreamHandle:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


@functools.cache
def _stream(handle: int) -> Any:
    return cupy.cuda.Stream.from_external(_StreamHandle(handle)) if handle else cupy.cuda.Stream.null


class TorchBorder(CupyBorder):
    """CuPy allocates from torch during the replay, so results are ordinary tensors, and there is one pool."""

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self._torch = torch = sys.modules["torch"]
        self._plain = torch.Tensor, torch.nn.Parameter
        self._device = torch.device("cuda", self.device)

    def admit(self, array: Any) -> Any:
        if type(array) not in self._plain or array.device != self._device:
            return self._admit_from_host(array)
        may_be_followed = array.requires_grad or self._torch.autograd.forward_ad._current_level >= 0
        if may_be_followed and (libraries.place_of(array) or self.place).requires_grad:
            raise TypeError("autograd cannot follow a kernel")
        is_lazy = array.is_conj() or array.is_neg()  # its memory does not hold its values
        tensor = array.resolve_conj().resolve_neg() if is_lazy else array
        dtype, memory = libraries.dtype_of(tensor), _TorchMemory(tensor, self.device, is_copy=is_lazy)
        start = cupy.cuda.MemoryPointer(memory, tensor.storage_offset() * dtype.itemsize if memory.ptr else 0)
        strides = None if tensor.is_contiguous() else tuple(step * dtype.itemsize for step in tensor.stride())
        return cupy.ndarray(tuple(tensor.shape), dtype, start, strides)

    def is_writable(self, admitted: Any) -> bool:
        memory = admitted.data.mem if type(admitted) is cupy.ndarray else None
        if type(memory) is _TorchMemory:
            return not memory.is_copy and libraries.is_writable(memory.tensor)
        return super().is_writable(admitted)

    def note_writes(self, *arrays: Any) -> None:
        libraries.bump_versions(*arrays)

    def release(self, array: Any) -> Any:
        array, dtype = upload(array), getattr(self._torch, array.dtype.name)
        if not array.size:
            return self._torch.empty(array.shape, dtype=dtype, device=self._device)
        memory, size = array.data.mem, array.itemsize
        steps = [array.data.ptr - memory.ptr, *array.strides]
        if type(memory) is not _TorchMemory or any(step < 0 or step % size for step in steps):
            return self.release(array.copy())  # torch has no negative strides
        offset, *strides = (step // size for step in steps)
        if memory.tensor.dtype == dtype:  # As a view in torch's eyes too, it shares the version counter.
            return memory.tensor.as_strided(array.shape, strides, offset)
        tensor = self._torch.empty(0, dtype=dtype, device=self._device)
        return tensor.set_(memory.tensor.untyped_storage(), offset, array.shape, strides)

    def surroundings(self) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        return self._as_torch_would

    @contextlib.contextmanager
    def _as_torch_would(self) -> Iterator[None]:
        stream = self._torch.cuda.current_stream(self.device)
        allocate = functools.partial(self._allocate, stream, threading.get_ident())
        with cupy.cuda.Device(self.device), _stream(stream.cuda_stream), cupy.cuda.using_allocator(allocate):
            yield

    def _allocate(self, stream: Any, caller: int, size: int) -> Any:
        """Memory for use on `stream`, which is not the current one in a forked thread."""
        torch = self._torch
        with contextlib.nullcontext() if threading.get_ident() == caller else torch.cuda.stream(stream):
            block = torch.empty(size, dtype=torch.uint8, device=self._device)
        return cupy.cuda.MemoryPointer(_TorchMemory(block, self.device), 0)
