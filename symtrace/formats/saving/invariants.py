"""What holds at the start of every iteration of a loop, found from the loop itself."""

from symtrace.core.proofs import Proofs
from symtrace.ir.program import Node
from symtrace.symbolic.arithmetic import as_int
from symtrace.symbolic.expressions import ZERO, Expr, as_expr, is_expr, relation, symbols_of, type_of
from symtrace.symbolic.operations import And
from symtrace.symbolic.polynomials import subtract
from symtrace.transforms.freezing.rewriting import substitute


def counter_facts(env: Proofs, node: Node) -> list[Expr]:
    """For a while loop: the first test passed, and a counter has moved only in the direction of its step.

    A test that the last iteration made of the counter's next value holds too, if the first test agrees.
    """
    test, body = node.regions

    def is_outer(expr: Expr, *others: Expr) -> bool:
        return all(s in others or (s in env.roles and s not in inner) for s in symbols_of(expr))

    def for_parameters(values: list[Expr]) -> Expr:
        pairs = zip(test.parameters, values, strict=True)
        numbers = {p: as_int(as_expr(v)) if type_of(p) is int else as_expr(v) for p, v in pairs if is_expr(p)}
        return substitute(as_expr(test.results[0]), numbers)

    inner = {*filter(is_expr, test.parameters), *test.sizes}
    if test.nodes or not is_outer(entered := for_parameters(list(node.args))):
        return []
    flag = next((place for place, p in enumerate(test.parameters) if _is_flag_test(test.results[0], p)), None)
    goes_on = [] if flag is None else _conjuncts(as_expr(body.results[flag]))
    facts = [entered] if flag is None else _conjuncts(as_expr(node.args[flag]))
    with env.region():
        for fact in facts:
            env.assume(fact)
        for counter, first, following in zip(body.parameters, node.args, body.results, strict=True):
            if not is_expr(counter) or type_of(counter) is not int or counter.is_nonnegative:
                continue
            if not is_expr(following) or type_of(following) is not int:
                continue
            if not is_outer(step := subtract(following, counter)):
                continue
            facts += [
                relation(counter, s, as_expr(first))
                for s in (">=", "<=")
                if env.knows(relation(step, s, ZERO))
            ]
            for condition in (c for c in goes_on if counter in symbols_of(c) and is_outer(c, counter)):
                now = substitute(condition, {counter: subtract(counter, step)})
                if env.knows(substitute(now, {counter: as_expr(first)})):
                    facts.append(now)
    return facts


def _is_flag_test(test: Expr, parameter: Expr) -> bool:
    return bool(is_expr(parameter) and parameter.is_nonnegative and test == relation(parameter, "!=", ZERO))


def _conjuncts(condition: Expr, depth: int = 8) -> list[Expr]:
    if isinstance(condition, And) and depth:
        return [part for side in condition.args for part in _conjuncts(side, depth - 1)]
    return [condition]
