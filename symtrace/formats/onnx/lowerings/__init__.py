"""From NumPy's calls to ONNX nodes. Importing this package fills the table; a module holds one family."""

from symtrace.formats.onnx.lowerings import (
    creation,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
    sorting,
    updates,
)

__all__ = ["creation", "elementwise", "indexing", "products", "reductions", "shapes", "sorting", "updates"]
