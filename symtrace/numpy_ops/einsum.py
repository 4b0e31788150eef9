"""Einstein summation."""

import operator
import string
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.operands import NoRule, probe, shrunk, spec_of, with_shapes
from symtrace.core.proofs import common_shape
from symtrace.core.shapes import Shape, broadcast, equal, impossible, product
from symtrace.core.table import define, verified
from symtrace.ir.op import Aliasing, Prediction
from symtrace.numpy_ops.views import diagonal_of

_REST = "."  # an ellipsis, as one character
_LABELS = dict(enumerate(string.ascii_uppercase + string.ascii_lowercase))


def _as_text(sublist: Any) -> str:
    return "".join("..." if label is Ellipsis else _LABELS[operator.index(label)] for label in sublist)


def subscripts_and_operands(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    pairs = len(arguments) // 2 * 2
    try:
        output = [_as_text(sublist) for sublist in arguments[pairs:]]
        return "->".join([",".join(map(_as_text, arguments[1:pairs:2])), *output]), arguments[:pairs:2]
    except (TypeError, KeyError):
        raise NoRule from None


def _sides(subscripts: str) -> tuple[str, str]:
    inputs, arrow, output = subscripts.replace(" ", "").replace("...", _REST).partition("->")
    if not arrow:
        output = _REST + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    return inputs, output


def _sizes_by_label(term: str, shape: Shape) -> dict[str, Shape]:
    """A label repeated within one operand takes a diagonal, which does not broadcast."""
    sizes: dict[str, Shape] = {}
    rest = shape
    for label in term:
        count = len(shape) - len(term) + 1 if label == _REST else 1
        own, rest = rest[:count], rest[count:]
        if not all(map(equal, sizes.setdefault(label, own), own)):
            raise impossible(f"einsum: the axes labelled {label!r} differ in size", shape)
    return sizes


def einsum(*arguments: Any, optimize: Any = False, **options: Any) -> Prediction:
    if len(arguments) < 2:
        raise NoRule
    subscripts, operands = subscripts_and_operands(arguments)
    example = probe(np.einsum, subscripts, *map(shrunk, operands), **options)
    specs = [spec_of(operand) for operand in operands]
    if optimize and not (example.ndim and all(spec.dtype == example.dtype for spec in specs)):
        raise NoRule  # the order of contraction follows the sizes, and so may the result's type
    inputs, output = _sides(subscripts)
    terms = [_sizes_by_label(term, spec.shape) for term, spec in zip(inputs.split(","), specs, strict=True)]
    sizes = {
        label: broadcast(*(term[label] for term in terms if label in term))[0]
        for label in dict.fromkeys(inputs.replace(",", "") + _REST)
    }
    shape = tuple(size for label in output for size in sizes[label])
    return verified(with_shapes(example, [shape]), Aliasing.UNKNOWN if len(operands) == 1 else None)


define("einsum", np.einsum, einsum)


class _Term(NamedTuple):
    array: Array
    labels: list[Any]  # The axes of an ellipsis have negative numbers, counted from its last.

    @classmethod
    def of(cls, b: Builder, array: Array, text: str) -> "_Term":
        """With the diagonal of each label that repeats."""
        labels = _labels(text, array.ndim)
        while pair := next(
            ([j, k] for k, label in enumerate(labels) if (j := labels.index(label)) < k), None
        ):
            array = diagonal_of(b, array, 0, *pair)
            labels = [*(label for k, label in enumerate(labels) if k not in pair), labels[pair[0]]]
        return cls(array, labels)

    def keeping(self, kept: Collection[Any]) -> "_Term":
        summed = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(self.array.sum(summed), [label for label in self.labels if label in kept])

    def sizes(self, labels: list[Any]) -> Shape:
        return tuple(self.array.shape[self.labels.index(label)] for label in labels)

    def ordered(self, labels: list[Any]) -> Array:
        return self.array.transpose(map(self.labels.index, labels))


def _labels(text: str, rank: int) -> list[Any]:
    return [own for label in text for own in (range(len(text) - 1 - rank, 0) if label == _REST else [label])]


def labelled(subscripts: str, ranks: list[int]) -> list[list[Any]]:
    """The labels of the axes of each operand and then of the result, which have these ranks."""
    inputs, output = _sides(subscripts)
    return list(map(_labels, [*inputs.split(","), output], ranks))


def _contracted(b: Builder, x: _Term, y: _Term, kept: set[Any]) -> _Term:
    """As one batch of matrix products. A label that they share may broadcast."""
    x, y = x.keeping({*kept, *y.labels}), y.keeping({*kept, *x.labels})
    shared = [label for label in x.labels if label in y.labels]
    batch, inner = [n for n in shared if n in kept], [n for n in shared if n not in kept]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (x, y))
    summed = common_shape(x.sizes(inner), y.sizes(inner))
    left, right = (
        term.ordered(batch + own + inner)
        .broadcast_to(term.sizes(batch + own) + summed)
        .reshape(*term.sizes(batch), product(term.sizes(own)), product(summed))
        for term, own in ((x, rows), (y, columns))
    )
    made = b.matmul(left, right.moveaxis(-1, -2))
    return _Term(made.reshape(*made.shape[:-2], *x.sizes(rows), *y.sizes(columns)), batch + rows + columns)


@decomposes(np.einsum)
def _einsum(
    b: Builder, *arguments: Any, optimize: Any = False, dtype: Any = None, casting: Any = None
) -> Array:
    """From left to right."""
    subscripts, operands = subscripts_and_operands(arguments)
    inputs, output = _sides(subscripts)
    wanted, pairs = _labels(output, len(b.shape)), zip(operands, inputs.split(","), strict=True)
    made, *rest = (_Term.of(b, b.array(operand, b.dtype), text) for operand, text in pairs)
    while rest:
        made = _contracted(
            b, made, rest.pop(0), {*wanted, *(label for term in rest for label in term.labels)}
        )
    return made.keeping(wanted).ordered(wanted)
