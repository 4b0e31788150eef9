"""Where a call runs, from the arrays that it passes and captures; and why a place may not take it."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from symtrace import libraries
from symtrace.backends.array_boundary import Border
from symtrace.errors import SymtraceError
from symtrace.ir.checks import OF_CLASSES
from symtrace.ir.paths import Path
from symtrace.ir.program import Program
from symtrace.libraries import HOST, Place


class PathValues(dict[Path, Any]):
    """What each path leads to in one call. It is in no cycle, so it lets go of the arguments at once."""

    def __init__(
        self, program: Program, values: Sequence[Any], type_of: Callable[[Any], type] = type
    ) -> None:
        super().__init__(zip(program.parameters, values, strict=True))
        self._type_of = type_of

    def __missing__(self, path: Path) -> Any:
        base = None if path.base is None else self[path.base]
        self[path] = self._type_of(base) if path.key is type and path.step == "call" else path.follow(base)
        return self[path]


def arrays_of_call(program: Program, values: Sequence[Any]) -> dict[Path, Any]:
    """What is at the program's array inputs. A path that leads to no array is left to the guards."""
    found, arrays = PathValues(program, values), {}
    is_safe = all(
        g.condition.holds() for g in program.guards if g.expr is None and g.condition.kind in OF_CLASSES
    )
    for value, path in program.inputs.items():
        if path.base is not None and not is_safe:
            continue
        with contextlib.suppress(Exception):
            if not value.scalar and path.step != "call" and libraries.library_of(found[path]):
                arrays[path] = found[path]
    return arrays


def flaws(arrays: dict[Path, Any]) -> list[str]:
    found = (
        (path, libraries.flaw_of(array)) for path, array in arrays.items() if libraries.is_foreign(array)
    )
    return [f"{path} {flaw[0]}. {flaw[1]}" for path, flaw in found if flaw]


def place_of_call(program: Program, arrays: dict[Path, Any], backend: str) -> Place:
    """Raises a SymtraceError if the arrays have no place in common."""
    if found_flaws := flaws(arrays):
        raise SymtraceError("\n".join(found_flaws))
    first_at: dict[Place, Path] = {}
    requires_grad = False
    for path, array in arrays.items():
        found = libraries.place_of(array) or HOST
        first_at.setdefault(Place(found.library, found.device), path)
        requires_grad |= found.requires_grad
    foreign = [place for place in first_at if place != HOST]
    if not foreign:
        return HOST
    place = dataclasses.replace(foreign[0], requires_grad=requires_grad)
    if len(foreign) == 1 and (HOST not in first_at or place.device == "cpu"):
        return place
    if len(foreign) == 1 and backend == "cuda":
        return dataclasses.replace(place, with_host=True)
    if len(foreign) == 1:
        remedy = f"Move {first_at[HOST]} to {place.device} first"
        if place.library in ("torch", "cupy") and place.device.startswith("cuda") and not requires_grad:
            remedy += ', or ask for the "cuda" backend, which copies NumPy arrays at each call'
    elif len({place.library for place in foreign}) > 1:
        remedy = "Convert them to one library first, with its from_dlpack for example"
    else:
        remedy = "Move them to one device first"
    where = "".join(f"  {path} is {place.library}'s, on {place.device}\n" for place, path in first_at.items())
    raise SymtraceError(
        f"{program.name}() is given arrays of different libraries or devices, "
        f"and symtrace moves no data unasked.\n{where}  at {program.line.quoted()}\n{remedy}."
    )


def objections(program: Program, arrays: dict[Path, Any], border: Border | None) -> list[str]:
    """What a border has against arrays of its own place, beyond what the guards say of any library's."""
    found, written = [], program.written_buffers()
    for path, array in arrays.items() if border else ():
        assert border is not None
        try:
            admitted = border.admit(array)
        except Exception as error:
            found.append(f"{path} cannot be used: {error}")
            continue
        is_written = not written.isdisjoint(program.value_at[path].buffers)
        if is_written and libraries.is_foreign(array) and not border.is_writable(admitted):
            found.append(
                f"{path} is written to, but this {libraries.library_of(array)} array cannot be. "
                "Return a new array instead, or pass one that can be written in place."
            )
    return found
