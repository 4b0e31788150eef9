"""A trace that leaves nothing behind, however it ends."""

import contextvars
import sys
from collections.abc import Collection, Sequence
from typing import Any

from symtrace.capture.evaluator import ProgramFailed
from symtrace.capture.trace import Capture
from symtrace.capture.tracebacks import chain_of, forget_own_locals, is_interrupt
from symtrace.ir.program import Program


class IsolatedCapture(Capture):
    def run(self, values: Sequence[Any], pinned: Collection[str], verify: bool = True) -> Program:
        """Ctrl-C can skip a `finally`, so whatever the trace sets lives in a context of its own."""
        callers_own = sys.exception()
        try:
            return contextvars.copy_context().run(super().run, values, pinned, verify)
        except BaseException as error:
            self.stack.give_back()
            if hasattr(self.state, "watch"):  # which it lacks between two passes
                self.state.watch.stop()
            if isinstance(error.__context__, ProgramFailed):  # which holds the error in turn
                error.__context__ = None
            forget_own_locals(chain_of(error, callers_own))
            # An interrupt may have led to another error as the trace unwound.
            for interrupt in filter(is_interrupt, chain_of(error, callers_own)[1:]):
                raise interrupt from None
            raise

    def release(self) -> None:
        """An error's traceback leads to the callers' frames, and so to the arguments."""
        super().release()
        self.refusal = self.budget.error = self.env.veto = self.env.unanswered = None
