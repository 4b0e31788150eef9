"""Any other pure NumPy or SciPy function: kept whole, with its result's sizes bound at run time."""

from typing import Any

import numpy as np

from symtrace.classes import is_within
from symtrace.core.elementwise import ufunc_name, ufunc_op
from symtrace.core.table import (
    OPS,
    define,
    defining,
    method,
    name_of,
    op_for,
    positional_names,
    public_module,
)
from symtrace.core.writes import first_argument, overwritten
from symtrace.ir.op import Aliasing, Op
from symtrace.numpy_ops.lapack import routine_name, routine_op
from symtrace.numpy_ops.scipy_shapes import scipy_rule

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
    "scipy.spatial.distance",
)
ASSERTIONS = (
    *("assert_", "assert_allclose", "assert_almost_equal", "assert_approx_equal", "assert_equal"),
    *("assert_array_almost_equal", "assert_array_almost_equal_nulp", "assert_array_equal"),
    "assert_array_less",
)
# These modules also draw, print or return objects, so their pure functions are named one by one.
_PURE_FUNCTIONS = {
    "numpy.testing": frozenset(ASSERTIONS),
    "scipy.integrate": frozenset(["trapezoid", "cumulative_trapezoid", "simpson", "cumulative_simpson"]),
    "scipy.stats": frozenset(
        [
            "rankdata",
            "zscore",
            "entropy",
            "skew",
            "kurtosis",
            "moment",
            "sem",
            "iqr",
            "gmean",
            "hmean",
            "trim_mean",
            "median_abs_deviation",
        ]
    ),
}

# Functions of those modules that no graph can hold, by cause.
REFUSED = {
    name: cause
    for cause, names in {
        "it reads or writes a file": (
            "save savez savez_compressed savetxt load loadtxt genfromtxt fromfile fromregex"
        ),
        "it changes a setting of the whole process": (
            "seterr seterrcall setbufsize set_printoptions printoptions polynomial.set_default_printstyle "
            "scipy.special.seterr scipy.fft.set_workers scipy.fft.set_backend scipy.fft.set_global_backend "
            "scipy.fft.register_backend scipy.fft.skip_backend"
        ),
        "it reads a setting of the whole process": (
            "geterr geterrcall getbufsize get_printoptions scipy.special.geterr scipy.fft.get_workers"
        ),
        "it looks at raw memory": "lib.array_utils.byte_bounds nested_iters",
        "it may draw from NumPy's global generator": (
            "scipy.linalg.clarkson_woodruff_transform scipy.linalg.logm scipy.linalg.fractional_matrix_power "
            "scipy.spatial.distance.directed_hausdorff"
        ),
        "it may time the machine": "scipy.signal.choose_conv_method",
        "it prints": "info show_config show_runtime test scipy.linalg.funm scipy.linalg.signm",
        "it calls back into Python": "frompyfunc",
        "it works on dates": "busday_count busday_offset is_busday datetime_as_string",
        "it makes an np.matrix": "asmatrix bmat",
    }.items()
    for name in names.split()
}

_METHODS_THAT_WRITE = {"sort", "partition"}
_SEE_LAYOUT = {"shares_memory", "may_share_memory", "isfortran", "ndarray.view"}
_READ_PRINT_OPTIONS = {"array2string", "array_repr", "array_str"}


def is_library_function(function: Any) -> bool:
    """Whether this is a function of the pure parts of NumPy or SciPy."""
    if isinstance(function, np.ufunc):
        return ufunc_name(function) is not None
    if routine_name(function) is not None:
        return True
    if isinstance(function, type) or not hasattr(function, "__name__"):
        return False
    # `functools.wraps` copies `__module__`, so a Python function must also have been written there.
    written_in = getattr(function, "__globals__", {"__name__": "numpy"}).get("__name__", "")
    if not is_within(written_in, "numpy", "scipy") or written_in == "numpy.__config__":
        return False
    module = public_module(function)
    if module in _PURE_FUNCTIONS:
        return function.__name__ in _PURE_FUNCTIONS[module]
    return module in _PURE_MODULES or module.startswith(("numpy.polynomial.", "scipy.signal.windows"))


def library_op(function: Any) -> Op:
    """The op for a function that `is_library_function` accepts."""
    if routine_name(function) is not None:
        return routine_op(function)
    with defining:
        op = ufunc_op(function) if isinstance(function, np.ufunc) else op_for(function)
        if op is None and public_module(function) == "numpy.testing":
            op = define(name_of(function), function, lambda *_args, **_kwargs: None, effect=True)
        if op is None:
            name = name_of(function)
            outputs = ("output", "distances", "indices") if name.startswith("scipy.ndimage") else ()
            op = define(
                name,
                function,
                scipy_rule(name, function),
                aliasing=Aliasing.UNKNOWN,
                writes=overwritten(positional_names(function), outputs),
                sees_layout=name in _SEE_LAYOUT,
                effect=name in _READ_PRINT_OPTIONS,
                variant=f"{function.__module__}.{id(function)}" if name in OPS else "",
            )
        return op


def method_op(name: str) -> Op:
    """An ndarray method that has no function of the same meaning."""
    key = f"ndarray.{name}"
    with defining:
        if key in OPS:
            return OPS[key]
        if name in _METHODS_THAT_WRITE:
            return define(key, method(name), lambda *_args, **_kwargs: None, writes=first_argument)
        return define(key, method(name), aliasing=Aliasing.UNKNOWN, sees_layout=key in _SEE_LAYOUT)
