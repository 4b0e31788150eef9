"""Graph: a traced function as users hold it; and `trace`, which makes one."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from symtrace import recorder
from symtrace.backends import places
from symtrace.backends.executable import Executable
from symtrace.backends.python.replay import Replay
from symtrace.backends.selection import check_backend
from symtrace.capture.bytecode.tracebacks import without_hooks
from symtrace.capture.calls import Inlined
from symtrace.capture.signature import Signature
from symtrace.capture.spec_arguments import SpecArguments, type_or_spec_type
from symtrace.capture.state.interface import described
from symtrace.capture.state.static import without_marks
from symtrace.capture.trace import IsolatedCapture
from symtrace.display.listing import listing
from symtrace.display.reports import Failures, GraphGuards
from symtrace.errors import GuardError, SymtraceError
from symtrace.formats.frozen import frozen_behind, frozen_copy
from symtrace.formats.inlining.inliner import inline_call
from symtrace.formats.pickling import pickled, reduce_graph
from symtrace.ir.spec import Spec
from symtrace.runtime.outcomes import MISS, Miss
from symtrace.symbolic.guards import GuardFailure, Guards
from symtrace.threads.uninterruptible import imported
from symtrace.transforms.simplify import without_choices

if TYPE_CHECKING:
    import networkx

    from symtrace.display.cost import Cost
    from symtrace.display.profile import Profile

_MAX_FAILURES_SHOWN = 5
_NOT_COMPILED = Replay(lambda *_: MISS, "")


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Graph":
    """Trace `fn(*args, **kwargs)` with symbolic sizes and scalars. Nothing is written, printed or drawn.

    An array may be given as a `Spec`. Raises TraceError for what a graph could not reproduce, and the
    function's own error if these arguments lead to one.
    """
    signature = Signature(fn.__wrapped__ if isinstance(fn, Inlined) else fn)
    capture = IsolatedCapture(signature)
    try:
        program = capture.run(signature.bind(args, kwargs), signature.omitted(args, kwargs))
        return Graph(Executable(program), signature, capture.arguments)
    except Exception as error:
        without_hooks(error)
        raise
    finally:
        capture.release()


def load(path: str | os.PathLike[str]) -> "Graph":
    """The graph that `Graph.save` wrote. Runs no code from the file; raises FormatError for a bad one."""
    return Graph(*imported("symtrace.formats.saving").load(path).graph_parts())


class Graph(Inlined):
    """A function's dataflow, with the guards under which a replay is the call."""

    def __init__(self, executable: Executable, signature: Signature, arguments: dict[str, Any]) -> None:
        self._executable, self._program = executable, executable.program
        self._signature, self._arguments = signature, arguments
        self.__wrapped__, self.__name__ = signature.function, self._program.name
        self._names = [path.key for path in self._program.parameters]
        self._auto: CompiledGraph | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Check the guards and replay. Raises GuardError, before anything has happened, if one fails."""
        if self._auto is None:
            self._auto = CompiledGraph(self, "auto")
        return self._auto(*args, **kwargs)

    def compile(self, backend: str = "auto") -> "CompiledGraph":
        """A callable that replays on "numpy", "native", "cuda", "array_api" or "auto".

        It takes the arrays of any library and device that the backend can. `.source` is the generated code.
        """
        check_backend(backend)
        return CompiledGraph(self, backend, self._executable.replay(backend))

    @cached_property
    def guards(self) -> Guards:
        """Every guard, in the order that the trace met them."""
        return GraphGuards(self._program.guards)

    def failures(self, /, *args: Any, **kwargs: Any) -> list[GuardFailure]:
        """The guards that these arguments fail; empty if they pass. Changes nothing.

        With a `Spec` for an array, guards that need its data, or a size that has no hint, are left out.
        """
        proxies = SpecArguments()
        values = tuple(map(proxies.replace, map(without_marks, self._bind(args, kwargs))))
        failures = self._executable.failures(values, type_or_spec_type, needs_data=not proxies.used)
        return Failures(failures if failures or proxies.used else self._executable.failures_inside(values))

    @cached_property
    def symbols(self) -> dict[str, Any]:
        """The sympy symbol for each name, for use with `.subs`."""
        bound = [
            made for node in self._program.nodes for made in node.defines() if hasattr(made, "is_Symbol")
        ]
        return {symbol.name: symbol for symbol in (*self._program.symbols, *bound)}

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """The parameters by name, with a Spec for each array and a symbol for each symbolic number."""
        return {name: described(tree) for name, tree in self._arguments.items()}

    @cached_property
    def outputs(self) -> Any:
        """The result's structure, with a Spec for each array and an expression for each symbolic number."""
        return described(without_choices(self._program).result)

    @cached_property
    def dataflow(self) -> "networkx.MultiDiGraph":
        """A read-only, acyclic networkx graph in which any topological order is a valid run."""
        return imported("symtrace.analysis.dataflow").dataflow(self._program)

    def cost(self) -> "Cost":
        """FLOPs, bytes moved and peak memory as formulas in `symbols`, in total and by line."""
        cost: Cost = imported("symtrace.display.cost").Cost(self._program)
        return cost

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """Replay once, and report each line's time and what ran it. The call's result is `.result`."""
        return _profile(self, self._signature, args, kwargs)

    def freeze(self, /, **arguments: Any) -> "Graph":
        """A copy in which captured state, and the arguments given, have become constants.

        Captured state that the graph writes becomes the copy's own state. The copy needs the Python
        function no longer. Raises GuardError if today's state or these arguments fail a guard.
        """
        return Graph(*frozen_copy(self._program, self._signature, self._arguments, arguments).graph_parts())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the frozen graph to one file, for `st.load`. A failure leaves an earlier file as it was.

        Raises FormatError, naming it, for what a file cannot hold.
        """
        saving, frozen = imported("symtrace.formats.saving"), frozen_behind(self.__wrapped__)
        saving.save(frozen or frozen_copy(self._program, self._signature, self._arguments, {}), path)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model with named dynamic dimensions, in which a failed guard fails the run.

        Needs the `onnx` extra. Raises TraceError, and writes nothing, if an op has no ONNX form.
        """
        from symtrace.backends.onnx import export

        program = without_choices(self._program)
        frozen = frozen_copy(program, self._signature, self._arguments, {})
        export(frozen.program, {p.name: p.default for p in frozen.parameters}, program.guards, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph pickles, and is copied, as its frozen copy."""
        return reduce_graph(self)

    def __deepcopy__(self, _memo: object = None) -> "Graph":
        return self.freeze()

    __copy__ = __deepcopy__

    def __dask_tokenize__(self) -> str:
        return pickled(self).token

    def __str__(self) -> str:
        return listing(self._program)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from symtrace.display.inspector.graph import graph_view

        return graph_view(self._executable, self._arguments)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the view that a notebook shows to a file, as a page that needs nothing else."""
        from symtrace.display.inspector.page import write_page

        write_page(path, f"{self._program.name}()", self._repr_html_())

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        values = self._signature.bind(args, kwargs)
        if self._signature.names != self._names:
            raise GuardError(
                f"the parameters of {self._program.name}() have changed since it was traced. Trace it again."
            )
        return values

    def _error(self, failures: Sequence[GuardFailure], values: Sequence[Any] = ()) -> GuardError:
        lines = [f"this graph of {self._program.name}() does not fit these arguments."]
        lines += map(str, failures[:_MAX_FAILURES_SHOWN])
        if len(failures) > _MAX_FAILURES_SHOWN:
            lines.append(
                f"  and {len(failures) - _MAX_FAILURES_SHOWN} more, listed in this error's .failures"
            )
        reasons = {failure.guard.reason for failure in failures}
        if flaws := places.flaws(self._executable.arrays(values)) if values else []:
            lines += flaws
        elif Spec in map(type, values):
            lines.append("A Spec has no data to replay on. To see whether it fits, use .failures.")
        elif reasons and all(reason.partition(":")[0] == "check" for reason in reasons):
            lines.append("The function states this with st.check, so no graph of it takes such arguments.")
        elif "branch" in reasons:
            lines.append(
                "Trace again with such an input, use st.jit to do that automatically, "
                "or keep both branches with st.cond."
            )
        else:
            lines.append(
                "If these arguments are right, trace again with them, or use st.jit to do that automatically."
            )
        lines += [f"({reason})" for reason in sorted(reasons) if reason.startswith("check: ")]
        return GuardError("\n".join(lines), failures)

    def inlined(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if frozen_behind(self.__wrapped__):
            return self.__wrapped__, args, kwargs
        given = (
            self._program,
            self._signature,
            self._bind(args, kwargs),
            self._signature.omitted(args, kwargs),
        )
        return _inline, given, {}


def _profile(callee: Callable[..., Any], signature: Signature, args: Any, kwargs: Any) -> "Profile":
    call = partial(callee, *args, **kwargs)
    profile: Profile = imported("symtrace.display.profile").profile_of(call, signature)
    return profile


def _inline(*given: Any) -> Any:
    tracer: Any = recorder.active()
    return inline_call(tracer.state, *given)


class CompiledGraph(Inlined):
    """A graph on one backend. The replay for the place of the last call is tried first."""

    def __init__(self, graph: Graph, backend: str, replay: Replay | None = None) -> None:
        self._graph, self._backend = graph, backend
        self._latest = replay or _NOT_COMPILED
        self._count = graph._signature.plain_count
        self.__wrapped__, self.__name__ = graph.__wrapped__, graph.__name__

    @property
    def source(self) -> str:
        """The generated code, for the library and device of the last call; at first, for NumPy arrays."""
        is_compiled = self._latest is not _NOT_COMPILED  # an unpickled one waits until it is needed
        return (self._latest if is_compiled else self._graph._executable.replay(self._backend)).source

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """As `Graph.profile`, on this backend."""
        return _profile(self, self._graph._signature, args, kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values = args if len(args) == self._count and not kwargs else self._graph._bind(args, kwargs)
        replay = self._latest
        result = replay.function(*values)
        return result if type(result) is not Miss else self._after_miss(values, replay, result)

    def _after_miss(self, marked: tuple[Any, ...], tried: Replay, miss: Miss) -> Any:
        graph, executable, values = self._graph, self._graph._executable, tuple(map(without_marks, marked))
        if miss.failure is None:
            try:
                replay = executable.replay(self._backend, executable.place(values, self._backend))
            except SymtraceError:
                if failures := executable.failures(values):
                    raise graph._error(failures, values) from None
                raise
            if replay is not tried or any(a is not b for a, b in zip(marked, values, strict=True)):
                self._latest = replay
                miss = replay.function(*values)
                if type(miss) is not Miss:
                    return miss
        failures = [miss.failure] if miss.failure else executable.failures(values)
        if not miss.failure and all(failure.guard.reason == "written" for failure in failures):
            executable.raise_objections(values, replay)
        raise graph._error(failures, values)

    def inlined(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._graph.inlined(args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledGraph, (self._graph, self._backend)

    def __dask_tokenize__(self) -> tuple[str, str]:
        return self._graph.__dask_tokenize__(), self._backend
