"""What `st.grad`, `st.vmap` and their relatives take, give and refuse."""

import collections
import dataclasses
import pickle
import random
import statistics
import tracemalloc
import types

import numpy as np
import pytest
import scipy.optimize
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import symtrace as st
from tests.numpy_ops.harness import outcome
from tests.transforms.slopes import assert_gradient, total

X = np.array([0.5, -1.0, 2.0])
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    gain: float


def cubes(x):
    return (x**3).sum()


def test_a_gradient_has_the_structure_and_dtypes_of_its_argument():
    def loss(p):
        return (p["layers"][0].weight.sum() * p["layers"][0].gain + p["pair"].left * p["pair"].right[0]) * 2

    found = st.grad(loss)(
        {"layers": [Layer(X.astype("f4"), 3.0)], "pair": Pair(np.float32(2), (np.array(5.0),))}
    )
    (layer,), pair = found["layers"], found["pair"]
    assert_array_equal(layer.weight, np.full(3, 6, "f4"), strict=True)
    assert (type(layer), type(layer.gain), layer.gain) == (Layer, float, 3.0)
    assert (type(pair), type(pair.left), pair.left) == (Pair, np.float32, 10)
    assert type(pair.right[0]) is np.ndarray and pair.right == (4,)


def test_argnums_keywords_and_aux():
    def loss(x, y, *, power=2):
        return (x * y**power).sum(), {"mean": x.mean(), "name": "loss"}

    (value, aux), (by_y, by_x) = st.value_and_grad(loss, (1, 0), has_aux=True)(X, 2.0, power=3)
    assert (value, aux, by_y) == (12, {"mean": 0.5, "name": "loss"}, 18)
    assert_array_equal(by_x, [8, 8, 8])
    assert st.grad(loss, -1, has_aux=True)(X, 2.0) == (6, aux)


def test_only_what_is_passed_by_position_is_counted():
    def loss(x, w=X, *, scale=2.0):
        return scale * (x @ w)

    rows = np.eye(3) + 1
    assert_array_equal(st.vmap(loss)(rows), 2 * rows @ X)
    assert_array_equal(st.vmap(loss)(rows, w=-X, scale=3.0), -3 * rows @ X)
    assert_array_equal(st.vmap(loss, (None, 0))(X, rows), 2 * rows @ X)
    assert_array_equal(st.grad(loss, -1)(rows[0]), 2 * X)
    assert_array_equal(st.vmap(st.grad(loss, 1))(rows, rows), 2 * rows)


def test_a_result_may_be_of_a_type_that_depends_on_the_way_taken():
    def clipped(p):
        y = p if p < 2 else -1
        return y, p

    assert_array_equal(st.vmap(clipped)(np.arange(4, dtype="u1"))[0], [0, 1, -1, -1])
    hinge = st.grad(lambda x: max(0, 1 - x[0]))
    assert_array_equal([hinge(X), hinge(X + 5)], [[-1, 0, 0], [0, 0, 0]])


WITH_A_GAP = np.array([[np.nan, 1, 0], [1, 2, 0]])


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (lambda x: np.linalg.norm(x - 1) ** 2, 2 * np.eye(3)),
        (lambda x: (np.linalg.norm(np.diag(x - 1), axis=0) ** 2).sum(), 2 * np.eye(3)),
        (lambda x: np.square(np.sqrt(((x - 1) ** 2).sum())), 2 * np.eye(3)),
        (lambda x: (abs(np.fft.fft(x)) ** 2).sum(), 6 * np.eye(3)),
        (lambda x: (2 * x[0]) ** (x[1] - 1), [[0, 1, 0], [1, np.log(2) ** 2, 0], [0, 0, 0]]),
        (lambda x: scipy.special.xlogy(x[0] - 1, x[1]), [[0, 1, 0], [1, 0, 0], [0, 0, 0]]),
        (lambda x: ((WITH_A_GAP @ x)[np.arange(2) > 0] ** 2).sum(), [[2, 4, 0], [4, 8, 0], [0, 0, 0]]),
    ],
)
def test_a_hessian_at_a_zero_of_a_smooth_function(function, want):
    assert_allclose(st.jacobian(st.grad(function))(np.ones(3)), want, atol=1e-14)


def test_a_matrix_that_is_left_out_may_be_singular_or_hold_a_nan():
    def loss(x):
        sign, size = np.linalg.slogdet(x[0] * np.ones((2, 2)))
        inverses = np.linalg.inv(np.diag(x) * np.array([1, np.nan])[:, None, None])
        return (
            np.where(sign > 0, size, 0)
            + np.linalg.solve(np.diag(x), WITH_A_GAP.T)[:, 1].sum()
            + inverses[0].sum()
        )

    assert_array_equal(st.grad(loss)(np.ones(3)), [-2, -3, -1])


def test_an_update_whose_sum_is_made_outside_its_branch():
    def loss(x, y):
        total = x[0] + y
        if x[1] < 0:
            x[0] = total
        return x @ x

    assert st.grad(loss, 1)(X.copy(), np.float64(1)) == 3


def test_elimination_with_pivots_and_a_sum_of_logarithms():
    def loss(m):
        m = m.copy()
        for k in range(len(m)):
            pivot = k + np.argmax(abs(m[k:, k]))
            m[[k, pivot]] = m[[pivot, k]]
            for i in range(k + 1, len(m)):
                m[i, k:] -= m[i, k] / m[k, k] * m[k, k:]
        return np.logaddexp.reduce(m, axis=1) @ np.arange(len(m))

    m = np.random.default_rng(0).random((5, 5))
    assert_gradient(loss, [st.grad(loss)(m)], [m])


def test_a_jit_around_a_gradient_has_no_call_to_fall_back_on():
    with pytest.raises(st.TraceError, match="frexp has no derivative"):
        st.jit(st.grad(lambda x: np.frexp(x)[0].sum()), backend="numpy")(X)
    assert st.jit(st.grad(lambda x: sorted(x)[0] * 2), backend="numpy")(np.arange(12.0))[0] == 2


def test_a_function_that_needs_python_may_call_a_gradient():
    gradient = st.grad(cubes)
    assert_array_equal(st.jit(lambda x: random.random() * 0 + gradient(x) + st.grad(cubes)(x))(X), 6 * X**2)


@pytest.mark.parametrize("transformed", [st.grad, lambda f: st.jit(lambda x: (f(x), x)[1])])
def test_work_that_is_dropped_still_raises_under_an_errstate(transformed):
    def loss(x):
        total = np.float64(0)
        for item in x:
            total += np.log(item)
        return total

    function = transformed(loss)
    function(np.ones(30))
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        function(-np.ones(30))


def test_an_argument_that_is_not_used_has_a_gradient_of_zeros_of_its_own():
    first, second = st.grad(lambda x, y, z: z.sum(), (0, 1))(X, X, X)
    assert not first.any() and not np.shares_memory(first, second) and first.flags.writeable


def test_one_array_in_two_places_has_a_derivative_for_each():
    assert_array_equal(st.grad(lambda x, y: (x * y**2).sum(), (0, 1))(X, X), [X**2, 2 * X**2])


def test_a_jacobian_has_the_axes_of_the_result_and_then_the_arguments():
    a = np.arange(6.0).reshape(2, 3)
    by_a, by_x = st.jacobian(lambda a, x: a @ x, (0, 1))(a, X)
    assert_array_equal(by_a, np.eye(2)[:, :, None] * X)
    assert_array_equal(by_x, a)
    assert_array_equal(st.jacobian(st.grad(cubes))(X), np.diag(6 * X))
    assert st.grad(st.grad(st.grad(lambda x: x**4)))(2.0) == 48


def test_scipy_minimises_with_it():
    def rosenbrock(x):
        return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in range(len(x) - 1))

    assert_allclose(scipy.optimize.minimize(st.value_and_grad(rosenbrock), X, jac=True).x, 1, atol=1e-4)


def test_they_are_inlined_in_a_trace_and_pickle():
    def descend(x, steps):
        for _ in range(steps):
            x = x - 0.01 * st.grad(cubes)(x)
        return x

    graph = st.trace(descend, X, 20)
    assert_allclose(graph(X[:2], 30), descend(X[:2], 30))
    assert_array_equal(pickle.loads(pickle.dumps(st.grad(cubes)))(X), 3 * X**2)
    assert_array_equal(st.grad(st.trace(cubes, X))(X), st.grad(st.jit(cubes))(X))


def test_a_gradient_follows_the_state_that_its_function_reads():
    settings = {"gain": 2.0, "w": X.copy()}
    gradient = st.grad(lambda x: settings["gain"] * (settings["w"] @ x))
    assert_array_equal(gradient(X), 2 * X)
    settings["gain"], settings["w"][0] = 3.0, 7
    assert_array_equal(gradient(X), [21, -3, 6])


def test_the_functions_effects_happen_once(capsys):
    state = {"calls": 0, "history": []}

    def loss(x, scratch, rng):
        for _ in range(20):
            scratch += 1
            x = x * rng.uniform(0.9, 1.1)
        state["calls"] += 1
        state["history"].append(x.sum())
        print("called")
        return (x * scratch).sum()

    scratch, rng, twin = np.zeros(3), np.random.default_rng(0), np.random.default_rng(0)
    found, factor = st.grad(loss)(X, scratch, rng), twin.uniform(0.9, 1.1, 20).prod()
    assert_allclose(found, 20 * factor)
    assert_allclose(state["history"], [X.sum() * factor])
    assert (state["calls"], capsys.readouterr().out, scratch[0]) == (1, "called\n", 20)
    assert rng.random() == twin.random()


def test_an_argument_that_is_stored_is_the_callers_own():
    kept = {}
    st.grad(lambda x: kept.update(x=x) or x.sum())(X)
    assert kept["x"] is X


def overwritten(x):
    y = np.log(x)
    y[0] = 1
    return y[:2].sum() + y[2]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    ("function", "want"),
    [
        (overwritten, [0, 1, 1]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0).sum(), [0, 0.5, 0.5]),
        (lambda x: (1 / x)[x > 0].sum(), [0, -1, -1]),
        (lambda x: np.log(x[x > 0]).mean(), [0, 0.5, 0.5]),
        (lambda x: np.sqrt(x - 1).sum(where=x > 1), [0, 0, 0]),
        (lambda x: (np.array([[np.nan, 1, 1], [1, 2, 3]]) @ x)[1], [1, 2, 3]),
        (lambda x: x.max(), [0, 0.5, 0.5]),
        (lambda x: np.minimum(x, 1).sum(), [1, 0.5, 0.5]),
        (lambda x: abs(x).sum(), [0, 1, 1]),
        (lambda x: np.linalg.norm(x[:1]), [0, 0, 0]),
        (lambda x: np.linalg.norm(x[:1], 3), [0, 0, 0]),
        (lambda x: np.sqrt(np.sign(x)) @ x, [0, 1, 1]),
        (lambda x: np.sqrt((abs(x[:1] * 1j) ** 2).sum()), [0, 0, 0]),
        (lambda x: (st.stop_gradient(x) * x).sum() + st.stop_gradient({"n": float(x[1])})["n"], [0, 1, 1]),
    ],
)
def test_what_is_left_out_adds_zero_and_ties_share(function, want, backend):
    assert_array_equal(st.jit(st.grad(function), backend=backend)(np.array([0.0, 1, 1])), want)


@pytest.mark.parametrize(
    ("update", "want"),
    [
        (lambda y: np.floor(y, out=y, where=y > 0), [0, 3, 0]),
        (lambda y: np.greater(y, 0, out=y), [0, 0, 0]),
        (lambda y: np.abs(z := y * (0.6 + 0.8j), out=z) * (1 + 2j), [3, -3, 3]),
        (lambda y: np.add(z := y.astype("f4"), [0.1, 0.2, 0.3], out=z), [3, 3, 3]),
    ],
)
def test_a_ufunc_that_writes_over_its_operand(update, want):
    assert_allclose(st.grad(lambda x: update(3 * x).real.sum())(X), want)
    rows = np.array([X, -X])
    assert_allclose(st.vmap(lambda x: update(3 * x))(rows), update(3 * rows), strict=True)


KNOTS = np.arange(5.0)


def sum_from_a_start(p):
    history = []
    for step in range(100):
        history.append(p * step)
    return sum(history, 10.0) * p


@pytest.mark.parametrize(
    ("function", "at", "want"),
    [
        (lambda shift: np.interp(KNOTS[1:-1] + shift, KNOTS, 3 * KNOTS).sum(), 0.0, 9),
        (lambda q: np.quantile(3 * KNOTS, q), 0.5, 12),
        (lambda order: np.linalg.norm(np.ones(2), order), 1.0, -2 * np.log(2)),
        (lambda step: np.arange(3.5, step=step).sum(), 1.0, 6),
        (lambda n: (np.array([np.inf, 2]) ** -n).sum(), 1.0, -np.log(2) / 2),
        (sum_from_a_start, 1.0, 2 * 4950 + 10),
    ],
)
def test_a_special_case_of_a_smooth_function_has_its_slope(function, at, want):
    assert_allclose(st.value_and_grad(function)(at), (function(at), want))


def test_vectors_of_a_repeated_value_give_nan_and_others_do_not():
    def of_eigh(a, column):
        return np.linalg.eigh(a)[1][0, column] ** 2

    def polar(a):
        u, _, vh = np.linalg.svd(a)
        return (u @ vh)[0, 1]

    a = np.diag([1.0, 1, 2])
    assert np.isnan(st.grad(of_eigh)(a, 0)).any() and np.isnan(st.grad(polar)(a)).any()
    assert_array_equal(st.grad(of_eigh)(a, 2), np.zeros((3, 3)))


def stored_narrower(row):
    out = np.zeros(1, "int32")
    out[0] = row[0]
    return out


def test_a_batch_checks_that_a_scalar_fits():
    with pytest.raises(OverflowError):
        st.vmap(stored_narrower)(np.array([[1], [2**40]]))


@pytest.mark.parametrize(
    ("function", "batch"),
    [
        (np.unwrap, np.array([[5, 4, 3]], "uint8")),
        (lambda x: np.fft.fft2(x, axes=None), np.arange(16.0).reshape(2, 2, 2, 2)),
        (lambda x: np.quantile(x, 0.5), np.array([[1, 2, np.inf]])),
        (lambda x: np.quantile(x, 0), np.array([[1, np.inf]])),
        (lambda x: (x > 0) ** 2 * 100 * 2, X),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_batch_of_unusual_calls(function, batch):
    assert_allclose(st.vmap(function)(batch), [function(item) for item in batch])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: np.roll(x, 1, k),
        lambda x, k: np.roll(np.roll(x, 1, k), 1, (0, 1 - k)),
        lambda x, k: np.fft.fftshift(x, k),
        lambda x, k: np.unwrap(x, axis=k),
        lambda x, k: np.maximum.accumulate(x, k),
        lambda x, k: np.sum(x, 1, keepdims=k > 0),
    ],
)
def test_an_axis_or_a_flag_may_follow_from_an_argument(function):
    def loss(x, k):
        return total(function(x, k))

    gradient, batched = st.grad(loss), st.vmap(function, (0, None))
    rows = np.random.default_rng(0).normal(size=(2, 3, 4))
    for k in 0, 1:
        assert_gradient(loss, [gradient(rows[0], k)], [rows[0], k])
        assert_allclose(batched(rows, k), [function(row, k) for row in rows], strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: np.median(np.cumsum(np.sort(x, k), k), k),
        lambda x, k: np.linalg.cholesky(x @ x.T + np.eye(3), upper=k > 0),
        lambda x, k: np.linalg.cholesky(x @ x.T + np.eye(3), upper=k),
        lambda x, k: np.linalg.cholesky(x @ x.T + np.eye(3), upper=np.True_),
        lambda x, k: (np.roll(x, 1, k), np.roll(x, (1, 2), (k - 1, 0)), np.roll(x[0], 1, -k)),
        lambda x, k: (np.fft.fftshift(x, k), np.unwrap(3 * x, axis=k), np.maximum.accumulate(x, k)),
        lambda x, k: (np.linalg.norm(x * 1j, axis=k) ** 2, np.linalg.norm(x * 1j, axis=0, keepdims=k) ** 2),
    ],
)
def test_a_gradient_takes_a_numpy_scalar_for_an_axis_or_a_flag(function):
    def loss(x, k):
        return total(function(x, k))

    gradient, x = st.grad(loss), np.random.default_rng(0).normal(size=(3, 4))
    for k in np.arange(2):
        assert_gradient(loss, [gradient(x, k)], [x, k])


def test_one_saved_gradient_serves_each_axis_and_checks_it(tmp_path):
    gradient, x = st.grad(lambda x, k: np.roll(x, 1, k)[0, 0]), np.ones((2, 3))
    st.trace(gradient, x, np.int64(0)).save(tmp_path / "saved")
    loaded = st.load(tmp_path / "saved")
    assert [loaded(x, k).argmax() for k in np.arange(-2, 2)] == [3, 2, 3, 2]
    with pytest.raises(np.exceptions.AxisError):
        loaded(x, np.int64(2))


@pytest.mark.parametrize("transformed", [st.jit, st.grad, st.vmap])
@pytest.mark.parametrize("flag", [np.True_, np.False_, 1.0])
@pytest.mark.parametrize("reduction", [np.sum, np.max, np.add.reduce, np.linalg.norm])
def test_a_reduction_refuses_the_keepdims_that_numpy_refuses(reduction, flag, transformed):
    def function(x):
        return (2 * reduction(x, axis=0, keepdims=flag)).sum()

    x = np.ones((2, 3, 4))
    assert isinstance(outcome(transformed(function), x), TypeError) == isinstance(
        outcome(function, x), TypeError
    )


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, w: np.average(x, weights=w), (2, 3, 4)),
        (lambda x, w: np.average(x, 1, w), (2, 3, 4)),
        (lambda x, w: np.average(x, (2, 0), w), (4, 2)),
        (lambda x, w: np.gradient(x, np.cumsum(w), axis=2), (4,)),
        (lambda x, w: np.gradient(x, 0.5, np.cumsum(w), axis=(1, 2), edge_order=2), (4,)),
    ],
)
def test_weights_and_coordinates_have_slopes_too(function, shape):
    def loss(x, w):
        return total(function(x, w))

    x = np.random.default_rng(0).random((2, 3, 4))
    for w in np.ones(shape), 1 + np.random.default_rng(1).random(shape):
        assert_gradient(loss, st.grad(loss, (0, 1))(x, w), [x, w], (0, 1))


def test_stop_gradient_is_the_identity_outside_a_derivative():
    assert st.stop_gradient(X) is X
    assert st.jit(st.stop_gradient)(X) is X


def test_a_forked_function_has_a_derivative():
    assert_array_equal(st.grad(lambda x: st.wait(st.fork(cubes, x)) + x[0])(X), 3 * X**2 + [1, 0, 0])


@st.custom_op("tests.wave", vjp=lambda g, y, x, k: (g * k * np.cos(k * x), None))
def wave(x, k):
    return np.sin(k * x)


@st.custom_op("tests.ripple", infer=lambda x: x, vjp=lambda g, y, x: (g * 2 * np.cos(2 * x),))
def ripple(x):
    return np.sin(2 * x)


@st.custom_op("tests.no_vjp")
def no_vjp(x):
    return x * 2


def waves(x, steps):
    shift = 0.1 * no_vjp(np.ones(1))[0]
    for _ in range(steps):
        x = ripple(x) + shift
    return wave(x, 3) @ x


def test_a_custom_op_has_the_derivative_that_its_vjp_gives(tmp_path):
    def traced(x, steps):
        for _ in range(steps):
            x = np.sin(2 * x) + 0.2
        return np.sin(3 * x) @ x

    st.trace(st.grad(waves), X, 20).save(tmp_path / "waves")
    for gradient in st.grad(waves), st.load(tmp_path / "waves"):
        assert_allclose(gradient(X[:2], 25), st.grad(traced)(X[:2], 25))


def test_a_custom_op_may_return_its_argument_unless_that_is_then_written():
    reversal = st.custom_op("tests.reversal", infer=lambda x: x, vjp=lambda g, y, x: (-g,))(lambda x: x)

    def loss(x, copies):
        z = reversal(y := x * 1)
        z = z.copy() if copies else z
        z *= 3
        return z @ y

    assert_array_equal(st.grad(loss)(X, True), 0 * X)
    with pytest.raises(ValueError, match="gave a view of its argument"):
        st.grad(loss)(X, False)


def test_a_vjp_that_gives_the_wrong_shape_is_named():
    op = st.custom_op("tests.bad_vjp", vjp=lambda g, y, x: (g[:1],))(lambda x: x * 2)
    with pytest.raises(Exception, match=r"vjp of 'tests.bad_vjp' gave a cotangent of shape \(1,\)"):
        st.grad(lambda x: op(x).sum())(X)


@pytest.mark.parametrize(
    ("transformed", "args", "kind", "message"),
    [
        (st.grad(lambda x: x * 2), [X], TypeError, r"real float scalar, and it is an array of float64"),
        (st.grad(lambda x: x.argmax()), [X], TypeError, "real float scalar, and it is of type int64"),
        (st.grad(lambda x: x.sum() * 1j), [X], TypeError, "Take its .real"),
        (st.grad(lambda x: None), [X], TypeError, "of type NoneType"),
        (st.grad(cubes), [np.arange(3)], TypeError, "argument 0 is an array of int64"),
        (st.grad(lambda n: n * 2.0), [3], TypeError, "argument 0 is of type int"),
        (st.grad(lambda p: p[0] * p[1]), [(1.0, 2)], TypeError, "holds an item that is of type int"),
        (st.grad(cubes, 1), [X], ValueError, "there are 1 positional"),
        (st.grad(cubes, has_aux=True), [X], TypeError, r"\(value, aux\)"),
        (
            st.grad(lambda x: np.frexp(x)[0].sum()),
            [X],
            st.TraceError,
            r"(?s)frexp has no derivative.*np.frexp\(x\)",
        ),
        (st.grad(lambda x: no_vjp(x).sum()), [X], st.TraceError, "tests.no_vjp has no derivative"),
        (st.grad(lambda x: wave(no_vjp(x), 1).sum()), [X], st.TraceError, "tests.no_vjp has no derivative"),
        (st.grad(lambda x: no_vjp(no_vjp(x)).sum()), [X], st.TraceError, "tests.no_vjp has no derivative"),
        (st.grad(lambda x: float(str(x[0]))), [X], st.TraceError, r"float\(str\(x\[0\]\)\)"),
        (st.grad(lambda x: float(f"{x[0]:.3f}")), [X], st.TraceError, "has a derivative"),
        (st.grad(lambda x: print(1) or float(f"{x[0]:.3f}")), [X], st.TraceError, "has a derivative"),
        (st.grad(lambda p: statistics.mean([p, 2 * p])), [1.5], st.TraceError, "needs the value of a float"),
        (st.grad(lambda x: float(np.array2string(x[0]))), [X], st.TraceError, "text of a float"),
        (
            st.grad(lambda p: print(1) or float(np.format_float_positional(p))),
            [1.5],
            st.TraceError,
            "text of",
        ),
        (st.grad(lambda x: (x.view("i8") + 0).view("f8").sum()), [X], st.TraceError, "bits of a float"),
        (st.grad(lambda x: x.sum() * random.random()), [X], st.TraceError, r"random.random\(\)"),
        (st.vmap(np.add), [X, X[:2]], ValueError, "argument 0 has 3 items, and argument 1 has 2"),
        (
            st.grad(lambda p: p[0].sum()),
            [(X, collections.OrderedDict(w=X))],
            TypeError,
            "holds a OrderedDict",
        ),
        (st.vmap(lambda x, o: x), [X, types.SimpleNamespace(w=X)], TypeError, "is a SimpleNamespace"),
        (st.vmap(cubes, 0, None), [X], ValueError, "out_axes has None"),
        (st.vmap(cubes, 0.5), [X], TypeError, "an int or None"),
        (st.vmap(cubes, 1), [X], ValueError, "no axis 1"),
        (st.vmap(cubes, None), [X], ValueError, "no argument is mapped"),
        (st.vmap(cubes, (0, 0)), [X], ValueError, "does not fit the arguments"),
        (st.vmap(cubes), [2.0], TypeError, "no axis to map"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(transformed, args, kind, message):
    with pytest.raises(kind, match=message) as caught:
        transformed(*args)
    assert isinstance(caught.value, st.TraceError)


def test_the_functions_own_error_is_raised_as_it_is():
    gradient = st.grad(lambda x, i: x[i] ** 2)
    assert_array_equal(gradient(X, 2), [0, 0, 4])
    with pytest.raises(IndexError):
        gradient(X, 3)


def peak_bytes(function, *args):
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def diffusion(rate, steps):
    u = np.ones_like(rate)
    u[0] = 2
    for _ in range(steps):
        u[1:-1, 1:-1] += rate[1:-1, 1:-1] * (u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 1:-1])
    return (u**2).mean()


def recurrence(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] = np.sin(y[i - 1]) * y[i]
    return y.sum()


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_loops_reverse_keeps_far_less_than_each_of_its_states(backend):
    rate, steps = np.full((32, 32), 0.1), 900
    gradient = st.jit(st.grad(diffusion), backend=backend)
    gradient(rate, 30)
    assert peak_bytes(gradient, rate, steps) < 4 * steps**0.5 * rate.nbytes
    x, gradient = np.ones(3000), st.jit(st.grad(recurrence), backend=backend)
    gradient(x)
    assert peak_bytes(gradient, x) < 12 * x.nbytes


def test_a_triangle_is_solved_by_halves_as_lapack_solves_it():
    def loss(a, y):
        factor = np.linalg.cholesky(a)
        return np.linalg.solve(factor, y).sum() + np.linalg.solve(factor.T, y) @ y

    root, y = (rng := np.random.default_rng(0)).normal(size=(150, 150)), rng.normal(size=150)
    args = root @ root.T + np.eye(150), y
    got, want = (st.jit(st.grad(loss), backend=backend)(*args) for backend in ("native", "numpy"))
    assert_allclose(got, want, atol=1e-12 * abs(want).max())


def test_a_batch_goes_by_any_axes_of_any_structure():
    def apply(p, x):
        return {"y": p["w"] @ x + p["b"], "top": x.max()}

    w, x = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    batched = st.vmap(apply, ({"w": None, "b": 0}, -1), {"y": 1, "top": 0})
    for count in (4, 2, 1, 0):
        found = batched({"w": w, "b": np.arange(count)}, x[:, :count])
        assert_array_equal(found["y"], w @ x[:, :count] + np.arange(count), strict=True)
        assert_array_equal(found["top"], x[2, :count], strict=True)
    assert_array_equal(st.vmap(st.vmap(np.multiply, (None, 0)), (0, None))(X, x[0]), np.outer(X, x[0]))


def test_branches_and_counts_may_differ_by_item():
    def collatz(n):
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return steps

    batched = st.vmap(collatz)
    for starts in (np.arange(1, 30), np.array([27, 97])):
        assert batched(starts).tolist() == list(map(collatz, starts))
    assert len(batched.graphs) == 1


def test_a_size_that_depends_on_the_data_must_be_the_same_for_each_item():
    positive = st.vmap(lambda x: x[x > 0])
    assert_array_equal(positive(np.diag([1, 2, 3])), [[1], [2], [3]])
    with pytest.raises(ValueError, match="differ in shape"):
        positive(np.tri(3))
    assert_allclose(
        st.vmap(st.grad(lambda x: wave(x, 1) @ x))(np.eye(2)), np.eye(2) * (np.sin(1) + np.cos(1))
    )
    assert_allclose(st.grad(lambda x: st.vmap(wave, (0, None))(x, 1).sum())(np.eye(2)), np.cos(np.eye(2)))


@pytest.mark.parametrize("size", [1, 3])
def test_each_item_stores_into_an_array_of_its_own(size):
    def marked(places):
        marks = np.zeros(size)
        marks[places] = places + 1
        return marks

    places = np.arange(6).reshape(3, 2) % size
    assert_array_equal(st.vmap(marked)(places), list(map(marked, places)))


def test_a_batch_has_the_effects_of_a_loop(capsys):
    def noisy(row, rng):
        row += rng.random()
        print(row[0] > 5)
        return row.sum()

    rows, draws = np.zeros((3, 2)), np.random.default_rng(0).random(3)
    assert_array_equal(st.vmap(noisy, (0, None))(rows, np.random.default_rng(0)), 2 * draws)
    assert_array_equal(rows[:, 0], draws)
    assert capsys.readouterr().out == "False\n" * 3
