"""A node's Details as the plain values that a pickled graph holds."""

import dataclasses
from typing import Any

from symtrace.ir.details import NO_DETAILS, At, Details, Slice

_KEYS = {
    "stretched": "broadcast",
    "source_axes": "axes",
    "stored_shape": "shape",
    "reduced_axes": "axes",  # beside `keepdims`
    "joined_axis": "axis",
}
_TAGS = {Slice: "slice", At: "at", type(None): "new"}


def as_plain(details: Details) -> dict[str, Any]:
    given = {field.name: getattr(details, field.name) for field in dataclasses.fields(details)}
    plain = {_KEYS.get(name, name): item for name, item in given.items() if item != getattr(NO_DETAILS, name)}
    if details.reduced_axes is not None:
        plain["keepdims"] = details.keepdims
    if details.index is not None:
        plain["index"] = [(_TAGS[type(entry)], *(entry or ())) for entry in details.index]
    return plain


def from_plain(plain: dict[str, Any]) -> Details:
    names = {key: name for name, key in _KEYS.items()} | (
        {} if "keepdims" in plain else {"axes": "source_axes"}
    )
    given: dict[str, Any] = {
        names.get(key, key): tuple(item) if key == "broadcast" else item for key, item in plain.items()
    }
    if "index" in plain:
        kinds = {tag: kind for kind, tag in _TAGS.items()}
        given["index"] = tuple(kinds[tag](*numbers) for tag, *numbers in plain["index"])
    return Details(**given)
