"""What traced code gets for an array's `.device`."""

from collections.abc import Callable
from typing import Any

from symtrace.capture.proxies.proxies import Proxy


class Device(Proxy):
    """Passed on as `device=`, it means "where the arguments are". Only reading its name takes a guard."""

    python_type = str

    def __init__(self, guarded_name: Callable[[], str]) -> None:
        self._guarded_name = guarded_name

    def as_python(self) -> str:
        return self._guarded_name()

    as_operand = as_python

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) or self.as_python() == other

    def __bool__(self) -> bool:
        return True


def in_numpy(device: Any) -> Any:
    """A graph is NumPy code wherever it runs."""
    return "cpu" if isinstance(device, Device) else device


def _by_name(method: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self.as_python(), method)(*args)


for _name in ("hash", "str", "repr", "format", "contains", "len", "iter", "getitem", "add"):
    setattr(Device, f"__{_name}__", _by_name(f"__{_name}__"))
