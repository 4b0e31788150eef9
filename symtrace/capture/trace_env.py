"""The ShapeEnv of a trace, which tells the plan, the budget and `on_guard` callbacks what it is asked."""

from collections.abc import Callable, Collection
from typing import Any

from symtrace.capture.budget import Budget
from symtrace.capture.loops.plan import Plan
from symtrace.ir.checks import is_nan
from symtrace.recorder import Line, user_line
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import Expr, type_of
from symtrace.symbolic.facts import Patience
from symtrace.symbolic.guards import Guard

_OF_INPUTS = ("static", "Spec", "same name")  # the limit on inputs bounds these


class TraceEnv(ShapeEnv):
    veto: Exception | None = None  # by which an `on_guard` callback forbade a guard; nothing may hide it
    recorder: Any

    def __init__(self, plan: Plan, callers: Callable[[], list[Line]], budget: Budget) -> None:
        super().__init__()
        self._plan, self._callers, self._budget = plan, callers, budget
        self.facts.patience = Patience()
        self._holds_back = False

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
        if guard.kind == "data" and guard.reason == "branch":
            self._note_branch_on_data(guard.line)
        if guard.expr is not None and self.reason == "branch" and guard.reason not in _OF_INPUTS:
            self._budget.guards -= 1
            if self._budget.guards < 0:
                self._budget.overspent()
        super().add_guard(guard)

    def count_operation(self) -> None:
        if self.reason == "branch":  # otherwise an output rule is at work
            self._budget.scalar_operations -= 1
            if self._budget.scalar_operations < 0:
                self._budget.overspent()

    def pin(self, expr: Expr, reason: str) -> Any:
        value = super().pin(expr, reason)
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
        if not self._holds_back and self.guard_count >= self._plan.guards_told:
            self._tell(guard)
            self._plan.guards_told += 1

    def _tell(self, guard: Guard) -> None:
        try:
            super().tell_listeners(guard)
        except Exception as error:
            self.veto = self.veto or error
            raise
