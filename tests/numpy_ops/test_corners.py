"""Unusual calls. Each may take any tier and any number of graphs, but must do what NumPy does."""

import numpy as np
import pytest

import symtrace as st
from tests.numpy_ops.harness import assert_same, check, function_of, outcome

CORNERS = """
    np.sum(z, 0); np.max(g, -1); np.argmax(z, 0); np.cumsum(z, 0); np.sort(z); np.argsort(z)
    np.squeeze(z, 0); np.sum([v, w], 0); np.sum([]); np.mean([k, f]); np.sum(a, ()); np.sum(a, [0])
    np.sum(a, True); np.sum(a, 1.0); a.sum(out=z); a.argmax(out=np.zeros((), int)); np.take(v, 0, out=z)
    np.dot(v, w, out=z); np.var(a, 0, mean=a.mean(0, keepdims=True))
    np.max(a, initial=None); np.std(a, ddof=k); np.sum(a, keepdims=k); np.add(a, 1, out=(b,))
    np.sum(a, 0, out=(u,)); a.any(0, None, None, True); a.any(0, None, True); a.all(1, bool)
    g.all(None, None); a.all(dtype=bool); a.any(0, float); a.any(0, None, v); a.all(None, None, z)
    np.add(a, 1, out=None); np.add(1, 2, z); np.add(z, z, out=...); np.frexp(a, b, None); np.add(v, [1])
    np.add(k, f); np.add(a, 1, dtype="f"); np.add(a, u, casting="no"); np.add(a, 1, where=[True]); a + 300
    a - 2**70; a * (k * 200); +v < 2**70; a == None; g ** -1; g ** k; mask ** k; a ** z; 2 ** a; a ** f
    np.clip(a, None, None); np.clip(a, -300, 300); np.clip(f, 0, v); np.clip(a, k, 1, b)
    np.clip(a, [0], [1]); np.round(a, k); np.round(a, -1); np.round(f); np.round(g); a.round(1, b)
    np.where(k, a, 300); np.where(z); np.array([[], v[:0]]); np.array([g, k, True]); np.array([v, u])
    np.array(a, copy=False, order="F"); np.array([np.int8(1), np.uint8(k > 0), np.float16(f)]); np.asarray(g)
    np.ascontiguousarray(z); np.array(g, ndmin=2); np.full(2, [k, f]); np.full((), k)
    np.full(3, 300, "int8"); np.full(3, f, int); np.full_like(a, u); np.zeros(()); np.full_like(g, 1)
    np.zeros_like(f); np.ones(i); np.zeros(True); np.zeros(k, order="F"); np.empty_like(prototype=a[:0])
    np.arange(g); np.arange(k, 0, -1); np.arange(0, 5, k); np.arange(stop=k); np.arange(1, 5, 1, float)
    np.arange(z); np.arange(k, dtype="int8"); np.arange(0.0, k); np.arange(k > 1); np.arange(start=1, stop=k)
    np.arange(f, step=f); np.linspace(0, 1, g); np.linspace(g, 1, k); np.linspace(0, k, 3, dtype=int)
    np.logspace(0, 1, 3, base=v); np.eye(k); np.eye(2, k=k); np.eye(f); np.tri(k); np.tri(2, f)
    np.identity(k, int); np.triu(z); np.triu([v, w], f); np.hanning(k); np.hanning(f); np.hamming(g)
    np.indices(()); np.indices((k,)); np.indices(np.array(a.shape)); np.meshgrid(); np.meshgrid(v)
    np.meshgrid(f, [1, 2]); np.meshgrid(v, u, indexing="x"); np.ix_(keep, i); np.ix_([]); np.mgrid[k:0, 0:2]
    np.ogrid[k:0, 0:2]; np.mgrid[0 : 1 : k * 1j]; np.mgrid[0:1:1j, 0:k]; np.mgrid[0:g]; np.mgrid[0:3:k]
    np.r_[k]; np.r_[()]; np.r_["0,2", v, w]; np.r_[v, f, g]; np.r_[:k]; np.c_[a, b]; np.c_[k, f]; np.c_[t, t]
    np.c_[t, a]; np.r_[0 : 1 : k * 1j, v]; np.r_[z, z]; np.r_[v, 1j]; np.r_[v, k * 200]; a.reshape(-2, 1)
    a.reshape([k, -1]); a.reshape(np.array(a.shape)); z.reshape(1, 1); g.reshape(())
    a.reshape(-1, order="A"); a.ravel("K"); np.reshape(a, -1, copy=False); np.reshape(a, -1, copy=1)
    g.reshape(1); g.T; np.transpose([v, w]); a.transpose(()); a.swapaxes(0, 0); np.moveaxis(t, (0, 1), 0)
    np.expand_dims(g, 0); np.flip(z); np.flip(a, ()); np.rot90(a, f); np.rot90(a, axes=(0, 0))
    np.rollaxis(a, 0, 5); np.broadcast_to(f, k); np.squeeze(a, ()); np.broadcast_arrays()
    np.broadcast_arrays(a, a); np.broadcast_arrays(g); np.atleast_2d(); np.atleast_1d([k], g)
    np.concatenate([]); np.concatenate([z, z]); np.concatenate([a, b], out=np.vstack([a, b]))
    a[:, ()]; np.concatenate([v, []]); np.concatenate([v, f], None); np.concatenate([v, w], dtype=int)
    np.concatenate(a); np.stack(a); np.stack([f, g]); np.hstack(a); np.vstack(t); np.hstack([])
    np.hstack([a, v]); np.vstack([v, w], dtype="f"); np.dstack([z, f]); np.column_stack([z, f])
    np.column_stack([t, t]); np.append(z, z); np.append([], v); np.append(a, 300); np.block([[a, b]])
    np.split(v, i); np.split(v, k); np.array_split(v, 9); np.split(v, [-1, 1]); np.split(v, 2.0)
    np.array_split(a, g, 1); np.tile(z, k); np.tile(a, ()); np.tile(a, 1); np.tile(v, np.array([2, 1]))
    np.tile(f, 2); np.tile(v, f); np.tile(v, True); np.repeat(z, 2); np.repeat(f, k); np.repeat(v, [k])
    np.repeat(v, []); np.repeat(v, f); np.repeat(v, range(4)); np.repeat(v, np.int8(2)); np.repeat(v, keep)
    np.repeat(z, 2, 0); np.resize(v, k); np.resize(v, ()); np.resize(z, (k, 2)); np.roll(z, 1); np.roll(a, 0)
    np.roll(a, (1, 2)); np.roll(a, i[:1], 0); np.roll(a, 1, ()); np.roll([1, 2], k); np.pad(z, 1)
    np.pad(a, 0); np.pad(a, [1]); np.pad(a, [[1, 2]]); np.pad(a, np.array([[1, 2], [3, k]])); np.pad(a, f)
    np.pad(v, [[1], [2]]); np.pad(t, [[1], [2]]); np.pad(a, (1, 2, 3)); np.pad(a, {0: k})
    np.pad(a, 1, "mean", stat_length=k); np.pad(a, 1, constant_values=((0, 1), (2, f))); np.pad(a, 2, "wrap")
    np.pad(a, []); np.pad(a, True); np.pad(a, i[:2]); np.diag(t); np.diag(z); np.diag([v, w]); np.diagonal(v)
    a.diagonal(0, 1, 1); np.trace(v); a.trace(9); np.vander(a); np.take(a, []); np.take(a, mask)
    np.take(z, 0); np.take(v, range(k)); np.take([1, 2], k); np.take(v, f); np.take(v, True)
    np.take(a, k, 0, mode="clip"); np.take(a, [k], 1, b[:, :1]); np.take_along_axis(v, np.argsort(v), 0)
    np.choose(i[:1] * 0, a); np.select([], []); np.select([k > 1], [f]); np.select([keep], [300])
    np.select([v], [v]); np.compress([1], a); np.put(a=v, ind=0, v=f); np.copyto(dst=a, src=u)
    np.copyto(a, [1]); np.copyto(a, a[None]); np.copyto(f, 1); a.fill(u); np.diff(z); np.diff(z, 0)
    np.diff(a, 0, 5); np.diff(a, 9); np.diff([1, k]); np.diff(a, -1); np.diff(v, prepend=[1, 2])
    np.gradient(z); np.gradient(a, axis=()); np.gradient(a, 1, 2); np.gradient(v, edge_order=k)
    np.trapezoid(a, b); np.trapezoid(v, a); np.trapezoid(a, v[:2]); np.trapezoid(v[:1], u)
    np.trapezoid(a, dx=u); np.unwrap(z); np.median(z); np.median([k, f]); np.median(a, ())
    np.percentile(a, k); np.quantile(a, k); np.quantile(a, [[0, 1]], 0); np.quantile(a, f, method="lower")
    np.percentile(a, 50, (0, 1), keepdims=True); np.percentile(a, 50, None, None, True)
    np.quantile(a * np.nan, np.float64(f)); np.nanquantile(a * np.nan, [f], 0); np.nanmedian(a * np.nan, 0)
    np.median(a * np.nan); np.quantile(a * np.nan, f); np.nanpercentile(a * np.nan, f); np.nanmax(a * np.nan)
    np.nanargmax(a * np.nan); np.nanstd(z); np.average(a, weights=b * b); np.average(a, weights=u)
    np.average(z, returned=True); np.average(v, 0, u); np.ptp(z); np.ptp([k, 1]); np.cov(z); np.cov(a, v)
    np.cov(a, u); np.cov(a[:1], rowvar=False); np.cov(a, a, False); np.cov(v, a[:0].T[:0]); np.cov(a, ddof=k)
    np.count_nonzero(z); np.count_nonzero(a, ()); np.count_nonzero([k]); np.nonzero(z); np.argwhere(z)
    np.flatnonzero(g); np.unique(z, return_inverse=True); np.unique([]); np.unique(a, True, True, True, 1)
    np.unique([k, k]); np.bincount([]); np.bincount(keep); np.bincount(i, minlength=k); np.histogram(v, [0])
    np.histogram(v, 3, (0, f), True); np.histogram(v, np.sort(w)); np.histogram(v, g); np.delete(v, k)
    np.delete(v, [k]); np.delete(z, 0); np.delete(v, []); np.delete(a, np.array(0), 1); np.delete(v, True)
    np.insert(v, k, f); np.insert(a, 0, 1, 0); np.insert(v, 0, []); np.insert(v, slice(0, 2), 1)
    np.insert(v, [], 1); np.partition(v, k); np.partition(v, []); np.searchsorted([1, 2], k)
    np.digitize(f, [0]); np.digitize(v, []); np.isin(f, v); np.interp(z, [0, 1], [1j, 2])
    np.interp(v, [], []); np.isin(v, []); np.lexsort(a); np.lexsort([]); np.lexsort(v); np.lexsort(t, 0)
    np.unravel_index(k, a.shape); np.unravel_index(i, ()); np.polyval(v, f); np.polyval(v, g)
    np.polyval([], v); np.polyval(a, u); np.dot(t, t[0].T); np.dot(k, f); np.dot(v, 300); np.inner(z, z)
    np.outer(a, f); np.outer(v, u, a); np.vdot(a, c); np.kron(z, g); np.kron(f, a); np.kron(t, v)
    np.kron(k, k); np.tensordot(a, b, ()); np.tensordot(a, b, (0, 0)); np.tensordot(a, b, -1); z @ v
    np.tensordot(z, z, 0); np.tensordot(a, b, k); np.cross(v[:2], w[:2]); np.cross(t, t[0])
    np.convolve(f, v); np.correlate(f, v); np.vecdot(a, b, axis=0); np.vecdot(a, b, keepdims=True)
    np.vecdot(a, b, v); np.matmul(a, c, s); np.matmul(a, c, dtype="f"); np.einsum("", z); np.einsum("->", f)
    np.einsum(",i", f, v); np.einsum("i,i", v[:1], w); np.einsum("i->", v); np.einsum("i", v)
    np.einsum("ij->", a, out=z); np.einsum("i,j", v, u, out=a); np.einsum("...", t); np.einsum("i...->i", t)
    np.einsum("aB", a); np.einsum("i,i", v, w, optimize=True); np.einsum("ij,->ji", a, z, optimize=True)
    np.einsum("i,i", v, w, dtype=complex); np.einsum("ij,j", a, u[:1], optimize=True)
    np.einsum("ij,kl->ij", a, b[:1, :1], optimize=True); np.einsum(a, [..., 30]); np.linalg.norm(z)
    np.linalg.norm(a, "nuc"); np.linalg.norm(v, k); np.linalg.norm(t, 2); np.linalg.norm(v, np.inf)
    np.linalg.norm([k, f]); np.linalg.norm(t, axis=(2, 0), keepdims=True); np.linalg.vector_norm(z)
    np.linalg.matrix_rank(v); np.linalg.matrix_rank(a, f); np.linalg.solve(s, z)
    np.linalg.solve(s[None], t.transpose(2, 0, 1)); np.linalg.inv(s * 0); np.linalg.eig(s)
    np.linalg.cond(a, 1); np.linalg.svd(s, hermitian=True); np.linalg.pinv(t, f); np.linalg.lstsq(a, b)
    np.linalg.matrix_power(s, 0); np.linalg.multi_dot([v, w]); np.linalg.multi_dot([a])
    np.linalg.multi_dot([v, a, u]); np.linalg.multi_dot(np.stack([s, s])); np.linalg.qr(a, "x")
    np.fft.fft(z); np.fft.fftn(z); np.fft.fftn(a, axes=()); np.fft.fftn(a, (3,))
    np.fft.fftn(a, (-1, 2), (0, 1)); np.fft.fft2(v); np.fft.fftn(a, axes=(0, 0)); np.fft.fft(a, out=a + 0j)
    np.fft.fftshift(z); np.fft.fftfreq(k); np.fft.fftfreq(f); np.nan_to_num(z); np.nan_to_num(g, False)
    np.nan_to_num([f]); np.nan_to_num(a * np.nan, nan=u); np.nan_to_num(a, False, f); np.isclose(f, g)
    np.isclose(v, w, u); np.allclose(k, f); np.array_equal(v, None); np.angle(f, True); np.i0(z); np.sinc(k)
    np.fix(z); np.real([f]); np.imag(k); np.real(g * 1j); np.conj(a); a.conj(); np.isposinf(a, mask)
    np.isreal(f); np.iscomplex(z); np.add.reduce(z); np.add.reduce([k, f]); np.add.reduce(a, None)
    np.add.reduce(a, 0, None, u); np.maximum.reduce(a, 0, "f"); np.add.reduce(a, initial=k)
    np.subtract.reduce(a, None); np.add.outer(f, g); np.add.outer(v, u, out=a); np.negative.at(v, i)
    np.add.accumulate(z); np.add.reduceat(a, [0], 1); np.add.at(a, (i, 0), f); np.add.at(v, keep, 1)
    np.logical_or.reduce(a, dtype=int); np.lib.stride_tricks.sliding_window_view(z, ())
    np.lib.stride_tricks.sliding_window_view(v, (2, k), (0, 0))
    np.lib.stride_tricks.sliding_window_view([1, 2], k); np.lib.stride_tricks.as_strided(a)
    np.from_dlpack(g); np.size(a, 1); np.shape([v, w]); np.ndim(f); np.isscalar(g); np.result_type(a, k)
    np.broadcast_shapes(a.shape, k); np.can_cast(a, "f"); np.min_scalar_type(k * 200); np.prod(a.shape)
    np.prod([k]); np.ceil(f); np.int64(k); np.float32([f]); np.int8(k * 100); np.bool_(a)
    s.__imatmul__(s[0]); s[0].__imatmul__(s[1]); (s.T + s * 2).ravel(b"K")
    np.arange(np.int8(k - 100), np.int8(100)); np.array(a, None, "C") + 1; np.asarray(a, ndmin=3).shape
    np.add(a, 1, ...); np.add.reduce(a, 0, None, ...); np.sum(a, None, None, ...); np.array(a, copy="always")
    np.asarray(a, copy=""); np.diff([k, f], 0); np.diff(a, k - 2); np.diff(z, n=0)
    np.var(a + 1j * b, 1, "float32") * 2; np.add.reduce(a[:, : k - 2], 1, initial=None) * 2
    np.add.reduce(a[:, :0], 1, initial=None) * 2; np.std(a, 1, ddof=f * np.nan) * 2
"""


@pytest.mark.parametrize(
    "line", [line.strip() for row in CORNERS.splitlines() for line in row.split(";") if line.strip()]
)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_an_unusual_call_does_what_numpy_does(line, dtype):
    check(line, dtype, backends=("numpy", "native") if dtype == "float32" else ("numpy",))


@pytest.mark.parametrize("make", ["np.arange({}, {}, {})", "np.mgrid[{}:{}:{}]", "np.r_[{}:{}:{}]"])
@pytest.mark.parametrize(
    "bounds", [(0, 2**60 + 1, 2**59), (0.0, 1e-300, 1e300), (0.0, 1.0, np.inf), (0.0, np.inf, 1.0)]
)
def test_a_range_is_as_long_as_floating_point_division_makes_it(make, bounds):
    function, _ = function_of(f"x = {make.format('k', 'f', 'g')}; x + 1, len(x)")
    jitted = st.jit(function, fallback=False)
    jitted(*(type(bound)(usual) for bound, usual in zip(bounds, (0, 6, 2), strict=True)))
    assert_same(outcome(jitted, *bounds), outcome(function, *bounds))
