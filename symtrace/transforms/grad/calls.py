"""Takes one call's cotangents back to its operands, by its rule or by the user's `vjp`."""

from typing import Any, NoReturn

from symtrace.core.custom import takes_cotangent
from symtrace.core.decompositions import decomposition_of
from symtrace.core.derivatives import Adjoint, Cotangent, derivative_of
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.table import call_rule
from symtrace.errors import TraceError
from symtrace.ir.details import Details
from symtrace.ir.op import Aliasing, Raises, writer_of
from symtrace.ir.program import Node, Value
from symtrace.ir.trees import leaves, map_leaves
from symtrace.symbolic.expressions import is_expr
from symtrace.transforms.grad.replica import RECALLED


def refuse(node: Node) -> NoReturn:
    op = node.origin.op if node.op is RECALLED and node.origin else writer_of(node.op) or node.op
    what, remedy = f"{op.name} has no derivative", "Wrap the call in an st.custom_op that has a vjp="
    if op.custom:
        remedy = (
            "Give the op a vjp= and no mutates=, and pass its arrays by position"
            if not op.name.endswith(".vjp")
            else "Trace the op instead"
        )
    elif op.observes:
        what = "a list that is read here has no derivative"
        remedy = "Fill an array, or a new list of like items that is read by index or whole"
    elif op.draws:
        remedy = "Draw with constant parameters and scale the draws, as in `mean + width * rng.normal()`"
    elif derivative_of(op) or decomposition_of(op):
        what += " for these arguments"
    raise TraceError(
        f"{what}, and the result depends on it.\n  at {node.line.quoted()}\n"
        f"{remedy}, or put st.stop_gradient around what goes in."
    )


def _incoming(b: Adjoint, results: list[Any]) -> list[Any]:
    """The cotangent of each result, or None. `b.incoming` says what holds for all of them."""
    found = [b.cotangents.get(r) if type(r) is Value or is_expr(r) else None for r in results]
    first, *others = filter(None, found)
    b.incoming = Cotangent(first.array, first.is_owned and not others, any(g and g.is_masked for g in found))
    return [g and g.array.known_as(spec_of(b.held(r)).shape) for g, r in zip(found, results, strict=True)]


def by_rule(b: Adjoint, node: Node) -> bool:
    """Says whether the op has a rule for these arguments. If not, nothing has changed."""
    if node.op is RECALLED:
        return _by_vjp(b, node)
    if (rule := derivative_of(node.op)) is None:
        return False
    results, count, sums = leaves(node.results), len(b.nodes), b.sums_changed
    gs, ys = _incoming(b, results), list(map(b.held, results))
    args, kwargs = map_leaves(b.held, (node.args, {k: v for k, v in node.kwargs.items() if k != "out"}))
    b.call, b.op = node, writer_of(node.op) or node.op
    try:
        call_rule(
            rule, (b, *((gs, ys) if isinstance(node.results, (tuple, list)) else (*gs, *ys)), *args), kwargs
        )
    except NoRule:
        if b.sums_changed != sums:
            refuse(node)
        del b.nodes[count:]
        return False
    return True


def _by_vjp(b: Adjoint, node: Node) -> bool:
    call, (_, args, (kwargs, *_)) = node.origin, node.args
    assert call is not None
    if call.op.vjp is None or call.writes or b.wants(map_leaves(b.held, kwargs)):
        return False
    args, kwargs = map_leaves(b.held, (args, kwargs))
    names = [name for name in call.defines() if name not in call.sizes]
    own = dict(
        zip(names, zip(_incoming(b, node.results), map(b.held, node.results), strict=True), strict=True)
    )

    def result(leaf: Any) -> Any:
        return own[leaf][1] if type(leaf) is Value or is_expr(leaf) else leaf

    def cotangent(leaf: Any) -> Any:
        if type(leaf) is not Value and not is_expr(leaf):
            return None
        g, like = own[leaf][0], spec_of(own[leaf][1])
        g = (
            b.full(like.shape, 0, like.dtype) if g is None else b.copy(g, g.dtype)
        )  # The user's code may keep it.
        return b.unboxed(g) if not g.ndim else g

    operands = list(filter(takes_cotangent, leaves(args)))
    made = tuple(b.new(spec_of(operand)) for operand in operands)
    given = map_leaves(cotangent, call.results), map_leaves(result, call.results), *args
    traits = {"aliasing": Aliasing.UNKNOWN, "raises": Raises.BY_DATA, "details": Details(verify=True)}
    b.append(call.op.vjp, given, made, kwargs, **traits)
    for operand, g in zip(operands, made, strict=True):
        b.add(operand, g, is_masked=True)
    return True
