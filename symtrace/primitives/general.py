"""Any other pure NumPy or SciPy function: kept whole, with its result's sizes bound at run time."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.ir.op import Aliasing, Op
from symtrace.primitives.elementwise import ufunc_name, ufunc_op
from symtrace.primitives.table import OPS, define, method, name_of, op_for, positional_names

_PURE_MODULES = (
    "numpy",
    "numpy.linalg",
    "numpy.fft",
    "numpy.lib.stride_tricks",
    "numpy.lib.scimath",
    "numpy.lib.array_utils",
    "numpy.polynomial",
    "scipy.special",
    "scipy.fft",
    "scipy.fftpack",
    "scipy.linalg",
    "scipy.signal",
    "scipy.ndimage",
)

# Functions of those modules that no graph can hold, by cause.
REFUSED = {
    name: cause
    for cause, names in {
        "it reads or writes a file": "save savez savez_compressed savetxt load loadtxt genfromtxt fromfile fromregex",
        "it changes a setting of the whole process": (
            "seterr seterrcall setbufsize set_printoptions printoptions scipy.special.seterr scipy.fft.set_workers "
            "scipy.fft.set_backend scipy.fft.set_global_backend scipy.fft.register_backend scipy.fft.skip_backend"
        ),
        "it reads a setting of the whole process": (
            "geterr geterrcall getbufsize get_printoptions scipy.special.geterr scipy.fft.get_workers"
        ),
        "it looks at raw memory": "frombuffer from_dlpack lib.array_utils.byte_bounds nested_iters",
        "it prints": "info show_config show_runtime test",
        "it calls back into Python": "frompyfunc",
        "it works on dates": "busday_count busday_offset is_busday datetime_as_string",
        "it makes an np.matrix": "asmatrix bmat",
    }.items()
    for name in names.split()
}

_WRITE_THEIR_FIRST = {"put", "place", "putmask", "fill_diagonal", "put_along_axis"}
_METHODS_THAT_WRITE = {"sort", "partition"}
_SEE_LAYOUT = {
    "lib.stride_tricks.as_strided",
    "shares_memory",
    "may_share_memory",
    "isfortran",
    "ndarray.view",
}
_defining = threading.RLock()


def is_library_function(function: Any) -> bool:
    """Whether this is a function of the pure parts of NumPy or SciPy."""
    if isinstance(function, np.ufunc):
        return ufunc_name(function) is not None
    module = getattr(function, "__module__", None)
    if isinstance(function, type) or not isinstance(module, str) or not hasattr(function, "__name__"):
        return False
    # `functools.wraps` copies `__module__`, so a Python function must also have been written there.
    if (
        not getattr(function, "__globals__", {"__name__": "numpy"})
        .get("__name__", "")
        .startswith(("numpy", "scipy"))
    ):
        return False
    public = module.partition("._")[0]
    return public in _PURE_MODULES or public.startswith(("numpy.polynomial.", "scipy.signal.windows"))


def _writes(name: str, names: tuple[str, ...]) -> Callable[..., list[Any]]:
    """What a function may overwrite, going by NumPy's and SciPy's habits in naming parameters."""

    def writes(*args: Any, **kwargs: Any) -> list[Any]:
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        first = [*args, *kwargs.values()][:1] if not names or names[0] not in given else [given[names[0]]]
        if name in _WRITE_THEIR_FIRST or (name == "nan_to_num" and not given.get("copy", True)):
            return first
        if any(key.startswith(("overwrite", "inplace")) and value for key, value in given.items()):
            return [*args, *kwargs.values()]
        return [given.get(key) for key in ("output", "distances", "indices" if "scipy" in name else "")]

    return writes


def _returns_nothing(*_args: Any, **_kwargs: Any) -> None:
    return None


def _general(name: str, reference: Callable[..., Any], writes: Callable[..., list[Any]], **traits: Any) -> Op:
    variant = "" if name not in OPS else f"{getattr(reference, '__module__', '')}.{id(reference)}"
    infer = _returns_nothing if name in _WRITE_THEIR_FIRST else None
    return define(name, reference, infer, aliasing=Aliasing.UNKNOWN, writes=writes, variant=variant, **traits)


def library_op(function: Any) -> Op:
    """The op for a function that `is_library_function` accepts."""
    with _defining:
        op = ufunc_op(function) if isinstance(function, np.ufunc) else op_for(function)
        if op is None:
            name = name_of(function)
            op = _general(
                name, function, _writes(name, positional_names(function)), sees_layout=name in _SEE_LAYOUT
            )
        return op


def ufunc_method_op(ufunc: np.ufunc, name: str) -> Op:
    """`np.add.reduce` and the like."""
    key = f"{ufunc_name(ufunc)}.{name}"
    with _defining:
        if key not in OPS:
            parameters = {
                "reduce": ("array", "axis", "dtype", "out", "keepdims", "initial", "where"),
                "accumulate": ("array", "axis", "dtype", "out"),
                "reduceat": ("array", "indices", "axis", "dtype", "out"),
            }.get(name, ())
            writes = (lambda a, *_: [a]) if name == "at" else None
            infer = _returns_nothing if name == "at" else None
            define(key, getattr(ufunc, name), infer, writes=writes, parameters=parameters)
        return OPS[key]


def method_op(name: str) -> Op:
    """An ndarray method that has no function of the same meaning."""
    key = f"ndarray.{name}"
    with _defining:
        if key not in OPS:
            writes = (lambda a, *_args, **_kwargs: [a]) if name in _METHODS_THAT_WRITE else None
            infer = _returns_nothing if writes else None
            define(
                key,
                method(name),
                infer,
                aliasing=Aliasing.UNKNOWN,
                writes=writes,
                sees_layout=key in _SEE_LAYOUT,
            )
        return OPS[key]
