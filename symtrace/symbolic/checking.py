"""Ways to ask about a condition that may be a plain bool or a SymBool."""

from typing import Any

from symtrace import recorder
from symtrace.errors import GuardError
from symtrace.symbolic.arithmetic import truth
from symtrace.symbolic.expressions import constant, symbols_of
from symtrace.symbolic.guards import Guard, GuardFailure
from symtrace.symbolic.operations import FitsInt64
from symtrace.symbolic.scalars import Sym, compute, expr_of


def negated(condition: Any) -> Any:
    return condition.logical_not() if isinstance(condition, Sym) else not condition


def known(condition: Any) -> bool:
    """True only if the condition is proved. Never adds a guard."""
    if isinstance(condition, Sym) and condition.env is not None:
        return condition.env.knows(truth(condition.expr))
    return bool(condition)


def require(condition: Any, reason: str | None = None) -> bool:
    """Like `bool()`, except that with no hint to go by, the condition is taken to hold under a guard."""
    if isinstance(condition, Sym) and condition.env is not None:
        return condition.env.decide(truth(condition.expr), reason, assume=True)
    return bool(condition)


def prefer(condition: Any) -> bool:
    """Like `require`, where False is no error. So a region goes by the hints too, and checks that inside."""
    if isinstance(condition, Sym) and condition.env is not None and condition.env.region_depth:  # noqa: SIM102
        if condition.env.hint(truth(condition.expr)) is False and not known(condition):
            return not require(condition.logical_not())
    return require(condition)


def equate_quickly(a: Any, b: Any) -> bool:
    """`require(a == b)` for two sizes, where that is quick and the answer is yes. Otherwise False."""
    env = a.env if isinstance(a, Sym) else b.env if isinstance(b, Sym) else None
    return env is not None and env.equate_unconstrained(env.simplify(expr_of(a)), env.simplify(expr_of(b)))


def hint_of(value: Any) -> Any:
    """The value on the example inputs, or None if they do not say. Never adds a guard."""
    if isinstance(value, Sym):
        return value.hint if value.env is None else value.env.computed_hint(value.expr)
    return value


def within(value: Any, low: int, high: int) -> bool:
    """Whether an integer is known to lie in this range, ends included."""
    if isinstance(value, Sym) and value.env is not None:
        return value.env.interval(value.env.simplify(value.expr)).within(low, high)
    return bool(low <= value <= high)


def fits_int64(value: Any) -> bool:
    """Whether NumPy makes an int64 of this integer, under a guard if need be."""
    if within(value, -(2**63), 2**63 - 1):
        return True
    return require(compute(FitsInt64.function, lambda _, a: FitsInt64.node(a), value), "made an int64")


def check(condition: Any, message: str = "") -> None:
    """State a fact. The prover may use it, and every replay checks it.

    Raises GuardError if the condition is false. On plain values it is checked at once.
    """
    symbolic_truth = getattr(type(condition), "symbolic_truth", None)
    if symbolic_truth is not None:
        condition = symbolic_truth(condition)
    reason = f"check: {message}" if message else "check"
    if require(condition, reason):
        return
    expr, values = constant(False), {}
    if isinstance(condition, Sym) and condition.env is not None:
        expr = truth(condition.expr)
        values = {symbol.name: condition.env.hint(symbol) for symbol in sorted(symbols_of(expr), key=str)}
    failure = GuardFailure(Guard("scalar", expr, recorder.user_line(), reason), values)
    details = str(failure) if values else f"  at {failure.guard.line.quoted()}"
    raise GuardError(f"st.check failed{': ' + message if message else '.'}\n{details}", [failure])
