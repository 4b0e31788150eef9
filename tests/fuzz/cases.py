"""A program with its calls, as text that can be printed, shrunk and kept as a test."""

import ast
import dataclasses
import re
import textwrap

from tests.fuzz.calls import CAPTURED, PARAMETERS


@dataclasses.dataclass(frozen=True)
class Case:
    """It is traced on the first call."""

    body: str
    calls: tuple[dict[str, str], ...]
    eager_to_thread: bool = False  # kernels treat small arrays as large ones
    forgetful: bool = False  # the prover fails at random, which may cost guards but never a wrong result

    @classmethod
    def of(cls, body, calls, eager_to_thread=False, forgetful=False):
        """Tidies the body, and drops what it does not need from the calls."""
        body = ast.unparse(ast.parse(textwrap.dedent(body)))
        return cls(body, tuple(_needed(call, body) for call in calls), eager_to_thread, forgetful)

    @property
    def parameters(self):
        return [name for name in PARAMETERS if name in words(self.body)]

    @property
    def captured(self):
        return [name for name in CAPTURED if name in words(self.body)]

    @property
    def source(self):
        declaration = f"global {', '.join(self.captured)}\n" * bool(self.captured)
        return f"def f({', '.join(self.parameters)}):\n{textwrap.indent(declaration + self.body, '    ')}\n"

    def __str__(self):
        calls = ("; ".join(f"{name} = {text}" for name, text in call.items()) for call in self.calls)
        notes = ["(small arrays count as large)"] * self.eager_to_thread
        return self.source + "\n".join([*calls, *notes, *["(the prover is forgetful)"] * self.forgetful])


def words(text):
    return set(re.findall(r"(?<![.'\w])\w+", text))


def _needed(call, body):
    used = words(body)
    for name in reversed(call):
        if name in used:
            used |= words(call[name])
    return {name: text for name, text in call.items() if name in used}
