"""The passes that each backend runs on a traced program, in order. Writing its code comes after them."""

from collections.abc import Callable

from symtrace.backends.borders import Border
from symtrace.ir.program import Node, Program
from symtrace.passes.decomposition import decompose, expansions
from symtrace.passes.fusion.block import Supports
from symtrace.passes.fusion.checking import CheckingPlanner
from symtrace.passes.fusion.planning import Planner
from symtrace.passes.fusion.schedule import Schedule
from symtrace.passes.purity import Purified, purify
from symtrace.passes.undo_log import with_saves
from symtrace.symbolic.expressions import Expr

Claims = Callable[[Node], bool]
"""Whether a backend runs a composite call whole, so that it is not decomposed."""


def for_numpy(program: Program, border: Border | None = None) -> Program:
    """Saves what a write ahead of a guard overwrites. Another library's arrays are saved whole instead."""
    return with_saves(program) if border is None or border.admits_to_numpy else program


def for_native(
    program: Program, supports: Supports, computes: Callable[[Expr], bool] | None, checks_errors: bool = False
) -> Schedule:
    """Planning simplifies each block, lowers its calls and the pieces of exact composites, and fuses them."""
    program = with_saves(program)
    return Schedule((CheckingPlanner if checks_errors else Planner)(program, supports), computes)


def for_cuda(
    program: Program, border: Border, claims: Claims, supports: Supports | None
) -> tuple[Program, dict[Node, list[Node]], Schedule | None]:
    """Also gives the pieces of the composite calls that stay, and with `supports` a schedule of kernels."""
    program = for_numpy(program, border)
    # CuPy's own kernels flush denormal numbers to zero, and are no quicker to launch.
    schedule = supports and Schedule(Planner(program, supports, lone_kernels=True, numpy_bits=False))
    return program, expansions(program, claims), schedule


def for_array_api(program: Program, claims_in: Callable[[Program], Claims]) -> tuple[Purified, Program]:
    """The pure form, and that in core ops. JAX may have no doubles by the time that it derives gradients."""
    pure = purify(program, write_back=True)
    return pure, decompose(pure.program, claims_in(pure.program), has_doubles=False, is_pure=True)


def for_onnx(program: Program, claims: Claims) -> tuple[Purified, Program]:
    pure = purify(program)
    return pure, decompose(pure.program, claims, is_pure=True)
