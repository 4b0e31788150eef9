"""ShapeEnv: answers questions about the symbols of one trace, and keeps the guards that the answers need."""

import contextlib
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symtrace import recorder
from symtrace.errors import TraceError, UndecidableError
from symtrace.symbolic import operations as op
from symtrace.symbolic.arithmetic import DIVISIONS, compare, counts_in, is_integral, truth
from symtrace.symbolic.expressions import (
    TRUE,
    ZERO,
    Expr,
    TooLong,
    constant,
    depth_of,
    evaluate,
    is_constant,
    relation,
    symbols_of,
    type_of,
    value_of,
)
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.guards import Guard, GuardKind, Guards, listeners
from symtrace.symbolic.learning import is_unconstrained, learn, learn_value
from symtrace.symbolic.printing import python_text
from symtrace.symbolic.prover import proves
from symtrace.symbolic.scalars import Sym
from symtrace.symbolic.simplifier import simplify
from symtrace.symbolic.symbols import MAX_SIZE, Symbols, raise_too_long
from symtrace.symbolic.symbols import SIZE_RANGE as SIZE_RANGE
from symtrace.symbolic.symbols import Role as Role

_MAX_CLAMP_DEPTH = 4
_QUICK_COUNT = 2**14


class ShapeEnv(Symbols):
    """Makes symbols and answers questions about them, by proof if it can and by a guard if not.

    >>> env = ShapeEnv()
    >>> n = env.symint("n", hint=8, min=0)
    >>> env.proves(n + 1 > 0), bool(n > 4), [str(guard) for guard in env.guards]
    (True, True, ['n > 4'])
    """

    def __init__(self) -> None:
        super().__init__()
        self.reason = "branch"  # what asks for the guards being recorded now
        self.answer: Callable[[Expr], bool | None] | None = None  # may settle a condition that has no hint
        self.unrolled_lines: dict[recorder.Line, str] = {}  # the reason for the guards of each `while` test
        self.culprits: dict[str, recorder.Line] = {}  # by the reason of an unrolled loop's guards
        self._entered: tuple[Expr, ...] = ()  # what the inputs meet, if the present region runs
        self._explicit_depth = 0  # of the regions that the user asked for
        # What guards ahead of the regions establish, each with the premises under which it holds.
        self._entry_conditions: list[tuple[tuple[Expr, ...], Expr]] = []
        self._guards: list[Guard] = []
        self._guarded: set[Expr] = set()
        self.unanswered: TraceError | None = None

    @property
    def guards(self) -> Guards:
        return Guards(self._guards)

    def proves(self, condition: Any) -> bool:
        """True only if `condition` always holds, given the guards so far. Never adds a guard."""
        if isinstance(condition, (numbers.Number, np.bool_)):
            return bool(condition)
        if not isinstance(condition, Sym):
            raise TypeError(f"proves takes a condition such as `n > 0`, not {type(condition).__name__}")
        if condition.env not in (self, None):
            raise ValueError("this condition is about the symbols of another ShapeEnv")
        return self.knows(truth(condition.expr))

    # The rest works on expressions, for the other layers.

    @property
    def guard_count(self) -> int:
        return len(self._guards)

    def guards_since(self, count: int) -> list[Guard]:
        return self._guards[count:]

    def count_operation(self) -> None:
        """Is told of each operation on its symbols. A trace has a limit for those."""

    def knows(self, condition: Expr) -> bool:
        return proves(self.simplify(condition), self.facts)

    def decide(self, condition: Expr, reason: str | None = None, assume: bool = False) -> bool:
        """The truth of `condition`: proved, or else taken from the hints under a guard.

        With `assume`, a condition that has no hint is taken to hold, under a guard too.
        """
        condition = self.simplify(condition)
        if is_constant(condition):
            return bool(value_of(condition))
        for answer in (True, False):
            if proves(condition if answer else op.negate(condition), self.facts):
                return answer
        inside = bool(self._explicit_depth or (self.region_depth and self.is_run_time(condition)))
        if assume and not inside and (bounds := self._ends_of_clamps(condition)):
            return all(self.decide(bound, reason, assume=True) for bound in bounds)
        if assume and self.region_depth:
            if not inside and (ahead := self._require_ahead(condition, reason)) is not None:
                return ahead
            self._guard(condition, reason, inside=True)  # the region may never run
            return True
        hint = self.computed_hint(condition)
        if hint is None and not assume:
            if self.answer and self.is_run_time(condition) and (given := self.answer(condition)) is not None:
                return given
            self._undecidable(f"cannot tell whether {python_text(condition)}", condition)
        answer = hint is None or bool(hint)
        self._guard(condition if answer else op.negate(condition), reason)
        return answer

    def _require_ahead(self, condition: Expr, reason: str | None) -> bool | None:
        """What a Python loop requires of the inputs alone is guarded once, for the calls that enter it.

        None if the hints cannot evaluate that guard, so that it has to stand inside.
        """

        def unless_skipped(required: Expr) -> Expr:
            for entered in reversed(self._entered):
                required = op.Or.node(op.negate(entered), required)
            return required

        hint = self._evaluated(unless_skipped(condition))
        if hint is None and all(symbol in self._hints for symbol in symbols_of(unless_skipped(condition))):
            return None
        answer = hint is None or bool(hint)
        required = condition if answer else op.negate(condition)
        self._guard(unless_skipped(required), reason)
        self._entry_conditions.append((self._entered, required))
        self.assume(required)
        return answer

    def _ends_of_clamps(self, equality: Expr) -> list[Expr]:
        """Conditions `a <= n` that the hints allow, and that make `equality` hold by ending each `min(a, n)`.

        That slices lie inside their array reads better than a formula for their lengths, and settles
        later questions too. It turns away only slices that are cut off and still fit.
        """
        if not (equality.is_Relational and equality.rel_op == "==") or depth_of(equality) > _MAX_CLAMP_DEPTH:
            return []
        clamps = sorted(equality.atoms(op.Min), key=hash)
        for limit in dict.fromkeys(operand for clamp in clamps for operand in clamp.args):
            ends = {c: c.args[c.args[0] == limit] for c in clamps if limit in c.args}
            # Larger constants first, since those imply the others.
            ordered = sorted(ends.values(), key=lambda end: -end.p if end.is_Integer else 0)
            bounds = [relation(limit, ">=", a) if a.is_Integer else relation(a, "<=", limit) for a in ordered]
            if all(self.computed_hint(b) is not False and not self.knows(op.negate(b)) for b in bounds):  # noqa: SIM102
                if simplify(equality, Facts(replacements=ends)) is TRUE:
                    return bounds
        return []

    def equate_unconstrained(self, a: Expr, b: Expr, reason: str | None = None) -> bool:
        """A quick `decide(a == b, assume=True)` for simplified sizes, where the answer is yes.

        Most guards say that a size of which nothing is known yet equals another. That needs no
        prover, and leaves earlier conclusions as they are. False means only "not such a case".
        """
        if a.args or b.args or self.facts is not self.input_facts:
            return False
        sides = [side for side in (a, b) if side.is_Symbol]
        if not sides or a == b or any(self.roles[side] is not Role.SIZE for side in sides):
            return False
        new = max(sides, key=self.seniority.__getitem__)
        old = b if new is a else a
        if not is_unconstrained(new, SIZE_RANGE, self.facts) or not self.interval(old).within(0, MAX_SIZE):
            return False
        if self._hints.get(new) not in (None, self._hints.get(old) if old.is_Symbol else old.p):
            return False
        condition = relation(a, "==", b)
        reason = reason or self.reason
        self.add_guard(Guard("shape", condition, recorder.user_line(), reason, self.culprits.get(reason)))
        self._guarded.add(condition)
        learn_value(new, old, self.facts)
        return True

    def pin(self, expr: Expr, reason: str) -> Any:
        """The value of `expr`, under a guard that keeps it."""
        expr = self.simplify(expr)
        reason = reason if self.reason == "branch" else self.reason
        if is_constant(expr):
            return value_of(expr)
        if type_of(expr) is bool:
            return self.decide(expr, reason)
        if self.roles.get(expr) is Role.SIZE and (size := self._hints.get(expr)) is not None:  # noqa: SIM102
            if self.equate_unconstrained(expr, constant(size), reason):
                return size
        if (
            type_of(expr) is int
            and (bounds := self.interval(expr)).low is not None
            and bounds.low == bounds.high
        ):
            return bounds.low
        value = self.computed_hint(expr)
        if value is None:
            self._undecidable(f"Python needs the value of {python_text(expr)} ({reason})", expr)
        pinned = constant(value)
        ordinary = pinned.is_Integer or pinned.is_Float
        condition = compare("==", expr, pinned) if ordinary else op.SameBits.node(expr, pinned)
        if not self.decide(condition, reason):
            self._guard(condition, reason)  # the hints do not enter this region, so no replay may
        return value

    def format(self, expr: Expr, show: Callable[[Any], str]) -> str:
        """The pinned value as text. With no hint, the expression: good for an error message only."""
        if self.computed_hint(expr) is not None:
            return show(self.pin(expr, "formatted"))
        self.unanswered = self.unanswered or UndecidableError(
            f"a string needs the value of {python_text(expr)}.\n  at {recorder.user_line().quoted()}\n"
            + self._remedy(expr)
        )
        return python_text(expr)

    def assume(self, condition: Expr) -> None:
        """Take `condition` as a fact of the current region, with no guard."""
        condition = self.simplify(condition)
        if not is_constant(condition):
            self._separate_facts()
            learn(condition, self.facts, self.seniority)

    def may_raise(self, expr: Expr) -> None:
        """Raise now if the hints do; otherwise leave it to each replay to find out, in order."""
        try:
            if not self.region_depth:
                evaluate(expr, self._hints, bounded=True)
        except KeyError:
            pass
        except TooLong:
            raise_too_long(expr)
        except (ArithmeticError, ValueError) as error:
            # The caller may catch this and go on, and that path holds only while it raises.
            self._keep_raising(expr, error)
            raise
        if self.recorder is not None:
            self.recorder.record_scalar(expr)

    def _keep_raising(self, expr: Expr, error: Exception) -> None:
        if isinstance(error, ZeroDivisionError) and isinstance(expr, DIVISIONS):
            dividend, divisor = expr.args
            self.decide(compare("==", divisor, ZERO), "division by zero")
            # An int that is too large for a float overflows before the divisor is looked at.
            converts = type_of(dividend) is int and not is_integral(divisor)
            if not converts or self.decide(op.FitsInt64(dividend), "division by zero"):
                return
        for operand in expr.args:
            self.pin(operand, f"raises {type(error).__name__}")

    @contextlib.contextmanager
    def region(self, entered: Expr | None = None) -> Iterator[None]:
        """Facts learned inside are forgotten afterwards, since the region may not run.

        For one that is made of a Python loop or branch, `entered` is the condition on which it runs.
        """
        implicit, conditions = entered is not None, self._entered
        if entered is not None and not self.is_run_time(entered) and not self.knows(entered):
            self._entered = (*conditions, self.simplify(entered))
        self._separate_facts()
        outer, self.facts = self.facts, self.facts.copy()
        self.facts.example = {}  # the hints may not be among the values that reach it
        self.region_depth += 1
        self._explicit_depth += not implicit
        known_outside = len(self._entry_conditions)
        try:
            yield
        finally:
            self.region_depth -= 1
            self._explicit_depth -= not implicit
            self.facts, self._entered = outer, conditions
            for premises, condition in self._entry_conditions[known_outside:]:
                if premises == conditions[: len(premises)] and not is_constant(
                    condition := simplify(condition, outer)
                ):
                    learn(condition, outer, self.seniority)

    def _separate_facts(self) -> None:
        if self.facts is self.input_facts:
            self.facts = self.input_facts.copy()

    def _guard(self, condition: Expr, reason: str | None, inside: bool = False) -> None:
        roles = {self.roles[s] for s in symbols_of(condition)}
        kind: GuardKind = "data" if Role.RUN_TIME in roles else "shape" if roles == {Role.SIZE} else "scalar"
        line, reason = recorder.user_line(), reason or self.reason
        reason = self.unrolled_lines.get(line, reason) if reason == "branch" else reason
        guard = Guard(kind, condition, line, reason, self.culprits.get(reason))
        if kind == "data" or inside:
            self.add_guard(guard)
            recorder.active().record_guard(guard)
            self._separate_facts()
        elif condition not in self._guarded:
            for count in counts_in(condition) if self.region_depth else ():
                self._bound(count)
            if self.facts is self.input_facts:
                self.add_guard(guard)
            elif not proves(of_inputs := simplify(condition, self.input_facts), self.input_facts):
                self.add_guard(guard)
                learn(of_inputs, self.input_facts, self.seniority)
            self._guarded.add(condition)
            if self.region_depth:
                self._entry_conditions.append(((), condition))
        learn(condition, self.facts, self.seniority)

    def _bound(self, count: Expr) -> None:
        """A call that skips a region works out its entry guards too, so their powers must stay small."""
        limit = max(_QUICK_COUNT, abs(self._evaluated(count) or 0))
        if not is_constant(count):
            self._guard(relation(op.IntAbs.node(count), "<=", constant(limit)), "size of a power")

    def add_guard(self, guard: Guard) -> None:
        """Add a guard to the list, unless a listener raises to forbid it."""
        self.tell_listeners(guard)
        self._guards.append(guard)

    def tell_listeners(self, guard: Guard) -> None:
        for listener in listeners():
            listener(guard)
