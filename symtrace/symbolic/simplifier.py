"""Substitutes known equalities and applies the rules, from the leaves up."""

from symtrace.symbolic.expressions import (
    MAX_DEPTH,
    Expr,
    Operation,
    constant,
    evaluate,
    is_constant,
    relation,
    symbols_of,
)
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.polynomials import combine, expression, polynomial, product
from symtrace.symbolic.rules import RULES


def simplify(expr: Expr, facts: Facts) -> Expr:
    """An expression with the same value wherever the facts hold and `expr` is defined."""
    found = facts.simplified.get(expr)
    if found is None:
        facts.simplified[expr] = expr  # ends any cycle among the rules
        found = facts.simplified[expr] = _simplify(expr, facts)
    return found


def _simplify(expr: Expr, facts: Facts) -> Expr:
    head: type | str
    if not expr.args or (isinstance(expr, Operation) and expr.depth > MAX_DEPTH):
        rebuilt, head = expr, ""
    elif isinstance(expr, Operation):
        rebuilt, head = _apply(type(expr), [simplify(operand, facts) for operand in expr.args]), type(expr)
    elif expr.is_Relational:
        rebuilt, head = (
            relation(simplify(expr.lhs, facts), expr.rel_op, simplify(expr.rhs, facts)),
            "relation",
        )
    else:
        rebuilt, head = _simplify_atoms(expr, facts), "polynomial"
    if rebuilt is not expr and rebuilt != expr:
        return simplify(rebuilt, facts)
    if expr in facts.replacements:
        return _replacement(expr, facts)
    for rule in RULES.get(head, ()):
        rewritten = rule(expr, facts)
        if rewritten is not None:
            return simplify(rewritten, facts)
    return expr


def _replacement(atom: Expr, facts: Facts) -> Expr:
    """What `atom` equals. A chain of equalities can be long, so its far end is simplified first."""
    waiting = [atom]
    while waiting:
        value = facts.replacements[waiting[-1]]
        earlier = [s for s in symbols_of(value) if s in facts.replacements and s not in facts.simplified]
        if earlier:
            waiting += earlier
        else:
            facts.simplified[waiting.pop()] = simplify(value, facts)
    return facts.simplified[atom]


def _apply(operation: type[Operation], operands: list[Expr]) -> Expr:
    if all(map(is_constant, operands)):
        try:
            return constant(evaluate(operation.node(*operands), {}, bounded=True))
        except (ArithmeticError, ValueError):
            pass  # the error belongs to the replay that reaches it
    return operation.node(*operands)


def _simplify_atoms(expr: Expr, facts: Facts) -> Expr:
    terms = polynomial(expr)
    if all(tuple([simplify(atom, facts) for atom in atoms]) == atoms for atoms in terms):
        return expr
    total: dict[tuple[Expr, ...], int] = {}
    for atoms, scale in terms.items():
        total = combine(total, polynomial(product([constant(scale), *(simplify(a, facts) for a in atoms)])))
    return expression(total)
