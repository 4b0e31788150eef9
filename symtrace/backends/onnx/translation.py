"""Turns the nodes of a program with no writes into ONNX nodes."""

import contextlib
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.onnx import builder as b
from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import BOOL, INT, NoForm, Tensor
from symtrace.backends.onnx.lowerings import complexes, elementwise, fourier, reductions, strides, updates
from symtrace.backends.onnx.lowerings.table import LOWERINGS, Call
from symtrace.backends.onnx.outputs import Stores
from symtrace.backends.onnx.pairs import Pair, as_pair, flattened, is_complex, regrouped
from symtrace.backends.onnx.scalars import DTYPES, Number, computed
from symtrace.core import effects
from symtrace.core.table import core_axes_of
from symtrace.errors import TraceError
from symtrace.ir.op import Op, writer_of
from symtrace.ir.program import Node, Program, Region, Value, is_object, walk
from symtrace.ir.trees import leaves, map_leaves
from symtrace.numpy_ops.conversions import TO_LIST
from symtrace.recorder import Line
from symtrace.symbolic import operations
from symtrace.symbolic.expressions import Expr, is_constant, is_expr, postorder, type_of, value_of
from symtrace.symbolic.guards import Guard
from symtrace.symbolic.printing import python_text
from symtrace.transforms.decomposition import accepts
from symtrace.transforms.functionalize.layout import Layouts

_CHECK_THEMSELVES = "getitem take get_flat bincount linspace cumsum cumprod ravel flatten"
_OF_ONE_ARRAY = """sum prod max min mean var std any all argmax argmin count_nonzero transpose squeeze flip"""

_ON_PAIRS: dict[Any, Callable[..., Pair]] = {
    operations.FloatAdd: operator.add,
    operations.FloatSub: operator.sub,
    operations.FloatMul: operator.mul,
    operations.FloatNeg: operator.neg,
    operations.TrueDiv: operator.truediv,
}


@contextlib.contextmanager
def blaming(what: str, line: Line) -> Iterator[None]:
    b.current().line = line
    try:
        yield
    except NoForm as error:
        why = f": {error}" if error.args else ""
        raise TraceError(
            f"{what} has no ONNX form{why}.\n  at {line.quoted()}\n"
            "Write it with other operations, or do that step outside the function."
        ) from None


def check_guard(guard: Guard, condition: Any) -> None:
    b.check(condition, f"guard failed: {guard}")


def _lowering(op: Op, is_contiguous: bool) -> Callable[..., Any]:
    owner = op.ufunc or getattr(op.reference, "__self__", op.reference)
    if op.custom:
        raise NoForm("it is a custom op, written in Python")
    if op.effect or op.on_text:
        raise NoForm("a model cannot draw NumPy's random numbers, print, or hold Python's objects")
    if op.sees_layout and not is_contiguous:
        raise NoForm("it looks at how an array lies in memory")
    if op.name in LOWERINGS:
        return LOWERINGS[op.name]
    if isinstance(owner, np.ufunc) and owner.signature is None:
        if op.ufunc or owner is op.reference:
            return partial(elementwise.call, owner)
        if op.name.endswith(".accumulate"):
            return partial(reductions.accumulate, owner)
    raise NoForm()


def _needs_no_rule(node: Node) -> bool:
    """Whether the dtypes and ranks that the trace saw always hold, and the lowering finds every error."""
    if node.op.ufunc is not None:
        return node.op.ufunc is not np.power
    return node.op.name in (*_CHECK_THEMSELVES.split(), *fourier.NAMES) or (
        node.op.name in _OF_ONE_ARRAY.split() and all(value.ndim == 0 for value in node.reads())
    )


def claims(node: Node) -> bool:
    """Whether it is not to be decomposed: it has a lowering for these arguments, or can have no form."""
    if node.guard is not None and not _needs_no_rule(node):
        return True
    lowering = LOWERINGS.get((writer_of(node.op) or node.op).name)
    return lowering is not None and accepts(lowering, node)


def _dtype(variable: Any) -> np.dtype[Any]:
    if type(variable) is Value:
        return variable.dtype
    return DTYPES.get(type_of(variable), np.dtype(complex))


def _is_complex_value(result: Any) -> bool:
    return type(result) is Value and result.dtype.kind == "c"


def _check_shape(result: Any, out: Any, core: int | None) -> None:
    own, wanted = (t.array(x.real if isinstance(x, Pair) else x) for x in (result, out))
    problem = "ValueError: out= has the wrong shape"
    b.check(own.ndim == wanted.ndim if core is None else own.ndim <= wanted.ndim, problem)
    for axis in range(-min(own.ndim, wanted.ndim), 0):
        size, may_stretch = own.size(axis), core is not None and axis < -core
        b.check(t.where(may_stretch and t.equal(size, 1), True, t.equal(size, wanted.size(axis))), problem)


def _overwritten(old: Any, new: Any, mask: Any) -> Any:
    if not isinstance(old, Pair):
        return updates.overwritten(old, new.real if isinstance(new, Pair) else new, mask)
    parts = zip(old.parts, as_pair(new, np.result_type(old.real.dtype, 1j)).parts, strict=True)
    return Pair(*(updates.overwritten(*pair, mask) for pair in parts))


def _are_complex(variables: Sequence[Any]) -> list[bool]:
    return [_dtype(variable).kind == "c" for variable in variables]


class Translator:
    """What a Value or an expression stands for is kept in the scope, under that very object."""

    def __init__(self, traced: Program) -> None:
        self.stores = Stores()
        by_strides = [node for node in walk(traced.nodes) if node.op.name in strides.NAMES]
        layouts = Layouts(traced)
        # By what they define, which later passes keep.
        self._of_contiguous = {
            made for node in by_strides if layouts.is_contiguous(node.args[0]) for made in node.defines()
        }
        self.barrier: Tensor | None = None  # the token of the last guard, on which later nodes may rely
        self.passed: dict[str, Tensor | None] = {}  # by a tensor's name, the barrier that it comes after
        self.counts: set[Expr] = set()
        self.forks: dict[Value, list[Any]] = {}

    # Operands.

    def bind(self, variable: Any, tensor: Any) -> None:
        if type(variable) is not Value:
            b.scope().made[variable] = Number(t.cast(t.array(tensor), _dtype(variable)))
        elif variable.dtype.kind == "c":
            b.scope().made[variable] = as_pair(tensor, variable.dtype).map(partial(self._held, variable))
        else:
            b.scope().made[variable] = self._held(variable, t.array(tensor, variable.dtype))

    def _held(self, value: Value, tensor: Tensor) -> Tensor:
        if tensor.ndim != value.ndim:
            raise NoForm("not with these arguments")
        self.passed.setdefault(tensor.name, self.barrier)
        return replace(tensor, known=tuple(size if type(size) is int else None for size in value.shape))

    def bind_all(self, variables: Sequence[Any], tensors: Sequence[Any], sizes: Mapping[Expr, Any]) -> None:
        for variable, tensor in zip(variables, tensors, strict=True):
            if type(variable) is Value or is_expr(variable):
                self.bind(variable, tensor)
        for symbol, (value, axis) in sizes.items():
            self.bind(symbol, b.scope().made[value].size(axis))

    def read(self, tree: Any) -> Any:
        return map_leaves(self._leaf, tree)

    def _leaf(self, leaf: Any) -> Any:
        if is_object(leaf):
            raise NoForm("it needs a Python object")
        if type(leaf) is Value:
            held = b.scope().made[leaf]
            return held.map(self._after_barrier) if isinstance(held, Pair) else self._after_barrier(held)
        if not is_expr(leaf):
            return leaf
        if is_constant(leaf):
            return value_of(leaf)
        return self._complex_number(leaf) if type_of(leaf) is complex else self._number(leaf)

    def _complex_number(self, expr: Expr) -> Pair:
        if type(expr) not in _ON_PAIRS:
            raise NoForm("of Python's complex numbers, it has only sums, products and quotients")
        operands = [as_pair(self._leaf(operand), complex) for operand in expr.args]
        if type(expr) is operations.TrueDiv:
            b.check(~(operands[1].real.equals(0) & operands[1].imag.equals(0)), "ZeroDivisionError")
        return _ON_PAIRS[type(expr)](*operands).map(lambda part: replace(b.gated(part), weak=True))

    def _after_barrier(self, tensor: Tensor) -> Tensor:
        if self.barrier is None or tensor.value is not None or self.passed.get(tensor.name) is self.barrier:
            return tensor
        return b.gated(tensor, self.barrier)

    def _number(self, expr: Expr) -> Any:
        made = b.scope().made
        for part in postorder(expr, made):
            made[part] = computed(part, [made[operand] for operand in part.args], self.counts)
        tensor, is_defined = made[expr]
        if is_defined is not True:
            b.check(is_defined, f"Python raises, or int64 overflows, in {python_text(expr)}")
            made[expr] = Number(tensor := b.gated(tensor))
        return (
            tensor.value.item()
            if tensor.value is not None
            else replace(self._after_barrier(tensor), weak=True)
        )

    def tensors(self, operands: Sequence[Any], like: Sequence[Any]) -> list[Tensor]:
        pairs = ((self.read(x), _dtype(variable)) for x, variable in zip(operands, like, strict=True))
        return flattened((as_pair if dtype.kind == "c" else t.array)(x, dtype) for x, dtype in pairs)

    def bind_flat(self, variables: Sequence[Any], tensors: Sequence[Any], sizes: Mapping[Expr, Any]) -> None:
        """For what comes into or out of a subgraph."""
        self.bind_all(variables, regrouped(tensors, _are_complex(variables)), sizes)

    # Nodes.

    def add(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            op = (node.origin or node).op
            name = (writer_of(op) or op).name
            what = python_text(node.args[0]) if node.op in (effects.SCALAR, effects.GUARD) else name
            with blaming(what, node.line):
                if {"raise", "call"} & set((node.errstate or {}).values()):
                    raise NoForm(
                        "a model does not detect the floating-point errors that np.errstate asks for"
                    )
                self._FORMS.get(node.op, Translator._call)(self, node)
            if node.may_reject():
                self.barrier = b.scope().token

    def _call(self, node: Node) -> None:
        op = writer_of(node.op) or node.op
        lowering = _lowering(op, not self._of_contiguous.isdisjoint(node.defines()))
        results = leaves(node.results)
        if (node.guard is not None and not _needs_no_rule(node)) or ("out" in node.kwargs and op is node.op):
            raise NoForm("not with these arguments")
        args, kwargs = self.read((node.args, node.kwargs))
        # NumPy computes first, and only then looks at where the results go.
        out = kwargs.pop("out", None)
        mask = kwargs.pop("where", True) if out is not None and op.ufunc else True
        first = results[0] if results else None
        call = Call(node, op, getattr(first, "dtype", None), partial(self._shape, node))
        try:
            inspect.signature(lowering).bind(call, *args, **kwargs)
        except TypeError:
            raise NoForm("not with these arguments") from None
        has_pairs = any(map(is_complex, leaves((args, kwargs)))) or (out is None and _is_complex_value(first))
        if has_pairs and op.name not in (*fourier.NAMES, "strides", "stays_inside"):
            lowering = partial(complexes.call, lowering)
        parts = leaves(lowering(call, *args, **kwargs))
        if out is not None:
            if (core := core_axes_of(node)) != 0:
                _check_shape(parts[0], leaves(out)[0], core)
            parts = [_overwritten(*pair, mask) for pair in zip(leaves(out), parts, strict=True)]
        self.bind_all(results, parts, node.sizes)

    def _shape(self, node: Node) -> list[Any]:
        if node.sizes:
            raise NoForm("not with these arguments")
        return list(self.read(leaves(node.results)[0].shape))

    def _guard(self, node: Node) -> None:
        assert node.guard is not None
        check_guard(node.guard, t.array(self.read(node.args[0]), BOOL))

    def _store(self, node: Node) -> None:
        if len(b.current().scopes) > 1:
            raise NoForm("an output cannot be stored inside a branch or a loop")
        self.stores.add(node)

    def _run(self, region: Region, given: Sequence[Tensor], like: Sequence[Any] | None) -> list[Tensor]:
        """In a subgraph, which as a whole comes after the guards before it."""
        outer, self.barrier = self.barrier, None
        self.bind_flat(region.parameters, given, region.sizes)
        self.add(region.nodes)
        if like is None:  # a loop's test
            results = [t.array(self.read(region.results[0]), BOOL)]
        else:
            results = self.tensors(region.results, like)
        self.barrier = outer
        return results

    def _cond(self, node: Node) -> None:
        condition = t.reshape(t.array(self.read(node.args[0]), BOOL), [])
        sides = (partial(self._run, region, [], node.results) for region in node.regions)
        self.bind_flat(node.results, b.branch(condition, *sides), node.sizes)

    def _fori_loop(self, node: Node) -> None:
        (body,), (start, stop, step) = node.regions, t.integers(self.read(node.args[:3]))
        if step != 1:
            b.check(~t.array(step, INT).equals(0), "ValueError: the step of a range is zero")
        count = t.larger(stop - start if step == 1 else -t.divided(start - stop, step)[0], 0)
        if all(
            not is_expr(n) or all(s.is_nonnegative or s in self.counts for s in n.free_symbols)
            for n in node.args[:2]
        ):
            self.counts.add(body.parameters[0])

        def iteration(number: Tensor, *carried: Tensor) -> list[Any]:
            return [None, *self._run(body, [number * step + start, *carried], node.results)]

        first = self.tensors(node.args[3:], node.results)
        self.bind_flat(node.results, b.loop(t.array(count, INT), None, first, iteration), node.sizes)

    def _while_loop(self, node: Node) -> None:
        test, body = node.regions

        def goes_on(carried: Sequence[Tensor]) -> Tensor:
            with b.forgetting():
                return b.gated(t.reshape(self._run(test, [b.gated(x) for x in carried], None)[0], []))

        def iteration(_: Tensor, *carried: Tensor) -> list[Any]:
            with b.forgetting():
                after = self._run(body, carried, node.results)
            return [goes_on(after), *after]

        first = self.tensors(node.args, node.results)
        self.bind_flat(node.results, b.loop(None, goes_on(first), first, iteration), node.sizes)

    def _fork(self, node: Node) -> None:
        (body,) = node.regions
        self.add(body.nodes)
        self.forks[node.results] = body.results

    def _wait(self, node: Node) -> None:
        self.bind_all(node.results, self.read(self.forks[node.args[0]]), node.sizes)

    _FORMS: Mapping[Op, Callable[["Translator", Node], Any]] = {
        **dict.fromkeys((*effects.STORES, effects.MAKE_OBJECT, TO_LIST), _store),
        effects.SCALAR: lambda self, node: self.read(node.args),
        effects.NO_ERROR: lambda self, node: None,  # any error fails the run
        effects.GUARD: _guard,
        effects.COND: _cond,
        effects.FORI_LOOP: _fori_loop,
        effects.WHILE_LOOP: _while_loop,
        effects.FORK: _fork,
        effects.WAIT: _wait,
    }
