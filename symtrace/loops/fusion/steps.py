"""The steps of a plan. Each array and view is made just before its first use."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from symtrace.ir.program import Node, Value
from symtrace.loops.fusion.merging import Merged, Nest, kernels_of
from symtrace.loops.fusion.sharing import share
from symtrace.loops.ir.expressions import Array, Load, find
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.statements import Allocate, Call, CheckIndices, Step, ToScalar
from symtrace.loops.ir.storage import View, buffers
from symtrace.loops.ir.strides import Strides, is_always_c


class Sequencer:
    """`pending` are the nodes of views that have not been made, and `makers` those of all that is fused."""

    def __init__(
        self, views: Mapping[Value, View], pending: dict[Value, Node], makers: Mapping[Value, Node]
    ) -> None:
        self._views = views
        self._pending = pending
        self._makers = makers
        self._in_c_order: set[Array] = set()
        self._made: set[Array] = set()
        self._boxed: set[Value] = set()
        self._steps: list[Step] = []

    def steps(
        self, merged: Sequence[Merged], needed: set[Array], results: Iterable[Value], disposable: set[Value]
    ) -> list[Step]:
        kernels = kernels_of(merged, needed)
        launches = share(kernels)
        last_user = {buffer: item for item in merged for buffer in _buffers_used(item)}
        for item in merged:
            if isinstance(item, Call):
                for value in item.node.reads():
                    self._realise(value)
                self._steps.append(item.node)
                self._made.update(self._views[v].array for v in item.node.defines() if v in self._views)
            elif isinstance(item, CheckIndices):
                self._steps.append(item)
            elif item in launches:
                arrays = launches[item].arrays
                donors = [
                    array
                    for array in arrays
                    if array.label.value in disposable
                    and not self._is_missing(array)
                    and all(last_user[buffer] is item for buffer in buffers(array))
                ]
                for array in filter(self._is_missing, arrays):
                    self._allocate(array, _take_donor(array, item, kernels[item], donors))
                self._steps.append(launches[item])
        for value in results:
            self._realise(value)
        return self._steps

    def _is_missing(self, array: Array) -> bool:
        return array.label.fresh and array not in self._made

    def _allocate(self, array: Array, donor: Array | None = None) -> None:
        value, strides = array.label.value, None
        if value is not None and value.scalar:
            self._boxed.add(value)
        elif value is not None and not is_always_c(self._makers[value]):
            strides = Strides(array, self._views, self._makers, lambda other: not self._is_missing(other))
        doubtful = [source for source in strides.sources if len(source.shape) > 1] if strides else []
        doubtful = [source for source in doubtful if source not in self._in_c_order]
        if not doubtful and (strides is None or strides.keeps_c_order):
            strides = None
            self._in_c_order.add(array)
        if donor is not None and donor not in self._in_c_order:
            doubtful.append(donor)
        self._made.add(array)
        self._steps.append(Allocate(array, strides, donor, tuple(dict.fromkeys(doubtful))))

    def _realise(self, value: Value) -> None:
        """Put `value` in its local, as the object that NumPy would have made."""
        chain: list[Node] = []
        while value in self._pending:
            chain.append(self._pending.pop(value))
            value = chain[-1].args[0]
        view = self._views.get(value)
        if view is not None and self._is_missing(view.array):
            self._allocate(view.array)
        if value in self._boxed:
            self._boxed.remove(value)
            self._steps.append(ToScalar(value))
        for node in reversed(chain):
            for operand in node.reads()[1:]:  # a bound that repeats an earlier one is a view too
                self._realise(operand)
            self._steps.append(node)


def _take_donor(array: Array, nest: Nest, kernel: Kernel, donors: list[Array]) -> Array | None:
    """One that is read in step with the writes to `array`."""
    for target in (s.target for s in nest.statements if s.defines and s.target.array is array):
        for donor in donors:
            if _can_overwrite(donor, target, kernel):
                donors.remove(donor)
                return donor
    return None


def _buffers_used(item: Merged) -> list[Hashable]:
    if isinstance(item, Call):
        return [buffer for value in item.node.reads() for buffer in value.buffers]
    return [buffer for array in item.arrays for buffer in buffers(array)] if isinstance(item, Nest) else []


def _can_overwrite(donor: Array, target: Load, kernel: Kernel) -> bool:
    """Whether each element of `donor` has been read by the time that it is written as `target`'s."""
    if (donor.dtype, donor.shape) != (target.dtype, target.array.shape) or donor in kernel.written:
        return False
    overwritten = False
    for stage in kernel.stages:
        stores = [store.target for store in stage.stores if store.target.array is target.array]
        if any(store is not target for store in stores):
            return False
        for load in find(Load, stage.roots):
            if buffers(load.array).isdisjoint(buffers(donor)):
                continue
            if load.array is not donor or overwritten:
                return False
            # An earlier stage may read anywhere in its own row.
            pairs = zip(load.index, target.index, strict=True)
            if any(read is not written and (stores or written in kernel.outer) for read, written in pairs):
                return False
        overwritten |= bool(stores)
    return True
