"""Makes the Values and symbols that nodes define, with the proxies that traced code gets for them."""

from typing import Any

from symtrace import recorder
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.recording.evaluator import Evaluator
from symtrace.capture.recording.trace_env import TraceEnv
from symtrace.capture.recording.unsupported import refuse_dtype
from symtrace.core.operands import ArrayProxy, RunTimeSize
from symtrace.ir.buffers import is_read_only_view, result_buffers
from symtrace.ir.op import Aliasing
from symtrace.ir.program import OBJECT, Buffer, Node, Value
from symtrace.ir.spec import Spec, is_fixed
from symtrace.ir.trees import map_leaves
from symtrace.symbolic.env import SIZE_RANGE, Role
from symtrace.symbolic.expressions import NUMBER_TYPES, Expr, is_constant, value_of
from symtrace.symbolic.intervals import Interval
from symtrace.symbolic.scalars import Sym, wrap


class Proxies:
    """`Tracer` adds the nodes."""

    env: TraceEnv
    evaluator: Evaluator
    values: list[Value]

    def scalar_operand(self, number: Any) -> Any:
        if not isinstance(number, Sym):
            return number
        if number.env not in (None, self.env):
            raise recorder.escaped()
        expr = self.env.simplify(number.expr)
        return value_of(expr) if is_constant(expr) else expr

    def array_operand(self, array: ArrayProxy) -> Value:
        if array._recorder is not self.env.recorder:
            raise recorder.escaped()
        return array._value

    def new_array(self, spec: Any, buffers: tuple[Buffer, ...], read_only: bool = False) -> SymArray:
        if spec.dtype.kind not in "biufc" and not (spec.dtype == OBJECT and spec.scalar):
            refuse_dtype(spec.dtype, "an array")
        shape = sizes = tuple(spec.shape)
        if not is_fixed(shape):
            shape = tuple([n if type(n) is int else self.scalar_operand(n) for n in shape])
            sizes = tuple([n if type(n) is int else wrap(n, self.env) for n in shape])
        return self.new_proxy(self._new_value(spec, shape, buffers, read_only and not spec.scalar), sizes)

    def _new_value(self, like: Any, shape: tuple[Any, ...], buffers: Any, read_only: bool) -> Value:
        value = Value(f"v{len(self.values)}", shape, like.dtype, like.scalar, buffers, read_only)
        self.values.append(value)
        return value

    def new_proxy(self, value: Value, sizes: tuple[Any, ...]) -> SymArray:
        array = SymArray(value, sizes, self)  # type: ignore[arg-type]
        self.evaluator.watch(array)
        return array

    def new_number(self, name: str, kind: type) -> tuple[Any, Expr]:
        """A Python scalar that a node binds, and its symbol. A bool is bound as 0 or 1."""
        bounds = Interval(0, 1) if kind is bool else None
        number = self.env.new_symbol(name, int if kind is bool else kind, Role.RUN_TIME, bounds=bounds)
        return number != 0 if kind is bool else number, number.expr

    def new_result(
        self, spec: Any, buffers: tuple[Buffer, ...], sizes: dict[Any, Any], read_only: bool = False
    ) -> SymArray:
        """`sizes` collects, for each RunTimeSize met, its symbol and where to read it."""
        fresh = {}
        for axis, size in enumerate(spec.shape):
            if isinstance(size, RunTimeSize) and size not in sizes and size not in fresh:
                name = f"v{len(self.values)}.shape[{axis}]"
                fresh[size] = self.env.new_symbol(name, int, Role.RUN_TIME, bounds=SIZE_RANGE), axis
        if fresh or sizes:
            shape = [(fresh.get(n) or sizes[n])[0] if isinstance(n, RunTimeSize) else n for n in spec.shape]
            spec = Spec.of(shape, spec.dtype, spec.scalar)
        array = self.new_array(spec, buffers, read_only)
        sizes.update({size: (symbol, array._value, axis) for size, (symbol, axis) in fresh.items()})
        return array

    def _bind_results(self, node: Node, specs: Any, read_only: bool = False) -> Any:
        """Give the node its results, and return the proxies for them."""
        if (
            node.aliasing is Aliasing.FRESH
            and type(specs) is Spec
            and RunTimeSize not in map(type, specs.shape)
        ):
            array = self.new_array(specs, (Buffer(),), read_only)  # the common case, kept quick
            node.results = array._value
            return array
        shared, read_only = result_buffers(node), read_only or is_read_only_view(node)
        sizes: dict[Any, Any] = {}
        variables: list[Any] = []

        def bind(spec: Any) -> Any:
            made = variable = spec
            if isinstance(spec, Spec):
                fresh = spec.scalar or node.aliasing is Aliasing.FRESH
                made = self.new_result(spec, (Buffer(),) if fresh else shared, sizes, read_only)
            elif isinstance(spec, type) and spec in NUMBER_TYPES:
                subject = "".join(value.name for value in node.reads()[:1])
                made, variable = self.new_number(f"{node.op.name.rpartition('.')[2]}({subject})", spec)
            variables.append(made._value if isinstance(made, ArrayProxy) else variable)
            return made

        result = map_leaves(bind, specs)
        in_order = iter(variables)
        node.results = map_leaves(lambda _: next(in_order), specs)
        node.sizes = {symbol.expr: (value, axis) for symbol, value, axis in sizes.values()}
        return result
