"""What a whole loop's machine code tells Python. Each message has operands, which lie in the frame."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from symtrace.ir.program import Node
from symtrace.loops.ir.expressions import DType
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.statements import Body


class ArrayForm(NamedTuple):
    dtype: DType
    rank: int


Form: TypeAlias = ArrayForm | DType | type
"""An operand is an array, a NumPy scalar or a Python number."""


class Level(NamedTuple):
    """The code is in this `body` of `node`, and has run the nodes before `position`."""

    node: Node
    body: Body
    position: int


@dataclass(frozen=True, eq=False)
class Exit:
    """Python is to go on from inside these `levels`, outermost first. With none, it runs the whole loop.

    The operands are the `variables`. Each level has some nodes to run `again`, as they were only inlined.
    """

    levels: tuple[Level, ...] = ()
    again: tuple[list[Node], ...] = ()
    variables: tuple[Any, ...] = ()


AT_START = Exit()


class Message(NamedTuple):
    """A `Kernel` or a `Node` is work too large for one thread. None means that the loop has ended."""

    subject: Exit | Kernel | Node | None
    forms: tuple[Form, ...]
