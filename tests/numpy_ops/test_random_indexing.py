"""Seeded random index keys, reshapes and broadcasts, each compared with NumPy over several sizes."""

import random

import pytest

from tests.numpy_ops.harness import Sizes, check

BOUNDS = ["", "", "", "0", "1", "2", "-1", "-2", "9", "-9", "k", "-k", "k - 2", "len(t) // 2", "len(t) - 3"]
STEPS = ["", "", "", "1", "2", "-1", "-2", "k", "-k - 1"]
SINGLES = ["0", "1", "-1", "-2", "k", "-k", "len(t) - 1", "np.int64(0)", "np.array(0)", "i.sum() * 0"]
ARRAYS = ["i", "-i", "i[:, None]", "[0]", "[0, -1]", "[[0], [1]]", "[]", "[k, 0]", "range(k)", "(0, 0)"]
MASKS = ["keep", "mask", "t[0, 0] > 0", "t > 0", "[True, False]", "True", "False", "np.True_", "k > 1"]
VALUES = ["f", "g", "k", "z", "t[KEY] * 2", "t[KEY][::-1]", "u", "v", "[1, 2]", "[[7]]", "t[KEY][None] + 1"]
SIZES = [
    "-1",
    "-1",
    "1",
    "2",
    "0",
    "k",
    "len(t)",
    "t.shape[1]",
    "t.shape[2]",
    "len(t) * t.shape[1]",
    "t.size",
]
OPERANDS = [
    "a",
    "c",
    "t",
    "u",
    "v",
    "z",
    "f",
    "v[:, None]",
    "a[:1]",
    "a[:, :k]",
    "t[..., :1]",
    "[1, 2]",
    "[[3]]",
]


def random_sizes(rng):
    first = [Sizes(*(rng.randint(2, 4) for _ in range(3)), rng.randint(1, 2))] * rng.randint(0, 1)
    return first + [
        Sizes(*(rng.choice([0, 1, 1, 2, 2, 3, 5]) for _ in range(3)), rng.randint(-2, 3)) for _ in range(5)
    ]


def random_key(rng, advanced):
    def part():
        kind = rng.choices(
            ["slice", SINGLES, ["None"], ["..."], ARRAYS, MASKS], [5, 3, 1, 1, 3 * advanced, 2 * advanced]
        )[0]
        return (
            f"{rng.choice(BOUNDS)}:{rng.choice(BOUNDS)}:{rng.choice(STEPS)}"
            if kind == "slice"
            else rng.choice(kind)
        )

    return ", ".join(part() for _ in range(rng.choice([1, 2, 2, 3, 3, 4])))


def check_some(seed, make_line, count=15):
    rng = random.Random(seed)
    for turn in range(count):
        backends = ("numpy", "native") if turn % 3 == 0 else ("numpy",)
        check(make_line(rng), rng.choice(["float64", "int32"]), random_sizes(rng), backends)


@pytest.mark.parametrize("seed", range(12))
def test_reads(seed):
    check_some(seed, lambda rng: f"t[{random_key(rng, seed % 2)}]")


@pytest.mark.parametrize("seed", range(12))
def test_writes(seed):
    def line(rng):
        return f"t[KEY] {rng.choice(['=', '=', '+='])} {rng.choice(VALUES)}; t".replace(
            "KEY", random_key(rng, seed % 2)
        )

    check_some(seed, line)


@pytest.mark.parametrize("seed", range(6))
def test_reshapes(seed):
    def line(rng):
        shape = ", ".join(rng.choices(SIZES, k=rng.randint(1, 3)))
        source = rng.choice(["t", "t.T", "t[::2]", "t[:, :1]"])
        return f"{source}.reshape(({shape},), order={rng.choice('CCF')!r})"

    check_some(seed, line)


@pytest.mark.parametrize("seed", range(6))
def test_broadcasts(seed):
    forms = [
        "np.add(X, Y)",
        "np.where(X, Y, Z)",
        "np.broadcast_to(X, np.shape(Y))",
        "np.multiply(X, Y, out=b)",
    ]

    def line(rng):
        x, y, z = rng.choices(OPERANDS, k=3)
        return rng.choice(forms).replace("X", x).replace("Y", y).replace("Z", z)

    check_some(seed, line)
