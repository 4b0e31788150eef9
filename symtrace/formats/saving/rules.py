"""Holds what a file says of a call's results against the op's output rule, without running the op."""

import math
from typing import Any

import numpy as np

from symtrace.capture.proxies.array import SymArray
from symtrace.capture.recording.tracer import written_by
from symtrace.capture.recording.unruled import without_rule
from symtrace.core.operands import ArrayProxy, NoRule, RunTimeSize
from symtrace.core.proofs import Proofs
from symtrace.core.table import in_usual_form, predict, with_out_as_keyword
from symtrace.formats.saving import limits
from symtrace.formats.saving.limits import expect
from symtrace.ir.buffers import is_read_only_view, result_buffers
from symtrace.ir.checks import Check, same_constant
from symtrace.ir.details import Details
from symtrace.ir.op import Aliasing, Op, Prediction, Raises
from symtrace.ir.program import OBJECT, Buffer, Node, Program, Value
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves, map_leaves
from symtrace.runtime.outcomes import array_form
from symtrace.symbolic.expressions import Expr, is_constant, is_expr, symbols_of, type_of, value_of
from symtrace.symbolic.guards import Guard
from symtrace.symbolic.scalars import Sym, wrap

_INTEGERS = (int, np.integer)
_MAX_TRIED, _MAX_AXES = 1 << 16, 64


class BoundedProofs(Proofs):
    def __init__(self, growing: list[Expr]) -> None:
        super().__init__()
        self._growing = growing

    def check_growth(self) -> None:
        """After a new fact, which may have made `2 ** n` a constant that takes hours to work out."""
        for expr in self._growing:
            if symbols_of(expr) <= self.roles.keys():
                limits.bits_of(expr.node(*map(self.simplify, expr.args)), {})


def number_kind(item: Any) -> type:
    """Of an operand or a variable. A bool is bound as an int symbol that is not negative."""
    return type_of(item) if is_expr(item) else type(item)


def variable_kind(symbol: Expr) -> type:
    return bool if symbol.is_nonnegative else type_of(symbol)


class Rules:
    """The Recorder, as far as rules use one."""

    def __init__(self, program: Program, env: BoundedProofs) -> None:
        self.env, self.definition, self._program = env, program.line, program
        self.refusal = self.outermost_frame = None
        self.lines: dict[Any, Any] = {}
        self.constants: dict[Value, Any] = {}
        self.written: set[Buffer] = set()
        self.numbers: dict[tuple[Op, Value], Expr] = {}  # those taken out of arrays, while they are current

    def record(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A rule that needs the number in an array finds it where the trace put it: in an earlier node."""
        if len(args) != 1 or kwargs or (symbol := self.numbers.get((op, args[0]._value))) is None:
            raise NoRule
        return wrap(symbol, self.env) != 0 if symbol.is_nonnegative else wrap(symbol, self.env)

    def record_scalar(self, expr: Expr) -> None:
        """The file has those nodes already."""

    def compute_hints(self, expr: Expr) -> None:
        """There are none."""

    def constant_value(self, array: ArrayProxy) -> Any:
        is_current = not self.env.region_depth and self.written.isdisjoint(array._value.buffers)
        return self.constants.get(array._value) if is_current else None

    def _held(self, leaf: Any) -> Any:
        if type(leaf) is Value:
            return SymArray(leaf, tuple(map(self._held, leaf.shape)), self)  # type: ignore[arg-type]
        if not is_expr(leaf):
            return leaf
        expr = self.env.simplify(leaf)
        return value_of(expr) if is_constant(expr) else wrap(expr, self.env)

    def _operand(self, leaf: Any) -> Any:
        if not isinstance(leaf, Sym):
            return leaf
        expr = self.env.simplify(leaf.expr)
        return value_of(expr) if is_constant(expr) else expr

    def derive_call(self, node: Node) -> None:
        """Gives the node its writes, aliasing, errors and details, and its results their buffers."""
        op, returned = node.op, node.writes
        if not op.custom:
            usual = with_out_as_keyword(op, node.args, node.kwargs)
            expect(len(usual[0]) == len(node.args), f"{op.name} has its out= among its positional arguments")
            if not node.args:
                node.replace_operands(*in_usual_form(op, node.args, node.kwargs))
        args, kwargs = map_leaves(self._held, (node.args, node.kwargs))
        node.writes = written_by(op, args, kwargs)
        expect(set(returned) <= set(node.writes), f"{op.name} returns an operand that it does not write")
        prediction = None if node.guard is not None else self._prediction(node, args, kwargs)
        if prediction is None:
            self._check_at_replay(node)
        else:
            node.aliasing, node.raises = prediction.aliasing or op.aliasing, prediction.raises or op.raises
            node.details = prediction.details.with_sizes(self._operand)
        _place_results(node, prediction is not None and prediction.read_only)
        if is_expr(node.results) and len(node.args) == 1 and type(node.args[0]) is Value and not kwargs:
            self.numbers[op, node.args[0]] = node.results

    def _prediction(self, node: Node, args: Any, kwargs: Any) -> Prediction | None:
        """None unless the rule proves all that the file says."""
        if _is_costly(node.op, leaves((args, kwargs))):
            return None
        try:
            prediction = predict(node.op, args, kwargs)
        except Exception:
            return None  # if the call itself is at fault, it raises at replay
        if prediction is None:
            return None
        found, said = leaves(prediction.results), leaves(node.results)
        is_nested = isinstance(prediction.results, (tuple, list, dict))
        expect(
            len(found) == len(said)
            and is_nested == isinstance(node.results, (tuple, list, dict))
            and all(_is_like(a, b, node) for a, b in zip(found, said, strict=True)),
            f"{node.op.name} at {node.line} does not give here the type of result that the file says",
        )
        pairs = [(a, b) for a, b in zip(found, said, strict=True) if type(a) is Spec]
        actual = {(v, axis): size for spec, v in pairs for axis, size in enumerate(spec.shape)}
        for (value, axis), size in actual.items():
            claim = value.shape[axis]
            if claim in node.sizes:
                source = actual[node.sizes[claim]]
                holds = source is size and isinstance(size, RunTimeSize)
            else:
                holds = not isinstance(size, RunTimeSize) and self.env.are_equal(size, claim)
            if not holds:
                return None
        return prediction

    def _check_at_replay(self, node: Node) -> None:
        """The call is left to its reference, and its results are compared with what the file says."""

        def form(leaf: Any) -> str:
            if type(leaf) is Value:
                expect(leaf.dtype != OBJECT, f"{node.op.name} gives a Python object")
                return array_form(leaf.dtype, None if leaf.scalar else leaf.ndim)
            return variable_kind(leaf).__name__ if is_expr(leaf) else repr(leaf)

        expect(node.op.defer is None and node.op.template != "{} is {}", f"{node.op.name} has wrong operands")
        node.op, node.aliasing, node.raises = without_rule(node), Aliasing.UNKNOWN, Raises.BY_DATA
        arrays = [value for value in node.defines() if type(value) is Value]
        has_claims = any(
            node.sizes.get(size) != (v, axis) for v in arrays for axis, size in enumerate(v.shape)
        )
        node.details = Details(verify=has_claims, form=map_leaves(form, node.results))
        if node.guard is None:
            text = f"{node.op.name}(...) returns {str(node.details.form).replace(chr(39), '')}"
            node.guard = Guard("data", Check(text), node.line, "no output rule")
            self._program.guards.append(node.guard)


def _is_costly(op: Op, operands: list[Any]) -> bool:
    """These rules try the op on tiny arrays but with its own numbers, such as a count of bins."""
    if op.ufunc is not None:
        return False
    if op.name.startswith("scipy."):  # a filter's width is its sigma times its reach
        numbers: list[Any] = [n for n in operands if isinstance(n, (float, *_INTEGERS))]
        return math.prod(float(min(abs(n), limits.MAX_RANGE)) for n in numbers if abs(n) > 1) > _MAX_TRIED
    most = _MAX_AXES if op.name.endswith("tensordot") else limits.MAX_RANGE
    tries_it = op.name.startswith("histogram") or hasattr(op.infer, "__wrapped__")
    return tries_it and any(isinstance(n, _INTEGERS) and n > most for n in operands)


def _is_like(found: Any, said: Any, node: Node) -> bool:
    if isinstance(found, ArrayProxy):
        return said is found._value and said in node.writes
    if type(found) is Spec:
        form = (found.dtype, found.ndim, found.scalar)
        return (
            type(said) is Value and said not in node.writes and (said.dtype, said.ndim, said.scalar) == form
        )
    if isinstance(found, type):
        return is_expr(said) and variable_kind(said) is found
    return not isinstance(found, np.ndarray) and same_constant(found, said)


def _place_results(node: Node, read_only: bool) -> None:
    shared, read_only = result_buffers(node), read_only or is_read_only_view(node)
    for value in node.defines():
        if type(value) is Value:
            value.buffers = (Buffer(),) if value.scalar or node.aliasing is Aliasing.FRESH else shared
            value.read_only = read_only and not value.scalar
