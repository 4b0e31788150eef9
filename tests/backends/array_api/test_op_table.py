"""The op table's samples on each library: NumPy's result, or a refusal that names the op."""

import ast
import random
import re

import numpy as np
import pytest

import symtrace as st
from tests.backends.array_api.support import LIBRARIES, check, check_line
from tests.numpy_ops import samples
from tests.numpy_ops import test_random_indexing as keys
from tests.numpy_ops.harness import REPLAYED_AT, TRACED_AT

# Each library orders ties and signs eigenvectors in its own way, as builds of NumPy do.
UNSPECIFIED = re.compile(r"argsort\(a, None|linalg\.eigh\(")
NOWHERE = """add.reduce add.reduceat subtract.reduce subtract.accumulate partition argpartition
ndarray.partition array_equiv histogram insert linalg.lstsq meshgrid place setxor1d strides unique_values
unravel_index"""
ONLY_JAX = "gradient lexsort linalg.cond nanmedian nanpercentile nanquantile unwrap vander"
LACKING = {
    "array_api_strict": f"{ONLY_JAX} einsum i0 frexp ldexp spacing gcd lcm bitwise_count",
    "torch": f"{ONLY_JAX} ldexp spacing bitwise_count",
    "jax": "gradient",
    "dask": f"{ONLY_JAX} linalg.det linalg.slogdet linalg.eigvalsh linalg.pinv linalg.qr "
    "linalg.svd linalg.svdvals linalg.matrix_rank",
}
REFUSED_FORMS = re.compile(r"overwrite_input|nan_to_num\(a, copy=False|'raw'|unique\(.*axis|\*\* [kg]")


def calls(lines):
    for line in lines:
        tree = None if "; " in line else ast.parse(line, mode="eval").body
        yield from map(ast.unparse, tree.elts) if isinstance(tree, ast.Tuple) else [line]


CALLS = [
    call
    for call in calls([*samples.UFUNCS, *samples.SYMBOLIC, *samples.GUARDED, *samples.RUN_TIME])
    if not UNSPECIFIED.search(call)
]


def check_calls(lines, library, dtype, sizes=TRACED_AT):
    for line in lines:
        try:
            check_line(line, library, dtype, sizes)
        except st.TraceError as error:
            named = re.match(rf"{library} cannot run ([\w.]+)[.:]", str(error))
            is_known = named and named[1] in f"{NOWHERE} {LACKING[library]}".split()
            assert is_known or REFUSED_FORMS.search(line), f"{line}: {error}"
        except Exception as error:
            error.add_note(f"{line} on {dtype}")
            raise


@pytest.mark.parametrize(
    ("library", "dtype", "sizes", "step"),
    [
        ("array_api_strict", "float64", TRACED_AT, 1),
        ("array_api_strict", "int32", TRACED_AT, 3),
        ("torch", "float32", TRACED_AT, 1),
        ("torch", "float64", REPLAYED_AT[5], 3),
        ("dask", "float64", TRACED_AT, 3),
        ("jax", "float32", TRACED_AT, 23),  # it compiles each call
    ],
)
def test_samples(library, dtype, sizes, step):
    check_calls(CALLS[::step], library, dtype, sizes)


FLOATS = np.array([0.0, -0.0, 1, -1, 2.5, -3.5, 0.5, np.inf, -np.inf, np.nan])
INTEGERS = np.array([0, 1, -1, 7, -7, 33, 2**31 - 1, -(2**31)], np.int32)
ON_FLOATS = """maximum minimum fmax fmin floor_divide remainder fmod divide power heaviside copysign logaddexp
logical_and arctan2 hypot sign rint cbrt modf sqrt reciprocal exp2 signbit nan_to_num sinc"""
ON_INTEGERS = "floor_divide remainder fmod divide left_shift right_shift absolute sign add multiply"


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("values", "names"), [(FLOATS, ON_FLOATS), (INTEGERS, ON_INTEGERS)], ids=["f", "i"])
def test_special_values(library, values, names):
    functions = {name: getattr(np, name) for name in names.split()}

    def everything(x, y):
        return {name: f(*(x, y)[: getattr(f, "nin", 1)]) for name, f in functions.items()}

    check(everything, (values[:, None], values), library)


@pytest.mark.parametrize("library", LIBRARIES)
def test_promotion_is_numpys(library):
    def mixed(small, flags, single, wide):
        compared = small < -1, small < 300, flags + flags, flags * 2, np.where(flags, small, 1.5)
        return *compared, small / 2, small + single, single + wide, wide * 0.5, small.sum(), flags.mean()

    arrays = (
        np.uint8([0, 200, 255]),
        np.array([True, False, True]),
        np.float32([1, 2, 3]),
        np.int64([4, 5, 6]),
    )
    check(mixed, arrays, library)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "line",
    [
        "t[i, :, ::-1], t[None, ..., i % 2], t[ij[:, :1] % 4, ::-2, i % 3], t[1, :, [0, 2]]",
        "t[mask], t[keep, 2:], t[..., 0][mask], t[-1, -2, 0], t[9:], t[:, ij[0]], t[i[:0]]",
        "t[i, :, 1] = u; t[::-2, None, 1] = -1; t[[0, 0, 1], :, [2, 2, 0]] = a[:3]; t",
        "t[mask] *= 2; a[keep] = u; a[:, ij[0]] += 1; b[1, 2] = g; t, a, b",
        "np.add.at(a, (ij % 4, ij), b); np.multiply.at(b, [0, 0], u); np.negative.at(v, i); a, b, v",
        "a.reshape(-1)[::3] = 0; a.T[1:][::-1] += 1; a.flat[::5] = [1, 2]; a",
        "v.sum().argmax(0), t[np.arange(len(t)) * i.size == 0, -1]",
        "a[1, 2:] = [[7]]; a",
        "a[i + 4]",
        "a[i - 9] = 0; a",
        "ij ** (ij - 3)",
        "np.linalg.inv(s * 0)",
    ],
)
def test_indexing_and_errors(library, line):
    assert check_line(line, library)


@pytest.mark.parametrize(("library", "count"), [("array_api_strict", 80), ("torch", 80), ("dask", 20)])
def test_random_keys(library, count):
    rng = random.Random(0)
    for turn in range(count):
        write = f"t[KEY] {rng.choice(['=', '=', '+='])} {rng.choice(keys.VALUES)}; t"
        line = rng.choice(["t[KEY]", write]).replace("KEY", keys.random_key(rng, turn % 2))
        check_line(line, library)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "line",
    [
        "np.fft.fft2(t, axes=None), np.fft.rfft2(t, None, None), np.fft.irfft2(t, (3, 4, 5), None)",
        "(ij % 2).choose(ij, -ij), (ij % 3).choose(1, 2, ij), a.conj(b), (a * 1j).conjugate(a + 0j)",
        "t.transpose(np.argsort(t.sum((1, 2))[:1] * 0 + [3, 1, 2])), (a * 0j) ** 0, (a * 0j) ** (b * 0)",
        "np.fft.fftn(t, (-1, 3), (0, 1)), np.fft.irfftn(t, (3, -1), (0, 1))",
        "x = np.where(s > s.mean(), np.inf, abs(s) + 1); [np.linalg.matrix_power(x, n) for n in range(4)]",
    ],
)
def test_unusual_arguments(library, line):
    assert check_line(line, library)


@pytest.mark.parametrize("library", ["array_api_strict", "torch", "jax"])
def test_the_rank_of_a_matrix(library):
    limits = "np.linalg.matrix_rank(a, rtol=0.5), np.linalg.matrix_rank(t, 2, False)"
    assert check_line(f"{limits}, np.linalg.matrix_rank(np.triu(s, 1), hermitian=True)", library)


@pytest.mark.parametrize(
    "line",
    [
        "np.unwrap(a * 3, axis=i[0] % 2)",
        "np.gradient(a, axis=(i[0] % 2,)), np.gradient(a, axis=())",
        "np.nanquantile(a, 0.5, [1], keepdims=keep[0]), np.nanquantile(a, 0.5, 1, keepdims=np._NoValue)",
    ],
)
def test_jax_gets_its_static_arguments_as_pythons_values(line):
    assert check_line(line, "jax")


def test_a_transform_twice_along_one_axis_is_refused():
    with pytest.raises(st.TraceError, match="not twice along one axis"):
        check_line("np.fft.fftn(t, axes=(0, 0))", "array_api_strict")
