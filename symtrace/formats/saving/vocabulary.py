"""All that a file can name. A name may be added here, but never removed or given another meaning."""

import collections
import importlib
import types
from typing import Any

import numpy as np

from symtrace.core import custom, effects
from symtrace.errors import FormatError
from symtrace.formats import names
from symtrace.formats.saving.op_names import OP_NAMES
from symtrace.ir.op import Op
from symtrace.ir.trees import OneOf
from symtrace.numpy_ops.ufunc_methods import UFUNC_METHODS
from symtrace.symbolic.scalars import SYM_TYPES

_DICTS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
CONTAINERS = (list, set, collections.deque, types.SimpleNamespace, *_DICTS)
CONSTRUCTED = (OneOf, set, frozenset, range, collections.deque, *_DICTS, *SYM_TYPES.values())
FACTORIES = (None, bool, int, float, complex, str, list, dict, set, tuple)
FLAGS = (
    "c_contiguous",
    "f_contiguous",
    "contiguous",
    "fortran",
    "forc",
    "fnc",
    "owndata",
    "writeable",
    "aligned",
)
_CONSTANTS = (bool, int, float, complex, str, bytes, range, types.NoneType, types.EllipsisType)
_OF_PYTHONS_OWN = ("type", "id", "code_mark", "mapping_behind", "stored_items", "numpy.object_", "numpy.void")


def is_data(item: Any) -> bool:
    """Whether a constant may be handed to any op: nothing comes of calling it, or of looking into it."""
    if isinstance(item, type):
        is_python = item in (*FACTORIES, bytes, object, np.ndarray)
        return is_python or issubclass(item, (np.number, np.bool_, BaseException))
    if type(item) in (set, frozenset):
        return all(is_data(part) or (type(part) is tuple and all(map(is_data, part))) for part in item)
    is_special = item is names.OBJECTS["numpy.no_value"] or item is NotImplemented
    return type(item) in _CONSTANTS or is_special or isinstance(item, (np.generic, np.dtype, np.ufunc))


def object_named(name: str) -> Any:
    is_internal = name.startswith("types.") and name not in ("types.SimpleNamespace", "types.NoneType")
    if name not in names.OBJECTS or name in _OF_PYTHONS_OWN or is_internal:
        raise FormatError(f"it uses {name!r:.80}, which a file cannot hold.")
    return names.OBJECTS[name]


def is_allowed(key: str) -> bool:
    owner, _, last = key.rpartition(".")
    is_draw = owner in (f"random.{kind.__name__}" for kind in effects.GENERATORS)
    return key in OP_NAMES or is_draw or ufunc_named(owner if last in UFUNC_METHODS else key) is not None


def op_named(key: str) -> Op:
    if not is_allowed(key):
        raise FormatError(
            f"it uses the op {key!r:.80}, which this version of symtrace does not allow in a file. "
            "If a later version saved it, upgrade."
        )
    return names.op_named(key)


def ufunc_named(key: str) -> np.ufunc | None:
    module, _, name = key.rpartition(".")
    if module not in ("", "scipy.special"):
        return None
    try:
        found = vars(importlib.import_module(module or "numpy")).get(name)
    except ImportError:
        raise FormatError(f"it uses {key}. Install SciPy.") from None
    return found if type(found) is np.ufunc else None


def custom_op_named(name: str) -> Op:
    if (op := custom.registered(name)) is None:
        raise FormatError(
            f"it uses the custom op {name!r}, which is not registered. "
            f"Register it first, with @st.custom_op({name!r})."
        )
    return op
