"""Objects from outside whose state no guard can cover."""

import sys
from typing import Any, NoReturn

from symtrace.capture import kinds
from symtrace.capture.proxies.proxies import Proxy
from symtrace.capture.recording.unsupported import custom_op_remedy
from symtrace.ir.paths import Path
from symtrace.recorder import active, refuse


class Opaque(Proxy):
    """An object from outside whose state symtrace cannot see. It can be passed along, but not used."""

    def __init__(self, original: Any, path: Path) -> None:
        self.python_type, self.path, self.original = type(original), path, original

    def as_operand(self) -> Path:
        return self.path

    def attribute(self, name: str) -> Any:
        is_console = self.original is sys.stdout or self.original is sys.stderr
        return getattr(self, f"_{name}") if is_console and name in ("write", "flush") else self.as_python()

    def _write(self, text: str, /) -> int:
        active().call(print, "".join([text]), end="", file=self)
        return len(text)

    def _flush(self) -> None:
        active().call(print, end="", file=self, flush=True)

    def as_python(self, *_: Any, **__: Any) -> NoReturn:
        kind = self.python_type
        name = (
            kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
        )
        remedy = (
            "Use it outside the traced function and pass in what you need, or use it inside an st.custom_op."
        )
        if kinds.is_foreign_array(kind):
            remedy = "Pass np.asarray(...) of it."
        elif callable(self.original):
            remedy = custom_op_remedy(self.original, self.path.label)
        refuse(f"{self.path} is a {name}, whose state symtrace cannot follow", remedy)


_ARITHMETIC = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
_OTHER_USES = (
    "bool len iter next reversed contains getitem setitem delitem call hash repr str format index int float "
    "enter exit neg pos abs invert eq ne lt le gt ge array"
)
_OPERATORS = [side + name for name in _ARITHMETIC.split() for side in ("", "r")]
USES = [f"__{name}__" for name in (*_OTHER_USES.split(), *_OPERATORS)]
for _name in USES:
    setattr(Opaque, _name, Opaque.as_python)
