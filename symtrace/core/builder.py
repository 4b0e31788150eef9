"""The core ops, and the builder through which a decomposition emits them.

The core is the part of the op table that every backend implements, each op in the one form that is emitted
here. The builder never guards and never fails for want of a proof: the call that it expands has been guarded
already, so where it cannot prove two sizes equal, it writes a formula that covers both cases.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.exceptions import AxisError

from symtrace.core import effects
from symtrace.core.arrays import Array
from symtrace.core.elementwise import loop_of, ufunc_op
from symtrace.core.operands import NoRule, RunTimeSize, spec_of
from symtrace.core.proofs import Proofs, common_shape, stretched_axes
from symtrace.core.shapes import Shape, all_equal, one_axis, product, replaced
from symtrace.core.table import OPS, define, predict, verified
from symtrace.core.writes import first_argument
from symtrace.ir.details import At, Details, Slice, whole_axes
from symtrace.ir.op import Aliasing, Op, Raises, pure_form_of
from symtrace.ir.program import Buffer, Node, Region, Value
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves, map_leaves
from symtrace.symbolic.checking import known
from symtrace.symbolic.env import SIZE_RANGE, Role
from symtrace.symbolic.expressions import Expr, is_constant, is_expr, value_of
from symtrace.symbolic.scalars import Sym, as_index, is_number, number_type, wrap

INDEX, BOOL = np.dtype(np.intp), np.dtype(bool)

REDUCTIONS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "any",
    np.logical_and: "all",
}


def _check(array: Any, holds: Any, error: type[Exception], message: str) -> Any:
    if not np.all(holds):
        raise error(message)
    return array


CHECK = define("check", _check, lambda x, *_: Spec.of(x.shape, x.dtype), aliasing=Aliasing.VIEW)
"""Gives back its first operand, so that a backend which computes lazily checks before it uses that."""


def wrap_indices(index: Any, size: int, axis: int) -> Any:
    """Counts indices from the start, and raises NumPy's error for one that is out of range."""
    if (outside := index[(index < -size) | (index >= size)]).size:
        raise IndexError(f"index {outside[0]} is out of bounds for axis {axis} with size {size}")
    return np.where(index < 0, index + size, index)


IN_RANGE = define("in_range", wrap_indices, lambda index, *_: verified(Spec.of(index.shape, index.dtype)))


def _scatter(array: Any, indices: Any, values: Any, ufunc: Any, may_repeat: bool) -> None:
    if ufunc is None:
        array[indices] = values
    else:
        ufunc.at(array, indices, *[values][: ufunc.nin - 1])


SCATTER = define("scatter", _scatter, lambda *_: None, writes=first_argument)
"""Takes a vector of indices in range for each leading axis, and a row of values for each place.

Of two stores to one place, the last stays. The pure form gets only one vector.
"""


class Builder:
    """Collects the nodes of one `call`.

    With `exact`, they must round as NumPy does. With `has_doubles`, they may pass through float64 for that.
    With `is_pure`, none writes.
    """

    def __init__(
        self,
        call: Node,
        op: Op,
        env: Proofs,
        names: Iterator[str],
        numbers: dict[Value, Expr],
        exact: bool,
        has_doubles: bool,
        is_pure: bool,
    ) -> None:
        self.call, self.op, self.env, self.exact, self._has_doubles = call, op, env, exact, has_doubles
        self.is_pure = is_pure
        self.nodes: list[Node] = []
        self.quiet_if: list[Any] = []  # conditions under which NumPy gives no warning of its own
        self.names, self._numbers = names, numbers

    # The call.

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the call's first result."""
        return self._result.dtype

    @property
    def shape(self) -> Shape:
        """Likewise. Raises NoRule unless the call's rule gave it in full."""
        if self.call.sizes or self.call.guard is not None:
            raise NoRule
        return tuple(map(self.held, self._result.shape))

    @property
    def ufunc(self) -> Any:
        """The one whose method is called, as in `np.add.at`."""
        return self.op.reference.__self__  # type: ignore[attr-defined]

    @property
    def _result(self) -> Value:
        if type(first := leaves(self.call.results)[0]) is not Value:
            raise NoRule
        return first

    def unless_exact(self) -> None:
        """What follows is not NumPy's own formula."""
        if self.exact:
            raise NoRule

    def warns_unless(self, condition: Any) -> None:
        """NumPy warns, where the core ops give a NaN in silence."""
        if isinstance(condition, Array) or not known(condition):
            self.quiet_if.append(self.operand(condition))

    def widest(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """The dtype to compute in, where NumPy would promote this one with an int64."""
        is_wide = self._has_doubles or dtype.kind not in "fc"
        return np.promote_types(dtype, np.float64 if is_wide else np.float32)

    @staticmethod
    def result_type(*operands: Any) -> np.dtype[Any]:
        """As NumPy promotes them, Python numbers being weak."""
        return np.result_type(*(number_type(x)(0) if is_number(x) else spec_of(x).dtype for x in operands))

    # Between the IR and decompositions.

    def held(self, leaf: Any) -> Any:
        """An operand as a decomposition sees it."""
        if type(leaf) is Value:
            shape = tuple(size if type(size) is int else wrap(size, self.env) for size in leaf.shape)
            return Array(leaf, shape, self)  # type: ignore[arg-type]
        if not is_expr(leaf):
            return leaf
        expr = self.env.simplify(leaf)
        return value_of(expr) if is_constant(expr) else wrap(expr, self.env)

    @staticmethod
    def has_operands(tree: Any) -> bool:
        """Whether it holds anything that only a replay knows."""
        return any(isinstance(leaf, (Array, Sym)) for leaf in leaves(tree))

    @staticmethod
    def operand(leaf: Any) -> Any:
        if isinstance(leaf, Sym):
            return value_of(leaf.expr) if is_constant(leaf.expr) else leaf.expr
        return leaf._value if isinstance(leaf, Array) else leaf

    def operands(self, tree: Any) -> Any:
        return map_leaves(self.operand, tree)

    def new(self, spec: Any, scalar: bool = False, viewed: Array | None = None) -> Array:
        buffers = (Buffer(),) if viewed is None else viewed._value.buffers
        shape = tuple(map(self.operand, spec.shape))
        array: Array = self.held(Value(next(self.names), shape, spec.dtype, scalar, buffers))
        return array

    def symbol(self, kind: type, is_size: bool = False, stem: str = "") -> Any:
        return self.env.new_symbol(
            stem + next(self.names), kind, Role.RUN_TIME, None, SIZE_RANGE if is_size else None
        )

    def append(self, op: Op, args: Any, results: Any, kwargs: Any = None, **fields: Any) -> Node:
        args, kwargs, results = self.operands((args, kwargs or {}, results))
        call = self.call
        node = Node(
            op,
            args,
            kwargs,
            results,
            call.line,
            errstate=call.errstate,
            call=call.call,
            origin=call,
            **fields,
        )
        node.details = node.details.with_sizes(self.operand)
        self.nodes.append(node)
        return node

    def _make(
        self, name: str, args: Any, shape: Shape, dtype: Any, *, decays: bool = True, **fields: Any
    ) -> Array:
        """A fresh array. One that `decays` is a NumPy scalar if it has no axes."""
        result = self.new(Spec.of(shape, np.dtype(dtype)), decays and not shape)
        self.append(OPS[name], args, result, **fields)
        return result

    def apply(self, op: Op, *args: Any, **kwargs: Any) -> Any:
        """Any op that does not write, by its own rule. Raises NoRule where that would take a guard."""
        if (prediction := predict(op, args, kwargs)) is None:
            raise NoRule
        unknown: dict[RunTimeSize, Any] = {}
        sizes: dict[Expr, tuple[Value, int]] = {}

        def result(spec: Any) -> Any:
            if type(spec) is not Spec:
                return self.symbol(int if spec is bool else spec, spec is bool, op.name)
            new = {
                n: axis for axis, n in enumerate(spec.shape) if type(n) is RunTimeSize and n not in unknown
            }
            unknown.update({n: self.symbol(int, is_size=True) for n in new})
            shape = [unknown[n] if type(n) is RunTimeSize else n for n in spec.shape]
            array = self.new(Spec.of(shape, spec.dtype), spec.scalar)
            array._value.read_only = prediction.read_only
            sizes.update({unknown[n].expr: (array._value, axis) for n, axis in new.items()})
            return array

        results = map_leaves(result, prediction.results)
        traits = {"aliasing": prediction.aliasing or op.aliasing, "raises": prediction.raises or op.raises}
        self.append(op, args, results, kwargs, sizes=sizes, details=prediction.details, **traits)
        return results

    # Making arrays.

    def array(self, value: Any, dtype: Any = None) -> Array:
        """`np.asarray(value, dtype)`, except that a NumPy scalar may stay one."""
        if isinstance(value, Array):
            return value if dtype is None else value.astype(dtype)
        if is_number(value) or isinstance(value, np.generic):
            own = np.uint64 if type(value) is int and value >= 2**63 else self.result_type(value)
            return self.full((), value, own if dtype is None else dtype)
        if self.has_operands(value):
            dtype = spec_of(value).dtype if dtype is None else dtype
            return self.concatenate([self.array(item, dtype).expand(0) for item in value], 0)
        real = np.array(value, dtype)
        if real.dtype.kind not in "biufc":
            raise NoRule
        return self._make("constant", (real,), real.shape, real.dtype, decays=False)

    def full(self, shape: Shape, number: Any, dtype: Any) -> Array:
        return self._make("full", (tuple(shape), number, np.dtype(dtype)), shape, dtype, decays=False)

    def scalar(self, number: Any, dtype: Any) -> Array:
        """A Python number as a NumPy scalar."""
        return self._make("scalar_of", (number, np.dtype(dtype).type), (), dtype)

    def empty(self, shape: Shape, dtype: Any) -> Array:
        return self._make("empty", (tuple(shape), np.dtype(dtype)), shape, dtype, decays=False)

    def iota(self, count: Any) -> Array:
        return self._make("arange", (count,), (count,), INDEX)

    # Element by element.

    def map(self, ufunc: Any, *operands: Any) -> Array:
        (result,) = self.map_several(ufunc, *operands)
        return result

    def map_several(self, ufunc: Any, *operands: Any) -> tuple[Array, ...]:
        given = tuple(x if is_number(x) else self.array(x) for x in operands)
        weak = (number_type(x) if is_number(x) else x.dtype for x in given)
        dtypes = loop_of(ufunc, tuple(BOOL if kind is bool else kind for kind in weak))[ufunc.nin :]
        shape = common_shape(*(x.shape for x in given if isinstance(x, Array)))
        made = tuple(self.new(Spec.of(shape, dtype), not shape) for dtype in dtypes)
        op = ufunc_op(ufunc)
        assert op is not None
        self.append(op, given, made if ufunc.nout > 1 else made[0], details=_stretching(given, shape))
        return made

    def where(self, condition: Any, x: Any, y: Any) -> Array:
        sides = [side if is_number(side) else self.array(side) for side in (x, y)]
        operands = self.array(condition), *sides
        shape = common_shape(*(item.shape for item in operands if isinstance(item, Array)))
        return self._make(
            "where",
            operands,
            shape,
            self.result_type(*sides),
            decays=False,
            details=_stretching(operands, shape),
        )

    def copy(self, x: Array, dtype: Any) -> Array:
        return self._make("astype", (x, np.dtype(dtype)), x.shape, dtype, decays=x._value.scalar)

    def boxed(self, x: Array) -> Array:
        """A NumPy scalar as an array with no axes."""
        return self._make("array", (x,), (), x.dtype, decays=False) if x._value.scalar else x

    def unboxed(self, x: Array) -> Array:
        return (
            x if x._value.scalar else self._make("getitem", (x, ()), (), x.dtype, details=Details(index=()))
        )

    def part(self, which: Any, x: Array) -> Array:
        """`np.real` or `np.imag` of complex numbers."""
        result = self.new(Spec.of(x.shape, np.finfo(x.dtype).dtype), viewed=(x := self.boxed(x)))
        self.append(OPS[which.__name__], (x,), result, aliasing=Aliasing.UNKNOWN)
        return result

    # Views. `Array` has the plain ones.

    def view(self, op: Op, x: Array, args: Any, shape: Shape, **fields: Any) -> Array:
        x = self.boxed(x)
        result = self.new(Spec.of(shape, x.dtype), viewed=x)
        self.append(op, (x, *args), result, **{"aliasing": Aliasing.VIEW, **fields})
        return result

    def index(self, x: Array, key: tuple[Any, ...]) -> Array:
        """Basic indexing as Python has it, with an entry for each axis. An int may be out of range."""
        is_whole = [type(part) is slice and part.start is part.stop is part.step is None for part in key]
        if all(is_whole):
            return x
        sizes, bound = iter(x.shape), {}
        shape: list[Any] = []
        for part, keeps in zip(key, is_whole, strict=True):
            size = 1 if part is None else next(sizes)
            if type(part) is slice and not keeps:
                bound[len(shape)] = size = self.symbol(int, is_size=True)
            if part is None or type(part) is slice:
                shape.append(size)
        result = self.view(OPS["getitem"], x, ((*key, ...),), tuple(shape), raises=Raises.BY_DATA)
        self.nodes[-1].sizes = {size.expr: (result._value, axis) for axis, size in bound.items()}
        return result

    # Joining and picking.

    def concatenate(self, parts: Sequence[Array], axis: int) -> Array:
        if len(parts) == 1:
            return parts[0]
        dtype, axis = self.result_type(*parts), axis % parts[0].ndim
        shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        parts = [part.astype(dtype) for part in parts]
        return self._make("concatenate", (parts, axis), shape, dtype, details=Details(joined_axis=axis))

    def take(self, x: Array, index: Array, axis: int, checked: bool = False) -> Array:
        """Indices that are `checked` may be negative, or out of range."""
        shape, raises = replaced(x.shape, axis, *index.shape), Raises.BY_DATA if checked else Raises.NEVER
        return self._make("take", (x, index, axis), shape, x.dtype, raises=raises)

    def in_range(self, index: Array, size: Any, axis: int) -> Array:
        result = self.new(index)
        self.append(IN_RANGE, (index, size, axis), result, raises=Raises.BY_DATA)
        return result

    def as_rows(self, x: Array, indices: Sequence[Array]) -> tuple[Array, Array]:
        """`x` with the axes of these indices made one, and the index for that."""
        row = indices[0]
        for index, size in zip(indices[1:], x.shape[1:], strict=False):
            row = row * size + index
        return x.reshape(product(x.shape[: len(indices)]), *x.shape[len(indices) :]), row

    def write(self, op: Op, target: Array, *args: Any, **kwargs: Any) -> Array:
        """What `target` holds after an op that changes its first argument: itself, or else a new array."""
        if not self.is_pure:
            self.append(op, (target, *args), None, kwargs, writes=(target._value,), raises=Raises.BY_DATA)
            return target
        self.append(
            pure_form_of(op), (target, *args), result := self.new(target), kwargs, raises=Raises.BY_DATA
        )
        return result

    def store(self, target: Array, start: Any, value: Any, length: Any = None) -> None:
        """Writes one row, or so many. They must exist, and `value` must have their shape."""
        key = start if length is None else slice(start, start + length)
        index = replaced(
            whole_axes(target.shape), 0, At(start) if length is None else Slice(start, 1, length)
        )
        shape = replaced(target.shape, 0, *[length] * (length is not None))
        stretched = (False,) * value.ndim if isinstance(value, Array) else None
        details = Details((stretched,), index=index, stored_shape=shape)
        self.append(OPS["setitem"], (target, key, value), None, writes=(target._value,), details=details)

    def element(self, x: Array, position: Any) -> Array:
        """Of a vector, as a NumPy scalar. The position must be in range, and counted from the start."""
        return self._make("getitem", (x, position), (), x.dtype, details=Details(index=(At(position),)))

    def nonzero(self, x: Array) -> list[Array]:
        count = self.symbol(int, is_size=True)
        results = [self.new(Spec.of((count,), INDEX)) for _ in range(x.ndim)]
        self.append(OPS["nonzero"], (x,), tuple(results), sizes={count.expr: (results[0]._value, 0)})
        return results

    def learn(self, node: Node) -> None:
        """Notes what a node of the trace says of its numbers."""
        if node.op is effects.GUARD:
            self.env.assume(node.args[0])
        elif node.op is OPS["item"] and is_expr(node.results):
            self.env.readings[node.args[0]].append(node.results)

    def truth(self, x: Array) -> bool:
        """Of a NumPy scalar, such as a flag. Raises NoRule unless a guard has settled it."""
        for number in map(self.held, self.env.readings[x._value]):
            with contextlib.suppress(NoRule):
                return bool(number)
        raise NoRule

    def item(self, x: Array) -> Any:
        """An integer with no axes, as a SymInt, or as an int if a guard has pinned it."""
        for number in map(self.held, self.env.readings[x._value]):
            if type(number) is int:
                return number
        if x._value in self._numbers:
            return self.held(self._numbers[x._value])
        if x._value not in self.call.reads():
            self.unless_exact()  # A loop reads its numbers ahead of a call's kernels.
        self.append(OPS["item"], (x,), number := self.symbol(int))
        return number

    # Along axes.

    def reduce(self, ufunc: np.ufunc, x: Array, axes: Sequence[int] | None, keepdims: Any = False) -> Array:
        """In the array's own dtype. An axis may be empty only if the ufunc has an identity."""
        axes = tuple(range(x.ndim) if axes is None else sorted(axis % x.ndim for axis in axes))
        if not axes:
            return x
        x, keepdims = x.in_native_order(), bool(keepdims)
        shape = tuple(1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes)
        kwargs = {"keepdims": keepdims} | ({"dtype": x.dtype} if ufunc in (np.add, np.multiply) else {})
        details = Details(reduced_axes=axes, keepdims=keepdims)
        return self._make(REDUCTIONS[ufunc], (x, axes), shape, x.dtype, kwargs=kwargs, details=details)

    def arg_reduce(self, ufunc: np.ufunc, x: Array, axis: int) -> Array:
        """Where the first maximum or minimum is."""
        details = Details(reduced_axes=(axis,))
        return self._make(
            f"arg{REDUCTIONS[ufunc]}", (x, axis), replaced(x.shape, axis), INDEX, details=details
        )

    def scan(self, ufunc: np.ufunc, x: Array, axis: int) -> Array:
        """A running sum or product, in the array's own dtype."""
        x = x.in_native_order()
        return self._make(f"cum{REDUCTIONS[ufunc]}", (x, axis, x.dtype), x.shape, x.dtype)

    def sort(self, x: Array, axis: int) -> Array:
        return self._make("sort", (x, axis), x.shape, x.dtype)

    def argsort(self, x: Array, axis: int) -> Array:
        return self._make("argsort", (x, axis), x.shape, INDEX, kwargs={"stable": True})

    def search(self, ordered: Array, keys: Array, side: str) -> Array:
        return self._make("searchsorted", (ordered, keys, side), keys.shape, INDEX)

    def matmul(self, x: Array, y: Array) -> Array:
        shape = (*common_shape(x.shape[:-2], y.shape[:-2]), *x.shape[-2:-1], *y.shape[1:][-1:])
        return self._make("matmul", (x, y), shape, self.result_type(x, y))

    def library_call(self, name: str, args: tuple[Any, ...], shape: Shape, dtype: Any) -> Array:
        """An op outside the core, such as a factorisation. A backend may lack it."""
        return self._make(name, args, shape, dtype, raises=Raises.BY_DATA)

    # Control.

    def check(self, x: Array, holds: Any, error: type[Exception], message: str) -> Array:
        """`x`, unless a condition on sizes fails, or one on data fails for any element."""
        if isinstance(holds, (np.ndarray, np.generic)):
            holds = bool(holds.all())
        if not isinstance(holds, Array) and known(holds):
            return x
        return self.view(CHECK, x, (holds, error, message), x.shape, raises=Raises.BY_DATA)

    def check_shape(self, x: Array, shape: Shape, message: str) -> Array:
        return self.check(x, all_equal(x.shape, shape), ValueError, message)

    @contextlib.contextmanager
    def region(self, parameters: list[Any]) -> Iterator[Region]:
        outer, self.nodes = self.nodes, []
        yield Region(list(map(self.operand, parameters)), self.nodes, [])
        self.nodes = outer

    def _control(self, op: Op, args: tuple[Any, ...], like: Any, *regions: Region) -> Array:
        result = self.new(like)
        self.append(op, args, [result], aliasing=Aliasing.UNKNOWN, raises=Raises.BY_DATA, regions=regions)
        return result

    def cond(self, condition: Any, *sides: Callable[[], Array], like: Spec) -> Array:
        """What the first side gives if a condition on sizes holds, or else the second."""
        if not isinstance(condition, Sym) or known(condition) or known(condition.logical_not()):
            return sides[not known(condition)]()
        regions = []
        for side in sides:
            with self.region([]) as region:
                region.results.append(self.boxed(side())._value)
            regions.append(region)
        return self._control(effects.COND, (condition,), like, *regions)

    def along(self, x: Array, axis: Any, body: Callable[[Array, int], Array]) -> Array:
        """`body(x, axis)`, which gives that shape in the call's dtype. Only a replay may know the axis."""
        if type(axis := as_index(axis)) is int or not x.ndim:
            return body(x, one_axis(axis, x.ndim))
        x = self.check(x, (axis >= -x.ndim) & (axis < x.ndim), AxisError, "axis is out of bounds")

        def one_from(first: int) -> Array:
            is_it = first == x.ndim - 1 or axis % x.ndim == first
            sides = lambda: body(x, first), lambda: one_from(first + 1)
            return self.cond(is_it, *sides, like=Spec.of(x.shape, self.dtype))

        return one_from(0)

    def loop(self, count: Any, body: Callable[[Any, Array], Array], carry: Array) -> Array:
        """`carry = body(i, carry)` for each `i` below `count`. It keeps its shape and dtype."""
        if type(count) is int:
            for position in range(count):
                carry = body(position, carry)
            return carry
        parameters = [self.symbol(int, is_size=True), self.new(carry := self.boxed(carry))]
        with self.region(parameters) as region:
            region.results.append(self.boxed(body(*parameters))._value)
        return self._control(effects.FORI_LOOP, (0, count, 1, carry), carry, region)

    @contextlib.contextmanager
    def repeating(self, count: Any, *bounds: Any) -> Iterator[Any]:
        """A loop with no carries over a `range`, whose index the block is given."""
        index = self.symbol(int, stem="i")
        with self.region([index]) as region:
            yield index
        args = (count, *bounds) if bounds else (0, count, 1)
        self.append(
            effects.FORI_LOOP, args, [], aliasing=Aliasing.UNKNOWN, raises=Raises.BY_DATA, regions=(region,)
        )


def _stretching(operands: Sequence[Any], shape: Shape) -> Details:
    return Details(tuple(stretched_axes(x.shape, shape) if isinstance(x, Array) else None for x in operands))
