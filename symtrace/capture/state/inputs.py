"""Makes the graph's inputs: a symbol for each number and size, and a Value for each array."""

from typing import Any

import numpy as np

from symtrace.capture.proxies.array import SymArray
from symtrace.capture.recording.tracer import Tracer
from symtrace.capture.state.outside import Mode
from symtrace.errors import TraceError
from symtrace.ir.paths import Path
from symtrace.ir.program import Buffer
from symtrace.ir.spec import Spec
from symtrace.symbolic.checking import require
from symtrace.symbolic.env import SIZE_RANGE, Role
from symtrace.symbolic.expressions import is_expr
from symtrace.symbolic.scalars import Sym


class Inputs:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.env = tracer, tracer.env
        self.named_sizes: dict[str, Any] = {}

    def spend(self, count: int) -> None:
        budget = self.tracer.budget
        budget.inputs -= count
        if budget.inputs < 0:
            budget.overspent()

    def symbol(self, path: Path, kind: type, role: Role, hint: Any, name: str | None = None) -> Any:
        bounds = SIZE_RANGE if role is Role.SIZE else None
        number = self.env.new_symbol(name or path.label, kind, role, hint, bounds)
        self.tracer.symbols[number.expr] = path
        return number

    def array(self, example: Any, spec: Spec, path: Path) -> Any:
        array = self.tracer.new_array(spec, (Buffer(outside=True),))
        self.tracer.inputs[array._value] = path
        if not spec.scalar and path.step != "call":
            array._converted = SymArray(array._value, array.shape, self.tracer)
        if type(example) is not Spec:
            self.tracer.evaluator.add_input(array._value, example)
            if isinstance(example, np.ndarray) and not example.flags.writeable:
                self.tracer.read_only_inputs.update(array._value.buffers)
        return array

    def with_symbolic_shape(self, example: Any, dtype: Any, scalar: bool, path: Path, mode: Mode) -> Any:
        self.spend(example.ndim)
        sizes = path.attribute("shape")
        shape = [self.size(example, axis, sizes.item(axis), mode) for axis in range(example.ndim)]
        return self.array(example, Spec.of(shape, dtype, scalar), path)

    def size(self, array: Any, axis: int, path: Path, mode: Mode) -> Any:
        size = array.shape[axis]
        name, hint = (size, array.hints.get(size)) if isinstance(size, str) else (None, size)
        if is_expr(size) or isinstance(size, Sym):
            if not (is_expr(size) and size.is_Symbol) and not (isinstance(size, Sym) and size.expr.is_Symbol):
                raise TraceError(
                    f"{path} is given as the formula {size}. To trace, a size is an int or a name."
                )
            name, hint = (size.name, None) if is_expr(size) else (size.expr.name, size.hint)
        first = self.named_sizes.get(name or "")
        if first is None:
            symbol = self.symbol(path, int, Role.SIZE, hint, name)
            if name is not None:
                self.named_sizes[name] = symbol
        else:
            symbol = self.symbol(path, int, Role.SIZE, None)
            if hint is not None and first.hint not in (None, hint):
                raise ValueError(f"the size {name!r} has two hints: {first.hint} and {hint}")
            if hint is not None:
                self.env.set_hint(first.expr, hint)
            if first.hint is not None:
                self.env.set_hint(symbol.expr, first.hint)
            if not self.env.equate_unconstrained(symbol.expr, self.env.simplify(first.expr), "same name"):
                require(symbol == first, "same name")
        if mode is Mode.PINNED or (type(array) is Spec and name is None):
            return symbol.pin("static" if mode is Mode.PINNED else "Spec")
        return symbol if first is None else first
