"""The passes that each backend runs on a traced program, in order. Writing its code comes after them."""

from collections.abc import Callable, Container

from symtrace.backends.array_boundary import Border
from symtrace.ir.program import Node, Program
from symtrace.loops.fusion.block import Supports
from symtrace.loops.fusion.checking import CheckingPlanner
from symtrace.loops.fusion.planning import Planner
from symtrace.loops.fusion.rules.products import ProductSizes
from symtrace.loops.schedule import Schedule
from symtrace.symbolic.expressions import Expr
from symtrace.transforms.decomposition import decompose, expansions
from symtrace.transforms.functionalize import Functional, functionalize
from symtrace.transforms.partial_sorts import with_partial_sorts
from symtrace.transforms.simplify import without_dead_work
from symtrace.transforms.stacking import with_stacked_lists
from symtrace.transforms.undo_log import with_saves

Claims = Callable[[Node], bool]
"""Whether a backend runs a composite call whole, so that it is not decomposed."""


def for_numpy(program: Program, border: Border | None = None) -> Program:
    """Saves what a write ahead of a guard overwrites. Another library's arrays are saved whole instead."""
    return with_saves(program) if border is None or border.admits_to_numpy else program


def for_native(
    program: Program,
    supports: Supports,
    computes: Callable[[Expr], bool] | None,
    checks_errors: bool = False,
    small_products: Container[ProductSizes] = (),
) -> Schedule:
    """Planning simplifies each block, lowers its calls and the pieces of exact composites, and fuses them."""
    program = with_partial_sorts(with_stacked_lists(program))
    program = with_saves(program if checks_errors else without_dead_work(program))
    planner = CheckingPlanner if checks_errors else Planner
    return Schedule(planner(program, supports, small_products=small_products), computes)


def for_cuda(
    program: Program, claims: Claims, supports: Supports | None, small_products: Container[ProductSizes]
) -> tuple[Program, dict[Node, list[Node]], Schedule | None]:
    """Also gives the pieces of the composite calls that stay, and with `supports` a schedule of kernels.

    A composite call that does not fuse whole gives way to its pieces, which may.
    """
    if supports is None:
        return program, expansions(program, claims), None

    def planned(program: Program) -> Schedule:
        # CuPy's own kernels flush denormal numbers to zero, and are no quicker to launch.
        return Schedule(
            Planner(program, supports, lone_kernels=True, numpy_bits=False, small_products=small_products)
        )

    schedule = planned(program)
    unfused = {step for _, steps in schedule.blocks.values() for step in steps if isinstance(step, Node)}
    pieced = decompose(program, lambda node: node not in unfused or claims(node))
    return pieced, expansions(pieced, claims), schedule if pieced is program else planned(pieced)


def for_array_api(program: Program, claims_in: Callable[[Program], Claims]) -> tuple[Functional, Program]:
    """The pure form, and that in core ops. JAX may have no doubles by the time that it derives gradients."""
    pure = functionalize(program, write_back=True)
    return pure, decompose(pure.program, claims_in(pure.program), has_doubles=False, is_pure=True)


def for_onnx(program: Program, claims: Claims) -> tuple[Functional, Program]:
    pure = functionalize(program)
    return pure, decompose(pure.program, claims, is_pure=True)
