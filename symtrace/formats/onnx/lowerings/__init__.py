"""From NumPy's calls to ONNX nodes. Importing this package fills the table; a module holds one family."""

from symtrace.formats.onnx.lowerings import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
    sorting,
    updates,
)
