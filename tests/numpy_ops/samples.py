"""Calls of every op that has a rule, one a line, in the notation of `harness.py`."""

import numpy as np


def _lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def _each(names, *forms):
    return [form.replace("F", name) for name in names.split() for form in forms]


UFUNCS = [
    f"np.{name}({', '.join('au'[: ufunc.nin])})"
    for name, ufunc in vars(np).items()
    if isinstance(ufunc, np.ufunc) and ufunc.signature is None and name == ufunc.__name__ != "isnat"
]

# One graph serves every size that NumPy accepts, and its shapes are formulas.
SYMBOLIC = [
    *_each("+ - * / // % & | ^ << >> == != < <= > >=", "a F u"),
    *_each("- + ~ abs", "F(a)"),
    *_each("sum prod mean var std max min amax amin any all argmax argmin", "np.F(t, 1, keepdims=True)"),
    *_each("sum mean std max any argmin", "a.F()", "a.F(axis=-2)"),
    *_each("nansum nanprod nanmean nanvar nanstd nanmax nanmin nanargmax nanargmin ptp", "np.F(t, axis=1)"),
    *_each("median nanmedian count_nonzero average", "np.F(a)", "np.F(t, axis=(0, 2), keepdims=True)"),
    *_each("cumsum cumprod nancumsum nancumprod sort argsort", "np.F(a, None)"),
    *_each("cumsum sort argsort cumulative_sum cumulative_prod", "np.F(a, axis=0)"),
    *_each("zeros ones", "np.F((len(a), 2), a.dtype)", "np.F_like(a, shape=len(a))"),
    *_each("array asarray asanyarray ascontiguousarray asfortranarray copy", "np.F(a)", "np.F([v, w])"),
    *_each("atleast_1d atleast_2d atleast_3d", "np.F(z, v, a, f)"),
    *_each("transpose matrix_transpose linalg.matrix_transpose ravel flip fliplr flipud rot90", "np.F(t)"),
    *_each("hstack vstack dstack column_stack stack concatenate", "np.F([a, b])", "np.F((v, w, v))"),
    *_each("triu tril diag diagflat", "np.F(a, k)", "np.F(v, -k)"),
    *_each("hanning hamming blackman bartlett identity", "np.F(len(v))"),
    *_each("real imag angle sinc i0 fix isreal iscomplex isposinf isneginf nan_to_num", "np.F(a)", "np.F(g)"),
    *_each("round around unwrap fft.fftshift fft.ifftshift from_dlpack", "np.F(a)"),
    *_each("isclose allclose array_equal array_equiv kron vecdot linalg.vecdot", "np.F(a, u)"),
    *_each("dot matmul linalg.matmul", "np.F(a, c)", "np.F(a, u)", "np.F(v, w)"),
    *_each("inner vdot tensordot linalg.tensordot", "np.F(a, b)"),
    *_each("outer linalg.outer add.outer divmod.outer convolve correlate meshgrid", "np.F(v, u)"),
    *_each("add maximum logical_or subtract", "np.F.reduce(a)", "np.F.accumulate(a, 1)"),
    *_each("multiply minimum logical_and", "np.F.reduce(t, (0, 2), keepdims=True)"),
    *_each("inv cholesky det slogdet eigh eigvalsh", "np.linalg.F(s)", "np.linalg.F(np.stack([s, s]))"),
    *_each("norm vector_norm matrix_norm qr svd svdvals matrix_rank diagonal trace", "np.linalg.F(a)"),
    *_each("fft ifft rfft irfft hfft ihfft", "np.fft.F(a)", "np.fft.F(a.T, k + 1, 0)"),
    *_each(
        "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn", "np.fft.F(t)", "np.fft.F(t, (k + 1, 3), (2, 1))"
    ),
    *_each("percentile quantile", "np.F(a, f, axis=0)", "np.F(t, [0.1, 0.5], 1, keepdims=True)"),
    *_each("mgrid ogrid", "np.F[: len(a), 1 : k + 2]", "np.F[0 : len(a) : 2]", "np.F[0:1:5j, 0:f:0.1]"),
    *(_each("matvec", "np.F(a, u)") + _each("vecmat", "np.F(v, a)") if hasattr(np, "matvec") else []),
    *_lines("""
        a ** 2, a ** 0.5
        a @ c, v @ a, t.transpose(2, 0, 1) @ u
        a + f, k * a, g - a, g + g, z * z
        np.add(a, u, out=b)
        np.add(a, 1, b, where=mask)
        a += u; a
        a **= 2; a
        x = np.stack([v, w], 1); x += [1, 2]; x
        np.divmod(a, 2, b, a)
        np.modf(a, out=(b, a))
        np.where(mask, a, u), np.where(keep, f, 0)
        np.clip(a, 0, u), a.clip(max=1), np.clip(a, min=f)
        a.astype("float32"), a.astype(a.dtype, copy=False), np.astype(g, "int8")
        a.copy(), a.flatten("F"), np.float32(a), np.float64(f), np.int64(k)
        a.sum(0, where=mask), a.max(1, initial=0), a.var(0, ddof=1), z.sum(), g.max()
        a.sum(1, out=v)
        np.cumsum(a, 0, None, b)
        np.dot(a, 2), np.dot(g, z), np.inner(a, f)
        np.add.reduce(a, 1, where=mask), np.add.reduceat(v, i)
        np.add.at(v, i, 1); v
        np.empty((len(a), 2)).shape, np.empty_like(a).dtype
        np.full(a.shape, f), np.full((2, len(u)), u), np.full_like(a, 3)
        np.arange(len(v)), np.arange(k, len(v), step=2), np.arange(0, f, 0.1), np.arange(len(v), 0, -3)
        np.eye(len(v), len(u), k), np.tri(len(v), len(u), k)
        np.array([v, w]), np.array([k, f]), np.array(a.shape), np.array(v, ndmin=3)
        np.linspace(0, f, len(v)), np.linspace(v, w, 3, axis=-1), np.logspace(0, 1, len(v))
        np.geomspace(1, 2, len(v)), np.kaiser(len(v), f), np.vander(v, 3), np.vander(v)
        np.indices(a.shape), np.indices((2, len(v)), sparse=True), np.ix_(i, i)
        np.meshgrid(v, u, i, indexing="ij"), np.meshgrid(v, u, sparse=True), np.meshgrid(a, u, copy=False)
        np.r_[v, 0, 1 : len(u), [1, 2]], np.r_[a, b], np.r_[0:1:4j]
        np.c_[v, a], np.c_[v], np.c_[0 : len(v), v]
        a.reshape(-1), a.reshape(a.shape[::-1]), np.reshape(t, (len(t), t.shape[1] * t.shape[2]), copy=True)
        t.swapaxes(0, -1), np.moveaxis(t, [0, 1], [-1, 0]), np.rollaxis(t, 2), np.rollaxis(t, 0, 3)
        np.expand_dims(a, (0, -1)), a[None].squeeze(0), np.flip(t, (0, 2))
        np.rot90(t, 2), np.rot90(t, 3, (2, 0)), np.rot90(a, 4)
        np.broadcast_to(u, (2, *a.shape)), np.broadcast_arrays(v[:, None], u, f)
        np.concatenate([a, c.T], 1), np.concatenate([a, v], None), np.stack([a, b], -1)
        np.append(a, f), np.append(a, b, 0), np.hstack([v, 1]), np.column_stack([v, a])
        np.array_split(v, 3), np.split(a, [1, len(v)], 1)
        np.tile(a, 2), np.tile(v, (len(u), 1, 2))
        np.repeat(a, len(v), 1), a.repeat(2), np.repeat(np.stack([v, w]), [1, 300], 0)
        np.resize(v, (2, len(u))), np.roll(a, k), np.roll(t, (k, -1), (0, 2))
        np.pad(a, k), np.pad(a, ((0, k), (len(a), 1)), constant_values=3)
        np.pad(v, (k, 1), "edge"), np.pad(a, [[1], [2]], "reflect")
        a.diagonal(k), t.diagonal(-1, 2, 0), a.trace(k), np.trace(t, 0, 1, 2)
        np.lib.stride_tricks.sliding_window_view(a, (k, 1))
        np.lib.stride_tricks.sliding_window_view(a, 2, -1, writeable=True)
        a[1:, ::-1], a[..., None], a[i], v[-1]
        a[::2] = u; a
        a[mask] = f; a
        a.fill(1); g.fill(0); a
        np.copyto(a, u, where=mask); a
        z.item(), (a * 1j).real, (a * 1j).imag, np.count_nonzero([v, w], 0)
        v.take(i), a.take(i, 0), np.take(a, [[0, 5]], mode="wrap"), np.take(a, -1, axis=1)
        np.take_along_axis(a, ij, 1), np.take_along_axis(v, i, None)
        np.put_along_axis(a, ij[:, :1], 1, 1); a
        v.put(i, 1); np.putmask(a, mask, b); np.place(b, mask, [0, 1]); np.fill_diagonal(s, 1); a
        np.select([mask, a > 0], [a, u], g), np.choose(mask, [a, u])
        np.diff(a), np.diff(a, 2, 0), np.diff(v, 0)
        np.ediff1d(v), np.ediff1d(a, to_end=u, to_begin=z)
        np.diff(a, k + 2), np.diff(a, prepend=0, append=b)
        np.gradient(a), np.gradient(t, f, axis=1), np.gradient(v, np.arange(len(v)), edge_order=2)
        np.cumulative_sum(v, include_initial=True), np.trapezoid(a, u), np.trapezoid(v, dx=f)
        np.average(a, 1, u * u + 1, returned=True)
        np.median(a, 0, overwrite_input=True)
        np.nan_to_num(a, copy=False)
        np.cov(v), np.cov(v, w), np.corrcoef(v, w)
        np.partition(a, 3), np.argpartition(v, (0, k))
        a.sort(0); v.partition(0); a
        np.searchsorted(np.sort(v), a), np.searchsorted(v, f, sorter=np.argsort(v))
        np.digitize(a, [-1, 0, 1]), np.isin(a, v), np.isin(v, [1, 2, 3], invert=True), np.lexsort((v, w))
        np.interp(a, np.sort(v), w), np.interp(f, [0, 1], [2, 3])
        np.unravel_index(i, (len(v), 2)), np.polyval([1, 2, 3], a)
        np.tensordot(t, a, ([1, 0], [1, 0])), np.tensordot(v, u, 0), np.tensordot(a, c, 1)
        np.einsum("ij,jk->ik", a, c), np.einsum("ba", a), np.einsum("ii->i", s), np.einsum("ii", s)
        np.einsum("i...,i", t, v), np.einsum(a, [0, 1], u, [1], [0]), np.einsum("...j, j -> j...", a, u)
        np.einsum("ij,jk,kl->il", a, c, b, optimize=True)
        np.cross(t[..., :1].repeat(3, 2), [1, 2, 3], axisc=0)
        np.linalg.cross(np.tile(v[:, None], 3), np.ones(3))
        np.convolve(v, u, "same"), np.convolve(v, u, "valid"), np.correlate(v, [1, 2], "full")
        np.linalg.solve(s, v), np.linalg.solve(s, a), np.linalg.matrix_power(s, 1)
        np.linalg.norm(t, axis=-1), np.linalg.norm(a, 2, 0, True), np.linalg.norm(v, axis=0)
        np.linalg.norm(t, 1, 1, True), np.linalg.vector_norm(t, axis=(0, 1))
        np.linalg.qr(t, "complete"), np.linalg.qr(a, "r"), np.linalg.qr(a, "raw")
        np.linalg.svd(t, False), np.linalg.svd(a, compute_uv=False)
        np.linalg.pinv(a), np.linalg.cond(s), np.linalg.multi_dot([v, a, c])
        np.fft.fftfreq(len(v), f), np.fft.rfftfreq(len(v))
        np.histogram(v, k + 2), np.histogram(a, [0, 1, 2], weights=b)
        x = np.arange(len(v) + 2); np.histogram(v, x), x
        np.delete(a, 0, 1), np.insert(v, 0, 1)
    """),
]

# Shapes are formulas too, but NumPy treats some sizes or numbers in a way of their own.
GUARDED = _lines("""
    a.squeeze()
    np.rot90(a, k)
    np.diff(a, k)
    np.cov(a), np.cov(a, rowvar=False), np.corrcoef(a, b)
    np.nanpercentile(a, 30, 0), np.nanquantile(a, [0.1, f], 1)
    np.linspace(0, 1, len(v), retstep=True)
    np.linalg.matrix_power(s, k)
    np.concatenate(t, 1)
    np.split(u, 2), np.hsplit(a, 2), np.vsplit(a, [1]), np.dsplit(t, 1), np.unstack(a)
    a ** k, a ** g
    a ** -1
    np.lib.stride_tricks.as_strided(v, (len(v) // 2, 2), (v.strides[0],) * 2, writeable=False)
""")

# Only the backends that compute on NumPy's own arrays run these.
RAW_MEMORY = ["np.frombuffer(v.copy(), np.uint8)"]

# Some size is known only at run time, but tracing needs no data.
RUN_TIME = [
    *_each("nonzero flatnonzero argwhere where unique", "np.F(a)"),
    *_each("unique_values unique_counts unique_inverse unique_all", "np.F(a)"),
    *_each("union1d intersect1d setdiff1d setxor1d", "np.F(v, u)"),
    *_each("triu_indices tril_indices", "np.F(len(v), k, len(u))"),
    *_lines("""
        a[mask], a[keep, 1:]
        np.unique(a, True, True, True), np.unique(a, return_inverse=True, axis=0)
        np.compress(keep, a, 0), np.extract(mask, a), np.repeat(i, i)
        np.bincount(i, minlength=len(v)), np.bincount(ij.ravel(), a.ravel())
        np.histogram(v, "sturges")
        np.delete(a, i, 0), np.delete(v, slice(1, None, 2)), np.delete(v, keep)
        np.insert(a, [0, 0], 1, 1), np.insert(a, 0, u, 0)
        np.linalg.lstsq(a, v)
    """),
]

# NumPy rejects these, and a trace finds that out with no data.
REJECTED = _lines("""
    a + c
    a @ b
    np.add(a, u, out=u)
    a.sum(2)
    a.sum(where=keep)
    a.std(correction=1)
    a.reshape(5, -1)
    a.transpose(0, 0)
    a[:0].max(0)
    np.nanmax(a[:0])
    np.cumsum(a, 2)
    np.sort(a, 3)
    np.median(a, 2)
    np.vstack([a, c])
    np.stack([a, c])
    np.append(a, v, 0)
    np.split(a, 3)
    np.fliplr(v)
    np.rot90(v)
    np.pad(a, -k)
    np.repeat(v, [1, 2])
    np.broadcast_arrays(v, u)
    np.lib.stride_tricks.sliding_window_view(v, 9)
    np.take(a, i, 2)
    np.take_along_axis(a, i, 0)
    np.take_along_axis(c, ij, 0)
    np.diff(a, prepend=c)
    np.gradient(v[:1])
    np.average(a, 0, u)
    np.cov(v, u)
    np.interp(f, v, u)
    np.bincount(i, v)
    np.isclose(v, u)
    np.dot(a, b)
    np.inner(a, c)
    np.vdot(v, u)
    np.vecdot(v, u)
    np.tensordot(a, c)
    np.einsum("ij,ij", a, c)
    np.einsum("ii", a)
    np.einsum("ijk", a)
    np.convolve(v, u[:0])
    np.linalg.inv(a)
    np.linalg.det(v)
    np.linalg.solve(s, u)
    np.linalg.lstsq(a, u)
    np.linalg.outer(a, v)
    np.fft.fft(a, 0)
    np.fft.irfft(a[:, :1])
    np.linspace(0, 1, -k)
    np.zeros(-k)
    np.r_[a, c]
    a[4]
    a[0, 0, 0]
    a[f]
    a[:, keep]
    np.sin(a, dtype=int)
    ~a
""")
