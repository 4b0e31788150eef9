"""Where the lanes of a vector lie in memory. No load or store touches a lane that its mask leaves out."""

from typing import NamedTuple

from symtrace.backends.native.llvm.builder import I8, Type, Value
from symtrace.backends.native.llvm.host import host


def has_masked_loads(element: Type) -> bool:
    """Elsewhere LLVM would branch on each lane."""
    return host().has("avx512bw") or (host().has("avx2") and element.bits >= 32)


class Place(NamedTuple):
    """Lane `k` is at `pointer + k * step + offsets[k]`. `items` is the step in elements, if it is known."""

    pointer: Value
    step: Value
    offsets: Value | None
    items: float | None

    def lane(self, lane: Value | int) -> Value:
        pointer = self.pointer.offset(self.step * lane)
        return pointer if self.offsets is None else pointer.offset(self.offsets.extract(lane))

    def load(self, type: Type, mask: Value | None = None) -> Value:
        builder = self.pointer.builder
        if mask is not None and self.items == 1 and has_masked_loads(type):
            return builder.masked_load(type, self.pointer, mask)
        if mask is None and self.items == 1:
            return builder.load(type, self.pointer)
        if mask is None and self.items == -1:
            return builder.load(type, self.lane(type.lanes - 1)).shuffle(range(type.lanes)[::-1])
        if mask is None and self.items in (2, 3, 4):
            return self._load_spaced(type, int(self.items))
        return builder.pack([builder.load(type.scalar, lane) for lane in self._lanes(type, mask)])

    def _load_spaced(self, type: Type, step: int) -> Value:
        """Every `step`th element, from two loads that reach from the first to the last and no further."""
        builder, half = self.pointer.builder, type.with_lanes(type.lanes * step // 2)
        low = builder.load(half, self.pointer)
        high = builder.load(half, self.pointer.offset(half.lanes - (step - 1), type.scalar))
        picks = range(0, type.lanes * step, step)
        return low.shuffle([pick if pick < half.lanes else pick + step - 1 for pick in picks], high)

    def store(self, value: Value, mask: Value | None = None) -> None:
        builder, is_whole = value.builder, value.type.lanes == 1 or self.items == 1

        def lane_by_lane() -> None:
            for lane, pointer in enumerate(self._lanes(value.type, mask)):
                builder.store(value.extract(lane), pointer)

        if mask is None:
            return builder.store(value, self.pointer) if is_whole else lane_by_lane()
        if value.type.lanes == 1 or (is_whole and host().has("avx512bw")):
            return builder.masked_store(value, self.pointer, mask)
        with builder.when(mask.any()):
            if is_whole:
                builder.if_else(mask.all(), lambda: builder.store(value, self.pointer), lane_by_lane)
            else:
                lane_by_lane()

    def _lanes(self, type: Type, mask: Value | None) -> list[Value]:
        """A branch for each lane would be mispredicted, so the lanes that are off get a spare place."""
        pointers = list(map(self.lane, range(type.lanes)))
        if mask is None:
            return pointers
        spare, chosen = mask.builder.alloca(type.scalar), mask.convert(I8)
        return [chosen.extract(lane).ne(0).select(pointer, spare) for lane, pointer in enumerate(pointers)]
