"""`.expr` as a sympy object, as text and as LaTeX, however large it is."""

import functools
import itertools
import math
import pickle
import random
import re
import subprocess
import sys

import pytest
import sympy
from sympy.core.relational import Relational

from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import evaluate, value_of
from symtrace.symbolic.scalars import Sym, SymFloat, select
from tests.symbolic import trees


def build(text):
    env = ShapeEnv()
    names = {"n": env.symint("n", hint=7), "m": env.symint("m", hint=3), "x": env.symfloat("x", hint=0.5)}
    return eval(text, {"math": math, "select": select, "z": env.symcomplex("z", hint=1j), **names})


def substitute(expr, **values):
    return expr.subs({symbol: values[symbol.name] for symbol in expr.free_symbols})


@functools.cache
def random_syms():
    generator, found = random.Random(5), []
    while len(found) < 400:
        tree = trees.random_tree(generator)
        (hints,) = trees.random_points(generator, tree, count=1)
        if trees.expected_outcomes(tree, [hints]) != [None]:
            result = trees.Recording(tree, hints).result
            found += [result] if isinstance(result, Sym) else []
    return found


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("(6 * (n % 5)) % 14", {"n": 7}),
        ("n // m + n * m", {"n": -7, "m": 2}),
        ("n % m == 0", {"n": 6, "m": -3}),
        ("(n > 2) & (m < n)", {"n": 6, "m": 3}),
        ("(x + 1.0) - x", {"x": 1e17}),
        ("x - x", {"x": math.inf}),
        ("x != x", {"x": math.nan}),
        ("abs(z)", {"z": 3 + 4j}),
        ("n / m", {"n": 2**53 + 1, "m": 3}),
    ],
)
def test_subs_gives_pythons_answer(text, values):
    assert repr(value_of(substitute(build(text).expr, **values))) == repr(eval(text, dict(values)))


def test_subs_may_leave_symbols():
    sym = build("n // m")
    assert sym.expr.subs(sympy.Symbol("m", integer=True), 4) == build("n // 4").expr


def test_subs_keeps_a_division_by_zero():
    with pytest.raises(ZeroDivisionError):
        substitute(build("(2 * n) // n").expr, n=0)


def test_polynomials_equal_those_written_in_sympy():
    n, m = sympy.symbols("n m", integer=True)
    assert build("(n + 2) * (m - n)").expr == sympy.expand((n + 2) * (m - n))


def test_random_expressions_survive_pickling():
    for sym in random_syms():
        copy = pickle.loads(pickle.dumps(sym.expr))
        hints = {symbol: sym.env.hint(symbol) for symbol in sym.expr.free_symbols}
        assert trees.outcome(evaluate, copy, hints) == trees.fingerprint(sym.hint)
        # sympy folds a comparison such as `n >= -8` as it loads it, if the symbol is nonnegative.
        assert copy == sym.expr or sym.expr.has(Relational)


def test_another_process_reads_a_pickle_and_exits_quietly():
    program = "import pickle, sys; sys.kept = pickle.load(sys.stdin.buffer); print(sys.kept)"
    pickled = pickle.dumps(build("abs(x * 0.1 + n // 2)").expr)
    done = subprocess.run([sys.executable, "-c", program], input=pickled, capture_output=True, check=True)
    assert (done.stdout.strip(), done.stderr) == (b"abs(x * 0.1 + n // 2)", b"")


@pytest.mark.parametrize(
    "text",
    [
        "2 * n + 1 - m",
        "m - n // 2",
        "-(n // 2)",
        "-n // 2",
        "3 * (n % m)",
        "x - (x - 1.0)",
        "x * 2 * x",
        "(-x) ** 2",
        "x + -0.0",
        "x * math.inf",
        "(n & m) + 1",
        "z.conjugate().imag",
    ],
)
def test_str_reads_as_python(text):
    assert str(build(text)) == text


def test_repr_names_the_type():
    assert (repr(build("n > 1")), repr(SymFloat(2.5))) == ("SymBool(n > 1)", "SymFloat(2.5)")


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("2 * n + 1", r"2 \cdot n + 1"),
        ("(n + 1) // 2", r"\left\lfloor \frac{n + 1}{2} \right\rfloor"),
        ("n % 4 == 0", r"n \bmod 4 = 0"),
        ("(n + 1) % m + 1", r"\left(\left(n + 1\right) \bmod m\right) + 1"),
        ("x * x + x - 1", r"x \cdot x + x - 1"),
        ("x - (x + 1)", r"x - \left(x + 1\right)"),
        ("(x / 2) ** 2", r"{\left(\frac{x}{2}\right)}^{2}"),
        ("x * 1e-08", r"x \cdot \left(1 \times 10^{-8}\right)"),
        ("(x < math.inf) & (n >= 2)", r"x < \infty \wedge n \geq 2"),
        ("n.min(4)", r"\operatorname{min}\left(n, 4\right)"),
        ("n.bit_length()", r"\operatorname{bit\_length}\left(n\right)"),
        ("z.real.sqrt()", r"\sqrt{\operatorname{real}\left(z\right)}"),
    ],
)
def test_latex_has_only_the_brackets_it_needs(text, latex):
    assert re.sub(r"\\mathtt\{(\w)\}", r"\1", build(text)._repr_latex_()) == f"${latex}$"


@pytest.mark.parametrize(
    ("name", "latex"),
    [("alpha", "alpha"), ("w_q.shape[0]", r"w\_q.shape[0]"), ("p['a b$']", r"p[\text{'}a\ b\$\text{'}]")],
)
def test_names_stay_text_in_latex(name, latex):
    assert ShapeEnv().symint(name)._repr_latex_() == rf"$\mathtt{{{latex}}}$"


def test_sympys_latex_brackets_an_operation_only_as_an_operand():
    remainder = build("n % 4").expr
    assert sympy.latex(remainder) == r"\mathtt{n} \bmod 4"
    assert sympy.latex(remainder**2) == r"{\left(\mathtt{n} \bmod 4\right)}^{2}"


def test_latex_of_random_expressions_is_well_formed():
    closers = {"{": "}", r"\left": r"\right", r"\begin": r"\end"}
    for sym in random_syms():
        text, awaited = sym._repr_latex_()[1:-1], []
        for token in re.findall(r"\\[a-zA-Z]+|\\.|.", text):
            assert token not in ("$", "_", "%", "#"), text
            if token in closers:
                awaited.append(closers[token])
            elif token in closers.values():
                assert awaited.pop() == token, text
        assert not awaited, text


STEPS = {
    "shared integers": lambda v, m, turn: ((3 * v + m) // 2 + v % 3) % 1000,
    "shared floats": lambda v, m, turn: v * 0.5 + v / 3,
    "choices": lambda v, m, turn: select(v > turn, v - m, v + m),
    "conditions": lambda v, m, turn: (v > m) & (m != turn) | (v == turn),
    "branches": lambda v, m, turn: v // 2 if v % 2 == 0 else (3 * v + 1) % 10**9,
}


def iterate(step, v, m, turns):
    for turn in range(turns):
        v = step(v, m, turn)
    return v


@pytest.mark.parametrize("name", STEPS)
def test_thousands_of_shared_operations_never_recurse(name):
    env, step = ShapeEnv(), STEPS[name]
    n, m = env.symint("n", hint=27, min=0), env.symint("m", hint=3, min=0)
    deep = iterate(step, n, m, 700)
    assert deep.hint == iterate(step, 27, 3, 700)
    assert evaluate(deep.expr, {n.expr: 27, m.expr: 4}) == iterate(step, 27, 4, 700)
    assert value_of(substitute(deep.expr, n=27, m=5)) == iterate(step, 27, 5, 700)
    assert pickle.loads(pickle.dumps(deep.expr)) == deep.expr
    assert max(map(len, (str(deep), str(deep.expr), deep._repr_latex_()))) < 20_000
    count = len(env.guards)
    assert bool(deep != 77) and bool(deep != 77) and len(env.guards) == count + 1


def test_a_sum_of_many_symbols_is_exact():
    env = ShapeEnv()
    sizes = [env.symint(f"n{place}", hint=place, min=0) for place in range(400)]
    assert env.proves(sum(sizes) >= 0)
    assert functools.reduce(lambda total, size: size - total, sizes).hint == 200


def test_repeated_squaring_neither_expands_nor_builds_a_huge_range():
    env = ShapeEnv()
    v = env.symint("n", hint=1, min=0, max=2**63) - env.symint("m", hint=2, min=0, max=2**63)
    for _ in range(60):
        v = v * v
    assert v.hint == 1 and bool(v < 5)


def test_a_long_chain_of_equalities_leads_to_the_first_name():
    env = ShapeEnv()
    sizes = [env.symint(f"n{place}", hint=place) for place in range(1200)]
    assert all(sizes[place] == sizes[place - 1] + 1 for place in range(1199, 0, -1))
    assert str(+sizes[-1]) == "n0 + 1199"


def test_a_running_total_of_symbols_takes_linear_memory():
    env = ShapeEnv()
    items = [env.symfloat(f"x{place}") for place in range(1500)]
    totals = list(itertools.accumulate(items, lambda total, item: total / 2 + item))
    assert [len(total.expr.free_symbols) for total in totals] == list(range(1, 1501))
    assert totals[700].expr.free_symbols == {item.expr for item in items[:701]}
    assert sum(len(total.expr.all_symbols or ()) for total in totals[1:]) < 5 * 1500
    assert totals[-1].hint is None
