"""A class or function of the user's is theirs, whatever its module is called."""

import sys
import types

import numpy as np
import pytest

import symtrace as st

SOURCE = """
import functools
import numpy as np

calls = []

class Doubling:
    def __setattr__(self, name, value):
        object.__setattr__(self, name, value * 2)

class Settings:
    def __init__(self):
        self.scale = 2.0

class Key:
    def __repr__(self):
        calls.append("repr")
        return "key"

class Failure(ValueError):
    def __init__(self, what):
        calls.append("init")
        super().__init__(f"bad {what}")

settings, table = Settings(), {Key(): 1, "scale": 3}

@functools.wraps(np.sum)
def counted_sum(x):
    calls.append("sum")
    return x.sum()

def store(box, x):
    box.y = x + 1

def scaled(x):
    return x * settings.scale if settings else x

def looked_up(x):
    return x * sum(table.values())

def checked(x):
    if x[0] < 0:
        raise Failure("sign")
    return x

def summed(x):
    return counted_sum(x)
"""


@pytest.fixture(params=[None, "mailbox", "typing_helpers", "numpy_helpers"])
def user(request, monkeypatch):
    """With no name, as in a bare `exec`, classes say that they are from `builtins`."""
    module = types.ModuleType(request.param or "")
    if request.param is None:
        del module.__name__
    else:
        module.__file__ = f"{request.param}.py"
        monkeypatch.setitem(sys.modules, request.param, module)
    exec(SOURCE, vars(module))
    return module


def test_a_setter_runs_once(user):
    st.jit(user.store)(box := user.Doubling(), np.ones(2))
    assert box.y.tolist() == [4, 4]


def test_a_changed_attribute_is_seen(user):
    fast = st.jit(user.scaled)
    assert fast(np.ones(1)) == 2
    user.settings.scale = 5.0
    assert fast(np.ones(1)) == 5


def test_an_edited_class_is_seen(user):
    fast = st.jit(user.scaled)
    assert fast(np.ones(1)) == 2
    user.Settings.__bool__ = lambda _: False
    assert fast(np.ones(1)) == 1


def test_a_key_is_named_without_its_code(user):
    assert st.jit(user.looked_up)(np.ones(1)) == 4
    assert not user.calls


@pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")
def test_an_error_is_made_once(user):
    fast = st.jit(user.checked)
    for sign in (1, -1, 1, -1):
        if sign > 0:
            fast(np.ones(1))
        else:
            with pytest.raises(user.Failure, match=r"^bad sign$"):
                fast(-np.ones(1))
    assert user.calls == ["init"] * 2


def test_a_wrapper_of_numpys_function_is_traced(user):
    fast = st.jit(user.summed)
    assert [fast(np.ones(2)) for _ in range(3)] == [2] * 3
    assert user.calls == ["sum"] * 3
