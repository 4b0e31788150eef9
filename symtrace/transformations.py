"""`grad`, `vmap` and their relatives. Each makes a function that transforms the user's while it is traced."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from symtrace import recorder
from symtrace.capture.calls import Inlined
from symtrace.capture.control.derivatives import merged, renamed, trace_derivative
from symtrace.capture.control.fragments import numbers_in
from symtrace.capture.control.mapping import trace_map
from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.signature import Parameter, Signature, as_call, function_of
from symtrace.core.operands import ArrayProxy, spec_of
from symtrace.errors import TraceError, TypeRefusal, ValueRefusal
from symtrace.ir.spec import shape_text
from symtrace.ir.trees import map_leaves
from symtrace.jitted import Jitted, jit
from symtrace.jitting.eager import NoEagerForm
from symtrace.recorder import refuse
from symtrace.symbolic.scalars import is_number

Function = Callable[..., Any]
_MAX_GRAPHS = 64  # more than `jit` keeps, since a call past the limit cannot run eagerly


def grad(fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Jitted:
    """The gradient of `fn`'s real scalar result, in the positional arguments at `argnums`.

    It has the structure, shapes and dtypes of the argument. With `has_aux`, `fn` returns `(value, aux)`,
    and this gives `(gradient, aux)`.
    """
    return _Derivative(fn, "grad", argnums, has_aux).jitted()


def value_and_grad(fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Jitted:
    """As `grad`, but gives `(value, gradient)`; with `has_aux`, `((value, aux), gradient)`."""
    return _Derivative(fn, "value_and_grad", argnums, has_aux).jitted()


def jacobian(fn: Function, argnums: int | Sequence[int] = 0) -> Jitted:
    """The derivative of each element of `fn`'s real result, of shape `result.shape + argument.shape`."""
    return _Derivative(fn, "jacobian", argnums, False).jitted()


def vmap(fn: Function, in_axes: Any = 0, out_axes: Any = 0) -> Jitted:
    """What stacking `fn`'s results over an axis of its positional arguments gives, for any batch size.

    `in_axes` is an axis, or None to leave an argument whole, or a tuple with one of those or a like structure
    for each argument. `out_axes` says where the new axis goes, likewise.
    """
    return _Mapped(fn, in_axes, out_axes).jitted()


def stop_gradient(x: Any) -> Any:
    """`x`, as a constant for derivatives. It may be a tuple, list, dict or dataclass of floats and arrays."""
    if (state := getattr(recorder.current.get(), "state", None)) is None:
        return x
    flat = numbers_in(state, x, "st.stop_gradient's argument")
    items = [renamed(state, i, "stop_gradient") if spec_of(i).dtype.kind in "fc" else i for i in flat.items]
    return flat.copied(state, items)


def _as_passed(parameters: Sequence[Parameter]) -> list[Parameter]:
    """With `*args` and `**kwargs` for those with defaults: `in_axes` and `argnums` count what is passed."""
    variable = {Parameter.VAR_POSITIONAL: "args", Parameter.VAR_KEYWORD: "kwargs"}
    required = [p for p in parameters if p.default is p.empty and p.kind not in variable]
    if len(required) == len(parameters):
        return required
    rest = [
        Parameter(name + "_" * any(p.name == name for p in required), kind) for kind, name in variable.items()
    ]
    return sorted(required + rest, key=lambda parameter: parameter.kind)


class _Transformed:
    """Called with a value for each of the function's parameters."""

    def __init__(self, function: Function, name: str) -> None:
        signature = Signature(function.__wrapped__ if isinstance(function, Inlined) else function)
        self.function, self.name, self.title = function, name, f"{name}({signature.name})"
        self.parameters, self.definition = _as_passed(signature.parameters), signature.definition
        self.is_held = recorder.current.get() is not None  # The trace has loaded the function, or made it.

    def jitted(self) -> Jitted:
        function = function_of(self.title, self.parameters, self)
        function._stands_for, function.__doc__ = self.definition, getattr(self.function, "__doc__", None)
        if self.is_held:
            function._original_function = self.function  # where a loop that watches for changes finds it
        function._has_no_eager_form = True
        return jit(function, max_graphs=_MAX_GRAPHS)

    def __call__(self, *values: Any) -> Any:
        args, kwargs = as_call(self.parameters, values)
        if (tracer := recorder.current.get()) is None:
            self._fail(args, kwargs)
        state: Any = tracer.state  # type: ignore[attr-defined]
        function = self.function if self.is_held else state.adopt(self.function)

        def call(given: Sequence[Any]) -> Any:
            state.tracer.plan.takes_choice, state.tracer.plan.merges_result = function, True
            return merged(state, state.tracer.call(function, *given, **kwargs))

        return self.trace(state, call, args)

    def _fail(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        """`jit` comes here when it has no graph for a call, so that the function can raise its own error."""
        self.run(args, kwargs)
        raise NoEagerForm(
            f"{self.title} has no graph for a call in which an error is raised and handled, or in which a "
            "function with no output rule returns an unexpected rank or dtype.\n"
            f"  at {self.definition.quoted()}\n"
            "Test for the problem instead of catching it, or make that function an st.custom_op with infer=."
        )

    def trace(self, state: Any, call: Function, args: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function(*args, **kwargs)


def _described(value: Any) -> str:
    if isinstance(value, ArrayProxy) and value.ndim:
        return f"an array of {value.dtype}, of shape {shape_text(value.shape)}"
    return f"of type {value.dtype if isinstance(value, ArrayProxy) else apparent_type(value).__name__}"


def _kind(value: Any) -> str:
    is_numeric = is_number(value) or isinstance(value, (ArrayProxy, np.generic))
    return spec_of(value).dtype.kind if is_numeric else "O"


class _Derivative(_Transformed):
    def __init__(self, function: Function, name: str, argnums: Any, has_aux: bool) -> None:
        super().__init__(function, name)
        self.is_single, self.has_aux = not isinstance(argnums, (tuple, list)), has_aux
        self.places = [argnums] if self.is_single else list(argnums)
        if not self.places or not all(
            isinstance(n, (int, np.integer)) and type(n) is not bool for n in self.places
        ):
            raise TypeError(f"argnums must be an int or a tuple of ints, not {argnums!r}")

    def trace(self, state: Any, call: Function, args: tuple[Any, ...]) -> Any:
        places = self._checked_places(state, args)

        def checked_call(given: list[Any]) -> tuple[Any, Any]:
            own = dict(zip(places, given, strict=True))
            result = call([own.get(place, arg) for place, arg in enumerate(args)])
            if self.has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
                self._refuse(
                    f"with has_aux, the result must be (value, aux), and it is {_described(result)}",
                    "Return both.",
                )
            value, aux = result if self.has_aux else (result, None)
            value = 0.0 if type(value) is int and not value else value  # as from `max(0, margin)`
            self._check_result(state, value)
            return value, aux

        value, aux, for_each_output = trace_derivative(state, checked_call, [args[place] for place in places])
        slopes = for_each_output(lambda row: row[0] if self.is_single else tuple(row))
        if self.name == "value_and_grad":
            return (value, aux) if self.has_aux else value, slopes
        return (slopes, aux) if self.has_aux else slopes

    def _refuse(self, problem: str, remedy: str, kind: type[TraceError] = TypeRefusal) -> NoReturn:
        refuse(f"{self.title}: {problem}", remedy, kind)

    def _checked_places(self, state: Any, args: tuple[Any, ...]) -> list[int]:
        if not all(-len(args) <= place < len(args) for place in self.places):
            problem = f"argnums is {self.places}, and there are {len(args)} positional arguments"
            self._refuse(problem, "Count from 0.", ValueRefusal)
        places = [int(place) % len(args) for place in self.places]
        if len(set(places)) < len(places):
            self._refuse("argnums names one argument twice", "Name each once.", ValueRefusal)
        for place in places:
            items = numbers_in(state, args[place], f"{self.title}: argument {place}").items or [args[place]]
            for item in (item for item in items if _kind(item) not in "fc"):
                verb = "is" if item is args[place] else "holds an item that is"
                self._refuse(
                    f"argument {place} {verb} {_described(item)}, which has no derivative",
                    "Pass floats, or arrays of them, in tuples, lists, dicts or dataclasses.",
                )
        return places

    def _check_result(self, state: Any, value: Any) -> None:
        is_jacobian = self.name == "jacobian"
        for item in (
            (numbers_in(state, value, f"{self.title}: the result").items or [value])
            if is_jacobian
            else [value]
        ):
            if _kind(item) != "f" or (spec_of(item).ndim and not is_jacobian):
                wanted = "real floats" if is_jacobian else "a real float scalar"
                remedies = {"f": "Sum it, or use st.jacobian.", "c": "Take its .real, .imag or abs."}
                remedy = remedies.get(_kind(item), "Return a float, and anything else with has_aux=True.")
                self._refuse(f"the result must be {wanted}, and it is {_described(item)}", remedy)


class _Mapped(_Transformed):
    def __init__(self, function: Function, in_axes: Any, out_axes: Any) -> None:
        super().__init__(function, "vmap")
        self.in_axes, self.out_axes = in_axes, out_axes

    def trace(self, state: Any, call: Function, args: tuple[Any, ...]) -> Any:
        return trace_map(state, self.title, self.function, call, args, self.in_axes, self.out_axes)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The error came of tracing the body, so the first item has it."""

        def first(axes: Any, tree: Any) -> Any:
            if isinstance(axes, (tuple, list)):
                return type(tree)(map(first, axes, tree)) if type(tree) in (tuple, list) else tree
            if isinstance(axes, dict):
                return {key: first(axes[key], part) for key, part in tree.items()}
            return tree if axes is None else map_leaves(lambda x: np.take(x, 0, axes), tree)

        self.function(*first(self.in_axes, args), **kwargs)
