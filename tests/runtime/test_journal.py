"""A failed guard takes back the replay's own writes and draws, and no others, at a cost in proportion."""

import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import symtrace as st
from symtrace.numpy_ops.footprints import Span, views_at

BACKENDS = ["numpy", "native"]
IDS = np.array([4, 1, 4, -1])

WRITES = [
    "a[1, 2] = -1",
    "a[1:3, ::2] -= 100",
    "a[ids] -= 100",
    "a[ids, ids] = -1",
    "a[[0, 2], 1:] = -1",
    "a[a % 3 == 0] = -1",
    "a.T[2][ids] = -1",
    "a.reshape(-1)[7:11] = -1",
    "a[2].fill(-1)",
    "row = a[1]\n    a.shape = (6, 7)\n    row[:] = -1\n    a[5, 6] = -1\n    a.shape = (7, 6)",
    "a[1] = -1\n    a.setflags(write=False)\n    a.setflags(write=True)",
    "np.negative(a[1], out=a[2])",
    "np.negative(a, out=a, where=a[0] > 3)",
    "np.clip(a, -2, -1, out=a, where=a > 30)",
    "np.copyto(a, -1, where=a > 30)",
    "np.sum(-a, axis=0, out=a[1], where=a > 20)",
    "np.subtract.at(a, (ids, 2), 100)",
    "np.put(a, ids, -1)",
    "np.put(a, ids * 20, -1, mode='clip')",
    "a.put(ids * 20, -1, 'wrap')",
    "np.put_along_axis(a, ids[None], -1, axis=1)",
    "np.putmask(a, a > 30, -1)",
    "np.place(a, a > 30, [-1])",
    "np.fill_diagonal(a, -1)",
    "np.fill_diagonal(a[:, :2], -1, wrap=True)",
    "a.flat[ids] = -1",
    "a.flat[3:20:4] = -1",
    "st.wait(st.fork(lambda row: row.fill(-1), a[3]))",
    "st.cond(a[0, 0] > 9, lambda: a[1].fill(-1), lambda: a[2].fill(-1))",
]
LOOPS = [
    "for i in range(n): a[1, 1:] -= 100",
    "for i in range(n - 3): a[1] -= 100\n    a[0, 0] = -1",
    "for i in range(1, n): a[i] -= 100",
    "for i in range(n): a[..., 2 * i - 3] = -1",
    "for i in range(n, 0, -2): a[-i][1] = -1",
    "for i in range(n):\n        for j in range(1, n): a[i][j] = -1",
    "for i in range(n):\n        for j in range(i): a[i, j] = -1",
    "for i in range(n): a[i, i] = -1",
    "for i in range(n): a[ids[i]] -= 100",
    "for i in range(n): a[ids[i]][i] = -1",
    "for i in range(n):\n        if ids[i] > 2: a[i] = -1",
    "for i in range(n):\n        if ids[i] < 2: break\n        a[i] = -1",
    "row = a[2]\n    for i in range(n): row -= 100",
    "row = a[2]\n    while row[0] > -500: row -= 100",
]
PYTHON_LOOPS = [
    "for i in range(n * 50): a[ids, i % 2] -= 100",
    "u, w = a[0], a[3]\n    for i in range(n):\n        u[1:] = -1\n        u, w = w, u",
]


def function_of(body, meanwhile):
    source = f"def f(a, ids, n, go):\n    {body}\n    return 'on' if meanwhile(go)[0] > 0 else None"
    exec(source, names := {"np": np, "st": st, "meanwhile": meanwhile})
    return names["f"]


def table():
    return np.arange(1.0, 43).reshape(7, 6)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("body", WRITES + LOOPS + PYTHON_LOOPS)
def test_only_the_written_elements_are_restored(body, backend):
    a, written = table(), table()
    function_of(body, lambda go: go)(written, IDS, 3, np.ones(1))
    others = written == a

    @st.custom_op("journal.meanwhile", infer=lambda go: go)
    def meanwhile(go):
        a[others] += 1000 * (go[0] < 0)
        return go.copy()

    replay = st.trace(function_of(body, meanwhile), table(), IDS, 3, np.ones(1)).compile(backend)
    with pytest.raises(st.GuardError):
        replay(a, IDS, 3, -np.ones(1))
    np.testing.assert_array_equal(a, table() + 1000 * others)
    replay(passed := table(), IDS, 3, np.ones(1))
    np.testing.assert_array_equal(passed, written)


@pytest.mark.parametrize("body", LOOPS)
def test_a_loop_ahead_of_a_guard_still_compiles_whole(body):
    replay = st.trace(function_of(body, lambda go: go), table(), IDS, 3, np.ones(1)).compile("native")
    assert "loop_0(" in replay.source
    assert " in range(" not in replay.source.partition("else:")[0].partition("\n#")[0]


def peak_of(function, *args):
    function(*args)
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "body",
    [
        "a[ids] -= 1",
        "np.add.at(a, ids, 1)",
        "np.put(a, ids, 1)",
        "for i in range(n): a[i] -= 1",
        "for i in range(len(ids)): a[ids[i]] -= 1",
        "for i in range(n * 500): a[:50] -= 1",
        "for i in range(n * 50):\n        if i % 2: a[:50] -= 1",
        "row = a[0]\n    for i in range(n * 500): row[ids] -= 1",
    ],
)
def test_a_small_update_copies_no_table(body, backend):
    args = np.ones((20_000, 64)), IDS, 3, np.ones(1)
    assert peak_of(st.trace(function_of(body, lambda go: go), *args).compile(backend), *args) < 100_000


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("write", ["a[i + 5] = -1", "a[ids[i] * i * 9] = -1", "np.put(a, [0, 99 * i], -1)"])
def test_a_bad_index_raises_in_its_place(write, backend):
    function = function_of(f"for i in range(n): {write}", lambda go: go)
    replay = st.trace(function, table(), IDS, 1, np.ones(1)).compile(backend)
    outcomes = []
    for call in (function, replay):
        with pytest.raises(IndexError) as caught:
            call(a := table(), IDS, 3, np.ones(1))
        outcomes.append((str(caught.value), a.tolist()))
    assert outcomes[0] == outcomes[1]


def test_a_span_covers_the_positions_that_its_axis_has():
    ends = range(-7, 8, 2)
    for scale, offset, start, stop, step in itertools.product((1, -2), (0, 3), ends, ends, (1, 3, -2)):
        positions = (scale * i + offset for i in range(start, stop, step))
        views = views_at(np.arange(5), [(Span(scale, offset, start, stop, step),)])
        assert {n for view in views for n in view} == {n % 5 for n in positions if -5 <= n < 5}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("other_draws", [0, 1])
def test_a_generator_goes_back_only_to_the_last_draw_of_another(other_draws, make, backend):
    rng, twin = make(0), make(0)
    draw = rng.standard_normal

    @st.custom_op("journal.other_thread", infer=lambda go: go)
    def meanwhile(go):
        draw(other_draws * int(go[0] < 0))
        return go.copy()

    def f(go):
        rng.standard_normal(3)
        go = meanwhile(go)
        rng.standard_normal(1)
        rng.random()
        return "on" if go[0] > 0 else None

    with pytest.raises(st.GuardError):
        st.trace(f, np.ones(1)).compile(backend)(-np.ones(1))
    twin.standard_normal(4 * other_draws)
    assert rng.standard_normal(2).tolist() == twin.standard_normal(2).tolist()


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_threads_never_repeat_a_draw(make):
    rng = make(0)

    def draw(go):
        z = rng.standard_normal(5000)
        return z[0] if (z * go).any() else None

    def attempt(number):
        try:
            return replay(np.full(1, number % 2.0))
        except st.GuardError:
            return None

    replay = st.trace(draw, np.ones(1)).compile("numpy")
    with ThreadPoolExecutor(3) as pool:
        samples = set(pool.map(attempt, range(600)))
    assert len(samples - {None}) == 300


def test_a_failed_guard_puts_a_deleted_attribute_back_in_its_place():
    class Model:
        cache = None

    def f(model, x):
        del model.cache
        return x if x.sum() > 0 else -x

    model = Model()
    model.cache, model.size = "full", 3
    graph = st.trace(f, model, np.ones(3))
    with pytest.raises(st.GuardError):
        graph(model, -np.ones(3))
    assert list(vars(model).items()) == [("cache", "full"), ("size", 3)]
