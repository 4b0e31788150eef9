"""einops' functions trace with symbolic sizes, and agree with einops."""

import pytest

import symtrace as st
from tests.numpy_ops.harness import check, nodes_of, trace_without_data

einops = pytest.importorskip("einops")

CALLS = [
    "rearrange(t, 'n m p -> p n m')",
    "rearrange(t, 'n m p -> n m p')",
    "rearrange(t, 'n m p -> n (p m)')",
    "rearrange(t, 'n ... -> ... n')",
    "rearrange(t, '... p -> p (...)')",
    "rearrange(a, 'n m ... -> 1 m () n ...')",
    "rearrange(a[:, None], 'n 1 m -> (m n)')",
    "rearrange([a, b], 'two n m -> n (two m)')",
    "rearrange(a, 'n (heads d) -> heads n d', heads=k)",
    "rearrange(a.ravel(), '(n m) -> m n', n=len(a), m=a.shape[1])",
    "reduce(t, 'n m p -> p', 'sum')",
    "reduce(t, 'n ... -> n 1', 'mean')",
    "reduce(a, 'n (m 2) -> n m', 'max')",
    "reduce(a, 'n m -> ', 'min')",
    "reduce(mask, 'n m -> m', 'any')",
    "reduce(t, 'n m p -> m n', np.median)",
    "reduce(t, 'n m p -> m', lambda x, axes: (x * f).sum(axes))",
    "repeat(a, 'n m -> n copies m', copies=k)",
    "repeat(a, 'n m -> (n 2) (3 m)')",
    "repeat(v, 'n -> n m', m=len(u))",
    "einsum(a, c, 'row inner, inner column -> column row')",
    "einsum(t, t, '... depth, ... depth -> ...')",
]
REJECTED = [
    "einsum(a, 'row column -> depth')",
    "rearrange(a, 'n m p -> p n m')",
    "rearrange(a, 'n m -> n')",
    "rearrange(a, 'n m')",
    "rearrange(a, 'n (x y) -> n x y')",
    "rearrange(a, 'n (x y) -> n x y', x=4)",
    "rearrange(a, 'n m -> m n', n=5)",
    "rearrange(a, 'n m -> n m 2')",
    "rearrange(a, 'n 1 -> n')",
    "reduce(a, 'n m -> n', 'median')",
    "reduce(a, 'n m -> n 2', 'sum')",
    "reduce(ij, 'n m -> n', 'mean')",
    "repeat(a, 'n m -> n m p')",
    "repeat(a, '(n 2) m -> n m')",
    "rearrange(f, '-> 1')",
]


@pytest.mark.parametrize("call", CALLS)
def test_one_graph_serves_every_size(call):
    assert len(check(f"einops.{call}", einops=einops)) == 1
    assert not any(node.sizes for node in nodes_of(trace_without_data(f"einops.{call}", einops=einops)))


@pytest.mark.parametrize("call", REJECTED)
def test_bad_patterns_raise_as_in_einops(call):
    check(f"einops.{call}", einops=einops)
    with pytest.raises((RuntimeError, ValueError)):
        trace_without_data(f"einops.{call}", einops=einops)


def test_a_split_axis_needs_a_divisible_size():
    graph = st.trace(lambda x: einops.rearrange(x, "(rows 1 pair) -> rows pair", pair=2), st.Spec(("n",)))
    assert [guard.reason for guard in graph.guards if guard.kind == "shape"] == ["einops"]
    assert graph.failures(st.Spec((7,)))
    assert not graph.failures(st.Spec((8,)))
