"""The table of operations. Importing this package fills it; each module holds one family."""

from symtrace.primitives import (  # noqa: F401
    conversions,
    counting,
    creation,
    effects,
    einsum,
    elementwise,
    fourier,
    grids,
    indexing,
    joining,
    linalg,
    lookups,
    products,
    reductions,
    repeating,
    scans,
    special,
    statistics,
    views,
)
