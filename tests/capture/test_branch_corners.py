"""Sides of a branch on data that raise or store, where a graph could easily tell another story."""

import contextlib

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import scenario, v

BOTH_WAYS = [(v(3),), (-v(3),), (v(3),), (-v(3),)]


def caught(function, x):
    with pytest.raises(Exception) as info:
        function(x)
    return info.value


def taught(f, **options):
    jitted = st.jit(f, backend="numpy", **options)
    jitted(v(3))
    return jitted


pytestmark = pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")


@scenario()
def test_an_attribute_error_that_the_interpreter_catches():
    class Lazy:
        def __init__(self, x):
            self.x = x

        @property
        def root(self):
            if self.x.sum() < 0:
                raise AttributeError("root")
            return self.x * 2

    return lambda x: (getattr(Lazy(x), "root", None), hasattr(Lazy(x), "root")), BOTH_WAYS


@scenario()
def test_a_class_that_is_raised_is_called_only_on_its_side():
    made = []

    class Negative(Exception):
        def __init__(self):
            made.append(1)

    def f(x):
        if x.sum() < 0:
            raise Negative
        return x * 2

    return f, [*BOTH_WAYS, lambda: made]


@scenario()
def test_a_class_attribute_shows_where_no_side_has_hidden_it():
    class Counter:
        n = 0

    counter = Counter()

    def f(x):
        if x.sum() < 0:
            counter.n = 5
        Counter.n += 1
        return counter.n

    return f, BOTH_WAYS


def test_an_error_from_outside_is_raised_itself():
    error = ValueError("negative")

    def f(x):
        if x.sum() < 0:
            raise error
        return x * 2

    assert caught(taught(f), -v(3)) is error


def test_a_bare_raise_takes_what_the_caller_is_handling():
    def again():
        raise

    def f(x):
        if x.sum() < 0:
            again()
        return x * 2

    jitted = taught(f)
    for key in "ab":
        try:
            raise KeyError(key)
        except KeyError as error:
            assert caught(jitted, -v(3)) is error


def test_an_error_keeps_its_context():
    def check(x):
        if x.sum() < 0:
            raise ValueError("negative")
        return x * 2

    def f(x):
        try:
            raise KeyError("first")
        except KeyError:
            return check(x)

    assert type(caught(taught(f), -v(3)).__context__) is KeyError


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.exceptions.AxisError(3, 1),
        lambda: NameError("gone", name="n"),
        lambda: OSError("plain"),
        lambda: OSError(2, "missing", "file"),
    ],
)
def test_an_error_keeps_its_slots(make):
    def f(x):
        if x.sum() < 0:
            raise make()
        return x * 2

    got, want = caught(taught(f), -v(3)), make()
    assert (type(got), str(got), getattr(got, "name", 0)) == (type(want), str(want), getattr(want, "name", 0))


def test_a_store_in_a_side_is_not_saved(tmp_path):
    class Tally:
        pass

    tally = Tally()

    def f(x, tally=tally):
        if x.sum() < 0:
            tally.total = x.sum()
        return x * 2

    with pytest.raises(st.FormatError):
        taught(f).graphs[0].save(tmp_path / "graph")


@st.custom_op("doubled_ahead_of_a_branch")
def doubled(x):
    return x * 2


@pytest.mark.parametrize("step", [lambda x: doubled(x), lambda x: x * np.random.default_rng().normal()])
def test_with_no_fallback_nothing_irreversible_is_tried_again(step):
    def f(x):
        found = []
        if step(x).sum() < 0:
            found.append(1)
        return found

    with pytest.raises(st.TraceError, match="cannot be undone"):
        taught(f, fallback=False)


class Bag:
    pass


@scenario()
def test_vars_shows_only_what_the_side_that_ran_has_stored():
    def f(x, bag):
        if x[0] < 0:
            bag.a = 1.0
        return list(vars(bag))

    return f, [(x, Bag()) for (x,) in BOTH_WAYS]


@scenario()
def test_vars_has_the_order_of_the_side_that_ran():
    def f(x, bag):
        if x[0] < 0:
            bag.a, bag.b = 1, 2
        else:
            bag.b, bag.a = 3, 4
        return list(vars(bag))

    return f, [(x, Bag()) for (x,) in BOTH_WAYS]


class Abort(BaseException):
    pass


@pytest.mark.parametrize("kind", [Abort, KeyboardInterrupt])
@pytest.mark.parametrize("on_data", [True, False])
def test_an_error_that_is_no_exception_comes_only_when_reached_and_after_the_writes(kind, on_data):
    def f(x):
        x += 1
        if x[0] < 0 if on_data else len(x) == 2:
            raise kind
        return x

    jitted, x = st.jit(f, backend="numpy"), np.array([-5.0, 0])
    assert jitted(v(3)).tolist() == [2, 3, 4]
    with pytest.raises(kind):
        jitted(x)
    assert x.tolist() == [-4, 1]


@scenario()
def test_an_error_that_is_suppressed_in_a_branch_whose_other_side_returns_nothing():
    def f(places, x):
        if places[0]:
            with contextlib.suppress(IndexError):
                x[places] = 7
            return x

    return f, [(np.array(places), v(2)) for places in ([1, 4], [1, 0], [0, 4], [1, 4])]


@scenario()
def test_a_variable_of_a_closure_cannot_be_deleted_twice():
    def f(x):
        def read():
            return kept  # noqa: F821

        kept = x
        for _ in x:
            del kept

    return f, [(v(1),), (v(2),), (v(3),)]


@scenario(graphs=1)
def test_an_answer_is_not_taken_for_a_mask_that_shared_its_count():
    def limited(a, b):
        return max(b, 2.5), max(a, 2.5)

    def f(x):
        if x is None:
            return None
        mask = x > 1
        large = x[mask]
        return large, limited(len(x[mask]), len(x[~mask]))

    return f, [(v(5),), (-v(5),), (v(2),)]


@pytest.mark.parametrize(("error", "vast"), [(MemoryError, 2**55), (ValueError, 2**62)])
def test_a_loop_catches_a_lack_of_room(error, vast):
    def f(x, n):
        for i in range(len(x)):
            try:
                total = np.ones(n).sum()
            except error:
                total = np.float64(-1)
            x[i] = total
        return x

    jitted = st.jit(f, backend="numpy")
    for n in (2, 4, vast):
        assert jitted(v(3), n).tolist() == f(v(3), n).tolist()


@scenario()
def test_a_write_between_an_inner_choice_and_a_raise():
    def f(x):
        if x[0] < 0:
            x[2] = max(int(x[1]), 1.5)
            raise ValueError
        return x * 2

    return f, [(sign * v(3),) for sign in (1, -1, 1, -1)]


@scenario()
def test_a_print_ahead_of_a_raise_in_a_batch():
    def fail(item):
        print("reached")
        raise ValueError

    def f(x):
        if x[0] < 0:
            return st.vmap(fail)(x)
        return x * 2

    return f, BOTH_WAYS
