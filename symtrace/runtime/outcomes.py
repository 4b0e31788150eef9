"""How a replay reports a failed guard, or a result that its rule did not promise."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace.errors import SymtraceError
from symtrace.ir.checks import Check
from symtrace.ir.trees import map_leaves
from symtrace.recorder import Line
from symtrace.symbolic.guards import Guard, GuardFailure
from symtrace.symbolic.scalars import SYM_TYPES

_BROKEN_RULE = "the output rule does not hold for these values"


@dataclass(frozen=True)
class Miss:
    """What a replay returns when a guard fails. `failure` is set for a guard inside the graph."""

    failure: GuardFailure | None = None


MISS = Miss()


class Rejected(BaseException):
    """Carries a failed guard out to the top of the replay."""

    def __init__(self, guard: Guard, values: Mapping[str, Any]) -> None:
        self.miss = Miss(GuardFailure(guard, values))


def form_of(result: Any) -> Any:
    """A result's structure, types, dtypes and ranks: all that a graph assumes of an op with no rule."""

    def leaf(value: Any) -> Any:
        if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
            return type(value).__name__
        if isinstance(value, (np.ndarray, np.generic)):
            return array_form(value.dtype, value.ndim if isinstance(value, np.ndarray) else None)
        return type(value).__name__ if type(value) in SYM_TYPES else repr(value)

    return map_leaves(leaf, result)


def array_form(dtype: np.dtype[Any], rank: int | None) -> str:
    return f"{dtype} scalar" if rank is None else f"{dtype} array of rank {rank}"


def _described(kind: type, shape: tuple[int, ...], dtype: np.dtype[Any] | None) -> str:
    if dtype is None:
        return kind.__name__
    return f"{dtype} scalar" if issubclass(kind, np.generic) else f"{dtype} of shape {shape}"


def _as_found(got: Any) -> str:
    return _described(type(got), getattr(got, "shape", ()), getattr(got, "dtype", None))


def broken_rule(name: str, line: Line, got: Any, *promised: Any) -> Rejected:
    """A result that contradicts its rule, as a failed guard. `promised` is a type, shape and dtype."""
    guard = Guard("data", Check(f"{name}(...) returns {_described(*promised)}"), line, _BROKEN_RULE)
    return Rejected(guard, {"op": name, "result": _as_found(got)})


def broken_op(failure: GuardFailure | None) -> str | None:
    """The name of the op whose rule was wrong, if that is what failed."""
    return failure.values["op"] if failure is not None and failure.guard.reason == _BROKEN_RULE else None


def wrong_result(name: str, line: Line, got: Any, *promised: Any) -> SymtraceError:
    """The same as an error, for a custom op, or where the replay can no longer give up."""
    return SymtraceError(
        f"{name} returned {_as_found(got)}, but its output rule promised {_described(*promised)}.\n"
        f"  at {line.quoted()}\n"
        "For a custom op, correct its infer= rule. Otherwise this is a fault in symtrace."
    )
