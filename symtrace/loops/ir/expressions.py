"""Expressions for one element of an array.

Expressions are interned, so equal ones are the same object and an expression is a DAG. They are pure
and cannot fail. Every operand of an `Apply` already has the dtype of NumPy's inner loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypeAlias, TypeVar, cast

import numpy as np

from symtrace.threads.tables import Interned

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INDEX: DType = np.dtype(np.int64)
DOUBLE: DType = np.dtype(np.float64)

_interned: Interned[Expr] = Interned()


class Expr:
    """A node of the DAG. `label` is whatever tells it apart besides its dtype and operands."""

    __slots__ = ("__weakref__", "dtype", "free", "label", "operands")

    label: Any
    dtype: DType
    operands: tuple[Expr, ...]
    free: frozenset[Var]

    @classmethod
    def _intern(cls, label: Hashable, dtype: DType, operands: tuple[Expr, ...] = ()) -> Self:
        key = cls, label, dtype, operands
        found = _interned.get(key)
        if found is None:
            new = object.__new__(cls)
            new.label, new.dtype, new.operands = label, dtype, operands
            new.free = new._free_vars()
            found = _interned.setdefault(key, new)
        return found  # type: ignore[return-value]

    def _free_vars(self) -> frozenset[Var]:
        free = _NO_VARS
        for operand in self.operands:
            if not operand.free <= free:
                free = free | operand.free if free else operand.free
        return free

    def rebuilt(self, operands: tuple[Expr, ...]) -> Expr:
        """The same operation on other operands."""
        return self._intern(self.label, self.dtype, operands)


_NO_VARS: frozenset[Var] = frozenset()


def _digits(value: float) -> str:
    return "-" * (math.copysign(1, value) < 0) + float(abs(value)).hex()


class Const(Expr):
    __slots__ = ()

    def __new__(cls, value: float, dtype: DType = INDEX) -> Self:
        # Floats are keyed by their digits, since 0.0 == -0.0 and nan != nan.
        return cls._intern(_digits(value) if dtype.kind == "f" else int(value), dtype)

    @property
    def value(self) -> Any:
        return float.fromhex(self.label) if self.dtype.kind == "f" else self.label


class Argument(Expr):
    """A size, offset or Python number that is fixed for one call. `label` says where it comes from."""

    __slots__ = ()

    def __new__(cls, source: Hashable, dtype: DType = INDEX) -> Self:
        return cls._intern(source, dtype)


class Var(Expr):
    """A loop variable, which runs over `range(extent)`."""

    __slots__ = ()

    def __new__(cls, name: Hashable, extent: Expr) -> Self:
        return cls._intern(name, INDEX, (extent,))

    def _free_vars(self) -> frozenset[Var]:
        return frozenset([self])

    @property
    def extent(self) -> Expr:
        return self.operands[0]


class Affine(Expr):
    """`constant + sum(coefficient * atom)`. Build one with `affine`."""

    __slots__ = ()

    def rebuilt(self, operands: tuple[Expr, ...]) -> Expr:
        coefficients, constant = self.label
        return affine(zip(operands, coefficients, strict=True), constant)


class _Operation(Expr):
    __slots__ = ()

    @property
    def op(self) -> str:
        return cast(str, self.label)


class Apply(_Operation):
    """A ufunc by name, `cast`, `where`, or a mark such as `within`, on single elements.

    `masked` is a `where` whose last operand is the element being stored to. See `Store.mask`. A `product` is
    a `multiply` that a sum may take unrounded, as BLAS does.
    """

    __slots__ = ()

    def __new__(cls, op: str, dtype: DType, *operands: Expr) -> Self:
        return cls._intern(op, dtype, operands)

    def rebuilt(self, operands: tuple[Expr, ...]) -> Expr:
        if self.op == "cast":
            return converted(operands[0], self.dtype)
        if self.op == "multiply" and self.dtype == INDEX and all(isinstance(e, Const) for e in operands):
            return Const((operands[0].label * operands[1].label + 2**63) % 2**64 - 2**63)
        if self.op == "where" and _is_negation(operands[0]):
            return self.rebuilt((operands[0].operands[0], operands[2], operands[1]))
        return super().rebuilt(operands)


def _is_negation(expr: Expr) -> bool:
    return isinstance(expr, Apply) and expr.op in ("logical_not", "invert") and expr.operands[0].dtype == BOOL


class Array(Expr):
    """Strided memory. It appears only as the first operand of a `Load`."""

    __slots__ = ()

    def __new__(cls, source: Hashable, dtype: DType, shape: Iterable[Expr]) -> Self:
        return cls._intern(source, dtype, tuple(shape))

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.operands


class Load(Expr):
    """One element. It is in bounds whenever its own free variables are, so it may leave any other loop."""

    __slots__ = ()

    def __new__(cls, array: Array, index: Iterable[Expr]) -> Self:
        return cls._intern(None, array.dtype, (array, *index))

    @property
    def array(self) -> Array:
        return cast(Array, self.operands[0])

    @property
    def index(self) -> tuple[Expr, ...]:
        return self.operands[1:]


class _Fold(_Operation):
    __slots__ = ()

    @property
    def body(self) -> Expr:
        return self.operands[0]


class Reduce(_Fold):
    """`body` folded over `vars` by a binary ufunc, or by `argmax` or `argmin` over one variable."""

    __slots__ = ()

    def __new__(cls, op: str, vars: Iterable[Var], body: Expr) -> Self:
        return cls._intern(op, INDEX if op in POSITION_OF else body.dtype, (body, *vars))

    def _free_vars(self) -> frozenset[Var]:
        return self.body.free.union(*(var.extent.free for var in self.vars)).difference(self.vars)

    @property
    def vars(self) -> tuple[Var, ...]:
        return cast("tuple[Var, ...]", self.operands[1:])


class Scan(_Fold):
    """`body` folded in order over the values of `var` so far. That loop is the innermost of its stage."""

    __slots__ = ()

    def __new__(cls, op: str, var: Var, body: Expr) -> Self:
        return cls._intern(op, body.dtype, (body, var))

    @property
    def var(self) -> Var:
        return cast(Var, self.operands[1])


COMPARISONS = frozenset(["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"])

POSITION_OF = {"argmax": "maximum", "argmin": "minimum"}
"""Each arg-reduction, and the reduction whose result it locates."""

TRANSCENDENTALS = frozenset[str]().union(
    ("exp", "exp2", "expm1", "expit", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    ("log", "log2", "log10", "log1p", "power", "scalar_power", "cbrt", "hypot", "erf", "erfc"),
    ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
)
"""The ops whose last bits differ from NumPy's. Named `numpy.exp` and so on, they run NumPy's own code."""

ZERO, ONE = Const(0), Const(1)


def linear_form(index: Expr) -> tuple[dict[Expr, int], int]:
    """The coefficient of each atom, and the constant term."""
    if isinstance(index, Const):
        return {}, index.value
    if isinstance(index, Affine):
        coefficients, constant = index.label
        return dict(zip(index.operands, coefficients, strict=True)), constant
    return {index: 1}, 0


def affine(terms: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    """`constant + sum(scale * term)`, flattened."""
    atoms: dict[Expr, int] = {}
    for term, scale in terms:
        inner, offset = linear_form(term)
        constant += scale * offset
        for atom, coefficient in inner.items():
            atoms[atom] = atoms.get(atom, 0) + scale * coefficient
    atoms = {atom: coefficient for atom, coefficient in atoms.items() if coefficient}
    if not atoms:
        return Const(constant)
    if constant == 0 and list(atoms.values()) == [1]:
        return next(iter(atoms))
    return Affine._intern((tuple(atoms.values()), constant), INDEX, tuple(atoms))


def product(factors: Iterable[Expr]) -> Expr:
    """The product of sizes, with the constant ones folded."""
    scale = 1
    result: Expr = ONE
    for factor in factors:
        if isinstance(factor, Const):
            scale *= factor.value
        else:
            result = factor if result is ONE else Apply("multiply", INDEX, result, factor)
    return affine([(result, scale)])


def converted(expr: Expr, dtype: DType) -> Expr:
    """`expr.astype(dtype)`."""
    if expr.dtype == dtype:
        return expr
    if isinstance(expr, Const) and dtype.kind != "c":
        with suppress(FloatingPointError), np.errstate(all="raise", under="ignore"):  # Kernels watch for it.
            return Const(np.array(expr.value, expr.dtype).astype(dtype).item(), dtype)
    return Apply("cast", dtype, expr)


def within(expr: Expr, index: Sequence[Expr]) -> Expr:
    """`expr`, kept inside the loops that `index` runs over, even if it turns out not to depend on them."""
    return Apply("within", expr.dtype, expr, *index)


def from_the_end(index: Expr, length: Expr) -> Expr:
    return Apply("where", INDEX, Apply("less", BOOL, index, ZERO), affine([(index, 1), (length, 1)]), index)


def piecewise(index: Expr, position: Expr) -> Expr:
    """`index`, marked as one that grows by at most 1 when `position` does, and mostly by just that."""
    return Apply("piecewise", INDEX, index, position)


def is_piecewise(expr: Expr) -> bool:
    return isinstance(expr, Apply) and expr.op == "piecewise"


def update(op: str, target: Load, value: Expr) -> Expr:
    """`value`, marked as one that the ufunc `op`, or else "store", folds into `target` in order."""
    return Apply(f"at {op}", value.dtype, value, *target.index)


def update_of(expr: Expr) -> str | None:
    return expr.op[3:] if isinstance(expr, Apply) and expr.op.startswith("at ") else None


def is_product(expr: Expr) -> bool:
    return isinstance(expr, Apply) and expr.op == "product"


def ignoring(errors: Iterable[str], root: Expr) -> Expr:
    """`root`, with each op marked as one whose `errors` do not count. The mark wraps its first operand."""
    mark = " ".join(["ignoring", *sorted(errors)])

    def marked(expr: Expr) -> Expr:
        if not isinstance(expr, Apply):
            return expr
        first, *others = expr.operands
        return Apply(expr.op, expr.dtype, Apply(mark, first.dtype, first), *others)

    return rewrite([root], marked)[0]


def ignored_errors(expr: Apply) -> list[str]:
    first = expr.operands[0]
    return first.op.split()[1:] if isinstance(first, Apply) else []


def only_marks(expr: Apply) -> bool:
    """Whether its value is that of its first operand."""
    return expr.op.startswith(("within", "ignoring", "piecewise", "at "))


def identity(op: str, dtype: DType) -> Const:
    """The value that the reduction `op` starts from."""
    if op in ("maximum", "minimum"):
        lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else integer_range(dtype)
        return Const(lowest if op == "maximum" else highest, dtype)
    return Const(op in ("multiply", "logical_and"), dtype)


def integer_range(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def walk(roots: Iterable[Expr], skip: Container[Expr] = ()) -> list[Expr]:
    """Every expression under `roots`, once, operands first. It neither lists nor enters `skip`."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack: list[Any] = [(None, iter(roots))]
    while stack:
        for expr in stack[-1][1]:
            if expr not in seen and expr not in skip:
                seen.add(expr)
                if expr.operands:
                    stack.append((expr, iter(expr.operands)))
                    break
                order.append(expr)
        else:
            order.append(stack.pop()[0])
    return order[:-1]


_Kind = TypeVar("_Kind", bound=Expr)


def find(kind: type[_Kind], roots: Iterable[Expr]) -> list[_Kind]:
    return [expr for expr in walk(roots) if isinstance(expr, kind)]


Rule: TypeAlias = Callable[[Expr], Expr]


def rewrite(
    roots: Sequence[Expr], rule: Rule | None = None, given: Mapping[Any, Expr] | None = None
) -> list[Expr]:
    """Replace the keys of `given`, all at once, and apply `rule` to everything else from the leaves up."""
    done: dict[Expr, Expr] = dict(given or {})
    for expr in walk(roots, done):
        operands = tuple([done[operand] for operand in expr.operands])
        new = expr if operands == expr.operands else expr.rebuilt(operands)
        done[expr] = new if rule is None else rule(new)
    return [done[root] for root in roots]


def substitute(expr: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    changes = {old: new for old, new in replacements.items() if old is not new}
    return rewrite([expr], given=changes)[0] if changes else expr
