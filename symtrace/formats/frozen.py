"""What a frozen graph is made of: a program, and a function that has only its name and parameters."""

import inspect
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from symtrace import recorder
from symtrace.backends.executable import Executable
from symtrace.backends.failures import GuardChecker
from symtrace.capture.signature import Signature, function_of
from symtrace.capture.state.static import without_marks
from symtrace.errors import GuardError
from symtrace.formats.inlining.inliner import inline
from symtrace.ir.paths import Path
from symtrace.ir.program import Program
from symtrace.transforms.freezing.program import freeze, misfit, settled_part
from symtrace.transforms.freezing.snapshot import Snapshot
from symtrace.transforms.simplify import without_choices

Parameter = inspect.Parameter


@dataclass(frozen=True, eq=False)
class Frozen:
    program: Program
    parameters: list[Parameter]
    arguments: dict[str, Any]  # each parameter's structure, for `Graph.inputs`

    def graph_parts(
        self, compile: Callable[..., Any] | None = None
    ) -> tuple[Executable, Signature, dict[str, Any]]:
        """The arguments for `Graph`."""
        function = function_of(self.program.name, self.parameters, self._replay_in_trace)
        vars(function)["_frozen"] = self
        signature = Signature(function)
        signature.definition = self.program.line
        return Executable(self.program, compile), signature, self.arguments

    def _replay_in_trace(self, *values: Any) -> Any:
        tracer: Any = recorder.active()
        defaults = [parameter.default for parameter in self.parameters]
        return inline(tracer.state, self.program, values, defaults)


def frozen_behind(function: Any) -> Frozen | None:
    """What a graph is made of, if `function` is the one of a frozen graph."""
    found = vars(function).get("_frozen") if type(function) is types.FunctionType else None
    return found if isinstance(found, Frozen) else None


def frozen_copy(
    program: Program, signature: Signature, arguments: dict[str, Any], values: Mapping[str, Any]
) -> Frozen:
    """`values` are the arguments to freeze, by name."""
    if recorder.current.get() is not None:
        recorder.refuse("a graph is frozen, copied or pickled during a trace", "Do that beforehand.")
    signature.refresh()
    paths = {path.key: path for path in program.parameters}
    if signature.names != list(paths):
        raise GuardError(
            f"the parameters of {program.name}() have changed since it was traced. Trace it again."
        )
    if unknown := [name for name in values if name not in paths]:
        raise TypeError(
            f"freeze names {unknown[0]!r}, which is not a parameter of {program.name}({', '.join(paths)})"
        )
    given = {paths[name]: without_marks(value) for name, value in values.items()}
    if failures := GuardChecker(settled_part(program, given)).failures(list(given.values())):
        raise misfit(program, failures)
    # The copy shares no captured object with the caller.
    free = set(program.parameters) - given.keys()
    program = without_choices(program, lambda option: type(option) is not Path or option.root in free)
    parameters = [parameter for parameter in signature.parameters if parameter.name not in values]
    snapshot = Snapshot(program, given, [parameter.default for parameter in parameters])
    frozen, rewriter = freeze(program, snapshot)
    return Frozen(
        frozen,
        [Parameter(p.name, p.kind, default=snapshot.copied(p.default)) for p in parameters],
        {parameter.name: rewriter.tree(arguments[parameter.name]) for parameter in parameters},
    )
