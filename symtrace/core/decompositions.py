"""The table of decompositions: what each composite function means, in core ops."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.operands import NoRule
from symtrace.core.table import Rule, family_of, name_of
from symtrace.ir.op import Op


@dataclass(frozen=True)
class Decomposition:
    function: Callable[..., Any]
    exact: bool
    settings: dict[str, Any]

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, b: Builder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        unnamed = sum(p.kind is p.POSITIONAL_ONLY for p in self._signature.parameters.values()) - 1
        moved = [name for name in b.op.parameters[len(args) : max(unnamed, 0)] if name in kwargs]
        args, kwargs = (*args, *map(kwargs.get, moved)), {k: v for k, v in kwargs.items() if k not in moved}
        if kwargs.get("where", True) is None:  # NumPy casts that to False. Here it would mean no mask.
            kwargs["where"] = False
        try:
            bound = self._signature.bind(b, *args, **kwargs, **self.settings)
        except TypeError:
            raise NoRule from None  # arguments that it does not know
        for name, value in bound.arguments.items():
            parameter = self._signature.parameters[name]
            if parameter.annotation in (Array, Array | None) and value is not None:
                is_several = parameter.kind is parameter.VAR_POSITIONAL
                bound.arguments[name] = tuple(map(b.array, value)) if is_several else b.array(value)
        return self.function(*bound.args, **bound.kwargs)


_DECOMPOSITIONS: dict[str, Decomposition] = {}


def decomposes(*functions: Any, exact: bool = False, **settings: Any) -> Callable[[Rule], Rule]:
    """Says what these functions, or ops by name, compute.

    A decomposition takes a Builder, NumPy's arguments apart from `out`, and `settings`. Those annotated
    `Array` arrive as one, and positional-only ones may have other names. It returns an Array or several,
    which are then cast to the call's dtypes, or it raises NoRule. It must raise each error that the shape
    rule leaves to NumPy, through `Builder.check`.

    An `exact` one makes NumPy's own roundings, apart from the order of a sum, so kernels on the CPU fuse
    it. NumPy must then lay its result out alike for operands with at most three elements along each axis,
    and in C order if they are.
    """

    def register(function: Rule) -> Rule:
        for name in (item if isinstance(item, str) else name_of(item) for item in functions):
            if name in _DECOMPOSITIONS:
                raise ValueError(f"{name} already has a decomposition")
            _DECOMPOSITIONS[name] = Decomposition(function, exact, settings)
        return function

    return register


def decomposition_of(op: Op) -> Decomposition | None:
    return None if op.custom or op.sees_layout else _DECOMPOSITIONS.get(family_of(op))


def has_exact_pieces(op: Op) -> bool:
    return (found := decomposition_of(op)) is not None and found.exact
