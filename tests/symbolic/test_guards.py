"""How values leave a Sym, and the guards that this records."""

import contextvars
import math
import operator
import pickle
import struct
import sys
import threading
from fractions import Fraction

import numpy as np
import pytest

from symtrace.errors import GuardError, TraceError, UndecidableError
from symtrace.symbolic.checking import check
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import evaluate
from symtrace.symbolic.guards import on_guard
from symtrace.symbolic.scalars import SymBool, SymComplex, SymFloat, SymInt, math_call, select


@pytest.fixture
def env():
    return ShapeEnv()


@pytest.fixture
def n(env):
    return env.symint("n", hint=8, min=0)


def texts(env):
    return [str(guard) for guard in env.guards]


@pytest.mark.parametrize(
    ("kind", "value"), [(SymInt, 2**70), (SymFloat, 2.5), (SymBool, False), (SymComplex, 1 + 2j)]
)
def test_a_concrete_sym_gives_its_value_every_way(kind, value):
    sym, name = kind(value), type(value).__name__
    found = [sym.hint, getattr(sym, f"guard_{name}")(), getattr(sym, f"expect_{name}")()]
    assert [(type(one), one) for one in found] == [(type(value), value)] * 3
    assert sym.has_hint() and not sym.is_symbolic() and not isinstance(sym, (int, float, complex))
    assert hash(sym) == hash(value) and str(sym) == str(value)
    copy = pickle.loads(pickle.dumps(sym))
    assert type(copy) is kind and copy.hint == value


@pytest.mark.parametrize(
    ("kind", "value"), [(SymInt, 2.5), (SymFloat, "2"), (SymBool, 1), (SymComplex, None)]
)
def test_a_sym_refuses_a_value_of_another_type(kind, value):
    with pytest.raises(TypeError, match="takes a plain"):
        kind(value)


def test_arithmetic_and_hints_record_no_guard(env, n):
    lr = env.symfloat("lr", hint=0.25)
    found = [n * 2 + 1, n / 16, n.min(3), lr.max(1.0), lr.sqrt(), (n > 3).logical_not(), round(lr * n)]
    assert [sym.hint for sym in found] == [17, 0.5, 3, 1.0, 0.5, False, 2]
    assert [type(sym) for sym in found] == [SymInt, SymFloat, SymInt, SymFloat, SymFloat, SymBool, SymInt]
    assert all(sym.is_symbolic() for sym in found) and not env.guards


def test_a_guard_names_the_callers_line(env, n):
    assert ((n + 1).guard_int(), line := sys._getframe().f_lineno) == (9, line)
    (guard,) = env.guards
    assert (str(guard), guard.kind, guard.reason) == ("n + 1 == 9", "shape", "guard_int")
    assert (guard.filename, guard.lineno) == (__file__, line)
    assert [bool(guard.expr.subs(n.expr, value)) for value in (8, 9)] == [True, False]


def test_a_false_condition_is_guarded_as_its_opposite(env, n):
    x = env.symfloat("x", hint=math.nan)
    assert not (n < 3).guard_bool() and not x < 1
    assert [(str(guard), guard.kind) for guard in env.guards] == [
        ("n >= 3", "shape"),
        ("not x < 1", "scalar"),
    ]


def nan_with(payload):
    return struct.unpack("d", struct.pack("Q", 0x7FF8 << 48 | payload))[0]


def test_a_pinned_float_is_kept_by_its_bits():
    values = [0.0, -0.0, 0.1, math.inf, nan_with(0), nan_with(1), -nan_with(0)]
    envs = [ShapeEnv() for _ in values]
    for place, env in enumerate(envs):
        x = env.symfloat("x", hint=values[place])
        assert struct.pack("d", x.guard_float()) == struct.pack("d", values[place])
        (guard,) = env.guards
        assert [at for at, value in enumerate(values) if evaluate(guard.expr, {x.expr: value})] == [place]


@pytest.mark.parametrize(
    "leave",
    [
        int,
        float,
        complex,
        hash,
        operator.index,
        np.array,
        lambda n: f"{n:03d}",
        lambda n: [0] * n,
        lambda n: n + Fraction(1, 2),
        lambda n: n * np.float32(2),
        lambda n: pow(n, 2, 5),
        lambda n: n.to_bytes(2, "big"),
        lambda n: math_call("hypot", n),
        lambda n: pickle.loads(pickle.dumps(n)),
    ],
)
def test_every_way_to_a_plain_value_pins_it(env, n, leave):
    assert leave(n) == leave(8) and type(leave(n)) is type(leave(8))
    assert texts(env) == ["n == 8"]


def test_expect_refuses_a_symbolic_value(env, n):
    for expect in (n.expect_int, (n / 2).expect_float, (n > 1).expect_bool, (n * 1j).expect_complex):
        with pytest.raises(TraceError, match="is symbolic"):
            expect()
    assert (n - n).expect_int() == 0 and not env.guards


def test_without_a_hint_a_branch_is_undecidable(env):
    m = env.symint("m", min=1)
    assert not m.has_hint() and (m + 1).hint is None and bool(m > 0)
    with pytest.raises(UndecidableError, match=r"Give m a hint=.*st\.check\(m > 4\)"):
        bool(m > 4)
    with pytest.raises(UndecidableError, match="needs the value of m"):
        m.guard_int()
    assert not env.guards


def test_no_guard_repeats_or_follows_from_earlier_ones(env, n):
    m, x = env.symint("m", hint=20, min=0), env.symfloat("x", hint=0.5)
    for _ in range(2):
        assert n > 4 and n >= 5 and n != 0 and 2 * n > 7 and not n < 2
        assert n < m and m > n and m > 5 and m != n and m % 4 == 0 and m % 2 == 0 and x < 1
    assert texts(env) == ["n > 4", "n < m", "m % 4 == 0", "x < 1"]


def test_equal_sizes_go_by_the_earliest_name(env, n):
    m, k = env.symint("m", hint=8, min=0), env.symint("k", hint=8, min=0)
    assert k > 2 and k == m and m == n and k == n and n > 1
    assert str(k + m) == "2 * n" and texts(env) == ["k > 2", "k == m", "m == n"]


def test_a_symbol_with_no_hint_takes_that_of_its_equal(env):
    m, n = env.symint("m"), env.symint("n", hint=3)
    check(m == 2 * n)
    assert m.hint == 6


def test_a_cancelled_divisor_still_raises_at_its_hint(env):
    zero = env.symint("zero", hint=0, min=0)
    with pytest.raises(ZeroDivisionError):
        (2 * zero) // zero
    assert texts(env) == ["zero == 0"]


def test_a_choice_between_two_types_is_guarded(env, n):
    assert select(n, n, 3).hint == 8 and not env.guards
    assert type(select(n > 1, n > 2, 3)) is SymBool and texts(env) == ["n > 1"]


def test_a_new_hint_replaces_what_was_computed_from_the_old(env, n):
    doubled = (2 * n) // 3
    assert doubled.hint == 5
    env.set_hint(n.expr, 30)
    assert doubled.hint == 20


def test_a_regions_facts_hold_only_inside_it(env, n):
    with env.region():
        env.assume((n > 20).expr)
        assert env.proves(n > 10) and bool(n > 10)
    assert not env.proves(n > 10) and not env.guards


def test_a_value_pinned_in_a_region_that_the_hints_skip_is_still_guarded(env, n):
    with env.region():
        env.assume((n > 20).expr)
        assert n.guard_int() == 8
    assert texts(env) == ["n == 8"]


def test_a_guard_from_a_region_makes_a_weaker_one_needless(env, n):
    with env.region():
        assert n > 4
    assert n > 2 and texts(env) == ["n > 4"]


def test_on_guard_hears_each_new_guard_while_it_is_open(env, n):
    outer, inner = [], []
    with on_guard(outer.append):
        assert n > 1 and n > 0
        with on_guard(inner.append):
            assert n > 2
    assert n > 3
    assert (outer, inner) == (list(env.guards[:2]), [env.guards[1]])


def test_a_callback_that_raises_forbids_the_guard(env, n):
    def forbid(guard):
        raise RuntimeError(str(guard))

    with on_guard(forbid), pytest.raises(RuntimeError, match="n > 4"):
        bool(n > 4)
    assert not env.guards and not env.proves(n > 4)
    assert n > 4 and texts(env) == ["n > 4"]


@pytest.mark.parametrize("copies_context", [False, True])
def test_on_guard_does_not_hear_other_threads(env, n, copies_context):
    heard = []
    with on_guard(heard.append):
        context = contextvars.copy_context() if copies_context else contextvars.Context()
        thread = threading.Thread(target=context.run, args=(n.guard_int,))
        thread.start()
        thread.join()
    assert (heard, texts(env)) == ([], ["n == 8"])


def test_on_guard_needs_a_function():
    with pytest.raises(TypeError, match="function of one guard"), on_guard([]):
        pass


def test_check_states_a_fact_that_the_prover_uses(env):
    m = env.symint("m")
    check((m >= 4) & (m % 2 == 0), "whole pairs")
    assert env.proves(m // 2 * 2 > 3)
    assert [guard.reason for guard in env.guards] == ["check: whole pairs"]


def test_a_false_check_gives_its_message_and_values(n):
    with pytest.raises(GuardError, match=r"too long\n  needs   n < 4\n  got     n = 8") as caught:
        check(n < 4, "too long")
    assert [failure.values for failure in caught.value.failures] == [{"n": 8}]


@pytest.mark.parametrize("false", [False, 0, np.False_, SymBool(False)], ids=repr)
def test_check_on_a_plain_value_is_immediate(false):
    check(not false)
    with pytest.raises(GuardError, match=r"test_guards\.py"):
        check(false)


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda env: env.symint("n")),
        (ValueError, lambda env: env.symfloat("n")),
        (TypeError, lambda env: env.symint("")),
        (TypeError, lambda env: env.symint(3)),
        (TypeError, lambda env: env.symint("m", hint=2.5)),
        (TypeError, lambda env: env.symint("m", min="0")),
        (ValueError, lambda env: env.symint("m", min=3, max=2)),
        (ValueError, lambda env: env.symint("m", hint=-1, min=0)),
        (ValueError, lambda env: env.symint("m", hint=5, max=4)),
        (TypeError, lambda env: env.symfloat("m", hint="1.5")),
        (TypeError, lambda env: env.symfloat("m", hint=1j)),
        (OverflowError, lambda env: env.symfloat("m", hint=10**400)),
        (TypeError, lambda env: env.symcomplex("m", hint="1j")),
        (TypeError, lambda env: env.proves("n > 0")),
        (ValueError, lambda env: env.proves(ShapeEnv().symint("m") > 0)),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(env, n, error, call):
    with pytest.raises(error):
        call(env)
    assert str(env.symint("m")) == "m" and not env.guards


def test_symbols_of_two_envs_do_not_mix(n):
    with pytest.raises(TraceError, match="different traces or ShapeEnvs"):
        n + ShapeEnv().symint("n", hint=1)


def test_hints_that_skip_a_region_may_give_a_power_another_type(env):
    k = env.symint("k", hint=-1)
    with env.region():
        env.assume((k >= 0).expr)
        assert env.proves(2**k > 0) and (2**k & 1).hint is None
