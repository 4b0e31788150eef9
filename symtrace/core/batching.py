"""The table of batching rules, and the builder through which one does a call for all items at once."""

from collections.abc import Callable
from typing import Any

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.table import Rule, family_of, name_of
from symtrace.ir.details import NO_DETAILS, Details
from symtrace.ir.op import Op, writer_of
from symtrace.ir.program import Value
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves, map_leaves

_RULES: dict[str, Callable[..., Any]] = {}


def batches(*functions: Any) -> Callable[[Rule], Rule]:
    """Says how these functions, or ops by name, take a batch.

    A rule gets a `Batcher` and NumPy's arguments for one item, and gives the results with the batch as their
    first axis. An op that writes is seen in its pure form. After NoRule, the decomposition is tried.
    """

    def register(rule: Rule) -> Rule:
        _RULES.update({item if isinstance(item, str) else name_of(item): rule for item in functions})
        return rule

    return register


def batching_of(op: Op) -> Callable[..., Any] | None:
    op = writer_of(op) or op
    return _RULES.get("ufunc" if op.ufunc is not None and op.ufunc.signature is None else family_of(op))


class Batcher(Builder):
    """`batches` has, for each Value that differs from item to item, the array of all `count` of them."""

    count: Any
    batches: dict[Value, Array]

    def differs(self, operand: Any) -> bool:
        return any(type(leaf) is Value and leaf in self.batches for leaf in leaves(self.operands(operand)))

    def of(self, operand: Any, dtype: Any = None) -> Array:
        """The batch of an operand, which repeats it if it does not differ."""
        if not self.differs(operand):
            x = self.array(operand, dtype)
            return x.expand(0).broadcast_to((self.count, *x.shape))
        if isinstance(operand, Array):
            batch = self.batches[operand._value].known_as((self.count, *operand.shape))
            return batch.astype(operand.dtype if dtype is None else dtype)  # A scalar's byte order is native.
        dtype = spec_of(operand).dtype if dtype is None else dtype
        return self.concatenate([self.of(item, dtype).expand(1) for item in operand], 1)

    def aligned(self, operand: Any, rank: int) -> Any:
        """As it broadcasts against a batch of arrays of this rank."""
        if not self.differs(operand):
            return operand
        if (x := self.of(operand)).ndim > rank + 1:
            raise NoRule
        return x.expand(*range(1, rank + 2 - x.ndim))

    def aligned_axes(self, operand: Any, stretched: Any, rank: int) -> Any:
        """Which axes of `aligned(operand, rank)` broadcast, given those of the operand."""
        if stretched is None or not self.differs(operand):
            return stretched
        return (False, *[True] * (rank - len(stretched)), *stretched)

    def again(self, *args: Any, details: Details = NO_DETAILS, **kwargs: Any) -> Any:
        """The call's own op on other arguments, which add the batch's axis to each of its results."""

        def batched(result: Any) -> Array:
            if type(result) is not Value:
                raise NoRule
            array = self.new(Spec.of((self.count, *self.held(result).shape), result.dtype))
            array._value.read_only = result.read_only
            return array

        call, results = self.call, map_leaves(batched, self.call.results)
        if call.sizes or call.guard:
            raise NoRule
        self.append(
            call.op, args, results, kwargs, aliasing=call.aliasing, raises=call.raises, details=details
        )
        return results
