"""`st.check_shapes`."""

import numpy as np
import pytest

import symtrace as st
from symtrace import Spec

W = np.ones((64, 10), np.float32)


def attend(q, k, v, transposes):
    scores = q @ (k.swapaxes(1, 2) if transposes else k)
    return scores @ v


def block(x, transposes=True):
    return attend(x, x, x, transposes) @ W


@pytest.mark.parametrize("wrapped", [block, st.jit(block)])
def test_it_returns_specs_with_the_names_and_numbers(wrapped):
    result = st.check_shapes(wrapped, Spec(("B", "T", 64), "float32"))
    assert result.shape == ("B", "T", 10) and result == Spec(("B", "T", 10), "float32")


def test_the_result_keeps_its_structure():
    def function(x, heads):
        return {"split": x.reshape(len(x), heads, -1), "rest": (x[1:], x.shape[1], None)}

    result = st.check_shapes(function, x=Spec(("n", 12)), heads=3)
    assert result["split"] == Spec(("n", 3, 4))
    assert result["rest"][1:] == (12, None) and repr(result["rest"][0]) == "Spec((n - 1, 12), 'float64')"


@pytest.mark.parametrize("hints", [{}, {"T": 64}, {"T": 8, "B": 2}])
def test_a_missing_transpose_is_found_with_its_line_calls_and_shapes(hints):
    with pytest.raises(st.GuardError) as caught:
        st.check_shapes(block, Spec(("B", "T", 64), hints=hints), False)
    first, at, given, caller, _ = str(caught.value).splitlines()
    assert first == "block() needs T == 64, but T stands for any size."
    assert "scores = q @" in at and "return attend(" in caller
    assert given == "  matmul is given (B, T, 64) and (B, T, 64)"
    assert [str(failure.guard) for failure in caught.value.failures] == ["T == 64"]


def in_a_loop(a, b):
    for _ in range(len(a)):
        a = a + b
    return a


def on_one_side(a, b):
    return a if a.sum() > 0 else a * b


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a + b,
        lambda a, b: a @ b,
        lambda a, b: np.stack([a, b]),
        lambda a, b: a[1:] - a,
        lambda a, b: a[1:-1] @ W,
        lambda a, b: a[::4] + b[::4],
        lambda a, b: a + np.concatenate([b, b]),
        lambda a, b: a.reshape(8, 8),
        lambda a, b: (a @ W)[20],
        lambda a, b: dict.fromkeys(range(len(a))),
        lambda a, b: tuple(a),
        in_a_loop,
        on_one_side,
    ],
)
def test_a_name_may_not_be_tied_down(function):
    with pytest.raises(st.GuardError, match=r"stands for any size|may differ"):
        st.check_shapes(function, Spec(("n",)), Spec(("m",)))


@pytest.mark.parametrize(
    ("function", "rank"),
    [
        (lambda a, b: a.max() + b[3], 0),
        (lambda a, b: a.reshape(-1, 13), 2),
        (lambda a, b: a.reshape(-1, 768), 2),
        (lambda a, b: a.reshape(-1, len(b)), 2),
        (lambda a, b: a + W[: len(a), 0], 1),
        (lambda a, b: a + b[: len(a)], 1),
        (lambda a, b: a[:, None] * b, 2),
        (lambda a, b: a[a > 0], 1),
        (lambda a, b: a if a.sum() > 0 else -a, 1),
    ],
)
def test_limits_that_leave_a_name_room_pass(function, rank):
    assert st.check_shapes(function, Spec(("n",)), Spec(("m",))).ndim == rank


def test_other_errors_are_those_of_a_trace():
    with pytest.raises(ValueError, match="inner sizes differ"):
        st.check_shapes(block, Spec(("B", "T", 63)))
    with pytest.raises(st.UndecidableError, match="hints"):
        st.check_shapes(lambda x: x if len(x) > 9 else x[None], Spec(("n",)))
    assert st.check_shapes(lambda x: x if len(x) > 9 else x[None], Spec(("n",), hints={"n": 3})) == Spec(
        (1, "n")
    )


def test_nothing_happens(capsys):
    def function(x, out):
        out += 1
        print("called")
        return x

    out = np.zeros(2)
    st.check_shapes(function, Spec(("n",)), out)
    assert not out.any() and capsys.readouterr().out == ""
