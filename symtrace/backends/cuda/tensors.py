"""CUDA torch tensors as CuPy arrays over the same memory, on torch's current stream."""

import functools
import sys
import threading
from typing import Any

import cupy
import numpy as np

from symtrace import libraries
from symtrace.backends.cuda.array_boundary import CupyBorder, Surrounding
from symtrace.backends.cuda.transfers import upload
from symtrace.libraries import Place


class _TorchMemory(cupy.cuda.UnownedMemory):  # type: ignore[misc]
    """A tensor's storage, as CuPy's memory."""

    __slots__ = "is_copy", "is_unseen", "tensor"

    def __init__(self, tensor: Any, device: int, is_copy: bool = False, is_unseen: bool = False) -> None:
        storage = tensor.untyped_storage()
        super().__init__(storage.data_ptr(), storage.nbytes(), storage, device)
        self.tensor, self.is_copy, self.is_unseen = tensor, is_copy, is_unseen


class _StreamHandle:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


@functools.cache
def _stream(handle: int) -> Any:
    return cupy.cuda.Stream.from_external(_StreamHandle(handle)) if handle else cupy.cuda.Stream.null


@functools.cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


class TorchBorder(CupyBorder):
    """CuPy allocates from torch during the replay, so results are ordinary tensors, and there is one pool."""

    shares_memory = False  # not reversed views, which `release` copies
    whole_blocks = _TorchMemory

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self._torch = torch = sys.modules["torch"]
        self._plain = torch.Tensor, torch.nn.Parameter
        self._device = torch.device("cuda", self.device)
        self._forward_ad = torch.autograd.forward_ad
        self._dtypes: dict[Any, np.dtype[Any]] = {}

    def admit(self, array: Any) -> Any:
        if type(array) not in self._plain or array.device != self._device:
            return self._admit_from_host(array)
        may_be_followed = array.requires_grad or self._forward_ad._current_level >= 0
        if may_be_followed and (libraries.place_of(array) or self.place).requires_grad:
            raise TypeError("autograd cannot follow a kernel")
        if (dtype := self._dtypes.get(array.dtype)) is None:
            dtype = self._dtypes[array.dtype] = libraries.dtype_of(array)
        is_lazy = array.is_conj() or array.is_neg()  # its memory does not hold its values
        tensor = array.resolve_conj().resolve_neg() if is_lazy else array
        memory = _TorchMemory(tensor, self.device, is_lazy)
        start = cupy.cuda.MemoryPointer(memory, tensor.storage_offset() * dtype.itemsize if memory.ptr else 0)
        strides = None if tensor.is_contiguous() else tuple(step * dtype.itemsize for step in tensor.stride())
        return cupy.ndarray(tuple(tensor.shape), dtype, start, strides)

    def empty(self, shape: Any, dtype: np.dtype[Any]) -> Any:
        """Made as a tensor of this form, which `release` can hand out as it is."""
        if self._torch._C._cuda_getCurrentRawStream(self.device) != cupy.cuda.get_current_stream().ptr:
            return cupy.ndarray(shape, dtype)  # in a forked thread
        tensor = self._torch.empty(shape, dtype=_torch_dtype(dtype), device=self._device)
        memory = _TorchMemory(tensor, self.device, False, True)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))

    def is_writable(self, admitted: Any) -> bool:
        memory = admitted.data.mem if type(admitted) is cupy.ndarray else None
        if type(memory) is not _TorchMemory:
            return super().is_writable(admitted)
        is_usual = admitted.flags.c_contiguous and not memory.tensor.is_inference()
        return not memory.is_copy and (is_usual or libraries.is_writable(memory.tensor))

    def note_writes(self, *arrays: Any) -> None:
        libraries.bump_versions(*arrays)

    def release(self, array: Any) -> Any:
        array = upload(array)
        dtype, memory = _torch_dtype(array.dtype), array.data.mem
        if not array.size:
            return self._torch.empty(array.shape, dtype=dtype, device=self._device)
        if type(memory) is not _TorchMemory:
            return self.release(array.copy())
        tensor, size = memory.tensor, array.itemsize
        if (
            memory.is_unseen
            and array.flags.c_contiguous
            and (tensor.shape, tensor.dtype) == (array.shape, dtype)
        ):
            memory.is_unseen = False
            return tensor
        steps = [array.data.ptr - memory.ptr, *array.strides]
        if any(step < 0 or step % size for step in steps):
            return self.release(array.copy())  # torch has no negative strides
        offset, *strides = (step // size for step in steps)
        if tensor.dtype == dtype:  # As a view in torch's eyes too, it shares the version counter.
            return tensor.as_strided(array.shape, strides, offset)
        view = self._torch.empty(0, dtype=dtype, device=self._device)
        return view.set_(tensor.untyped_storage(), offset, array.shape, strides)

    def is_shared(self, array: Any, released: Any) -> bool:
        return type(array) is not cupy.ndarray or not array.size or array.data.ptr == released.data_ptr()

    def surroundings(self) -> list[Surrounding]:
        return [
            *super().surroundings(),
            functools.partial(_AsTorchWould, self._torch, self._device, self.device),
        ]


class _AsTorchWould:
    """CuPy's work goes to torch's current stream, and its memory comes from torch."""

    __slots__ = "_allocator", "_caller", "_device", "_index", "_outer", "_stream", "_torch"

    def __init__(self, torch: Any, device: Any, index: int) -> None:
        self._torch, self._device, self._index, self._caller = torch, device, index, threading.get_ident()
        # `torch.cuda.current_stream` takes as long as a launch.
        self._stream = _stream(torch._C._cuda_getCurrentRawStream(index))

    def __enter__(self) -> None:
        # Leaving a `with` block would forget a stream that the caller chose by `use`.
        self._outer = cupy.cuda.get_current_stream()
        self._stream.use()
        self._allocator = cupy.cuda.using_allocator(self._allocate)
        self._allocator.__enter__()

    def __exit__(self, *_: object) -> None:
        self._allocator.__exit__(None, None, None)
        del self._allocator  # which refers back to this
        self._outer.use()

    def _allocate(self, size: int) -> Any:
        torch, device = self._torch, self._device
        if threading.get_ident() == self._caller or not self._stream.ptr:
            block = torch.empty(size, dtype=torch.uint8, device=device)
        else:  # A forked thread starts on the default stream.
            with torch.cuda.stream(torch.cuda.ExternalStream(self._stream.ptr, device)):
                block = torch.empty(size, dtype=torch.uint8, device=device)
        return cupy.cuda.MemoryPointer(_TorchMemory(block, self._index), 0)
