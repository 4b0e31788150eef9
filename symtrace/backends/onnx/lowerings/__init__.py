"""From NumPy's calls to ONNX nodes. Importing this package fills the table; a module holds one family."""

from symtrace.backends.onnx.lowerings import (
    creation,  # noqa: F401
    elementwise,  # noqa: F401
    fourier,  # noqa: F401
    indexing,  # noqa: F401
    reductions,  # noqa: F401
    shapes,  # noqa: F401
    sorting,  # noqa: F401
    strides,  # noqa: F401
    updates,  # noqa: F401
)
