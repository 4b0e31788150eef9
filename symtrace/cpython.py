"""All that differs between the versions of CPython, by what each has. No other file looks at the version."""

import sys
import types
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

_VERSION = sys.version_info[:2]

SUPPORTED = (3, 11) <= _VERSION <= (3, 15)

JUMPS_HAVE_DIRECTIONS = HAS_PRECALL = HAS_LOAD_METHOD = _VERSION < (3, 12)
OBJECT_CALLS_COUNT = _VERSION < (3, 12)  # toward the recursion limit, besides the frame of `__call__`
CACHED_PROPERTY_LOCKS = _VERSION < (3, 12)  # one lock for all instances
SUM_COMPENSATES = _VERSION >= (3, 12)  # for the rounding of floats, so a chain of `+` would differ
HAS_LOAD_FAST_CHECK = _VERSION >= (3, 12)

CALLEE_IS_LOWEST = _VERSION >= (3, 13)  # Before, a call's NULL lay under its callee.
HAS_TO_BOOL = CELLS_LOAD_AS_LOCALS = RETURN_GENERATOR_PUSHES = _VERSION >= (3, 13)
LOCALS_ARE_A_COPY = _VERSION < (3, 13)  # in `frame.f_locals`
HAS_RAW_CLOCK = _VERSION >= (3, 13)  # `PyTime_PerfCounterRaw`, in place of `_PyTime_GetPerfCounter`

BORROWS_LOCALS = CALL_EX_HAS_KEYWORDS = _VERSION >= (3, 14)

ITERATOR_SLOTS = 2 if _VERSION >= (3, 15) else 1  # on the stack. The second is an index, or NULL.
GENERATORS_CALL_ITER = _VERSION >= (3, 15)  # Before, what made a generator expression did.
LAZY_IMPORT: type | None = getattr(types, "LazyImportType", None)  # what a global is until it is first read

# The list in force. From 3.14, and by default in a free-threaded build, a context may have its own.
warning_filters: Callable[[], list[Any]] = partial(getattr, warnings, "filters")
if getattr(sys.flags, "context_aware_warnings", False):
    warning_filters = vars(warnings)["_get_filters"]


def module_of(definition: object) -> str:
    """The top-level module of a class or function, which is the same in every version."""
    return str(definition.__module__).partition(".")[0]  # From 3.15, `math.gcd` is of `math.integer`.
