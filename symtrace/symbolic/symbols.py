"""The symbols of one trace: their names, roles and hints, and what is known of them."""

import numbers
import operator
from enum import Enum
from typing import TYPE_CHECKING, Any, NoReturn, cast

from symtrace import limits, recorder
from symtrace.errors import UndecidableError
from symtrace.symbolic.expressions import NO_VALUE, Expr, TooLong, evaluate, symbol, symbols_of, type_of
from symtrace.symbolic.facts import RUN_TIME_RANK, Facts
from symtrace.symbolic.intervals import Interval
from symtrace.symbolic.printing import python_text
from symtrace.symbolic.scalars import SymComplex, SymFloat, SymInt, wrap
from symtrace.symbolic.simplifier import simplify

if TYPE_CHECKING:
    from symtrace.symbolic.env import ShapeEnv

YOUNGEST = 2 * RUN_TIME_RANK
MAX_SIZE = 2**63 - 1
SIZE_RANGE = Interval(0, MAX_SIZE)


class Role(Enum):
    SIZE = "a size of an input"
    SCALAR = "a number among the inputs"
    RUN_TIME = "bound while the graph runs"


def _checked_hint(name: str, hint: Any, kind: type, accepted: type) -> Any:
    if hint is not None and not isinstance(hint, accepted):
        raise TypeError(f"the hint of {name} must be a {kind.__name__}, not {type(hint).__name__}")
    return None if hint is None else kind(hint)


def raise_too_long(expr: Expr) -> NoReturn:
    what = text if len(text := python_text(expr)) <= 60 else "a formula here"
    limits.exceeded(
        f"{what} takes an integer of more than {limits.MAX_INTEGER_BITS:,} bits",
        "Reduce it at each step, as with `%`, or work it out before the call.",
    )


class Symbols:
    """The half of a ShapeEnv that never adds a guard."""

    def __init__(self) -> None:
        self.recorder: recorder.Recorder | None = None  # None outside a trace
        self.closed = False
        self.roles: dict[Expr, Role] = {}
        self._hints: dict[Expr, Any] = {}
        self.input_facts = Facts(example=self._hints)  # only what holds before the graph starts
        self.facts = self.input_facts  # a copy, from the first fact that is learned later than that
        self.region_depth = 0
        self._names: set[str] = set()
        self.seniority: dict[Expr, int] = {}

    def symint(
        self, name: str, hint: int | None = None, min: int | None = None, max: int | None = None
    ) -> SymInt:
        """A new integer symbol, between `min` and `max` inclusive where those are given."""
        hint, low, high = (None if n is None else operator.index(n) for n in (hint, min, max))
        if low is not None and high is not None and low > high:
            raise ValueError(f"{name} has an empty range: min={low}, max={high}")
        if hint is not None and Interval(low, high).meet(Interval(hint, hint)) != (hint, hint):
            raise ValueError(f"the hint {hint} of {name} is outside its range: min={low}, max={high}")
        bounds = Interval(low, high)
        role = Role.SIZE if bounds.at_least(0) else Role.SCALAR
        result: SymInt = self.new_symbol(self._unused(name), int, role, hint, bounds)
        return result

    def symfloat(self, name: str, hint: float | None = None) -> SymFloat:
        """A new float symbol. It may be any float, NaN included."""
        hint = _checked_hint(name, hint, float, numbers.Real)
        result: SymFloat = self.new_symbol(self._unused(name), float, Role.SCALAR, hint)
        return result

    def symcomplex(self, name: str, hint: complex | None = None) -> SymComplex:
        """A new complex symbol."""
        hint = _checked_hint(name, hint, complex, numbers.Complex)
        result: SymComplex = self.new_symbol(self._unused(name), complex, Role.SCALAR, hint)
        return result

    # The rest works on expressions, for the other layers.

    def _unused(self, name: str) -> str:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a symbol's name is a non-empty string, not {name!r}")
        if name in self._names:
            raise ValueError(f"this ShapeEnv already has a symbol named {name!r}")
        return name

    def new_symbol(
        self, name: str, kind: type, role: Role, hint: Any = None, bounds: Interval | None = None
    ) -> Any:
        while name in self._names:  # A number ends a long run of primes, which would be slow to search.
            name += f"{len(self._names)}" if name.endswith("'''") else "'"
        self._names.add(name)
        expr = symbol(name, kind, nonnegative=bounds is not None and bounds.at_least(0))
        self.roles[expr] = role
        # Equal symbols take the name of one that is known early, and has a hint if any does.
        rank = RUN_TIME_RANK if role is Role.RUN_TIME else (RUN_TIME_RANK // 2) * (hint is None)
        self.seniority[expr] = rank + len(self.seniority)
        if hint is not None:
            self._hints[expr] = kind(hint)
        if bounds is not None:
            self.facts.ranges[expr] = self.input_facts.ranges[expr] = bounds
        return wrap(expr, cast("ShapeEnv", self))

    def set_hint(self, expr: Expr, value: Any) -> None:
        if expr in self._hints:  # values computed from the old hint are remembered here too
            for part in [part for part in self._hints if part.args]:
                del self._hints[part]
        self._hints[expr] = value

    def is_tracing(self) -> bool:
        return self.recorder is not None and recorder.current.get() is self.recorder

    def is_run_time(self, expr: Expr) -> bool:
        return any(self.roles[s] is Role.RUN_TIME for s in symbols_of(expr))

    def varies_in_region(self, expr: Expr) -> bool:
        return bool(self.region_depth) and self.is_run_time(expr) and self.hint(expr) is None

    def is_bound_since(self, expr: Expr, count: int) -> bool:
        """Whether it has a run-time symbol other than the first `count` symbols made."""
        return any(self.seniority[s] >= RUN_TIME_RANK + count for s in symbols_of(expr))

    def simplify(self, expr: Expr) -> Expr:
        if self.closed or (self.recorder is not None and recorder.current.get() is not self.recorder):
            raise recorder.escaped()
        if not expr.args and expr not in self.facts.replacements:
            return expr
        return simplify(expr, self.facts)

    def interval(self, expr: Expr) -> Interval:
        return self.facts.interval(expr)

    def hint(self, expr: Expr) -> Any:
        """The value under the hints, or None if a symbol has none or the expression raises."""
        hint = self._evaluated(expr)
        return self._evaluated(simplify(expr, self.facts)) if hint is None else hint

    def _evaluated(self, expr: Expr) -> Any:
        try:
            return evaluate(expr, self._hints, bounded=True)
        except TooLong:
            raise_too_long(expr)
        except NO_VALUE:
            return None

    def computed_hint(self, expr: Expr) -> Any:
        """The hint, running the graph so far if that is what it takes."""
        hint = self.hint(expr)
        if hint is None and self.recorder is not None and self.is_run_time(expr):
            self.recorder.compute_hints(expr)
            hint = self.hint(expr)
        return hint

    def _undecidable(self, what: str, expr: Expr) -> None:
        try:
            recorder.refuse(what, self._remedy(expr), UndecidableError)
        except UndecidableError as error:
            error.subject = expr
            raise

    def _remedy(self, expr: Expr) -> str:
        unknown = sorted(
            (s for s in symbols_of(expr) if s not in self._hints), key=self.seniority.__getitem__
        )
        either = f"st.check({python_text(expr)}) or its opposite"
        state = f", or state what holds with {either}" if type_of(expr) is bool else ""
        if self.recorder is None:
            return f"Give {', '.join(s.name for s in unknown)} a hint={state}."
        if not self.is_run_time(expr):
            hints = ", ".join(f"{s.name!r}: ..." for s in unknown)
            return f"Give the Spec hints={{{hints}}}{state}."
        if self.region_depth:
            return (
                "It differs between iterations, or exists only if this branch runs. Use st.cond or np.where."
            )
        return "It depends on array contents. Trace with real arrays, use st.cond, or state it with st.check."
