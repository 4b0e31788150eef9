"""A call on a thread of its own.

`threading.Thread` and `Future` take locks in Python code, so that Ctrl-C can leave them held for ever.
"""

import _thread
import sys
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.05  # not every system, and not `interrupt_main`, wakes a thread that waits
_LOOKS_BEFORE_TAKING_OVER = 40  # with no memory left, a thread can die before its first line


class Task(Generic[T]):
    _value: T

    def __init__(self, function: Callable[[], T]) -> None:
        self._unclaimed = [function]  # whoever takes it out ends the task
        self._is_done = False
        self._running = _thread.allocate_lock()
        self._running.acquire()
        self.error: BaseException | None = None

    def start(self) -> None:
        """Runs it here if there is no thread to be had, as while the interpreter exits."""
        if sys.is_finalizing():
            return self._run_here()
        try:
            _thread.start_new_thread(self._run, ())
        except (RuntimeError, MemoryError):
            self._run_here()

    def _run_here(self) -> None:
        self._run()
        if isinstance(self.error, KeyboardInterrupt):
            raise self.error

    def _run(self) -> None:
        try:
            function = self._unclaimed.pop()
        except IndexError:
            return
        try:
            self._value = function()
        except BaseException as error:
            self.error = error
        finally:
            del function  # once the task is done, this thread holds none of its operands
            self._is_done = True
            self._running.release()

    def cancel(self) -> None:
        """Ends it with a KeyboardInterrupt, unless it has begun."""
        try:
            self._unclaimed.pop()
        except IndexError:
            return
        self.error, self._is_done = KeyboardInterrupt(), True

    def wait(self) -> None:
        looks = 0
        while not self._is_done:
            if self._running.acquire(timeout=_SECONDS_BETWEEN_LOOKS):
                self._running.release()
            elif (looks := looks + 1) == _LOOKS_BEFORE_TAKING_OVER:
                self._run_here()

    def result(self) -> T:
        self.wait()
        if self.error is not None:
            raise self.error
        return self._value
