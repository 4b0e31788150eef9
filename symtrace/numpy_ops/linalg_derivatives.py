"""The derivatives of `np.linalg`'s solvers and factorisations.

They are those of what NumPy computes, so a function that reads one triangle has no slope in the other.
"""

from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.derivatives import Adjoint, derivative
from symtrace.core.operands import NoRule
from symtrace.core.proofs import common_shape
from symtrace.core.shapes import smaller
from symtrace.core.table import OPS
from symtrace.ir.spec import Spec
from symtrace.numpy_ops.creation import against_diagonal
from symtrace.numpy_ops.reductions import products_of_others


def _inverse(b: Builder, a: Array) -> Array:
    return b.library_call("linalg.inv", (a,), a.shape, a.dtype)


def _solved(b: Builder, a: Array, columns: Array) -> Array:
    shape = (*common_shape(a.shape[:-2], columns.shape[:-2]), *columns.shape[-2:])
    return b.library_call("linalg.solve", (a, columns), shape, b.result_type(a, columns))


def _svd(b: Builder, a: Array) -> tuple[Array, Array, Array]:
    u, s, vh = b.apply(OPS["linalg.svd"], a, False)
    return u, s, vh


def _is_diagonal(b: Builder, x: Array, ufunc: np.ufunc = np.equal) -> Array:
    return against_diagonal(b, ufunc, x.shape[-2:], 0)


def _lower_half(b: Builder, x: Array) -> Array:
    """What lies below the diagonal, and half the real part of that."""
    return b.where(_is_diagonal(b, x, np.less), x, b.where(_is_diagonal(b, x), x.real * 0.5, 0))


def _add_to_triangle(b: Adjoint, a: Any, g: Array, is_upper: bool) -> None:
    """For a function of the Hermitian matrix that one triangle of `a` stands for."""
    lower = _lower_half(b, g + g.adjoint())
    b.add(a, lower.adjoint() if is_upper else lower)


def _or_zeros(b: Builder, gs: list[Any], ys: list[Array]) -> list[Array]:
    return [b.full(y.shape, 0, y.dtype) if g is None else g for g, y in zip(gs, ys, strict=True)]


def _where_used(b: Adjoint, g: Array, axes: tuple[int, ...], term: Array) -> Array:
    """Zero for the matrices or columns that a mask leaves out, which may hold NaNs."""
    if not b.incoming.is_masked:
        return term
    return b.unless_zero(b.map(np.logical_or, g, False).any([axis % g.ndim for axis in axes], True), term)


@derivative(np.linalg.inv)
def _of_inv(b: Adjoint, g: Array, y: Array, a: Any) -> None:
    b.add(a, _where_used(b, g, (-2, -1), -(y.adjoint() @ g @ y.adjoint())))


@derivative(np.linalg.solve)
def _of_solve(b: Adjoint, g: Array, y: Array, a: Any, right: Any) -> None:
    is_vector = b.array(right).ndim == 1
    g, y = (x.expand(-1) if is_vector else x for x in (g, y))
    back, y = (_where_used(b, g, (-2,), x) for x in (_solved(b, b.array(a, y.dtype).adjoint(), g), y))
    b.add_spread(right, back.at(-1, 0) if is_vector else back)
    b.add_spread(a, -back * y.adjoint() if is_vector else -back @ y.adjoint())


@derivative(np.linalg.cholesky)
def _of_cholesky(b: Adjoint, g: Array, y: Array, a: Any, *, upper: Any = False) -> None:
    g, lower = (x.adjoint() if upper else x for x in (g, y))
    inverse = _inverse(b, lower)
    _add_to_triangle(b, a, inverse.adjoint() @ _lower_half(b, lower.adjoint() @ g) @ inverse, bool(upper))


@derivative(np.linalg.det)
def _of_det(b: Adjoint, g: Array, y: Array, a: Any) -> None:
    x = b.array(a, y.dtype)

    def by_singular_values() -> Array:
        u, s, vh = _svd(b, x)
        phase = b.library_call("linalg.det", (u @ vh,), y.shape, y.dtype).conjugate()
        return (u * products_of_others(b, s).expand(-2)) @ vh * phase.expand(-1, -2)

    is_regular = b.apply(OPS["item"], (~b.map(np.isinf, 1 / abs(y))).all()) != 0
    sides = lambda: (_inverse(b, x) * y.expand(-1, -2)).adjoint(), by_singular_values
    cofactors = b.cond(is_regular, *sides, like=Spec.of(x.shape, x.dtype))
    b.add(a, b.times(g.expand(-1, -2), cofactors.conjugate()))


@derivative(np.linalg.slogdet)
def _of_slogdet(b: Adjoint, gs: list[Any], ys: list[Array], a: Any) -> None:
    (of_sign, g), sign = _or_zeros(b, gs, ys), ys[0]
    g = g + (of_sign * sign.conjugate()).imag * 1j if sign.dtype.kind == "c" else g
    x, is_left_out = b.array(a, sign.dtype), (g == 0) & (sign == 0)
    x = b.where(is_left_out.expand(-1, -2), _is_diagonal(b, x), x)  # which has an inverse
    b.add(a, b.times(g.expand(-1, -2), _inverse(b, x).moveaxis(-1, -2)))


def _over_gaps(b: Adjoint, x: Array, values: Array, *of_vectors: Array) -> Array:
    """Each `x[i, j]` over `values[j] - values[i]`, and zeros on the diagonal.

    It is NaN where a value repeats whose vector has a cotangent, since the cotangents do not give that limit.
    """
    is_diagonal, gaps = _is_diagonal(b, x), values.expand(-2) - values.expand(-1)
    counts = b.reduce(np.logical_or, b.concatenate(of_vectors, -2) != 0, [x.ndim - 2])
    is_lost = (gaps == 0) & ~is_diagonal & (counts.expand(-2) | counts.expand(-1))
    return b.where(is_lost, np.nan, b.times(b.where(is_diagonal, 0, x), 1 / gaps))


@derivative(np.linalg.eigh)
def _of_eigh(b: Adjoint, gs: list[Any], ys: list[Array], a: Any, UPLO: Any = "L") -> None:
    values, vectors = ys
    inner = b.where(_is_diagonal(b, vectors), _or_zeros(b, gs[:1], ys[:1])[0].expand(-2), 0)
    if gs[1] is not None:
        turns = vectors.adjoint() @ gs[1]
        inner = inner + _over_gaps(b, turns - turns.adjoint(), values, gs[1]) * 0.5
    _add_to_triangle(b, a, vectors @ inner.astype(vectors.dtype) @ vectors.adjoint(), UPLO.upper() == "U")


@derivative(np.linalg.eigvalsh)
def _of_eigvalsh(b: Adjoint, g: Array, y: Array, a: Any, UPLO: Any = "L") -> None:
    x = b.array(a)
    x = x.known_as((*y.shape, y.shape[-1]))
    _of_eigh(b, [g, None], list(b.apply(OPS["linalg.eigh"], x, UPLO)), a, UPLO)


def _leading_columns(g: Array, basis: Array, count: Any) -> tuple[Array, Array]:
    """The first columns of a complete basis and their cotangent. The others turn only to stay orthogonal."""
    rest = basis.shape[-1] - count
    first, others = basis.slice(-1, 0, count), basis.slice(-1, count, rest)
    return g.slice(-1, 0, count) - others @ (g.slice(-1, count, rest).adjoint() @ first), first


@derivative(np.linalg.svd, np.linalg.svdvals)
def _of_svd(
    b: Adjoint,
    gs: Any,
    ys: Any,
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    hermitian: Any = False,
) -> None:
    if hermitian:
        raise NoRule
    if isinstance(ys, Array):
        gs, ys = [None, gs, None], _svd(b, b.array(a))
    (u, s, vh), count = ys, ys[1].shape[-1]
    if gs[0] is None and gs[2] is None:
        return b.add(a, (u.slice(-1, 0, count) * gs[1].expand(-2)) @ vh.slice(-2, 0, count))
    gu, g, gvh = _or_zeros(b, gs, ys)
    (gu, u), (gv, v) = _leading_columns(gu, u, count), _leading_columns(gvh.adjoint(), vh.adjoint(), count)
    left, right, across = u.adjoint() @ gu, v.adjoint() @ gv, s.expand(-2)
    skews = (left - left.adjoint()) * across + s.expand(-1) * (right - right.adjoint())
    diagonal = g.expand(-2) + b.times(left.imag, 1 / across) * 1j if u.dtype.kind == "c" else g.expand(-2)
    inner = b.where(_is_diagonal(b, left), diagonal, _over_gaps(b, skews, s * s, gu, gv))
    beside_u, beside_v = (
        b.times(b.where(basis.shape[-2] > count, own - basis @ within, 0), 1 / across)
        for own, basis, within in ((gu, u, left), (gv, v, right))
    )
    b.add(a, (u @ inner + beside_u) @ v.adjoint() + u @ beside_v.adjoint())


@derivative(np.linalg.qr)
def _of_qr(b: Adjoint, gs: Any, ys: Any, a: Any, mode: Any = "reduced") -> None:
    """A wide matrix is a square one, and then columns that `q` only multiplies."""
    if mode == "raw":
        raise NoRule
    x = b.array(a)
    if mode == "r":
        gs, ys = [None, gs], list(b.apply(OPS["linalg.qr"], x))
    (gq, gr), count = _or_zeros(b, gs, ys), smaller(*x.shape[-2:])
    (gq, q), rest = _leading_columns(gq, ys[0], count), x.shape[-1] - count
    gr, r = gr.slice(-2, 0, count), ys[1].slice(-2, 0, count).slice(-1, 0, count)
    gq = gq + x.astype(q.dtype).slice(-1, count, rest) @ gr.slice(-1, count, rest).adjoint()
    lower = _lower_half(b, r @ gr.slice(-1, 0, count).adjoint() - gq.adjoint() @ q)
    square = _solved(b, r, (gq + q @ (lower + lower.adjoint())).adjoint()).adjoint()
    b.add(a, b.concatenate([square, q @ gr.slice(-1, count, rest)], -1))


def _through_pinv(g: Array, inverse: Array, x: Array) -> Array:
    """While the rank stays as it is."""
    back, turned = inverse.adjoint(), g.adjoint()
    beside_columns, beside_rows = turned - x @ (inverse @ turned), turned - (turned @ inverse) @ x
    return beside_columns @ (inverse @ back) + back @ (inverse @ beside_rows) - back @ (g @ back)


@derivative(np.linalg.pinv)
def _of_pinv(b: Adjoint, g: Array, y: Array, a: Any, rcond: Any = None, *, rtol: Any = None) -> None:
    b.add(a, _through_pinv(g, y, b.array(a, y.dtype)))


@derivative(np.linalg.lstsq)
def _of_lstsq(b: Adjoint, gs: list[Any], ys: list[Any], a: Any, right: Any, rcond: Any = None) -> None:
    x, columns = b.array(a, ys[0].dtype), b.array(right, ys[0].dtype)
    as_matrix = (lambda v: v.expand(-1)) if columns.ndim == 1 else (lambda v: v)
    g, solution, columns = map(as_matrix, (_or_zeros(b, gs[:1], ys[:1])[0], ys[0], columns))
    inverse = b.apply(OPS["linalg.pinv"], x, rtol=None if rcond is None else b.map(np.maximum, rcond, 0))
    residual, of_right = columns - x @ solution, inverse.adjoint() @ g
    of_a = residual @ (inverse @ of_right).adjoint() - of_right @ solution.adjoint()
    of_a = of_a + (inverse.adjoint() @ solution) @ (g - inverse @ (x @ g)).adjoint()
    if gs[1] is not None:  # It is empty unless the matrix is tall and of full rank.
        count = columns.shape[1]
        weights = b.concatenate([gs[1], b.full((count,), 0, gs[1].dtype)], 0).slice(0, 0, count)
        of_right, of_a = of_right + (pull := residual * weights * 2), of_a - pull @ solution.adjoint()
    if gs[3] is not None:
        _of_svd(b, gs[3], ys[3], a)
    b.add(a, of_a)
    b.add(right, of_right.reshape(*b.array(right).shape))


@derivative(np.linalg.matrix_power)
def _of_matrix_power(b: Adjoint, g: Array, y: Array, a: Any, n: Any) -> None:
    """The power of a block matrix has the derivative in its corner."""
    x = b.array(a, y.dtype).adjoint()
    size, zeros = x.shape[-1], b.full(x.shape, 0, x.dtype)
    blocks = b.concatenate([b.concatenate([x, g], -1), b.concatenate([zeros, x], -1)], -2)
    power = b.library_call("linalg.matrix_power", (blocks, n), blocks.shape, x.dtype)
    b.add(a, power.slice(-2, 0, size).slice(-1, size, size))
