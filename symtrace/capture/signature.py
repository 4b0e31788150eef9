"""Binds a call's arguments to a function's parameters, one value for each, with today's defaults."""

import functools
import inspect
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

from symtrace.cells import filename_of
from symtrace.recorder import OWN_FOLDER, Line, user_line

Parameter = inspect.Parameter
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


def _layers(function: Any) -> list[Any]:
    """The partials around a callable, and last the Python function inside it if there is one."""
    if isinstance(function, functools.partial):
        return [function, *_layers(function.func)]
    if isinstance(function, types.MethodType):
        return _layers(function.__func__)
    call = function if isinstance(function, types.FunctionType) else type(function).__call__
    return [call] if isinstance(call, types.FunctionType) else []


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(
                f"expected a function to trace, not an object of type {type(function).__qualname__}"
            )
        self.function = function
        self._find_inner()
        named = next((f for f in (function, self.inner) if hasattr(f, "__name__")), type(function))
        self.name = type(function).__name__ if named.__name__ == "__call__" else str(named.__name__)  # type: ignore[union-attr]
        self._made_at = user_line()
        self._read()

    def _find_inner(self) -> None:
        layers = _layers(self.function)
        inner = layers[-1] if layers and isinstance(layers[-1], types.FunctionType) else None
        self._layers, self.inner = layers, inner

    def _sources(self) -> list[Any]:
        """All that the signature depends on and that can be edited."""
        if self.inner is not self.function:
            self._find_inner()  # an object's `__call__` can be replaced
        found: list[Any] = []
        for layer in self._layers:
            keywords = getattr(layer, "keywords" if layer is not self.inner else "__kwdefaults__") or {}
            found += (*keywords, *keywords.values())
        return found if self.inner is None else [*found, self.inner.__code__, self.inner.__defaults__]

    def _read(self) -> None:
        sources = self._sources()
        self.code = self.inner and self.inner.__code__
        written_at = Line(filename_of(self.code), self.code.co_firstlineno) if self.code else self._made_at
        self.definition: Line = getattr(self.inner, "_stands_for", written_at)
        # What the code takes counts, not what a decorator says of it.
        honest = self.inner is not None and not any(
            "__signature__" in getattr(f, "__dict__", ()) for f in (self.function, self.inner)
        )
        signature = inspect.signature(self.function, follow_wrapped=False) if honest else _ANY_ARGUMENTS
        self.parameters = list(signature.parameters.values())
        self.names = [parameter.name for parameter in self.parameters]
        self._positional = [
            p.name for p in self.parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        # A call with this many arguments, all positional, needs no binding.
        self.plain_count = len(self.names) if self._positional == self.names else -1
        self._bind: Callable[..., tuple[Any, ...]] = function_of(self.name, self.parameters)
        self._read_from = sources  # last, so that another thread or an interrupt leads to reading again

    def refresh(self) -> None:
        sources = self._sources()
        if len(sources) != len(self._read_from) or not all(map(operator.is_, sources, self._read_from)):
            self._read()

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Raises Python's own TypeError for a call that does not fit."""
        self.refresh()
        return self._bind(*args, **kwargs)

    def omitted(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> set[str]:
        given = {*self._positional[: len(args)], *kwargs}
        return {p.name for p in self.parameters if p.default is not p.empty and p.name not in given}

    def as_call(self, values: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The reverse of `bind`."""
        return as_call(self.parameters, values)


def as_call(parameters: Sequence[Parameter], values: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and keyword arguments that give the parameters these values."""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for parameter, value in zip(parameters, values, strict=True):
        if parameter.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD):
            kwargs |= value if parameter.kind is Parameter.VAR_KEYWORD else {parameter.name: value}
        else:
            args += value if parameter.kind is Parameter.VAR_POSITIONAL else [value]
    return tuple(args), kwargs


def function_of(name: str, parameters: Sequence[Parameter], run: Callable[..., Any] | None = None) -> Any:
    """A function of symtrace's own with these parameters, which hands `run` one value for each.

    With no `run` it returns those values, so that CPython does the binding.
    """
    code = _code_for(tuple(parameter.kind for parameter in parameters), run is not None)
    names = tuple(parameters[int(place[1:])].name for place in code.co_varnames)
    function = types.FunctionType(code.replace(co_varnames=names), {"__name__": __name__, "run": run})
    optional = [parameter for parameter in parameters if parameter.default is not parameter.empty]
    function.__defaults__ = tuple(p.default for p in optional if p.kind is not p.KEYWORD_ONLY)
    function.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY}
    function.__name__ = function.__qualname__ = name
    return function


@functools.lru_cache(maxsize=64)
def _code_for(kinds: tuple[Any, ...], runs: bool) -> types.CodeType:
    places = [Parameter(f"p{place}", kind) for place, kind in enumerate(kinds)]
    values = f"({''.join(f'{place.name}, ' for place in places)})"
    source = f"def function{inspect.Signature(places)}: return {'run' * runs}{values}"
    constants = compile(source, f"{OWN_FOLDER}<signature>", "exec").co_consts
    return next(constant for constant in constants if isinstance(constant, types.CodeType))
