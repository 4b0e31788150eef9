"""Every op with a rule agrees with NumPy, at sizes other than those it was traced at."""

import zlib

import numpy as np
import pytest

import symtrace as st
from symtrace.core.table import OPS
from tests.numpy_ops import harness
from tests.numpy_ops.harness import check, nodes_of, outcome, trace_without_data
from tests.numpy_ops.samples import GUARDED, RAW_MEMORY, REJECTED, RUN_TIME, SYMBOLIC, UFUNCS

OTHER_DTYPES = ["float32", "int64", "complex128", "bool", "uint8", "float16", "int16", "complex64"]
ALL = [*UFUNCS, *SYMBOLIC, *GUARDED, *RUN_TIME, *RAW_MEMORY]


def usual_dtype(line):
    """float64, or int64 for a line that takes no floats."""
    function, names = harness.function_of(line)
    args = [harness.make_input(name, harness.TRACED_AT, "float64", "C") for name in names]
    return "int64" if isinstance(outcome(function, *args), TypeError) else "float64"


@pytest.mark.parametrize("line", UFUNCS + SYMBOLIC)
def test_one_graph_serves_every_size(line):
    assert len(check(line, usual_dtype(line))) == 1


@pytest.mark.parametrize("line", GUARDED + RUN_TIME + RAW_MEMORY)
def test_each_size_gets_a_graph_that_is_right(line):
    assert check(line)


@pytest.mark.parametrize("line", ALL)
def test_other_dtypes_agree(line):
    """The line picks its two dtypes, so that together the lines of a family meet them all."""
    first = zlib.crc32(line.encode())
    for place in range(first, first + 2):
        dtype = OTHER_DTYPES[place % len(OTHER_DTYPES)]
        check(line, dtype, harness.REPLAYED_AT[1::2], ("numpy", "native") if place == first else ("numpy",))


@pytest.mark.parametrize("line", ALL)
def test_tracing_needs_no_data(line):
    nodes = nodes_of(trace_without_data(line, usual_dtype(line)))
    assert not any(node.guard and node.guard.reason == "no output rule" for node in nodes)
    assert any(node.sizes for node in nodes) == (line in RUN_TIME)


@pytest.mark.parametrize("line", REJECTED)
def test_bad_arguments_raise_numpys_error_while_tracing(line):
    function, names = harness.function_of(line)
    error = outcome(
        function, *(harness.make_input(name, harness.TRACED_AT, "float64", "C") for name in names)
    )
    assert isinstance(error, Exception)
    assert type(outcome(trace_without_data, line)) is type(error)


def test_every_op_with_a_rule_has_a_sample():
    sampled = {
        node.op.reference for line in ALL for node in nodes_of(trace_without_data(line, usual_dtype(line)))
    }
    of_numpy = [
        op for op in OPS.values() if op.infer and getattr(np, op.name.partition(".")[0], None) is not None
    ]
    missing = {op.name for op in of_numpy if op.reference not in sampled and not op.effect}
    assert {
        name for name in missing if not isinstance(getattr(np, name.partition(".")[0]), np.ufunc)
    } == set()


def test_what_an_op_needs_of_sizes_reads_as_a_guard():
    def fit(design, target):
        return np.linalg.solve(design.T @ design, np.einsum("ij,i->j", design, target))

    graph = st.trace(fit, st.Spec(("rows", "columns")), st.Spec(("samples",)))
    (guard,) = [guard for guard in graph.guards if guard.kind == "shape"]
    assert (guard.reason, {symbol.name for symbol in guard.expr.free_symbols}) == (
        "einsum",
        {"rows", "samples"},
    )
    assert graph.outputs.shape == (graph.symbols["columns"],)
