"""Emits the steps of a whole loop that allocate, view and compute arrays."""

from collections.abc import Callable, Container, Mapping
from contextlib import nullcontext
from functools import reduce
from typing import Any

from symtrace.backends.native.codegen import numpy_loops, operators, task
from symtrace.backends.native.codegen.entry import DATA
from symtrace.backends.native.llvm.builder import I64, PTR, Value
from symtrace.backends.native.loops import frame
from symtrace.backends.native.loops.arrays import VIEW, Strided, load, store
from symtrace.backends.native.loops.kernels import SerialKernel, variant_of
from symtrace.backends.native.loops.messages import ArrayForm, Form
from symtrace.backends.native.loops.numbers import HIGHEST, Number
from symtrace.backends.native.loops.state import Held, State
from symtrace.backends.native.variants import Variant
from symtrace.loops.ir.expressions import ONE, ZERO, Array, Load
from symtrace.loops.ir.kernel import Kernel, Store
from symtrace.loops.ir.statements import Assign, CheckIndices, CheckOverlap, Launch, MakeView, Multiply
from symtrace.loops.ir.storage import View, is_in_a_register, key_of
from symtrace.symbolic.expressions import Expr, as_expr

HEAVY_KERNEL = 2_000_000
HEAVY_PRODUCT = 300_000
"""Weighted iterations from which threads, or BLAS, repay a trip through Python."""

LEAST_FOR_BLAS = 512
"""Terms from which a product repays a direct call of BLAS. A kernel suits only some shapes and layouts."""

_PYTHON_TYPES = {"b": bool, "i": int, "f": float}


class Work:
    def __init__(self, state: State, boxed: Container[Any], lengths: Mapping[Expr, int]) -> None:
        self._state, self._builder, self._boxed, self._lengths = state, state.builder, boxed, lengths
        self._kernels: dict[tuple[Kernel, Variant], SerialKernel] = {}

    def bytes_of(self, array: Array) -> Value:
        """May leave, for NumPy to refuse the shape."""
        numbers = self._state.numbers
        sizes = [numbers.within(numbers.get(as_expr(size.label)), 0, HIGHEST) for size in array.shape]
        total: Number = reduce(numbers.multiply, sizes, numbers.constant(array.dtype.itemsize))
        return total.value

    def allocate(self, array: Array, size: Value) -> None:
        state, shape = self._state, list(map(self._state.element, array.shape))
        if array.label.value is not None and array.label.value.scalar:  # Its value is filled in next.
            frame.hold_gil(self._builder)
            made = state.objects.checked(state.objects.number(array.dtype, size.like(0), size.like(0)))
            state.values[key_of(array)] = Strided.opaque(state.keep(made, array.dtype), made)
            return
        if key_of(array) in self._boxed:
            frame.hold_gil(self._builder)
            made = state.objects.array(array.dtype, shape)
            slot, data = state.keep(made, array.dtype), self._builder.load(PTR, made.offset(DATA))
        else:
            slot = state.free_slot(array.dtype, state.new_buffer)
            data = frame.reserve(self._builder, slot, size)
        state.values[key_of(array)] = Strided.packed(slot, data, shape, array.dtype.itemsize)

    def make_view(self, step: MakeView) -> None:
        if step.value.scalar:  # A second name for a repeated scalar.
            return self._state.bind(step.value, self._state.values[key_of(step.view.array)])
        counter, view = frame.slot(self._builder, frame.VIEWS), self._viewed(step.view)
        if step.value in self._boxed:
            state, dtype = self._state, step.value.dtype
            frame.hold_gil(self._builder)
            made = state.objects.array(dtype, view.shape, (view, state.objects.held(view)))
            return state.bind(step.value, view._replace(owner=state.keep(made, dtype)))
        serial = self._builder.load(I64, counter) + 2 * VIEW  # Kept odd below, it never wraps to 0.
        self._builder.store(serial, counter)
        self._state.bind(step.value, view._replace(owner=view.owner | serial | VIEW))

    def _viewed(self, view: View) -> Strided:
        origin, shape = (list(map(self._state.element, exprs)) for exprs in (view.origin, view.shape))
        return self._state.array(key_of(view.array)).viewed(view, origin, shape)

    def fails(self, check: CheckIndices | CheckOverlap) -> Value:
        if isinstance(check, CheckIndices):
            lowest, highest = (self._state.element(Load(check.extremes, [end])) for end in (ZERO, ONE))
            size = self._state.element(check.size)
            return (lowest < -size) | (highest >= size)
        target, source = self._viewed(check.target), self._viewed(check.source)
        (low, high), (other_low, other_high) = (
            target.span(check.target.array.dtype.itemsize),
            source.span(check.source.array.dtype.itemsize),
        )
        one, other = target.strides[-1], source.strides[-1]
        return one.ne(other) & ((one ^ other) >= 0) & (low < other_high) & (other_low < high)

    def assign(self, step: Assign) -> None:
        state, array = self._state, step.target.array
        value, *imaginary = state.elements([step.value], is_data=True)
        if is_in_a_register(array.label.value):
            state.values[key_of(array)] = value
            return
        address = state.array(key_of(array)).address(list(map(state.element, step.target.index)))
        mask = Store(step.target, step.value).mask
        with self._builder.when(state.element(mask)) if mask else nullcontext():
            for place, part in enumerate([value, *imaginary]):
                store(part, address.offset(place * part.type.itemsize))
        if state.last_store is not None:
            state.last_store.address, state.last_store.value = address, value

    def multiply(self, step: Multiply) -> None:
        """In a kernel if it is tiny, through Python if it is large, and otherwise by NumPy's inner loop."""
        operands, dtype = [*step.node.args, step.node.results], step.node.results.dtype

        def post(*_: Any) -> int:
            return self._state.post_operands(step.node, operands)

        are_matrices = all(operand.ndim == 2 and operand.dtype == dtype for operand in operands)
        if not are_matrices or dtype not in numpy_loops.BLAS_DTYPES or step.launch.kernel.watched:
            return self._run(step.launch, HEAVY_PRODUCT, post)
        left, right, result = map(self._state.array, operands)
        (rows, terms), columns = left.shape, right.shape[1]
        suits = left.suits_blas(dtype.itemsize) & right.suits_blas(dtype.itemsize)
        suits &= rows * terms * columns >= LEAST_FOR_BLAS
        # NumPy uses no BLAS for an outer product, so a kernel that runs along rows is quicker.
        if right.layout[:1] == (1,):
            suits &= terms > 1

        def by_blas() -> None:
            data, sizes = [left.data, right.data, result.data], [rows.like(1), rows, terms, columns]
            strides = [*[rows.like(0)] * 3, *left.strides, *right.strides, *result.strides]
            numpy_loops.run("matmul", dtype, data, sizes, strides)

        heavy = suits.select(rows.like(HEAVY_KERNEL), rows.like(HEAVY_PRODUCT))
        self._run(
            step.launch, heavy, post, lambda by_kernel: self._builder.if_else(suits, by_blas, by_kernel)
        )

    def launch(self, launch: Launch) -> None:
        def post(arrays: list[Strided], arguments: list[Value]) -> int:
            forms: list[Form] = [ArrayForm(array.dtype, len(array.shape)) for array in launch.arrays]
            forms += [_PYTHON_TYPES[argument.dtype.kind] for argument in launch.arguments]
            operands: list[Held] = [*arrays, *arguments]
            return self._state.post(launch.kernel, list(zip(forms, operands, strict=True)))

        self._run(launch, HEAVY_KERNEL, post, has_variants=True)

    def _run(
        self,
        launch: Launch,
        heavy: int | Value,
        post: Callable[[list[Strided], list[Value]], int],
        if_light: Callable[[Callable[[], None]], Any] = lambda by_kernel: by_kernel(),
        has_variants: bool = False,
    ) -> None:
        state, builder = self._state, self._builder
        arrays, arguments = (
            list(map(self._in_memory, launch.arrays)),
            list(map(state.element, launch.arguments)),
        )
        key = launch.kernel, variant_of(launch, tuple(array.layout for array in arrays), self._lengths)
        if key not in self._kernels:
            self._kernels[key] = SerialKernel(builder.module, *key)
        kernel = self._kernels[key]
        inputs = kernel.inputs(arrays, arguments)
        work = kernel.work(builder, inputs, has_variants)
        builder.if_else(
            work.compare("uge", heavy),
            lambda: frame.ask_python(builder, post(arrays, arguments)),
            lambda: if_light(lambda: kernel.call(builder, inputs)),
            likely=False,
        )
        if launch.kernel.locals:
            has_memory = builder.load(I64, frame.slot(builder, task.OUT_OF_MEMORY)).eq(0)
            frame.fail_unless(builder, has_memory, frame.OUT_OF_MEMORY)
        frame.charge(builder, work.intrinsic("umin", heavy))
        for array, actual in zip(launch.arrays, arrays, strict=True):
            if is_in_a_register(array.label.value) and key_of(array) not in state.values:
                state.values[key_of(array)] = load(builder, array.dtype, actual.data)

    def _in_memory(self, array: Array) -> Strided:
        held = self._state.values.get(key_of(array))
        if isinstance(held, Strided):
            return held
        box = self._builder.alloca(operators.memory_type(array.dtype), align=8)
        if held is not None:
            store(held, box)
        return Strided(self._builder.constant(I64, 0), box, (), (), ())
