"""Holds a loaded program's inputs against its guards, which are all that a replay checks of them."""

import itertools
from typing import Any

import numpy as np

from symtrace.capture.proxies.sequences import LIST_DTYPES
from symtrace.core.proofs import Proofs
from symtrace.formats.saving.access import Access
from symtrace.formats.saving.limits import expect
from symtrace.ir.checks import overlapping_pairs
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Buffer, Program, Value, replace_buffers
from symtrace.symbolic.expressions import Expr, type_of


def is_size(path: Path, access: Access) -> bool:
    shape = path.base
    if path.step != "item" or shape is None or shape.base is None:
        return path.step == "call" and path.key is len
    is_of_array = access.kinds.get(shape.base) in (np.ndarray, np.memmap)
    return is_of_array and shape.step == "attribute" and type(path.key) is int


def check_symbol(symbol: Expr, path: Path, access: Access) -> None:
    if is_size(path, access):
        holds = type_of(symbol) is int
    else:
        holds = access.kinds.get(path) is type_of(symbol) and not symbol.is_nonnegative
    expect(symbol.is_Symbol and holds, f"no guard gives {path} the type that the graph takes it for")


def check_inputs(program: Program, access: Access, env: Proofs) -> None:
    symbols = {path: symbol for symbol, path in program.symbols.items()}
    expect(len(set(program.inputs.values())) == len(program.inputs), "two inputs have one path")
    for value, path in program.inputs.items():
        dtype, shape = _guaranteed(value, path, access, symbols)
        fits = dtype is not None and value.dtype == dtype and dtype != OBJECT and len(shape) == value.ndim
        expect(
            fits
            and all(a is not None and env.are_equal(a, b) for a, b in zip(shape, value.shape, strict=True)),
            f"no guard gives {path} the dtype and shape that the graph takes it for",
        )
        value.buffers = (Buffer(outside=True),)


def _guaranteed(value: Value, path: Path, access: Access, symbols: dict[Path, Expr]) -> tuple[Any, Any]:
    kind = access.kinds.get(path)
    if value.scalar:
        return np.dtype(kind) if isinstance(kind, type) and issubclass(kind, np.generic) else None, ()
    if path.step == "call" and path.key is np.array and path.base is not None:
        return LIST_DTYPES[access.checks["numbers_are", path.base][0]], [symbols.get(path.base.call(len))]
    if kind not in (np.ndarray, np.memmap):
        return None, ()
    if path.step == "object":
        return path.key.dtype, path.key.shape
    _, dtype, rank = access.checks.get(("array_is", path), (None, None, 0))
    expect(isinstance(dtype, np.dtype) and rank == value.ndim, f"no guard gives {path} its dtype and rank")
    sizes = [symbols.get(path.attribute("shape").item(axis)) for axis in range(value.ndim)]
    return dtype, access.checks.get(("shape_is", path), [sizes])[0]


def settle_memory(program: Program, access: Access, values: list[Value]) -> None:
    """Inputs share a buffer if one is written and no guard keeps them apart."""
    buffers = program.written_buffers()
    arrays = {v: path for v, path in program.inputs.items() if not v.scalar and path.step != "call"}
    written = [value for value in arrays if value.buffers[0] in buffers]
    own = [path for path in arrays.values() if path.step == "object"]
    pairs = overlapping_pairs([path.key for path in own])
    overlaps = {(own[a], own[b]) for pair in pairs for a, b in itertools.permutations(pair)}
    groups = {value: [value] for value in arrays}
    for value in written:
        path = arrays[value]
        is_writable = (
            path.key.flags.writeable if path.step == "object" else ("is_writable", path) in access.checks
        )
        expect(is_writable, f"it may write to {path}, which may be read-only")
        apart = set().union(*(first | rest for first, rest in access.apart if path in first))
        apart = apart.union(*(first for first, rest in access.apart if path in rest))
        for other, place in arrays.items():
            are_own = path.step == place.step == "object"
            may_overlap = (path, place) in overlaps if are_own else place not in apart
            if may_overlap and groups[other] is not groups[value]:
                groups[value] += groups[other]
                groups.update(dict.fromkeys(groups[other], groups[value]))
    merged = {value.buffers[0]: group[0].buffers for value, group in groups.items() if len(group) > 1}
    replace_buffers(values, merged)
