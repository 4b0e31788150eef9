"""Frozen graphs in files. Nothing in a file is trusted; docs/saving.md describes the format."""

import contextlib
import json
import os
from collections.abc import Iterator

from symtrace import recorder
from symtrace.errors import FormatError
from symtrace.formats.frozen import Frozen
from symtrace.formats.saving import archive, limits
from symtrace.formats.saving.reading import read_graph
from symtrace.formats.saving.writing import document_of


def save(frozen: Frozen, path: str | os.PathLike[str]) -> None:
    with _failing_as(f"this graph of {frozen.program.name}() cannot be saved", "it cannot be encoded"):
        document, blocks = document_of(frozen)
        text = _as_text(document)
        read_graph(limits.parsed(text), blocks)  # what could not be loaded is not written
    archive.write(path, text, blocks)


def load(path: str | os.PathLike[str]) -> Frozen:
    if recorder.current.get() is not None:
        recorder.refuse("st.load is called during a trace", "Load the graph beforehand.")
    with _failing_as(f"cannot load {os.fspath(path)!r}", "its contents are malformed"):
        return read_graph(*archive.read(path))


def _as_text(document: dict[str, object]) -> bytes:
    """One entry of a table to a line, for people and for diff."""

    def part(value: object) -> str:
        is_table = type(value) is list and value
        return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]" if is_table else json.dumps(value)  # type: ignore[call-overload]

    return (
        "{\n" + ",\n".join(f'"{name}": {part(value)}' for name, value in document.items()) + "\n}"
    ).encode()


@contextlib.contextmanager
def _failing_as(outcome: str, otherwise: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{outcome}: {error}") from None
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise FormatError(f"{outcome}: {otherwise} ({type(error).__name__}: {str(error)[:300]}).") from error
