"""Reads a function's bytecode for the outside objects that it assigns to. It runs nothing.

Objects are followed from globals, closure variables and arguments, through attributes, constant subscripts,
local variables, and the functions and methods that are named on the way. What cannot be followed is left out.
"""

import dis
import functools
import inspect
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symtrace.capture.bytecode.blocks import cell_contents
from symtrace.capture.kinds import CONTAINERS
from symtrace.recorder import is_users_file

UNKNOWN: Any = object()  # an object or a key that only running the code would tell
_MAX_FUNCTIONS = 100
_CHANGES_A_CONTAINER = frozenset(
    [
        *("append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"),
        *("pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse", "rotate"),
    ]
)
_LEAVE_NO_RESULT = ("POP_", "JUMP", "STORE_", "DELETE_", "NOP", "RESUME", "EXTENDED_ARG", "NOT_TAKEN")


class Assignment(NamedTuple):
    owner: Any  # a global's is its namespace, and a closure variable's its cell
    key: Any  # an attribute's name or a container's key; UNKNOWN for any of its items
    is_item: bool


def assignments(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Assignment]:
    """What this call may assign, other than elements of arrays."""
    found: list[Assignment] = []
    seen: set[tuple[int, ...]] = set()
    pending = [(function, tuple(args), kwargs)]
    while pending and len(seen) < _MAX_FUNCTIONS:
        function, args, kwargs = _unwrapped(*pending.pop())
        call = id(function), *map(id, args[:1])
        if type(function) is types.FunctionType and call not in seen:
            seen.add(call)
            if is_users_file(function.__code__.co_filename):
                reader = _Reader(function, args, kwargs)
                found += reader.read()
                pending += [(callee, (), {}) for callee in reader.callees]
    return found


def _unwrapped(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
    if type(function) is functools.partial:
        return _unwrapped(function.func, (*function.args, *args), function.keywords | kwargs)
    if type(function) is types.MethodType:
        return _unwrapped(function.__func__, (function.__self__, *args), kwargs)
    method = inspect.getattr_static(type(function), "__call__", None)
    if type(method) is types.FunctionType:
        return method, (function, *args), kwargs
    return function, args, kwargs


@functools.lru_cache(maxsize=256)
def _steps(code: types.CodeType) -> list[tuple[str, Any, dis.Instruction]]:
    """Each instruction's name and argument. Those that newer Pythons join in pairs come one by one."""

    def parts(step: dis.Instruction) -> Iterator[tuple[str, Any, dis.Instruction]]:
        if step.opname.count("FAST") == 2:
            for verb, name in zip(
                step.opname.replace("_BORROW", "").split("_")[::2], step.argval, strict=True
            ):
                yield f"{verb}_FAST", name, step
        else:
            yield (
                "BINARY_SUBSCR" if step.argrepr == "[]" and "BINARY" in step.opname else step.opname,
                step.argval,
                step,
            )

    return [part for step in dis.get_instructions(code) for part in parts(step)]


def _attribute(owner: Any, name: str) -> Any:
    found = UNKNOWN if owner is UNKNOWN else inspect.getattr_static(owner, name, UNKNOWN)
    if type(found) is types.MemberDescriptorType and not issubclass(type(owner), type):
        return getattr(owner, name, UNKNOWN)
    is_method = type(found) is types.FunctionType and found is inspect.getattr_static(type(owner), name, None)
    return types.MethodType(found, owner) if is_method else found


def _item(container: Any, key: Any) -> Any:
    if type(key) is int and type(container) in (list, tuple):
        return container[key] if -len(container) <= key < len(container) else UNKNOWN
    return dict.get(container, key, UNKNOWN) if issubclass(type(container), dict) else UNKNOWN


def _as_key(value: Any) -> Any:
    return value if type(value) in (str, int) else UNKNOWN


class _Reader:
    """One pass over one function, with a stack of real objects and UNKNOWNs."""

    def __init__(self, function: types.FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._function, code = function, function.__code__
        self._cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._locals = dict(zip(code.co_varnames[: code.co_argcount], args, strict=False)) | kwargs
        self._stack: list[Any] = []
        self._found: list[Assignment] = []
        self.callees: list[Any] = []

    def read(self) -> list[Assignment]:
        at_targets: dict[int, list[Any]] = {}
        for name, argument, step in _steps(self._function.__code__):
            self._stack = at_targets.pop(step.offset, self._stack)
            if not self._follow(name, argument, step):
                if step.opcode in dis.hasjrel:
                    at_targets[argument] = self._skipped(step, jump=True)
                self._stack = self._skipped(step, jump=False)
        return self._found

    def _skipped(self, step: dis.Instruction, jump: bool) -> list[Any]:
        """The stack after an instruction whose result is unknown."""
        stack = self._stack.copy()
        size = max(len(stack) + dis.stack_effect(step.opcode, step.arg, jump=jump), 0)
        kept = min(len(stack), size if step.opname.startswith(_LEAVE_NO_RESULT) else max(size - 1, 0))
        return stack[:kept] + [UNKNOWN] * (size - kept)

    def _pop(self) -> Any:
        return self._stack.pop() if self._stack else UNKNOWN

    def _push(self, value: Any, extra: int = 0) -> None:
        """`extra` counts the slots that come with a function that is about to be called."""
        self._stack += [UNKNOWN] * extra + [value]
        if value is not UNKNOWN and callable(value) and not issubclass(type(value), type):
            self.callees.append(value)

    def _follow(self, name: str, argument: Any, step: dis.Instruction) -> bool:
        """False for an instruction that it knows nothing of."""
        verb, _, place = name.partition("_")
        stack, namespace = self._stack, self._function.__globals__
        if place.startswith("FAST") or (place == "DEREF" and argument not in self._cells):
            if verb == "LOAD":
                self._push(self._locals.get(argument, UNKNOWN))
            else:
                self._locals[argument] = self._pop() if verb == "STORE" else UNKNOWN
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            self._push(argument)
        elif name == "LOAD_GLOBAL":
            self._push(namespace.get(argument, UNKNOWN), dis.stack_effect(step.opcode, step.arg) - 1)
        elif name == "LOAD_DEREF":
            self._push(cell_contents(self._cells[argument], UNKNOWN))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            if issubclass(type(owner := self._pop()), CONTAINERS) and argument in _CHANGES_A_CONTAINER:
                self._found.append(Assignment(owner, UNKNOWN, True))
            self._push(_attribute(owner, argument), dis.stack_effect(step.opcode, step.arg))
        elif name == "BINARY_SUBSCR":
            key = _as_key(self._pop())
            self._push(_item(self._pop(), key))
        elif name == "BINARY_OP" and step.argrepr.endswith("="):
            self._pop()
            if issubclass(type(target := self._pop()), CONTAINERS):
                self._found.append(Assignment(target, UNKNOWN, True))
            stack.append(target if _changes_in_place(target) else UNKNOWN)
        elif name == "COPY" and len(stack) >= argument:
            stack.append(stack[-argument])
        elif name == "SWAP" and len(stack) >= argument:
            stack[-1], stack[-argument] = stack[-argument], stack[-1]
        elif verb in ("STORE", "DELETE") and place in ("GLOBAL", "DEREF", "ATTR", "SUBSCR"):
            self._assign(place, argument, verb == "STORE")
        else:
            return False
        return True

    def _assign(self, place: str, name: Any, has_value: bool) -> None:
        if place == "SUBSCR":
            key, owner = _as_key(self._pop()), self._pop()
            before, owner = _item(owner, key), owner if issubclass(type(owner), CONTAINERS) else UNKNOWN
        elif place == "DEREF":
            owner, key, before = self._cells[name], "cell_contents", cell_contents(self._cells[name], UNKNOWN)
        elif place == "GLOBAL":
            owner, key, before = self._function.__globals__, name, _item(self._function.__globals__, name)
        else:
            owner, key = self._pop(), name
            before, owner = _attribute(owner, name), vars(owner) if type(owner) is types.ModuleType else owner
        value = self._pop() if has_value else UNKNOWN
        if owner is not UNKNOWN and (value is UNKNOWN or value is not before or not _changes_in_place(value)):
            self._found.append(Assignment(owner, key, place == "SUBSCR"))


def _changes_in_place(value: Any) -> bool:
    """Whether `name += ...` leaves the name bound to it."""
    return issubclass(type(value), (np.ndarray, *CONTAINERS))
