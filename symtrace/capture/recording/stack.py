"""Makes room on Python's stack. A traced call takes about ten frames where the plain call takes one."""

import sys

from symtrace.threads.locks import new_lock

_LOAN = 500  # added to the recursion limit at a time
_MOST_PER_LEVEL = 40  # so that recursion which passes through no call, as a generator's, still ends
_HEADROOM = 150  # frames for the work between two calls

_lock = new_lock()


class Stack:
    """Raises the recursion limit only while a trace is deep enough to need it."""

    _lent = 0  # to all traces, each of which may end at any moment

    def __init__(self) -> None:
        self._borrowed = 0

    def make_room(self, level: int) -> None:
        """`level` counts the calls and regions that are open."""
        own_limit = sys.getrecursionlimit() - Stack._lent + self._borrowed
        try:
            # Python 3.11 counts compiled calls toward the limit too, so half is left for those.
            sys._getframe(max(own_limit // 2 - _HEADROOM, 0))
        except ValueError:
            return
        if self._borrowed <= level * _MOST_PER_LEVEL:
            self.borrow(_LOAN)

    def give_back(self) -> None:
        if self._borrowed:
            self.borrow(-self._borrowed)

    def borrow(self, frames: int) -> None:
        with _lock:
            limit = sys.getrecursionlimit() + frames
            self._borrowed += frames
            Stack._lent += frames
            if limit >= _HEADROOM:  # unless another thread has set a low one meanwhile
                sys.setrecursionlimit(limit)
