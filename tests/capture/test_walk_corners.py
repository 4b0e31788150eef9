"""Statements whose blocks a walk could easily run otherwise than the interpreter does."""

import dataclasses
import functools
import inspect
import math
import operator
import time
import types

import numpy as np
import pytest

import symtrace as st
from symtrace.capture.bytecode import eager
from symtrace.capture.models import folds
from tests.scenarios import agrees, assert_same, module

pytestmark = pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")

CALLS = [(np.array(x),) for x in ([-1.0, -2, 3, 0, 5], [2.0, -1], [-1.0, 2, 4])]

HELPERS = """
import contextlib

def positive(v):
    if v > 0:
        return v

def first_above(x, limit):
    for item in x:
        if item > limit:
            return item

def positives(x):
    for item in x:
        if item > 0:
            yield item

def total(x):
    t = 0.0
    for item in positives(x):
        t += item
    return t
"""


def function_of(body):
    lines = "".join(f"    {line}\n" for line in body.split("|"))
    return module(f"{HELPERS}\ndef f(x):\n{lines}")["f"]


@pytest.mark.parametrize(
    "body",
    [
        "if positive(x[0]) is None:| return 1|return 2",
        "return 1 if positive(x[0]) is not None else 2",
        "n = 0|for i in range(len(x)):| if positive(x[i]) is not None:|  n += 1|return n",
        "j = 0|while first_above(x, j) is not None:| j += 1|return j",
    ],
)
def test_a_result_that_may_be_none_is_tested_as_it_comes(body):
    assert len(agrees(function_of(body), *CALLS).graphs) == 1


@pytest.mark.parametrize(
    "body",
    [
        "if x[0] > 0:| w = 1|return len([w for w in [w]])",
        "if x[0] > 0:| w = 1|return w is None, [w for w in (1, 2)]",
        "w = 1|if x[0] > 0:| w = 2|return [w for _ in (1, 2) for w in [w]]",
        "u = 0|for i in range(len(x)):| del u; w = u; u = 1|return u",
        "u = 0|for i in range(len(x)):| del u; del u; u = 1|return u",
        "t = 0|for i in range(len(x)):| t += len([w for w in (1, 2)]); u = [w]; w = 1|return t",
        "for item in x:| u = x if item > 0 else None| x[0] += len([u for u in range(u is None)])|return x",
    ],
)
def test_a_variable_that_its_own_line_empties(body):
    agrees(function_of(body), *CALLS)


@pytest.mark.parametrize(
    "body",
    [
        "global E|for j in range(len(x)):| try: x[2 * j]| except IndexError as E: x[0] += E is None|return x",
        "for j in range(len(x) + 1):| try: x[j] += 1| except ((KeyError,), IndexError): x[0] = 9|return x",
        "try: return sum(item for item in x if 0)|except ValueError: return -1",
    ],
)
def test_unusual_handlers(body):
    agrees(function_of(body), *CALLS)


def test_a_generator_that_never_yields():
    assert agrees(function_of("return sum(item for item in x if 0)"), *CALLS).graphs


def test_a_generator_with_a_branch_under_a_loop_that_unrolls():
    agrees(function_of("for _ in range(2):| t = total(x)|return t"), *CALLS)


def scale(v, k=2.0):
    return v * k


SIGNATURE = inspect.signature(scale)


@pytest.mark.parametrize("has_signature", [False, True])
def test_a_wrapper_has_its_own_defaults(has_signature):
    def f(x):
        @functools.wraps(scale)
        def wrapper(v, k=10.0):
            return scale(v, k) if v > 0 else v

        if has_signature:
            wrapper.__signature__ = SIGNATURE
        return wrapper(x[0])

    agrees(f, *CALLS)


def test_a_part_that_starts_with_a_loop_over_a_closure_variable():
    k = 2.0

    def f(x):
        i, n = 0, 4
        time.perf_counter()
        while i < n:
            x = x * k + 1
            i += 1
        return x

    agrees(f, *CALLS)


@pytest.mark.parametrize(("place", "statement"), [(eager, "[].index(0)"), (folds, "assert False")])
@pytest.mark.parametrize(
    "body",
    [
        "try: return max(enumerate(x))|except Exception: return -1",
        "with contextlib.suppress(Exception): return max(enumerate(x))|return -1",
    ],
)
def test_a_handler_does_not_take_a_fault_of_the_tracer(monkeypatch, place, statement, body):
    scope = {}
    exec(compile(f"def fail(*_): {statement}", place.__file__, "exec"), scope)
    monkeypatch.setattr(folds, "eager", scope["fail"])
    fast = agrees(function_of(body), *CALLS)
    assert "symtrace has failed" in str(fast.explain())


@dataclasses.dataclass(unsafe_hash=True)
class Point:
    a: object = 0


@pytest.mark.parametrize("kind", [Point, types.SimpleNamespace])
@pytest.mark.parametrize(
    "read",
    [
        lambda p, other, _: [p] == [other],
        lambda p, other, _: [other].count(p),
        lambda p, other, _: (p, 1) in [(other, 1)],
        lambda p, other, _: len({p, other}),
        lambda p, other, entries: entries and entries["a"] is None,
    ],
)
@pytest.mark.parametrize("takes_dict", [False, True])
def test_compiled_code_reads_an_attribute_whose_type_a_branch_decides(kind, read, takes_dict):
    def f(x):
        p = kind(a=0)
        entries = vars(p) if takes_dict else None
        if x[0] > 0:
            p.a = None
        return read(p, kind(a=0), entries)

    agrees(f, *CALLS)


class Mistyped:
    def __init__(self, value):
        self.value = value

    def __int__(self):
        return self.value

    def __float__(self):
        return self.value.ndim

    __str__ = __index__ = __int__


@pytest.mark.parametrize("convert", [int, float, complex, str, format, math.sqrt, operator.index])
def test_a_special_method_that_returns_the_wrong_type(convert):
    agrees(lambda x: convert(Mistyped(x[0])), *CALLS)


def test_a_context_manager_sees_an_error_after_a_branch_on_data():
    f = function_of("if x[0] > 0: x *= 2|with contextlib.suppress(KeyError): x += {}['k']|return x + 1")
    fast = st.jit(f, fallback=False)
    for (x,) in CALLS:
        assert_same(fast(x.copy()), f(x.copy()))
