"""The table of lowerings, and how to add one.

A lowering takes a `Call` and then the arguments of the NumPy function. It changes none of them. Its
results are cast to NumPy's dtypes afterwards.
"""

import contextlib
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from symtrace.backends.array_api.adapters.standard import Adapter, Unable
from symtrace.ir.op import Op, Raises
from symtrace.ir.program import Node, Value

Function = TypeVar("Function", bound=Callable[..., Any])
INDEX = np.dtype(np.int64)


class Call:
    """One node on one library. `dtype` is that of the node's first result."""

    def __init__(self, adapter: Adapter, op: Op, dtype: Any, node: Node) -> None:
        self.adapter, self.op, self.dtype = adapter, op, dtype
        # Its last argument, though a 0-d array here, is a scalar in NumPy.
        self.ends_in_scalar = any(type(last) is Value and last.scalar for last in node.args[-1:])
        self.is_in_range = node.origin is not None and node.raises is Raises.NEVER  # and not negative
        self.is_users_call = node.origin is None
        self.xp, self.array = adapter.xp, adapter.array

    def operand(self, value: Any) -> Any:
        """The value in the result's dtype."""
        return self.array(value, self.dtype)

    def full(self, shape: Any, number: Any, dtype: Any) -> Any:
        native = self.adapter.native(np.dtype(dtype))
        number = np.array(number, dtype).item()
        return self.xp.full(tuple(shape), number, dtype=native, device=self.adapter.device)

    def like(self, number: Any, array: Any) -> Any:
        """A 0-d array in the dtype of `array`."""
        return self.array(number, self.adapter.dtype(array))

    def positions(self, count: int) -> Any:
        return self.xp.arange(count, dtype=self.adapter.native(INDEX), device=self.adapter.device)

    def reshape(self, array: Any, shape: Any) -> Any:
        shape = tuple(shape)
        if tuple(array.shape) == shape:
            return array
        if self.adapter.is_lazy:  # Dask only merges or splits axes, and cannot find the chunks of nothing
            if 0 in shape:
                return self.full(shape, 0, self.adapter.dtype(array))
            with contextlib.suppress(NotImplementedError):
                return self.xp.reshape(array, shape)
            array = self.flat(array)
        return self.xp.reshape(array, shape)

    def flat(self, array: Any) -> Any:
        return array if array.ndim == 1 else self.reshape(array, (math.prod(array.shape),))

    def with_axis(self, value: Any, axis: Any) -> tuple[Any, int]:
        """The array and one of its axes, counted from the start. With no axis, the array is flattened."""
        array = self.array(value)
        array = self.flat(array) if axis is None or not array.ndim else array
        (axis,) = axes_of(axis, array.ndim)
        return array, axis


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    needs: tuple[str, ...] = ()  # functions that a library may lack, by their names in the standard
    special: bool = False  # needs the library's own function of the op's name
    real: bool = False  # takes no complex numbers
    accepts: Callable[..., Any] | None = None  # takes the node's arguments by name

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def check(self, adapter: Adapter, name: str, node: Node, kwargs: dict[str, Any]) -> None:
        """Raises Unable unless this serves the node."""
        if not all(map(adapter.function, self.needs)) or (self.special and name not in adapter.special):
            raise Unable()
        if self.real and any(value.dtype.kind == "c" for value in node.reads()):
            raise Unable("not for complex numbers")
        try:
            bound = self.signature.bind(None, *node.args, **kwargs)
        except TypeError:
            raise Unable("not with these arguments") from None
        bound.apply_defaults()
        if self.accepts is not None and not self.accepts(**bound.arguments):
            raise Unable("not with these arguments")


LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str, needs: str = "", **traits: Any) -> Callable[[Function], Function]:
    """In `needs`, `{}` stands for the op's name."""

    def register(function: Function) -> Function:
        for name in names.split():
            if name in LOWERINGS:
                raise ValueError(f"{name} already has a lowering")
            LOWERINGS[name] = Lowering(function, tuple(needs.format(name).split()), **traits)
        return function

    return register


def integers(value: Any) -> tuple[int, ...]:
    """An int, or a sequence or array of them, as a tuple."""
    if getattr(value, "ndim", 0):
        return tuple(int(value[place]) for place in range(value.shape[0]))
    return tuple(map(int, value if isinstance(value, (range, tuple, list)) else [value]))


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    return (
        tuple(range(rank)) if axis is None else np.lib.array_utils.normalize_axis_tuple(integers(axis), rank)
    )
