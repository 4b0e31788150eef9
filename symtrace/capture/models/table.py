"""The table of models, and what they share."""

from collections.abc import Callable
from typing import Any, TypeVar

from symtrace.symbolic import scalars
from symtrace.symbolic.scalars import Sym

Model = TypeVar("Model", bound=Callable[..., Any])

# By the id of what they stand for. Each takes the State, then that function's arguments.
MODELS: dict[int, Callable[..., Any]] = {}
TEXT_MAKERS = {id(function): function for function in (str, repr, ascii, format, str.format)}


def models(*functions: Any) -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        MODELS.update(dict.fromkeys(map(id, functions), model))
        return model

    return register


def unboxed(number: Any) -> Any:
    if not isinstance(number, Sym) or not number.boxed:
        return number
    return scalars.wrap(number.expr, number.env) if number.is_symbolic() else number.hint
