"""Random programs of views, broadcasts, reductions and stores behave as they do in NumPy.

Every value is a small whole number, so float sums are exact and results can be compared for equality.
"""

import random

import numpy as np
import pytest

import symtrace as st
from tests.backends.native.support import assert_identical, outcome, whole_numbers

VIEWS = """
    {x}.T; {x}[1:]; {x}[:-1]; {x}[::-1]; {x}[::2]; {x}[:, 1:]; {x}[:, :-1]; {x}[:, ::-1]; {x}[1:-1, 1:-1]
    {x}[0]; {x}[:, -1]; {x}[..., 1]; {x}[:, None]; {x}[None]; {x}[..., None]; {x}[..., :2]; {x}.reshape(-1)
    np.swapaxes({x}, 0, -1); np.broadcast_to({x}, a.shape); np.flip({x}, -1)
    {x}[..., : {x}.shape[-1] // 2 * 2].reshape(*{x}.shape[:-1], {x}.shape[-1] // 2, 2); windows({x}, 2, 0)
"""
ARITHMETIC = """
    {x} + {y}; {x} - {y}; np.clip({x} * {y}, -50, 50); np.maximum({x}, {y}); np.where({x} > {y}, {x}, k)
    {x} + k; -{x}; np.floor({x} / 3); np.floor(np.sqrt(abs({x}))); {x} // 2; {x} % 5; {x}.copy(); {x} < {y}
    {x}.astype("f4"); {x}.astype("i4"); np.zeros_like({x}); {x} + np.arange({x}.shape[-1])
    np.stack([{x}, {y}], -1); np.concatenate([{x}, {y}]); np.concatenate([{x}, {y}], -1)
    {x}[{y}.argmax(-1) % 2]; np.cumsum({x}, 0) % 7; {x} @ np.sign(c) % 5; np.tril({x})
    np.roll({x}, k, -1); np.roll({x}, -1, 0); np.pad({x}, 1); np.pad({x}, k, "reflect"); np.repeat({x}, 2, 0)
    np.maximum.accumulate({x}, -1); np.cumsum({x}, -1) % 7; np.diff({x}); ({x} * 1j * ({y} % 3 + 1j)).real
    {x} @ np.sign({y}).T % 5; np.sign({x}).T @ {y} % 5; np.einsum("ij,kj->ik", {x}, np.sign({y})) % 5
"""
REDUCTIONS = """
    {x}.sum(-1) % 11; {x}.sum(0) % 11; {x}.sum() % 11; {x}.max(-1, keepdims=True); {x}.min(0); {x}.argmax(-1)
    {x} - {x}.min(-1, keepdims=True); {x} + {y}.sum(-1, keepdims=True) % 3; ({x} > 0).any(0); {x}.argmin(0)
    abs({x}[:, None] - {y}).sum(-1) % 11; ({x} * {y}).sum(0) % 11; {x}.sum((0, -1)) % 11; ({x} > {y}).all(-1)
    {x}[{y} > 0].sum() % 11; np.sign(d) @ {x} % 11
"""
STORES = """
    {x} += {y}; {x} -= k; {x}[...] = {y}; {x}[1:] = {y}[:-1]; {x}[0] = k; {x}[:, 1] = {y}; {x}[{x} > 2] = 1
    np.maximum({x}, {y}, out={x}); {x}[...].fill(3); {x}[..., 0] += {y}[..., 1]
    {x} -= {x}.max(-1, keepdims=True); {x}[{y} > 0] = {y}[{y} > 0] - 1; {x}[{x} < 0] += {y}[{x} < 0]
    np.add.at({x}, d.astype(int) % 2, 1); {x}[np.arange(len({x})) // 2] = {y}
"""
MODULES = {"np": np, "windows": np.lib.stride_tricks.sliding_window_view}
SHAPES = [(5, 7), (0, 3), (1, 1), (2, 33), (17, 8), (9, 0), (31, 4), (70, 3), (45, 11), (40, 41)]


def choices(text):
    return [item.strip() for line in text.strip().splitlines() for item in line.split(";")]


def make_arguments(n, m, dtypes, layouts):
    arrays = []
    for seed, (shape, dtype, layout) in enumerate(
        zip([(n, m), (n, m), (m,), (n,)], dtypes, layouts, strict=True)
    ):
        array = whole_numbers(*shape, dtype=dtype, seed=seed)
        spaced = np.repeat(array, 2, -1)
        arrays.append(
            {"F": array.copy("F"), "step": spaced[..., ::2], "rows": spaced[..., : shape[-1]]}.get(
                layout, array
            )
        )
    arrays[1] = {"same": arrays[0], "flipped": arrays[0][::-1]}.get(layouts[1], arrays[1])
    return *arrays, 2


def random_program(rng, dtypes, has_complex=True):
    """Lines are drawn until enough of them run. Recent values are the likeliest operands."""
    names = ["c", "d", "b", "a"]
    values = {**MODULES, **dict(zip("abcdk", make_arguments(5, 7, dtypes, "CCCC"), strict=True))}
    lines = []
    for _ in range(rng.randint(4, 20)):
        (kind,) = rng.choices([VIEWS, ARITHMETIC, REDUCTIONS, STORES], [3, 6, 2, 2])
        for _ in range(30):
            x, y = rng.choices(names, [(place + 1) ** 2 for place in range(len(names))], k=2)
            name = f"t{len(names)}"
            line = (f"{name} = " * (kind is not STORES)) + rng.choice(choices(kind)).format(x=x, y=y)
            if "1j" in line and not has_complex:
                continue
            try:
                exec(line, values)
            except (TypeError, ValueError, IndexError):
                continue
            if kind is STORES or values[name].size <= 4 * 5 * 7:
                lines.append(line)
                names += [name] * (kind is not STORES)
                break
    results = {names[-1], *rng.sample(names, rng.randint(1, 4))}
    return "\n    ".join(["def program(a, b, c, d, k):", *lines, f"return {', '.join(sorted(results))},"])


def sharing(seen):
    result, arguments = seen
    arrays = [item for item in (*(result if isinstance(result, tuple) else ()), *arguments) if np.ndim(item)]
    return [[np.may_share_memory(one, other) for one in arrays] for other in arrays]


def compare_with_numpy(seed):
    rng = random.Random(seed)
    dtypes = rng.choices(rng.choice([["f8"], ["f4"], ["i8"], ["f4", "i2", "f8", "i4"]]), k=4)
    layouts = rng.choices(rng.choice([["C"], ["C"], ["F"], ["C", "F", "step", "rows"]]), k=4)
    layouts[1] = rng.choices([layouts[1], "same", "flipped"], [8, 1, 1])[0]
    source, namespace = random_program(rng, dtypes), dict(MODULES)
    exec(source, namespace)
    fast = st.jit(namespace["program"], backend="native", fallback=False)
    for n, m in SHAPES:
        want = outcome(namespace["program"], make_arguments(n, m, dtypes, layouts))
        got = outcome(fast, make_arguments(n, m, dtypes, layouts))
        context = f"{n} x {m}, {dtypes}, {layouts}\n{source}"
        assert_identical(got, want, zero_signs=False, context=context)
        assert sharing(got) == sharing(want), context


@pytest.mark.parametrize("seed", range(40))
def test_random_program(seed, small_is_large):
    compare_with_numpy(seed)
