"""The op table's samples: each derivative against central differences, and each batch against a loop."""

import copy
import re

import numpy as np
import pytest
import scipy.fft
import scipy.special

import symtrace as st
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.slopes import SLOPES
from tests.numpy_ops.harness import REPLAYED_AT, TRACED_AT, function_of, make_input, outcome
from tests.transforms import test_decomposition
from tests.transforms.slopes import assert_gradient, stacked, total

FLOATS = "abctvwuszfg"
MORE = """
np.arccosh(a + 2), np.ldexp(a, ij), np.divmod(a, 0.3), np.modf(a * 3), np.sign(a), 2.0 ** a
np.float_power(a, b), a[ij[0] % 2, ij[1]]
np.linalg.svd(a)[1], abs(np.linalg.svd(a, False)[0]), abs(np.linalg.svd(c, False)[2])
(lambda u, s, vh: (u * s**2) @ vh)(*np.linalg.svd(a, False))
(lambda vh: vh[4:].conj().T @ vh[4:])(np.linalg.svd(a)[2]), np.linalg.qr(c), np.linalg.qr(c, 'r')
(lambda q: q[:, 4:] @ q[:, 4:].conj().T)(np.linalg.qr(c, 'complete')[0]), np.linalg.lstsq(c, c[:, ::-1] ** 2)
np.linalg.eigh(s)[0], abs(np.linalg.eigh(s, 'U')[1]), np.linalg.cholesky(s, upper=True), np.linalg.pinv(c)
np.linalg.matrix_power(s / 50, -3), np.linalg.solve(np.stack([s, s.T]), v), np.linalg.det(a[:, :4] * keep)
t.transpose(2, 0, 1) @ c, a @ t.transpose(2, 1, 0), v @ t.transpose(2, 0, 1), np.where(mask, a @ c @ b, 0)
np.arange(f, f + 2.1, f), np.full(3, g), np.full_like(a, u), a.ravel('F'), np.prod(a * mask, 1)
np.cumprod(a * mask, 1), np.maximum(a, 0.5), np.fmin(a, u), st.stop_gradient(i) * f, np.copysign(a, u - 0.5)
scipy.fft.fft(a), scipy.fft.irfft2(a), np.fft.irfft(a, 7), np.fft.irfft(a, 4, norm='ortho')
np.fft.fft2(t, axes=None), np.fft.rfft2(t, axes=None), scipy.fft.ifft2(t, axes=None)
"""
STORES = """
np.maximum.at(v, i, w[i]); v
np.subtract.at(a, (i, i), f); a
a[[0, 1, 0]] = t[:3, :, 0]; a
a[keep] = b[keep] * a[keep]; a
np.copyto(a, b * a, where=mask); a
np.multiply(a, u, out=b, where=mask); b
z[...] = z * f; z
"""
SPECIAL = [
    f"{name}({', '.join('ab'[: len(slopes)])})" for name, slopes in SLOPES.items() if name.startswith("scipy")
]
LINES = [
    *test_decomposition.LINES,
    *test_decomposition.calls(MORE.strip().splitlines()),
    *STORES.strip().splitlines(),
    *SPECIAL,
]
NO_DERIVATIVE = """frexp subtract.reduce subtract.accumulate add.reduceat geomspace kaiser linalg.cond
histogram setxor1d unique_values lib.stride_tricks.as_strided"""
# Signs and phases are LAPACK's to choose, and it has no rule for these forms.
LEFT_OUT = re.compile(
    r"np.linalg.svd\((a|t, False)\)$|'raw'|np.empty|overwrite_input|copy=False\)$|spacing|qr\(t, 'complete"
)


def inputs_of(names, sizes, dtype, seed=0):
    """No two floats are equal, so that ties are few."""
    rng, made = np.random.default_rng(seed), []
    for name in names:
        value = make_input(name, sizes, dtype, "C")
        if name in FLOATS:
            real, imag = rng.uniform(0.1, 0.9, (2, *np.shape(value)))
            noise = real + 1j * imag if np.iscomplexobj(value) else real
            if name == "s":  # which must stay positive definite
                value = value + noise
            else:
                value = np.array(noise) if name == "z" else type(value)(noise) if name in "fg" else noise
        made.append(value)
    return made


def cases(dtype, part, parts):
    for line in LINES[part::parts]:
        function, names = function_of(line, scipy=scipy, st=st)
        args = inputs_of(names, TRACED_AT, dtype)
        if not LEFT_OUT.search(line) and not isinstance(outcome(function, *copy.deepcopy(args)), Exception):
            yield line, function, names


def each(check, dtype, part, parts):
    failures = []
    for line, function, names in cases(dtype, part, parts):
        try:
            with np.errstate(all="ignore"):
                check(line, function, names)
        except Exception as error:
            lacking = re.match(r"([\w.]+) has no derivative", str(error))
            if not (lacking and (lacking[1] in NO_DERIVATIVE.split() or "for these" in str(error))):
                failures.append(f"{line}: {error!r:.400}")
    assert not failures, "\n".join(failures)


def precision_of(line):
    """A tolerance, and the step of the difference."""
    return (1e-3, 1e-3) if re.search("float32|'f4'", line) else (2e-5, 1e-6)


def loss_of(function, names):
    return (lambda *args: total(function(*args))), tuple(k for k, name in enumerate(names) if name in FLOATS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("part", range(2))
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_gradient_is_the_central_difference(dtype, part):
    def check(line, function, names):
        loss, places = loss_of(function, names)
        if places:
            gradient = st.jit(st.grad(loss, places), backend="numpy", fallback=False)
            for sizes in (TRACED_AT, REPLAYED_AT[1]):
                args = inputs_of(names, sizes, dtype)
                if not isinstance(outcome(loss, *copy.deepcopy(args)), Exception):
                    assert_gradient(loss, gradient(*copy.deepcopy(args)), args, places, *precision_of(line))

    each(check, dtype, part, 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("part", [0, *(pytest.param(part, marks=pytest.mark.slow) for part in range(1, 8))])
def test_a_second_derivative_is_the_central_difference_of_the_first(part):
    def check(line, function, names):
        loss, places = loss_of(function, names)
        if places:
            first = st.grad(lambda *args: np.log1p(loss(*args) ** 2), places)
            slope = st.jit(lambda *args: total(first(*args)), backend="numpy", fallback=False)
            second = st.jit(st.grad(slope, places), backend="numpy", fallback=False)
            args = inputs_of(names, TRACED_AT, "float64")
            assert_gradient(slope, second(*copy.deepcopy(args)), args, places, *precision_of(line))

    each(check, "float64", part, 8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("part", range(3))
def test_a_batch_is_the_stack_of_its_items(part):
    def check(line, function, names):
        mappable = [name for name in names if name not in "kf"]
        for mapped in dict.fromkeys([tuple(mappable), tuple(mappable[:1]), tuple(mappable[1:])]):
            if not mapped or "z[...]" in line or ("; " in line and mapped != tuple(mappable)):
                continue
            items = [inputs_of(names, TRACED_AT, "float64", seed) for seed in range(3)]
            args = [
                np.stack([np.roll(x, k) if name not in FLOATS else x for k, x in enumerate(own)])
                if name in mapped
                else own[0]
                for name, own in zip(names, zip(*items, strict=True), strict=True)
            ]
            in_axes = tuple(0 if name in mapped else None for name in names)
            want = outcome(stacked, function, copy.deepcopy(args), in_axes)
            batched = st.jit(st.vmap(function, in_axes), backend="numpy", fallback=False)
            got = outcome(batched, *copy.deepcopy(args))
            if isinstance(want, Exception) and isinstance(got, ValueError):
                continue  # The items differ in shape.
            assert not isinstance(got, Exception), got
            for mine, theirs in zip(leaves(got), want, strict=True):
                np.testing.assert_allclose(mine, theirs, rtol=1e-11, atol=1e-11, strict=True)

    each(check, "float64", part, 3)


T = np.linspace(0, 1, 5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "function",
    [
        lambda p: np.sqrt(p * T),
        lambda p: (T / p) ** 0.7,
        lambda p: np.sqrt(T**p),
        lambda p: np.arctan2(p * T, T),
        lambda p: scipy.special.entr(T * p),
        lambda p: np.sqrt(np.maximum(p - 2 * T, 0)),
        lambda p: np.sqrt(np.clip(p - 2 * T, 0, 5)),
        lambda p: np.sqrt(0.0 * p) + p,
    ],
)
def test_an_infinite_slope_stops_at_an_element_that_does_not_move(function, backend):
    def loss(p):
        return np.sum(function(p))

    assert_gradient(loss, st.jit(st.grad(loss, (0,)), backend=backend)(1.3), [1.3], (0,), 2e-5, 1e-6)


@pytest.mark.filterwarnings("ignore")
def test_a_slope_that_only_passes_through_zero_does_not_hide_an_infinite_one():
    assert np.isnan(st.grad(lambda p: np.cbrt(p**3))(np.float64(0)))


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (scipy.special.erfcx, 1e7, -1e-14 / np.pi**0.5),
        (scipy.special.erfcx, 8.5, 17 * scipy.special.erfcx(8.5) - 2 / np.pi**0.5),
        (scipy.special.log_ndtr, -1e8, 1e8),
        (scipy.special.log_ndtr, 10.0, np.exp(-50) / (2 * np.pi) ** 0.5),
        (np.sinc, 3e-8, -(np.pi**2) * 1e-8),
        (np.sinc, 0.07, (np.cos(0.07 * np.pi) - np.sinc(0.07)) / 0.07),
        (lambda x: st.grad(np.sinc)(x), 0.0, -(np.pi**2) / 3),
        (lambda x: np.arctan2(x, 1e-170), 1e-170, 0.5e170),
    ],
)
def test_a_slope_keeps_its_digits_where_the_plain_formula_cancels(function, x, slope):
    np.testing.assert_allclose(st.grad(lambda x: function(x))(np.float64(x)), slope, rtol=1e-11)
