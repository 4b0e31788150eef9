"""Enums, warning classes, built containers and library functions in a file."""

import collections
import dataclasses
import enum
import pickle
import sys
import warnings

import numpy as np
import pytest

import symtrace as st
from tests.formats.saved_programs import v
from tests.scenarios import assert_same


class Sign(enum.IntEnum):
    MINUS = -1
    PLUS = 1


class Drift(RuntimeWarning):
    pass


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(graph):
        graph.save(tmp_path / "graph")
        return st.load(tmp_path / "graph")

    return reloaded


def signed(x, sign=Sign.MINUS):
    warnings.warn("it drifts", Drift, stacklevel=1)
    return x * sign.value, Sign.PLUS


def test_enums_and_warnings_are_the_users_own_or_like_them(reloaded, tmp_path, monkeypatch):
    with pytest.warns(Drift):
        assert reloaded(st.trace(signed, v(2)))(v(3))[1] is Sign.PLUS
    monkeypatch.delitem(sys.modules, __name__)
    graph = reloaded(pickle.loads(pickle.dumps(st.load(tmp_path / "graph"))))
    for given in [(), (Sign.MINUS,)]:
        with pytest.warns(RuntimeWarning, match="drifts") as caught:
            x, sign = graph(v(3), *given)
        assert (x.tolist(), caught[0].category.__name__) == ([-1, -2, -3], "Drift")
        assert (sign == 1, sign.name, sign is Sign.PLUS) == (True, "PLUS", False)
    assert pickle.loads(pickle.dumps(sign)) is sign
    with pytest.raises(st.GuardError):
        graph(v(3), Sign.PLUS)


def test_containers_that_are_built_at_each_replay(reloaded):
    def function(x):
        groups = collections.defaultdict(list)
        groups["all"].append(x)
        return range(len(x)), collections.OrderedDict(x=x), collections.deque([x], 3), {1}, groups

    assert repr(reloaded(st.trace(function, v(2)))(v(3))) == repr(function(v(3)))


def test_scipy_beyond_the_op_table(reloaded):
    linalg, signal, special = (
        pytest.importorskip(f"scipy.{name}") for name in ("linalg", "signal", "special")
    )

    def function(x, act=special.expit):
        solved = linalg.lu_solve(linalg.lu_factor(np.diag(x)), act(x))
        return solved * signal.get_window("hann", len(x)), np.polynomial.laguerre.lagval(x, [1, 2])

    assert_same(reloaded(st.trace(function, v(3))).compile("numpy")(v(5)), function(v(5)))


@dataclasses.dataclass(frozen=True)
class Grid:
    size: int

    def __post_init__(self):
        object.__setattr__(self, "step", 1 / self.size)


def test_a_frozen_dataclass_keeps_attributes_that_are_not_fields(tmp_path):
    grid = Grid(4)
    st.trace(lambda x: (x * grid.step, grid), v(3)).save(tmp_path / "graph")
    assert vars(st.load(tmp_path / "graph")(v(3))[1]) == vars(grid)
