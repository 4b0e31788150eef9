"""What the prover settles without a guard, and what it leaves alone."""

import itertools

import pytest

from symtrace.symbolic import scalars
from symtrace.symbolic.checking import check
from symtrace.symbolic.env import ShapeEnv

IDENTITIES = """
(n // 4) * 4 + n % 4 == n
(2*n + 1) // 2 == n
n * m >= 0
min(n, m) <= n
(n // 2) // 3 == n // 6
(4*n) % 2 == 0
(n + 7) // 8 * 8 >= n
d % h == 0; h > 0; h * (d // h) == d
n <= m; m <= k; n <= k
n <= m; m <= n; n == m
(n + m) * (n - m) == n * n - m * m
(n < m) | (n >= m)
i * i >= 0
n * n >= n
abs(i) >= i
n % 2 != 0; n % 2 == 1
"""
SLICES = """
max(max(max(n - 1, 0) - 1, 0) - 1, 0) == max(n - 3, 0)
min(k, n) + max(n - k, 0) == n
min(min(n, 128), 64) == min(n, 64)
min(min(n, m), k) == min(n, min(m, k))
(n + 1) // 2 + (max(n - 1, 0) + 1) // 2 == n
((n + 1) // 2 + 1) // 2 == (n + 3) // 4
-(-n // 4) == (n + 3) // 4
h > 0; (n + h - 1) // h * h >= n
h > 0; n // h <= n
n % 2 == 0; max(n - n // 2, 0) == min(n // 2, n)
d % 3 == 0; max(min(2 * (d // 3), d) - d // 3, 0) == d // 3
max(min(m + k, n) - m, 0) <= k
m + k <= n; max(min(m + k, n) - m, 0) == k
select(i >= 0, min(i, n), max(i + n, 0)) <= n
i >= -n; i < n; select(i >= 0, i, i + n) < n
"""
RESHAPES = """
m * k != 0; n * m * k // (m * k) == n
m * k != 0; m > 0
(n * (m + 1)) // (m + 1) == n
m > 1; (n * (m - 1)) % (m - 1) == 0
d % 4 == 0; d % 2 == 0
d % 3 == 0; n * d // 3 == n * (d // 3)
d % 3 == 0; d > 0; n * d // (3 * (d // 3)) == n
d % h == 0; h > 0
d % h == 0; (n * d) % h == 0
d % h == 0; d > 0; d // (d // h) == h
n % 2 == 0; m % 2 == 0; n * m == 4 * (n // 2) * (m // 2)
k < m; (n * m + k) // m == n
k < m; (n * m + k) % m == k
"""
INDICES = """
i >= 0; i < n; n > 0
i >= 0; i < n; (i + 1) % n < n
i <= n - 1; i > -1; (i - 1) % n >= 0
k < m; m < d; d < n; min(k, n) == k
i >= 0; i < n; k < m; i * m + k < n * m
i >= 0; i < n; k < m; h < d; (i * m + k) * d + h < n * m * d
k < n // i; i >= 0; (k + 1) * i <= n
h > 0; k < (n + h - 1) // h; k * h < n
"""
NOT_ALWAYS = """
i >= 0; i <= n; k < m; i * m + k < n * m
k < n; k * i <= n * i
k <= n // 4; (k + 1) * 4 <= n
n > 0
n * m >= n
i // 2 >= 0
n // 4 * 4 == n
(6 * (n % 5)) % 14 == (6 * n) % 14
max(n - 1, 0) == n - 1
n <= m; n < m
d % 2 == 0; d % 4 == 0
(n // 2) // -3 == n // -6
"""


def lines(*texts):
    return [line for text in texts for line in text.strip().splitlines()]


def state(line, in_region=False):
    """The env after the line's premises, and its last condition."""
    env = ShapeEnv()
    names = {name: env.symint(name, min=0) for name in "nmkdh"} | {"i": env.symint("i")}
    names |= {pick.__name__: lambda a, b, pick=pick: scalars.extremum(pick, a, b) for pick in (min, max)}
    names["select"] = scalars.select
    *premises, goal = line.split("; ")
    for premise in premises:
        env.assume(eval(premise, names).expr) if in_region else check(eval(premise, names))
    return env, eval(goal, names)


@pytest.mark.parametrize("line", lines(IDENTITIES, SLICES, RESHAPES))
def test_is_proved_with_no_guard(line):
    env, goal = state(line)
    before = env.guards
    assert env.proves(goal)
    assert bool(goal) and not goal.logical_not()
    assert env.guards == before


@pytest.mark.parametrize("line", lines(INDICES))
def test_is_proved_of_a_loops_indices(line):
    env, goal = state(line, in_region=True)
    assert env.proves(goal)


@pytest.mark.parametrize("line", lines(NOT_ALWAYS))
def test_what_can_be_false_is_not_proved(line):
    env, goal = state(line)
    assert not env.proves(goal)
    assert len(env.guards) == line.count(";")
    env, goal = state(line, in_region=True)
    assert not env.proves(goal)


@pytest.mark.parametrize("text", ["x == x", "x - x == 0", "x * 0 == 0", "(x < 1) | (x >= 1)", "x * x >= 0"])
def test_no_law_that_nan_breaks_is_applied_to_floats(text):
    env = ShapeEnv()
    assert not env.proves(eval(text, {"x": env.symfloat("x", hint=2.0)}))


def test_a_chain_of_slices_keeps_a_short_length():
    n = length = ShapeEnv().symint("n", hint=100, min=0)
    for _ in range(30):
        length = (length - 1).max(0)
    assert (str(length), n.env.guards) == ("max(n - 30, 0)", ())


def test_a_long_chain_of_inequalities_is_followed():
    env = ShapeEnv()
    sizes = [env.symint(f"n{place}", hint=place) for place in range(12)]
    assert all(a < b for a, b in itertools.pairwise(sizes))
    assert env.proves(sizes[0] + 11 <= sizes[-1])


def test_an_index_takes_its_range_from_its_bounds():
    env = ShapeEnv()
    n, i, j = env.symint("n", min=0, max=99), env.symint("i"), env.symint("j")
    with env.region():
        for fact in (i < n, j < i, j >= 0):
            env.assume(fact.expr)
        assert [env.interval(one.expr) for one in (j, i, n)] == [(0, 97), (1, 98), (2, 99)]


def test_a_cycle_of_facts_does_not_narrow_ranges_for_ever():
    env = ShapeEnv()
    a, b = env.symint("a", min=0), env.symint("b", min=0)
    with env.region():
        env.assume((a < b).expr)
        env.assume((b < a).expr)
        assert env.interval(a.expr).low < 100


def test_a_proof_that_the_hints_contradict_is_not_believed(monkeypatch):
    monkeypatch.setattr("symtrace.symbolic.prover.is_unsolvable", lambda rows, search: True)
    env = ShapeEnv()
    assert not env.proves(env.symint("n", hint=3) > 5)
