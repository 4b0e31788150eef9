"""The two ways in which a proxy adds to the trace: by an op, or by a call of NumPy's."""

from collections.abc import Callable
from typing import Any

from symtrace import recorder
from symtrace.core.table import apply
from symtrace.ir.op import Op


def record(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """`apply` for a proxy's own methods, which have nothing to run on once the trace has ended."""
    recorder.active()
    return apply(op, *args, **kwargs)


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function as the traced code would."""
    return recorder.active().call(function, *args, **kwargs)
