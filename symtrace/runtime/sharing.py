"""Shares work that gives up the GIL among Python's threads."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from symtrace.runtime.forks import Forks, stoppable
from symtrace.runtime.outcomes import Rejected


def share(work: Callable[[int, int], object], start: int, stop: int, size: int, threads: int) -> None:
    """Call `work(first, last)` for the ranges of this `size` that make up `start` to `stop`.

    Raises the error of the earliest range that has one. Later ranges may have begun, and are cut short.
    """
    pieces = range(start, stop, size)
    unclaimed, errors = list(reversed(pieces)), dict[int, BaseException]()

    def run(piece: int) -> None:
        ends = piece, min(piece + size, stop)
        try:
            stoppable(partial(work, *ends), lambda: min([piece, *errors]) < piece, RuntimeError)()
        except (Exception, Rejected) as error:
            errors[piece] = error

    def serve() -> None:
        with suppress(IndexError):
            while not errors:
                run(unclaimed.pop())

    try:
        with Forks() as forks, forks:
            for _ in range(min(threads, len(pieces)) - 1):
                forks.start(serve)
            try:
                serve()
            finally:
                unclaimed.clear()
        if errors:
            raise errors[min(errors)]
    finally:
        errors.clear()  # Their tracebacks lead back here.
