"""Prints, errors and random draws happen on each replay, in order; and not at all if a guard fails."""

import contextlib
import sys
import traceback
import types

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import BACKENDS, r, scenario, v


@scenario(graphs=1)
def test_print_shows_each_replays_values():
    def f(x, step):
        print("before", x, x.shape, sep="|")
        x += 1
        print(f"step {step:03d}: {x.sum():.2f} {x!r}", "%d of %s" % (step, len(x)), end=".\n")  # noqa: UP031
        print(f"{x[0]} {step}" + str(step), [step, {"x": x}], file=sys.stdout)

    return f, [(v(n), n * 7) for n in (2, 5, 1)]


@scenario(graphs=3)
def test_a_string_used_as_a_value_is_pinned():
    return lambda x: {f"top {x.max():.0f}": len(x)}, [(v(2),), (v(3),), (v(2),), (-v(3),)]


@scenario(graphs=2)
def test_a_failed_guard_takes_back_every_effect():
    rng, box, log = np.random.default_rng(0), types.SimpleNamespace(calls=v(1)), []

    def f(x):
        print("drawing")
        x += rng.random(len(x)) + np.random.rand()
        box.calls = box.calls + 1
        log.append(x.sum())
        return x * 2 if x.max() > 50 else -x

    calls = [(v(3) * k,) for k in (1, 100, 2, 200, 3)]
    return f, [lambda: np.random.seed(1), *calls, rng.random, np.random.rand, lambda: (box.calls, log)]


@scenario(graphs=1)
def test_effects_before_an_error_stay():
    box = types.SimpleNamespace()

    def f(x, index):
        print("looking")
        box.last = x + 1
        assert x[index].sum() > 0, f"bad {x}"
        return x * 2

    index = np.array
    return f, [
        (v(3), index([0])),
        (v(4), index([9])),
        lambda: box.last,
        (-v(3), index([1])),
        lambda: box.last,
    ]


@scenario(graphs=1, exact=True)
def test_every_kind_of_draw():
    rng, legacy = np.random.default_rng(5), np.random.RandomState(5)

    def f(x):
        n, own = len(x), np.random.default_rng(len(x))
        rng.shuffle(x)
        np.random.seed(n)
        return (
            rng.integers(0, n, (n, 2)), rng.choice(n, 2), rng.permutation(x), rng.normal(x), rng.random(),
            legacy.randn(n, 2), legacy.randint(n), own.standard_normal(n, dtype=np.float32),
            np.random.uniform(size=n),
        )  # fmt: skip

    return f, [(v(3),), (v(8),), (v(1),), rng.random, legacy.rand]


@scenario(graphs=2)
def test_a_branch_on_a_draw():
    rng = np.random.default_rng(2)
    return lambda x: x[::-1] + 0 if rng.random() < 0.5 else x + 0, [*[(v(3),)] * 12, rng.random]


@scenario(graphs=2)
def test_a_handled_scalar_error():
    def f(a, b):
        try:
            return a // b
        except ZeroDivisionError:
            return None

    return f, [(7, 2), (7, 0), (9, 0), (9, 4)]


@scenario(graphs=1)
def test_a_handled_array_error_runs_the_handler():
    def f(x, index):
        x += 1
        try:
            return x[index]
        except IndexError:
            return x * 0
        finally:
            x *= 2

    return f, [(v(3), np.array([k])) for k in (0, 7, 1, 9)]


@scenario(graphs=1)
def test_a_context_manager_that_swallows_an_error():
    def f(a):
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(a)
        return a * 0

    return f, [(-np.eye(2),), (np.eye(2),), (-np.eye(3),), (np.eye(3) * 4,)]


@scenario(graphs=1)
def test_a_generator_as_a_context_manager():
    @contextlib.contextmanager
    def shifted(x, by):
        x += by
        yield x
        x -= by

    def f(x, by):
        with shifted(x, by) as y:
            return y * 2

    return f, [(v(3), 1.0), (v(4), 2.0)]


@scenario(graphs=1)
def test_errstate_as_a_decorator():
    @np.errstate(divide="raise")
    def inverse(x):
        return 1 / x

    return lambda x: inverse(x) + np.log(x - x), [(v(2),), (v(2) - 1,), (v(5),)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_graph_raises_what_the_function_raises(backend):
    def f(x, index, k):
        with np.errstate(divide="raise"):
            return x[index] / (x[0] - 1) * (6 // k)

    replay = st.trace(f, v(3) + 1, np.array([0]), 2).compile(backend)
    with pytest.raises(IndexError) as error:
        replay(v(3) + 1, np.array([5]), 2)
    assert "x[index]" in error.value.__notes__[0]
    with pytest.raises(FloatingPointError):
        replay(v(3), np.array([1]), 2)
    with pytest.raises(ZeroDivisionError):
        replay(v(3) + 1, np.array([1]), 0)


def test_tracing_leaves_everything_as_it_was(capsys):
    rng, box = np.random.default_rng(0), types.SimpleNamespace(total=v(2), log=[])
    before = rng.bit_generator.state

    def f(x, same):
        x += rng.random(2)
        box.total += x
        box.log.append(1)
        print(x)
        return 1 if (same + box.total).sum() > 0 else 2

    x = v(2)
    graph = st.trace(f, x, x)
    assert graph.failures(x, x) == []
    assert (x.tolist(), box.total.tolist(), box.log) == ([1, 2], [1, 2], [])
    assert rng.bit_generator.state == before
    assert capsys.readouterr().out == ""


def test_a_traceback_shows_the_users_frames_and_lines():
    def helper(a, b):
        return a @ b

    def model(x):
        return helper(x, x)

    with pytest.raises(ValueError, match=r"\(2, 3\)") as error:
        st.trace(model, r(2, 3))
    frames = traceback.extract_tb(error.value.__traceback__)
    own = [(frame.name, frame.line) for frame in frames if frame.filename == __file__]
    assert own[1:] == [("model", "return helper(x, x)"), ("helper", "return a @ b")]
    assert len(frames) <= 5


@scenario(graphs=1)
def test_a_string_stays_symbolic_through_variables_and_helpers():
    box, lines = types.SimpleNamespace(), []

    def report(message):
        print("[train] " + message)

    def f(x, step):
        message = f"step {step:{len(x)}d}: {x.sum():.2f}"
        x += 1
        report(message)
        box.last = message
        lines.append(message)
        return f"{message}!"

    return f, [*((v(n), n * 3) for n in range(1, 6)), lambda: (box.last, lines)]


@scenario(graphs=2)
def test_a_string_made_of_numbers_works_as_a_name():
    table, box = {"w1": 2, "w2": 3}, types.SimpleNamespace(w1=4, w2=5)

    def f(n):
        name = f"w{n}"
        table[f"seen {n % 1}"] = name
        found = table[name], getattr(box, name), dict(**{name: 1}), name in ("w1",), "w1".startswith((name,))
        return found, sorted([name, "w"]), name[1:], name * 2, isinstance(name, str), {name}

    return f, [lambda: table.update({"seen 0": ""}), (1,), lambda: table.update({"seen 0": ""}), (2,)]


@scenario(graphs=1)
def test_a_format_that_does_not_fit_raises_though_the_string_is_unused():
    def f(n):
        try:
            f"{n:s}"
        except ValueError:
            return n
        return None

    return f, [(1,), (2,)]


@scenario(graphs=1)
def test_a_long_string_built_piece_by_piece():
    def f(n):
        text = ""
        for k in range(200):
            text += f"{n + k},"
        return text

    return f, [(1,), (2,)]


@scenario(graphs=1)
def test_joining_strings_keeps_them_symbolic():
    def f(x):
        print(", ".join(f"{name}={value:.1f}" for name, value in {"low": x.min(), "high": x.max()}.items()))
        return (
            "x".join(map(str, x.shape)),
            str.join("-", ["rows", str(len(x))]),
            "".join([]),
            b"".join([b"a"]),
        )

    return f, [(v(6).reshape(2, 3),), (v(20).reshape(5, 4),)]


@scenario(falls_back="the message of the ValueError is used")
def test_the_message_of_a_caught_error_is_numpys():
    def f(a, b):
        try:
            return a + b
        except ValueError as error:
            print("failed:", error)

    return f, [(v(2), v(2)), (v(2), v(3)), (v(4), v(3))]


@scenario(falls_back="the message of the TypeError is used")
def test_the_message_of_a_caught_error_names_pythons_types():
    def f(n):
        try:
            return len(n)
        except TypeError as error:
            return error.args

    return f, [(1,)]


@scenario(graphs=1)
def test_the_message_of_pythons_own_error_may_be_used():
    def f(x):
        try:
            return x * (1, 2)[len("long")]
        except IndexError as error:
            return x, str(error)

    return f, [(v(2),), (v(3),)]


@scenario(graphs=3)
def test_messages_that_may_be_used():
    def f(a, b, name):
        try:
            if name == "own":
                raise ValueError(f"bad size {len(a)}")
            return float(name)
        except ValueError as error:
            print(error)
        try:
            return a + b
        except ValueError as error:
            raise RuntimeError(f"cannot add: {error}") from error

    return f, [(v(2), v(2), "own"), (v(3), v(3), "own"), (v(2), v(2), "x"), (v(2), v(3), "x")]


def batches(x, log):
    try:
        yield x
        yield x + 1
    finally:
        log.append("closed")


@scenario(graphs=1)
def test_a_generator_that_is_dropped_cleans_up_at_once():
    log = []

    def f(x):
        first = next(batches(x, log))
        log.append("after")
        return first + 1

    return f, [(v(2),), (v(3),), lambda: log]


@scenario(falls_back="left unfinished")
def test_an_unfinished_generator_in_an_object():
    log = []

    def f(x):
        loader = types.SimpleNamespace(batches=batches(x, log))
        return next(loader.batches) + 1

    return f, [(v(2),), lambda: log]


@scenario(falls_back="left unfinished")
def test_an_unfinished_generator_that_is_dropped_after_a_loop():
    log = []

    def f(x, turns):
        source = batches(x, log)
        x = next(source)
        for _ in range(turns):
            x = x + 1
        del source
        log.append("after")

    return f, [(v(2), 3), lambda: log]
