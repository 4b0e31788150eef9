"""The table of lowerings, and how to add one.

A lowering takes a `Call` and then the arguments of the NumPy function, with a Tensor for each array and
each symbolic number. Its results are cast to NumPy's dtypes afterwards. A call with an argument that the
lowering does not name has no ONNX form.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from symtrace.backends.onnx.builder import Tensor
from symtrace.backends.onnx.tensors import array
from symtrace.ir.op import Op
from symtrace.ir.program import Node

Function = TypeVar("Function", bound=Callable[..., Any])
LOWERINGS: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Call:
    node: Node
    op: Op  # for a pure form, the op that writes
    dtype: Any  # of the first result
    shape: Callable[[], list[Any]]  # of the first result, where no size of it depends on the data

    def operand(self, value: Any) -> Tensor:
        """The value in the result's dtype."""
        return array(value, self.dtype)


def lowers(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(names.split(), function))
        return function

    return register
