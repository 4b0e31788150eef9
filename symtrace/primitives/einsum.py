"""Einstein summation."""

import operator
import string
from typing import Any

import numpy as np

from symtrace.ir.op import Aliasing, Prediction
from symtrace.primitives.operands import NoRule, probe, shrunk, spec_of, with_shapes
from symtrace.primitives.shapes import Shape, broadcast, equal, impossible
from symtrace.primitives.table import define, verified

_REST = "."  # an ellipsis, as one character
_LABELS = string.ascii_uppercase + string.ascii_lowercase


def _as_text(sublist: Any) -> str:
    return "".join("..." if label is Ellipsis else _LABELS[operator.index(label)] for label in sublist)


def subscripts_and_operands(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    pairs = len(arguments) // 2 * 2
    try:
        output = [_as_text(sublist) for sublist in arguments[pairs:]]
        return "->".join([",".join(map(_as_text, arguments[1:pairs:2])), *output]), arguments[:pairs:2]
    except (TypeError, IndexError):
        raise NoRule from None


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
    inputs, arrow, output = subscripts.replace(" ", "").replace("...", _REST).partition("->")
    if not arrow:
        output = _REST + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    terms = [_sizes_by_label(term, spec.shape) for term, spec in zip(inputs.split(","), specs, strict=True)]
    sizes = {
        label: broadcast(*(term[label] for term in terms if label in term))[0]
        for label in dict.fromkeys(inputs.replace(",", "") + _REST)
    }
    shape = tuple(size for label in output for size in sizes[label])
    return verified(with_shapes(example, [shape]), Aliasing.UNKNOWN if len(operands) == 1 else None)


define("einsum", np.einsum, einsum)
