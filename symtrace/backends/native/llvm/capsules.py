"""Opens the capsules in which C libraries hand out pointers."""

import ctypes
from collections.abc import Callable

capsule_pointer: Callable[[object, bytes | None], int] = ctypes.PYFUNCTYPE(
    ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)(("PyCapsule_GetPointer", ctypes.pythonapi))
