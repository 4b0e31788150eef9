"""What generated code calls while it runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace.errors import SymtraceError
from symtrace.ir.trees import map_leaves
from symtrace.recorder import Line
from symtrace.symbolic.guards import Guard, GuardFailure
from symtrace.symbolic.scalars import SYM_TYPES


@dataclass(frozen=True)
class Miss:
    """What a replay returns when a guard fails. `failure` is set for a guard inside the graph."""

    failure: GuardFailure | None = None


MISS = Miss()


class Rejected(BaseException):
    """Carries a failed guard out to the top of the replay."""

    def __init__(self, guard: Guard, values: Mapping[str, Any]) -> None:
        self.miss = Miss(GuardFailure(guard, values))


class Journal:
    """The effects of a replay whose guards have not all passed yet."""

    def __init__(self) -> None:
        self.undos: list[Callable[[], None]] = []
        self.deferred: list[Callable[[], None]] = []

    def save(self, array: np.ndarray[Any, Any]) -> None:
        if array.flags.writeable:
            before = array.copy()
            self.undos.append(lambda: np.copyto(array, before))

    def undo(self) -> None:
        """After an interrupt, another call completes it."""
        while self.undos:
            self.undos[-1]()
            del self.undos[-1]

    def commit(self) -> None:
        self.undos.clear()
        for effect in self.deferred:
            effect()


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


def wrong_result(
    name: str, line: Line, got: Any, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> SymtraceError:
    found = f"{got.dtype} of shape {got.shape}" if hasattr(got, "dtype") else type(got).__name__
    return SymtraceError(
        f"{name} returned {found}, but its output rule promised {dtype} of shape {shape}.\n"
        f"  at {line.quoted()}\n"
        "For a custom op, correct its infer= rule. Otherwise this is a fault in symtrace."
    )


def note_line(error: BaseException, lines: Mapping[int, Line]) -> None:
    """Say which line of the user's code the replay had reached, since no frame of theirs is running."""
    line = lines.get(error.__traceback__.tb_lineno) if error.__traceback__ else None
    if line is not None and not isinstance(error, SymtraceError):
        error.add_note(f"while replaying {line.quoted()}")
