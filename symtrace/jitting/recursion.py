"""Lets a jitted function that runs as Python recurse as deep as the plain one."""

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from symtrace import cpython
from symtrace.capture.recording.stack import Stack
from symtrace.recorder import OWN_FOLDER

_LEVELS = 4  # whose frames are made up for at a time


class _Depth(threading.local):
    levels = 0


_depth = _Depth()


def names_itself(code: CodeType | None, name: str | None = None) -> bool:
    if code is None:
        return False
    name, inner = name or code.co_name, (item for item in code.co_consts if type(item) is CodeType)
    return name in (*code.co_names, *code.co_freevars) or any(names_itself(item, name) for item in inner)


def call_with_room(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls it with the recursion limit raised by what symtrace's own frames take."""
    outer, stack = _depth.levels, Stack()
    try:
        _depth.levels = outer + 1
        if outer and not outer % _LEVELS:
            stack.borrow(_own_frames(sys._getframe()))
        return function(*args, **kwargs)
    finally:
        _depth.levels = outer
        stack.give_back()


def _own_frames(frame: FrameType) -> int:
    """Of the last levels. More would keep endless recursion from ever meeting the limit."""
    count = levels = 0
    while levels < _LEVELS and frame.f_back is not None:
        frame = frame.f_back
        count += frame.f_code.co_filename.startswith(OWN_FOLDER)
        levels += frame.f_code is call_with_room.__code__
    return count + levels * cpython.OBJECT_CALLS_COUNT
