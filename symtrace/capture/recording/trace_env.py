"""The ShapeEnv of a trace, which tells the plan, the budget and `on_guard` callbacks what it is asked."""

from collections.abc import Callable, Collection
from typing import Any

from symtrace.capture.recording.budget import Budget
from symtrace.capture.recording.plan import Goal, Plan
from symtrace.ir.checks import is_nan
from symtrace.ir.program import Node, UserCall
from symtrace.ir.spelling import makers_in, spellings
from symtrace.recorder import Line, refuse, user_line
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import Expr, is_expr, type_of
from symtrace.symbolic.guards import Guard, listeners
from symtrace.symbolic.operations import negate
from symtrace.symbolic.sufficient import sufficient

_OF_INPUTS = ("static", "Spec", "same name")  # the limit on inputs bounds these
_NODES_SPELLED = 40  # how far back a guard on data looks for what it is about
_BRANCHES = "Python branches on data here, where both sides cannot be kept"
_NEEDS_VALUE = "Python needs a value that depends on data or on the iteration ({})"
_KEEP_BOTH_SIDES = "Keep what depends on data in arrays and numbers, not in lists, dicts or strings."


class TraceEnv(ShapeEnv):
    veto: Exception | None = None  # by which an `on_guard` callback forbade a guard; nothing may hide it
    recorder: Any

    def __init__(self, plan: Plan, callers: Callable[[], list[Line]], budget: Budget) -> None:
        super().__init__()
        self._plan, self._callers, self._budget = plan, callers, budget
        self.facts.patience = budget.patience
        self.calls: dict[Guard, UserCall | None] = {}  # the innermost in which each was made
        self.node: Node | None = None  # whose output rule is at work
        self.operands: dict[Guard, tuple[str, list[Any]]] = {}  # the op that made each, and its shapes then
        self.ends: dict[Expr, tuple[Expr, Expr]] = {}  # bounds of each loop's index, outermost first
        self._holds_back = self._is_pinning = False

    @property
    def is_in_a_function_body(self) -> bool:
        """Whether a function that was given to `st.cond` or a relative is being traced."""
        return bool(self._explicit_depth)

    def hold_back_guards(self) -> None:
        """From the first attempt at a loop, a guard may yet be dropped. Callbacks hear of it at the end."""
        self._holds_back = True

    def release_guards(self, kept: Collection[Guard]) -> None:
        if self._holds_back:
            self._holds_back, kept = False, set(kept)
            for guard in self.guards_since(self._plan.guards_told):
                if guard in kept:
                    self._tell(guard)

    def add_guard(self, guard: Guard) -> None:
        if is_expr(guard.condition):
            self._note_formula(guard)
        super().add_guard(guard)
        if self.node is not None:
            self.operands[guard] = self.node.op.name, [value.shape for value in self.node.reads()]
        self.calls[guard] = self.recorder.user_call

    def _note_formula(self, guard: Guard) -> None:
        if guard.kind == "data" and guard.reason == "branch":
            self._note_branch_on_data(guard.line)
        if self.reason == "branch" and guard.reason not in _OF_INPUTS:
            self._budget.guards -= 1
            if self._budget.guards < 0:
                self._budget.overspent()
        if guard.kind == "data":
            makers = makers_in(self.recorder.open_nodes[-_NODES_SPELLED:])
            guard.spellings.update(spellings(guard.condition, makers, self.recorder.inputs))

    def add_copy_of_guard(self, guard: Guard) -> None:
        """A transformation checks it again, on its own copy of what the first was about."""
        self._guards.append(guard)
        self.calls[guard] = self.recorder.user_call

    def count_operation(self) -> None:
        if self.reason == "branch":  # otherwise an output rule is at work
            self._budget.scalar_operations -= 1
            if self._budget.scalar_operations < 0:
                self._budget.overspent()

    def decide(self, condition: Expr, reason: str | None = None, assume: bool = False) -> bool:
        if not assume and self._is_up_to_data(condition) and not self._is_known(condition):
            if not self._is_pinning and reason != "formatted":
                if not self.region_depth:
                    self._plan.walk_running_functions()
                if self.answer and (given := self.answer(self.simplify(condition))) is not None:
                    return given
            self.refuse_if_forward(_BRANCHES if reason in (None, "branch") else _NEEDS_VALUE.format(reason))
        if assume and self.region_depth and self._plan.goal is Goal.GOES_FORWARD:
            self._settle_ahead(self.simplify(condition), reason)
        return super().decide(condition, reason, assume)

    def _settle_ahead(self, condition: Expr, reason: str | None) -> None:
        """A guard inside a region could fail after a write, so a stricter one on the inputs is better."""
        stands_inside = self._explicit_depth or self.is_run_time(condition)
        if stands_inside and not self._is_known(condition):
            for stricter in sufficient(self, condition, self.ends) or ():
                self._guard(stricter, reason)

    def _is_up_to_data(self, expr: Expr) -> bool:
        """Whether the user's code asks what only array contents can say, in a trace that avoids asking."""
        asks = self._plan.goal is not Goal.GUARDS and self.reason == "branch" and self.is_run_time(expr)
        return asks and self.is_run_time(self.simplify(expr))

    def _is_known(self, expr: Expr) -> bool:
        if type_of(expr) is bool:
            return self.knows(expr) or self.knows(negate(expr))
        bounds = self.interval(self.simplify(expr)) if type_of(expr) is int else None
        return bounds is not None and bounds.low is not None and bounds.low == bounds.high

    def refuse_if_forward(self, problem: str, remedy: str = _KEEP_BOTH_SIDES) -> None:
        """For what only a whole graph must put up with, such as a guard on data. `jit` lets Python run it."""
        if self._plan.goal is Goal.GOES_FORWARD:
            refuse(problem, remedy)

    def pin(self, expr: Expr, reason: str) -> Any:
        outer, self._is_pinning = self._is_pinning, type_of(expr) is not bool
        try:
            if self._is_pinning and self._is_up_to_data(expr) and not self._is_known(expr):
                self.refuse_if_forward(_NEEDS_VALUE.format(reason))
            value = super().pin(expr, reason)
        finally:
            self._is_pinning = outer
        if is_nan(value):
            self.recorder.pinned_a_nan(expr, is_key=reason == "hashed")
        return value

    def _undecidable(self, what: str, expr: Expr) -> None:
        if type_of(expr) is bool and self.is_run_time(expr):
            self._note_branch_on_data(user_line())
        super()._undecidable(what, expr)

    def _note_branch_on_data(self, line: Line) -> None:
        if not self.region_depth and self._plan.short.note_branch_on_data({line, *self._callers()}):
            self._plan.keep_short_loops()

    def tell_listeners(self, guard: Guard) -> None:
        if not self._holds_back and len(self._guards) >= self._plan.guards_told:
            if listeners():
                self._tell(guard)
            self._plan.guards_told += 1

    def _tell(self, guard: Guard) -> None:
        try:
            super().tell_listeners(guard)
        except Exception as error:
            self.veto = self.veto or error
            raise
