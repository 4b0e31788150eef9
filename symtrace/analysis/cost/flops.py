"""The FLOPs of one node. A ufunc needs no entry here, nor does a function that has a decomposition."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any

from symtrace.analysis.cost.calls import Call, shape_of, short_name
from symtrace.analysis.cost.counts import NOTHING, ONCE, Count, total_of
from symtrace.ir.op import Op
from symtrace.ir.program import OBJECT, Node
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.einsum import labelled, subscripts_and_operands
from symtrace.symbolic import operations as scalar
from symtrace.symbolic.expressions import is_expr

Rule = Callable[[Call], Count | None]


def _free(_call: Call) -> Count:
    return NOTHING


def _each_result(call: Call) -> Count:
    return call.product(1, *call.result_shape)


def _each_operand(scale: int = 1) -> Rule:
    return lambda call: call.product(scale, *call.shape())


def _product(call: Call) -> Count:
    """A multiplication and an addition for each element of the result and of the axes summed over."""
    a, b, name = call.shape(0), call.shape(1), call.node.op.name
    if not a or not b:
        return call.product(*call.result_shape)
    if name.endswith("tensordot"):
        axes = call.argument(2, "axes", 2)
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
    shapes = list(map(shape_of, operands))
    *labels, kept = labelled(subscripts, list(map(len, (*shapes, call.result_shape))))
    summed: dict[str, Any] = {}
    for label, size in zip(chain(*labels), chain(*shapes), strict=True):
        if label not in kept and call.product(summed.get(label, 1)) == ONCE:
            summed[label] = size
    return call.product(len(operands) - (not summed), *call.result_shape, *summed.values())


def _convolution(call: Call) -> Count:
    a, b = call.size(*call.shape(0)), call.size(*call.shape(1))
    return call.product(2, *call.result_shape, scalar.Min(a, b))


def _sort(call: Call) -> Count:
    shape, axis = call.shape(), call.argument(1, "axis", -1)
    return call.product(*shape, call.log2(*(shape if axis is None or not shape else [shape[axis]])))


def _search(call: Call) -> Count:
    return call.product(*call.result_shape, call.log2(call.size(*call.shape()) + 1))


def _fourier(call: Call) -> Count:
    """5 N log2(N) for each complex transform of N points, and half that for a real one."""
    name = call.node.op.name.removeprefix("fft.")
    shape = list(call.result_shape)
    if name[-1] in "2n":
        points = call.argument(1, "s")
        every = range(-len(shape if points is None else points), 0)
        axes = call.argument(2, "axes", (-2, -1) if name[-1] == "2" else None) or every
        last = None if points is None else points[-1]
    else:
        axes, last = [call.argument(2, "axis", -1)], call.argument(1, "n")
    if name.startswith(("rfft", "ihfft")):  # the result holds half of the points
        shape[axes[-1]] = call.shape()[axes[-1]] if last is None else last
    passes = sum(call.log2(shape[axis]) for axis in axes)
    flops = call.size(5, *shape, passes)
    return call.product(flops if name.lstrip("i").startswith("f") else scalar.FloorDiv(flops, 2))


def _cubic(scale: int, divisor: int = 1) -> Rule:
    """scale * n ** 3 / divisor for each square matrix, rounded down."""

    def rule(call: Call) -> Count:
        *batch, n, _ = call.shape()
        cube = call.size(scale, n, n, n)
        return call.product(*batch, scalar.FloorDiv(cube, divisor) if divisor > 1 else cube)

    return rule


def _solve(call: Call) -> Count:
    return total_of([_cubic(2, 3)(call) or NOTHING, call.product(2, call.shape()[-1], *call.result_shape)])


def _of_sides(count: Callable[[Any, Any], Any]) -> Rule:
    """`count` takes the longer and the shorter side of one matrix."""

    def rule(call: Call) -> Count:
        *batch, rows, columns = call.shape()
        sides = call.size(rows), call.size(columns)
        return call.product(*batch, count(call.size(scalar.Max(*sides)), call.size(scalar.Min(*sides))))

    return rule


# The iterative factorisations go by the usual estimates for the QR algorithm.
_singular_values = _of_sides(lambda m, n: 4 * m * n * n - scalar.FloorDiv(4 * n**3, 3))
_thin_svd = _of_sides(lambda m, n: 14 * m * n * n + 8 * n**3)
_full_svd = _of_sides(lambda m, n: 4 * m * m * n + 8 * m * n * n + 9 * n**3)


def _svd(call: Call) -> Count | None:
    with_vectors = _full_svd if call.argument(1, "full_matrices", True) else _thin_svd
    return (with_vectors if call.argument(2, "compute_uv", True) else _singular_values)(call)


def _qr(call: Call) -> Count | None:
    scale = 1 if call.argument(1, "mode") in ("r", "raw") else 2
    return _of_sides(lambda m, n: scale * (2 * m * n * n - scalar.FloorDiv(2 * n**3, 3)))(call)


def _norm(call: Call) -> Count | None:
    order, axis = call.argument(1, "ord"), call.argument(2, "axis")
    if order in (2, -2, "nuc") and len(call.shape() if axis is None else leaves(axis)) == 2:
        return _singular_values(call) if axis is None else None
    return call.product(2, *call.shape())


_BY_NAMES: dict[str, Rule] = {
    "matmul dot matvec vecmat vecdot inner vdot tensordot": _product,
    "convolve correlate": _convolution,
    "where clip round around kron outer diff i0": _each_result,
    "sum prod mean max min any all argmax argmin": _each_operand(),
    "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn": _fourier,
    "einsum": _einsum,
    "gradient": lambda call: call.product(2 * len(call.results), *call.shape()),
    "reduce accumulate reduceat cumsum cumprod nancumsum nancumprod cumulative_sum cumulative_prod": (
        _each_operand()
    ),
    "nansum nanprod nanmean nanmax nanmin nanargmax nanargmin count_nonzero bincount": _each_operand(),
    "nonzero flatnonzero argwhere partition argpartition median percentile quantile": _each_operand(),
    "var std nanvar nanstd": _each_operand(4),
    "allclose array_equal array_equiv": lambda call: call.product(
        *max(call.shape(0), call.shape(1), key=len)
    ),
    "polyval": lambda call: call.product(2, *call.shape()[:1], *call.result_shape),
    "trace": Call.diagonals,
    "sort argsort": _sort,
    "searchsorted": _search,
    "norm": _norm,
    "cholesky": _cubic(1, 3),
    "det slogdet": _cubic(2, 3),
    "inv": _cubic(2),
    "solve": _solve,
    "svd": _svd,
    "svdvals matrix_rank lstsq": _singular_values,
    "pinv": _thin_svd,
    "qr": _qr,
    "eigvalsh": _cubic(4, 3),
    "eigh": _cubic(9),
    "eigvals": _cubic(10),
    "eig": _cubic(25),
    "at": Call.selected,
}
_FREE = """
    constant check zeros ones empty full zeros_like ones_like empty_like full_like arange mgrid ogrid r_ c_
    geomspace kaiser triu tril diag diagflat vander triu_indices tril_indices astype copy array asarray
    asanyarray ascontiguousarray asfortranarray from_list from_dlpack frombuffer scalar_of construct item
    tolist real imag reshape ravel flatten transpose matrix_transpose swapaxes moveaxis rollaxis expand_dims
    squeeze flip broadcast_to as_strided concatenate stack repeat getitem get_flat take compress extract
    delete insert setitem set_flat fill copyto put put_along_axis putmask place fill_diagonal strides flag
    stays_inside wait is
"""
_RULES = {name: rule for names, rule in {**_BY_NAMES, _FREE: _free}.items() for name in names.split()}


@cache
def rule_for(op: Op) -> Rule | None:
    if op.ufunc is not None:
        return _each_result
    return None if op.custom or (op.infer is None and "." in op.name) else _RULES.get(short_name(op))


def flops_of_pieces(call: Call, pieces: Sequence[Node]) -> Count | None:
    """Those that compute from the call's arrays. Arithmetic on positions is free, as it is in a view."""
    data, counts = set(call.node.reads()), []
    for piece in pieces:
        if piece.regions or any(map(is_expr, piece.defines())):
            return None  # The work after it depends on data.
        if not data.isdisjoint(piece.reads()):
            data.update(piece.defines())
            if (count := flops_of(Call(piece, call.sizes))) is None:
                return None
            counts.append(count)
    return total_of(counts)


def flops_of(call: Call) -> Count | None:
    """None if there is no rule for it."""
    node = call.node
    if (rule := rule_for(node.op)) is not None:
        try:
            return rule(call)
        except (TypeError, ValueError, LookupError):
            return None  # arguments that the rule does not know, such as an axis held in an array
    if node.op.custom or node.writes or any(result.dtype != OBJECT for result in call.results):
        return None
    # What is left is Python's own work: guards, scalars, text and stores.
    return NOTHING if node.op.effect or node.op.on_text or not node.reads() else None
