"""Where warnings are errors or are always shown, they are NumPy's, and a clean call still runs in kernels."""

import copy
import itertools
import warnings

import numpy as np
import pytest
import scipy.special

import symtrace as st
from symtrace.backends.native.codegen.operators import supports
from symtrace.backends.python.source_map import at_its_line
from symtrace.backends.python.target import Target
from symtrace.ir.op import Aliasing
from tests.backends.native.support import assert_identical, native

BACKENDS = pytest.mark.parametrize("backend", ["native", "numpy"])


def observed(function, arguments, action):
    arguments = copy.deepcopy(arguments)
    with warnings.catch_warnings(record=True, action=action) as caught:
        try:
            result = function(*arguments)
        except (RuntimeWarning, ArithmeticError, IndexError) as error:
            result = repr(error)
    return result, arguments, [(str(w.message), w.filename == __file__ and w.lineno) for w in caught]


@pytest.fixture
def numpy_calls(monkeypatch):
    """The ops that a replay leaves to NumPy while errors count."""
    calls = []

    def counting(_writer, node):
        if node.op.effect or node.aliasing is Aliasing.VIEW:
            return None
        call = at_its_line(node)
        return lambda *args, **kwargs: (calls.append(node.op.name), call(*args, **kwargs))[1]

    monkeypatch.setattr(Target, "function_for", counting)
    return calls


def awkward(dtype):
    if dtype.kind != "f":
        return np.array([0, 1, 3, np.iinfo(dtype).max, np.iinfo(dtype).min, -1]).astype(dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, 0.5, 1, 2, 1000, limits.max, np.inf]
    return np.array([*sizes, *(-size for size in sizes[1:]), np.nan], dtype)


UFUNCS = [
    (ufunc, dtype)
    for ufunc in dict.fromkeys(value for value in vars(np).values() if isinstance(value, np.ufunc))
    for dtype in map(np.dtype, ("f4", "f8", "i4"))
    if supports(ufunc.__name__, dtype) and f"{dtype.char * ufunc.nin}->{dtype.char}" in ufunc.types
]


@pytest.mark.parametrize(("ufunc", "dtype"), UFUNCS, ids=lambda x: getattr(x, "__name__", str(x)))
def test_no_error_of_a_ufunc_goes_unseen(ufunc, dtype):
    def function(*operands):
        return np.where(operands[0] == operands[0], 0, ufunc(*operands))

    replay = native(function, *[np.ones(3, dtype)] * ufunc.nin)
    for numbers in itertools.product(awkward(dtype), repeat=ufunc.nin):
        operands = [np.full(3, number) for number in numbers]
        assert observed(replay, operands, "always")[2] == observed(function, operands, "always")[2], numbers


def dead(x):
    np.log(x) + 1
    return x + 1


def between_writes(x):
    x[0] = 5
    y = np.sqrt(x) * 2
    x[1] = 7
    x /= x - 7
    return y + 1


def handled(x):
    try:
        return np.sqrt(x) * 2 + 1
    except RuntimeWarning:
        return np.zeros_like(x)


def partly_ignored(x):
    with np.errstate(divide="ignore"):
        return 1 / x + np.sqrt(x)


def element_by_element(x):
    for i in range(len(x)):
        x[i] += 1
        x[i - 1] = np.sqrt(x[i] - 1) / x[i]


def whole_arrays_in_a_loop(x):
    total = x * 0
    for i in range(len(x)):
        total = total + 1 / (x + i)
        x[:2] += 1
        x *= np.sqrt(x[-1])
    return total


def wrapping_scalars(x):
    total = x.astype(int)[2]
    for _ in range(len(x) * 20):
        total = total * 3
    return total


def a_python_loop(x):
    for _ in range(len(x)):
        x = np.sort(np.sqrt(x) * 4 - 1)
    return x


def partly_ignored_in_a_loop(x):
    total = x * 0
    for _ in range(len(x)):
        with np.errstate(divide="ignore"):
            quiet = 1 / x + np.sqrt(x)
        total = total + np.minimum(quiet, 1 / x)
    return total


PROGRAMS = [
    lambda x: np.sqrt(x) * 2 + 1,
    lambda x: (np.sqrt(x) + np.sqrt(x)) * 2,
    lambda x: np.sqrt(x)[:2] * 2,
    lambda x: np.zeros_like(np.sqrt(x)) + 1,
    lambda x: (1 / x)[:, None] * np.ones((len(x), 0)),
    lambda x: 1 / (x * 1e308 * 10),
    lambda x: (x * 1e100).astype("f4") > 0,
    lambda x: (np.sqrt(x) * 2).astype(int) * 0,
    lambda x: (x * 0 + 1e308).sum(),
    lambda x: x.astype(int) // (x.astype(int) + 1) + 1,
    lambda x: np.sqrt(x)[(x + 5).astype(int)] * 2,
    lambda x: x + np.log(np.zeros(1)),
    lambda x: x + np.float64(1) / 0,
    lambda x: x + np.float32(1e300),
    lambda x: x + np.array([1j]).astype(float),
    lambda x: x.astype("f4") * 1e300 + 1,
    lambda x: x + np.complex128(1j).astype(float) + float(x[0] * 1j),
    dead,
    between_writes,
    partly_ignored,
    partly_ignored_in_a_loop,
    lambda x: np.where(x > 5, np.inf, np.where(x < 1, -np.inf, x)).sum(),
    element_by_element,
    whole_arrays_in_a_loop,
    wrapping_scalars,
    a_python_loop,
]
INPUTS = [
    np.array([1.0, 4, 16, 9]),
    np.array([1.0, 4, 0, 9]),
    np.array([1.0, 4, 3, -1]),
    np.array([-4.0, 0, 1]),
]


@BACKENDS
@pytest.mark.parametrize("function", PROGRAMS)
def test_warnings_are_numpys(function, backend):
    with warnings.catch_warnings(action="ignore"):
        replay = st.trace(function, INPUTS[0].copy()).compile(backend)
    for x, action in itertools.product(INPUTS, ["error", "always"]):
        got, want = observed(replay, [x], action), observed(function, [x], action)
        assert_identical(got[:2], want[:2], context=f"{x} with {action}")
        # From NumPy 2.6, `np.sum` warns at its caller's line, and only the method at one of NumPy's own.
        assert [(text, line and own) for (text, own), (_, line) in zip(got[2], want[2], strict=True)] == want[
            2
        ]


@BACKENDS
def test_a_handler_sees_the_warning(backend):
    fast = st.jit(handled, backend=backend)
    for x in INPUTS:
        assert_identical(observed(fast, [x], "error"), observed(handled, [x], "error"))


def test_a_mean_of_nothing_warns():
    replay = native(lambda x: (x * 2).mean(0), np.ones((2, 2)))
    for shape in (0, 2), (0, 0):
        assert "Mean of empty slice" in observed(replay, [np.ones(shape)], "error")[0]


@BACKENDS
def test_a_filter_may_name_the_users_module(backend):
    replay = st.trace(PROGRAMS[0], INPUTS[0]).compile(backend)
    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", module="another")
        assert np.isnan(replay(INPUTS[2])[-1])
        warnings.filterwarnings("error", module=__name__)
        with pytest.raises(RuntimeWarning, match="invalid value encountered in sqrt"):
            replay(INPUTS[2])


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def silenced(x):
    with np.errstate(divide="ignore"):
        return np.log(abs(x) * 0) * 2


def recurrence(x):
    for i in range(1, len(x)):
        x[i] = np.tanh(x[i - 1] / 2) + x[i]
        x[i, 0] /= 3


def silenced_in_a_loop(x):
    for i in range(len(x)):
        with np.errstate(divide="ignore", invalid="ignore"):
            inverse = 1 / (x[i] - x[i, 0])
            x[i, 1] = np.minimum(1 / (x[i, 0] * 0), 1) > 0
            positions = inverse.astype(int)
        inverse[0] = 0
        x[i] = inverse + positions * 0


def infinite_terms(x):
    return np.where(x > 1, -np.inf, x).sum(1)


def infinite_terms_in_a_loop(x):
    for i in range(len(x)):
        x[i, 0] = np.where(x[i] > 1, np.inf, x[i]).sum()


CLEAN = [softmax, silenced, recurrence, infinite_terms, infinite_terms_in_a_loop]


@pytest.mark.parametrize("function", [*CLEAN, lambda x: np.log(x * x + 1) / 3 - 1])
@pytest.mark.parametrize("odd", [1.0, np.nan])
def test_a_clean_call_runs_in_kernels(function, odd, numpy_calls, small_is_large):
    x = np.random.default_rng(0).normal(size=(30, 21))
    x[3, 3] = odd
    got, want = observed(native(function, x), [x], "error"), observed(function, [x], "error")
    np.testing.assert_allclose(got[1 if got[0] is None else 0], want[1 if got[0] is None else 0], 1e-13)
    assert not numpy_calls


def test_an_ignored_error_does_not_end_a_whole_loop(numpy_calls):
    x = np.random.default_rng(0).normal(size=(30, 21))
    replay = native(silenced_in_a_loop, x.copy())
    assert_identical(observed(replay, [x], "error"), observed(silenced_in_a_loop, [x], "error"))
    assert numpy_calls.count("divide") <= 2  # The first turn comes before the loop.


def test_an_error_on_a_worker_thread_is_seen(small_is_large):
    x = np.ones(100_000)
    replay = native(PROGRAMS[0], x)
    for position in (0, 60_000, -1):
        x[position] = -1
        assert "invalid value" in observed(replay, [x], "error")[0]
        x[position] = 1


def test_opposite_infinities_on_different_threads_are_seen(small_is_large):
    x = np.ones(100_000)
    x[0], x[-1] = np.inf, -np.inf
    assert "invalid value" in observed(native(lambda x: (x * 2).sum(), np.ones(3)), [x], "error")[0]


def test_errstate_around_the_call_counts_too(numpy_calls):
    replay = native(lambda x: np.exp(x) * 2, np.ones(3))
    with np.errstate(over="raise"):
        replay(np.ones(3))
        assert not numpy_calls
        with pytest.raises(FloatingPointError):
            replay(np.full(3, 1000.0))
    with np.errstate(under="raise"), pytest.raises(FloatingPointError):
        replay(np.full(3, -1000.0))


def dead_special_function(x):
    scipy.special.erfc(x)
    return x + 1


@BACKENDS
@pytest.mark.parametrize(
    "function",
    [
        lambda x: scipy.special.erfc(x) * 2,
        dead_special_function,
        lambda x: x + scipy.special.erfc(np.full(2, 100.0)),
    ],
)
def test_scipys_error_state_counts(function, backend):
    x, fast = np.full(2, 100.0), st.jit(function, backend=backend, fallback=False)
    fast(x)
    with scipy.special.errstate(all="raise"), pytest.raises(scipy.special.SpecialFunctionError):
        fast(x)
