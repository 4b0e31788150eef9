"""What a trace has stored in the attributes, globals and closure variables of the outside."""

from collections.abc import Callable
from typing import Any, NoReturn

from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.proxies.proxies import Proxy
from symtrace.capture.state.forms import decided
from symtrace.capture.state.opaque import USES
from symtrace.capture.state.outside import ABSENT

Place = tuple[int, Any]  # the id of an object, and a name or key in it


class Stale(Proxy):
    """In the place of a value that the trace cannot know, such as one that an op may have replaced."""

    def __init__(self, on_use: Callable[[], NoReturn]) -> None:
        self._on_use = on_use

    def as_python(self, *_: Any, **__: Any) -> NoReturn:
        self._on_use()

    as_operand = as_python
    python_type = property(as_python)


for _name in USES:
    setattr(Stale, _name, Stale.as_python)


class Stored(dict[Place, Any]):
    """After a region a value may be a Choice, where UNBOUND means that nothing has been stored after all.

    Reading settles that. It refuses a stale value at once, since `is None` has no hook.
    """

    def __init__(self) -> None:
        super().__init__()
        self.readers: dict[Place, Callable[[], Any]] = {}  # of what each place held ahead of the call
        self.missed: set[Place] = set()  # those that were read while they held that
        self.merged: set[Place] = set()  # those that a region has stored
        self.unsteady: dict[Place, Stale] = {}  # those that may change at any time, even after a store

    def get(self, place: Place, default: Any = None) -> Any:
        value = decided(self.unsteady.get(place, super().get(place, UNBOUND)), place[1])
        if value is UNBOUND:
            self.missed.add(place)
            return default
        return value.as_python() if type(value) is Stale else value

    def __getitem__(self, place: Place) -> Any:
        return self.get(place)

    def __contains__(self, place: Any) -> bool:
        return self.get(place, UNBOUND) is not UNBOUND

    def first_value(self, place: Place) -> Any:
        """For a place that has not been stored."""
        try:
            return self.readers[place]()
        except (AttributeError, NameError, KeyError):
            return ABSENT
