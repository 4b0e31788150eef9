"""A graph called during a trace: its guards are checked on proxies, and its nodes applied to them."""

import contextlib
import itertools
import operator
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from symtrace import recorder
from symtrace.capture import hooks, kinds
from symtrace.capture.bytecode.instrument import instrumented
from symtrace.capture.control.carries import Double, note_double
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.array_parts import change_header
from symtrace.capture.proxies.proxies import apparent_type, as_python, without_proxies
from symtrace.capture.proxies.text import joined
from symtrace.capture.semantics import attributes, formatting, identity
from symtrace.capture.signature import Signature
from symtrace.capture.state import stores
from symtrace.capture.state.loading import State
from symtrace.core import effects
from symtrace.core.operands import is_array
from symtrace.core.table import apply
from symtrace.errors import GuardError, TraceError
from symtrace.formats.inlining.paths import HeldAt, is_namespace
from symtrace.formats.inlining.regions import inline_control
from symtrace.ir import checks
from symtrace.ir.checks import Check
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Node, Program, Region, Value
from symtrace.ir.trees import Instance, OneOf, build_instance, is_named_tuple, leaves, map_leaves
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.numpy_ops.headers import SETTERS
from symtrace.recorder import refuse
from symtrace.symbolic.arithmetic import as_int
from symtrace.symbolic.checking import hint_of, negated, require
from symtrace.symbolic.expressions import Expr, is_constant, is_expr, symbols_of, type_of, value_of
from symtrace.symbolic.guards import Guard, GuardFailure
from symtrace.symbolic.scalars import expr_of, plain, select, wrap
from symtrace.transforms.freezing.rewriting import arguments_of, substitute


def inline(state: State, program: Program, values: Sequence[Any], defaults: Sequence[Any]) -> Any:
    held = [
        state.adopt(value) if value is default and not kinds.is_constant(value) else value
        for value, default in zip(values, defaults, strict=True)
    ]
    return _Inliner(state, program, held).run()


def inline_call(
    state: State, program: Program, signature: Signature, values: Sequence[Any], omitted: Collection[str]
) -> Any:
    """For a graph that is not frozen, whose function's defaults may change."""
    held: dict[int, Any] = {}
    if omitted and (function := signature.inner) is not None:
        for name in ("__defaults__", "__kwdefaults__"):
            real = getattr(function, name)
            loaded = attributes.get_attribute(state, state.adopt(function), name)
            pairs = (
                zip(real.values(), loaded.values(), strict=True)
                if type(real) is dict
                else zip(real or (), loaded or (), strict=True)
            )
            held |= {id(default): item for default, item in pairs}

    def default(value: Any) -> Any:
        return held[id(value)] if id(value) in held else state.adopt(value)

    given = [default(v) if name in omitted else v for name, v in zip(signature.names, values, strict=True)]
    return _Inliner(state, program, given).run()


def _caught_rejection(program: Program) -> TraceError:
    return TraceError(
        f"a graph of {program.name}() is called where its GuardError may be caught.\n"
        f"  at {recorder.user_line().quoted()}\nCall the function itself, or st.jit of it."
    )


def _refuse_graph(does: str) -> NoReturn:
    refuse(f"a graph that {does} is called while tracing", "Call the function that it was traced from.")


class _Inliner:
    def __init__(self, state: State, program: Program, values: Sequence[Any]) -> None:
        self._state, self._tracer, self._program = state, state.tracer, program
        self._found = HeldAt(state, program.parameters, values)
        self._read = self._found.__getitem__
        self._held: dict[Value, Any] = {}
        self._scalars: dict[Expr, Expr] = {}  # the program's expressions, to the trace's
        self._depth = state.env.region_depth
        self._depths: dict[Value, int] = {}  # of the region in which each was bound

    def run(self) -> Any:
        program = self._program
        for guard in program.entry_guards():
            with recorder.at(guard.line):
                self._check(guard)
        # A store may change where a path leads, so everything is read now.
        self._held = {value: self._read(path) for value, path in program.inputs.items()}
        self._load_symbols(program.symbols)
        operands = [leaf for node in program.nodes for leaf in node.operands()]
        for operand in operands + leaves(program.result):
            if type(operand) is Path and not is_namespace(operand):
                self._read(operand)
        handled = max((n for n, node in enumerate(program.nodes) if node.op is effects.NO_ERROR), default=0)
        try:
            self._run_handled(program.nodes[:handled])
            self._run(program.nodes[handled:])
        except GuardError:
            # A replay takes back what it did before it was rejected, and a trace cannot.
            self._state.env.unanswered = self._state.env.unanswered or _caught_rejection(program)
            raise
        return self._tree(program.result)

    # The outside.

    def _load_symbols(self, symbols: Any) -> None:
        for symbol in symbols:
            if symbol not in self._scalars:
                self._bind(symbol, self._read(self._program.symbols[symbol]))

    def _check(self, guard: Guard) -> None:
        values = {}
        try:
            if guard.expr is None:
                holds = self._holds(guard.condition)
            else:
                symbols = sorted(symbols_of(guard.expr), key=str)
                self._load_symbols(symbols)
                holds = require(self._scalar(guard.expr), guard.reason)
                values = {} if holds else {s.name: hint_of(self._scalar(s)) for s in symbols}
        except (AttributeError, LookupError, NameError, TypeError):
            holds = False  # a path that leads nowhere
        if not holds:
            self._reject(guard, values)

    def _reject(self, guard: Guard, values: dict[str, Any]) -> None:
        failure = GuardFailure(guard, values)
        raise GuardError(
            f"this graph of {self._program.name}() does not fit these arguments.\n{failure}\n"
            "If these arguments are right, trace the function again with them.",
            [failure],
        )

    def _holds(self, check: Check) -> bool:
        state, call, paths = self._state, self._tracer.call, check.paths()
        if check.kind in checks.OF_CLASSES:
            state.guard(check)
            return check.holds()
        if check.kind == "function_is":
            return _is_function(self._read(paths[0]), *check.operands[1:3])
        if check.kind == "lacks_key" and is_namespace(paths[0]):
            return not _finds(stores.get_global, state, paths[0].key, {}, check.operands[0])
        if check.kind == "share_no_memory":
            written, others = (list(map(self._read, group)) for group in arguments_of(check))
            pairs = ((a, b) for n, a in enumerate(written) for b in (*written[:n], *others))
            return all(self._are_apart(a, b) for a, b in pairs)
        if check.kind == "all_distinct":
            # The outer trace keeps the dicts behind attributes and globals apart by itself.
            held = [self._read(path) for path in paths if not is_namespace(path) and path.key is not vars]
            return not any(identity.identical(state, a, b) for n, a in enumerate(held) for b in held[:n])
        subject, *rest = (self._read(item) if type(item) is Path else item for item in arguments_of(check))
        kind = self._found.type_of(subject)
        tests: dict[str, Callable[..., Any]] = {
            "type_is": lambda cls: kind is cls,
            "type_has": lambda name, present: hasattr(kind, name) is present,
            "array_is": lambda _, dtype, rank: (
                is_array(subject) and subject.ndim == rank and checks.same_dtype(subject.dtype, dtype)
            ),
            "shape_is": lambda shape: all(require(a == b) for a, b in zip(subject.shape, shape, strict=True)),
            "is_object": lambda other: identity.identical(state, subject, other),
            "is_not_object": lambda other: not identity.identical(state, subject, other),
            "equals": lambda value: checks.same_constant(_pinned(subject), value),
            "sequence_is": lambda cls, length: kind is cls and require(call(len, subject) == length),
            "keys_are": lambda cls, keys: kind is cls and checks.same_constant(_pinned(list(subject)), keys),
            "numbers_are": lambda cls: kind is list and _holds_only(subject, cls),
            "items_are": lambda _: _refuse_graph("reads a list of any length"),
            "has_attribute": lambda name, present: (
                _finds(self._found.own_attribute, subject, name) is present
            ),
            "lacks_own_attribute": lambda name: not attributes.has_own_attribute(state, subject, name),
            "is_writable": lambda: self._is_writable(subject._value),
            "has_key": lambda key: key in subject,
            "lacks_key": lambda key: key not in subject,
        }
        return bool(tests[check.kind](*rest))

    def _is_writable(self, value: Value) -> bool:
        """The outer graph guards the inputs that it writes to stay so."""
        tracer = self._tracer
        return not (
            value.read_only or (value in tracer.inputs and value.buffers[0] in tracer.read_only_inputs)
        )

    def _are_apart(self, a: Any, b: Any) -> bool:
        """The outer graph guards that a written input overlaps no other input that it does not now."""
        tracer, first, second = self._tracer, set(a._value.buffers), set(b._value.buffers)
        examples = tracer.evaluator.examples
        sources = [
            [examples[v] for v in tracer.inputs if v.buffers[0] in buffers and v in examples and not v.scalar]
            for buffers in (first, second)
        ]
        pairs = itertools.product(*sources)
        if first.isdisjoint(second) and all(checks.spans_are_apart([x], [y]) for x, y in pairs):
            return True
        return bool(require(negated(tracer.call(bool, tracer.call(np.may_share_memory, a, b))), "written"))

    # Operands and results.

    def _scalar(self, expr: Expr) -> Any:
        expr = self._state.env.simplify(substitute(expr, self._scalars))
        return value_of(expr) if is_constant(expr) else wrap(expr, self._state.env)

    def _tree(self, tree: Any) -> Any:
        kind = type(tree)
        if kind is Instance:
            return self._state.made_instance(build_instance(tree.cls, self._tree(tree.attributes)))
        if kind is dict:
            return {key: self._tree(item) for key, item in tree.items()}
        if kind is list:
            return list(map(self._tree, tree))
        if kind is tuple or is_named_tuple(tree):
            return tuple.__new__(kind, map(self._tree, tuple.__iter__(tree)))
        return map_leaves(self._leaf, tree)

    def _leaf(self, leaf: Any) -> Any:
        if type(leaf) is Value:
            return self._held[leaf]
        if type(leaf) is Path:
            return self._read(leaf)
        if is_expr(leaf):
            return self._scalar(leaf)
        return self._state.adopt(leaf) if callable(leaf) and not isinstance(leaf, type) else leaf

    def _bind(self, variable: Any, held: Any) -> None:
        if type(variable) is Value:
            self._held[variable], self._depths[variable] = held, self._state.env.region_depth
        elif is_expr(variable):
            self._scalars[variable] = as_int(expr_of(held)) if type_of(variable) is int else expr_of(held)

    def _bind_all(self, variables: Any, held: Any, sizes: dict[Expr, tuple[Value, int]]) -> None:
        is_one = type(variables) is Value or is_expr(variables)
        for variable, item in (
            [(variables, held)] if is_one else zip(leaves(variables), leaves(held), strict=False)
        ):
            self._bind(variable, item)
        for symbol, (value, axis) in sizes.items():
            self._bind(symbol, self._held[value].shape[axis])

    # Nodes.

    def _run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            with recorder.at(node.line), self._under_errstate(node):
                result = self._apply(node)
                if (
                    node.guard is not None
                    and node.details.form is not None
                    and not _has_form(result, node.results)
                ):
                    self._reject(node.guard, {})
                self._bind_all(node.results, result, node.sizes)

    def _run_handled(self, nodes: Sequence[Node]) -> None:
        """The function would have handled an error of these nodes, so the outer graph gives up on one too."""
        self._tracer.with_blocks.append(self._program.line)
        try:
            self._run(nodes)
        finally:
            self._tracer.with_blocks.pop()

    @contextlib.contextmanager
    def _under_errstate(self, node: Node) -> Iterator[None]:
        outer = self._tracer.errstate
        self._tracer.errstate = {**outer, **node.errstate} if node.errstate else outer
        try:
            yield
        finally:
            self._tracer.errstate = outer

    def _apply(self, node: Node) -> Any:
        op, state, call = node.op, self._state, self._tracer.call
        if op is effects.GUARD and node.guard is not None:
            return self._check(node.guard)
        if op is effects.SCALAR:
            expr = substitute(node.args[0], self._scalars)
            return None if is_constant(expr) else state.env.may_raise(expr)
        if op is CONSTANT:
            return self._tracer.new_constant(node.args[0])
        if op is effects.SET_ITEM and is_namespace(node.args[0]):
            return stores.set_global(state, node.args[0].key, *self._tree(node.args[1:]))
        if op.observes:
            _refuse_graph("reads a growing list")
        args, kwargs = self._tree(node.args), self._tree(node.kwargs)
        if node.regions:
            return inline_control(state, node, args, self.run_region)
        if op in effects.STORES:
            return self._store(node, *args)
        if op in SETTERS:
            call(change_header, op, *args)
            return args[0]
        if op is effects.PRINT:
            channel = {"file": kwargs.pop("file")} if isinstance(kwargs.get("file"), effects.Channel) else {}
            return apply(op, *self._tracer.export(args), **self._tracer.export(kwargs), **channel)
        if op.draws and op is not effects.NEW_GENERATOR:
            return args[0].draw(op.name.rpartition(".")[2], *args[1:], **kwargs)
        # These make Python objects, which traced code holds in another form than nodes do.
        makers: dict[str, Callable[..., Any]] = {
            "no_error": lambda: None,
            "wait": lambda future, *_: future.result(),
            "make_object": lambda made: made,
            "construct": lambda kind, *parts: self._one_of(*parts) if kind is OneOf else call(kind, *parts),
            "tolist": lambda array: array.attribute("tolist")(),
            "random.new": lambda old, *seed: call(
                np.random.RandomState if old else np.random.default_rng, *seed
            ),
            "text.join": lambda *parts: joined("", list(parts)),
            "text.equals": operator.eq,
        }
        if op.name in makers:
            return makers[op.name](*args)
        if op.on_text:
            return formatting.text(state, op.reference, args, kwargs)
        return apply(op, *args, **kwargs)

    def _one_of(self, token: Any, new: Any, older: dict[int, Any]) -> Any:
        own = 0
        for key, option in older.items():
            own = select(token == key, self._state.origins.token(option), own)
        note_double(self._state, new, own, Double(list(older.values()), is_held=False))
        return new

    def _store(self, node: Node, owner: Any, *args: Any) -> None:
        state = self._state
        # A body is traced once, so the store would happen once.
        if state.env.region_depth > self._depths.get(node.args[0], self._depth):
            _refuse_graph("changes a Python object in a branch or a loop")
        if type(owner) is types.CellType:
            stores.set_cell(state, owner, *args[1:])
        elif node.op is effects.SET_ATTRIBUTE:
            attributes.default_set(state, owner, *args)
        elif node.op is effects.APPEND:
            self._tracer.call(attributes.get_attribute(state, owner, "append"), *args)
        else:
            owner = as_python(owner)
            node.op.reference(owner, *args)
            state.synchronize(owner)

    def run_region(self, region: Region, given: Any) -> tuple[Any, ...]:
        """A body may be traced more than once, so what it binds is forgotten afterwards."""
        outer = self._scalars
        self._scalars = dict(outer)
        try:
            self._bind_all(region.parameters, given, region.sizes)
            self._run(region.nodes)
            return tuple(self._tree(region.results))
        finally:
            self._scalars = outer


def _finds(look_up: Callable[..., Any], *args: Any) -> bool:
    try:
        look_up(*args)
    except (AttributeError, NameError):
        return False
    return True


def _is_function(held: Any, code: types.CodeType, namespace: dict[str, Any]) -> bool:
    """One that the trace has made itself has the instrumented copy of its code."""
    if type(held) is not types.FunctionType or held.__globals__ is not namespace:
        return False
    return held.__code__ is code or held.__code__ is instrumented(code, hooks).code


def _pinned(held: Any) -> Any:
    def pin(leaf: Any) -> Any:
        is_scalar = isinstance(leaf, SymArray) and not is_array(leaf)
        return leaf.dtype.type(plain(leaf.item())) if is_scalar else plain(leaf)

    return map_leaves(pin, without_proxies(held))


def _holds_only(items: Any, kind: type) -> bool:
    array = items.as_array() if hasattr(type(items), "as_array") else None
    if array is not None:
        return bool(array.ndim == 1 and array.dtype == np.dtype(kind))
    return {apparent_type(item) for item in as_python(items)} == {kind}


def _has_form(held: Any, results: Any) -> bool:
    def fits(item: Any, variable: Any) -> bool:
        if type(variable) is not Value or variable.dtype == OBJECT:
            return True
        return (getattr(item, "dtype", None), getattr(item, "ndim", None)) == (variable.dtype, variable.ndim)

    items, variables = leaves(held), leaves(results)
    return len(items) == len(variables) and all(map(fits, items, variables))
