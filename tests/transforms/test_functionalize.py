"""A functionalized program writes nothing, and computes what the function does. So does its inverse."""

import dataclasses
import random
import types

import numpy as np
import pytest

import symtrace as st
from symtrace.backends.numpy import numpy_replay
from symtrace.backends.selection import compile_program
from symtrace.ir.op import writer_of
from symtrace.ir.program import walk
from symtrace.ir.verifier import verify
from symtrace.transforms.functionalize import functionalize
from symtrace.transforms.reinplace import reinplace
from tests.numpy_ops.harness import assert_same, function_of


def inputs():
    return np.arange(24.0).reshape(4, 6), np.arange(24.0)[::-1].reshape(4, 6).copy()


def check(function, *numbers):
    program = st.trace(function, *inputs(), *numbers)._program
    expected = function(*(changed := inputs()), *numbers)

    pure = functionalize(program)
    assert not any(node.writes for node in walk(pure.program.nodes))
    reporting = dataclasses.replace(pure.program, result=(pure.program.result, list(pure.finals.values())))
    verify(reporting)
    result, finals = numpy_replay(reporting).function(*(given := inputs()), *numbers)
    assert_same((result, given), (expected, inputs()))
    reported = dict(zip((program.inputs[value] for value in pure.finals), finals, strict=True))
    assert_same(
        [reported.get(path, array) for path, array in zip(program.parameters, given, strict=False)],
        list(changed),
    )

    in_place = reinplace(pure)
    verify(in_place)
    assert not any(writer_of(node.op) for node in walk(in_place.nodes))
    for backend in ("numpy", "native"):
        result = compile_program(in_place, backend).function(*(given := inputs()), *numbers)
        assert_same((result, given), (expected, changed))

    writing_back = functionalize(program, write_back=True).program
    verify(writing_back)
    result = numpy_replay(writing_back).function(*(given := inputs()), *numbers)
    assert_same((result, given), (expected, changed))
    return result, given


@pytest.mark.parametrize(
    "line",
    [
        "a += b; a * 2",
        "a[1:] = a[:-1]; a.sum(0)",
        "a.fill(2); np.copyto(b, a, where=b > 5); b",
        "np.add.at(a, ([0, 0, 1], [2, 2, 3]), 1); a",
        "np.divmod(a + 1, 5, a, b)",
        "np.sum(a, 0, out=b[2]); b.T",
        "row = a[1]; a *= 2; row + 1",
        "x = a.T[::2][::-1, None]; y = a[1:3]; x += 1; y *= 2; x + 0, y + 0",
        "x = np.moveaxis(a[None, :, :, None], 1, -1).squeeze(0); x[2] = -1; np.flip(a, 1)[0] = b[0]; x",
        "wide = np.broadcast_to(a[0], (3, a.shape[1])); a[0] = b[1]; wide + 0",
        "x = a * b; x.reshape(-1)[::5] = 0; x[1:].ravel()[0] = 7; x",
        "a.reshape(2, -1)[1] += 1; a.sort(0); a",
        "x = a.T.reshape(-1); y = x * 2; x = x.copy(); x[0] = 1; a[0] = 3; x, y",
        "x = (a + 1).T.reshape(-1); x[0] = 5; x",
    ],
)
def test_writes_become_updates(line):
    sample, _ = function_of(f"a, b; {line}")
    check(sample)


def test_results_view_the_callers_array_once_it_is_written_back():
    (whole, part), (a, _) = check(lambda a, b: (np.add(a, b, out=a), a[1:]))
    assert whole is a and np.shares_memory(part, a)


@pytest.mark.parametrize("seed", range(30))
def test_random_chains_of_views(seed):
    rng, names, steps = random.Random(seed), ["a", "b"], ["a, b"]
    views = [".T", "[::-1]", "[1:]", "[:, ::2]", "[None][0]", ".swapaxes(0, 1)", ".copy()", " + 1"]
    writes = [
        "X += 1",
        "X *= X",
        "X[...] = Y.sum()",
        "X[::2] = -X[::2]",
        "np.negative(X, out=X, where=X > 3)",
    ]
    for number in range(12):
        steps.append(f"x{number} = {rng.choice(names)}{rng.choice(views)}")
        names.append(f"x{number}")
        steps.append(rng.choice(writes).replace("X", rng.choice(names)).replace("Y", rng.choice(names)))
    check(function_of("; ".join([*steps, ", ".join(names)]))[0])


def in_branches(a, b, n):
    row = a[0]

    def one():
        a[:, 1] = 5
        return row + 1

    def other():
        b[...] += row
        return b[0] * 2

    made = st.cond(n > 2, one, other)
    made += 1
    return made, row * 1


def in_a_carry(a, b, n):
    def inner(j, x):
        x[j] += b[j]
        return x

    return st.fori_loop(0, n, lambda i, x: st.fori_loop(0, i + 1, inner, x), a)


def around_a_loop(a, b, n):
    last = a[-1]

    def body(carry):
        a[...] += carry[1]
        new = carry[1].copy()
        new[0] = last[0]
        new += carry[1]
        return carry[0] + 1, new

    return st.while_loop(lambda carry: (carry[0] < n) & (last[0] < 500), body, (0, b[0]))


def in_two_buffers(a, b, n):
    def body(i, pair):
        old, new = pair
        new[1:] = old[:-1] + old[1:]
        return new, old

    first, second = st.fori_loop(0, n, body, (a.copy(), b.copy()))
    first += 1
    return first, second


def in_a_fork(a, b, n):
    future = st.fork(lambda x: np.multiply(x, n, out=x), a[1:])
    b += 1
    return st.wait(future) + a[1:]


@pytest.mark.parametrize("n", [0, 1, 3])
@pytest.mark.parametrize("function", [in_branches, in_a_carry, around_a_loop, in_two_buffers, in_a_fork])
def test_writes_in_regions(function, n):
    check(function, n)


def test_a_stored_array_gets_its_last_contents():
    def remember(box, a):
        box.kept = kept = a * 2
        kept[0] = -1

    program = st.trace(remember, types.SimpleNamespace(), np.ones(3))._program
    numpy_replay(functionalize(program).program).function(box := types.SimpleNamespace(), np.ones(3))
    assert box.kept.tolist() == [-1, 2, 2]


def test_a_reshape_of_an_input_reports_what_it_assumes():
    program = st.trace(lambda a, b: (a.ravel().fill(0), b.ravel() + 1), *inputs())._program
    assert [program.inputs[value].label for value in functionalize(program).contiguous] == ["a"]


@pytest.mark.parametrize(
    "like_operand", ["np.dot(a.T, 2j)", "np.tile(a.T, 1)", "np.random.default_rng(0).permuted(a.T)"]
)
def test_a_result_laid_out_like_its_operand_is_not_taken_for_c_ordered(like_operand):
    sample, _ = function_of(f"x = {like_operand}; x.reshape(-1)[0] = -1; x")
    with pytest.raises(st.TraceError, match="depends on memory layout"):
        functionalize(st.trace(sample, inputs()[0])._program)


def through_an_unknown_layout(a, b, n):
    a.T.reshape(-1)[0] = 1


def seen_by_a_diagonal(a, b, n):
    diagonal = a.diagonal()
    a[0] = 1
    return diagonal


def through_either_input(a, b, n):
    st.cond(n > 0, lambda: a, lambda: b)[0] = 1


def through_a_first_turn(a, b, n):
    x = a + 1
    return x, st.fori_loop(0, n, lambda i, y: np.add(y, 1, out=y) * 2, x)


def through_one_array_carried_twice(a, b, n):
    x = a + 1
    return st.fori_loop(0, n, lambda i, p: (np.add(p[0], 1, out=p[0]) * 2, p[1] + 1), (x, x))


def seen_by_the_next_turn(a, b, n):
    x = a + 1
    return st.fori_loop(0, n, lambda i, y: np.add(y, x, out=y) * 2, x)


def through_swapped_inputs(a, b, n):
    return st.fori_loop(0, n, lambda i, p: (np.add(p[0], p[1], out=p[1]), p[0]), (a, b))


def through_a_reshaped_carry(a, b, n):
    def body(i, x):
        x.reshape(-1)[i] = -1
        return st.cond(i > 0, lambda: x * 2, lambda: x)

    return st.fori_loop(0, n, body, a.copy())


def through_a_carry_that_changes_its_layout(a, b, n):
    return st.fori_loop(0, n, lambda i, x: (x.reshape(-1).fill(i), (x + b).T.copy().T)[1], a.copy()) + 1


def through_a_carried_view(a, b, n):
    x = a + 1
    st.fori_loop(0, n, lambda i, y: y[1:], x)[0] = 1
    return x


@pytest.mark.parametrize("n", range(4))
@pytest.mark.parametrize(
    "function",
    [
        through_either_input,
        through_a_first_turn,
        through_one_array_carried_twice,
        seen_by_the_next_turn,
        through_swapped_inputs,
        through_a_reshaped_carry,
    ],
)
def test_a_write_reaches_whichever_array_a_region_passed_on(function, n):
    check(function, n)


@pytest.mark.parametrize("n", range(3))
def test_a_swapped_input_comes_back_as_itself(n):
    result, given = check(through_swapped_inputs, n)
    assert result[0] is given[n % 2] and result[1] is given[1 - n % 2]


def random_block(rng, depth):
    """Lines that rebind and write x, y and z. Bodies also see a, b and c by their own names."""
    for _ in range(rng.randrange(2, 5)):
        name, first, second = rng.choice("xyz"), rng.choice("xyzxyzabc"), rng.choice("xyzabc")
        if depth and rng.random() < 0.5:
            for body in ("one", "other"):
                yield f"def {body}(*given):"
                yield "    x, y, z = given[-1]"
                yield from (f"    {line}" for line in random_block(rng, depth - 1))
                yield "    return x, y, z"
            yield "x, y, z = " + rng.choice(
                [
                    "st.fori_loop(0, n, one, (x, y, z))",
                    "st.cond(n % 2 == 0, one, other, (x, y, z))",
                    "st.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, one(s[1])), (0, (x, y, z)))[1]",
                ]
            )
        else:
            forms = ["x, y = y, x", "x, y, z = y, z, x", "N = F", "N = F + 1", "F[1:] += S[:1]", "F[0] -= 1"]
            yield rng.choice(forms).replace("N", name).replace("F", first).replace("S", second)


@pytest.mark.parametrize("seed", range(25))
def test_random_regions_that_pass_arrays_around(seed):
    start = "st.check(len(a) > 0); c = a * b; x, y, z = a, b + 1, c"
    lines, names = [start, *random_block(random.Random(seed), 2), "return x, y, z, c"], {"st": st}
    exec("def function(a, b, n):\n    " + "\n    ".join(lines), names)
    for n in (0, 1, 2, 3):
        check(names["function"], n)


@pytest.mark.parametrize(
    "function",
    [
        through_an_unknown_layout,
        seen_by_a_diagonal,
        through_a_carried_view,
        through_a_carry_that_changes_its_layout,
    ],
)
def test_aliasing_that_cannot_be_followed_is_refused(function):
    program = st.trace(function, *inputs(), 2)._program
    with pytest.raises(
        st.TraceError, match=r"(?s)depends on memory layout or on the path.*test_functionalize.py:\d+"
    ):
        functionalize(program)


def recurrence(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i]
    return y


def relaxation(x):
    for _ in range(len(x)):
        for i in range(1, len(x)):
            if x[i] > x[i - 1]:
                x[i] -= x[i - 1]


@pytest.mark.parametrize("function", [recurrence, relaxation])
def test_updates_in_a_loop_go_back_in_place_with_no_copy(function):
    program = st.trace(function, np.arange(9.0))._program
    in_place = reinplace(functionalize(program))
    assert [node.op for node in walk(in_place.nodes)] == [node.op for node in walk(program.nodes)]
    assert "loop_0(" in compile_program(in_place, "native").source
