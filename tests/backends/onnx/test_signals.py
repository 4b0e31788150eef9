"""FFTs, complex intermediates, partitions and strided windows."""

import numpy as np
import pytest
import scipy.fft
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import symtrace as st
from tests.backends.onnx.support import exported

RNG = np.random.default_rng(0)
ERROR_FOR_EACH_POINT = 1e-15  # of onnxruntime's DFT, where the length is no power of two
NAMES = {"np": np, "scipy": scipy, "as_strided": as_strided, "windows": sliding_window_view, "st": st}


def function_of(line):
    """Of real arrays `x` and `y`, with `z` made of them. It gives the two parts of its result."""
    *steps, last = line.split("; ")
    body = "; ".join(["z = x + 1j * y", *steps, f"r = {last}", "return np.real(r), np.imag(r)"])
    exec(f"def f(x, y, n, a): {body}", names := dict(NAMES))
    return names["f"]


def check(line, dtype="f8", shapes=((3, 8), (5, 7), (4, 50)), tolerance=None):
    function = function_of(line)
    calls = [(*RNG.normal(size=(2, *shape)).astype(dtype), shape[-1] // 2 + 3, 0.7) for shape in shapes]
    model = exported(function, *calls[0])
    for args in calls:
        for got, want in zip(model(*args).values(), function(*args), strict=True):
            scale = (tolerance or 40 * np.finfo(dtype).eps) * max(np.abs(want * 1.0).max(initial=0), 1)
            np.testing.assert_allclose(got, want, rtol=0, atol=scale, strict=True)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(
    "line",
    [
        *(f"np.fft.{name}(z)" for name in ("fft", "ifft", "irfft", "hfft", "fft2", "ifftn", "irfft2")),
        *(f"np.fft.{name}(x)" for name in ("fft", "rfft", "ihfft", "rfft2", "rfftn")),
        "np.fft.fft(z, n, 0, 'ortho')",
        "np.fft.ifft(z, n=n, norm='forward')",
        "np.fft.rfft(x, n, norm='forward')",
        "np.fft.irfft(z, n)",
        "np.fft.irfft(z, 40, axis=0)",
        "np.fft.hfft(z, n, norm='ortho')",
        "np.fft.irfftn(z, (n, 5), (1, 0))",
        "np.fft.irfftn(z, (-1, -1), (0, 1))",
        "np.fft.fft2(np.stack([z, x]), axes=None)",
        "np.fft.irfft2(np.stack([z, x]), (2, 4, 8), None)",
        "np.fft.fftshift(np.fft.fft(x[0], 1))",
        "scipy.fft.irfft(scipy.fft.rfft(x) ** 2)",
    ],
)
def test_transforms(line, dtype):
    check(line, dtype, shapes=((4, 8), (2, 16)))
    check(line, dtype, tolerance=max(50 * ERROR_FOR_EACH_POINT, 40 * np.finfo(dtype).eps))


@pytest.mark.parametrize("line", ["np.fft.fftn(z, axes=())", "np.fft.rfftn(x, axes=(0, 0))"])
def test_a_transform_along_no_axis_or_a_real_one_along_one_twice_is_refused(line):
    with pytest.raises(st.TraceError, match="not along these axes"):
        check(line)


def test_a_transform_of_no_rows_and_of_a_long_odd_length():
    check("np.fft.rfft(x)", shapes=((2, 8), (0, 8), (1, 4001)), tolerance=4001 * ERROR_FOR_EACH_POINT)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(
    "line",
    [
        "z * z.conj() - z / (z[::-1] + 3) + 2 / (y + 4j) + (-z) ** 3 + (z + 5) ** -2",
        "np.abs(z) + np.angle(z) + np.exp(z) + np.log(z) + np.sqrt(z) + np.square(z)",
        "np.exp(-2j * np.pi * a / n * np.arange(x.shape[1])) * z",
        "z @ z.T.conj() + (x @ z.T) + np.vdot(z, z) + np.einsum('ij,kj', z, z)",
        "z.sum(0) + z.mean() + z.cumsum(1)[0] + z.var()",
        "np.where(x > 0, z, 1j) + np.concatenate([z, x])[: len(x)] + np.roll(z, 2) + np.ones_like(z)",
        "z[x > 0] + z.ravel()[[0, 2]].sum() + np.stack([z, y]).T.reshape(-1)[3]",
        "w = np.zeros(x.shape, complex); w[1:] = z[:-1]; w[0, 0] = 2j; w[x > 1] = 3; w *= z; w += 1; w",
        "np.add.at(z, [0, 0], z[1]); np.pad(z, 1) * np.array([1j])",
        "(z == z[0]) | (z != 0) & np.isfinite(z) & ~np.isnan(z) & z.astype(bool)",
        "st.fori_loop(0, n, lambda i, w: st.cond(w.real.sum() > 0, lambda: w * 1j, lambda: w - z), z)",
    ],
)
def test_complex_intermediates(line, dtype):
    check(line, dtype, tolerance=400 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "line",
    [
        "windows(x, 4, axis=1)[:, ::3]",
        "f = x.ravel(); as_strided(f, (1 + (len(f) - 6) // 4, 6), (4 * f.strides[0], f.strides[0]))",
        "as_strided(x, (len(x) - 1, 2, 3), (x.strides[0], x.strides[0], 16), writeable=False)",
        "f = np.zeros(x.size + 4); f[2:-2] = x.ravel(); as_strided(f, (x.size, 5), (8, 8))",
        "as_strided(z, (2, 3), z.strides)",
        "np.sort(np.argpartition(x, 3)[:, :3]) + np.partition(x, (1, -2), axis=1)[:, -2:-1]",
        "x = x.copy(); x.partition(n - 2); x[:, n - 2]",
    ],
)
def test_windows_and_partitions(line):
    check(line)


def test_what_numpy_rejects_fails_the_run():
    for function in (lambda x: as_strided(x, (3, 4), (16, 8)) * 2, lambda x: np.argpartition(x, 7)):
        with pytest.raises(Exception, match=r"guard failed|out of bounds"):
            exported(function, np.ones(8))(np.ones(7))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: as_strided(x[::2], (2, 2), (16, 16)), "lies in memory"),
        (lambda x: np.fft.fft(x), "cannot be complex"),
        (lambda x: np.tan(x * 1j).real, "not for complex numbers"),
        (lambda x: np.sort(x * 1j).real, "not for complex numbers"),
    ],
)
def test_the_rest_is_refused_by_name(function, cause):
    with pytest.raises(st.TraceError, match=cause):
        exported(function, np.ones(8))


def log_mel(audio, filters):
    padded = np.pad(audio, 200, mode="reflect")
    count, step = 1 + (len(padded) - 400) // 160, padded.strides[0]
    frames = as_strided(padded, (count, 400), (160 * step, step))
    power = np.abs(np.fft.rfft(frames * np.hanning(400).astype("f4"))) ** 2
    levels = np.log10(np.maximum(power @ filters.T, 1e-10))
    return (np.maximum(levels, levels.max() - 8) + 4) / 4


def test_a_log_mel_front_end():
    filters = RNG.random((80, 201), "f4")
    model = exported(log_mel, RNG.random(1600, "f4"), filters)
    for length in (777, 16_000):
        audio = RNG.normal(size=length).astype("f4")
        np.testing.assert_allclose(
            model(audio, filters)["result"], log_mel(audio, filters), 1e-5, strict=True
        )
