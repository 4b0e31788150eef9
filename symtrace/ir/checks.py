"""The conditions of guards that are not arithmetic: types, identities, structure and memory."""

import copyreg
import enum
import functools
import itertools
import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace.classes import is_builtin, is_standard
from symtrace.cpython import module_of
from symtrace.ir.paths import Path, Refer
from symtrace.ir.spec import is_ordinary
from symtrace.libraries import byte_span
from symtrace.symbolic.operations import same_bits

# These name no path. Once one fails, following a path could run the user's code.
OF_CLASSES = (
    "gains_no_member",
    "gains_no_descriptor",
    "gains_no_reducer",
    "keeps_its_bases",
    "stays_unregistered",
)


@dataclass(slots=True, unsafe_hash=True)  # Not frozen, as a Guard is not.
class Check:
    """`template` is Python with a `{}` field for each operand: a Path, a tuple of them, or a constant.

    From the paths among them, `shows` gives those whose values explain a failure. A check made in the
    middle of the graph has no template. `kind` is the name of the function here that made it.
    """

    text: str
    template: str = ""
    operands: tuple[Any, ...] = ()
    shows: Callable[..., Sequence[Path]] = lambda *_: ()
    kind: str = ""

    def code(self, load: Callable[[Path], str], refer: Refer) -> str:
        def operand(value: Any) -> str:
            if isinstance(value, _Paths):
                return f"({''.join(load(path) + ', ' for path in value)})"
            return load(value) if isinstance(value, Path) else refer(value)

        return self.template.format(*map(operand, self.operands))

    def holds(self) -> bool:
        """The answer now, for a check that names no path."""
        return bool(_compiled(self.template, len(self.operands))(*self.operands))

    def paths(self) -> list[Path]:
        """Those that it reads. The first is its subject."""
        groups = [operand if isinstance(operand, _Paths) else [operand] for operand in self.operands]
        return [path for group in groups for path in group if isinstance(path, Path)]

    def __str__(self) -> str:
        return self.text


@functools.cache
def _compiled(template: str, count: int) -> Any:
    names = [f"operand{place}" for place in range(count)]
    return eval(f"lambda {', '.join(names)}: {template.format(*names)}", {})


class _Paths(tuple[Path, ...]):
    """Tells a tuple of paths from a constant tuple."""


def name_of(value: Any) -> str:
    """A short name for a class, function or constant."""
    if issubclass(type(value), types.ModuleType):  # whose `__getattr__` must not run
        return str(vars(value).get("__name__"))
    if issubclass(type(value), enum.Enum):  # nor its `__repr__`
        return f"{type(value).__name__}.{value._name_}"
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    text = name.rpartition("<locals>.")[2] if isinstance(name, str) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _themselves(*paths: Path) -> Sequence[Path]:
    return paths


def _results_of(*readers: Callable[[Any], Any]) -> Callable[[Path], Sequence[Path]]:
    return lambda path: [path.call(reader) for reader in readers]


_TYPE, _LENGTH = _results_of(type), _results_of(len)
_TYPE_AND_LENGTH, _TYPE_AND_KEYS = _results_of(type, len), _results_of(type, list)


def _description(path: Path) -> Sequence[Path]:
    return [path.call(describe_array, path.label)]


def _shape(path: Path) -> Sequence[Path]:
    return [path.attribute("shape")]


def _flag(path: Path) -> Sequence[Path]:
    return [path.attribute("flags").attribute("writeable")]


def type_is(path: Path, kind: type) -> Check:
    return Check(f"type({path}) is {name_of(kind)}", "type({}) is {}", (path, kind), _TYPE, "type_is")


_dtype_text = functools.lru_cache(maxsize=64)(str)  # NumPy takes microseconds over it
# With `same_dtype` written out.
_ARRAY_IS = (
    "type({0}) is {1} and ({0}.dtype is {2} or {0}.dtype == {2}"
    " and {0}.dtype.char == {2}.char and {0}.dtype.metadata == {2}.metadata) and {0}.ndim == {3}"
)


def same_dtype(a: np.dtype[Any], b: np.dtype[Any]) -> bool:
    """`==`, and also the same scalar type and metadata."""
    return a is b or (a == b and a.char == b.char and a.metadata == b.metadata)


def _dtype_name(dtype: Any) -> str:
    """Tells apart those that are equal but not the same."""
    if not isinstance(dtype, np.dtype):
        return str(dtype)
    if is_ordinary(dtype):
        return _dtype_text(dtype)
    return dtype.type.__name__ + ("" if dtype.metadata is None else " with metadata")


def array_is(path: Path, kind: type, dtype: np.dtype[Any], rank: int) -> Check:
    text = f"{path.label}.dtype == {_dtype_name(dtype)!r} and {path.label}.ndim == {rank}"
    return Check(text, _ARRAY_IS, (path, kind, dtype, rank), _description, "array_is")


def shape_is(path: Path, shape: tuple[int, ...]) -> Check:
    return Check(f"{path.label}.shape == {shape}", "{}.shape == {}", (path, shape), _shape, "shape_is")


def is_object(path: Path, value: Any, text: str | None = None) -> Check:
    """`value` is a constant, or the path to another object."""
    return Check(text or f"{path} is {name_of(value)}", "{} is {}", (path, value), _themselves, "is_object")


def is_not_object(path: Path, other: Path) -> Check:
    return Check(f"{path} is not {other}", "{} is not {}", (path, other), kind="is_not_object")


def equals(path: Path, value: Any) -> Check:
    """The same type and value, floats by their bits. Likewise in containers, but a NaN there by identity."""
    # A float is written as a literal, and Python warns of `is` with one.
    template = "{2}({0}, {1})" if type(value) is float else "{0} is {1} or {2}({0}, {1})"
    if type(value) in (int, str) or (type(value) is float and value and value == value):
        template = "type({0}) is {3} and {0} == {1}"
    operands = path, value, same_constant, type(value)
    return Check(f"{path} == {name_of(value)}", template, operands, _themselves, "equals")


def sequence_is(path: Path, kind: type, length: int) -> Check:
    text = f"type({path}) is {name_of(kind)} and len({path}) == {length}"
    template = "type({0}) is {1} and len({0}) == {2}"
    return Check(text, template, (path, kind, length), _TYPE_AND_LENGTH, "sequence_is")


def keys_are(path: Path, kind: type, keys: list[Any]) -> Check:
    text = f"list({path.label}) == {name_of(list(map(_without_repr, keys[:30])))}"
    template = "type({0}) is {1} and {3}(list({0}), {2})"
    return Check(text, template, (path, kind, keys, same_constant), _TYPE_AND_KEYS, "keys_are")


def name_of_key(key: Any) -> str:
    return repr(_without_repr(key))


def _without_repr(key: Any) -> Any:
    """Naming a key must not run the user's code."""
    if type(key) is str:
        return key
    if type(key) is tuple:
        return tuple(map(_without_repr, key))
    if isinstance(key, enum.Enum):
        return _Description(name_of(key))
    is_plain = is_builtin(type(key)) or type(key).__module__ == "numpy"
    return key if is_plain else _Description(f"<{name_of(type(key))}>")


def gains_no_member(cls: type) -> Check:
    """What the trace did not find in a class, such as `__bool__` or an override, is still not there."""
    members = vars(cls)
    # A new name comes last, so the count and the last name settle it for a class that has not changed.
    operands = members, len(members), next(reversed(members)), member_names, member_names(members)
    template = "len({0}) == {1} and next(reversed({0})) == {2} or {3}({0}) == {4}"
    return Check(f"{cls.__name__} has the same members", template, operands, kind="gains_no_member")


def gains_no_descriptor(cls: type, name: str) -> Check:
    """A member keeps its type, or else is a plain value or absent."""
    template = "type({0}.__dict__.get({1})) is {2} or not {3}({0}.__dict__.get({1}))"
    operands = cls, name, type(vars(cls).get(name)), is_descriptor
    return Check(
        f"{cls.__name__}.{name} is no new descriptor", template, operands, kind="gains_no_descriptor"
    )


def gains_no_reducer(cls: type) -> Check:
    text = f"{cls.__name__} not in copyreg.dispatch_table"
    return Check(text, "not {}({})", (has_reducer, cls), kind="gains_no_reducer")


def keeps_its_bases(cls: type) -> Check:
    text = f"{cls.__name__}.__mro__ == ({', '.join(base.__name__ for base in cls.__mro__)})"
    return Check(text, "{}.__mro__ == {}", (cls, cls.__mro__), kind="keeps_its_bases")


def stays_unregistered(cls: type, abstract: type) -> Check:
    text = f"not issubclass({cls.__name__}, {abstract.__name__})"
    return Check(text, "not {}({}, {})", (issubclass, cls, abstract), kind="stays_unregistered")


def numbers_are(path: Path, kind: type) -> Check:
    return Check(
        f"type({path}) is list and all(type(item) is {kind.__name__} for item in {path})",
        "{2}({0}, {1})",
        (path, kind, holds_only),
        _themselves,
        kind="numbers_are",
    )


def items_are(path: Path, likes: tuple[Any, ...]) -> Check:
    """Each item is like one of `likes`. A size of `...` is that of the first item."""
    text = f"the items of {path} are {' or '.join(map(_like_text, likes)) or 'none'}"
    return Check(text, "{2}({0}, {1})", (path, likes, holds_like), _LENGTH, kind="items_are")


def _like_text(like: Any) -> str:
    if type(like) is not tuple:
        return name_of(like)
    if like[0] is np.ndarray:
        return f"{like[1]}[{', '.join('?' if n is None else '=' if n is ... else str(n) for n in like[2])}]"
    parts = like[1:] if like[0] is tuple else like[1]
    return f"{like[0].__name__}[{(', ' if like[0] is tuple else ' | ').join(map(_like_text, parts))}]"


def has_attribute(path: Path, name: str, present: bool) -> Check:
    text = f"{'' if present else 'not '}hasattr({path}, {name!r})"
    return Check(text, "{}({}, {}) is {}", (defines, path, name, present), kind="has_attribute")


def type_has(path: Path, name: str, present: bool) -> Check:
    text = f"{'' if present else 'not '}hasattr(type({path}), {name!r})"
    return Check(text, "hasattr(type({}), {}) is {}", (path, name, present), _TYPE, "type_has")


def lacks_own_attribute(path: Path, name: str) -> Check:
    return Check(
        f"{name!r} not in vars({path})", "{} not in {}.__dict__", (name, path), kind="lacks_own_attribute"
    )


def has_key(path: Path, key: Any) -> Check:
    return Check(f"{key!r} in {path}", "{} in {}", (key, path), kind="has_key")


def lacks_key(path: Path, key: Any) -> Check:
    return Check(f"{key!r} not in {path}", "{} not in {}", (key, path), kind="lacks_key")


def function_is(path: Path, function: Any) -> Check:
    """The same code in the same module. What it closes over has paths of its own."""
    template = "{0}.__code__ is {1} and {0}.__globals__ is {2} and type({0}) is {3}"
    operands = path, function.__code__, function.__globals__, type(function)
    return Check(f"{path}.__code__ is <the code traced>", template, operands, _themselves, "function_is")


def is_writable(path: Path) -> Check:
    return Check(f"{path}.flags.writeable", "{}.flags.writeable", (path,), _flag, "is_writable")


def share_no_memory(written: Sequence[Path], others: Sequence[Path]) -> Check:
    """No written array overlaps another written one, or any of the others."""
    text = f"no_overlap(written={name_of(list(written))}, read={name_of(list(others))})"
    return Check(text, "{}({}, {})", (no_overlap, _Paths(written), _Paths(others)), kind="share_no_memory")


def all_distinct(paths: Sequence[Path]) -> Check:
    return Check(
        f"distinct({name_of(list(paths))[1:].removesuffix(']')})",
        "{}({})",
        (distinct, _Paths(paths)),
        kind="all_distinct",
    )


# What the checks call at replay.


class _Description(str):
    __repr__ = str.__str__


def describe_array(value: Any) -> str:
    if isinstance(value, np.generic) or not hasattr(value, "dtype") or not hasattr(value, "shape"):
        unconverted = ", not an array" if isinstance(value, (list, tuple)) else ""
        return _Description(f"{name_of(value)}, of type {name_of(type(value))}{unconverted}")
    kind = "array" if type(value) is np.ndarray else name_of(type(value))
    shape = tuple(value.shape) if isinstance(value.shape, tuple) else value.shape
    return _Description(f"{kind} with dtype {_dtype_name(value.dtype)}, ndim {len(shape)} and shape {shape}")


def is_nan(value: Any) -> bool:
    return (type(value) in (float, complex) or issubclass(type(value), np.inexact)) and bool(value != value)


def _same_item(a: Any, b: Any) -> bool:
    return a is b or (same_constant(a, b) and not is_nan(a))


def same_constant(a: Any, b: Any) -> bool:
    kind = type(a)
    if kind is not type(b):
        return False
    if kind is float or kind is complex:
        return same_bits(a, b)
    if isinstance(a, (tuple, list)):
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(_same_item, a, b)))
    if isinstance(a, dict):
        return same_constant(list(a), list(b)) and same_constant(list(a.values()), list(b.values()))
    if kind is set or kind is frozenset:
        return same_constant(list(a), list(b))
    if kind is slice or kind is range:
        return same_constant((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    if isinstance(a, np.generic):
        return bool(a.dtype == b.dtype and (a.tobytes() == b.tobytes() or (a == b and a != 0)))
    if isinstance(a, np.dtype):
        return same_dtype(a, b) and repr(a) == repr(b)
    if a is b or not (is_standard(kind) or module_of(kind) in ("numpy", "typing_extensions")):
        return a is b  # a user's `__eq__` must not run
    return bool(a == b and repr(a) == repr(b))


def is_descriptor(member: Any) -> bool:
    return any(hasattr(type(member), name) for name in ("__get__", "__set__", "__delete__"))


def has_reducer(cls: type) -> bool:
    return cls in copyreg.dispatch_table


def member_names(members: Any) -> set[str]:
    """Leaving out what `copy`, `pickle` and `inspect` cache on a class."""
    caches = ("__slotnames__", "__annotations__", "__annotations_cache__", "__annotate_func__")
    return set(members).difference(caches)


def holds_only(items: Any, kind: type) -> bool:
    if type(items) is not list or set(map(type, items)) != {kind}:
        return False
    return kind is float or (min(items) >= -(2**63) and max(items) < 2**63)


def is_like(item: Any, like: Any) -> bool:
    """`like` is None, a class, `(np.ndarray, dtype, shape)`, `(tuple, *likes)` or `(list, likes, length)`.

    A size or length of None stands for any.
    """
    if type(like) is not tuple:
        return item is None if like is None else type(item) is like
    if type(item) is not like[0]:
        return False
    if like[0] is tuple:
        return len(item) == len(like) - 1 and all(map(is_like, item, like[1:]))
    if like[0] is list:
        return like[2] in (None, len(item)) and holds_like(item, like[1])
    sizes = zip(like[2], item.shape, strict=False)
    fits = item.shape == like[2] or (item.ndim == len(like[2]) and all(n in (None, m) for n, m in sizes))
    return fits and same_dtype(item.dtype, like[1])


def holds_like(items: Any, likes: tuple[Any, ...]) -> bool:
    if type(items) is not list:
        return False
    if tuple not in map(type, likes):
        return set(map(type, items)) <= {type(None) if like is None else like for like in likes}
    if len(likes) == 1 and likes[0][0] is np.ndarray and ... in (sizes := likes[0][2]):
        first = zip(sizes, items[0].shape, strict=True)
        likes = ((*likes[0][:2], tuple(own if n is ... else n for n, own in first)),)
    return all(any(is_like(item, like) for like in likes) for item in items)


def defines(owner: Any, name: str) -> bool:
    """`hasattr`, without running a `__getattr__`."""
    try:
        cls: Any = type(owner)
        cls.__getattribute__(owner, name)
    except AttributeError:
        return False
    return True


def distinct(objects: tuple[Any, ...]) -> bool:
    return len(set(map(id, objects))) == len(objects)


def no_overlap(written: tuple[Any, ...], others: tuple[Any, ...]) -> bool:
    owners = [id(array) for array in written if array.flags.owndata]
    if len(set(owners)) == len(written):
        # NumPy points `.base` straight at the owner, unless another library's buffer comes between.
        for array in others:
            owner = array if array.base is None else array.base
            if type(owner) is not np.ndarray or not owner.flags.owndata or id(owner) in owners:
                break
        else:
            return True
    return spans_are_apart(written, others)


def spans_are_apart(written: Sequence[Any], others: Sequence[Any]) -> bool:
    return not any(min(pair) < len(written) for pair in overlapping_pairs([*written, *others]))


def overlapping_pairs(arrays: Sequence[Any]) -> list[tuple[int, int]]:
    """The places of every two arrays whose address ranges meet. They may be of any library."""
    spans = sorted((*span, place) for place, span in enumerate(map(byte_span, arrays)) if span[0] < span[1])
    pairs = []
    for first, (_, end, place) in enumerate(spans):
        for start, _, other in itertools.islice(spans, first + 1, None):
            if start >= end:
                break
            pairs.append((place, other))
    return pairs
