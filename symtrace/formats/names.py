"""The names by which an encoded graph refers to ops, and to the classes and functions of its libraries."""

import builtins
import collections
import importlib
import math
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace import libraries
from symtrace.capture.state import loading
from symtrace.core import effects
from symtrace.core.table import OPS
from symtrace.errors import FormatError
from symtrace.formats.records import class_mark
from symtrace.ir.op import Op
from symtrace.ir.trees import OneOf
from symtrace.numpy_ops import densities
from symtrace.numpy_ops.conversions import python_call_op
from symtrace.numpy_ops.general import REFUSED, is_library_function, library_op, method_op
from symtrace.numpy_ops.ufunc_methods import UFUNC_METHODS, ufunc_method_op
from symtrace.symbolic.scalars import SYM_TYPES
from symtrace.transforms.freezing.program import code_mark
from symtrace.transforms.freezing.snapshot import GLOBAL_GENERATOR

_BUILTINS = (
    "bool int float complex str bytes tuple list dict set frozenset range slice object type len vars id"
)
_TYPES = "SimpleNamespace FunctionType MethodType BuiltinMethodType ModuleType MappingProxyType NoneType"
OBJECTS: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in (*_BUILTINS.split(), "Ellipsis", "NotImplemented")},
    **{n: c for n, c in vars(builtins).items() if isinstance(c, type) and issubclass(c, BaseException)},
    **{
        f"collections.{n}": getattr(collections, n)
        for n in ("OrderedDict", "defaultdict", "deque", "Counter")
    },
    **{f"types.{name}": getattr(types, name) for name in _TYPES.split()},
    # C's integers have names of their own only on some platforms, and a file opens on all.
    **{f"numpy.{name}": getattr(np, name) for name in ("intc", "uintc", "longlong", "ulonglong")},
    **{f"numpy.{cls.__name__}": cls for cls in (*np.sctypeDict.values(), np.ndarray, np.memmap)},
    **{f"numpy.random.{cls.__name__}": cls for cls in effects.GENERATORS},
    **{f"symtrace.{cls.__name__}": cls for cls in SYM_TYPES.values()},
    **{f"numpy.{cls.__name__}": cls for cls in (np.linalg.LinAlgError, np.exceptions.AxisError)},
    "numpy.array": np.array,
    **{f"{m.__name__}.{name}": getattr(m, name) for m in (np, math) for name in ("nan", "inf")},
    "numpy.no_value": np._NoValue,
    "numpy.random": GLOBAL_GENERATOR,
    "sys": vars(sys),
    "one_of": OneOf,
    "code_mark": code_mark,
    "class_mark": class_mark,
    "device_of": libraries.device_of,
    "mapping_behind": loading.mapping_behind,
    "plain_value": loading.plain_value,
    "stored_items": loading.stored_items,
}
NAMES = {id(value): name for name, value in OBJECTS.items()}

_PURE_BUILTINS = ("builtins.pow", "builtins.sum")
_IMPURE_METHODS = ("tofile", "dump", "dumps", "resize", "setflags", "setfield")


def key_of(op: Op) -> str:
    return f"{op.name}:{op.variant}" if op.variant else op.name


def has_lasting_name(op: Op) -> bool:
    """Whether its name leads to it in a process that has not met it yet."""
    function = op.reference
    if isinstance(function, np.ufunc) or not is_library_function(function) or library_op(function) is not op:
        return True
    return not op.variant and _library_function(op.name) is function


def op_named(key: str) -> Op:
    """Many ops are defined when a trace first meets them. Only those that one could meet are found."""
    if key in OPS:
        return OPS[key]
    owner, _, name = key.rpartition(".")
    generators = {f"random.{cls.__name__}": cls for cls in effects.GENERATORS}
    if not name.startswith("_"):
        if hasattr(generators.get(owner), name) and name not in effects.NOT_DRAWS:
            return effects.draw_op(generators[owner], name)
        if owner == "ndarray" and hasattr(np.ndarray, name) and name not in _IMPURE_METHODS:
            return method_op(name)
        is_pure = owner in ("math", "cmath") or key in _PURE_BUILTINS
        if is_pure and callable(function := getattr(importlib.import_module(owner), name, None)):
            return python_call_op(function)
        if name in UFUNC_METHODS and isinstance(ufunc := _library_function(owner), np.ufunc):
            return ufunc_method_op(ufunc, name)
        family, _, distribution = owner.rpartition(".")
        if family == "scipy.stats" and name in densities.methods_of(distribution):
            return densities.density_op(distribution, name)
        if owner == "scipy.stats" and densities.distribution_named(name) is not None:
            return densities.freezing_op(name)
        if key not in REFUSED and (function := _library_function(key)) is not None:
            return library_op(function)
    raise FormatError(
        f"this graph uses the op {key!r}, which is not known here. "
        "Use the versions of symtrace, NumPy and SciPy that it was made with."
    )


def _library_function(key: str) -> Callable[..., Any] | None:
    *modules, name = key.split(".") if key.startswith("scipy.") else ("numpy", *key.split("."))
    if not all(part.isidentifier() and not part.startswith("_") for part in modules):
        return None
    try:
        function = getattr(importlib.import_module(".".join(modules)), name, None)
    except ImportError:
        return None
    return function if is_library_function(function) else None


def found_by_name(value: Any) -> Any:
    """What the module and qualified name of a function or class lead to; None if nothing."""
    found: Any = sys.modules.get(getattr(value, "__module__", None) or "")
    for part in str(getattr(value, "__qualname__", "")).split("."):
        found = getattr(found, part, None)
    return found


def is_named(value: Any) -> bool:
    return found_by_name(value) is value
