"""Users' own operations, and the callables that stand for them."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from symtrace.core.operands import ArrayProxy, RunTimeSize, spec_of
from symtrace.core.shapes import new_shape
from symtrace.core.table import OPS
from symtrace.errors import SymtraceError
from symtrace.ir.details import Details
from symtrace.ir.op import Aliasing, Op, Prediction
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves, map_leaves
from symtrace.recorder import Line
from symtrace.symbolic.scalars import SYM_TYPES, number_type
from symtrace.threads.locks import new_lock

_PREFIX = "custom."  # before the name of a built-in op, since passes and backends go by names
_by_name: dict[str, Op] = {}
_by_callable: dict[int, Op] = {}  # the Op keeps its callable alive
_registering = new_lock()


def custom_op_for(function: Any) -> Op | None:
    op = _by_callable.get(id(function))
    if op is None and type(function) is FunctionType:
        wrapper, own = getattr(function, "_symtrace_op", (None, None))
        return own if wrapper is function else None  # `functools.wraps` hands attributes on
    return op


def stands_for(wrapper: Callable[..., Any], op: Op) -> None:
    """Calls of `wrapper` record `op`, even after its name has been registered again, or it is unpickled."""
    vars(wrapper)["_symtrace_op"] = wrapper, op


def register(
    name: str,
    function: Callable[..., Any],
    infer: Callable[..., Any] | None,
    mutates: Sequence[Any],
    vjp: Callable[..., Any] | None = None,
) -> Op:
    op = Op(
        _PREFIX + name if name in OPS else name,
        function,
        infer and _rule(name, infer),
        Aliasing.UNKNOWN,
        writes=_writes(function, mutates),
        custom=True,
        vjp=vjp
        and Op(f"{name}.vjp", _Vjp(name, vjp), _rule(name, _like_arguments), Aliasing.UNKNOWN, custom=True),
    )
    with _registering:
        earlier = registered(name)
        if earlier is not None and _origin(earlier.reference) != _origin(function):
            raise SymtraceError(
                f"the custom op {name!r} is already registered for {_describe(earlier.reference)}, "
                f"so it cannot also be {_describe(function)}. Choose another name."
            )
        if earlier is not None and _by_callable.get(id(earlier.reference)) is earlier:
            del _by_callable[id(earlier.reference)]
        _by_name[name.removeprefix(_PREFIX)] = _by_callable[id(function)] = op
        if op.vjp:
            _by_name[op.vjp.name] = op.vjp
    return op


def registered(name: str) -> Op | None:
    """The op with this name, which may be the user's or the one that the op has in a graph."""
    return _by_name.get(name.removeprefix(_PREFIX))


def _origin(function: Any) -> Any:
    """What stays the same when a notebook cell runs again. Lambdas all share a name, so their code counts."""
    name = getattr(function, "__qualname__", None)
    if name is None or not inspect.isfunction(function):
        return function if name is None else (getattr(function, "__module__", None), name, type(function))
    code = function.__code__
    return (
        function.__module__,
        name,
        (code.co_code, code.co_names, code.co_consts) if "<lambda>" in name else None,
    )


def _describe(function: Any) -> str:
    name = getattr(function, "__qualname__", None)
    return repr(function) if name is None else f"{getattr(function, '__module__', None) or 'builtins'}.{name}"


def _writes(function: Callable[..., Any], mutates: Sequence[Any]) -> Callable[..., list[Any]] | None:
    if not mutates:
        return None
    try:
        names = list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        names = []
    for target in mutates:
        if not (
            target in names
            or (type(target) is int and target >= 0)
            or (isinstance(target, str) and not names)
        ):
            raise ValueError(f"mutates names {target!r}, which is not a parameter of {_describe(function)}")

    def writes(*args: Any, **kwargs: Any) -> list[Any]:
        given: dict[Any, Any] = {**dict(enumerate(args)), **dict(zip(names, args, strict=False)), **kwargs}
        given |= {place: given[name] for place, name in enumerate(names) if name in kwargs}
        return [given.get(target) for target in mutates]

    return writes


def _rule(name: str, infer: Callable[..., Any]) -> Callable[..., Prediction]:
    def as_spec(leaf: Any) -> Any:
        return Spec.of(leaf.shape, leaf.dtype, leaf._value.scalar) if isinstance(leaf, ArrayProxy) else leaf

    def rule(*args: Any, **kwargs: Any) -> Prediction:
        args, kwargs = map_leaves(as_spec, (args, kwargs))
        answer = infer(*args, **kwargs)
        if not all(leaf is None or isinstance(leaf, Spec) or leaf in SYM_TYPES for leaf in leaves(answer)):
            raise TypeError(
                f"the infer rule of {name!r} must return a Spec, or a tuple of them; not {answer!r}"
            )
        unknown: dict[str, RunTimeSize] = {}

        def checked(spec: Any) -> Any:
            if not isinstance(spec, Spec):
                return spec
            sizes = [
                unknown.setdefault(n, RunTimeSize()) if isinstance(n, str) else new_shape(n)[0]
                for n in spec.shape
            ]
            return Spec.of(sizes, spec.dtype, spec.scalar)

        outline = _outline(answer, lambda leaf: Spec if isinstance(leaf, Spec) else leaf)
        return Prediction(map_leaves(checked, answer), details=Details(verify=True, outline=outline))

    return rule


def takes_cotangent(leaf: Any) -> bool:
    """Whether it is a float or a complex number, or an array of those."""
    return number_type(leaf) in (float, complex) or getattr(getattr(leaf, "dtype", None), "kind", "") in (
        "f",
        "c",
    )


def _like_arguments(_cotangent: Any, _result: Any, /, *args: Any, **_kwargs: Any) -> tuple[Spec, ...]:
    found = (leaf if type(leaf) is Spec else spec_of(leaf) for leaf in leaves(args) if takes_cotangent(leaf))
    return tuple(Spec.of(spec.shape, spec.dtype) for spec in found)


@dataclass(frozen=True)
class _Vjp:
    """Calls the user's function, and gives a new array for each argument that takes a cotangent."""

    name: str
    function: Callable[..., Any]

    def __call__(self, cotangent: Any, result: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        given = self.function(cotangent, result, *args, **kwargs)
        if len(args) == 1 and not (isinstance(given, (tuple, list)) and len(given) == 1):
            given = (given,)
        if not isinstance(given, (tuple, list)) or len(given) != len(args):
            raise TypeError(
                f"the vjp of {self.name!r} must return {len(args)} cotangents: "
                "an array or None for each argument"
            )
        return tuple(
            self._like(leaf, g)
            for arg, own in zip(args, given, strict=True)
            for leaf, g in zip(
                leaves(arg), leaves(map_leaves(lambda _: None, arg) if own is None else own), strict=True
            )
            if takes_cotangent(leaf)
        )

    def _like(self, argument: Any, g: Any) -> Any:
        made = np.zeros_like(argument)
        if g is not None and np.shape(g) != made.shape:
            raise ValueError(
                f"the vjp of {self.name!r} gave a cotangent of shape {np.shape(g)} "
                f"for an argument of shape {made.shape}"
            )
        made[...] = 0 if g is None else g
        return made


def _outline(tree: Any, kind_of: Callable[[Any], type | None]) -> str:
    def word(leaf: Any) -> str | None:
        kind = kind_of(leaf)
        return "array" if kind is Spec else None if kind is None else kind.__name__

    return repr(map_leaves(word, tree)).replace("'", "")


def check_outline(name: str, line: Line, result: Any, promised: str) -> None:
    """A replay rebuilds the containers and numbers that `infer` promised, so they must be the real ones."""

    def kind_of(leaf: Any) -> type | None:
        is_subclass = isinstance(leaf, np.ndarray) and type(leaf) not in (np.ndarray, np.memmap)
        return None if leaf is None else Spec if hasattr(leaf, "dtype") and not is_subclass else type(leaf)

    if (found := _outline(result, kind_of)) != promised:
        raise SymtraceError(
            f"{name} returned {found}, but its output rule promised {promised}.\n"
            f"  at {line.quoted()}\n"
            "Correct its infer= rule, or convert its result. A NumPy scalar counts as an array."
        )
