"""`jit`, and the function that it makes. A call tries each replay, and leaves a miss to `retracing`."""

import copy
import functools
import math
import types
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from inspect import Parameter
from typing import TYPE_CHECKING, Any, overload

from symtrace import recorder
from symtrace.backends.executable import Executable
from symtrace.backends.selection import check_backend
from symtrace.backends.sites import Reasons
from symtrace.capture.calls import Inlined
from symtrace.capture.signature import Signature, as_call, function_of
from symtrace.capture.state.static import static as mark_static
from symtrace.display.comparison import Summary, Usage
from symtrace.display.marks import marks_of
from symtrace.display.reports import Explanation
from symtrace.display.wording import counted
from symtrace.formats.carrying import Carried, goes_by_value
from symtrace.formats.copies import for_any_copy, load_jitted
from symtrace.formats.names import is_named
from symtrace.formats.pickling import Recent
from symtrace.graph import Graph
from symtrace.ir.paths import Path
from symtrace.jitting import eager
from symtrace.jitting.accounts import clear_account
from symtrace.jitting.cache import CountedReplay, Entry, GraphCache
from symtrace.jitting.lessons import Options
from symtrace.jitting.retracing import Call, Retracer
from symtrace.runtime.outcomes import MISS, Miss
from symtrace.threads.uninterruptible import imported
from symtrace.transforms.freezing.rewriting import rerooted

if TYPE_CHECKING:
    from symtrace.display.profile import Profile


@overload
def jit(
    fn: Callable[..., Any],
    *,
    backend: str = ...,
    fallback: bool = ...,
    max_graphs: int = ...,
    static: str | Iterable[str] = ...,
) -> "Jitted": ...
@overload
def jit(
    *, backend: str = ..., fallback: bool = ..., max_graphs: int = ..., static: str | Iterable[str] = ...
) -> Callable[[Callable[..., Any]], "Jitted"]: ...
def jit(
    fn: Callable[..., Any] | None = None,
    *,
    backend: str = "auto",
    fallback: bool = True,
    max_graphs: int = 16,
    static: str | Iterable[str] = (),
) -> Any:
    """Make `fn` replay a graph, tracing it again whenever no graph's guards pass.

    What cannot be traced, or would not pay, runs as Python, with graphs around it. With `fallback=False`
    it raises TraceError. Calls past `max_graphs` run eagerly. `static` names parameters to pin.
    """
    check_backend(backend)
    if type(max_graphs) is not int or max_graphs < 1:
        raise ValueError(f"max_graphs must be a positive int, not {max_graphs!r}")
    names = frozenset([static] if isinstance(static, str) else static)

    def decorate(function: Callable[..., Any]) -> Jitted:
        jitted = Jitted(function, backend, fallback, max_graphs, names)
        tracer: Any = recorder.current.get()
        return jitted if tracer is None else tracer.state.made_instance(jitted)

    return decorate if fn is None else decorate(fn)


_tracer = recorder.current.get


def _of_the_function(name: str) -> property:
    return property(
        lambda self: getattr(self.__wrapped__, name), lambda self, new: setattr(self.__wrapped__, name, new)
    )


class Jitted(Inlined):
    """A function with a cache of graphs."""

    # By these, `inspect` knows a generator or a coroutine, which frameworks call in their own way.
    __code__, __defaults__, __kwdefaults__ = map(
        _of_the_function, ("__code__", "__defaults__", "__kwdefaults__")
    )

    def __init__(
        self,
        function: Callable[..., Any],
        backend: str,
        fallback: bool,
        max_graphs: int,
        static: frozenset[str],
    ) -> None:
        if isinstance(function, (staticmethod, classmethod)):
            raise TypeError(f"put @{type(function).__name__} above @st.jit, not below it")
        function = function.__wrapped__ if isinstance(function, Jitted) else function  # type: ignore[has-type]
        self._signature = Signature(function)
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        if unknown := sorted(static - set(self._signature.names), key=str):
            known = ", ".join(self._signature.names)
            raise ValueError(f"static names {unknown[0]!r}, which is not one of the parameters ({known})")
        fallback &= not (type(function) is types.FunctionType and hasattr(function, "_has_no_eager_form"))
        self._options = Options(backend, fallback, max_graphs, static)
        self._names, self._count = self._signature.names, self._signature.plain_count
        self._cache = GraphCache(self._signature.name)
        self._retracer = Retracer(self._signature, self._options, self._cache)
        # The unpickled copies of one jitted function have its origin, and share a pool of graphs.
        self._origin = uuid.uuid4().hex
        self._pool: _Pool | None = None

    @property
    def graphs(self) -> Sequence[Graph]:
        """The graphs made so far, of the whole function and of its parts, oldest first."""
        clear_account(self._signature)
        shared = [] if self._pool is None else self._pool.graphs_of(self._signature)
        return shared + [entry.graph for entry in self._entries()]

    def explain(self) -> Explanation:
        """A report of each trace and fallback: which guard failed, at which line, with which values."""
        shared, summary = () if self._pool is None else self._pool._cache.events, self._summary()
        headline = f"{summary.name}() has {counted(len(summary.usages), 'graph')}. {summary.overflow}"
        kept = {id(usage.origin) for usage in summary.usages}
        events = [
            replace(e, title=f"{e.title} It has been dropped.") if e.is_trace and id(e) not in kept else e
            for e in (*shared, *self._cache.events)
        ]
        return Explanation(headline.rstrip(), events)

    def profile(self, /, *args: Any, **kwargs: Any) -> "Profile":
        """Make the call once, and report each line's time and what ran it. The call's result is `.result`.

        For a method, pass the instance first.
        """
        profile: Profile = imported("symtrace.display.profile").profile_of(
            functools.partial(self, *args, **kwargs), self._signature, _reasons_of
        )
        return profile

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and isinstance(self.__wrapped__, types.FunctionType)
        return types.MethodType(self, instance) if binds else self

    def __reduce__(self) -> Any:
        """By name if it can be imported; otherwise as its function and options, with no graphs."""
        if is_named(self) and not goes_by_value(self.__module__):
            return vars(self)["__qualname__"]
        function = Carried([self.__wrapped__], f"the jitted {self._signature.name}()")
        return load_jitted, (type(self), function, tuple(self._options), self._origin)

    def __setstate__(self, origin: str) -> None:
        key = origin, tuple((parameter.name, parameter.kind) for parameter in self._signature.parameters)
        self._origin, self._pool = origin, _pools.get(key, lambda: _Pool(self._signature, self._options))

    def __copy__(self) -> "Jitted":
        return self if is_named(self) else Jitted(self.__wrapped__, *self._options)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Jitted":
        if is_named(self):
            return self
        function = copy.deepcopy(self.__wrapped__, memo)  # which may lead back here
        twin: Jitted = memo.setdefault(id(self), Jitted(function, *self._options))
        return twin

    def __repr__(self) -> str:
        return str(self._summary())

    def _repr_html_(self) -> str:
        from symtrace.display.inspector.reports import jitted_view

        busiest = {}  # for each part, and for the whole
        for cache in self._caches():
            entries = (entry for entry in reversed(cache.entries) if entry.replays)
            if (entry := max(entries, key=lambda entry: entry.hits, default=None)) is not None:
                busiest[entry.number] = usual[1].sites if (usual := entry.executable.usual()) else ()
        marks = marks_of(busiest, self._retracer.reasons().by_line)
        return jitted_view(self._summary(), self.explain().events, marks)

    def _caches(self) -> list[GraphCache]:
        return [self._cache, *(self._retracer.hosts.caches if self._retracer.hosts else ())]

    def _entries(self) -> list[Entry]:
        entries = (entry for cache in self._caches() for entry in cache.entries)
        return sorted(entries, key=lambda entry: entry.number)

    def _summary(self) -> Summary:
        clear_account(self._signature)
        usages = [
            Usage(entry.number, entry.executable.program, entry.hits, entry.origin, place)
            for place, cache in enumerate(self._caches())
            for entry in cache.entries
        ]
        shared = [] if self._pool is None else self._pool._summary().usages
        return Summary(
            self._signature.name,
            self._signature.definition,
            [*shared, *sorted(usages, key=lambda usage: usage.number)],
            self._options.max_graphs,
            self._retracer.past_the_limit,
        )

    def inlined(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._options.static:
            for name, value in zip(self._signature.names, self._signature.bind(args, kwargs), strict=True):
                if name in self._options.static:
                    mark_static(value)  # pins on the spot; its result is a copy, which would lose changes
        return self.__wrapped__, args, kwargs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values = args if len(args) == self._count and not kwargs else self._bind(args, kwargs)
        cache = self._cache
        replays = cache.replays
        for replay in replays:
            result = replay.function(*values)  # `replay(*values)`, less a Python frame
            if type(result) is not Miss:
                replay.hits += 1
                if replay is not replays[0] and cache.replays is replays:
                    cache.put_first(replay)
                return result
        retracer = self._retracer
        is_resting = retracer.rest > 0 and _tracer() is None and eager.is_ordinary(args, kwargs)
        # With cold caches, each frame between here and the function costs microseconds.
        if is_resting and (plain := retracer.plain) is not None:
            return plain(*args, **kwargs) if kwargs else plain(*args)  # `**` copies even an empty dict
        for guards in cache.refusals:
            if guards(*values) is None:
                return retracer.run(args, kwargs)
        if is_resting:
            retracer.rest -= 1
            retracer.past_the_limit += retracer.rested > 0 and retracer.rest != math.inf
            return retracer.run(args, kwargs)
        return self._after_miss(args, kwargs, replays)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        signature = self._signature
        values = signature.bind(args, kwargs)
        if signature.names != self._names or signature.plain_count != self._count:
            self._retracer.forget_graphs()  # the function's code was replaced by one with other parameters
            self._names, self._count = signature.names, signature.plain_count
        return values

    def _after_miss(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], tried: Sequence[CountedReplay]
    ) -> Any:
        if (tracer := _tracer()) is not None:
            return tracer.call(self, *args, **kwargs)
        if self._pool is not None:
            result = self._pool.call(self._signature, args, kwargs)
            if type(result) is not Miss:
                return result
        return self._retracer.serve(Call(args, kwargs, self._bind(args, kwargs)), tried)


def _reasons_of(callee: object) -> Reasons | None:
    return callee._retracer.reasons() if isinstance(callee, Jitted) else None


class _Pool(Jitted):
    """What the unpickled copies of one jitted function call, with their own Python function first."""

    def __init__(self, signature: Signature, options: Options) -> None:
        bare = [Parameter(parameter.name, parameter.kind) for parameter in signature.parameters]

        def call(function: Callable[..., Any], *values: Any) -> Any:
            tracer, (args, kwargs) = recorder.current.get(), as_call(bare, values)
            return function(*args, **kwargs) if tracer is None else tracer.call(function, *args, **kwargs)

        first = "function"
        while first in signature.names:
            first += "_"
        parameters = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in (first, *signature.names)]
        super().__init__(function_of(signature.name, parameters, call), *options)
        self._signature.definition, self._retracer.revise = signature.definition, for_any_copy
        self._retracer.has_parts = False  # Each copy has code of its own, and would trace them anew.

    def call(self, signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A Miss says that the copy has to trace for itself, so that others cannot use up its limit."""
        values = signature.function, *signature.bind(args, kwargs)
        if signature.names != self._names[1:]:
            return MISS
        if len(self._cache.entries) < self._options.max_graphs:
            return self(*values)
        results = (replay(*values) for replay in self._cache.untried(()))
        return next((result for result in results if type(result) is not Miss), MISS)

    def graphs_of(self, signature: Signature) -> list[Graph]:
        """The shared graphs, as graphs of one copy."""
        graphs = []
        for entry in self._entries():
            first, *parameters = entry.executable.program.parameters
            root = {id(first): Path.object(signature.function, first.label)}
            executable = Executable(
                rerooted(entry.executable.program, root, parameters), None, self._options.backend
            )
            graphs.append(
                Graph(executable, signature, {name: entry.arguments[name] for name in self._names[1:]})
            )
        return graphs


_pools: Recent[_Pool] = Recent(count=64)
