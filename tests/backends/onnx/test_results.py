"""Lists and globals among a model's outputs, SciPy's logarithms of sums, and the manual's example."""

import numpy as np
import pytest

import symtrace as st
from tests.backends.onnx.support import Model, RunFailed, check, exported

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


def test_a_pinned_item_of_a_list_that_is_an_input_is_checked():
    tokens = [1, 2]
    model = exported(lambda: tokens.append(int(TABLE[tokens].sum()) + tokens[-1]))
    assert model(tokens=[4, 2])["tokens:new"].tolist() == [4, 2, 8]
    with pytest.raises(RunFailed, match="guard failed"):
        model(tokens=[1, 2, 5])


def swapped(box):
    old, new = box["levels"]
    old += new
    box["levels"] = [new, old]


def rebuilt(box):
    box["levels"][0] = box["levels"][0] + 1
    box["levels"] = [box["levels"][0] * 2, box["levels"][1]]


def rotated(box):
    old = box["levels"].pop(0)
    old += 1
    box["levels"].append(old)


@pytest.mark.parametrize("function", [swapped, rebuilt, rotated])
def test_an_output_is_of_the_container_that_is_there_at_the_end(function):
    assert len(check(function, [{"levels": [np.ones(2), np.arange(2.0)]}]).outputs) == 2


def test_objects_that_hold_inputs_cannot_change_places():
    def step(box):
        box["old"]["u"] += box["new"]["u"]
        box["old"], box["new"] = box["new"], box["old"]

    with pytest.raises(st.TraceError, match="takes the place of"):
        exported(step, {"old": {"u": np.ones(2)}, "new": {"u": np.ones(2)}})


@pytest.mark.parametrize("writes_inside", [False, True])
def test_a_try_in_a_function_that_writes_is_refused(writes_inside):
    def total(x, n):
        x[0] = found = 0.0
        for i in range(n):
            try:
                if writes_inside:
                    x[0] += 1
                found += 1 / (i - 1)
            except ZeroDivisionError:
                found -= 1
        return found

    jitted = st.jit(total)
    for n in (3, 4, 5):
        jitted(np.ones(2), n)
    with pytest.raises(st.TraceError, match="try"):
        Model(jitted.graphs[-1])
