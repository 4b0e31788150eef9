"""Strings made from symbolic values."""

import operator
import re
from collections.abc import Callable
from typing import Any

from symtrace import recorder
from symtrace.capture.proxies.proxies import Proxy, as_python, forwarded, is_symbolic
from symtrace.core.effects import JOIN_TEXT, TEXT, TEXT_EQUALS
from symtrace.core.operands import ArrayProxy
from symtrace.core.table import apply
from symtrace.ir.trees import leaves, map_leaves
from symtrace.symbolic.scalars import Sym

_MAX_WAITING = 50  # strings inside one another; each level costs recursion


class SymText(Proxy):
    """A string that each replay makes anew if it is shown, stored or returned. Any other use pins it."""

    python_type = str

    def __init__(self, function: Callable[..., str], arguments: Any) -> None:
        self._function, self._arguments = function, arguments
        self._pinned: str | None = None
        parts = leaves(arguments)
        waiting = sum(part._waiting for part in parts if isinstance(part, SymText))
        # An array may change, so its text is made at once. That of numbers can wait until it is needed.
        is_urgent = waiting > _MAX_WAITING or any(isinstance(part, ArrayProxy) for part in parts)
        is_urgent = is_urgent or _may_raise(function, arguments[0], parts)
        self._made = self._record() if is_urgent else None
        self._waiting: int = 0 if is_urgent else waiting + 1
        if self._made is None:
            self._text_of(_sample)  # a format that does not fit raises here

    def _record(self) -> Any:
        args, kwargs = recorder.active().export(self._arguments)
        return apply(TEXT[self._function], *args, **kwargs)

    def _text_of(self, convert: Callable[[Any], Any]) -> str:
        args, kwargs = map_leaves(convert, self._arguments)
        return self._function(*args, **kwargs)

    def as_operand(self) -> Any:
        return (self._record() if self._made is None else self._made)._value

    def as_python(self) -> str:
        if self._pinned is not None:
            return self._pinned
        tracer = recorder.active()
        if self._made is None:
            text = self._text_of(_pinned)
        else:
            text = str(tracer.example_of(self._made, "a string"))
            equal = apply(TEXT_EQUALS, self._made, text)
            equal.env.decide(equal.expr, "formatted")
        if not tracer.env.region_depth:  # what a body learns holds inside it alone
            self._pinned = text
        return text

    def __str__(self) -> str:
        return self.as_python()


_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_FORWARDED: Any = (repr, hash, len, iter, bool, format, operator.contains, operator.getitem, *_COMPARISONS)
for _function in _FORWARDED:
    setattr(SymText, f"__{_function.__name__}__", forwarded(_function))


def _may_raise(function: Callable[..., str], args: tuple[Any, ...], parts: Any) -> bool:
    """Whether the format fits some values of these types and not others, as `%d` does not fit a NaN."""
    if function is str.__mod__:
        has_float = any(isinstance(part, Sym) and part.python_type is float for part in parts)
        return bool(re.search(rf"%(\([^)]*\))?[-+ #\d.*]*[hlL]?[c{'diu' * has_float}]", args[0]))
    if function is str.format:
        return bool(re.search(r":[^{}]*(c\}|\{)", args[0]))
    return function is format and any(type(spec) is not str or spec.endswith("c") for spec in args[1:])


def make_text(function: Callable[..., str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)`, as a SymText if anything symbolic goes into it."""
    if function in (str.format, str.__mod__):
        args = as_python(args[0]), *args[1:]
    args, kwargs = map_leaves(_spelled_out, (args, kwargs))
    return SymText(function, (args, kwargs)) if is_symbolic((args, kwargs)) else function(*args, **kwargs)


def joined(separator: Any, parts: list[Any]) -> Any:
    """`separator.join(parts)`."""
    if type(separator) is not str or not {*map(type, parts)} <= {str, SymText}:
        return separator.join([as_python(part) for part in parts])
    return make_text(
        JOIN_TEXT.reference, tuple(piece for part in parts for piece in (separator, part))[1:], {}
    )


def _spelled_out(value: Any) -> Any:
    is_other_proxy = isinstance(value, Proxy) and not isinstance(value, SymText)
    return map_leaves(_spelled_out, value.as_python()) if is_other_proxy else value


def _sample(value: Any) -> Any:
    return value.python_type() if isinstance(value, (Sym, SymText)) else value


def _pinned(value: Any) -> Any:
    # A size with no hint may still be named in an error message, which its own `__str__` allows.
    if not isinstance(value, Sym) or value.boxed or value.env is None:
        return as_python(value)
    return value.pin("formatted") if value.has_hint() or value.env.is_run_time(value.expr) else value
