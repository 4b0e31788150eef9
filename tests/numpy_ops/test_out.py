"""Whatever a function does with `out=`, a replay does too. Not every one fills it and returns it."""

import pytest

from tests.numpy_ops.harness import TRACED_AT, check

CALLS = """
    np.fft.fft(a, OUT); np.fft.ifft(a, OUT); np.fft.rfft(a, OUT); np.fft.irfft(a, OUT); np.fft.hfft(a, OUT)
    np.fft.ihfft(a, OUT); np.fft.fft2(a, OUT); np.fft.ifft2(a, OUT); np.fft.rfft2(a, OUT)
    np.fft.irfft2(a, OUT); np.fft.fftn(a, OUT); np.fft.ifftn(a, OUT); np.fft.rfftn(a, OUT)
    np.fft.irfftn(a, OUT); np.fft.fftn(a, axes=(), OUT); np.linalg.multi_dot([a, c, s], OUT)
    np.linalg.multi_dot([v, a, c], out=w[None]); np.dot(a, c, OUT); np.dot(a, 2, OUT); np.matmul(a, c, OUT)
    np.vecdot(a, b, OUT); np.outer(v, u, OUT); np.add.outer(v, u, OUT); np.trace(t, OUT)
    np.einsum("ij->ji", a, OUT); np.einsum("ij,jk", a, c, optimize=True, OUT); np.round(ij, OUT)
    np.round(a, 1, OUT); np.fix(a, OUT); np.isposinf(a, OUT); np.clip(a, None, None, OUT)
    np.mean(a, 1, OUT); np.std(a, 1, OUT); np.ptp(a, 1, OUT); np.argmax(a, 1, OUT); np.any(a, 1, OUT)
    np.nanmax(a, 1, OUT); np.nanmean(a, 1, OUT); np.nanstd(a, 1, OUT); np.nanargmax(a, 1, OUT)
    np.median(a, 1, keepdims=True, OUT); np.nanmedian(a, 1, OUT); np.nanmedian(a, keepdims=True, OUT)
    np.quantile(a, f, 1, OUT); np.quantile(a, f, 1, method="lower", OUT); np.nanquantile(a, f, 1, OUT)
    np.nanquantile(v, [0, 1], OUT); np.cumsum(a, OUT); np.cumulative_sum(v, include_initial=True, OUT)
    np.add.accumulate(a, OUT); np.add.reduceat(v, i, OUT); np.take(v, i, OUT); np.compress(keep, v, OUT)
    np.choose(mask, [a, b], OUT); np.concatenate([a, b], OUT); np.stack([a, b], OUT)
"""


@pytest.mark.parametrize(
    "call", [call.strip() for row in CALLS.strip().splitlines() for call in row.split(";")]
)
def test_the_result_and_out_are_as_numpy_leaves_them(call):
    like = call.replace(", OUT", "")
    line = f"x = np.zeros_like({like}, order='C'); {call.replace('OUT', 'out=x')}, x"
    assert check(line, sizes=[TRACED_AT], backends=["numpy"])
