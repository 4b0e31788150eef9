"""Ways to ask about a condition that may be a plain bool or a SymBool."""

from typing import Any

from symtrace import recorder
from symtrace.errors import GuardError
from symtrace.symbolic.arithmetic import truth
from symtrace.symbolic.expressions import constant, symbols_of
from symtrace.symbolic.guards import Guard, GuardFailure
from symtrace.symbolic.scalars import Sym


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


def hint_of(value: Any) -> Any:
    return value.hint if isinstance(value, Sym) else value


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
