"""Which library an array belongs to, where it lives, and what it is in NumPy's terms.

No library is imported here: whoever holds one's array has imported it already.
"""

import functools
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from symtrace.errors import SymtraceError


@dataclass(frozen=True)
class Place:
    """`library` is "numpy", "torch", "cupy", "jax", "dask", or the name of an array API namespace."""

    library: str
    device: str
    requires_grad: bool = False  # autograd is recording, so a replay must use the library's own operations
    with_host: bool = False  # NumPy arrays stand beside a GPU's, and the caller has asked to have them copied

    def __str__(self) -> str:
        return f"{self.library} on {self.device}"


HOST = Place("numpy", "cpu")

_ARRAY_CLASSES = (
    ("torch", "torch", "Tensor"),
    ("cupy", "cupy", "ndarray"),
    ("jax", "jax", "Array"),
    ("jax", "jax.core", "Tracer"),
    ("dask", "dask.array", "Array"),
)


def library_of(value: Any) -> str | None:
    """None for anything but an array: NumPy scalars and subclasses with rules of their own included."""
    kind = type(value)
    if kind is np.ndarray or kind is np.memmap:
        return "numpy"
    if issubclass(kind, (np.ndarray, np.generic)) or not hasattr(kind, "dtype"):
        return None
    for library, module, name in _ARRAY_CLASSES:
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return library
    if hasattr(kind, "__array_namespace__") and not kind.__module__.startswith("symtrace."):
        return str(value.__array_namespace__().__name__)
    return None


def place_of(array: Any) -> Place | None:
    library = library_of(array)
    if library is None or library == "numpy":
        return HOST if library else None
    return Place(library, device_of(array), library == "torch" and _is_followed_by_torch(array))


def is_abstract(array: Any) -> bool:
    """Whether it stands for other arrays under a transform, such as `jax.jit` or `torch.vmap`."""
    library = library_of(array)
    if library == "torch":
        return bool(sys.modules["torch"]._C._functorch.is_functorch_wrapped_tensor(array))
    return library == "jax" and isinstance(array, sys.modules["jax"].core.Tracer)


def _is_followed_by_torch(tensor: Any) -> bool:
    """Whether autograd, in either direction, or a `torch.func` transform must see what is done with it."""
    torch = sys.modules["torch"]
    return bool(
        (tensor.requires_grad and torch.is_grad_enabled())
        or is_abstract(tensor)
        or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    )


def device_of(array: Any) -> str:
    library = library_of(array)
    if library in (None, "numpy"):
        return "cpu"
    if library == "torch":
        return str(array.device)
    if library == "cupy":
        return f"cuda:{array.device.id}"
    if library == "dask":
        return device_of(array._meta)
    if library == "jax":
        devices = sys.modules["jax"].local_devices()[:1] if is_abstract(array) else array.devices()
        device = min(devices, key=lambda device: device.id)
        platform = "cuda" if device.platform == "gpu" else device.platform
        return "cpu" if platform == "cpu" else f"{platform}:{device.id}"
    default = array.__array_namespace__().empty(0).device
    return "cpu" if array.device == default else str(array.device)


def is_foreign(value: Any) -> bool:
    return library_of(value) not in (None, "numpy")


def flaw_of(array: Any) -> tuple[str, str] | None:
    """Why no graph can take this array of another library, and what to do about it."""
    library = library_of(array)
    if _numpy_dtype(array.dtype) is None:
        return f"has the dtype {array.dtype}, which NumPy lacks", "Convert it first: to float32, for example."
    if library == "torch":
        torch = sys.modules["torch"]
        if array.layout is not torch.strided or array.is_nested:
            return (
                "is a sparse or nested tensor",
                "Pass a dense one, from .to_dense() or .to_padded_tensor().",
            )
        if array.is_meta:
            return "is a meta tensor, which has no data", "To trace without data, pass an st.Spec."
        if type(array) not in (torch.Tensor, torch.nn.Parameter):
            problem = f"is a {type(array).__qualname__}, a Tensor subclass with behaviour of its own"
            return problem, "Pass .as_subclass(torch.Tensor) of it if plain behaviour is what you mean."
    if library == "dask" and not all(type(size) is int for size in array.shape):
        return "is a Dask array whose shape is not known", "Call .compute_chunk_sizes() on it first."
    return None


def dtype_of(array: Any) -> np.dtype[Any]:
    """Raises a SymtraceError for a dtype that NumPy lacks."""
    dtype = _numpy_dtype(array.dtype)
    if dtype is None:
        raise SymtraceError(
            f"NumPy has no dtype like {array.dtype}, so a graph of NumPy code cannot compute in it.\n"
            "Convert the array first: to float32, for example."
        )
    return dtype


def _numpy_dtype(dtype: Any) -> np.dtype[Any] | None:
    if isinstance(dtype, np.dtype):
        return dtype if dtype.type.__module__ == "numpy" else None  # JAX registers bfloat16 with NumPy
    return _dtype_named(str(dtype).rpartition(".")[2])


@functools.cache
def _dtype_named(name: str) -> np.dtype[Any] | None:
    kind = getattr(np, name, None)
    return np.dtype(kind) if isinstance(kind, type) and issubclass(kind, np.generic) else None


def to_host(array: Any) -> np.ndarray[Any, Any]:
    """The array's values. It may share the array's memory, and it computes a lazy array."""
    library = library_of(array)
    if library == "torch":
        dtype_of(array)
        return np.asarray(array.numpy(force=True))
    if library == "cupy":
        return np.asarray(array.get())
    if library == "dask":
        computed = array.compute()
        return to_host(computed) if library_of(computed) else np.asarray(computed)
    if library == "jax" and is_abstract(array):
        concrete = array.to_concrete_value()  # there is one under `jax.grad`, but not under `jax.jit`
        return np.asarray(array if concrete is None else concrete)
    if library in (None, "numpy", "jax"):
        return np.asarray(array)
    default = array.__array_namespace__().empty(0).device
    return np.from_dlpack(array.to_device(default))


# Memory.


def layout_of(array: Any) -> tuple[int, tuple[int, ...]] | None:
    """The address of the first element and the strides in bytes, where the library has views."""
    library = library_of(array)
    if library == "cupy":
        return array.data.ptr, array.strides
    if library in ("jax", "dask") or is_abstract(array):
        return None
    if library == "torch":
        return array.data_ptr(), tuple(stride * array.element_size() for stride in array.stride())
    if device_of(array) != "cpu":
        return None
    host = to_host(array)
    return host.ctypes.data, host.strides


def byte_span(array: Any) -> tuple[int, int]:
    """The addresses that it covers, if any. An array that shows none overlaps only itself."""
    if isinstance(array, np.ndarray):
        return byte_bounds(array) if array.size else (0, 0)
    if (layout := layout_of(array)) is None:
        return -id(array) - 1, -id(array)
    if 0 in array.shape:
        return 0, 0
    address, strides = layout
    reaches = [stride * (size - 1) for stride, size in zip(strides, array.shape, strict=True)]
    low, high = (sum(extreme(reach, 0) for reach in reaches) for extreme in (min, max))
    return address + low, address + high + dtype_of(array).itemsize


def is_writable(array: Any) -> bool:
    """Whether its own library would let it be written in place."""
    library = library_of(array)
    if library != "torch":
        return bool(array.flags.writeable) if library in (None, "numpy") else library != "jax"
    steps = zip(array.stride(), array.shape, strict=True)
    is_expanded = array.numel() and any(size > 1 and not stride for stride, size in steps)
    is_frozen = array.is_inference() and not sys.modules["torch"].is_inference_mode_enabled()
    return not (is_expanded or is_frozen)


def bump_versions(*arrays: Any) -> None:
    """Tell autograd of writes that did not go through torch, so that it does not trust what it saved."""
    torch: Any = sys.modules.get("torch")
    for array in arrays if torch else ():
        if isinstance(array, torch.Tensor) and not array.is_inference():
            torch.autograd.graph.increment_version(array)
