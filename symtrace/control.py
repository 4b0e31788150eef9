"""Control flow that stays in the graph. Outside a trace, each is the plain Python that it stands for."""

import operator
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from symtrace import recorder
from symtrace.capture.control import explicit_loops, forks, regions


def _state() -> Any:
    return getattr(recorder.current.get(), "state", None)


def cond(pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands) if pred else if_false(*operands)`, with both branches kept and no guard on `pred`.

    The branches must agree in structure, dtypes and ranks. Their sizes may differ.
    """
    if (state := _state()) is not None:
        return regions.trace_cond(state, pred, if_true, if_false, operands)
    return if_true(*operands) if pred else if_false(*operands)


def while_loop(cond: Callable[[Any], Any], body: Callable[[Any], Any], carry: Any) -> Any:
    """`while cond(carry): carry = body(carry)`, as one loop for any number of iterations. Returns `carry`.

    The body must keep the carry's structure, dtypes and ranks. It may write into arrays.
    """
    if (state := _state()) is not None:
        return explicit_loops.trace_while(state, cond, body, carry)
    while cond(carry):
        carry = body(carry)
    return carry


def fori_loop(start: Any, stop: Any, body: Callable[[Any, Any], Any], carry: Any) -> Any:
    """`for i in range(start, stop): carry = body(i, carry)`, as one loop for any count. Returns `carry`."""
    if (state := _state()) is not None:
        return explicit_loops.trace_fori(state, start, stop, body, carry)
    for index in range(operator.index(start), operator.index(stop)):
        carry = body(index, carry)
    return carry


def fork(fn: Callable[..., Any], *args: Any) -> Any:
    """Start `fn(*args)` and return a future for `wait`. A replay runs it on another thread.

    Until the wait, neither side may write to an array that the other uses. Outside a trace it runs
    at once, which then gives the same result.
    """
    if (state := _state()) is not None:
        return forks.trace_fork(state, fn, args)
    future: Future[Any] = Future()
    try:
        future.set_result(fn(*args))
    except Exception as error:
        future.set_exception(error)
    return future


def wait(future: Any) -> Any:
    """The result of a forked function. If that raised, this does."""
    if not isinstance(future, (Future, forks.SymFuture)):
        raise TypeError(
            f"st.wait takes what st.fork returned, not an object of type {type(future).__qualname__}"
        )
    return future.result()
