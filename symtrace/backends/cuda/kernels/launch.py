"""Launches a kernel: picks and compiles its variant, and remembers that for arrays of the same geometry."""

import logging
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from symtrace.backends.cuda.kernels.grid import Grid, choose_grid
from symtrace.backends.cuda.kernels.schedule import Variant, best_variant
from symtrace.backends.cuda.kernels.source import Rendering
from symtrace.loops.ir.expressions import Argument, Expr, Reduce, Var, find, product
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.layouts import Stride, evaluated, layout_of, sizes_of
from symtrace.loops.ir.listing import listing

_log = logging.getLogger("symtrace")

NARROW_LIMIT = 1 << 30
"""Turns and bytes that 32 bits can count, with room for a loop to overshoot."""

_MAX_PLANS = 256
_FORMATS = {"b": "?7x", "i": "q", "f": "d"}


class Driver(Protocol):
    """What launching needs of a GPU."""

    def current_device(self) -> int: ...

    def address(self, array: Any) -> int: ...

    def allocate(self, nbytes: int) -> Any:
        """An array, which may be dropped once the work that uses it has been launched."""

    def load(self, source: str, names: Sequence[str]) -> list[Any]:
        """The functions of these names, compiled for the current device."""

    def bind(self, function: Any, grid: Grid) -> Callable[[bytes], None]:
        """What launches `function` with its parameters, on the stream that is current then."""


class _Plan(NamedTuple):
    scratch_bytes: tuple[int, ...]
    ending: bytes  # of the struct, after the addresses of scratch
    launches: tuple[Callable[[bytes], None], ...]


class Launcher:
    """Call it with the kernel's arrays, then its arguments."""

    def __init__(self, kernel: Kernel, driver: Driver) -> None:
        self.kernel, self._driver = kernel, driver
        self.variants: dict[tuple[int, Variant], tuple[Rendering, list[Any]]] = {}
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._count = count = len(kernel.arrays)
        sizes = [var.extent for var in find(Var, kernel.roots)]
        sizes += [size for local in kernel.locals for size in local.shape]
        shaping = set(find(Argument, sizes))
        self._shaping = [count + k for k, argument in enumerate(kernel.arguments) if argument in shaping]
        self._has_scalars = not all(array.shape for array in kernel.arrays)
        formats = ["Q" if array.shape else "Q16s" for array in kernel.arrays]
        formats += [_FORMATS[argument.dtype.kind] for argument in kernel.arguments]
        self._pack = struct.Struct("=" + "".join(formats)).pack

    def __call__(self, *arguments: Any) -> None:
        driver, arrays = self._driver, arguments[: self._count]
        key = (
            driver.current_device(),
            *[(array.shape, array.strides) for array in arrays],
            *map(arguments.__getitem__, self._shaping),
        )
        plan = self._plans.get(key) or self._new_plan(key, arguments)
        fields = self._with_scalars(arrays) if self._has_scalars else map(driver.address, arrays)
        parameters = self._pack(*fields, *arguments[self._count :])
        if plan.scratch_bytes:
            scratch = list(map(driver.allocate, plan.scratch_bytes))
            parameters += struct.pack(f"={len(scratch)}Q", *map(driver.address, scratch))
        parameters += plan.ending
        for launch in plan.launches:
            launch(parameters)

    def _with_scalars(self, arrays: Sequence[Any]) -> list[Any]:
        fields: list[Any] = []
        for array in arrays:
            if isinstance(array, np.generic):
                fields += 0, array.tobytes()
            else:
                fields += [self._driver.address(array)] + [b""] * (not array.ndim)
        return fields

    def _new_plan(self, key: tuple[Any, ...], arguments: Sequence[Any]) -> _Plan:
        kernel, arrays = self.kernel, arguments[: self._count]
        sizes = sizes_of(kernel, arguments)
        for place, array in enumerate(arrays):
            sizes.update((Argument(Stride(place, axis)), step) for axis, step in enumerate(array.strides))
        variant = best_variant(kernel, tuple(map(layout_of, arrays)), sizes)
        variant = replace(variant, wide=_needs_64_bits(kernel, arrays, sizes))
        rendering, functions = self._compiled(variant)
        local_bytes = evaluated(rendering.local_bytes, sizes)
        grids = [choose_grid(phase, local_bytes, sizes) for phase in rendering.phases]
        scratch = [
            evaluated(product(array.shape), sizes) * array.dtype.itemsize for array in rendering.partials
        ]
        numbers = [evaluated(size, sizes) for size in rendering.sizes]
        if spilled := max(grid.spilled_bytes for grid in grids):
            scratch.append(spilled)
        else:
            numbers.insert(0, 0)
        pairs = zip(functions, grids, strict=True)
        launches = tuple(self._driver.bind(function, grid) for function, grid in pairs if grid.blocks)
        if len(self._plans) >= _MAX_PLANS:
            self._plans = {}
        self._plans[key] = plan = _Plan(tuple(scratch), struct.pack(f"={len(numbers)}q", *numbers), launches)
        return plan

    def _compiled(self, variant: Variant) -> tuple[Rendering, list[Any]]:
        key = self._driver.current_device(), variant
        if key not in self.variants:
            if _log.isEnabledFor(logging.DEBUG):
                _log.debug("compiling for the GPU, as %s,\n%s", variant, listing(self.kernel))
            rendering = Rendering(self.kernel, variant)
            functions = self._driver.load(rendering.source, [phase.name for phase in rendering.phases])
            self.variants.setdefault(key, (rendering, functions))
        return self.variants[key]


def _needs_64_bits(kernel: Kernel, arrays: Sequence[Any], sizes: dict[Expr, int]) -> bool:
    reaches = [sum(abs(step) * size for step, size in zip(a.strides, a.shape, strict=True)) for a in arrays]
    nests = [kernel.outer, *(stage.vars for stage in kernel.stages)]
    nests += [reduction.vars for reduction in find(Reduce, kernel.roots)]
    iterations = [evaluated(product(var.extent for var in vars), sizes) for vars in nests]
    locals = [evaluated(product(local.shape), sizes) * local.dtype.itemsize for local in kernel.locals]
    return max([*reaches, *iterations, *locals]) >= NARROW_LIMIT
