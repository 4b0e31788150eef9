"""Lowering inside a whole loop, where code can check what it assumes, and leave if that is not so."""

from typing import Any

import numpy as np

from symtrace.ir.program import Buffer, Node, Value
from symtrace.loops.fusion.block import Block
from symtrace.loops.fusion.memory import Origins
from symtrace.loops.fusion.planning import Planner
from symtrace.loops.fusion.speculation import only_if
from symtrace.loops.ir.expressions import ONE, ZERO, DType, Expr
from symtrace.loops.ir.statements import Bind, CheckOverlap
from symtrace.loops.ir.storage import View, plain, python_type
from symtrace.symbolic import expressions as symbolic
from symtrace.symbolic.expressions import as_expr
from symtrace.symbolic.operations import ToInt


class LoopBlock(Block):
    """The conditions of `speculation` are checked each iteration. `constants` gains the arrays met."""

    def __init__(
        self, planner: Planner, origins: Origins, constants: dict[Value, np.ndarray[Any, Any]]
    ) -> None:
        super().__init__(planner.context, origins, certain=False)
        self._constants = constants
        self.locked: set[Value] = set()  # views of read-only arrays. A reshape's own flag does not say so

    def begin(self, node: Node) -> None:
        super().begin(node)
        self.binds: list[Bind] = []

    def check(self, left: Any, sign: str, right: Any) -> None:
        self.assume(symbolic.relation(as_expr(left), sign, as_expr(right)))

    def assume(self, condition: Any) -> None:
        self.speculation.conditions[as_expr(condition)] = None

    def is_stretched(self, own: Expr, wanted: Expr) -> bool:
        if own is not ONE and own is not wanted:
            self.check(own.label, "==", wanted.label)
        return own is ONE

    def _require_fit(self, number: Any, dtype: DType) -> None:
        if dtype == np.float64 and self.node.op.ufunc and abs(getattr(number, "real", 0)) < 2**63:
            return  # A 64-bit integer is rounded once, here as in NumPy.
        super()._require_fit(number, dtype)

    def _complex(self, number: Any, dtype: DType) -> Expr:
        only_if(not symbolic.is_expr(number) or symbolic.type_of(number) is not complex)
        return super()._complex(number, dtype)

    def _require_apart_or_in_step(self, target: View, source: View) -> None:
        arrays = target.array, source.array
        self.statements.append(CheckOverlap(self.call, arrays, frozenset(), target, source))

    def bind(self, symbol: symbolic.Expr, value: Value) -> None:
        view = self.view(value)
        element = view.at([ZERO] * value.ndim)
        self.binds.append(Bind(self.call, (view.array,), frozenset(), symbol, element))

    def integer(self, operand: Any) -> Any:
        """An index or a slice's bound, as an int or an expression."""
        operand = plain(operand)
        if type(operand) is Value and operand.scalar and operand.dtype.kind in "iu":
            symbol = symbolic.symbol(f"index({operand.name})", int)
            self.bind(symbol, operand)
            return symbol
        operand = int(operand) if isinstance(operand, np.integer) else operand
        only_if(python_type(operand) is int)
        return operand

    def truncated(self, number: Any) -> Any:
        """A NumPy scalar or a Python number as `int()` makes it."""
        if type(number) is Value and number.dtype.kind == "f":
            symbol = symbolic.symbol(f"float({number.name})", float)
            self.bind(symbol, number)
            number = symbol
        is_float = symbolic.is_expr(number) and symbolic.type_of(number) is float
        return ToInt(number) if is_float else self.integer(number) if type(number) is Value else number

    def constant(self, array: np.ndarray[Any, Any]) -> Value:
        value = Value(f"constant{len(self._constants)}", array.shape, array.dtype, False, (Buffer(),))
        self._constants[value] = array
        return value
