"""Runs the functions that a replay forks."""

import contextvars
import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from symtrace.runtime.outcomes import Rejected
from symtrace.threads.tasks import Task

_stop: contextvars.ContextVar[Callable[[], None]] = contextvars.ContextVar(
    "symtrace_stop", default=lambda: None
)


class Forks:
    """The threads of one replay. Leaving a `with` block waits for all of them.

    Enter it twice, so that a Ctrl-C which ends the first wait is met by the second.
    """

    def __init__(self) -> None:
        self.is_abandoned = False
        self._tasks: list[Task[Any]] = []
        self._joined = 0
        self._depth = 0

    def start(self, function: Callable[[], Any]) -> Task[Any] | Future[Any]:
        task = Task(stoppable(function, lambda: self.is_abandoned, KeyboardInterrupt))
        self._tasks.append(task)
        task.start()
        return task

    def __enter__(self) -> "Forks":
        self._depth += 1
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        del error  # which may be raised again from this frame
        self._depth -= 1
        if kind is not None and not issubclass(kind, (Exception, Rejected)):
            self.is_abandoned = True
            for task in self._tasks:
                task.cancel()
        for task in self._tasks:
            task.wait()
        new, self._joined = self._tasks[self._joined :], len(self._tasks)
        # A failed guard counts whether or not anyone waited for it.
        rejections = [task.error for task in new if isinstance(task.error, Rejected)]
        if not self._depth:
            for task in self._tasks:
                task.error = None  # its traceback leads back to the task, and to the arguments
        if rejections and not self.is_abandoned:
            del rejections[1:]
            raise rejections.pop()


class ForksInTurn(Forks):
    """Runs each forked function at once, on the caller's thread."""

    def start(self, function: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
        return future


def stoppable(
    function: Callable[[], Any], is_abandoned: Callable[[], bool], error: type[BaseException]
) -> Callable[[], Any]:
    """`function`, in a context where long loops raise the `error` once it is abandoned."""
    context, outer = contextvars.copy_context(), _stop.get()  # The copy carries `np.errstate` over.

    def stop() -> None:
        outer()
        if is_abandoned():
            raise error

    context.run(_stop.set, stop)
    return functools.partial(context.run, function)


def stop_if_abandoned() -> None:
    """A loop on another thread calls this, since Ctrl-C reaches only the main one."""
    _stop.get()()
