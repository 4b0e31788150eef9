"""The state of lowering one block, and the terms in which each op's rule is written."""

import itertools
import math
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from symtrace.ir.op import Aliasing, Raises
from symtrace.ir.program import Buffer, Node, Program, Value
from symtrace.loops.fusion.memory import Origins
from symtrace.loops.fusion.speculation import Speculation, Unfusable, is_known_early, only_if
from symtrace.loops.ir.expressions import (
    BOOL,
    DOUBLE,
    INDEX,
    ONE,
    TRANSCENDENTALS,
    ZERO,
    Apply,
    Argument,
    Array,
    Const,
    DType,
    Expr,
    Load,
    Reduce,
    Var,
    converted,
    ignoring,
    integer_range,
    walk,
)
from symtrace.loops.ir.statements import Assign, Statement
from symtrace.loops.ir.storage import (
    Index,
    Storage,
    View,
    buffers,
    is_fusable,
    loops_over,
    plain,
    python_type,
    scratch,
    shape_of,
)
from symtrace.symbolic.expressions import (
    as_expr,
    constant,
    depth_of,
    is_expr,
    may_be_huge,
    relation,
    symbols_of,
)
from symtrace.symbolic.operations import Imag, Real
from symtrace.symbolic.polynomials import product
from symtrace.symbolic.prover import holds, proves
from symtrace.transforms.decomposition import Decomposer
from symtrace.transforms.simplify import Lent, reach_of

Element: TypeAlias = Callable[[Index], Expr]
Supports: TypeAlias = Callable[[str, DType], bool]
"""Whether the backend can apply a ufunc, by name, to operands of a dtype."""

_EXACT_IN_DOUBLE = 2**53
_MAX_ELEMENTS = 2**38


class Context(NamedTuple):
    """What lowering needs to know of the whole program, and of the backend."""

    program: Program
    supports: Supports
    shared: set[Buffer]  # memory that other threads may reach during the call, or a handler after an error
    copyable: set[Value]  # the parts of complex arrays that nothing could tell from a copy
    exact: set[Node]  # those that must give NumPy's bits
    looped: set[Node]  # those that run often enough to be worth calling NumPy's own loops from a kernel
    checks_errors: bool
    decomposer: Decomposer
    small_products: Container[Any]  # by their sizes, those of matrices that kernels are to take from BLAS
    lent: Lent


class Block:
    """`statements` and `speculation` are those of the `call` being lowered, which may yet be given up.

    `node` is that call, or the piece of its decomposition whose rule is running.
    """

    def __init__(self, context: Context, origins: Origins, *, certain: bool) -> None:
        self.context = context
        self.program = context.program
        self.views: dict[Value, View] = {}
        self.settled: dict[Node, Sequence[Node]] = {}  # calls, and the nodes that are lowered in their place
        self.paired: set[Node] = set()  # the products with a vector that share their matrix
        self._origins = origins
        self._certain = certain
        self._positions = itertools.count()

    def begin(self, node: Node) -> None:
        self.node = self.call = node
        self.is_exact = node in self.context.exact
        self.statements: list[Statement] = []
        self.speculation = Speculation()
        self.viewed: set[Value] = set()  # The call's other arrays are options, such as an axis.

    # Reading

    def holds(self, dtype: DType) -> bool:
        """Whether kernels take such elements. Alarms do not see through the parts of a split one."""
        if is_fusable(dtype) or not is_fusable(dtype, "eFD"):
            return is_fusable(dtype)
        return self.context.supports("split", dtype) and not self.context.checks_errors

    def view(self, value: Any) -> View:
        only_if(type(value) is Value and self.holds(value.dtype))
        self.viewed.add(value)
        if value not in self.views:
            self.views[value] = View.whole(self._array(value, fresh=False))
        return self.views[value]

    def _array(self, value: Value, *, fresh: bool) -> Array:
        if fresh and value is not self.call.results:
            return scratch(value.dtype, shape_of(value))
        # A NumPy scalar has no buffer, but the kernel that computes one does write memory.
        # Nor is the copy that stands for a view in the memory of that.
        is_apart = not value.buffers or (fresh and self.call.aliasing is not Aliasing.FRESH)
        memory = frozenset([value] if is_apart else reach_of(value, self.context.lent))
        storage = Storage(value, memory, fresh, next(self._positions))
        return Array(storage, value.dtype, shape_of(value))

    def reader(
        self, operand: Any, shape: Index, dtype: DType, stretched: Sequence[bool] | None = None
    ) -> Element:
        """The elements of an array or a number, broadcast to `shape` and converted to `dtype`."""
        if type(operand) is not Value:
            number = self.number(operand, dtype)
            return lambda _: number
        view = self.view(operand)
        padded = [ONE] * (len(view.shape) - len(shape)) + list(shape)
        sizes = zip(view.shape, padded[len(padded) - len(view.shape) :], strict=True)
        fixed = stretched or [self.is_stretched(own, wanted) for own, wanted in sizes]

        def element(index: Index) -> Expr:
            trailing = ([ZERO] * len(fixed) + list(index))[len(index) :]
            own = [ZERO if f or n is ONE else i for i, f, n in zip(trailing, fixed, view.shape, strict=True)]
            return converted(view.at(own), dtype)

        return element

    def is_stretched(self, own: Expr, wanted: Expr) -> bool:
        if own is ONE or self.are_equal(own, wanted):
            return own is ONE
        # No guard says how a store by arrays broadcasts, and a size that is not 1 by rule is seldom 1.
        only_if(self.call.writes and self.call.raises is Raises.BY_DATA and wanted is not ONE)
        self.assume(relation(as_expr(own.label), "==", as_expr(wanted.label)))
        return False

    def are_equal(self, one: Expr, other: Expr) -> bool:
        both_symbolic = isinstance(one, Argument) and isinstance(other, Argument)
        return one is other or (both_symbolic and holds(one.label, "==", other.label, self.program.facts))

    def number(self, number: Any, dtype: DType) -> Expr:
        """A Python or NumPy number as a `dtype`, where every way that NumPy converts one agrees."""
        number = plain(number)
        if dtype.kind == "c":
            return self._complex(number, dtype)
        if isinstance(number, np.generic):
            only_if(is_fusable(number.dtype))
            if np.can_cast(number.dtype, dtype) or dtype.kind in "bf":
                return converted(Const(number.item(), number.dtype), dtype)
            number = number.item()
        kind = python_type(number)
        if kind is float and dtype.kind in "iu":
            only_if(not is_expr(number) and math.isfinite(number))
            number, kind = int(number), int
        only_if(kind in (bool, int, float))
        passed = BOOL if kind is bool else INDEX if kind is int and dtype.kind != "f" else DOUBLE
        if kind is int:
            self._require_fit(number, dtype)
        return converted((Argument if is_expr(number) else Const)(number, passed), dtype)

    def _complex(self, number: Any, dtype: DType) -> Expr:
        parts = number, 0.0
        if isinstance(number, complex | np.complex64):
            parts = float(number.real), float(number.imag)
        elif python_type(number) is complex:
            parts = Real(number), Imag(number)
        return Apply("complex", dtype, *(self.number(part, np.finfo(dtype).dtype) for part in parts))

    def _require_fit(self, number: Any, dtype: DType) -> None:
        if dtype.kind == "f":
            # A 64-bit integer is rounded to a double once, here as in NumPy.
            is_safe = is_expr(number) and (dtype == DOUBLE or not is_known_early(number, self.program))
            if not (is_safe and self.node.op.ufunc and self.node.raises is Raises.NEVER):
                self.require(number, -_EXACT_IN_DOUBLE, _EXACT_IN_DOUBLE)
        else:
            low, high = integer_range(INDEX if dtype == BOOL else dtype)
            self.require(number, low, min(high, integer_range(INDEX)[1]))

    def require(self, number: Any, low: Any = None, high: Any = None) -> None:
        """Speculate that `low <= number <= high`."""
        for left, right in ((low, number), (number, high)):
            if left is not None and right is not None:
                self.assume(relation(as_expr(left), "<=", as_expr(right)))

    def assume(self, condition: Any) -> None:
        """Speculate that it holds. Unless the node is certain to run, it must be quick to check."""
        if not proves(condition := as_expr(condition), self.program.facts):
            only_if(symbols_of(condition) and self._can_foresee(condition))
            self.speculation.conditions[condition] = None

    def _can_foresee(self, expr: Any) -> bool:
        is_quick = self._certain or (depth_of(expr) <= 1 and not may_be_huge(expr))
        return is_quick and is_known_early(expr, self.program)

    def expect_to_fit(self, value: Value) -> None:
        """Fusion may never allocate it. If no memory could hold it, NumPy is to raise all the same."""
        count = product(number if is_expr(number) else constant(number) for number in value.shape)
        if count.is_Integer and count.p <= _MAX_ELEMENTS:
            return
        if self._can_foresee(count):
            self.require(count, high=_MAX_ELEMENTS)

    def apply(self, op: str, *operands: Expr, dtype: DType | None = None) -> Expr:
        only_if(self.context.supports(op, operands[0].dtype))
        if self.is_exact and operands[0].dtype.kind == "c":
            only_if(self.result.ndim and self.context.supports(f"numpy.{op}", operands[0].dtype))
        elif self.is_exact and op in TRANSCENDENTALS:
            only_if(self.call in self.context.looped)
            op = f"numpy.{op}"
        return Apply(op, operands[0].dtype if dtype is None else dtype, *operands)

    # Writing

    @property
    def result(self) -> Value:
        result = self.node.results
        if type(result) is not Value or not self.holds(result.dtype):
            raise Unfusable
        return result

    def allocate(self) -> View:
        """The node's result, not filled yet."""
        self.views[self.result] = View.whole(self._array(self.result, fresh=True))
        return self.views[self.result]

    def give(self, element: Element) -> None:
        """Define the node's result, or fill its `out=`."""
        if self.result in self.node.writes:
            self.store(self.writable(self.result), element)
        else:
            self.store(self.allocate(), element, defines=True)

    def writable(self, value: Value) -> View:
        inputs = self._origins.get(value)
        if inputs is None:
            raise Unfusable
        self.speculation.stored.update(dict.fromkeys(sorted(inputs, key=repr)))
        return self.view(value)

    def require_plain_copy(self, target: View, source: Any) -> None:
        """NumPy copies between overlapping vectors of unequal strides in place, so its order shows."""
        if type(source) is not Value or not source.ndim or len(target.shape) != 1:
            return
        view = self.view(source)
        in_step = view.array is target.array and view.moves[-1] == target.moves[0]
        if not (in_step or view.shape[-1] is ONE or buffers(view.array).isdisjoint(buffers(target.array))):
            self._require_apart_or_in_step(target, view)

    def _require_apart_or_in_step(self, target: View, source: View) -> None:
        raise Unfusable

    def store(self, target: View, element: Element, *, defines: bool = False) -> None:
        vars, index = loops_over(target.shape)
        self.assign(vars, target.at(index), element(index), defines=defines)

    def assign(self, vars: tuple[Var, ...], target: Load, value: Expr, *, defines: bool = False) -> None:
        value = converted(value, target.dtype)
        for expr in walk([value]):
            if isinstance(expr, Reduce):
                # The order of NumPy's sums depends on the layout, and on its version.
                only_if(not (self.is_exact and expr.op == "add" and expr.dtype.kind in "fc"))
                only_if(is_fusable(expr.body.dtype, "fdFD" if expr.op == "add" else "fd"))
            elif isinstance(expr, Apply) and expr.op == "cast" and expr.operands[0].dtype.kind == "c":
                only_if(expr.dtype.kind == "c")  # NumPy warns of it.
        ignored = [error for error, mode in (self.node.errstate or {}).items() if mode == "ignore"]
        if ignored and self.context.checks_errors and self.call in self.context.looped:
            value = ignoring(ignored, value)  # A whole loop watches for all that any of its nodes reports.
        self.statements.append(Assign(self.call, vars, target, value, defines))


Rule = TypeVar("Rule", bound=Callable[..., None])

RULES: dict[str, Callable[..., None]] = {}
KNOW_THEIR_ALIASING: set[str] = set()


def lowers(*names: str, any_aliasing: bool = False) -> Callable[[Rule], Rule]:
    """A rule takes the `Block`, then the node's arguments under NumPy's names.

    A node whose arguments do not fit the rule's signature is left to NumPy, as is one for which the
    rule raises `Unfusable`. So is one that may alias any operand, unless the rule takes `any_aliasing`.
    """

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        KNOW_THEIR_ALIASING.update(names if any_aliasing else ())
        return rule

    return register
