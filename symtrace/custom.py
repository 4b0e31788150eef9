"""`custom_op`: a user's own function as one node of a graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from symtrace import recorder
from symtrace.core.custom import register, stands_for


def custom_op(
    name: str,
    infer: Callable[..., Any] | None = None,
    mutates: str | int | Sequence[str | int] = (),
    vjp: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function an op: traces record the call instead of following it, and replays make the call.

    `infer` takes the same arguments, with a Spec for each array, and returns the result's Spec, or a
    tuple of them; a size given as a name is known only at run time. Without `infer`, the function
    runs once while tracing. `mutates` lists the parameters it writes to, by name or position.
    `vjp(cotangent, result, *args)` gives a cotangent for each argument, or None, for `st.grad`.

    Applied to an existing callable, it also makes unchanged callers record that call.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f'a custom op needs a name first, as in @st.custom_op("resize"); got {name!r}')
    if infer is not None and not callable(infer):
        raise TypeError(f"infer must be a function from Specs to a Spec, not {infer!r}")
    if vjp is not None and not callable(vjp):
        raise TypeError(f"vjp must be a function of the cotangent, the result and the arguments, not {vjp!r}")
    written = [mutates] if isinstance(mutates, (str, int)) else list(mutates)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function):
            raise TypeError(f"the custom op {name!r} must be made from a callable, not {function!r}")
        if recorder.current.get() is not None:
            recorder.refuse(f"the custom op {name!r} is defined while tracing", "Define it beforehand.")

        @functools.wraps(function, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            tracer = recorder.current.get()
            return function(*args, **kwargs) if tracer is None else tracer.call(call, *args, **kwargs)

        stands_for(call, register(name, function, infer, written, vjp))
        return call

    return decorate
