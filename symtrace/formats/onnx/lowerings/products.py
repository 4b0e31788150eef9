"""Products of vectors, matrices and tensors."""

import string
from typing import Any

import numpy as np

from symtrace.formats.onnx import tensors as t
from symtrace.formats.onnx.builder import FLOAT, NoForm, Tensor, branch, check, op
from symtrace.formats.onnx.lowerings import shapes
from symtrace.formats.onnx.lowerings.reductions import reduce
from symtrace.formats.onnx.lowerings.table import Call, lowers
from symtrace.formats.onnx.lowerings.ufuncs import apply, promoted
from symtrace.formats.onnx.tensors import array, axes_of, cast
from symtrace.primitives.einsum import subscripts_and_operands
from symtrace.primitives.shapes import product


def _set_apart(x: Tensor) -> Tensor:
    """onnxruntime would merge a constant factor beside a MatMul into it, as a float32."""
    return t.reshape_like(x, x) if x.dtype == FLOAT and x.value is None else x


def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, for operands of one dtype."""
    left, right = t.with_rank(t.wide(a), 2), t.wide(b) if b.ndim > 1 else t.unsqueeze(t.wide(b), [1])
    rank = max(left.ndim, right.ndim)
    made = _set_apart(op("MatMul", _set_apart(left), _set_apart(right), rank=rank))
    return cast(t.squeeze(made, [rank - 2] * (a.ndim == 1) + [rank - 1] * (b.ndim == 1)), a.dtype)


@lowers("matmul")
def matmul(c: Call, x1: Any, x2: Any, /, *, dtype: Any = None) -> Any:
    dtype = promoted(x1, x2) if dtype is None else dtype
    return matrix_product(array(x1, dtype), array(x2, dtype))


@lowers("matvec")
def matvec(c: Call, x1: Any, x2: Any, /) -> Any:
    return t.squeeze(matmul(c, x1, t.unsqueeze(array(x2), [-1])), [-1])


@lowers("vecmat")
def vecmat(c: Call, x1: Any, x2: Any, /) -> Any:
    return t.squeeze(matmul(c, t.unsqueeze(array(x1), [-2]), x2), [-2])


@lowers("vecdot linalg.vecdot")
def vecdot(c: Call, x1: Any, x2: Any, /, *, axis: Any = -1, dtype: Any = None) -> Any:
    a, b = (t.moveaxis(c.operand(x), int(axis), -1) for x in (x1, x2))
    return reduce("sum", apply(np.multiply, a, b), -1)


@lowers("vdot")
def vdot(c: Call, a: Any, b: Any, /) -> Any:
    return matrix_product(t.flat(c.operand(a)), t.flat(c.operand(b)))


@lowers("tensordot linalg.tensordot")
def tensordot(c: Call, a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = c.operand(a), c.operand(b)
    first, second = axes if isinstance(axes, (tuple, list)) else (range(-int(axes), 0), range(int(axes)))
    summed = axes_of(first, a.ndim), axes_of(second, b.ndim)
    inner = product([a.size(k) for k in summed[0]])
    kept = [[x.size(k) for k in range(x.ndim) if k not in own] for x, own in zip((a, b), summed, strict=True)]
    a, b = (
        t.reshape(t.to_end(x, own), [product(sizes), inner])
        for x, own, sizes in zip((a, b), summed, kept, strict=True)
    )
    return t.reshape(matrix_product(a, t.transpose(b, (1, 0))), kept[0] + kept[1])


@lowers("dot inner")
def dot(c: Call, a: Any, b: Any) -> Any:
    a, b = c.operand(a), c.operand(b)
    if not a.ndim or not b.ndim:
        return apply(np.multiply, a, b)
    if c.op.name == "dot" and b.ndim <= 2:
        return matrix_product(a, b)
    return tensordot(c, a, b, (-1, -2 if c.op.name == "dot" else -1))


@lowers("linalg.multi_dot")
def multi_dot(c: Call, arrays: Any) -> Any:
    result, *rest = map(c.operand, t.rows(arrays))
    for factor in rest:
        result = matrix_product(result, factor)
    return result


@lowers("kron")
def kron(c: Call, a: Any, b: Any) -> Any:
    rank = c.node.results.ndim
    a, b = (t.with_rank(c.operand(x), rank) for x in (a, b))
    a, b = t.unsqueeze(a, range(1, 2 * rank, 2)), t.unsqueeze(b, range(0, 2 * rank, 2))
    return t.reshape(apply(np.multiply, a, b), c.shape())


@lowers("cross linalg.cross")
def cross(
    c: Call, a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = (t.computable(t.moveaxis(c.operand(x), int(k), -1)) for x, k in ((a, axisa), (b, axisb)))
    check(t.equal(a.size(a.ndim - 1), 3) & t.equal(b.size(b.ndim - 1), 3), "cross needs vectors of 3")
    (a1, a2), (b1, b2) = ([t.gather(x, order, -1) for order in ([1, 2, 0], [2, 0, 1])] for x in (a, b))
    return t.moveaxis(a1 * b2 - a2 * b1, -1, int(axisc))


@lowers("trace")
def trace(c: Call, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return reduce("sum", c.operand(shapes.diagonal(c, a, offset, axis1, axis2)), -1)


@lowers("linalg.trace")
def last_trace(c: Call, x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(c, x, offset, -2, -1)


@lowers("trapezoid")
def trapezoid(c: Call, y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = array(y)
    (axis,) = axes_of(axis, y.ndim)
    if x is not None:
        if (x := array(x)).ndim not in (1, y.ndim):
            raise NoForm("not with these arguments")
        dx = apply(
            np.not_equal if x.dtype.kind == "b" else np.subtract,
            *shapes.neighbours(x, axis if x.ndim > 1 else 0),
        )
        dx = dx if x.ndim > 1 else t.placed(dx, axis, y.ndim)
    areas = apply(np.multiply, dx, apply(np.add, *shapes.neighbours(y, axis)))
    return reduce("sum", apply(np.divide, areas, 2.0), axis)


@lowers("convolve correlate")
def convolve(c: Call, a: Any, v: Any, mode: Any = None) -> Any:
    a, v, is_convolution = t.flat(c.operand(a)), t.flat(c.operand(v)), c.op.name == "convolve"
    mode = mode or ("full" if is_convolution else "valid")
    check((a.size(0) > 0) & (v.size(0) > 0), "ValueError: an array to convolve is empty")

    def slide(long: Tensor, short: Tensor) -> Tensor:
        width = short.size(0)
        same = t.divided(width, 2)[0], t.divided(width - 1, 2)[0]
        margins = {"full": (width - 1, width - 1), "same": same, "valid": (0, 0)}[mode]
        rows, inside = (
            shapes.windows(c, shapes.padded(x, 0, margins), width)
            for x in (long, t.full_like(long, True, bool))
        )
        return reduce(
            "sum", t.where(inside, apply(np.multiply, rows, short), 0), 1
        )  # no inf meets the padding

    if is_convolution:
        sides = (lambda: [slide(a, t.flip(v, 0))], lambda: [slide(v, t.flip(a, 0))])
    else:
        sides = (lambda: [slide(a, v)], lambda: [t.flip(slide(v, a), 0)])
    return branch(array(a.size(0) >= v.size(0)), *sides)


def _labels(term: str, rank: int, spare: str) -> list[str]:
    """The axes of an ellipsis get labels too, counted from the last."""
    count = rank - len(term) + 3
    return list(term.replace("...", spare[len(spare) - count :]))


def _without_repeats(c: Call, x: Tensor, labels: list[str]) -> tuple[Tensor, list[str]]:
    for label in labels:
        while labels.count(label) > 1:
            pair = [place for place, other in enumerate(labels) if other == label][:2]
            x = shapes.diagonal(c, x, 0, *pair)
            labels = [*(other for place, other in enumerate(labels) if place not in pair), label]
    return x, labels


def _summed(x: Tensor, labels: list[str], kept: set[str]) -> tuple[Tensor, list[str]]:
    axes = [place for place, label in enumerate(labels) if label not in kept]
    return reduce("sum", x, axes), [label for label in labels if label in kept]


def _contracted(
    a: Any, left: list[str], b: Any, right: list[str], kept: set[str]
) -> tuple[Tensor, list[str]]:
    """Two terms as one batch of matrix products. A label that they share may broadcast."""
    (a, left), (b, right) = _summed(a, left, {*kept, *right}), _summed(b, right, {*kept, *left})
    batch, inner = ([n for n in left if n in right and (n in kept) == keeps] for keeps in (True, False))
    rows, columns = [n for n in left if n not in right], [n for n in right if n not in left]
    a, b = (
        t.transpose(a, map(left.index, batch + rows + inner)),
        t.transpose(b, map(right.index, batch + inner + columns)),
    )
    start = len(batch)
    pairs = zip(a.shape[start + len(rows) :], b.shape[start : start + len(inner)], strict=True)
    summed = [t.where(t.equal(m, 1), n, m) for m, n in pairs]
    heights, widths = a.shape[start : start + len(rows)], b.shape[start + len(inner) :]
    a = t.reshape(
        t.expand(a, [*a.shape[:start], *heights, *summed]),
        [*a.shape[:start], product(heights), product(summed)],
    )
    b = t.reshape(
        t.expand(b, [*b.shape[:start], *summed, *widths]),
        [*b.shape[:start], product(summed), product(widths)],
    )
    made = matrix_product(a, b)
    return t.reshape(made, [*made.shape[:start], *heights, *widths]), batch + rows + columns


@lowers("einsum")
def einsum(c: Call, *arguments: Any, optimize: Any = False, dtype: Any = None, casting: Any = None) -> Any:
    """From left to right, as matrix products. Unlike Einsum, those take every dtype."""
    subscripts, operands = subscripts_and_operands(arguments)
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(n for n in inputs if n.isalpha() and inputs.count(n) == 1))
    spare = string.digits + string.punctuation.replace(".", "")
    wanted = _labels(output, c.node.results.ndim, spare)
    terms = zip(map(c.operand, operands), inputs.split(","), strict=True)
    (made, labels), *rest = (_without_repeats(c, x, _labels(term, x.ndim, spare)) for x, term in terms)
    for place, (x, own) in enumerate(rest):
        kept = {*wanted, *(label for _, later in rest[place + 1 :] for label in later)}
        made, labels = _contracted(made, labels, x, own, kept)
    made, labels = _summed(made, labels, set(wanted))
    return t.transpose(made, map(labels.index, wanted))


@lowers("cov corrcoef")
def covariance(
    c: Call, m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None
) -> Any:
    parts = [array(x, FLOAT) for x in (m, y) if x is not None]
    if y is not None and not rowvar and any(x.ndim > 1 for x in parts):
        raise NoForm("not with these arguments")
    rows = t.concat([t.with_rank(x, 2) if rowvar or x.ndim < 2 else t.transpose(x, (1, 0)) for x in parts], 0)
    count = array(rows.size(1), FLOAT)
    rows = rows - reduce("sum", rows, 1, True) / count
    freedom = t.larger(count - array(int(not bias) if ddof is None else ddof, FLOAT), 0)
    matrix = matrix_product(rows, t.transpose(rows, (1, 0))) / freedom
    if c.op.name == "corrcoef":
        spread = op("Sqrt", shapes.diagonal(c, matrix))
        matrix = t.smaller(t.larger(matrix / t.unsqueeze(spread, [1]) / spread, -1), 1)
    return t.reshape(matrix, c.shape())
