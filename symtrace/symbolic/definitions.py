"""Makes the sympy class of an operation, able to print and to pickle itself."""

from collections.abc import Callable
from typing import Any

from symtrace.symbolic.expressions import MAX_DEPTH, Expr, Operation, Predicate, postorder
from symtrace.symbolic.latex import latex_text
from symtrace.symbolic.printing import Precedence, python_text

OPERATIONS: dict[str, type[Operation]] = {}


def define(
    name: str,
    function: Callable[..., Any],
    template: str,
    returns: type | None,
    precedence: Precedence = Precedence.ATOM,
) -> type[Operation]:
    """A new operation that means `function`, and that Python writes as `template`."""
    members: dict[str, Any] = {
        "__module__": __name__,
        "function": staticmethod(function),
        "_imp_": staticmethod(function),  # lets sympy.lambdify call it
        "template": template,
        "precedence": precedence,
        "returns": returns,
        "_sympystr": _as_text,
        "_latex": _as_latex,
        "__reduce_ex__": _reduce,
    }
    if returns is int:
        members["is_integer"] = True
    base = Predicate if returns is bool else Operation
    metaclass: Any = type(base)
    OPERATIONS[name] = metaclass(name, (base,), members)
    return OPERATIONS[name]


def infix(
    name: str, function: Callable[..., Any], sign: str, returns: type | None, precedence: Precedence
) -> type[Operation]:
    return define(name, function, f"{{}} {sign} {{}}", returns, precedence)


def _as_text(self: Operation, _printer: Any) -> str:
    # sympy takes every function for an atom, so an operator brings its own brackets.
    return python_text(self) if self.precedence == Precedence.ATOM else f"({python_text(self)})"


def _as_latex(self: Operation, printer: Any, exp: str | None = None) -> str:
    is_whole = printer._print_level == 1
    text = latex_text(self, bracketed=exp is not None or not is_whole)
    return text if exp is None else f"{{{text}}}^{{{exp}}}"


def _reduce(self: Operation, _protocol: int) -> tuple[Any, ...]:
    """Pickle recurses into operands, so a deep expression goes as a flat list of steps."""
    if self.depth <= MAX_DEPTH:
        return _rebuild, (type(self).__name__, *self.args)
    places: dict[Expr, int] = {}
    steps: list[tuple[Any, list[int]]] = []
    for part in postorder(self, places):
        places[part] = len(steps)
        head = type(part).__name__ if isinstance(part, Operation) else type(part) if part.args else part
        steps.append((head, [places[operand] for operand in part.args]))
    return _rebuild_steps, (steps,)


def _rebuild(name: str, *operands: Expr) -> Expr:
    return OPERATIONS[name].node(*operands)


def _rebuild_steps(steps: list[tuple[Any, list[int]]]) -> Expr:
    parts: list[Expr] = []
    for head, places in steps:
        operands = [parts[place] for place in places]
        if isinstance(head, str):
            parts.append(_rebuild(head, *operands))
        else:
            parts.append(head(*operands, evaluate=False) if operands else head)
    return parts[-1]
