"""Branches and loops, as basic blocks and the phi nodes that join them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

from symtrace.backends.native.llvm.types import I1, I64, VOID, Type
from symtrace.backends.native.llvm.values import Operand, Value

Results = Sequence[Value] | None
"""What the body of a branch or loop returns; None stands for no values."""

_TIGHT_LOOP = 40
"""Instructions in a loop whose address arithmetic is worth optimising."""


class ControlFlow(ABC):
    """The blocks of one function. A value made inside a body may be used outside only by returning it."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._block = "entry"
        self._name_count = 0
        self._shared: dict[Hashable, Sequence[Value]] = {}

    @abstractmethod
    def emit(self, type: Type, instruction: str) -> Value: ...

    @abstractmethod
    def coerce(self, operand: Operand, type: Type) -> Value: ...

    def shared(self, key: Hashable, compute: Callable[[], Sequence[Value]]) -> Sequence[Value]:
        """The values of a pure computation, reused if this body or one around it has made them already.

        Code generation merges repeated work only within a block; this reaches across branches.
        """
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    @contextmanager
    def when(self, condition: Value, *, likely: bool | None = None) -> Iterator[None]:
        """`with b.when(condition):` is an `if` with no else and no results."""
        then, end = self._fresh("then"), self._fresh("end")
        self._branch(condition, then, end, likely)
        with self._body(then):
            yield
        self._jump(end)
        self._start(end)

    def side_exit(self, leave: Callable[[], None]) -> Callable[[Value], None]:
        """A function that emits "if this unlikely condition holds, `leave()`", which must return.

        All its uses share one copy of that code, which may use only values that exist by now.
        """
        label, emitted = self._fresh("exit"), False

        def leave_if(condition: Value) -> None:
            nonlocal emitted
            onwards = self._fresh("on")
            self._branch(condition, label, onwards, likely=False)
            if not emitted:
                emitted = True
                with self._body(label):
                    leave()
                self.emit(VOID, "unreachable")
            self._start(onwards)

        return leave_if

    @contextmanager
    def breakable(self) -> Iterator[Callable[[Value], None]]:
        """Gives a function that emits "if this unlikely condition holds, jump to the end of the block"."""
        inside, end = self._fresh("block"), self._fresh("end")

        def break_if(condition: Value) -> None:
            self._branch(condition, end, onwards := self._fresh("on"), likely=False)
            self._start(onwards)

        self._jump(inside)
        with self._body(inside):
            yield break_if
        self._jump(end)
        self._start(end)

    def if_else(
        self,
        condition: Value,
        if_true: Callable[[], Results],
        if_false: Callable[[], Results],
        *,
        likely: bool | None = None,
    ) -> list[Value]:
        """The results of whichever body ran. `likely=False` moves `if_true` off the hot path."""
        then, otherwise, end = self._fresh("then"), self._fresh("else"), self._fresh("end")
        self._branch(condition, then, otherwise, likely)
        arms = []
        for label, body in ((then, if_true), (otherwise, if_false)):
            with self._body(label):
                arms.append((body() or (), self._block))
            self._jump(end)
        self._start(end)
        (true_values, true_block), (false_values, false_block) = arms
        return [
            self.emit(first.type, _phi(first, true_block, second, false_block))
            for first, second in zip(true_values, false_values, strict=True)
        ]

    def while_loop(
        self, condition: Callable[..., Value], body: Callable[..., Results], carried: Sequence[Value] = ()
    ) -> list[Value]:
        """`while condition(*carried): carried = body(*carried)`. Returns the final `carried`."""
        with self._iterating(condition, carried) as values:
            current = values.copy()
            values[:] = body(*current) or ()
        return current

    @contextmanager
    def _iterating(self, condition: Callable[..., Value], carried: Sequence[Value]) -> Iterator[list[Value]]:
        """Gives what an iteration starts with, for the body to replace by what the next one does."""
        head, inside, end = self._fresh("while"), self._fresh("do"), self._fresh("end")
        before = self._block
        self._jump(head)
        self._start(head)
        first_phi = len(self._lines)
        current = [self.emit(value.type, "phi") for value in carried]
        self._branch(condition(*current), inside, end)
        with self._body(inside):
            yield (updated := current.copy())
        for line, (phi, initial, following) in enumerate(zip(current, carried, updated, strict=True)):
            self._lines[first_phi + line] = f"  {phi.text} = {_phi(initial, before, following, self._block)}"
        self._jump(head)
        self._start(end)

    def for_range(
        self,
        start: Value | int,
        stop: Value | int,
        step: Value | int,
        body: Callable[..., Results],
        carried: Sequence[Value] = (),
        *,
        hot: bool = True,
    ) -> list[Value]:
        """`for i in range(start, stop, step): carried = body(i, *carried)`, with an `i64` index.

        The step must be positive. Returns the final `carried`.
        """

        def iteration(index: Value, *values: Value) -> list[Value]:
            first_line = len(self._lines)
            updated = body(index, *values) or ()
            if hot and len(self._lines) - first_line <= _TIGHT_LOOP:
                return [index + step, *updated]
            # The bound hides the index from LLVM's strength reduction, a quarter of its time on a kernel.
            return [(index + step).intrinsic("smin", stop), *updated]

        return self.while_loop(
            lambda index, *_: index < stop, iteration, [self.coerce(start, I64), *carried]
        )[1:]

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """`with b.loop(0, n) as i:` is `for_range` with nothing carried."""
        with self._iterating(lambda index: index < stop, [self.coerce(start, I64)]) as carried:
            yield carried[0]
            carried[0] += step

    def _fresh(self, prefix: str) -> str:
        self._name_count += 1
        return f"{prefix}{self._name_count}"

    @contextmanager
    def _body(self, label: str) -> Iterator[None]:
        """Start code that may be skipped, so that nothing after it can share its values."""
        outer = self._shared.copy()
        self._start(label)
        yield
        self._shared = outer

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    def _jump(self, label: str) -> None:
        self.emit(VOID, f"br label %{label}")

    def _branch(self, condition: Value, if_true: str, if_false: str, likely: bool | None = None) -> None:
        weights = ""
        if likely is not None:
            taken, skipped = (2000, 1) if likely else (1, 2000)
            weights = f', !prof !{{!"branch_weights", i32 {taken}, i32 {skipped}}}'
        self.emit(VOID, f"br {self.coerce(condition, I1)}, label %{if_true}, label %{if_false}{weights}")


def _phi(first: Value, first_block: str, second: Value, second_block: str) -> str:
    if first.type != second.type:
        raise TypeError(f"{first} and {second} meet after a branch or loop, but differ in type")
    return f"phi {first.type} [{first.text}, %{first_block}], [{second.text}, %{second_block}]"
