"""Finds the handlers that are meant for Ctrl-C. No replay could run one, so they are refused."""

import contextlib
import dis
import inspect
from collections.abc import Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, NoReturn

from symtrace.recorder import refuse

Name = tuple[str, ...]  # a variable, and the attributes that are read from it

_MATCHES = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")
_IN_A_CLAUSE = ("LOAD_", "BUILD_", "EXTENDED_ARG", "NOT_TAKEN", "NOP", "COPY", "SWAP")
_BARE: Name = ("BaseException",)


def handlers_from(target: int, entries: list[Any]) -> list[int]:
    """The offset of this handler, and those of the handlers around it."""
    found = [target]
    for inner in found:
        found += [e.target for e in entries if e.start <= inner < e.end and e.target not in found]
    return found


def clauses_by_line(code: CodeType) -> dict[int, set[Name]]:
    """What the `except` clauses around each line name."""
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    instructions = list(dis.get_instructions(code))
    places = {instruction.offset: place for place, instruction in enumerate(instructions)}
    found: dict[int, set[Name]] = {}
    for entry in entries:
        starts = (places[target] for target in handlers_from(entry.target, entries))
        names = {name for start in starts for name in _names_in_clauses(instructions, places, start)}
        for instruction in instructions[places[entry.start] : places.get(entry.end)] if names else ():
            if instruction.positions and instruction.positions.lineno is not None:
                found.setdefault(instruction.positions.lineno, set()).update(names)
    return found


def _names_in_clauses(instructions: list[Any], places: dict[int, int], place: int) -> Iterator[Name]:
    if instructions[place].opname != "PUSH_EXC_INFO":
        return
    place += 1
    while True:
        names: list[Name] = []
        while (step := instructions[place]).opname.startswith(_IN_A_CLAUSE):
            if step.opname == "LOAD_ATTR" and names:
                names[-1] += (step.argval,)
            elif step.opname.startswith("LOAD_") and type(step.argval) is str:
                names.append((step.argval,))
            place += 1
        if step.opname not in _MATCHES:
            yield from [_BARE] if step.opname == "POP_TOP" and not names else []
            return
        place = next(n for n in range(place, len(instructions)) if "JUMP" in instructions[n].opname)
        if not _only_raises(instructions[place + 1 :]):
            yield from names
        elif ("KeyboardInterrupt",) in names:
            return
        place = places[instructions[place].argval]


def _only_raises(body: list[Any]) -> bool:
    first = next(step for step in body if step.opname not in ("NOT_TAKEN", "NOP", "POP_TOP"))
    return bool(first.opname == "RAISE_VARARGS" and first.arg == 0)


def classes_named(frame: FrameType, names: set[Name]) -> list[Any]:
    """What the names stand for, found without running any code."""
    code = frame.f_code
    found: list[Any] = []
    for first, *attributes in names:
        is_local = first in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        scopes = (frame.f_locals,) if is_local else (frame.f_globals, frame.f_builtins)
        value = next((scope[first] for scope in scopes if first in scope), None)
        for name in attributes:
            is_module = type(value) is ModuleType
            value = vars(value).get(name) if is_module else inspect.getattr_static(value, name, None)
        found += value if type(value) is tuple else [value]
    return found


def expects_an_interrupt(manager: Any) -> bool:
    """Whether a context manager's own code names KeyboardInterrupt."""
    if type(manager) is contextlib.suppress:
        return any(cls is KeyboardInterrupt for cls in vars(manager)["_exceptions"])
    generator = inspect.getattr_static(manager, "gen", None)  # of `contextlib.contextmanager`
    if inspect.isgenerator(generator):
        code: Any = generator.gi_code
    else:
        code = getattr(inspect.getattr_static(type(manager), "__exit__", None), "__code__", None)
    # Instrumented code has its names among its constants.
    names = () if code is None else (*code.co_names, *code.co_consts)
    return any(type(name) is str and name == "KeyboardInterrupt" for name in names)


def refuse_handler() -> NoReturn:
    refuse(
        "a handler would catch Ctrl-C here, and a graph cannot run it",
        "Catch KeyboardInterrupt around the call of the traced function, and Exception inside it.",
    )
