"""Dask arrays. Nothing is computed unless Python needs a value or a size."""

import math
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from symtrace.backends.array_api.adapters.standard import Adapter, Check, Interval

_SPECIAL = {"einsum": da.einsum, "i0": da.i0}
_ON_WHOLE_MATRICES = {
    "linalg.inv": "(i,j)->(i,j)",
    "linalg.cholesky": "(i,j)->(i,j)",
    "linalg.solve": "(i,j),(i,k)->(i,k)",
}


class LibraryAdapter(Adapter):
    special, is_lazy = _SPECIAL, True

    def namespace_and_device(self) -> tuple[Any, Any]:
        import array_api_compat.dask.array as xp

        return xp, None

    def native(self, dtype: np.dtype[Any]) -> Any:
        return dtype

    def function(self, name: str) -> Any:
        """Dask's own factorizations take only some chunks and no stacks, so NumPy's run on whole matrices."""
        if name in _ON_WHOLE_MATRICES:
            return partial(_on_whole_matrices, name)
        return None if name.startswith("linalg.") else super().function(name)

    def each_block(self, ufunc: np.ufunc, operands: list[Any], dtypes: tuple[np.dtype[Any], ...]) -> Any:
        """The blocks are NumPy's arrays, so any ufunc serves as it is."""
        if len(dtypes) == 1:
            return da.core.elemwise(ufunc, *operands, dtype=dtypes[0])
        parts = (partial(_one_result, ufunc, place) for place in range(len(dtypes)))
        return tuple(da.core.elemwise(f, *operands, dtype=d) for f, d in zip(parts, dtypes, strict=True))

    def admit(self, array: Any) -> Any:
        if any(map(math.isnan, array.shape)):
            raise TypeError("its shape is not known")
        return super().admit(array)

    def memory_of(self, array: Any) -> Any:
        return None

    def write(self, array: Any, contents: Any) -> None:
        da.core.handle_out(array, contents.rechunk(array.chunks))

    def upload(self, array: np.ndarray[Any, Any], copy: bool = True) -> Any:
        return da.from_array(np.asarray(array), chunks=-1 if not array.size else "auto")

    def shown(self, array: Any) -> Any:
        return self.read(array)

    def require(self, array: Any, check: Check, safe: Interval) -> Any:
        return array.map_blocks(partial(_checked, check), meta=array._meta)

    def copy(self, array: Any) -> Any:
        return array.copy()

    def assigned(self, array: Any, key: tuple[Any, ...], value: Any) -> Any:
        return super().assigned(array, key, value) if value.size else array.copy()

    def scattered(self, ufunc: np.ufunc, rows: Any, index: Any, values: Any) -> Any:
        """Each block of columns takes all of the rows, since any update may go to any of them."""
        axes = tuple(range(2, rows.ndim + 1))
        operands = (
            rows.rechunk({0: -1}),
            (0, *axes),
            index.rechunk(-1),
            (1,),
            values.rechunk({0: -1}),
            (1, *axes),
        )
        return da.blockwise(
            partial(_scatter, ufunc), (0, *axes), *operands, concatenate=True, meta=rows._meta
        )

    def sized(self, array: Any) -> Any:
        if not isinstance(array, da.Array) or not any(map(math.isnan, array.shape)):
            return array
        array = array.copy().compute_chunk_sizes()
        # Dask takes an axis of one element for a single chunk, so the empty chunks must go.
        return array.rechunk(tuple(tuple(filter(None, sizes)) or (0,) for sizes in array.chunks))


def _on_whole_matrices(name: str, *operands: Any, **options: Any) -> Any:
    function = partial(getattr(np.linalg, name.removeprefix("linalg.")), **options)
    if 0 in operands[-1].shape:
        return operands[-1].copy()
    operands = tuple(a.rechunk({a.ndim - 2: -1, a.ndim - 1: -1}) for a in operands)
    meta = operands[-1]._meta
    return da.apply_gufunc(function, _ON_WHOLE_MATRICES[name], *operands, meta=meta, allow_rechunk=True)


def _one_result(ufunc: np.ufunc, place: int, *blocks: Any) -> Any:
    return ufunc(*blocks)[place]


def _checked(check: Check, block: Any) -> Any:
    check(block)
    return block


def _scatter(ufunc: np.ufunc, rows: Any, index: Any, values: Any) -> Any:
    rows = rows.copy()
    ufunc.at(rows, index, values)
    return rows
