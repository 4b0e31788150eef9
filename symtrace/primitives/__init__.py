"""The table of operations. Importing this package fills it; each module holds one family."""

from symtrace.primitives import (  # noqa: F401
    conversions,
    creation,
    effects,
    elementwise,
    indexing,
    joining,
    products,
    reductions,
    special,
    views,
)
