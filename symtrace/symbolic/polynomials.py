"""Integer `+ - *` in normal form: a sum of products of atoms, each with an integer coefficient.

An atom is a symbol or an operation. Equal polynomials give equal expressions.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cmp_to_key, lru_cache, reduce
from typing import TypeAlias

import sympy

from symtrace.symbolic.expressions import ONE, ZERO, Expr
from symtrace.symbolic.operations import IntAdd, IntMul

Monomial: TypeAlias = tuple[Expr, ...]  # atoms, repeated for powers; () is the constant term
Polynomial: TypeAlias = Mapping[Monomial, int]

_MAX_TERMS = 64
_MAX_DEGREE = 12
_SYMPY_ORDER = cmp_to_key(sympy.Basic.compare)  # so that sympy, rebuilding a sum, gives an equal one


def monomial(atoms: Iterable[Expr]) -> Monomial:
    return tuple(sorted(atoms, key=hash))


@lru_cache(maxsize=1024)
def polynomial(expr: Expr) -> Polynomial:
    if expr.is_Integer:
        return {(): expr.p} if expr.p else {}
    if expr.is_Add:
        return {key: scale for term in expr.args for key, scale in polynomial(term).items()}
    scale, atoms = 1, []
    for factor in expr.args if expr.is_Mul else (expr,):
        if factor.is_Integer:
            scale = factor.p
        else:
            atoms += [factor.base] * factor.exp.p if factor.is_Pow else [factor]
    return {monomial(atoms): scale}


def expression(terms: Polynomial) -> Expr:
    return _expression(frozenset(terms.items()))


@lru_cache(maxsize=1024)
def _expression(terms: frozenset[tuple[Monomial, int]]) -> Expr:
    parts = sorted((_term(atoms, scale) for atoms, scale in terms if atoms), key=_SYMPY_ORDER)
    parts[:0] = [sympy.Integer(scale) for atoms, scale in terms if not atoms]
    return sympy.Add._from_args(parts, True) if parts else ZERO


@lru_cache(maxsize=1024)
def _term(atoms: Monomial, scale: int) -> Expr:
    powers = Counter(atoms).items()
    factors = [atom if power == 1 else sympy.Pow(atom, power, evaluate=False) for atom, power in powers]
    factors.sort(key=_SYMPY_ORDER)
    return sympy.Mul._from_args(factors if scale == 1 else [sympy.Integer(scale), *factors], True)


def combine(a: Polynomial, b: Polynomial, scale: int = 1) -> dict[Monomial, int]:
    """a + scale * b."""
    total = dict(a)
    for atoms, coefficient in b.items():
        total[atoms] = total.get(atoms, 0) + scale * coefficient
        if not total[atoms]:
            del total[atoms]
    return total


def times(a: Polynomial, b: Polynomial) -> dict[Monomial, int]:
    total: dict[Monomial, int] = {}
    for left, left_scale in a.items():
        for right, right_scale in b.items():
            atoms = monomial(left + right)
            total[atoms] = total.get(atoms, 0) + left_scale * right_scale
    return {atoms: scale for atoms, scale in total.items() if scale}


def difference(a: Expr, b: Expr) -> dict[Monomial, int]:
    return combine(polynomial(a), polynomial(b), -1)


def add(a: Expr, b: Expr) -> Expr:
    total = combine(polynomial(a), polynomial(b))
    return expression(total) if len(total) <= _MAX_TERMS else IntAdd.node(a, b)


def subtract(a: Expr, b: Expr) -> Expr:
    total = difference(a, b)
    return expression(total) if len(total) <= _MAX_TERMS else IntAdd.node(a, multiply(-ONE, b))


def multiply(a: Expr, b: Expr) -> Expr:
    left, right = polynomial(a), polynomial(b)
    degree = max(map(len, left), default=0) + max(map(len, right), default=0)
    too_large = len(left) * len(right) > _MAX_TERMS or degree > _MAX_DEGREE
    if too_large and not (a.is_Integer or b.is_Integer):
        return IntMul.node(a, b)
    return expression(times(left, right))


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(multiply, factors, ONE)


def without(atoms: Monomial, factors: Monomial) -> Monomial | None:
    """`atoms` divided by `factors`, or None if that leaves no product of atoms."""
    rest = list(atoms)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _exact_quotient(terms: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """Long division, or None if it leaves a remainder."""

    def leading(of: Polynomial) -> Monomial:
        return max(of, key=lambda atoms: (len(atoms), [hash(atom) for atom in atoms]))

    lead = leading(divisor)
    quotient: dict[Monomial, int] = {}
    while terms:
        first = leading(terms)
        atoms = without(first, lead)
        if atoms is None or terms[first] % divisor[lead] or len(quotient) == _MAX_TERMS:
            return None
        step = {atoms: terms[first] // divisor[lead]}
        quotient, terms = combine(quotient, step), combine(terms, times(step, divisor), -1)
    return quotient


def split_multiples(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """(q, r) with a == b * q + r, where q takes the terms of `a` that `b` visibly divides."""
    terms, divisor = polynomial(a), polynomial(b)
    if len(divisor) != 1:
        exact = _exact_quotient(terms, divisor) if divisor else None
        return (ZERO, a) if exact is None else (expression(exact), ZERO)
    ((factors, factor_scale),) = divisor.items()
    quotient, rest = {}, {}
    for atoms, scale in terms.items():
        left = without(atoms, factors)
        if left is not None and scale % factor_scale == 0:
            quotient[left] = scale // factor_scale
        else:
            rest[atoms] = scale
    return expression(quotient), expression(rest)
