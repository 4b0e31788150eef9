"""Compiled functions as CPython builtins, which cost a tenth of a ctypes call."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from typing import Any

from symtrace.backends.native.llvm.engine import CompiledModule

_METH_FASTCALL = 0x80
_METHOD_DEF = struct.Struct("PPiP")  # PyMethodDef: name, function, flags, docstring

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.py_object)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def make_builtin(module: CompiledModule, name: str, self: object = None) -> Callable[..., Any]:
    """Wrap `ptr name(ptr self, ptr arguments, i64 count)`. The builtin keeps `module` and `self` alive.

    The function runs with the GIL held and borrows its arguments. It returns a new reference, or null
    with an exception set.
    """
    encoded_name = name.encode()
    name_address = ctypes.cast(ctypes.c_char_p(encoded_name), ctypes.c_void_p).value
    definition = _METHOD_DEF.pack(name_address, module.address(name), _METH_FASTCALL, 0)
    # The builtin's `__module__` slot owns what it points into. That must be a tuple, which the cycle
    # collector never empties: the builtin still reads its definition as it is being destroyed.
    builtin: Callable[..., Any] = _new_builtin(definition, self, (definition, encoded_name, module))
    return builtin
