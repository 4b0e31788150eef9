"""Proxies for NumPy's random generators. A draw is a node, made at each replay."""

from functools import partial
from typing import Any, NoReturn

from symtrace import recorder
from symtrace.capture.proxies.proxies import Proxy, apparent_type, without_proxies
from symtrace.core.effects import NOT_DRAWS, draw_op
from symtrace.core.operands import is_array
from symtrace.core.table import apply


class SymGenerator(Proxy):
    def __init__(self, kind: type, handle: Any) -> None:
        self.python_type = kind
        self._handle = handle  # the Path to the user's generator, or the proxy for a new one

    def as_operand(self) -> Any:
        return getattr(self._handle, "_value", self._handle)

    def as_python(self) -> NoReturn:
        self._refuse("is handed to code that symtrace cannot follow")

    def attribute(self, name: str) -> Any:
        if not callable(getattr(self.python_type, name)) or name in NOT_DRAWS or name.startswith("_"):
            self._refuse(f"is asked for .{name}")
        return partial(self.draw, name)

    def draw(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name == "shuffle" and not is_array(target := [*args, kwargs.get("x")][0]):
            recorder.refuse(
                f"shuffle is given a {apparent_type(target).__name__}",
                "Shuffle an array, or index with a permutation.",
            )
        args, kwargs = without_proxies((args, kwargs))
        return apply(draw_op(self.python_type, name), self._handle, *args, **kwargs)

    def _refuse(self, what: str) -> NoReturn:
        recorder.refuse(
            f"a random generator {what}", "Only draws can be traced. Do the rest outside the traced function."
        )
