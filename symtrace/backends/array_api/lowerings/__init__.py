"""From NumPy's calls to the standard's. Importing this package fills the table; a module holds one family."""

from symtrace.backends.array_api.lowerings import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    linalg,
    reductions,
    shapes,
    sorting,
    ufuncs,
    updates,
)
