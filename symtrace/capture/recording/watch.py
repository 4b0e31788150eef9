"""Catches Python entering the user's code unasked, as it does for `__eq__` or `__hash__` from C.

Such a frame is not instrumented, so what it reads would go unguarded. It is refused before it
runs, unless `dataclasses` wrote it: then it reads only fields, which can be guarded on the spot.
Most traces meet no class with such methods, and then nothing is installed.
"""

import enum
import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

from symtrace.capture import kinds
from symtrace.capture.recording.budget import Budget
from symtrace.classes import is_standard
from symtrace.recorder import current, refuse

# The hooks always get to these first, or Python never calls them on an instance.
_NEVER_UNASKED = {
    *("__init__", "__new__", "__post_init__", "__init_subclass__", "__class_getitem__", "__del__"),
    *("__enter__", "__exit__", "__getnewargs__", "__subclasshook__", "__annotate_func__", "__replace__"),
    *("__getstate__", "__setstate__", "__setattr__", "__delattr__", "__call__"),
}


class Watch:
    def __init__(self, guard_fields: Callable[[Any], bool], budget: Budget) -> None:
        self._guard_fields, self._budget = guard_fields, budget
        self._codes: set[CodeType] = set()
        self._classes: set[type] = set()
        self._restore: Callable[[], None] | None = None
        self._profiler: Callable[..., Any] | None = (
            None  # one whose hook is borrowed, and that still hears all
        )

    def notice(self, cls: type) -> bool:
        """Watch its methods from now on. Says whether it is new."""
        if cls in self._classes:
            return False
        self._classes.add(cls)
        self._codes.update(
            code
            for base in cls.__mro__
            for name, member in vars(base).items()
            if _may_be_unasked(cls, base, name) and (code := _code_of(member))
        )
        if self._codes and self._restore is None:
            self._install()
            self._budget.slowness = 2
        return True

    def _install(self) -> None:
        """Debuggers and coverage use the trace hook, and profilers the other. Each is left as it was."""
        profiler: Any = sys.getprofile()
        if sys.gettrace() is None:
            self._restore = lambda: sys.settrace(None)
            sys.settrace(self._on_event)
            return
        if hasattr(profiler, "enable") and hasattr(profiler, "disable"):  # cProfile, before Python 3.12
            self._restore = profiler.enable
            profiler.disable()
        elif profiler is None or callable(profiler):
            self._restore, self._profiler = lambda: sys.setprofile(profiler), profiler
        else:
            refuse("a debugger and a profiler hold both of Python's hooks", "Turn one of them off.")
        sys.setprofile(self._on_event)

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._profiler is not None:
            self._profiler(frame, event, argument)
        if event == "call" and frame.f_code in self._codes and current.get() is not None:
            if _compares_fields(frame) and all(map(self._guard_fields, frame.f_locals.values())):
                return
            refuse(
                f"Python calls {frame.f_code.co_qualname} from compiled code, which cannot be followed",
                "Call that method yourself, or use plain values here.",
            )

    def stop(self) -> None:
        if self._restore is not None:
            self._restore()


def _may_be_unasked(cls: type, base: type, name: str) -> bool:
    """A container's compiled methods, and the library's for an enum, may call any of a subclass's."""
    if issubclass(cls, (*kinds.CONTAINERS, tuple, enum.Enum)) and not is_standard(base):
        return True
    return name == "keys" or (name.startswith("__") and name.endswith("__") and name not in _NEVER_UNASKED)


def _code_of(member: Any) -> CodeType | None:
    """What a call of it would start to run."""
    if type(member) in (classmethod, staticmethod):
        member = member.__func__
    elif type(member) is not FunctionType and not (isinstance(member, type) or kinds.is_own(type(member))):
        member = vars(type(member)).get("__call__")
    return member.__code__ if type(member) is FunctionType and not kinds.runs_as_it_is(member) else None


def _compares_fields(frame: FrameType) -> bool:
    code = frame.f_code
    generated = code.co_filename == "<string>" and code.co_qualname.startswith("__create_fn__.")
    return generated and code.co_name in ("__eq__", "__hash__", "__lt__", "__le__", "__gt__", "__ge__")
