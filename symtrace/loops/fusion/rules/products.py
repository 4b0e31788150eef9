"""Products of vectors, matrices and tensors, as sums that fuse with what is around them."""

from collections.abc import Hashable, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

from symtrace.core.decompositions import has_exact_pieces
from symtrace.core.effects import SCALAR
from symtrace.ir.program import Node, Value
from symtrace.ir.trees import leaves
from symtrace.loops.fusion.block import RULES, Block, lowers
from symtrace.loops.fusion.speculation import only_if
from symtrace.loops.ir.expressions import ONE, ZERO, Const, Expr, Reduce, Var, converted
from symtrace.loops.ir.storage import Index, shape_of
from symtrace.numpy_ops.einsum import labelled
from symtrace.numpy_ops.products import summed_axes

Labels = Sequence[Hashable]


class ProductSizes(NamedTuple):
    """Those of a product of matrices, on which it depends whether a kernel or BLAS is quicker."""

    rows: Any  # of one left matrix
    all_rows: Any
    columns: Any
    right_bytes: Any  # of one right matrix


def sizes_of_product(node: Node) -> ProductSizes | None:
    if node.op.name not in ("matmul", "dot") or [type(arg) for arg in node.args] != [Value, Value]:
        return None
    left, right, result = *node.args, node.results
    if min(left.ndim, right.ndim) < 2 or type(result) is not Value or result.dtype.char not in "fd":
        return None
    return ProductSizes(
        left.shape[-2],
        prod(result.shape[:-1]),
        result.shape[-1],
        prod(right.shape[-2:]) * result.dtype.itemsize,
    )


def paired_products(nodes: Sequence[Node]) -> set[Node]:
    """The products of one matrix with a vector from either side, where one pass over it can serve both."""
    paired: set[Node] = set()
    transposed: dict[Value, Value] = {}
    first: dict[tuple[Value, bool], Node] = {}
    is_by_row: dict[Value, bool] = {}  # for what comes of the first, whether each element needs one row
    for node in nodes:
        ranks, name = [getattr(arg, "ndim", None) for arg in node.args], node.op.name
        sources = [is_by_row[value] for value in node.reads() if value in is_by_row]
        if name == "transpose" and ranks[:1] == [2]:
            transposed[node.results] = node.args[0]
        elif name in ("matmul", "dot") and ranks in ([1, 2], [2, 1]):
            matrix = node.args[ranks.index(2)]
            base, by_rows = transposed.get(matrix, matrix), (ranks[0] == 2) != (matrix in transposed)
            if (other := first.get((base, not by_rows))) and all(sources):
                paired |= {other, node}
            first, is_by_row = {} if node in paired else {(base, by_rows): node}, {node.results: by_rows}
        elif not (node.op.ufunc or name in RULES or has_exact_pieces(node.op) or node.op is SCALAR):
            first = {}
        elif sources:
            is_elementwise = bool(node.op.ufunc) or name in ("where", "clip", "astype", "copy")
            is_by_row |= dict.fromkeys((*node.defines(), *node.writes), is_elementwise and all(sources))
    return paired


def _has_products(block: Block) -> bool:
    """Whether a sum may take its terms unrounded, as BLAS does."""
    return block.context.supports("product", block.result.dtype) and not block.context.checks_errors


def contract(block: Block, operands: Sequence[Any], labels: Sequence[Labels], kept: Labels) -> None:
    """Define the result as `einsum` would. `labels` name the axes of each operand, and `kept` its own."""
    views, dtype = list(map(block.view, operands)), block.result.dtype
    only_if(dtype.kind != "b" and dtype.char != "e")
    lengths = dict(zip(kept, shape_of(block.result), strict=True))
    axes = [
        pair for view, own in zip(views, labels, strict=True) for pair in zip(own, view.shape, strict=True)
    ]
    for label, length in sorted(axes, key=lambda axis: axis[1] is ONE):
        block.is_stretched(length, lengths.setdefault(label, length))
    summed = {label: Var(object(), n) for label, n in lengths.items() if label not in kept and n is not ONE}
    if len(views) == 2 and dtype.kind in "fc":
        # NumPy takes a factor out of a sum that does not move it, which shows if the factor is infinite.
        for view, own in zip(views, labels, strict=True):
            moving = {label for label, n in zip(own, view.shape, strict=True) if n is not ONE}
            only_if(summed.keys() <= moving)

    def element(at: Index) -> Expr:
        places = summed | dict(zip(kept, at, strict=True))
        indices = (
            [ZERO if length is ONE else places[label] for label, length in zip(own, view.shape, strict=True)]
            for view, own in zip(views, labels, strict=True)
        )
        *factors, last = (
            converted(view.at(index), dtype) for view, index in zip(views, indices, strict=True)
        )
        first = reduce(lambda left, right: block.apply("multiply", left, right), factors)
        term = block.apply("product" if _has_products(block) else "multiply", first, last)
        if summed:
            return Reduce("add", summed.values(), term)
        return block.apply("add", term, converted(Const(0), dtype))

    block.give(element)


def multiply_matrices(block: Block, a: Any, b: Any) -> None:
    only_if(type(a) is type(b) is Value and a.ndim and b.ndim)
    only_if(block.node.op.name == "matmul" or b.ndim <= (2 if block.node.op.name == "dot" else 1))
    rows, columns = ["i"] * (a.ndim > 1), ["j"] * (b.ndim > 1)
    left, right = ([*range(2 - x.ndim, 0)] for x in (a, b))
    contract(
        block,
        (a, b),
        ([*left, *rows, "k"], [*right, "k", *columns]),
        [*max(left, right, key=len), *rows, *columns],
    )


def _needs_no_blas(block: Block, a: Value, b: Value) -> None:
    """For a product with a vector, or of integers. BLAS is as quick to read a matrix in memory, once."""
    matrix = max(block.view(a), block.view(b), key=lambda view: len(view.shape))
    is_computed = matrix.array.label.fresh or matrix.array.dtype != block.result.dtype
    only_if(
        block.result.dtype.kind != "f" or len(matrix.shape) != 2 or is_computed or block.node in block.paired
    )


@lowers("matmul", "dot", "inner")
def _lower_product(block: Block, a: Any, b: Any, /) -> None:
    only_if(_has_products(block))
    only_if((sizes := sizes_of_product(block.node)) is None or sizes in block.context.small_products)
    if sizes is None:
        _needs_no_blas(block, a, b)
    multiply_matrices(block, a, b)


@lowers("tensordot")
def _lower_tensordot(block: Block, a: Any, b: Any, /, axes: Any = 2) -> None:
    """Only if an operand is summed away whole. Otherwise it is a product of matrices."""
    only_if(_has_products(block))
    only_if(type(a) is type(b) is Value and all(type(axis) is int for axis in leaves(axes)))
    first, second = summed_axes(a, b, axes)
    only_if(0 < len(first) == min(a.ndim, b.ndim))
    _needs_no_blas(block, a, b)
    right = [first[second.index(axis)] if axis in second else a.ndim + axis for axis in range(b.ndim)]
    kept = [label for label in (*range(a.ndim), *right) if label not in first]
    contract(block, (a, b), (range(a.ndim), right), kept)


@lowers("einsum")
def lower_einsum(block: Block, subscripts: Any, *operands: Any) -> None:
    """Unless it is asked to `optimize`, NumPy's has no help from BLAS either."""
    only_if(type(subscripts) is str and len(operands) > 1 and all(type(x) is Value for x in operands))
    only_if(
        block.context.supports("multiply", block.result.dtype) and block.context.supports("einsum", ONE.dtype)
    )
    only_if(not block.context.checks_errors)  # It reports no floating-point errors.
    *labels, kept = labelled(subscripts, [array.ndim for array in (*operands, block.result)])
    contract(block, operands, labels, kept)
