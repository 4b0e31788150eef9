"""A frozen program as an ONNX model. Only `export` imports the onnx package, and only when it is called."""

import importlib.util
import os
from collections.abc import Sequence
from typing import Any

from symtrace.errors import SymtraceError
from symtrace.ir.program import Program
from symtrace.symbolic.guards import Guard


def export(
    frozen: Program, defaults: dict[str, Any], guards: Sequence[Guard], path: str | os.PathLike[str]
) -> None:
    """`guards` are for the metadata: all the graph's, with those that freezing has settled."""
    if importlib.util.find_spec("onnx") is None:
        raise SymtraceError(
            'to_onnx needs the onnx package. In a clone of symtrace, run: pip install ".[onnx]"'
        )
    from symtrace.backends.onnx.files import write
    from symtrace.backends.onnx.model import model_of

    write(*model_of(frozen, defaults, guards), path)
