"""Strings made from symbolic values."""

import operator
from collections.abc import Callable
from typing import Any

from symtrace import recorder
from symtrace.frontend.proxies import Proxy, as_python, is_symbolic
from symtrace.ir.trees import leaves, map_leaves
from symtrace.primitives.effects import TEXT, TEXT_EQUALS
from symtrace.primitives.operands import StandIn
from symtrace.primitives.table import apply
from symtrace.symbolic.scalars import Sym


class SymText(Proxy):
    """A string that each replay makes anew. Only the arguments of `print` and the like hold one."""

    python_type = str

    def __init__(self, made: StandIn) -> None:
        self._made = made
        self._pinned: str | None = None

    def as_operand(self) -> Any:
        return self._made._value

    def as_python(self) -> str:
        if self._pinned is None:
            self._pinned = str(recorder.active().example_of(self._made, "a string"))
            equal = apply(TEXT_EQUALS, self._made, self._pinned)
            equal.env.decide(equal.expr, "formatted")
        return self._pinned

    def __str__(self) -> str:
        return self.as_python()

    def __hash__(self) -> int:
        return hash(self.as_python())


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*map(as_python, args))


_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_FORWARDED: Any = (repr, len, iter, bool, format, operator.contains, operator.getitem, *_COMPARISONS)
for _function in _FORWARDED:
    setattr(SymText, f"__{_function.__name__}__", _forward(_function))


def make_text(function: Callable[..., str], args: tuple[Any, ...], kwargs: dict[str, Any], lazy: bool) -> Any:
    """`function(*args, **kwargs)`. Unless `lazy`, what goes into the string is pinned."""
    if not is_symbolic((args, kwargs)):
        return function(*args, **kwargs)
    if not lazy and not any(isinstance(leaf, (StandIn, Proxy)) for leaf in leaves((args, kwargs))):
        args, kwargs = map_leaves(_for_text, (args, kwargs))
        return function(*args, **kwargs)
    export = recorder.active().export
    text = SymText(apply(TEXT[function], *export(args), **export(kwargs)))
    return text if lazy else text.as_python()


def _for_text(value: Any) -> Any:
    # A size with no hint may still be named in an error message, which its own `__str__` allows.
    if not isinstance(value, Sym) or value.boxed or value.env is None:
        return value
    return value.pin("formatted") if value.has_hint() or value.env.is_run_time(value.expr) else value
