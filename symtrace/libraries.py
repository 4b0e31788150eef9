"""Which library an array belongs to, where it lives, and what it is in NumPy's terms.

No library is imported here: whoever holds one's array has imported it already.
"""

import functools
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace.errors import SymtraceError


@dataclass(frozen=True)
class Place:
    """`library` is "numpy", "torch", "cupy", "jax", "dask", or the name of an array API namespace."""

    library: str
    device: str
    requires_grad: bool = False  # autograd is recording, so a replay must use the library's own operations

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
    if library == "torch":
        recording = array.requires_grad and sys.modules["torch"].is_grad_enabled()
        return Place(library, str(array.device), recording)
    return Place(library, _device_of(array, library))


def _device_of(array: Any, library: str) -> str:
    if library == "cupy":
        return f"cuda:{array.device.id}"
    if library == "dask":
        return (place_of(array._meta) or HOST).device
    if library == "jax":
        jax = sys.modules["jax"]
        devices = jax.local_devices()[:1] if isinstance(array, jax.core.Tracer) else array.devices()
        device = min(devices, key=lambda device: device.id)
        platform = "cuda" if device.platform == "gpu" else device.platform
        return "cpu" if platform == "cpu" else f"{platform}:{device.id}"
    default = array.__array_namespace__().empty(0).device
    return "cpu" if array.device == default else str(array.device)


def dtype_of(array: Any) -> np.dtype[Any]:
    """Raises a SymtraceError for a dtype that NumPy lacks."""
    dtype = _numpy_dtype(type(array.dtype), array.dtype)
    if dtype is None:
        raise SymtraceError(
            f"NumPy has no dtype like {array.dtype}, so a graph of NumPy code cannot compute in it.\n"
            "Convert the array first: to float32, for example."
        )
    return dtype


@functools.lru_cache(maxsize=256)
def _numpy_dtype(_kind: type, dtype: Any) -> np.dtype[Any] | None:
    """`_kind` keeps two libraries' dtypes from being compared, which some warn of."""
    if isinstance(dtype, np.dtype):
        return dtype if dtype.type.__module__ == "numpy" else None  # JAX registers bfloat16 with NumPy
    name = str(dtype).rpartition(".")[2]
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
    if library in (None, "numpy", "jax"):
        return np.asarray(array)
    default = array.__array_namespace__().empty(0).device
    return np.from_dlpack(array.to_device(default))
