"""Rules against values that change what NumPy returns, and operands that it treats as objects."""

import ast
import itertools
import types
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from scipy import signal

import symtrace as st
from symtrace.core import table
from symtrace.core.shaped import Operand, shaped
from symtrace.runtime.outcomes import form_of
from tests.numpy_ops import harness
from tests.numpy_ops.samples import GUARDED, RUN_TIME, SYMBOLIC
from tests.scenarios import BACKENDS, assert_same, r, scenario, v

ORDER_STATISTICS = [
    f"np.{name}({arguments})"
    for name in ("quantile", "percentile", "nanquantile", "nanpercentile")
    for arguments in (
        "v, f, weights=np.ones(len(v)), method='inverted_cdf'",
        "a, f, 0, weights=np.ones(a.shape), method='inverted_cdf'",
        "a, np.float64(0.5), keepdims=True",
        "a, [0.5], 0",
        "v, np.float64(0.5)",
        "v, f, method='lower'",
    )
]


def _takes_data(line):
    names = {node.id for node in ast.walk(ast.parse(line)) if isinstance(node, ast.Name)}
    return "linalg" not in line and not names.isdisjoint("abctvwuz")  # LAPACK prints at a NaN


@pytest.mark.parametrize("line", [*ORDER_STATISTICS, *filter(_takes_data, SYMBOLIC + GUARDED + RUN_TIME)])
def test_no_rule_promises_a_form_that_depends_on_values(line):
    function, names = harness.function_of(line)

    def inputs(fill=None, where=None):
        made = [harness.make_input(name, harness.TRACED_AT, "float32", "C") for name in names]
        for array in made if where else ():
            if isinstance(array, np.ndarray) and array.dtype.kind == "f":
                array.flat[where] = fill
        return made

    if isinstance(harness.outcome(function, *inputs()), Exception):
        pytest.skip("it takes no floats")
    graph = st.trace(function, *inputs()).compile("numpy")
    for awkward in itertools.product((np.nan, np.inf, 0, -1), (slice(1), slice(None))):
        want = harness.outcome(function, *inputs(*awkward))
        try:
            got = harness.outcome(graph, *inputs(*awkward))
        except st.GuardError as error:
            assert error.failures[0].guard in graph._graph.guards  # not a rule that broke
        else:
            assert type(got) is type(want)
            assert isinstance(want, Exception) or form_of(got) == form_of(want)


@scenario(graphs=2)
def test_a_weighted_quantile_of_data_with_nan_after_effects():
    box = types.SimpleNamespace(calls=[])

    def f(x, w):
        box.calls.append(len(x))
        print("weighing")
        w *= 2
        return np.quantile(x, 0.5, weights=w, method="inverted_cdf")

    return f, [(v(4), np.ones(4)), (np.array([0, np.nan, 1]), np.ones(3)), lambda: box.calls]


@pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.quantile(x, Fraction(1, 2)),
        lambda x: np.nanpercentile(x, Fraction(50)),
        lambda x: np.polyval(x, Decimal(2)),
        lambda x: np.polyval(x / 2, 2**70),
        lambda x: np.trapezoid(x, dx=Fraction(1, 3)),
        lambda x: x[-1] * Fraction(1, 3),
        lambda x: np.maximum(x[-1], Fraction(7, 2)),
        lambda x: np.minimum(x[-1], Decimal("3.5")),
        lambda x: x.sum(initial=Fraction(1, 2), dtype=object),
        lambda x: np.max([x[-1], Fraction(7, 2)]),
        lambda x: np.kaiser(1, None),
        lambda x: np.dtype(("f8", len(x))).itemsize,
    ],
)
def test_no_value_from_a_probe_becomes_a_constant(backend, function):
    fast = st.jit(function, backend=backend)
    for n in (8, 3, 4):
        assert_same(fast(v(n, "i8")), function(v(n, "i8")))


@pytest.mark.parametrize(
    "line",
    [
        "np.flip(a, True), np.flip(t, (True, 2)), np.moveaxis(t, True, 0), np.expand_dims(a, True)",
        "np.split(a, [True, 3], 1)",
        "np.isreal(None), np.interp(None, np.sort(v), w)",
    ],
)
def test_odd_arguments_that_numpy_accepts(line):
    assert harness.check(line, sizes=harness.REPLAYED_AT[:2])


@pytest.fixture
def careless_rule(monkeypatch):
    """Makes np.emath.sqrt promise a real result, which holds until an element is negative."""
    monkeypatch.setattr(table, "OPS", {})
    monkeypatch.setattr(table, "_BY_FUNCTION", dict(table._BY_FUNCTION))
    monkeypatch.setattr("symtrace.capture.proxies.dispatch._ops", {})
    table._BY_FUNCTION.pop(np.emath.sqrt, None)

    @shaped(np.emath.sqrt)
    def rule(x: Operand):
        return x.shape


def _then_effects(x, log):
    root = np.emath.sqrt(x) * 2 + 1
    log.append(root.dtype.name)
    x += 1
    return root


def _between_effects_and_a_check(x, log):
    log.append(len(x))
    x -= 1
    root = np.emath.sqrt(x) * 2
    st.check(abs(root).sum() > 0)
    return root


@pytest.mark.usefixtures("careless_rule")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("signs", [(1, -1, 1, -1), (-1, 1, -1)])
@pytest.mark.parametrize("function", [_then_effects, _between_effects_and_a_check])
def test_jit_traces_again_without_a_rule_that_turns_out_wrong(backend, signs, function):
    fast = st.jit(function, backend=backend, fallback=False)
    for sign in signs:
        mine, theirs = ((sign * v(3), []) for _ in range(2))
        assert_same((fast(*mine), mine), (function(*theirs), theirs), exact=False)
    assert any(guard.reason == "no output rule" for guard in fast.graphs[-1].guards)


@pytest.mark.usefixtures("careless_rule")
@pytest.mark.parametrize("backend", BACKENDS)
def test_for_a_graph_a_wrong_rule_is_a_failed_guard(backend):
    x, log = -v(3), []
    with pytest.raises(st.GuardError, match=r"sqrt\(...\) returns float64 of shape \(3,\)"):
        st.trace(_then_effects, v(3), []).compile(backend)(x, log)
    assert_same((x, log), (-v(3), []))


@pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("call", "numbers"),
    [
        (lambda x, n: signal.sweep_poly(x[0], [1, 2], n), (0.0, 90.0)),
        (lambda x, n: np.rollaxis(x, 1, n), (0, -2)),
        (lambda x, n: np.rot90(x, n), (1, 5)),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_library_that_writes_to_a_number_does_so_once(backend, call, numbers, order):
    def f(x, n):
        before = n * 2 + 1
        return call(x, n), before * 3, n * 2 + 1

    fast = st.jit(f, backend=backend)
    for number in numbers[::order]:
        mine, theirs = np.array(number), np.array(number)
        assert_same((fast(r(3, 4), mine), mine), (f(r(3, 4), theirs), theirs))


def test_tracing_takes_back_a_write_to_a_number():
    phi = np.array(90.0)
    with pytest.raises(st.TraceError, match="sweep_poly writes to a 0-d array"):
        st.trace(lambda t, phi: signal.sweep_poly(t, [1, 2], phi), v(3), phi)
    assert phi == 90


@scenario(graphs=1)
def test_a_function_that_reads_memory_in_order_gets_numpys_layout():
    return lambda a: signal.symiirorder1(a.T.copy() * 2 + 1, 0.5, 0.1), [(r(40, 3),)]


@scenario()
def test_a_window_that_welch_has_locked_stays_unwritten():
    def f(x):
        window = x[:8] * 2 + 1
        signal.welch(x, window=window)
        window[:] = window * 2 + 1
        return window

    return f, [(r(64),)]


@scenario(graphs=2)
def test_a_failed_guard_unlocks_a_window_that_was_written():
    def f(x, window):
        window[:] = window * 2 + 1
        _, power = signal.welch(x, window=window)
        return power if power.sum() > 1000 else -power

    return f, [(r(64) * scale, v(8)) for scale in (1, 1000, 1)]
