"""Expressions as Python source, for people to read and for replay to run."""

import math
import re
from collections.abc import Callable, Mapping
from enum import IntEnum

from symtrace.symbolic.expressions import Expr, Operation, is_constant, value_of


class Precedence(IntEnum):
    CONDITIONAL = 1
    OR = 2
    AND = 3
    NOT = 4
    COMPARISON = 5
    BITWISE = 6
    SUM = 7
    PRODUCT = 8
    UNARY = 9
    POWER = 10
    ATOM = 11


Text = tuple[str, int]  # source, and the precedence of its outermost operator

_MAX_PARTS_SHOWN = 200
_MAX_DEPTH_SHOWN = 40


def python_text(root: Expr) -> str:
    """The expression as Python, with `...` for the depths of a very large one."""
    return abridged(root, render_part, "...")[0]


def operand_text(root: Expr) -> str:
    """In brackets, unless it can stand beside any operator."""
    text, precedence = abridged(root, render_part, "...")
    return text if precedence == Precedence.ATOM else f"({text})"


def spelled_text(root: Expr, spellings: Mapping[str, str]) -> str:
    """With other words for some symbols, by name. One that reads `bool(...)` is tested as it stands."""

    def part(expr: Expr, render: Callable[[Expr], Text]) -> Text:
        if expr.is_Symbol:
            return spellings.get(expr.name, expr.name), Precedence.ATOM
        is_test = expr.is_Relational and expr.rel_op in ("==", "!=") and expr.lhs.is_Symbol and expr.rhs == 0
        if is_test and (text := spellings.get(expr.lhs.name, "")).startswith("bool("):
            inner = text[len("bool(") : -1]
            negation = f"not ({inner})" if re.search(" [=!<>]", inner) else f"not {inner}"
            return inner if expr.rel_op == "!=" else negation, Precedence.NOT
        return render_part(expr, render)

    return abridged(root, part, "...")[0]


def abridged(root: Expr, render_one: Callable[[Expr, Callable[[Expr], Text]], Text], dots: str) -> Text:
    """`root` as `render_one` writes each part. Sharing could make the full text exponentially long."""
    budget = _MAX_PARTS_SHOWN

    def render(expr: Expr, depth: int) -> Text:
        nonlocal budget
        budget -= 1
        if expr.args and (budget < 0 or depth > _MAX_DEPTH_SHOWN):
            return dots, Precedence.ATOM
        return render_one(expr, lambda operand: render(operand, depth + 1))

    return render(root, 0)


def signed_terms(expr: Expr) -> list[tuple[int, list[Expr]]]:
    """A polynomial's coefficients and factors. Positive terms lead, and a constant ends its sign."""
    terms = []
    for term in expr.args if expr.is_Add else (expr,):
        factors = list(term.args) if term.is_Mul else [term]
        terms.append((factors.pop(0).p if factors[0].is_Integer else 1, factors))
    return sorted(terms, key=lambda term: (term[0] < 0, not term[1]))


def render_part(expr: Expr, render: Callable[[Expr], Text]) -> Text:
    """The outermost operation of `expr`, with its operands written by `render`."""

    def inside(operand: Expr, precedence: int) -> str:
        text, own = render(operand)
        return text if own >= precedence else f"({text})"

    if expr.is_Symbol:
        return expr.name, Precedence.ATOM
    if is_constant(expr):
        return _constant_text(value_of(expr))
    if isinstance(expr, Operation):
        if expr.template.startswith("{}.") and (text := render(expr.args[0])[0]).isdigit():
            return expr.template.format(f"({text})"), expr.precedence  # `1.real` would not parse
        if expr.precedence == Precedence.ATOM:
            floors = [Precedence.ATOM if expr.template.startswith("{}.") else 0] * len(expr.args)
        else:
            floors = [expr.precedence + 1] * len(expr.args)
            if expr.precedence in (Precedence.SUM, Precedence.PRODUCT, Precedence.AND, Precedence.OR):
                floors[0] = expr.precedence  # these group from the left
        return expr.template.format(*map(inside, expr.args, floors)), expr.precedence
    if expr.is_Relational:
        left, right = (inside(side, Precedence.BITWISE) for side in expr.args)
        return f"{left} {expr.rel_op} {right}", Precedence.COMPARISON
    if expr.is_Pow:
        return f"{inside(expr.base, Precedence.ATOM)} ** {expr.exp}", Precedence.POWER

    text = ""
    for scale, factors in signed_terms(expr):
        shown = [_constant_text(abs(scale))[0]] if abs(scale) != 1 or not factors else []
        # `-a // b` would negate `a`, and `2 * a // b` would double it.
        alone = len(shown) + len(factors) == 1 and (scale > 0 or bool(text))
        floor = Precedence.PRODUCT if alone else Precedence.UNARY
        text += (" - " if text else "-") if scale < 0 else " + " if text else ""
        text += " * ".join(shown + [inside(factor, floor) for factor in factors])
    return text, Precedence.SUM if expr.is_Add else Precedence.PRODUCT


def _constant_text(value: bool | int | float | complex) -> Text:
    if isinstance(value, complex):
        return f"complex({_constant_text(value.real)[0]}, {_constant_text(value.imag)[0]})", Precedence.ATOM
    if isinstance(value, float) and not math.isfinite(value):
        text = ("-" if math.copysign(1, value) < 0 else "") + ("math.nan" if value != value else "math.inf")
    else:
        # Python refuses to print, or to parse, very long decimal integers.
        text = hex(value) if isinstance(value, int) and value.bit_length() > 1000 else repr(value)
    return text, Precedence.UNARY if text.startswith("-") else Precedence.ATOM
