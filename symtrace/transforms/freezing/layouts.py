"""Arrays as blocks of memory and places in them, so that copies keep their strides and their overlaps."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

Array = np.ndarray[Any, Any]
_ALIGNMENT = 16
# A slice that takes up less of its range than this is compacted. Small ones never are.
_SPARSEST, _SMALL = 4, 1 << 16


class Layout(NamedTuple):
    block: int
    offset: int | None  # in bytes; None if the array is the block itself


def pack(arrays: Sequence[Array], copy: bool) -> tuple[list[Array], list[Layout]]:
    """Without `copy`, a contiguous array that overlaps no other is its own block."""
    blocks: list[Array] = []
    layouts: dict[int, Layout] = {}
    for start, end, places in _overlapping_runs(arrays):
        first = arrays[places[0]]
        is_sparse = end - start > max(_SPARSEST * first.nbytes, _SMALL)
        if len(places) == 1 and (first.flags.forc or is_sparse):
            layouts[places[0]] = Layout(len(blocks), None)
            blocks.append(np.array(first, order="K") if copy else first)
            continue
        start -= start % _ALIGNMENT
        block = np.zeros(end - start, np.uint8)
        for place in places:
            array = arrays[place]
            offset = array.__array_interface__["data"][0] - start
            np.ndarray(array.shape, array.dtype, block, offset, array.strides)[...] = array
            layouts[place] = Layout(len(blocks), offset)
        blocks.append(block)
    return blocks, [layouts[place] for place in range(len(arrays))]


def _overlapping_runs(arrays: Sequence[Array]) -> list[tuple[int, int, list[int]]]:
    """In the order of the arrays, not of their addresses, so that equal inputs pack alike."""
    runs: list[tuple[int, int, list[int]]] = []
    for start, end, place in sorted((*byte_bounds(a), place) for place, a in enumerate(arrays) if a.size):
        if runs and start < runs[-1][1]:
            first, last, places = runs.pop()
            places.append(place)
            runs.append((first, max(last, end), places))
        else:
            runs.append((start, end, [place]))
    runs += [(0, 0, [place]) for place, array in enumerate(arrays) if not array.size]
    return sorted(runs, key=lambda run: min(run[2]))


def overlapping_among(arrays: Sequence[Array], others: Iterable[Array]) -> list[Array]:
    """Those of `arrays` that overlap another of them, or one of the others."""
    runs = (places for _, _, places in _overlapping_runs([*arrays, *others]) if len(places) > 1)
    return [arrays[place] for places in runs for place in places if place < len(arrays)]


def copies_of(arrays: Sequence[Array]) -> tuple[list[Array], list[int]]:
    """The copies, and for each a number that is the same for those that overlap."""
    blocks, layouts = pack(arrays, copy=True)
    copies = []
    for array, (block, offset) in zip(arrays, layouts, strict=True):
        copy = blocks[block]
        if offset is not None:
            copy = np.ndarray(array.shape, array.dtype, copy, offset, array.strides)
        copy.flags.writeable = array.flags.writeable
        copies.append(copy)
    return copies, [layout.block for layout in layouts]
