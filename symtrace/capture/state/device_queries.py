"""Questions whose answer depends on an array's library or device.

The user's code gets the truth about the caller's own arrays, under a guard. Everything computed from them
is a NumPy array, and so is every array for the libraries that are traced through: told of a tensor, they
would call torch.
"""

import os
import sys
from typing import Any

import numpy as np

from symtrace import libraries
from symtrace.capture import kinds
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.devices import Device
from symtrace.capture.state.loading import State
from symtrace.capture.state.outside import Mode
from symtrace.cpython import module_of
from symtrace.ir import checks
from symtrace.ir.checks import Check
from symtrace.ir.paths import Path
from symtrace.ir.trees import leaves
from symtrace.recorder import refuse, user_line

_TRACED_THROUGH = ("scipy", "einops", "array_api_compat")
_IN_EVERY_LIBRARY = ("shape", "dtype", "ndim")


def _user_asks() -> bool:
    folders = (
        folder for name in _TRACED_THROUGH for folder in getattr(sys.modules.get(name), "__path__", ())
    )
    return not user_line().filename.startswith(tuple(folder + os.sep for folder in folders))


def _callers_own(state: State, value: Any) -> tuple[Path, Any] | None:
    """Its path and its example, which is None for a Spec."""
    if not (isinstance(value, SymArray) and hasattr(value, "_converted") and _user_asks()):
        return None
    tracer = state.tracer
    return tracer.inputs[tracer.array_operand(value)], tracer.evaluator.examples.get(value._value)


def _guard(state: State, check: Check, path: Path) -> None:
    state.guard(check, Mode.ARGUMENT if path.root.step == "argument" else Mode.STATE, "library")


def foreign_array(state: State, value: Any) -> Any:
    """The array of another library that `value` stands for, if any. Its type is guarded either way."""
    if (own := _callers_own(state, value)) is None:
        return None
    path, example = own
    _guard(state, checks.type_is(path, np.ndarray if example is None else type(example)), path)
    return example if libraries.is_foreign(example) else None


def tells_libraries_apart(classes: Any) -> bool:
    members = [member for leaf in leaves(classes) for member in getattr(leaf, "__args__", None) or [leaf]]
    return any(
        isinstance(cls, type)
        and not issubclass(cls, np.generic)
        and (kinds.is_foreign_array(cls) or module_of(cls) in ("jax", "jaxlib"))
        for cls in members
    )


def has_attribute(state: State, value: Any, name: str) -> bool | None:
    """None where NumPy's answer stands."""
    if name in _IN_EVERY_LIBRARY or (own := _callers_own(state, value)) is None:
        return None
    path, example = own
    present = hasattr(np.ndarray if example is None else type(example), name)
    _guard(state, checks.type_has(path, name, present), path)
    return present


def array_attribute(state: State, array: SymArray, name: str) -> Any:
    if name == "__class__" and (foreign := foreign_array(state, array)) is not None:
        return type(foreign)
    if name == "device" and _user_asks():
        return Device(lambda: _device_name(state))
    if not hasattr(np.ndarray, name) and has_attribute(state, array, name):
        path = state.tracer.inputs[array._value]
        refuse(
            f"{path} is traced as a NumPy array, which has no .{name}",
            "Use that outside the traced function, and NumPy's functions and methods inside.",
        )
    return array.attribute(name)


def _device_name(state: State) -> Any:
    """All arrays of a call are on one device, so any input can say which."""
    inputs, examples = state.tracer.inputs, state.tracer.evaluator.examples
    arrays = [value for value, path in inputs.items() if not value.scalar and path.step != "call"]
    if not arrays or not _user_asks():
        return "cpu"
    witness = next((value for value in arrays if libraries.is_foreign(examples.get(value))), arrays[0])
    path, name = inputs[witness], libraries.device_of(examples.get(witness))
    _guard(state, checks.equals(path.call(libraries.device_of, f"{path}.device"), name), path)
    return name
