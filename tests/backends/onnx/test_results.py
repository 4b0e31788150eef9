"""Lists and globals among a model's outputs, SciPy's logarithms of sums, and the manual's example."""

import numpy as np
import pytest

from tests.backends.onnx.support import check, exported

TABLE = np.arange(10.0)
LAST = None


def appended(tokens):
    tokens.append(int(TABLE[tokens].argmax()))
    return tokens


@pytest.mark.parametrize(
    "function",
    [
        appended,
        lambda tokens: (TABLE[tokens], tokens)[1],
        lambda tokens: tokens + [int(TABLE[tokens].argmax())],  # noqa: RUF005
        lambda tokens: TABLE[tokens].argsort().tolist(),
    ],
)
def test_a_list_of_numbers_in_the_result_is_a_vector(function):
    model = exported(function, [1, 2])
    for tokens in ([4], [3, 9, 1]):
        assert model(tokens)["result"].tolist() == function(tokens)


def test_a_list_is_told_from_the_one_that_takes_its_place():
    def flush(box):
        old = box["tokens"]
        box["tokens"] = [TABLE[old].sum()]
        old.append(0)
        return old

    made = exported(flush, {"tokens": [1, 2]})({"tokens": [3, 4, 1]})
    assert {name: x.tolist() for name, x in made.items()} == {
        "result": [3, 4, 1, 0],
        "box['tokens'][0]:new": 8,
    }


def test_a_global_that_is_only_stored_goes_by_its_name():
    def remember(x):
        global LAST
        LAST = x + 1

    assert exported(remember, TABLE).outputs == ["LAST:new"]


@pytest.mark.parametrize("name", ["logsumexp", "log_softmax"])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_scipys_logarithms_of_sums(name, axis):
    function = getattr(pytest.importorskip("scipy.special"), name)
    odd = np.array([[-np.inf, -np.inf], [np.inf, 1], [np.nan, 0], [1e3, 999]])
    check(lambda x: function(x, axis=axis), (TABLE.reshape(2, 5),), (odd,), (odd[:1],), (odd[3:],))
