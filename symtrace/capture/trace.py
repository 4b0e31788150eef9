"""One trace, from its arguments to its Program."""

import contextlib
import contextvars
import dataclasses
import enum
import math
import sys
import types
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from symtrace import cpython, limits, recorder
from symtrace.capture import hooks, kinds
from symtrace.capture.bytecode.instrument import SUSPENDS
from symtrace.capture.bytecode.tracebacks import (
    chain_of,
    forget_own_locals,
    is_interrupt,
    is_the_programs,
    line_of,
)
from symtrace.capture.call_cache import Repeats
from symtrace.capture.calls import invoke
from symtrace.capture.models.folds import for_each
from symtrace.capture.proxies.dispatch import is_numpy_callable
from symtrace.capture.proxies.proxies import Proxy, apparent_type
from symtrace.capture.recording.budget import Effort
from symtrace.capture.recording.evaluator import ProgramFailed
from symtrace.capture.recording.forward import (
    refuse_guards_after_effects,
    refuse_guards_after_the_irreversible,
)
from symtrace.capture.recording.plan import Goal, Plan, Restart
from symtrace.capture.recording.restarts import check_guards_inside, learn_from
from symtrace.capture.recording.tracer import Tracer
from symtrace.capture.signature import Signature
from symtrace.capture.state import nans
from symtrace.capture.state.export import export
from symtrace.capture.state.finishing import finish, replaced_numbers
from symtrace.capture.state.interface import argument_tree
from symtrace.capture.state.loading import State
from symtrace.capture.state.outside import Mode
from symtrace.capture.state.run_time_lists import settle_lists
from symtrace.capture.state.stale import hide_from_signals
from symtrace.core.effects import Channel
from symtrace.core.operands import ArrayProxy
from symtrace.errors import LimitError, TraceError
from symtrace.ir.op import Op
from symtrace.ir.paths import Path
from symtrace.ir.program import Program, Value
from symtrace.ir.trees import leaves
from symtrace.symbolic.expressions import Expr, constant, is_expr, relation, symbols_of
from symtrace.symbolic.guards import Guard
from symtrace.symbolic.scalars import Sym, wrap

_MAX_GUARDS_KEPT = 1000  # of a trace that ran away: a call that passes these is a long one too
_FIRST_LOOK = 1000


class Capture(Tracer):
    """The Recorder. Use one for a single `run`."""

    hooks = hooks

    def __init__(
        self,
        signature: Signature,
        volatile: Collection[str] = (),
        goal: Goal = Goal.GUARDS,
        effort: Effort | None = None,
    ) -> None:
        self.signature, self._volatile = signature, set(volatile)
        self.culprit: str | int | None = None  # the parameter, or the item of the result, that was refused
        self._begin_pass(Plan(goal, signature.code is not None, effort))

    def _begin_pass(self, plan: Plan) -> None:
        plan.begin_pass()
        signature = self.signature
        super().__init__(signature.definition, plan)
        self.state = State(self, self._volatile)
        self.state.call_reader = Repeats(self.state).call
        if plan.goal is Goal.GOES_FORWARD:
            hide_from_signals(self.state)
        self.parameters = [Path.argument(name) for name in signature.names]
        self.arguments: dict[str, Any] = {}
        self.error_was_handled = False  # the trace stopped at an error that the user's code would catch
        # What the function did before its own error. Made only for arrays that rule out an eager call.
        self.before_error: Program | None = None

    def invoke(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.budget.steps -= 1
        return invoke(self.state, function, args, kwargs)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return invoke(self.state, function, args, kwargs)

    def export(self, value: Any, keep: bool = False) -> Any:
        return export(self.state, value, keep)

    def for_each(self, items: Any, take: Callable[[Any], Any]) -> None:
        for_each(self.state, items, take)

    def compare_items(self, a: Any, b: Any) -> None:
        nans.rule_out_one_nan(self.state, a, b)

    def pinned_a_nan(self, expr: Expr, is_key: bool) -> None:
        nans.pin_if_input(self.state, wrap(expr, self.env))
        if is_key:
            recorder.refuse(
                "a computed NaN is used as a key", "Test for it with math.isnan or np.isnan first."
            )

    def operand(self, leaf: Any, op: Op) -> Any:
        if (
            type(leaf) in (Value, Path)
            or kinds.is_constant(leaf)
            or is_expr(leaf)
            or isinstance(leaf, Channel)
        ):
            return leaf
        if isinstance(leaf, (np.generic, type, enum.Enum)) or id(leaf) in self.state.unique:
            is_python_function = callable(leaf) and not (isinstance(leaf, type) or is_numpy_callable(leaf))
            if not is_python_function or op.effect or op.custom:
                return leaf
        elif op.custom:
            return self.export(leaf)
        if isinstance(leaf, Proxy):
            leaf.as_python()
        what = "a Python function" if callable(leaf) else f"a {apparent_type(leaf).__qualname__}"
        recorder.refuse(
            f"{op.name} is given {what}, which symtrace cannot follow into NumPy",
            "Write it with array operations, or wrap the whole call in an st.custom_op.",
        )

    def run(self, values: Sequence[Any], pinned: Collection[str], verify: bool = True) -> Program:
        """Trace on one value for each parameter. Raises a TraceError, or the program's own error.

        Without `verify`, these values may fail a guard inside a loop of the program.
        """
        if not cpython.SUPPORTED:
            raise TraceError(f"symtrace does not know the bytecode of Python {sys.version.split()[0]} yet.")
        if recorder.current.get() is not None:
            recorder.refuse(
                "st.trace is called during a trace", "Trace it beforehand, or call the function itself."
            )
        self.plan.next_look = _FIRST_LOOK if verify else math.inf
        callers_own = sys.exception()
        while True:
            try:
                program = self._run_pass(values, pinned, verify)
            except BaseException as error:
                if not (isinstance(error, (Exception, Restart, GeneratorExit)) or is_the_programs(error)):
                    raise
                is_foreign = self.state.has_foreign_arrays and not self.has_local_arguments
                if is_foreign and self.plan.goal is not Goal.GUARDS and not self.env.veto:
                    self.plan.goal, self.plan.walked, self.plan.is_spoiled = Goal.GUARDS, {}, True
                    self.budget.error = None
                if not self.budget.error:
                    learn_from(self.plan, error, self.definition)
                if self.env.veto or self.budget.error or not self.plan.is_spoiled:
                    self.env.release_guards(self.env.guards)
                    raise
                forget_own_locals(chain_of(error, callers_own))
            else:
                if not self.plan.is_spoiled and not self._unpin_replaced_numbers():
                    self.env.release_guards(program.guards)
                    return program
            self.release()
            self._begin_pass(self.plan)

    def _unpin_replaced_numbers(self) -> bool:
        """Says whether there are any, so that it takes another pass."""
        found = {label: at for label, at in replaced_numbers(self).items() if label not in self._volatile}
        self._volatile.update(found)
        self.plan.guards_told = min([self.plan.guards_told, *found.values()])
        return bool(found)

    def _run_pass(self, values: Sequence[Any], pinned: Collection[str], verify: bool) -> Program:
        self.outermost_frame = sys._getframe()
        token = recorder.current.set(self)
        try:
            if self.budget.is_tight and self.plan.passes >= limits.MANY_PASSES:
                self.plan.effort.check_restart()
            return self._run(values, pinned, verify)
        except ProgramFailed as failure:
            self.error_was_handled = self.last_protected is not None
            self._keep_what_came_before(failure.error)
            raise (self.env.veto or self.budget.error or self.refusal or failure.error) from None
        except Restart:
            if self.budget.error:
                raise self.budget.error from None
            raise
        except (Exception, GeneratorExit) as error:
            cause = self.env.veto or self.budget.error or self.refusal or _as_limit_error(error)
            try:
                if cause is not None and cause is not error:
                    raise cause from None
            finally:
                del cause  # or it and this frame hold each other, and so the frames of all the callers
            self._keep_what_came_before(error)
            raise
        finally:
            self.state.cleanups.close()
            self.state.watch.stop()
            recorder.current.reset(token)
            self.env.closed, self.outermost_frame = True, None
            self.env.input_facts.patience = None  # each backend is to get the same proofs
            self.stack.give_back()
            self.plan.effort.spent += self.budget.effort

    def _keep_what_came_before(self, error: BaseException) -> None:
        """That program returns those attributes of the error that hold traced values."""
        if self.state.has_foreign_arrays and not (self.env.veto or self.refusal):
            self._synchronize()
            traced = {}
            for name, part in {"args": error.args, **vars(error)}.items():
                if any(isinstance(leaf, (ArrayProxy, Proxy, Sym)) for leaf in leaves(part)):
                    with contextlib.suppress(TraceError):  # The function's own error matters more.
                        traced[name] = self.export(part)
            if traced or any(node.is_ordered() for node in self.nodes):
                self.before_error = finish(self.state, self.signature.name, self.parameters, traced)

    def _synchronize(self) -> None:
        for mirror in list(self.state.mirrors.values()):
            self.state.synchronize(mirror.held)

    def release(self) -> None:
        """Let go of the example inputs now, instead of when the collector finds the cycles they are in."""
        vars(self.state).clear()
        vars(self.evaluator).clear()
        vars(self.constants).clear()
        self.plain_steps.clear()
        self.escaped = None

    def _run(self, values: Sequence[Any], pinned: Collection[str], verify: bool) -> Program:
        state, signature = self.state, self.signature
        if signature.code is not None and signature.code.co_flags & SUSPENDS:
            recorder.refuse(
                f"{signature.name}() is a generator or coroutine function", "Trace the step that it repeats."
            )
        with recorder.at(self.definition):
            held = [self._load_argument(*pair, pinned) for pair in zip(values, self.parameters, strict=True)]
        self.arguments = {path.key: argument_tree(state, path) for path in self.parameters}
        is_function = isinstance(signature.function, (types.FunctionType, types.MethodType))
        label = signature.name if is_function else "self"
        function = state.load(signature.function, state.root(signature.function, label))
        returned = self.invoke(function, *signature.as_call(held))
        self._synchronize()
        self._see_to_foreign_arrays()
        result = self._export_result(returned)
        state.cleanups.check(self)
        if hidden := self.env.veto or self.budget.error or self.refusal or self.env.unanswered:
            raise hidden
        settle_lists(state)
        if self.plan.goal is Goal.GOES_FORWARD:
            refuse_guards_after_effects(self)
        elif self.plan.goal is Goal.MERGES:
            refuse_guards_after_the_irreversible(self)
        if verify:
            check_guards_inside(self)
        return finish(state, signature.name, self.parameters, result)

    def _load_argument(self, value: Any, path: Path, pinned: Collection[str]) -> Any:
        is_lazy = self.has_local_arguments and isinstance(value, (list, dict))
        self.culprit = path.key
        held = self.state.load(
            value, path, Mode.PINNED if path.key in pinned else Mode.STATE if is_lazy else Mode.ARGUMENT
        )
        self.culprit = None
        self._see_to_foreign_arrays()
        return held

    def _see_to_foreign_arrays(self) -> None:
        if self.state.has_foreign_arrays and self.has_local_arguments:
            self.culprit = next(
                (path.root.key for value, path in self.inputs.items() if value in self.evaluator.unfetched),
                None,
            )
            recorder.refuse(
                "NumPy is given another library's array here", "Convert it with np.asarray first."
            )
        if self.state.has_foreign_arrays and self.plan.goal is not Goal.GUARDS:
            self.plan.restart()  # They take only whole graphs, with no stores or errors in a branch.

    def _export_result(self, returned: Any) -> Any:
        try:
            return export(self.state, returned, keep=False, is_result=True)
        except TraceError:
            for self.culprit, item in enumerate(returned if type(returned) is tuple else ()):
                export(self.state, item, keep=False, is_result=True)
            raise

    def guards_so_far(self) -> Program:
        """After a refusal: a program with no nodes, whose guards pass for calls that would fare alike."""
        guards = [guard for guard in self.env.guards if guard not in self.placed_guards]
        symbols = self.symbols
        if self.budget.error:
            guards = [_or_as_large(guard) for guard in guards[:_MAX_GUARDS_KEPT]]
            used = {symbol for guard in guards if guard.expr is not None for symbol in symbols_of(guard.expr)}
            symbols = {symbol: path for symbol, path in symbols.items() if symbol in used}
        return Program(
            self.signature.name,
            self.definition,
            self.parameters,
            {},
            symbols,
            guards,
            [],
            None,
            self.env.input_facts,
        )


def _or_as_large(guard: Guard) -> Guard:
    """A loop that ran away with one large count is not worth trying with another."""
    expr = guard.expr
    pins_an_int = expr is not None and expr.is_Equality and expr.rhs.is_Integer
    if not pins_an_int or guard.condition.rhs.p <= _MAX_GUARDS_KEPT:
        return guard
    return dataclasses.replace(
        guard, condition=relation(guard.condition.lhs, ">", constant(_MAX_GUARDS_KEPT))
    )


def _as_limit_error(error: BaseException) -> LimitError | None:
    """Python's own limit may come before one of ours, as in a dict key of a thousand nested tuples."""
    if not isinstance(error, RecursionError) or "maximum recursion depth" not in str(error):
        return None
    return LimitError(
        f"tracing passes Python's recursion limit.\n  at {line_of(error).quoted()}\n"
        "Flatten what is nested here, or break the cycle in it."
    )


class IsolatedCapture(Capture):
    def run(self, values: Sequence[Any], pinned: Collection[str], verify: bool = True) -> Program:
        """Ctrl-C can skip a `finally`, so whatever the trace sets lives in a context of its own."""
        callers_own = sys.exception()
        try:
            return contextvars.copy_context().run(super().run, values, pinned, verify)
        except BaseException as error:
            self.stack.give_back()
            if hasattr(self.state, "watch"):  # which it lacks between two passes
                self.state.watch.stop()
            if isinstance(error.__context__, ProgramFailed):  # which holds the error in turn
                error.__context__ = None
            forget_own_locals(chain_of(error, callers_own))
            # An interrupt may have led to another error as the trace unwound.
            for interrupt in filter(is_interrupt, chain_of(error, callers_own)[1:]):
                raise interrupt from None
            raise

    def release(self) -> None:
        """An error's traceback leads to the callers' frames, and so to the arguments."""
        super().release()
        self.refusal = self.budget.error = self.env.veto = self.env.unanswered = None
