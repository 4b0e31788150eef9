"""The fuzzer finds faults that are planted in the library, and shrinks them."""

import numpy as np
import pytest

from symtrace.formats import saving
from symtrace.ir.program import Program
from symtrace.loops.fusion import inlining
from symtrace.runtime import journal
from tests.fuzz.cases import Case
from tests.fuzz.checking import fault_in
from tests.fuzz.latitude import Latitude
from tests.fuzz.shrinking import shrink
from tests.fuzz.writing import random_case


def without_guards_of(kind):
    def plant(patch):
        whole = Program.entry_guards
        patch.setattr(Program, "entry_guards", lambda self: [g for g in whole(self) if g.kind != kind])

    return plant


def lose_axes(patch):
    whole = saving.load

    def load(path):
        frozen = whole(path)
        for node in frozen.graph_parts()[0].nodes:
            node.kwargs.pop("axis", None)
        return frozen

    patch.setattr(saving, "load", load)


def no_undoing(patch):
    patch.setattr(journal.Journal, "undo", lambda self: None)


def no_scratch(patch):
    patch.setattr(inlining, "may_overlap", lambda *_: False)


# Each with the route that shows it, and the kinds of statement to search.
PLANTED = {
    "no shape guards": (without_guards_of("shape"), "numpy", ["scalars"]),
    "no state guards": (without_guards_of("state"), "numpy", ["state"]),
    "no alias guards": (without_guards_of("alias"), "native", ["hazards"]),
    "no undoing": (no_undoing, "numpy", ["hazards"]),
    "no scratch": (no_scratch, "native", ["hazards"]),
    "a file loses axes": (lose_axes, "file", ["reductions"]),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_found_and_shrunk(name, monkeypatch):
    plant, route, kinds = PLANTED[name]
    with monkeypatch.context() as patch:
        plant(patch)
        cases = (random_case(seed, kinds) for seed in range(200))
        case, fault = next((case, fault) for case in cases if (fault := fault_in(case, routes=[route])))
        case, fault = shrink(case, fault)
        assert fault_in(case, routes=[route])
    assert len(case.body.splitlines()) <= 4
    assert len(case.calls) <= 2
    assert fault_in(case) is None


def test_a_seed_gives_one_case():
    assert random_case(7) == random_case(7) != random_case(8)


@pytest.mark.parametrize(
    ("terms", "has_latitude"),
    [([0.25, -3.0, np.inf], False), ([0.1, 0.2, 0.3], True), (np.float32([2**24, 1, 1]), True)],
)
def test_only_a_sum_that_can_round_has_latitude(terms, has_latitude):
    latitude = Latitude()
    latitude.marks()["_sum"](terms)
    assert latitude.in_values == has_latitude


def test_a_call_that_never_ends_is_left_out():
    assert fault_in(Case.of("while k:\n k += 1", [{"k": "1"}])) is None
