"""Runs the functions that a replay forks."""

import contextvars
import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from symtrace.runtime.outcomes import Rejected
from symtrace.threads.tasks import Task

_parent: contextvars.ContextVar["Forks | None"] = contextvars.ContextVar("symtrace_forks", default=None)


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
        context = contextvars.copy_context()  # which carries `np.errstate` over
        context.run(_parent.set, self)
        task = Task(functools.partial(context.run, function))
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


def stop_if_abandoned() -> None:
    """A loop in a forked function calls this, since Ctrl-C reaches only the main thread."""
    if (forks := _parent.get()) is not None and forks.is_abandoned:
        raise KeyboardInterrupt
