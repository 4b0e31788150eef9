"""The record that describes one operation. `core/table.py` holds the table of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache
from typing import Any

from symtrace.ir.details import NO_DETAILS, Details
from symtrace.ir.trees import map_leaves


class Aliasing(Enum):
    """Where an operation's results live."""

    FRESH = "in new memory, each in its own"
    VIEW = "in the first operand's memory"
    MAYBE = "in the first operand's memory or in new memory, depending on its layout"
    UNKNOWN = "in new memory or in any operand's, and perhaps read-only"


class Raises(Enum):
    """Whether a node can raise once the guards have passed. Floating-point errors aside."""

    NEVER = "never"
    BY_SCALARS = "only through its Python scalars: arithmetic on them, or an int too large for a dtype"
    BY_DATA = "for any reason"


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """One operation. A node means `reference(*node.args, **node.kwargs)`.

    `infer` takes the same arguments, with proxies for arrays and Syms for numbers. It returns
    Specs in the structure of the result, or a `Prediction` to say more; it raises `NoRule` when only
    running the operation can tell. An operation writes to its `out=`, and to what `writes` returns.
    """

    name: str
    reference: Callable[..., Any]
    infer: Callable[..., Any] | None = None
    aliasing: Aliasing = Aliasing.FRESH
    raises: Raises = Raises.BY_DATA
    writes: Callable[..., list[Any]] | None = None
    parameters: tuple[str, ...] = ()  # positional names, where `out` may be among them
    template: str | None = None  # shorter Python for the call, with a `{}` for each argument
    ufunc: Any = None  # the ufunc that this applies, for operators too
    # From the operands' ranks, how many last axes of the result `out=` must have. It broadcasts the others.
    core_axes: Callable[..., int] | None = None
    sees_layout: bool = False  # the result's values may depend on an operand's strides
    effect: bool = False  # changes or reads something outside the graph, so it keeps its place
    keeps: bool = False  # its operands may outlive the replay, as an effect's and a custom op's do
    observes: bool = False  # an effect that only reads
    undo: Callable[..., Callable[[], None]] | None = None  # called before; its result takes the effect back
    defer: Callable[..., Callable[[], None]] | None = None  # called instead; its result has the effect
    repeats: bool = False  # a loop, which runs its last region any number of times
    draws: bool = False  # takes numbers from a random generator, or makes one
    on_text: bool = False  # makes or compares strings
    custom: bool = False  # a user's own function, which tracing runs only if it must
    vjp: "Op | None" = None  # of a custom op: from the cotangent, the result and the arguments, theirs
    variant: str = ""  # tells apart two spellings of one operation, such as `x.copy()` and `np.copy(x)`

    def __repr__(self) -> str:
        return f"Op({self.name})"


@dataclass(slots=True)
class Prediction:
    """An output rule's answer, where it knows more about this call than the Op's defaults say."""

    results: Any
    aliasing: Aliasing | None = None
    raises: Raises | None = None
    read_only: bool = False
    details: Details = NO_DETAILS  # copied to the node

    def __post_init__(self) -> None:
        if isinstance(self.details, dict):  # from a custom op's rule in a pickle of format 1
            self.details = Details(**self.details)


_WRITERS: dict[Op, Op] = {}


@cache
def pure_form_of(op: Op) -> Op:
    """Takes the same arguments, `out=` included, and changes none. Returns what `op` would leave in them.

    That is one array, or a tuple for a tuple in `out=`. Without `out=`, it is the first argument's.
    """

    def reference(*args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            changed = map_leaves(lambda out: out.copy(), kwargs["out"])
            op.reference(*args, **{**kwargs, "out": changed})
        else:
            op.reference(changed := args[0].copy(), *args[1:], **kwargs)
        return changed

    twin = replace(op, name=f"pure.{op.name}", reference=reference, infer=None, writes=None)
    twin = replace(twin, template=None, ufunc=None, aliasing=Aliasing.FRESH)
    _WRITERS[twin] = op
    return twin


def writer_of(op: Op) -> Op | None:
    """The op that this is the pure form of."""
    return _WRITERS.get(op)
