"""`check_shapes`: a trace with no data, in which a named size stands for any size."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from symtrace.capture.bytecode.tracebacks import line_of, without_hooks
from symtrace.capture.calls import Inlined
from symtrace.capture.recording.plan import Goal
from symtrace.capture.signature import Signature
from symtrace.capture.state.interface import described
from symtrace.capture.trace import IsolatedCapture
from symtrace.errors import GuardError, UndecidableError
from symtrace.ir.program import Value
from symtrace.ir.spec import shape_text
from symtrace.ir.trees import map_leaves
from symtrace.recorder import Line
from symtrace.symbolic.expressions import (
    NO_VALUE,
    Expr,
    constant,
    evaluate,
    is_constant,
    is_expr,
    postorder,
    relation,
    symbols_of,
    type_of,
    value_of,
)
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.guards import Guard, GuardFailure
from symtrace.symbolic.operations import negate
from symtrace.symbolic.printing import python_text
from symtrace.symbolic.simplifier import simplify
from symtrace.transforms.simplify import without_choices

_ROUND = math.lcm(*range(1, 17)) << 10  # a multiple of most numbers of heads, patches and the like
_SIZES = (*range(2, 13), 16, 24, 32, 48, 64, _ROUND, 2 * _ROUND, 4 * _ROUND, _ROUND**2)


def check_shapes(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Trace `fn` on Specs, and return its result with a Spec for each array. Nothing is computed.

    Raises GuardError if the code would pin a named size, or need two names to be equal.
    """
    signature = Signature(fn.__wrapped__ if isinstance(fn, Inlined) else fn)
    capture = IsolatedCapture(signature, goal=Goal.MERGES)
    try:
        program = capture.run(signature.bind(args, kwargs), signature.omitted(args, kwargs), verify=False)
        _Sizes(capture).check_guards(None)
        return _Sizes(capture).described(without_choices(program).result)
    except Exception as error:
        without_hooks(error)
        if not isinstance(error, GuardError):  # It may only follow from a size that had been tied down.
            _Sizes(capture).check_guards(error)
        raise
    finally:
        capture.release()


class _Sizes:
    """Those of a trace. Real arrays and numbers count as what they are."""

    def __init__(self, capture: IsolatedCapture) -> None:
        self._env, self._name = capture.env, capture.signature.name
        self._named = {size.expr for size in capture.state.inputs.named_sizes.values()}
        hints = {symbol: self._env.hint(symbol) for symbol in capture.symbols.keys() - self._named}
        self._given = Facts(replacements={s: constant(hint) for s, hint in hints.items() if hint is not None})

    def _size(self, size: Any) -> Any:
        """An int, a name, or an expression in the names."""
        size = simplify(size, self._given) if is_expr(size) else constant(size)
        return value_of(size) if is_constant(size) else size.name if size in self._named else size

    def described(self, result: Any) -> Any:
        def settled(leaf: Any) -> Any:
            if type(leaf) is Value:
                return Value(leaf.name, tuple(map(self._size, leaf.shape)), leaf.dtype, leaf.scalar, ())
            return self._size(leaf) if is_expr(leaf) else leaf

        return described(map_leaves(settled, result))

    def check_guards(self, error: Exception | None) -> None:
        guards = [
            guard for guard in self._env.guards if guard.expr is not None and guard.reason != "same name"
        ]
        needs = [(guard, guard.condition) for guard in guards]
        if isinstance(error, ValueError) and guards and guards[-1].line == line_of(error):
            needs.append((guards[-1], negate(guards[-1].condition)))  # Only the hints said no.
        for guard, needed in needs:
            condition = simplify(needed, self._given)
            names = sorted(symbols_of(condition), key=str)
            if names and self._named.issuperset(names) and not all(_has_room(condition, n) for n in names):
                raise self._error(guard, condition, names) from None
        if isinstance(error, UndecidableError) and (names := self._asked_for(error)):
            lines = [spot.line for spot in error.spots]
            problem = f"needs the value of {python_text(error.subject)}"
            raise GuardError(self._message(problem, names, lines or [line_of(error)], [])) from None

    def _asked_for(self, error: UndecidableError) -> list[Expr]:
        """A branch that has no hint to go by pins nothing."""
        is_number = is_expr(error.subject) and type_of(error.subject) is not bool
        names = symbols_of(simplify(error.subject, self._given)) if is_number else frozenset()
        return sorted(names, key=str) if self._named >= names else []

    def _error(self, guard: Guard, condition: Expr, names: Sequence[Expr]) -> GuardError:
        call, (op, operands) = self._env.calls.get(guard), self._env.operands.get(guard, ("", []))
        lines = [*(spot.line for spot in (call.spots() if call else ())), guard.line]
        shapes = [shape_text(map(self._size, shape)) for shape in operands]
        given = [f"  {op} is given {' and '.join(shapes)}"] if shapes else []
        if condition.is_Equality and condition.lhs.is_Integer:
            condition = relation(condition.rhs, "==", condition.lhs)
        failure = GuardFailure(Guard(guard.kind, condition, guard.line, guard.reason), {})
        return GuardError(self._message(f"needs {python_text(condition)}", names, lines, given), [failure])

    def _message(self, problem: str, names: Sequence[Expr], lines: Sequence[Line], given: list[str]) -> str:
        listed = " and ".join(name.name for name in names)
        if len(names) == 1:
            claim, remedy = f"{listed} stands for any size", f"If {listed} is fixed, give it as a number."
        else:
            claim, remedy = f"{listed} may differ", "If they are one size, give them one name."
        callers = [f"  called from {line.quoted()}" for line in reversed(lines[:-1])]
        headline = f"{self._name}() {problem}, but {claim}."
        return "\n".join([headline, f"  at {lines[-1].quoted()}", *given, *callers, remedy])


def _has_room(condition: Expr, name: Expr) -> bool:
    """Whether it holds for several sizes of this name that are far apart, while the others stay.

    So `n <= 512` and `n % 8 == 0` leave room, and `n - 2 == 64` and `n // 2 == m // 2` do not.
    """
    if condition.is_Relational and not condition.is_Equality:
        return True
    parts: set[Expr] = set()
    for part in postorder(condition, parts):
        parts.add(part)
    numbers = {abs(part.p) for part in parts if part.is_Integer}
    near = {a * k + b for a, b in itertools.product(numbers, {0, *numbers}) for k in (1, 2, 8)}
    others, fitting = dict.fromkeys(symbols_of(condition), _ROUND), []
    for size in sorted({*_SIZES, *near} - {0, 1}):
        with suppress(*NO_VALUE):
            fitting += [size] if evaluate(condition, {**others, name: size}) else []
    return len(fitting) > 2 and fitting[-1] >= 4 * fitting[0]
