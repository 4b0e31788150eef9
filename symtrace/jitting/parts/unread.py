"""Traces a part, and finds what its unread variables keep alive. Its graph carries none through a region."""

import types
from collections.abc import Iterator, Sequence
from typing import Any

from symtrace.capture.recording.plan import Plan
from symtrace.capture.state.export import parts_of
from symtrace.capture.state.forms import Choice, decided
from symtrace.core.operands import ArrayProxy
from symtrace.ir.program import buffers_of
from symtrace.ir.trees import leaves
from symtrace.jitting.finalizers import ForwardCapture, has_finalizer, refusal_for


class _Dropped:
    def __repr__(self) -> str:
        return "<not kept by st.jit, since nothing reads it>"


DROPPED = _Dropped()


class PartCapture(ForwardCapture):
    """The result ends with a placeholder for each of the `unread`, or None if the variable is to stay."""

    has_local_arguments = True
    unread: Sequence[str] = ()

    def _begin_pass(self, plan: Plan) -> None:
        super()._begin_pass(plan)
        self._latest: dict[str, Any] = {}
        self._uncertain: list[tuple[str, Any]] = []  # the values that a variable has on only some ways

    def release(self) -> None:
        super().release()
        self._latest, self._uncertain = {}, []

    def store_unread(self, name: str, value: Any) -> None:
        if self.env.region_depth or type(value) is Choice:
            self._uncertain += [(name, value), (name, self._latest.get(name))]
            self._latest |= {name: None} if name in self._latest else {}
        else:
            self._latest[name] = value

    def _export_result(self, returned: Any) -> Any:
        if not self.unread:
            return super()._export_result(returned)
        result = super()._export_result(decided(returned))
        for name, value in self._uncertain:
            if any(map(has_finalizer, self._real_objects_in(value))):
                self.culprit = len(result) + self.unread.index(name)
                raise refusal_for(name)
        given = set(buffers_of(*self.inputs, *leaves(result)))
        kept = {name: self._placeholder(value, given) for name, value in self._latest.items()}
        return (*result, *map(kept.get, self.unread))

    def _placeholder(self, value: Any, given: set[Any]) -> Any:
        """It holds the objects from outside, and the arrays in the buffers that the host is `given`."""
        found = [
            part._value if isinstance(part, ArrayProxy) else self.state.outside[id(part)].path
            for part in self._held_by(value)
            if not (isinstance(part, ArrayProxy) and given.isdisjoint(part._value.buffers))
        ]
        return (DROPPED, *found) if found else DROPPED

    def _real_objects_in(self, value: Any) -> Iterator[Any]:
        for part in self._held_by(value):
            if isinstance(part, ArrayProxy):
                inputs = (one for one in self.inputs if one.buffers[0] in part._value.buffers)
                yield from map(self.evaluator.examples.get, inputs)
            else:
                yield self.state.outside[id(part)].original

    def _held_by(self, value: Any) -> Iterator[Any]:
        """The arrays in it, and the objects from outside."""
        seen, pending = set(), [value]
        while pending:
            if id(part := pending.pop()) not in seen:
                seen.add(id(part))
                is_array = isinstance(part, ArrayProxy) and not part._value.scalar
                if is_array or id(part) in self.state.outside:
                    yield part
                elif type(part) is Choice:
                    pending += [option for _, option in part.options]
                else:
                    pending += (
                        [part.__self__] if type(part) is types.MethodType else parts_of(self.state, part)
                    )
