"""Assigning to an array's shape or flags changes that very object, and no other."""

import types

import pytest

import symtrace as st
from tests.scenarios import BACKENDS, module, r, scenario, v

BODIES = [
    "x.shape = (-1, 2); return x * 2, x",
    "y = x * 2; y.shape = 2, len(x) // 2; return y + 1",
    "y = np.asarray(x); y.shape = (1, -1); return x + 1, y is x, x.shape",
    "y = np.ascontiguousarray(x); y.shape = (1, -1); return x + 1, x.shape",
    "y = x[:]; y.shape = (1, -1); y += 1; return x * 2, y",
    "t = x[::-1]; e = x + 1; x.shape = (2, -1); return t * 2 + e, x.T * 3",
    "a = x * 2; b = x * 2; a.shape = (2, -1); return b + 1, a + 1",
    "a = np.arange(6.0); a.shape = (2, 3); a.shape = (3, 2); a[0] = x[0]; return a",
    "a = np.array([1, 2, 3, 4]); b = [a]; a.shape = (2, 2); return b[0] * 2",
    "own.w = x * 2; own.w.shape = (2, -1); return own.w.sum(0)",
    "own.kept.shape = (2, 2); return own.kept * 2",
    "x.shape = (2, -1); return x[0] if x[0, 0] > 0 else x[1]",
    "y = np.outer(x, x).T; print('before'); y.shape = -1; print('after')",
    "x.shape = (7, -1) if len(x) == 6 else -1",
    "y = np.outer(x, x).T\n    try: y.shape = -1\n    except AttributeError: return 0",
    "for n in range(3): x.shape = (1, *x.shape)\n    return x",
    "x.setflags(write=False); return x * 2, x.flags.writeable",
    "y = x * 2; y += 1; y.flags.writeable = False; return y, y.flags.writeable, y[1:].flags.writeable",
    "t = x[1:]; x.flags['W'] = False; t += 1; t *= 2; return x + 1",
    "y = x * 2; y.setflags(write=0); y.setflags(write=1); y += 1; return y",
    "y = x * 2; y.setflags(write=False); t = y[1:]; print('before'); t.setflags(write=True)",
    "y = x * 2; y.setflags(write=False)\n    try: y[0] = 1\n    except ValueError: return y",
    "y = x * 2; y.setflags(write=False); y.reshape(2, -1)[:] = x.reshape(2, -1) * 3 + 1",
    "x.setflags(write=False); return x if x[0] > 0 else -x",
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("body", BODIES)
@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")
def test_as_the_call(body, backend):
    def build():
        names = module(f"def f(x):\n    {body}")
        own = names["own"] = types.SimpleNamespace(kept=v(4))
        arrays = [v(4), v(6), -v(4), v(8)[::2]]
        return names["f"], [
            *((x,) for x in arrays),
            lambda: ([x.flags.writeable for x in arrays], vars(own)),
        ]

    scenario(graphs=4)(build)(backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_tracing_changes_nothing_and_a_failed_guard_undoes_it(backend):
    def f(x):
        x.shape = (2, -1)
        x.setflags(write=False)
        return x if x[0, 0] > 0 else None

    x, negative = v(4), -v(4)
    graph = st.trace(f, x).compile(backend)
    with pytest.raises(st.GuardError):
        graph(negative)
    assert all(a.shape == (4,) and a.flags.writeable for a in (x, negative))
    assert graph(x) is x
    assert (x.shape, x.flags.writeable) == ((2, 2), False)


def as_row(x, y):
    x.shape = (1, -1)
    return x + 1, y + 1


def test_one_array_in_two_places():
    x = v(3)
    for graph in (st.trace(as_row, v(3), v(3)), st.trace(as_row, x, x[:])):
        with pytest.raises(st.GuardError):
            graph(x, x)
    with pytest.raises(st.TraceError, match="it is also y"):
        st.trace(as_row, x, x)


def test_inlined_frozen_and_saved(tmp_path):
    graph, x = st.trace(as_row, v(3), v(3)), v(3)
    outer = st.trace(lambda x: (graph(x, x * 2), x * 2)[1], v(3))
    assert outer(x).shape == x.shape == (1, 3)
    with pytest.raises(st.SymtraceError, match="shape or flags of x"):
        graph.freeze(x=v(3))
    with pytest.raises(st.SymtraceError, match="set_shape"):
        graph.freeze().save(tmp_path / "graph")


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda x: x.setflags(write=True), "made writable"),
        (lambda x: x.setflags(align=False), "align"),
        (lambda x: st.cond(x.any(), lambda: x.setflags(write=False), lambda: None), "body sets"),
    ],
)
def test_refusals(function, problem):
    x = r(3)
    x.setflags(write=False)
    with pytest.raises(st.TraceError, match=problem):
        st.trace(function, x)


def test_a_backend_that_would_change_a_copy_leaves_it_to_numpy():
    x = v(3)
    st.trace(as_row, v(3), v(3)).compile("array_api")(x, v(3))
    assert x.shape == (1, 3)


def test_the_shape_of_an_array_that_is_being_iterated():
    def flatten_on_the_way(x):
        for _ in x:
            x.shape = -1

    with pytest.raises(st.TraceError, match="while it is iterated"):
        st.trace(flatten_on_the_way, r(2, 3))
