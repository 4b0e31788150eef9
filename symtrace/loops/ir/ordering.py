"""The order in which code computes the expressions at one depth of a loop nest."""

from collections.abc import Container, Iterable, Iterator

from symtrace.loops.ir.expressions import Array, Const, Expr, Load, Reduce, Var, walk


def computable(
    roots: Iterable[Expr], known: Container[Expr], bound: frozenset[Var], changing: Container[Array] = ()
) -> Iterator[Expr | list[Reduce]]:
    """All under `roots` that the `bound` variables determine, short of reading the `changing` arrays.

    The caller adds each to `known`. Reductions that do not wait for one another come as a list where they run
    over the same variables, so that they can share a loop.
    """
    rounds: dict[Expr, int] = {}
    blocked: set[Expr] = set()
    ready: list[Expr] = []
    for expr in walk(roots, known):
        rounds[expr] = max((rounds.get(operand, 0) for operand in expr.operands), default=0)
        if not blocked.isdisjoint(expr.operands) or (isinstance(expr, Load) and expr.array in changing):
            blocked.add(expr)
        elif expr.free <= bound and not isinstance(expr, Const):
            rounds[expr] += isinstance(expr, Reduce)
            ready.append(expr)
    ready.sort(key=lambda expr: (rounds[expr], not isinstance(expr, Reduce)))
    for expr in ready:
        if expr in known:
            continue
        if isinstance(expr, Reduce):
            key = rounds[expr], expr.vars
            yield [e for e in ready if isinstance(e, Reduce) and (rounds[e], e.vars) == key]
        else:
            yield expr
