"""Gets lambdas, local classes and functions of `__main__` through plain pickle, with cloudpickle's help."""

import hashlib
import importlib
import io
import pickle
import sys
import types
import uuid
from typing import Any

from symtrace.capture.bytecode.blocks import cell_contents
from symtrace.classes import is_within
from symtrace.cpython import module_of
from symtrace.formats.names import is_named
from symtrace.ir.trees import leaves

_NOT_DATA = (sys.stdlib_module_names | {"symtrace", "cloudpickle"}) - {"__main__"}


def cloudpickle() -> Any:
    """The module, or None if it is not installed."""
    try:
        return importlib.import_module("cloudpickle")
    except ImportError:
        return None


def goes_by_value(module: str) -> bool:
    """Whether the receiver cannot be expected to have this module, and its code can be sent instead."""
    if "cloudpickle" not in sys.modules and module != "__main__":
        return False
    sent = ("__main__", *helper.list_registry_pickle_by_value()) if (helper := cloudpickle()) else ()
    return is_within(module, *sent)


class Carried:
    """Unpickles as its `objects`.

    Only code goes by value. The data that it refers to is left to the pickler at work, so that an object
    which is also elsewhere in the pickle stays one object.
    """

    def __init__(self, objects: list[Any], owner: str) -> None:
        self.objects, self._owner = objects, owner

    def __reduce__(self) -> tuple[Any, ...]:
        # The C pickler has no frame, so that of cloudpickle's `dump` is the nearest.
        if not self.objects or "cloudpickle" in sys._getframe(1).f_globals.get("__name__", ""):
            return list, (self.objects,)
        if (module := cloudpickle()) is not None:
            return _load, _dump(module, self.objects)
        for item in self.objects:
            if isinstance(item, type | types.FunctionType) and not is_named(item):
                raise pickle.PicklingError(
                    f"{self._owner} refers to {item.__qualname__}, which pickle cannot find by name. "
                    "Install cloudpickle, or define it at the top of a module."
                )
        return list, (self.objects,)


def digest_of(objects: list[Any]) -> str:
    """The same for the same objects in the same state. Unique, if that cannot be told."""
    try:
        return hashlib.sha256((cloudpickle() or pickle).dumps(objects)).hexdigest() if objects else ""
    except (pickle.PicklingError, TypeError, AttributeError):
        return uuid.uuid4().hex


def _dump(module: Any, objects: list[Any]) -> tuple[bytes, list[Any]]:
    left: dict[int, tuple[int, Any]] = {}
    variables: set[int] = set()

    def persistent_id(_pickler: Any, item: Any) -> int | None:
        if type(item) is types.FunctionType:
            variables.update(map(id, _variables_of(item)))
        if _is_data(item) or (id(item) in variables and _is_plain_container(item)):
            return left.setdefault(id(item), (len(left), item))[0]
        return None

    file = io.BytesIO()
    type("Pickler", (module.Pickler,), {"persistent_id": persistent_id})(file).dump(objects)
    return file.getvalue(), [item for _, item in left.values()]


def _load(code: bytes, data: list[Any]) -> Any:
    unpickler = type("Unpickler", (pickle.Unpickler,), {"persistent_load": lambda _, place: data[place]})
    return unpickler(io.BytesIO(code)).load()


def _variables_of(function: types.FunctionType) -> list[Any]:
    found = [*function.__globals__.values(), *(function.__defaults__ or ())]
    return found + list(map(cell_contents, function.__closure__ or ()))


def _is_data(item: Any) -> bool:
    """A class that has a name and is not Python's or ours, or an instance of one."""
    cls = item if isinstance(item, type) else type(item)
    return module_of(cls) not in _NOT_DATA and is_named(cls)


def _is_plain_container(item: Any) -> bool:
    if type(item) not in (list, dict, set, types.SimpleNamespace):
        return False
    try:
        held = leaves(vars(item) if type(item) is types.SimpleNamespace else item)
    except RecursionError:
        return False
    return all(leaf is None or (not callable(leaf) and is_named(type(leaf))) for leaf in held)
