"""Expressions as LaTeX, for notebooks. A symbol's name is set as text, never read as maths."""

import math
from collections.abc import Callable
from typing import NamedTuple

from symtrace.symbolic.expressions import Expr, Operation, is_constant, value_of
from symtrace.symbolic.printing import Precedence, Text, abridged, signed_terms

_ANY, _NOT, _SUM, _PRODUCT = 0, Precedence.NOT, Precedence.SUM, Precedence.PRODUCT
_POWER, _ATOM = Precedence.POWER, Precedence.ATOM


class _Form(NamedTuple):
    template: str  # with a `%s` for each operand
    precedence: int
    floors: tuple[int, ...]  # an operand of lower precedence than its floor gets brackets


def _between(sign: str, precedence: Precedence) -> _Form:
    return _Form(f"%s {sign} %s", precedence, (_SUM, _SUM))


_SIGNS = {"==": "=", "!=": r"\neq", "<": "<", "<=": r"\leq", ">": ">", ">=": r"\geq"}

# Keyed by the operation's Python template. Any other is written as a function call.
_FORMS = {
    **{f"{{}} {sign} {{}}": _between(tex, Precedence.COMPARISON) for sign, tex in _SIGNS.items()},
    "{} + {}": _Form("%s + %s", _SUM, (_SUM, _PRODUCT)),
    "{} - {}": _Form("%s - %s", _SUM, (_SUM, _PRODUCT)),
    "{} * {}": _Form(r"%s \cdot %s", _PRODUCT, (_PRODUCT, _POWER)),
    "{} / {}": _Form(r"\frac{%s}{%s}", _POWER, (_ANY, _ANY)),
    "{} // {}": _Form(r"\left\lfloor \frac{%s}{%s} \right\rfloor", _ATOM, (_ANY, _ANY)),
    "{} % {}": _Form(r"%s \bmod %s", Precedence.BITWISE, (_POWER, _POWER)),
    "{} ** {}": _Form("{%s}^{%s}", _POWER, (_ATOM, _ANY)),
    "-{}": _Form("-%s", _SUM, (_POWER,)),
    "{} & {}": _between(r"\mathbin{\&}", Precedence.BITWISE),
    "{} | {}": _between(r"\mathbin{|}", Precedence.BITWISE),
    "{} ^ {}": _between(r"\oplus", Precedence.BITWISE),
    "{} << {}": _between(r"\ll", Precedence.BITWISE),
    "{} >> {}": _between(r"\gg", Precedence.BITWISE),
    "not {}": _Form(r"\neg %s", _NOT, (_ATOM,)),
    "{} and {}": _Form(r"%s \wedge %s", Precedence.AND, (Precedence.AND, _NOT)),
    "{} or {}": _Form(r"%s \vee %s", Precedence.OR, (Precedence.OR, Precedence.AND)),
    "{} if {} else {}": _Form(
        r"\begin{cases} %s & \text{if } %s \\ %s & \text{otherwise} \end{cases}",
        Precedence.CONDITIONAL,
        (_ANY, _ANY, _ANY),
    ),
    "abs({})": _Form(r"\left| %s \right|", _ATOM, (_ANY,)),
    "math.floor({})": _Form(r"\left\lfloor %s \right\rfloor", _ATOM, (_ANY,)),
    "math.ceil({})": _Form(r"\left\lceil %s \right\rceil", _ATOM, (_ANY,)),
    "math.sqrt({})": _Form(r"\sqrt{%s}", _POWER, (_ANY,)),
    "{}.conjugate()": _Form(r"\overline{%s}", _ATOM, (_ANY,)),
    "same_bits({}, {})": _between(r"\equiv", Precedence.COMPARISON),
    "-2**63 <= {} < 2**63": _Form(r"-2^{63} \leq %s < 2^{63}", Precedence.COMPARISON, (_SUM,)),
}
_FUNCTION_NAMES = {"isinstance(pow({}, {}), complex)": "power_is_complex"}

_ESCAPES = {
    **{character: "\\" + character for character in "_#$%&{} "},
    **{character: rf"\text{{{character}}}" for character in "'\"-"},
    "\\": r"\backslash{}",
    "^": r"\hat{}",
    "~": r"\tilde{}",
}


def latex_text(root: Expr, bracketed: bool = False) -> str:
    """The expression as LaTeX maths, with dots for the depths of a very large one.

    A `bracketed` text is safe as an operand of anything.
    """
    text, precedence = abridged(root, _render_part, r"\ldots")
    return rf"\left({text}\right)" if bracketed and precedence < _ATOM else text


def _render_part(expr: Expr, render: Callable[[Expr], Text]) -> Text:
    def inside(operand: Expr, floor: int) -> str:
        text, own = render(operand)
        return text if own >= floor else rf"\left({text}\right)"

    if expr.is_Symbol:
        return rf"\mathtt{{{_escaped(expr.name)}}}", _ATOM
    if is_constant(expr):
        return _number(value_of(expr))
    if isinstance(expr, Operation):
        form = _FORMS.get(expr.template) or _call(expr.template, len(expr.args))
    elif expr.is_Relational:
        form = _Form(f"%s {_SIGNS[expr.rel_op]} %s", Precedence.COMPARISON, (Precedence.BITWISE,) * 2)
    elif expr.is_Pow:
        form = _FORMS["{} ** {}"]
    else:
        text = ""
        for scale, factors in signed_terms(expr):
            shown = [_number(abs(scale))[0]] if abs(scale) != 1 or not factors else []
            text += (" - " if text else "-") if scale < 0 else " + " if text else ""
            text += r" \cdot ".join(shown + [inside(factor, _POWER) for factor in factors])
        return text, _SUM if expr.is_Add or text.startswith("-") else _PRODUCT
    return form.template % tuple(map(inside, expr.args, form.floors)), form.precedence


def _call(template: str, count: int) -> _Form:
    name = _FUNCTION_NAMES.get(template) or template.partition("(")[0].rpartition(".")[2]
    operands = ", ".join(["%s"] * count)
    return _Form(rf"\operatorname{{{_escaped(name)}}}\left({operands}\right)", _ATOM, (_ANY,) * count)


def _escaped(name: str) -> str:
    return "".join(_ESCAPES.get(c, c if c.isprintable() else "?") for c in name)


def _number(value: bool | int | float | complex) -> Text:
    if isinstance(value, complex):
        imaginary = _number(value.imag)[0]
        sign = "-" if imaginary.startswith("-") else "+"
        return rf"{_number(value.real)[0]} {sign} {imaginary.removeprefix('-')}\,i", _SUM
    if isinstance(value, bool) or value != value:
        return rf"\mathrm{{{value}}}", _ATOM
    if isinstance(value, int) and value.bit_length() > 1000:
        return rf"\mathtt{{{value:#x}}}", _SUM  # Python refuses to print very long decimal integers
    digits, _, exponent = repr(value).replace("inf", r"\infty").partition("e")
    text = rf"{digits} \times 10^{{{int(exponent)}}}" if exponent else digits
    return text, _SUM if math.copysign(1, value) < 0 else _PRODUCT if exponent else _ATOM
