"""What one node costs. Most ops need no entry: a view is free, and a ufunc counts one an element."""

import inspect
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

from symtrace.display.cost.counts import NOTHING, ONCE, Count, Sizes, scaled, total_of
from symtrace.ir.op import Op
from symtrace.ir.program import OBJECT, Node, Value
from symtrace.ir.trees import leaves
from symtrace.primitives.einsum import subscripts_and_operands
from symtrace.symbolic import operations as scalar
from symtrace.symbolic.expressions import ONE, Expr
from symtrace.symbolic.polynomials import expression, subtract, times

Shape = tuple[Any, ...]


class Call:
    """A node, as a rule sees it."""

    def __init__(self, node: Node, sizes: Sizes) -> None:
        self.node, self.sizes, self.product = node, sizes, sizes.product
        results = [node.results] if type(node.results) is Value else leaves(node.results)
        self.results = [result for result in results if type(result) is Value]

    def argument(self, name: str, default: Any = None) -> Any:
        given = dict(zip(self.node.op.parameters, self.node.args, strict=False)) | self.node.kwargs
        return given.get(name, default)

    def shape(self, place: int = 0) -> Shape:
        """Of an operand, by its position."""
        if place < len(self.node.args):
            return _shape_of(self.node.args[place])
        return _shape_of(self.node.kwargs[self.node.op.parameters[place]])

    @property
    def result_shape(self) -> Shape:
        return self.results[0].shape if self.results else ()

    def log2(self, size: Any) -> Expr:
        """Rounded up."""
        return scalar.BitLength(subtract(self.sizes.simplified(size), ONE))


def _shape_of(operand: Any) -> Shape:
    if isinstance(operand, (list, tuple)):
        return (len(operand), *(_shape_of(operand[0]) if operand else ()))
    return (len(operand),) if isinstance(operand, range) else tuple(getattr(operand, "shape", ()))


Rule = Callable[[Call], Count | None]


def _free(_call: Call) -> Count:
    return NOTHING


def _each_result(scale: int = 1) -> Rule:
    return lambda call: call.product(scale, *call.result_shape)


def _each_operand(scale: int = 1, place: int = 0) -> Rule:
    return lambda call: call.product(scale, *call.shape(place))


def _each_of_larger(call: Call) -> Count:
    return call.product(*max(call.shape(0), call.shape(1), key=len))


def _product(call: Call) -> Count:
    """A multiplication and an addition for each element of the result and of the axes summed over."""
    a, b, name = call.shape(0), call.shape(1), call.node.op.name
    if not a or not b:
        return call.product(*call.result_shape)
    if name.endswith("tensordot"):
        axes = call.argument("axes", 2)
        first = leaves(axes[0]) if isinstance(axes, (tuple, list)) else range(-operator.index(axes), 0)
        summed = [a[axis] for axis in (first[0] if first and isinstance(first[0], range) else first)]
    else:
        summed = [*a] if name == "vdot" else [a[call.node.kwargs.get("axis", -1)]]
    return call.product(2 if summed else 1, *call.result_shape, *summed)


def _einsum(call: Call) -> Count | None:
    """One loop over all the labels. With `optimize`, three operands are paired as their sizes suggest."""
    subscripts, operands = subscripts_and_operands(call.node.args)
    if len(operands) > 2 and call.node.kwargs.get("optimize"):
        return None
    inputs, arrow, output = subscripts.replace(" ", "").replace("...", ".").partition("->")
    summed = {}
    for term, shape in zip(inputs.split(","), map(_shape_of, operands), strict=True):
        for place, label in enumerate(term):
            if label != "." and (label not in output if arrow else inputs.count(label) > 1):
                size = shape[place - len(term) if "." in term[:place] else place]
                if call.product(summed.get(label, 1)) == ONCE:
                    summed[label] = size
    return call.product(len(operands) - (not summed), *call.result_shape, *summed.values())


def _convolution(call: Call) -> Count:
    a, b = (call.sizes.simplified((*call.shape(place), 1)[0]) for place in (0, 1))
    return call.product(2, *call.result_shape, scalar.Min(a, b))


def _sort(call: Call) -> Count:
    shape, axis = call.shape(), call.argument("axis", -1)
    sizes = shape if axis is None or not shape else [shape[axis]]
    length = sizes[0] if len(sizes) == 1 else _length(call, shape)
    return call.product(*shape, call.log2(length))


def _length(call: Call, shape: Shape) -> Expr:
    return expression(call.product(*shape))


def _search(call: Call) -> Count:
    return call.product(*call.result_shape, scalar.BitLength(call.sizes.simplified(call.shape()[0])))


def _fourier(call: Call) -> Count:
    """5 N log2(N) for each complex transform of N points, and half that for a real one."""
    name = call.node.op.name.removeprefix("fft.")
    shape = list(call.result_shape)
    if name[-1] in "2n":
        points = call.argument("s")
        every = range(-len(shape if points is None else points), 0)
        axes = call.argument("axes", (-2, -1) if name[-1] == "2" else None) or every
        last = None if points is None else points[-1]
    else:
        axes, last = [call.argument("axis", -1)], call.argument("n")
    if name.startswith(("rfft", "ihfft")):  # the result holds half of the points
        shape[axes[-1]] = call.shape()[axes[-1]] if last is None else last
    passes = total_of(call.product(call.log2(shape[axis])) for axis in axes)
    return scaled(times(call.product(*shape), passes), Fraction(5, 1 if name.lstrip("i")[0] == "f" else 2))


def _cubic(scale: int, divisor: int = 1) -> Rule:
    """scale * n ** 3 / divisor for each square matrix, rounded down."""

    def rule(call: Call) -> Count:
        *batch, n, _ = call.shape()
        cube = _length(call, (scale, n, n, n))
        return call.product(*batch, scalar.FloorDiv(cube, divisor) if divisor > 1 else cube)

    return rule


def _solve(call: Call) -> Count:
    return total_of([_cubic(2, 3)(call) or NOTHING, call.product(2, call.shape()[-1], *call.result_shape)])


def _norm(call: Call) -> Count | None:
    order, axis = call.argument("ord"), call.argument("axis")
    of_matrices = len(call.shape() if axis is None else leaves(axis)) == 2
    if order in (2, -2, "nuc") and of_matrices and call.node.op.name != "linalg.vector_norm":
        return None  # these take singular values
    return call.product(2, *call.shape())


def _selected(call: Call) -> Count:
    """The elements that a write at some positions touches."""
    node = call.node
    if "shape" in node.details:
        return call.product(*node.details["shape"])
    if node.op.name == "fill_diagonal":
        return call.product(call.shape()[0])
    key = node.args[1] if len(node.args) > 1 else ()
    parts = key if type(key) is tuple else (key,)
    picks = [_shape_of(part) for part in parts if isinstance(part, (Value, list))]
    if any(type(part) is Value and part.dtype == bool for part in parts) or not picks:
        return call.product(*call.shape())  # a mask may select everything
    if not (node.op.name == "setitem" or node.op.name.endswith(".at")):
        return call.product(*picks[0])
    whole, axes = [], list(call.shape())
    for place, part in enumerate(parts):
        if part is Ellipsis:
            later = sum(other is not None for other in parts[place + 1 :])
            whole, axes = whole + axes[: len(axes) - later], axes[len(axes) - later :]
        elif part is not None:
            size = axes.pop(0)
            whole += [size] if type(part) is slice else []
    rank = max(map(len, picks))
    common = [
        next((p[axis] for p in picks if len(p) >= -axis and p[axis] != 1), 1) for axis in range(-rank, 0)
    ]
    return call.product(*common, *whole, *axes)


# By the module of `primitives/` that holds the op's output rule, so that a new op joins its family.
_FAMILIES: dict[str, Rule] = {
    **dict.fromkeys(("views", "conversions", "creation", "grids", "indexing", "joining", "repeating"), _free),
    "elementwise": _each_result(),
    "reductions": _each_operand(),
    "fourier": _fourier,
    "einsum": _einsum,
}
_BY_NAMES: dict[str, Rule | None] = {
    "matmul dot matvec vecmat vecdot inner vdot tensordot": _product,
    "convolve correlate": _convolution,
    "kron outer diff": _each_result(),
    "cross": _each_result(3),
    "gradient": lambda call: call.product(2 * len(call.results), *call.shape()),
    "reduce accumulate reduceat cumsum cumprod nancumsum nancumprod cumulative_sum cumulative_prod": (
        _each_operand()
    ),
    "nansum nanprod nanmean nanmax nanmin nanargmax nanargmin count_nonzero bincount": _each_operand(),
    "nonzero flatnonzero argwhere partition argpartition median percentile quantile": _each_operand(),
    "var std nanvar nanstd": _each_operand(4),
    "allclose array_equal array_equiv": _each_of_larger,
    "polyval": lambda call: call.product(2, *call.shape()[:1], *call.result_shape),
    "trace": lambda call: call.product(*call.result_shape, call.shape()[call.argument("axis1", -1)]),
    "sort argsort": _sort,
    "searchsorted": _search,
    "norm vector_norm": _norm,
    "cholesky": _cubic(1, 3),
    "det slogdet": _cubic(2, 3),
    "inv": _cubic(2),
    "solve": _solve,
    "at": _selected,
    "take take_along_axis put put_along_axis putmask place fill_diagonal compress extract delete insert": _free,
    "fftshift ifftshift fftfreq rfftfreq real imag triu_indices tril_indices": _free,
}
_RULES = {name: rule for names, rule in _BY_NAMES.items() for name in names.split()}

_GATHERS = {"getitem", "take", "take_along_axis", "get_flat", "item", "diag", "trace"}
_SCATTERS = {"setitem", "set_flat", "put", "put_along_axis", "fill_diagonal", "at"}
_TOUCH_NO_DATA = {"empty", "empty_like", "constant", "strides", "flag", "stays_inside", "is", "wait"}
_READ_NO_DATA = {"zeros_like", "ones_like", "full_like"}


@cache
def _short_name(op: Op) -> str:
    """`solve` for `linalg.solve`, and `reduce` for `add.reduce`. Other functions only share such names."""
    return "" if op.custom or op.name.startswith(("scipy.", "random.")) else op.name.rpartition(".")[2]


@cache
def _rule_for(op: Op) -> Rule | None:
    if op.ufunc is not None:
        return _each_result()
    if _short_name(op) in _GATHERS | _TOUCH_NO_DATA and _short_name(op) not in _RULES:
        return _free
    if op.custom or op.infer is None:
        return None
    rule = inspect.unwrap(op.infer)
    family = getattr(rule, "func", rule).__module__.rpartition(".")[2]
    return _RULES.get(_short_name(op)) or _FAMILIES.get(family)


def flops_of(call: Call) -> Count | None:
    """None if there is no rule for it."""
    node = call.node
    if (rule := _rule_for(node.op)) is not None:
        try:
            return rule(call)
        except (TypeError, ValueError, LookupError):
            return None  # arguments that the rule does not know, such as an axis held in an array
    makes_numbers = node.writes or any(result.dtype != OBJECT for result in call.results)
    is_bookkeeping = not makes_numbers and not node.op.custom and (node.op.effect or not _arrays(node))
    return NOTHING if is_bookkeeping or node.op.name.startswith("text.") else None


def _arrays(node: Node) -> list[Value]:
    return [value for value in dict.fromkeys(node.reads()) if value.dtype != OBJECT]


def bytes_moved_by(call: Call) -> Count:
    """Each operand read once, and each result written once."""
    node, sizes, name = call.node, call.sizes, _short_name(call.node.op)
    if name in _TOUCH_NO_DATA or (node.op.effect and not node.writes and not call.results):
        return NOTHING
    operands = (node.args, {key: item for key, item in node.kwargs.items() if key != "out"})
    reads = node.reads() if "out" not in node.kwargs else [v for v in leaves(operands) if type(v) is Value]
    written = [sizes.bytes(value) for value in dict.fromkeys([*call.results, *node.writes])]
    first = node.args[0] if node.args and type(node.args[0]) is Value else None
    if first is not None:
        if name in _SCATTERS:
            written = [scaled(_selected(call), first.dtype.itemsize * (2 if name == "at" else 1))]
        elif name in _GATHERS:
            picked = (
                flops_of(call) if name == "trace" else call.product(*call.result_shape[-(name == "diag") :])
            )
            written.append(scaled(picked or NOTHING, first.dtype.itemsize))
        if name in _SCATTERS or name in _GATHERS or name in _READ_NO_DATA or name in ("fill", "copyto"):
            reads = reads[1:]
    return total_of([*written, *map(sizes.bytes, dict.fromkeys(reads))])
